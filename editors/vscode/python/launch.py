"""Runs the torchsleuth command from the libraries bundled beside this file."""

import os
import sys
import sysconfig
from pathlib import Path

bundled = Path(__file__).resolve().parent.parent / "bundled"
# Compiled libraries must fit the interpreter, which may be an emulated one.
system = sysconfig.get_platform() if os.name == "nt" else f"{sys.platform}-{os.uname().machine}"
sys.path[:0] = [str(bundled / "libs"), str(bundled / "native" / system)]

if __name__ == "__main__":
    from torchsleuth.cli.main import main

    main()

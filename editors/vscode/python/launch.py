"""Runs the torchsleuth command from the libraries bundled beside this file."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "bundled" / "libs"))

if __name__ == "__main__":
    from torchsleuth.cli.main import main

    main()

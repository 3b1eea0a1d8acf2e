"""The `torchsleuth` command in a process of its own, under caps that the kernel enforces."""

import ctypes
import os
import resource
import subprocess
import sys
from pathlib import Path

from tests.support.command import Done

SCRIPT = (str(Path(sys.executable).with_name("torchsleuth")),)
_CAPS = {resource.RLIMIT_AS: 2 * 2**30, resource.RLIMIT_CPU: 90, resource.RLIMIT_CORE: 0}
_NO_NEW_PRIVILEGES = 38
_CAPABILITIES_VERSION = 0x20080522


def capped(folder, *words, command=SCRIPT, largest_file=None, obeys_permissions=False):
    """The cache goes beside `folder`. A write past `largest_file` fails, as on a full disk."""
    environment = os.environ | {"XDG_CACHE_HOME": str(folder.with_name("cache"))}
    if largest_file:
        environment["PYTHONDONTWRITEBYTECODE"] = "1"  # Python would keep a .pyc that is cut short.

    def restrict():
        for kind, limit in _CAPS.items():
            resource.setrlimit(kind, (limit, limit))
        if largest_file:
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
            # One core means no workers, which ignore the environment and would write .pyc files.
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        if obeys_permissions and os.geteuid() == 0:
            _give_up_capabilities()

    done = subprocess.run(
        [*command, *words],
        cwd=folder,
        env=environment,
        preexec_fn=restrict,
        capture_output=True,
        text=True,
        timeout=300,  # For a wait that uses no CPU time, such as on a pipe.
    )
    return Done(done.returncode, done.stdout, done.stderr)


def _give_up_capabilities():
    """Root is then bound by the modes of its files, as any owner is."""
    libc = ctypes.CDLL(None)
    header, none = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) == libc.capset(header, none) == 0

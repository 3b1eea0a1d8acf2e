"""The real `torchsleuth` command in a process of its own, and what it leaves behind."""

import ctypes
import os
import resource
import subprocess
import sys
import time

import psutil
from tests.support.command import Done

TORCHSLEUTH = (sys.executable, "-m", "torchsleuth")
_DROP_FROM_BOUNDING_SET, _OVERRIDE_PERMISSIONS = 24, 1


def start(folder, *words, before=None, **variables):
    """`before` is called in the new process."""
    return subprocess.Popen(
        [*TORCHSLEUTH, *map(str, words)],
        cwd=folder,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **variables},
        preexec_fn=before,
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )


def finish(process):
    out, err = process.communicate("")
    return Done(process.returncode, out, err)


def command(folder, *words, **options):
    return finish(start(folder, *words, **options))


def replayed(folder, *words, **options):
    """The `replay` object of the command's JSON."""
    done = command(folder, "replay", "--format", "json", *words, **options)
    assert done.code != 2, done.err
    return done.json["replay"]


def disk_for(size):
    """The kernel then refuses to write any file beyond that size."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def obey_permissions():
    """Root does not, unless it gives up the capability."""
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(_DROP_FROM_BOUNDING_SET, _OVERRIDE_PERMISSIONS, 0, 0, 0)


def processes_in(folder):
    found = psutil.process_iter(["cwd", "cmdline"])
    return [process for process in found if process.info["cwd"] == str(folder)]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def contents(root, but=".torchsleuth"):
    paths = (path for path in root.rglob("*") if but not in path.parts)
    return {p: (p.is_file() and p.read_bytes(), p.lstat().st_mtime_ns) for p in paths}

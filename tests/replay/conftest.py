import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from tests.replay.projects import FORMAT_1, TrainingProject
from tests.support.probing import old_python

from torchsleuth.probe.protection.programs import ALLOW_VARIABLE, allowed
from torchsleuth.replay.recordings import Store

WARM_PYTHON = Path(__file__).with_name("warm_python.py")


@pytest.fixture(scope="session")
def warm():
    """Gives, for an interpreter, the path of a quick stand-in for it."""
    started = []

    @functools.cache
    def start(python):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        address, stand_in = folder / "socket", folder / "quick"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([python, WARM_PYTHON, "serve", address], **pipes))
        assert started[-1].stdout.readline() == b"ready\n"
        # A replay would hold back the connection to a process that is not its own.
        os.environ[ALLOW_VARIABLE] = ",".join([*allowed(), str(address), stand_in.name])
        client = f'"{sys.executable}" -IS "{WARM_PYTHON}" call "{address}"'
        stand_in.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        stand_in.chmod(0o755)
        return str(stand_in)

    with tempfile.TemporaryDirectory() as scratch:
        yield start
        for process in started:
            process.communicate()


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    monkeypatch.setitem(os.environ, "TORCHSLEUTH_SNAPSHOT_SPACING", "0")


@pytest.fixture
def project(write_project, warm):
    """Writes a program, which then runs in the quick stand-in."""
    return lambda text, **files: TrainingProject.write(
        write_project, warm(sys.executable), text, files
    )


@pytest.fixture
def real_project(write_project):
    """Writes a program, which then runs in an interpreter of its own."""
    return lambda text, **files: TrainingProject.write(write_project, sys.executable, text, files)


@pytest.fixture(params=["current", pytest.param("old", marks=pytest.mark.old_torch)])
def any_python(request):
    return old_python() if request.param == "old" else sys.executable


@pytest.fixture
def any_project(write_project, warm, any_python):
    return lambda text, **files: TrainingProject.write(write_project, warm(any_python), text, files)


@pytest.fixture
def store(write_project):
    """That of a project with one recording, `format-1`."""
    store = Store(write_project({}))
    shutil.copytree(FORMAT_1, store.folder / "format-1")
    return store

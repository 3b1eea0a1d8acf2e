import os
import shutil
import sys

import pytest
from tests.replay.projects import FORMAT_1, TrainingProject
from tests.support.probing import old_python

from torchsleuth.replay.recordings import Store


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

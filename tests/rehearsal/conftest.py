import sys

import pytest
from tests.replay.projects import TrainingProject
from tests.support.probe_fixtures import cuda_prober, prober  # noqa: F401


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

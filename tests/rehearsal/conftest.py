from tests.replay.conftest import project, real_project
from tests.support.probe_fixtures import cuda_prober, prober

__all__ = ["cuda_prober", "prober", "project", "real_project"]

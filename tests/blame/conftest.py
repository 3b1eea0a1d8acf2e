import re
from textwrap import dedent

import pytest
from tests.support.probe_fixtures import any_prober

__all__ = ["any_prober"]

PREAMBLE = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"


class Marked:
    """A project whose lines of interest end in a comment of one word."""

    def __init__(self, root):
        self.root = root

    def line(self, mark):
        """Such as `model.py:12`."""
        (place,) = (
            f"{file.name}:{number}"
            for file in self.root.glob("*.py")
            for number, text in enumerate(file.read_text().splitlines(), 1)
            if re.search(rf"# {mark}$", text)
        )
        return place

    def edit(self, old, new, path="train.py"):
        file = self.root / path
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def marked(write_project):
    """Writes `train.py`, and other modules by their names."""

    def write(train, **modules):
        files = {"train": train, **modules}
        return Marked(write_project({f"{n}.py": PREAMBLE + dedent(t) for n, t in files.items()}))

    return write

"""Files that have nothing to do with a fault change nothing that is said about it."""

import os

import pytest
from tests.support.analysis import places, project_at

from torchsleuth import logs
from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.settings import Settings

DEEP = """\
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        hidden = self.norm(x)
        hidden = self.up(hidden)
        return x + self.down(hidden)

blocks = nn.ModuleList([Block(8) for _ in range(60)])
x = torch.ones(4, 8)
for block in blocks:
    x = block(x)
for block in blocks:
    x = block(x)
x.view(5)
"""
FILES = {
    "jobs/deep.py": DEEP,
    "jobs/plain.py": "def size(a):\n    return a\n\nif __name__ == '__main__':\n    size(1, 2)\n",
    "jobs/utils.py": "WIDTH = 4\n",
    "jobs/train.py": (
        "import torch, utils\n\nlayer = torch.nn.Linear(utils.WIDTH, 1)\nlayer(torch.ones(8, 3))\n"
    ),
    "jobs/use.py": "import torch, lib\n\nprint(lib.SIZE)\n",
    "lib/__init__.py": "import torch\nSIZE = 1\ndef spare():\n    torch.ones(2).view(3)\n",
}
UNRELATED = {
    **{f"apart_{n}/utils.py": f"import torch\nWIDTH = {n}\nprint(WIDTH)\n" for n in range(100)},
    **{f"data/{n}.json": "{}" for n in range(600)},
}
LOG = """\
Traceback (most recent call last):
  File "jobs/train.py", line 4, in <module>
RuntimeError: mat1 and mat2 shapes cannot be multiplied (8x3 and 4x1)
"""


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})


def reports(root):
    engine, project = BatchEngine(uses_cache=False), project_at(root)
    explained = engine.explain(logs.read_text(LOG, engine.recognizes), project)
    return engine.check(project, Settings()), explained


def test_unrelated_files_change_no_report(write_project):
    checked, explained = reports(write_project(FILES))
    raising = {str(finding.raised_at): finding.severity for finding in checked.findings}
    assert raising == {
        "jobs/deep.py:22": "error",
        "jobs/plain.py:5": "warning",
        "jobs/train.py:4": "error",
        "lib/__init__.py:4": "hint",
    }
    assert places(explained.findings) == ["matmul-shape-mismatch jobs/train.py:4"]
    assert reports(write_project(UNRELATED)) == (checked, explained)


def test_a_dataset_in_many_small_folders_is_not_read(write_project):
    def severity(root):
        findings = BatchEngine(uses_cache=False).check(project_at(root), Settings()).findings
        return [finding.severity for finding in findings]

    files = {path: FILES[path] for path in ("jobs/use.py", "lib/__init__.py")}
    samples = {f"lib/data/{n % 30}/{n}.json": '{"label": "spare"}' for n in range(600)}
    assert severity(write_project(files | samples)) == ["hint"]
    assert severity(write_project({"lib/configs/a.json": '{"run": "spare"}'})) == ["error"]

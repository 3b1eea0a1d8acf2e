"""A finding in a package's code that nothing runs is a hint, and any doubt keeps it loud."""

import json
import os

import pytest
from tests.support.analysis import check, project_at
from tests.support.samples import notebook

from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.checking import LARGE_FILES
from torchsleuth.engine.editing import EditorEngine
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.liveness.spreading import Spread
from torchsleuth.engine.settings import Settings
from torchsleuth.source.project import Project

SPARE = """\
import torch

class Spare(torch.nn.Module):
    def on_some_hook(self):
        x = torch.ones(3)
        x.clamp(min=0)
        return x
"""
USED = 'import torch\n\ndef used():\n    """Unlike Spare."""\n    return torch.ones(2)\n'
DEMO = USED + '\nif __name__ == "__main__":\n    torch.ones(2).view(3)\n'
TRAIN = "import torch\nimport pkg\n\npkg.used()\n"
INIT = 'from .core import used\nfrom .spare import Spare\n__all__ = ["Spare", "used"]\n'
FILES = {"pkg/__init__.py": INIT, "pkg/core.py": USED, "pkg/spare.py": SPARE, "train.py": TRAIN}


def loudness(findings):
    return [finding.severity != "hint" for finding in findings]


def test_unused_code_and_a_demo_get_hints_that_say_why(write_project):
    demo, spare = check(write_project(FILES | {"pkg/core.py": DEMO}))
    assert loudness([demo, spare]) == [False, False]
    assert demo.message.endswith("demo)")
    assert spare.message.endswith("(no script uses this)")


@pytest.mark.parametrize(
    "changes",
    [
        {"train.py": ""},
        {"train.py": "", "tests/test_it.py": TRAIN, "setup.py": TRAIN},
        {"train.py": TRAIN + "fit(pkg.Spare)\n"},
        {"train.py": TRAIN + "getattr(pkg, input())\n"},
        {"train.py": TRAIN + "import pkg.spare as zoo\nzoo.__dict__[input()]\n"},
        {"train.py": TRAIN + "import importlib\nimportlib.import_module(input())\n"},
        {"train.py": TRAIN + "torch.nn.Module.__subclasses__()\n"},
        {"train.py": TRAIN + "pkg.Other\n", "pkg/__init__.py": "from .spare import Spare as Other"},
        {"pkg/core.py": "from .spare import *\ndef used():\n    return globals()[input()]\n"},
        {"pkg/core.py": "ALL = [Spare]\ndef used():\n    return ALL\n"},
        {"pkg/spare.py": SPARE.replace("class", "@register(\n'a'\n)\nclass")},
        {"pkg/spare.py": SPARE + "register(Spare)\n"},
        {"pkg/go.py": 'from . import Spare\nif __name__ == "__main__":\n    fit(Spare)\n'},
        {"conf/model.yaml": "_target_: pkg.spare.Spare\n"},
        {"pkg/look.ipynb": json.dumps(notebook("from pkg import Spare"))},
        {"tests/test_spare.py": "def test_it():\n    Spare\n"},
        {"go.py": "import fire\nfrom pkg import spare\nfire.Fire(spare)\n"},
        {"go.py": "import pkg.spare as zoo\nserve(commands=[zoo])\n"},
        {"pkg/spare.py": SPARE + 'if __name__ == "__main__":\n    fire.Fire()\n'},
        {"bin/go": "#!/usr/bin/env python3\nfrom pkg import spare\nfire.Fire(spare)\n"},
        {"bin/go": "#!/bin/sh\npython train.py --model Spare\n"},
        {"train.py": TRAIN + "hydra.utils.instantiate(config.model)\n"},
        {"train.py": TRAIN + "from hydra.utils import get_class as find\nfind(config.model)\n"},
        {"train.py": TRAIN + "LightningCLI()\n"},
        {"pkg/core.py": "def used(name=N):\n    return import_module(name)\n"},
        {"pkg/core.py": "def used(name=N):\n    return import_module(f'pkg.{name}')\n"},
        {"pkg/core.py": "def used(name=N):\n    return import_module('.' + name, __package__)\n"},
    ],
)
def test_code_that_may_run_stays_loud(write_project, changes):
    assert loudness(check(write_project(FILES | changes))) == [True]


@pytest.mark.parametrize(
    "changes",
    [
        {"train.py": TRAIN + "print('cannot instantiate pkg')\n"},
        {"train.py": TRAIN + "from pkg.core import used\ncore = used()\nprint(core)\n"},
        {"pkg/core.py": USED + "def unused(config):\n    return instantiate(config)\n"},
        {"NOTES": "Spare\n"},
    ],
)
def test_what_only_looks_like_a_use_is_none(write_project, changes):
    assert loudness(check(write_project(FILES | changes))) == [False]


@pytest.mark.parametrize(
    "changes",
    [
        {"pkg/core.py": DEMO, "job.sh": "python -m pkg.core --fast\n"},
        {"pkg/core.py": "import argparse\n" + DEMO},
        {"pkg/alone.py": DEMO},
        {"pkg/train.py": DEMO, "pkg/__init__.py": "from .train import used\n"},
    ],
)
def test_a_module_that_may_be_a_program_is_no_demo(write_project, changes):
    assert loudness(check(write_project(FILES | {"pkg/spare.py": ""} | changes))) == [True]


@pytest.mark.parametrize(
    "line",
    ["from torch._six import inf", "SOLVE = torch.solve", "def f(by=torch.solve):\n    pass"],
)
@pytest.mark.parametrize("is_imported", [True, False])
def test_what_runs_on_import_is_loud_if_its_module_is_imported(write_project, line, is_imported):
    init = "from .core import used\n" + "from . import spare\n" * is_imported
    changes = {"pkg/__init__.py": init, "pkg/spare.py": f"import torch\n{line}\n"}
    changes["requirements.txt"] = "torch==2.1.0\n"
    assert loudness(check(write_project(FILES | changes))) == [is_imported]


def test_checking_one_file_or_editing_gives_the_same_answer(write_project):
    root = write_project(FILES)
    alone = Engine().check(Project(root, paths=["pkg/spare.py"]), Settings())
    assert loudness(alone.findings) == [False]
    engine = EditorEngine()
    project = engine.follow(project_at(root))
    for text, is_loud in [(TRAIN, False), (TRAIN + "pkg.Spare\n", True), (TRAIN, False)]:
        project = engine.follow_edit(project, {"train.py": text})
        assert loudness(engine.check(project, Settings()).findings) == [is_loud]


def test_code_is_counted_again_only_when_a_name_that_leads_somewhere_comes_or_goes(
    write_project, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    root = write_project(FILES | {f"filler/part_{n}.py": "" for n in range(LARGE_FILES)})
    counts, settle = [], Spread.settle
    monkeypatch.setattr(Spread, "settle", lambda spread: counts.append(settle(spread)))
    helper = "import torch\n\ndef helper():\n    return {}\n"
    story = [
        ({"tool.py": helper.format(1)}, False, True),
        ({"tool.py": "\n\n" + helper.format("unheard_of + 2")}, False, False),
        ({"tool.py": helper.format("Spare")}, True, True),
        ({"tool.py": helper.format(1)}, False, True),
        ({"model.yaml": "name: Spare\n"}, True, True),
        ({"model.yaml": "name: other\n"}, False, True),
        ({"tool.py": helper.format("import_module(name)")}, True, True),
    ]
    for changes, is_loud, is_counted in story:
        write_project(changes)
        counts.clear()
        findings = BatchEngine().check(project_at(root), Settings()).findings
        assert (loudness(findings), bool(counts)) == ([is_loud], is_counted), changes

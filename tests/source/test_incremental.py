"""An engine that has seen earlier versions of a project agrees with a new one."""

import random

from tests.support.annotated import summary, write_files

from torchsleuth.engine.engine import Engine
from torchsleuth.source.analysis import Analyzer
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit

VERSIONS = {
    "train.py": [
        "import torch\nfrom model import build\nbuild()(torch.ones(3))\n",
        "import torch, json\nfrom model import *\n"
        "build()(torch.ones(json.load(open('c.json'))['n']))\n",
        "import torch\nfrom model import build\nbuild()(torch.ones(\n",
        "import torch\n",
        None,
    ],
    "model.py": [
        "from torch import nn\nimport sizes\ndef build():\n    return nn.Linear(sizes.N, 1)\n",
        "\nfrom torch import nn\ndef build():\n    return nn.Linear(3, 1)\n"
        "def f():\n    build()(1)\n",
        None,
    ],
    "sizes.py": ["N = 3\n", "N = 4\n", None],
    "sizes/__init__.py": ["N = 5\n", None, None],
    "c.json": ['{"n": 3}', '{"n": 4}', "{", None],
    "other.py": ["import torch\ntorch.ones(2).view(3)\n"],
}


def test_random_edits(tmp_path):
    draws, engine, kinds = random.Random(3), Engine(), set()
    write_files(tmp_path, {path: versions[0] for path, versions in VERSIONS.items()})
    for _ in range(150):
        path = draws.choice(list(VERSIONS))
        text, buffers = draws.choice(VERSIONS[path]), {}
        if text is None:
            (tmp_path / path).unlink(missing_ok=True)
        elif draws.random() < 0.3:
            buffers[path] = text
        else:
            write_files(tmp_path, {path: text})
        facts = engine.facts(Project(tmp_path, buffers=buffers))
        assert summary(facts) == summary(Engine().facts(Project(tmp_path, buffers=buffers)))
        kinds.add(len(facts.conflicts()))
    assert kinds == {1, 2}


def test_only_what_an_edit_touches_is_redone(tmp_path):
    engine = Engine()
    write_files(
        tmp_path,
        {path: VERSIONS[path][0] for path in ("train.py", "model.py", "sizes.py", "other.py")},
    )
    before = engine.facts(Project(tmp_path))
    after = engine.facts(Project(tmp_path, buffers={"sizes.py": "N = 4\n"}))
    assert {trace.path for trace in after.traces if trace in before.traces} == {"other.py"}
    assert (len(before.conflicts()), len(after.conflicts())) == (1, 2)


def test_a_rerun_leaves_no_mark_and_can_stop_early(tmp_path):
    script = (
        "import torch\nfrom sizes import N\nx = torch.ones(N)\n"
        "try:\n    y = x.view(5)\nexcept RuntimeError:\n    y = x\n"
        "x.view(3)\nx.view(1, 3)\n"
    )
    write_files(tmp_path, {"train.py": script, "sizes.py": "N = 3\n"})
    analyzer, project, unit = Analyzer(), Project(tmp_path), Unit("train.py", is_script=True)
    before, _ = analyzer.analyze_unit(project, unit)
    whole = analyzer.rerun(project, unit, {"sizes.py": "N = 4\n"})
    short = analyzer.rerun(project, unit, {"sizes.py": "N = 4\n"}, lambda conflict: True)
    assert [found.operation.location.line for found in whole.conflicts()] == [8, 9]
    assert [found.operation.location.line for found in short.conflicts()] == [8]
    assert 0 < short.traces[0].steps < whole.traces[0].steps
    assert whole.syntax("train.py") is before.syntax("train.py")
    assert analyzer.analyze_unit(project, unit)[0].traces == before.traces

"""An engine that has seen earlier versions of a project agrees with a new one."""

import random

from tests.support.annotated import summary, write_files

from torchsleuth.engine.engine import Engine
from torchsleuth.source.project import Project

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

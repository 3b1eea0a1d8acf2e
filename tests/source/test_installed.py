"""Classes and names from installed packages that have no table, followed with jedi."""

import compileall
import os
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from textwrap import dedent

import pytest
from tests.support.analysis import places

from torchsleuth.engine.engine import Engine
from torchsleuth.engine.settings import Settings
from torchsleuth.source.project import Project

PACKAGE = {
    "zoo/__init__.py": "from .layers import *\nfrom zoo.optimizers import Lion, Tidy, Around\n",
    "zoo/layers.py": """
        import torch
        from torch import nn
        from torch.nn import Linear

        class Base(nn.Module):
            def forward(self, x):
                return x

        class Conv(Base):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.ones(4))

        class Fixed(Base):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.ones(4), requires_grad=False)

        class Starts(type):
            def __call__(cls):
                made = cls.__new__(cls)
                nn.Module.__init__(made)
                made.__init__()
                return made

        class Started(nn.Module, metaclass=Starts):
            pass

        class Detector(Base):
            def train(self, data):
                return torch.ones(3)

        class Filler(nn.Module):
            def forward(self, sizes):
                sizes["width"] = 4
        """,
    "zoo/optimizers.py": """
        from torch.optim.optimizer import Optimizer

        class Lion(Optimizer):
            def __init__(self, params, lr=0.1):
                super().__init__(params, {"lr": lr})

            def step(self):
                pass

        class Tidy(Lion):
            def step(self):
                self.zero_grad()

        class Around(Optimizer):
            def __init__(self, inner):
                self.step = inner.zero_grad
        """,
}
START = "import torch\nfrom torch import nn\nimport zoo\n"
LOOP = """\
model = nn.Linear(4, 2)
optimizer = {}
for step in range(3):
    model(torch.ones(8, 4)).sum().backward()
    optimizer.step()
"""
LISTED = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [{}() for _ in range(2)]

    def forward(self, x):
        return self.layers[0](x)

Net()(torch.ones(4))
"""
HEIR = """\
class Net({}):
    def __init__(self):
        self.head = nn.Linear(4, 2)

Net()
"""
FORGETFUL = LOOP.format("zoo.Lion(model.parameters())")


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(dedent(text))


@pytest.fixture
def packages(tmp_path):
    folder = tmp_path / "env/lib/python3.11/site-packages"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def found_in(tmp_path, write_project):
    engine = Engine()

    def found_in(code):
        root = write_project({"train.py": START + code})
        report = engine.check(Project(root, python=str(tmp_path / "env/bin/python")), Settings())
        assert not report.problems
        return places(report.findings)

    return found_in


@pytest.mark.parametrize(
    ("code", "finding"),
    [
        (FORGETFUL, "missing-zero-grad train.py:8"),
        (LISTED.format("zoo.Conv"), "unregistered-module train.py:7"),
        (HEIR.format("zoo.Conv"), "module-misuse train.py:6"),
        ("zoo.Linear(3, 2)(torch.ones(8, 4))\n", "matmul-shape-mismatch train.py:4"),
    ],
)
def test_a_fault_is_found_once_the_package_is_installed(found_in, packages, code, finding):
    assert found_in(code) == []
    write(packages, PACKAGE)
    assert found_in(code) == [finding]


SOUND = [
    FORGETFUL + "    optimizer.zero_grad()\n",
    LOOP.format("zoo.Tidy(model.parameters())"),
    LOOP.format("zoo.Around(torch.optim.SGD(model.parameters(), lr=0.1))"),
    LISTED.format("zoo.Base"),
    LISTED.format("zoo.Fixed"),
    HEIR.format("zoo.Started"),
    "class Net(zoo.Conv):\n    pass\n\nNet()(torch.ones(4))\n",
    "zoo.Detector().train(data='coco') + torch.ones(3)\n",
    "sizes = {'width': 3}\nzoo.Filler()(sizes)\ntorch.ones(sizes['width']).view(4)\n",
    "torch.ones(4 if isinstance(zoo.Conv(), zoo.Base) else 3).view(4)\n",
]


def test_what_runs_under_torch_stays_silent(found_in, packages):
    write(packages, PACKAGE)
    subprocess.run([sys.executable, "-c", START + "".join(SOUND)], cwd=packages, check=True)
    assert {code: found for code in SOUND if (found := found_in(code))} == {}


def test_a_change_of_the_package_is_noticed(found_in, packages):
    write(packages, PACKAGE)
    assert found_in(FORGETFUL)
    file = packages / "zoo/optimizers.py"
    file.write_text(file.read_text().replace("pass", "self.zero_grad()"))
    assert found_in(FORGETFUL) == []


def test_a_release_with_older_files_is_noticed(found_in, packages):
    """uv links files from its cache, so they keep the time of their first download."""
    write(packages, PACKAGE)
    assert found_in(FORGETFUL)
    older = "import torch\nfrom zoo.optimizers import Tidy as Lion\n"
    write(packages, {"zoo/__init__.py": older})
    os.utime(packages / "zoo/__init__.py", (1e9, 1e9))
    assert found_in(FORGETFUL) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("zoo.pth", "{home}\n"),
        ("__editable___zoo_finder.py", "MAPPING: dict[str, str] = {{'zoo': '{home}/zoo'}}\n"),
    ],
)
def test_an_editable_package_is_followed(found_in, packages, tmp_path, name, text):
    write(tmp_path / "checkout", PACKAGE)
    write(packages, {name: text.format(home=(tmp_path / "checkout").as_posix())})
    assert found_in(FORGETFUL) == ["missing-zero-grad train.py:8"]


@pytest.mark.parametrize(
    "text",
    [
        "import torch\nclass Lion(Lion): (\n",
        "import torch\nfrom zoo import Lion\n",
        "import torch\nclass Lion(Lamb): pass\nclass Lamb(Lion): pass\n",
        "import torch\nLion = '\0'\n",
    ],
)
def test_a_broken_package_is_unknown(found_in, packages, text):
    write(packages, {"zoo.py": text})
    assert found_in(FORGETFUL) == []


def test_no_package_runs_even_if_the_server_shares_its_environment(
    found_in, packages, tmp_path, monkeypatch
):
    sprung = tmp_path / "sprung"
    trap = f"open({str(sprung)!r}, 'a').write(__name__)\n"
    names = ("compiled", "gi", "zoo.compiled", "zoo.native")
    imports = "".join(f"from {name} import Class{at}\n" for at, name in enumerate(names))
    files = {path: trap + dedent(text) for path, text in PACKAGE.items()}
    files["zoo/__init__.py"] += imports
    files |= {f"{name.replace('.', '/')}.py": trap for name in names[:3]}
    write(packages, {**files, f"zoo/native{EXTENSION_SUFFIXES[0]}": trap})
    for file in list(Path(packages).rglob("compiled.py")):
        compileall.compile_file(file, legacy=True, quiet=1)
        file.unlink()
    monkeypatch.syspath_prepend(packages)

    uses = "".join(f"zoo.Class{at}()\n" for at in range(len(names)))
    assert found_in(FORGETFUL + uses) == ["missing-zero-grad train.py:8"]
    assert not sprung.exists(), sprung.read_text()

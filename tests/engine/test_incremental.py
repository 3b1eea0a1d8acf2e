"""Assessments that are reused, from memory or from disk, are those that a fresh check gives."""

import json
import os
import random
import sys
from pathlib import Path

import pytest
from tests.cli.child import capped
from tests.support.analysis import places, project_at
from tests.support.samples import RATINGS, RETAINING, notebook

from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.cache import AssessmentCache
from torchsleuth.engine.checking import LARGE_FILES
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.registry import Registry, installed_rules
from torchsleuth.engine.rule import Rule
from torchsleuth.engine.settings import Settings, load_settings
from torchsleuth.findings import Location
from torchsleuth.source.analysis import Analyzer
from torchsleuth.source.project import Project

STEP = """\
import torch

def fit(x):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(50):
        model(x).sum().backward()
        optimizer.step()
"""
SCHEDULE = "import torch\n\ntorch.optim.lr_scheduler.StepLR(optimizer, 1, verbose=True)\n"
# Each file, and the other ways that it may read. None removes it.
VARIANTS = {
    "model.py": [RATINGS["model.py"], RATINGS["model.py"].replace("32, 5", "32, 6"), None],
    "data.py": [RATINGS["data.py"], RATINGS["data.py"].replace("1, 6", "0, 5"), "def broken(:\n"],
    "train.py": [RATINGS["train.py"]],
    "lib/steps.py": [STEP, STEP + "        optimizer.zero_grad()\n"],
    "lib/caller.py": [None, "import torch\nfrom lib.steps import fit\n\ndef go(x):\n    fit(x)\n"],
    "schedule.py": [SCHEDULE, None],
    "requirements.txt": [None, "torch==1.13.0\n"],
}
FILLER = {f"filler/part_{number}.py": "import torch\n" for number in range(LARGE_FILES)}


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/torchsleuth"


@pytest.fixture
def one_core(monkeypatch):
    """Starting workers for each of many checks would take most of a test's time."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})


def checked(engine, root):
    return engine.check(project_at(root), Settings())


def test_any_run_of_edits_gives_the_findings_of_a_fresh_check(write_project, one_core):
    first = {path: texts[0] for path, texts in VARIANTS.items() if texts[0]}
    root = write_project(FILLER | first)
    lasting, chance, seen = Engine(), random.Random(0), set()
    for _ in range(30):
        fresh = checked(Engine(), root)
        assert checked(lasting, root) == fresh
        assert checked(BatchEngine(uses_cache=True), root) == fresh
        seen.add(fresh)
        path = chance.choice(list(VARIANTS))
        text = chance.choice(VARIANTS[path])
        write_project({path: text}) if text else (root / path).unlink(missing_ok=True)
    assert len(seen) > 5


# Widening the layer mends this, unless a later line needs its weight as it is.
TOO_NARROW = """\
import torch

layer = torch.nn.Linear(4, 1)
x = torch.ones(2, 5)

y = layer(x)
weight = layer.weight
"""


@pytest.mark.parametrize("use", ["z = weight.view({})\n", "n = {}\nz = weight.view(n)\n"])
def test_blame_tries_an_edit_again_once_what_it_broke_has_changed(write_project, use):
    lasting = Engine()
    before = checked(lasting, write_project({"train.py": TOO_NARROW + use.format(4)}))
    root = write_project({"train.py": TOO_NARROW + use.format(-1)})
    after = checked(lasting, root)
    assert places(before.findings) == ["matmul-shape-mismatch train.py:4"]
    assert places(after.findings) == ["matmul-shape-mismatch train.py:3"]
    assert after == checked(Engine(), root)


def test_blame_tries_no_failed_edit_again_while_the_operations_stay(write_project, monkeypatch):
    lasting, tried, rerun = Engine(), [], Analyzer.rerun
    text = TOO_NARROW + "z = weight.view(4)\n"
    checked(lasting, write_project({"train.py": text}))

    def watched(analyzer, project, unit, texts, *rest):
        tried.extend(texts.values())
        return rerun(analyzer, project, unit, texts, *rest)

    monkeypatch.setattr(Analyzer, "rerun", watched)
    checked(lasting, write_project({"train.py": text + "print(x)\n"}))
    assert tried
    assert not any("Linear(5, 1)" in text for text in tried)


def viewing(size, imports=""):
    """A fault whose message quotes `size`."""
    return f"import json, os, sys, torch, yaml\n{imports}\ntorch.ones(2).view({size})\n"


EXTENDED = "".join(
    f"sys.path.append(os.path.join(os.path.dirname(__file__), {folder!r}))\n" for folder in "ab"
)
PACKAGES = "env/lib/python3.11/site-packages"
SETTINGS = "[tool.torchsleuth]\n"
# Every step of a story changes the report. None removes a file, and a Path links to one.
STORIES = {
    "modules that come, go and hide one another": [
        {"train.py": viewing("sizes.N", "import sizes"), "far/sizes.py": "N = 3"},
        {"src/sizes.py": "N = 4"},
        {"sizes.py": "N = 5"},
        {"sizes/__init__.py": "N = 6"},
        {"sizes/__init__.py": None, "sizes.py": None, "src/sizes.py": None, "b/sizes.py": "N = 7"},
        {"far/sizes.py": None},
        {"b/__init__.py": ""},
        {"sizes.py": Path("b/sizes.py")},
        {"b/sizes.py": "N = 8"},
        {"train.py": None, "renamed.py": viewing("sizes.N", "import sizes")},
    ],
    "an extended search path": [
        {"train.py": viewing("m.N", EXTENDED + "import m"), "b/m.py": "N = 3", "c/m.py": "N = 4"},
        {"a/m.py": "N = 5"},
        {"a/m.py": None},
    ],
    "stars and ignored modules": [
        {"train.py": viewing("N", "from p import *"), "p/__init__.py": "from .q import *"},
        {"p/q.py": "N = 3"},
        {".gitignore": "p/", "p/q.py": "N = 4"},
        {"p/q.py": "\0"},
        {"p/q.py": "N = 5"},
    ],
    "configs": [
        {"run/train.py": viewing("yaml.safe_load(open('c.yaml'))['n']")},
        {"c.yaml": "n: 3"},
        {"c.yaml": "n: 4"},
        {"run/c.yaml": "n: 5"},
        {"run/c.yaml": "n: 6 #" + "." * 70_000},
        {"c.yaml": "# moved\nn: 4"},
    ],
    "settings and comments": [
        {"train.py": RETAINING},
        {"pyproject.toml": SETTINGS + "ignore = ['graph-retained']"},
        {"pyproject.toml": SETTINGS + "severities = {graph-retained = 'hint'}"},
        {"pyproject.toml": SETTINGS + "exclude = ['train.py']"},
        {"pyproject.toml": None},
        {"train.py": RETAINING + "# torchsleuth: ignore-file[graph-retained]"},
    ],
    "libraries": [
        {"schedule.py": SCHEDULE, "requirements.txt": "torch==1.13.0"},
        {"requirements.txt": "torch==2.13.0"},
        {"env/pyvenv.cfg": "", f"{PACKAGES}/torch-2.3.0.dist-info": ""},
        {f"{PACKAGES}/torch-2.3.0.dist-info": None, f"{PACKAGES}/torch-2.9.0.dist-info": ""},
    ],
    "cells that move without changing the code": [
        {"a.ipynb": json.dumps(notebook(RETAINING))},
        {"a.ipynb": json.dumps(notebook("#! Title", RETAINING))},
    ],
}


def change(file, content):
    """Every version of a file has the same time, which must therefore not be trusted."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        file.write_text(content)
        os.utime(file, (1e9, 1e9))
    elif content:
        file.symlink_to(content)
    else:
        file.unlink()


@pytest.mark.parametrize("story", STORIES)
def test_no_kind_of_change_leaves_a_stale_answer(write_project, one_core, story):
    def report(engine):
        settings = load_settings(root)
        python = str(root / "env/bin/python")
        return engine.check(Project(root, exclude=settings.exclude, python=python), settings)

    root, lasting, previous = write_project(FILLER), Engine(), None
    for step in STORIES[story]:
        for path, content in step.items():
            change(root / path, content)
        fresh = report(Engine())
        assert fresh != previous, step
        assert report(lasting) == report(BatchEngine(uses_cache=True)) == fresh, step
        previous = fresh


def test_a_cache_from_another_version_is_replaced(
    write_project, one_core, cache_folder, monkeypatch
):
    root = write_project({**FILLER, "train.py": RETAINING})
    with monkeypatch.context() as other:
        other.setattr(sys, "version", "another")
        first = checked(BatchEngine(uses_cache=True), root)
    (file,) = cache_folder.iterdir()
    foreign = file.read_bytes()
    assert checked(BatchEngine(uses_cache=True), root) == first
    assert file.read_bytes() != foreign


def test_a_cache_with_the_right_checksum_still_cannot_run_code(write_project, one_core, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    root = write_project({**FILLER, "train.py": RETAINING})
    AssessmentCache(root, installed_rules()).save([Trap()], None)
    report = checked(BatchEngine(uses_cache=True), root)
    assert places(report.findings) == ["graph-retained train.py:11"]
    assert not (tmp_path / "sprung").exists()


def test_a_cache_that_does_not_fit_on_the_disk_leaves_nothing(write_project, cache_folder):
    root = write_project({**FILLER, "train.py": RETAINING})
    done = capped(root, "check", largest_file=1000)
    assert (done.code, done.err, list(cache_folder.iterdir())) == (1, "", [])


def test_an_unchanged_project_is_answered_from_the_cache(write_project, cache_folder):
    root = write_project({**FILLER, "train.py": RETAINING})
    cold = checked(BatchEngine(uses_cache=True), root)
    (file,) = cache_folder.iterdir()
    written = file.stat().st_ino
    assert checked(BatchEngine(uses_cache=True), root) == cold
    assert file.stat().st_ino == written


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(b"\xff\x00"),
        lambda file: file.write_bytes(file.read_bytes()[:-40]),
        lambda file: file.write_bytes(file.read_bytes().replace(b"retained", b"detained")),
        lambda file: (file.unlink(), Path.mkdir(file)),
    ],
)
def test_a_damaged_cache_is_passed_over(write_project, one_core, cache_folder, damage):
    root = write_project({**FILLER, "train.py": RETAINING})
    checked(BatchEngine(uses_cache=True), root)
    damage(next(cache_folder.iterdir()))
    report = checked(BatchEngine(uses_cache=True), root)
    assert places(report.findings) == ["graph-retained train.py:11"]


class Untested(Rule):
    name = "untested"

    def check(self, facts):
        if "model.py" in facts.subjects and "test_model.py" not in facts.project.paths:
            yield self.finding("it has no test", Location("model.py", 1))


def test_a_rule_that_lists_the_files_sees_a_new_one(write_project):
    root, engine = write_project({"model.py": ""}), Engine(Registry({"untested": Untested()}))
    assert places(checked(engine, root).findings) == ["untested model.py:1"]
    write_project({"test_model.py": ""})
    assert not checked(engine, root).findings

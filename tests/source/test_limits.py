"""Input that is made to exhaust the analysis costs only itself. See docs/limits.md."""

import json
import os

import pytest
from tests.cli.child import capped
from tests.source import hostile
from tests.support.annotated import analyze
from tests.support.command import torchsleuth
from tests.support.samples import notebook

from torchsleuth.source import limits
from torchsleuth.source.calls import MODELS, Model

FAULT = "import torch\ntorch.ones(2).view(3)\n"


def problems_beside_a_fault(root):
    """Each file's problem. The fault in train.py must be found all the same."""
    (root / "train.py").write_text(FAULT)
    done = capped(root, "check", "--format=json")
    assert done.code == 1, done.err
    assert "train.py" in [finding["path"] for finding in done.json["findings"]]
    return {problem["path"]: problem["message"] for problem in done.json["problems"]}


def test_hostile_programs_and_configs_cost_only_themselves(write_project):
    followed = hostile.DEEPEST | hostile.HEAVY | hostile.LOADING
    files = hostile.as_files(followed | hostile.TOO_DEEP | hostile.REJECTED) | hostile.CONFIGS
    problems = problems_beside_a_fault(write_project(files))
    for name in hostile.TOO_DEEP:
        assert problems.pop(f"{name}.py") == "nested more deeply than the limit of 400 levels"
    for name in hostile.REJECTED:
        assert problems.pop(f"{name}.py").startswith("syntax error")
    assert set(problems.values()) <= {"too much work to follow to its end"}


def test_hostile_files_cost_only_themselves(write_project):
    def saved(*cells):
        return json.dumps(notebook(*cells))

    refused = {
        "long_line.py": ("x = " + "1" * limits.MAX_LINE_LENGTH, "line 1 is longer than the limit"),
        "f_strings.py": ("f'{x}'\n" * 200_000, "has more f-strings than the limit"),
        "all_wrong.py": ("import torch\n" + "x x\n" * 500_000, "syntax error"),
        "no_codec.py": ("# coding: undefined\n", "cannot be decoded"),
        "slow_codec.py": ("# coding: punycode\n-" + "a" * 10**6, "cannot be decoded"),
        "deep.ipynb": ("[" * 10**6, "not a Jupyter notebook"),
        "values.ipynb": ("[" * (limits.MAX_NOTEBOOK_VALUES + 1), "holds more values than the"),
        "code.ipynb": (saved("#" * (limits.MAX_FILE_BYTES + 1)), "larger than the limit of 4 MiB"),
        "types.ipynb": ('{"cells": [{"cell_type": "code", "source": [1]}]}', "not a Jupyter"),
        "surrogate.ipynb": (saved("x = '\ud800'"), "holds characters that are not text"),
        "huge.py": ("", "larger than the limit of 4 MiB"),
        "huge.ipynb": ("", "larger than the limit of 256 MiB"),
    }
    files = {path: content.encode() for path, (content, _) in refused.items()}
    files["spaces.ipynb"] = saved(" " * 100_000 + "# a", "a" + " " * 100_000 + "+ b").encode()
    files["comments.py"] = ("# torchsleuth: ignore[" * 10_000).encode()
    files["long_import.py"] = f"import torch, {'m' * 300}\n{'m' * 300}.f()\n"
    for number in range(200):
        files[f"ring/m{number}.py"] = f"from .m{(number + 1) % 200} import *\nx = y\n"
    files["cycle.py"] = "import torch, cycle\nfrom ring.m0 import *\ntorch.ones(x, cycle.z)\n"
    files["a" * 200 + ".py"] = ""
    files[".gitignore"] = "[z-a]\n[[:alpha:]]\n\\\n" + "*a" * 20 + "b\n" + "\n" * 10**6
    root = write_project(files)
    for name in ("huge.py", "huge.ipynb"):
        os.truncate(root / name, 2**31)
    for name in ("pipe.py", ".ignore", "pyproject.toml", "requirements.txt"):
        os.mkfifo(root / name)
    links = {"device.py": "/dev/zero", "itself.py": "itself.py", "gone.py": "x", "ring/up": ".."}
    for name, target in links.items():
        (root / name).symlink_to(target)

    expected = {path: message for path, (_, message) in refused.items()}
    expected |= dict.fromkeys(("pipe.py", "device.py"), "not a regular file")
    expected |= {"itself.py": "cannot be read", "gone.py": "no such file"}
    problems = problems_beside_a_fault(root)
    assert {
        path: text[: len(expected.get(path, text))] for path, text in problems.items()
    } == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("ignore = " + "[" * 5000, "nested too deeply"),
        ("a" + ".a" * 100_000 + " = 1", "more parts than the limit of 64"),
        ("ignore = " + "9" * 5000, "cannot be read"),
        ("#" * limits.MAX_FILE_BYTES, "larger than the limit of 4 MiB"),
        ("exclude = ['[z-a]']", "is not a valid file pattern"),
        ("exclude = ['*a*a*a*a*a*b']", "more than 3 wildcards"),
    ],
    ids=lambda value: value[:20],
)
def test_hostile_settings_get_one_message(write_project, table, message):
    done = torchsleuth(write_project({"pyproject.toml": f"[tool.torchsleuth]\n{table}\n"}), "check")
    assert (done.code, done.err.count("\n")) == (2, 1)
    assert message in done.err


def test_too_much_standard_input_is_refused(tmp_path):
    done = torchsleuth(tmp_path, "check", "-", stdin=b"#\n" * limits.MAX_FILE_BYTES)
    assert (done.code, done.err) == (2, "torchsleuth: stdin.py: larger than the limit of 4 MiB\n")


def test_a_model_that_crashes_costs_one_function(tmp_path, monkeypatch):
    analyze(tmp_path, {"train.py": FAULT})
    monkeypatch.setitem(
        MODELS, "torch.eye", Model("torch.eye", lambda call: 1 / 0, (), None, False)
    )
    facts = analyze(
        tmp_path, {"train.py": f"def f():\n    torch.eye(2)\nimport torch\nf()\n{FAULT}"}
    )
    assert [(problem.path, problem.line) for problem in facts.problems] == [("train.py", 1)]
    assert [conflict.operation.location.line for conflict in facts.conflicts()] == [6]


def test_configs_outside_the_project_are_not_read(tmp_path):
    (tmp_path / "outside.json").write_text('{"n": 3}')
    loads = (
        f"json.load(open({name!r}))['n']"
        for name in ("../outside.json", str(tmp_path / "outside.json"))
    )
    facts = analyze(
        tmp_path / "project", {"a.py": f"import json, torch\ntorch.ones({', '.join(loads)})"}
    )
    assert [size.constant for size in facts.operations("torch.ones")[0].result.shape.dims] == [
        None,
        None,
    ]

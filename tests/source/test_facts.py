"""What rules and editors read: origins, contexts, look-ups and versions."""

import pytest
from tests.support.annotated import analyze, write_files

from torchsleuth.findings import Location
from torchsleuth.source.project import Project
from torchsleuth.source.versions import Versions


def test_a_size_knows_the_default_and_the_config_value_that_made_it(tmp_path):
    train = (
        "import argparse, torch, yaml\n"
        "parser = argparse.ArgumentParser()\n"
        "parser.add_argument('--heads', default=2)\n"
        "width = parser.parse_args().heads * yaml.safe_load(open('c.yaml'))['size']\n"
        "torch.nn.Linear(9, 1)(torch.ones(width))\n"
    )
    (conflict,) = analyze(tmp_path, {"train.py": train, "c.yaml": "name: é\nsize: 4\n"}).conflicts()
    assumed = [(o.role, o.note, str(o.location), o.span.text) for o in conflict.assumptions]
    assert assumed == [
        ("default", "--heads", "train.py:3", "2"),
        ("config", "size", "c.yaml:2", "4"),
    ]
    assert conflict.certain and not conflict.proven


def test_a_pad_value_keeps_every_literal_that_wrote_it(tmp_path):
    train = (
        "import torch\ndef labels(row, n):\n    return torch.tensor([-1] * n + row[:-1] + [-1])\n"
    )
    (made,) = analyze(tmp_path, {"train.py": train}).operations("torch.tensor")
    (mark,) = made.result.values.marks
    assert [o.location.column for o in mark.origins if o.role == "literal"] == [26, 48]


def test_contexts_say_what_is_sure_to_run(tmp_path):
    train = (
        "import torch\n"
        "def f(flag):\n"
        "    torch.ones(1)\n"
        "    if flag:\n"
        "        torch.ones(2)\n"
        "        return\n"
        "    with torch.no_grad():\n"
        "        torch.ones(3)\n"
    )
    first, second, third = (
        o.context for o in analyze(tmp_path, {"a.py": train}).operations("torch.ones")
    )
    assert (first.sure, second.sure, third.sure) == (True, False, False)
    assert second.excludes(third) and third.implies(first) and not first.implies(third)
    assert (second.grad_enabled, third.grad_enabled) == (True, False)


def test_a_line_that_the_defaults_skip_is_analysed_on_request(tmp_path):
    train = "import torch\ndef f(wide=False):\n    if wide:\n        torch.ones(8)\nf()\n"
    facts = analyze(tmp_path, {"train.py": train})
    assert facts.operations("torch.ones") == []
    assert [operation.name for operation in facts.operations_at("train.py", 4)] == ["torch.ones"]


def test_operations_have_the_stack_of_a_traceback(tmp_path):
    files = {"a.py": "import b\nb.f()\n", "b.py": "import torch\ndef f():\n    torch.ones(1)\n"}
    (operation,) = analyze(tmp_path, files).operations("torch.ones")
    assert [str(place) for place in operation.stack] == ["a.py:2", "b.py:3"]


def test_names_are_described_where_they_are_read(tmp_path):
    facts = analyze(tmp_path, {"a.py": "import torch\nx = torch.rand(2, 3).cuda()\nprint(x)\n"})
    binding = facts.binding_at(Location("a.py", 3, 7))
    assert (binding.description, binding.assigned) == ("float32 (2, 3) on cuda, in [0, 1]", False)


def test_references_see_through_aliases(tmp_path):
    text = "import torch as t\nfrom torch import eig as old\nif False:\n    t.eig(1)\n    old\n"
    found = analyze(tmp_path, {"a.py": text}).references(["torch.eig"])
    assert sorted((r.span.location.line, bool(r.call)) for r in found) == [
        (2, False),
        (4, True),
        (5, False),
    ]


@pytest.mark.parametrize(
    ("path", "text", "pinned"),
    [
        ("requirements.txt", "torchvision==0.5\ntorch==1.4.0+cu92  # old\n", "==1.4.0"),
        ("requirements.txt", "torch>=1.2,<2\n", "<2"),
        ("requirements.txt", "torch>=1.2\npytorch-ignite==0.2\n", "None"),
        ("pyproject.toml", 'dependencies = ["torch~=2.1"]\n', "~=2.1"),
        ("environment.yml", "dependencies:\n  - pytorch=1.7.1\n", "==1.7.1"),
    ],
)
def test_pinned_versions(tmp_path, path, text, pinned):
    write_files(tmp_path, {path: text})
    assert str(Versions(Project(tmp_path)).pinned("torch")) == pinned


@pytest.mark.parametrize(
    "entry",
    ["torch-1.7.1+cpu.dist-info", "torch-1.7.1a0+git57bf.dist-info", "torch-1.7.1-py3.7.egg-info"],
)
def test_the_installed_version_is_read_beside_the_interpreter(tmp_path, entry):
    (tmp_path / "env/lib/python3.7/site-packages" / entry).mkdir(parents=True)
    versions = Versions(Project(tmp_path, python=str(tmp_path / "env/bin/python")))
    assert (versions.installed("torch"), versions.installed("numpy")) == ((1, 7, 1), None)

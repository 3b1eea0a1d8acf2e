"""What a typed command runs, and which commands are the same run."""

import sys
from pathlib import PureWindowsPath

import pytest

from torchsleuth.lsp.runs.command_lines import can_be_replayed, invocation_of, starts_python
from torchsleuth.source.imported import imported_by
from torchsleuth.source.project import Project


@pytest.mark.parametrize(
    ("line", "replayable", "remembered"),
    [
        ("CUDA_VISIBLE_DEVICES=0 python train.py | tee log", True, True),
        ("cd src && uv run python -m train", True, True),
        (f"& '{PureWindowsPath('C:/env/python.exe')}' train.py", True, True),
        ("bash run.sh", True, True),
        ("torchsleuth run -- python train.py", True, True),
        ("make train", True, False),
        ("python -m pip list", True, False),
        ("bash -l", False, False),
        ("python", False, False),
        ("tail -f nohup.out", False, False),
        ("ssh gpu 'cd x && python train.py'", False, False),
        ("torchsleuth explain train.log", False, False),
        ("", False, False),
    ],
)
def test_commands_that_only_show_output_are_not_replayed(line, replayable, remembered):
    assert (can_be_replayed(line), starts_python(line)) == (replayable, remembered)


@pytest.fixture
def root(tmp_path):
    """With two virtual environments of one interpreter."""
    for name in ("one", "two"):
        (tmp_path / name / "bin").mkdir(parents=True)
        (tmp_path / name / "pyvenv.cfg").touch()
        for program in ("python", "python3"):
            (tmp_path / name / "bin" / program).symlink_to(sys.executable)
    return tmp_path


def is_same(root, line, other="python train.py --lr 1"):
    """In a terminal where the environment `one` is active."""
    python = str(root / "one/bin/python")
    first, second = (invocation_of(each.format(root=root), root, python) for each in (line, other))
    return first.is_same_as(second)


@pytest.mark.parametrize(
    "line",
    [
        "{root}/one/bin/python train.py --lr 1",
        "one/bin/python3 -u ./train.py  --lr '1'",
        "'{root}/one/bin/python' {root}/train.py --lr 1",
        "./train.py --lr 1",
        "cd {root} && python train.py --lr 1",
        "cd one; cd ..; clear; time python train.py --lr 1 # again",
        "source one/bin/activate && python train.py --lr 1",
        "torchsleuth run --device cpu -- python train.py --lr 1",
        "torchsleuth run python train.py --lr 1",
        "python -m torchsleuth run -- python train.py --lr 1",
        "uv run train.py --lr 1",
        "CUDA_LAUNCH_BLOCKING=1 python train.py --lr 1",
        "python train.py --lr 1 2>&1 | tee 'a b.log'",
        "nohup python train.py --lr 1 >log 2>&1 &",
    ],
)
def test_another_spelling_is_the_same_run(root, line):
    assert is_same(root, line)


@pytest.mark.parametrize(
    "line",
    [
        "python train.py",
        "python train.py --lr 2",
        "python train.py '--lr 1'",
        "python train.py --lr 1 -u",
        "python train.py --lr 1 '|' cat",
        "python -O train.py --lr 1",
        "python one/train.py --lr 1",
        "cd one && python ../train.py --lr 1",
        "two/bin/python train.py --lr 1",
        "source two/bin/activate && python train.py --lr 1",
        "conda run -n other python train.py --lr 1",
        "uv run --python 3.9 train.py --lr 1",
        "CUDA_VISIBLE_DEVICES= python train.py --lr 1",
        "export SMALL=1; python train.py --lr 1",
        "python prepare.py && python train.py --lr 1",
        "python train.py --lr 1 < other.txt",
        "torchrun train.py --lr 1",
        "ssh gpu python train.py --lr 1",
    ],
)
def test_what_may_compute_something_else_is_another_run(root, line):
    assert not is_same(root, line)


def test_a_launcher_belongs_to_its_environment(root):
    assert is_same(root, "one/bin/torchrun train.py", "torchrun train.py")
    assert not is_same(root, "two/bin/torchrun train.py", "torchrun train.py")


@pytest.mark.parametrize(
    ("ending", "shows_failure"),
    [
        ("> log 2>&1", True),
        ("&> log && echo done", True),
        ("| grep loss", True),
        ("2>&1 | tee log", True),
        ("|& tee log; echo done", True),
        ("&", False),
        ("> log 2>&1; echo done", False),
        ("2>/dev/null | cat", False),
        ("2>&1 | grep loss", False),
        ("2>&1 | tee log > /dev/null", False),
        ("2> log || true", False),
    ],
)
def test_a_quiet_end_counts_only_if_a_failure_would_have_shown(root, ending, shows_failure):
    assert invocation_of(f"python train.py {ending}", root).shows_failure == shows_failure


def test_a_script_is_followed_through_its_imports(write_project):
    root = write_project(
        {
            "app/__init__.py": "",
            "app/train.py": "import json\nfrom . import net\nfrom helpers import data",
            "app/net/__init__.py": "def build():\n    from .layers import Block",
            "app/net/layers.py": "from ..net import build",
            "app/net/unused.py": "",
            "helpers.py": "data = 1",
            "data.py": "",
        }
    )
    for line in ("python -m app.train", "cd app && torchrun --nproc-per-node 2 train.py a.py"):
        assert invocation_of(line, root).script == root / "app/train.py"
    reached = set(imported_by("app/train.py", Project(root)))
    assert reached == {"app/net/__init__.py", "app/net/layers.py", "helpers.py"}

"""The source that last worked, from real recordings and real repositories."""

import json
import os
import shutil
import subprocess

import pytest

from torchsleuth.probe import storage
from torchsleuth.replay import recordings
from torchsleuth.replay.earlier import EarlierSource

ONE, TWO, THREE = (f"import torch\nwidth = {n}\nprint(width)\n" for n in (1, 2, 3))


def git(root, *words):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *identity, *words], cwd=root, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    git(root, "add", "--all")
    git(root, "commit", "-qm", "Work")


def notebook(code, count):
    return json.dumps({"cells": [{"cell_type": "code", "source": code, "execution_count": count}]})


@pytest.fixture
def root(tmp_path):
    """A repository in which `train.py` was ONE and is TWO."""
    root = tmp_path / "project"
    git(tmp_path, "init", "-q", root)
    commit(root, {"train.py": ONE, "notes.md": "", ".gitignore": "local.py\n"})
    commit(root, {"train.py": TWO, "a.ipynb": notebook("x", 1)})
    return root


@pytest.mark.parametrize(
    ("path", "content", "revision", "text"),
    [
        ("train.py", THREE, "HEAD", TWO),
        ("a.ipynb", notebook("y", 1), "HEAD", TWO),
        ("a.ipynb", notebook("x", 2), "HEAD^", ONE),
        ("train.py", TWO.replace("\n", "\r\n"), "HEAD^", ONE),
        ("notes.md", "More.", "HEAD^", ONE),
        ("results.json", "{}", "HEAD^", ONE),
    ],
)
def test_head_counts_only_if_there_is_work_since(root, path, content, revision, text):
    (root / path).write_bytes(content.encode())
    earlier = EarlierSource(root)
    assert earlier.text("train.py") == text
    assert earlier.label == f"commit {git(root, 'rev-parse', revision)[:7]}"


def test_a_script_that_was_never_committed_is_work_since(root):
    (root / "mine.py").write_text("import train")
    assert EarlierSource(root, script="mine.py").text("train.py") == TWO


def test_each_kind_of_file(root):
    latin = "# coding: latin-1 é\r\nx = 'é'\r\n"
    (root / "link.py").symlink_to("train.py")
    commit(root, {"latin.py": latin.encode("latin-1"), "wide.yaml": "a: 1".encode("utf-16")})
    (root / "train.py").unlink()
    for path, text in {"moved.py": THREE, "new.py": "x = 1\n", "local.py": "x = 1\n"}.items():
        (root / path).write_text(text)
    known = {"moved.py": TWO, "new.py": "", "latin.py": latin.replace("\r", "")}
    unknown = dict.fromkeys(["local.py", "link.py", "wide.yaml", "a.ipynb", "../a.py", "/a.py"])
    earlier = EarlierSource(root)
    assert {path: earlier.text(path) for path in known | unknown} == known | unknown


def test_a_subfolder_of_a_worktree(root, tmp_path, monkeypatch):
    commit(root, {"sub/train.py": THREE})
    git(root, "worktree", "add", "-q", tmp_path / "other")
    (tmp_path / "other/sub/train.py").write_text(ONE)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    assert EarlierSource(tmp_path / "other/sub").text("train.py") == THREE


def test_without_history_nothing_is_known(root, tmp_path, monkeypatch):
    def known(folder):
        earlier = EarlierSource(folder)
        return earlier.text("train.py"), earlier.label

    fresh = root / "untracked"
    fresh.mkdir()
    assert known(tmp_path) == known(fresh) == (None, "")
    git(fresh, "init", "-q")
    assert known(fresh) == (None, "")
    commit(fresh, {"train.py": ONE})
    assert known(fresh) == (None, "")
    monkeypatch.setenv("PATH", "")
    assert known(root) == (None, "")


def test_nothing_of_the_repository_runs_and_nothing_is_written(root, tmp_path, monkeypatch):
    sprung, trap = tmp_path / "sprung", root / "bin/git"
    commit(root, {"bin/git": f"#!/bin/sh\necho $0 $@ >> {sprung}\n", "big.json": "1", "b.py": "b"})
    trap.chmod(0o755)
    (root / ".gitattributes").write_text("*.json filter=x\n*.py diff=x\n")
    for setting in ("core.fsmonitor", "core.pager", "filter.x.clean", "diff.x.textconv"):
        git(root, "config", setting, trap)
    # A partial clone, which would fetch the missing file through the trap.
    partial = {"url": root, "promisor": "true", "uploadpack": trap}
    for name, value in partial.items():
        git(root, "config", f"remote.origin.{name}", value)
    missing = git(root, "rev-parse", "HEAD:b.py")
    (root / ".git/objects" / missing[:2] / missing[2:]).unlink()
    for path in ("big.json", "train.py"):
        (root / path).write_text(THREE)
    monkeypatch.setenv("PATH", os.pathsep.join(["bin", str(trap.parent), os.environ["PATH"]]))
    monkeypatch.chdir(root)

    def stamps():
        return {file: file.stat().st_mtime_ns for file in root.rglob("*")}

    before, earlier = stamps(), EarlierSource(root)
    texts = [earlier.text(path) for path in ("train.py", "new.py", "big.json", "b.py")]
    assert not sprung.exists(), sprung.read_text()
    assert (texts, stamps()) == ([TWO, "", None, None], before)


def test_the_last_healthy_run_is_kept_and_comes_before_git(project, monkeypatch):
    program = """
        width = int(open("size.yaml").read()[2:])
        layer = nn.Linear(2, 1)
        for step in range(3):
            layer(torch.ones(width)).sum().backward()
    """
    training = project(program, size_yaml="n: 2", other_py="")
    root, store = training.root, training.store
    git(root, "init", "-q")
    commit(root, {})
    training.edit("range(3)", "range(4)")
    worked = (root / "train.py").read_text()
    assert training.record().returncode == 0
    healthy = training.recording
    training.edit("Linear(2", "Linear(3")
    assert training.record().returncode == 1
    # A later healthy run of another command, and then runs that never trained.
    other = shutil.copytree(healthy.folder, store.folder / "other")
    manifest = json.loads((other / storage.MANIFEST).read_text())
    (other / storage.MANIFEST).write_text(json.dumps({**manifest, "command": ["python", "b.py"]}))
    shutil.rmtree(other / storage.FILES)
    for _ in range(3):
        storage.create_recording(storage.new_manifest(str(root), str(root), ["true"], {}))
    monkeypatch.setattr(recordings, "MOST_RECORDINGS", 1)
    store.prune()

    earlier = EarlierSource(root)
    assert earlier.label == "the last run that ended well"
    texts = [earlier.text(path) for path in ("train.py", "size.yaml", "other.py")]
    assert texts == [worked, "n: 2", None]
    assert EarlierSource(root, command=["python", "b.py"]).text("train.py") is None
    assert EarlierSource(root, script="other.py").label.startswith("commit")

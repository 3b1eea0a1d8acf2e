"""The installed command, on a Python that has no torch. scripts/test-versions names others."""

import json
import os
import subprocess
import sys

import pytest
from tests.support.samples import CHECKOUT, RATINGS


def run(*words, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = [*map(str, words)]
    return subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture
def server_python(tmp_path):
    if given := os.environ.get("TORCHSLEUTH_TEST_SERVER_PYTHON"):
        return given
    python = tmp_path / "tool/bin/python"
    for words in (
        ("-m", "venv", "--without-pip", tmp_path / "tool"),
        ("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path / "dist", CHECKOUT),
    ):
        done = run(sys.executable, *words)
        assert done.returncode == 0, done.stderr
    (wheel,) = (tmp_path / "dist").iterdir()
    done = run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wheel)
    assert done.returncode == 0, done.stderr
    return python


@pytest.mark.stacks  # CI runs it in scripts/test-versions.
def test_the_main_job_runs_from_an_installation(server_python, write_project):
    root = write_project(RATINGS)

    def report(*words):
        done = run(
            server_python, "-m", "torchsleuth", words[0], "--format=json", *words[1:], cwd=root
        )
        assert done.returncode in (0, 1), done.stderr
        document = json.loads(done.stdout)
        assert document["problems"] == []
        return document

    assert run(server_python, "-c", "import torch").returncode == 1
    crash = run(
        server_python, "-m", "torchsleuth", "run", "--", sys.executable, "train.py", cwd=root
    )
    assert crash.returncode == 1, crash.stderr
    (root / "train.log").write_text(crash.stderr)
    for document in (report("check"), report("explain", "train.log"), replayed := report("replay")):
        cause = document["findings"][0]
        assert (cause["rule"], cause["path"]) == ("class-target-range", "data.py")
    assert replayed["replay"]["outcome"] == "reproduced"
    assert report("check", "--fix", "--unsafe-fixes")["fixed"] == 1
    assert report("replay")["replay"]["outcome"] == "passed"
    assert run(server_python, "-c", "import torchsleuth.lsp.server").returncode == 0

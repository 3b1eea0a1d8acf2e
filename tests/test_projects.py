"""Whole projects in varied styles: each really fails, is diagnosed, and is quiet once repaired."""

import json
import shutil
import subprocess

import pytest
from tests.support.analysis import check, explain, places
from tests.support.samples import CHECKOUT

CASES = sorted(file.parent for file in (CHECKOUT / "tests/projects").glob("*/case.json"))


def blames(finding, label):
    lines = [f"{cause['path']}:{cause['line']}" for cause in label["cause"]]
    return finding.rule in label["kinds"] and str(finding.location) in lines


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_fault_is_found_before_and_after_the_run(case, tmp_path, programs, log_of):
    label = json.loads((case / "case.json").read_text())
    root = shutil.copytree(case / "project", tmp_path / "project")
    on_cuda = label["device"] == "cuda"

    found = check(root)
    assert any(blames(finding, label) for finding in found), places(found)
    explained = explain(log_of(root, simulated_cuda=on_cuda), root)
    assert blames(explained[0], label), places(explained)

    subprocess.run(["git", "apply", case / "fix.patch"], cwd=root, check=True)
    assert places(finding for finding in check(root) if finding.severity != "hint") == []
    assert programs.run(root / "train.py", simulated_cuda=on_cuda).error is None

"""`replay --patch`: a patch is judged as the same edit on disk would be."""

import json
import sys

import pytest
from tests.replay.processes import contents
from tests.support.command import torchsleuth

TRAIN = """
import json
from sizes import CLASSES
features, labels = torch.randn(16, 4), torch.arange(16) % json.load(open("data.json"))["kinds"]
model = nn.Linear(4, CLASSES)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x, y in zip(features.split(4), labels.split(4)):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
assert len(model.weight) == json.load(open("data.json"))["kinds"]
"""
FILES = {"sizes_py": "CLASSES = 3\n", "data_json": '{"kinds": 4}\n'}
LOSS = "    loss = F.cross_entropy(model(x), y)"


def diff(path, old, *new):
    return f"--- a/{path}\n+++ b/{path}\n@@\n-{old}\n" + "".join(f"+{line}\n" for line in new)


def judged(root, patch, *command):
    before = contents(root)
    done = torchsleuth(root, "replay", "--format=json", "--patch", "-", "--", *command, stdin=patch)
    assert contents(root) == before
    assert done.code == (done.json["replay"]["outcome"] != "passed")
    return done.json["replay"]


def test_a_command_with_no_recording_fails_first_and_then_judges_each_patch(project):
    training = project(TRAIN, **FILES)
    root, config = training.root, diff("data.json", '{"kinds": 4}', '{"kinds": 3}')
    assert judged(root, config, *training.command)["outcome"] == "passed"
    buried = diff("train.py", LOSS, f"    try: {LOSS.strip()}", "    except IndexError: continue")
    assert judged(root, buried)["outcome"] == "hidden"
    package = "--- /dev/null\n+++ b/sizes/__init__.py\n@@\n+CLASSES = 4\n"
    assert judged(root, package)["outcome"] == "passed"
    deleted = "--- a/sizes.py\n+++ /dev/null\n"
    done = torchsleuth(root, "replay", "--patch", "-", stdin=deleted)
    assert done.code == 1
    assert "sizes" in done.out and "ModuleNotFoundError" in done.out


def test_a_patch_is_judged_against_the_failure_that_the_files_have_now(project):
    training = project(TRAIN, **FILES)
    training.record()
    training.edit("3", "5", "sizes.py")
    buried = diff("train.py", TRAIN.splitlines()[-1])
    assert judged(training.root, buried)["outcome"] == "hidden"


def test_a_patch_to_a_run_that_does_not_fail_is_not_passed(write_project):
    root = write_project({"train.py": "size = 1\n"})
    replay = judged(root, diff("train.py", "size = 1", "size = 2"), sys.executable, "train.py")
    assert replay["outcome"] == "not-reproduced"


@pytest.mark.stacks
def test_a_notebook_fails_first_and_then_its_patch_passes(write_project):
    cells = [{"cell_type": "code", "source": "import torch\nsize = 0\ntorch.ones(size)[0]\n"}]
    root = write_project({"n.ipynb": json.dumps({"cells": cells})})
    patch = diff("n.ipynb:cell 1", "size = 0", "size = 2")
    assert judged(root, patch, sys.executable, "n.ipynb")["outcome"] == "passed"


def test_a_patch_that_does_not_apply_runs_nothing(write_project):
    root = write_project({"train.py": "size = 1\n", "fix.patch": diff("train.py", "size = 7")})
    done = torchsleuth(root, "replay", "--patch", "fix.patch", "--", "python", "train.py")
    assert done.code == 2
    assert "train.py: hunk 1 expects `size = 7`" in done.err
    assert not (root / ".torchsleuth").exists()
    assert "cannot be read" in torchsleuth(root, "replay", "--patch", "missing.patch").err

"""Each verdict is compared with really running the edited program.

`TORCHSLEUTH_TEST_SEED` draws other programs, and `TORCHSLEUTH_TEST_EDITS` more edits to each.
"""

import os
import random
import shutil
import sys

import pytest
from tests.replay.faulty_programs import FAULTS, Program
from tests.replay.projects import TrainingProject

SEED = os.environ.get("TORCHSLEUTH_TEST_SEED", "0")
EDITS = int(os.environ.get("TORCHSLEUTH_TEST_EDITS", "4"))
EDITS_OF_ONE_PROGRAM = 5


@pytest.mark.parametrize("number", range(-(-EDITS // EDITS_OF_ONE_PROGRAM)))
@pytest.mark.parametrize(
    "fault", [*FAULTS[:2], *(pytest.param(fault, marks=pytest.mark.stacks) for fault in FAULTS[2:])]
)
def test_passed_means_that_the_real_run_learns(
    write_project, warm, programs, tmp_path, fault, number
):
    draw = random.Random(f"{SEED} {fault.__name__} {number}")
    program = Program.draw(draw, fault)
    root = write_project({"train.py": program.text()})
    training = TrainingProject(root, (warm(sys.executable), "train.py"))
    training.record()
    assert training.recording.failed

    disagreements = []
    for index in range(min(EDITS, EDITS_OF_ONE_PROGRAM)):
        edit = program.edit(draw)
        (root / "train.py").write_text(program.text(edit))
        result = training.replay()
        copy = shutil.copytree(root, tmp_path / str(index), ignore=lambda *_: [".torchsleuth"])
        is_right = programs.run(copy / "train.py").log.endswith("learned\n")
        print("right" if is_right else "wrong", result.outcome, fault.__name__, edit)
        if is_right != (result.outcome == "passed"):
            disagreements.append((edit, is_right, result.outcome, result.summary))
    assert disagreements == [], program.slots

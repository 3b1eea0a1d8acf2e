"""What the answer on learning vouches for."""

import pytest

from torchsleuth.rehearsal.answers import answers_of
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.rehearsal.result import Rehearsal
from torchsleuth.replay.result import ReplayResult

LEARNS = {"weights": {"learning": 4}}


def answer(readings, outcome="completed", steps=20, **faults):
    run = ReplayResult(outcome, "start", "cpu", "", steps_executed=steps)
    answers = answers_of(Rehearsal(run, Readings((readings,)), faults=faults))
    return next(each for each in answers if each.question == "learn")


def test_a_check_that_had_nothing_to_measure_is_told_from_one_that_broke():
    readings = {**LEARNS, "flow": {"checked_losses": True}, "labels": {}}
    found = answer(readings, schedules="ValueError()")
    checked, missed, absent = found.details
    assert found.is_checked and "4 weight tensors" in found.text
    assert checked == "Checked: gradients and updates, the loss's shapes, labels."
    assert "the schedule" in missed and "mixing of samples" in missed
    assert "a second rank" in absent and "scheduler" not in absent


@pytest.mark.parametrize(
    ("readings", "outcome", "steps", "said"),
    [
        ({}, "not-reached", 0, "No training step"),
        (LEARNS, "failed", 2, "Too few steps"),
        ({}, "not-reached", 20, "ended before"),
        ({"labels": {}}, "completed", 20, "could not be measured"),
        ({"weights": {"learning": 0}}, "completed", 20, "no weight was seen to learn"),
        ({**LEARNS, "memory": {"peak": 1, "hollow_since": 0}}, "completed", 20, "too large"),
    ],
)
def test_it_does_not_pass_on_too_little(readings, outcome, steps, said):
    found = answer(readings, outcome, steps)
    assert found.status == "not-checked" and said in found.text

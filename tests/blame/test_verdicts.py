"""Which fixes get a verdict."""

import pytest
from tests.support.analysis import project_at

from torchsleuth.blame.experiments import judge
from torchsleuth.blame.suspects import Guess
from torchsleuth.findings import Edit, Fix, Location


class Scripted:
    def __init__(self, verdicts):
        self._verdicts = list(verdicts)

    def may_judge(self):
        return bool(self._verdicts)

    def judge(self, texts):
        return self._verdicts.pop(0)

    def setback(self):
        return None

    def report(self, message):
        pass


def passed_repair(line):
    place = Location("train.py", line, 1, line, 2)
    edits = (Edit(place, "0"),)
    guess = Guess(place, {}, edits=edits, repair=Fix("Use 0", edits, "it was meant"))
    guess.learn("passed", is_real=True)
    return guess


@pytest.mark.parametrize(
    "verdicts", [["passed"], ["passed", "passed", "passed"], ["hidden", "passed", "next-failure"]]
)
def test_each_fix_gets_one_while_the_budget_lasts(write_project, verdicts):
    project = project_at(write_project({"train.py": "1\n2\n3\n"}))
    guesses = [passed_repair(line) for line in (1, 2, 3)]
    assert judge(guesses, Scripted(verdicts), project) == dict(zip(guesses, verdicts, strict=False))

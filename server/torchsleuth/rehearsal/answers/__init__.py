"""For each of a rehearsal's four questions, says what was and was not checked."""

from __future__ import annotations

from torchsleuth.rehearsal.answers import crashing, fitting, hanging, learning
from torchsleuth.rehearsal.result import Answer, Rehearsal


def answers_of(rehearsal: Rehearsal) -> tuple[Answer, ...]:
    answers = (part.answer(rehearsal) for part in (crashing, learning, fitting, hanging))
    return tuple(fitting.unless_hollow(answer, rehearsal) for answer in answers)

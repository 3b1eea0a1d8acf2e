"""Will it learn?"""

from __future__ import annotations

from torchsleuth.rehearsal.result import Answer, Rehearsal


def answer(rehearsal: Rehearsal) -> Answer:
    return Answer("learn", False, "Learning is not measured.")

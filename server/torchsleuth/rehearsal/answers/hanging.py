"""Will it hang?"""

from __future__ import annotations

from torchsleuth.rehearsal.result import Answer, Rehearsal


def answer(rehearsal: Rehearsal) -> Answer:
    return Answer("hang", False, "Collectives are not followed.")

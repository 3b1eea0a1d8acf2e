"""Will it crash later?"""

from __future__ import annotations

from torchsleuth.rehearsal.result import Answer, Rehearsal


def answer(rehearsal: Rehearsal) -> Answer:
    return Answer("crash", rehearsal.run.outcome != "not-reached", rehearsal.run.summary)

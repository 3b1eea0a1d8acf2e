"""What every format says of a rehearsal: its four answers, and its memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchsleuth.findings import Location
from torchsleuth.findings.phrases import counted, size_text

if TYPE_CHECKING:
    from torchsleuth.rehearsal.gauges.memory import Memory
    from torchsleuth.rehearsal.result import Answer, Rehearsal

QUESTIONS = {
    "crash": "Will it crash later?",
    "learn": "Will it learn?",
    "fit": "Will it fit?",
    "hang": "Will it hang?",
}
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Share:
    """What one line holds at the peak, by kind. With no `place`, it is all the other lines."""

    place: Location | None
    kinds: dict[str, int]

    @property
    def size(self) -> int:
        return sum(self.kinds.values())

    @property
    def kinds_text(self) -> str:
        return ", ".join(sorted(self.kinds, key=lambda kind: -self.kinds[kind]))


def status_text(answer: Answer) -> str:
    return answer.status.replace("-", " ")


def culprits(answer: Answer, spell: Callable[[Location], str] = str) -> str:
    """Lists the findings that fail an answer, as in `future-leak at model.py:12`."""
    return ", ".join(
        f"{finding.rule} at {spell(finding.location)}" if finding.location else finding.rule
        for finding in answer.failed_by
    )


def particulars(rehearsal: Rehearsal) -> str:
    run = rehearsal.run
    return f"on {run.device}, {counted(run.steps_executed, 'step')} in {run.seconds:.1f} s"


def remarks(rehearsal: Rehearsal) -> list[str]:
    """Returns the rehearsal's notes, led by why it ended early unless an answer says that."""
    run = rehearsal.run
    is_said = any(run.summary in answer.text for answer in rehearsal.answers)
    return [*([run.summary] if run.outcome == "not-reached" and not is_said else []), *run.notes]


def memory_of(rehearsal: Rehearsal) -> Memory | None:
    """Returns the memory of the rank that needs most."""
    from torchsleuth.rehearsal.gauges.memory import Memory

    memory = Memory.fullest(rehearsal.readings)
    return memory if memory and memory.peak else None


def peak_text(memory: Memory, card: int | None) -> str:
    text, card = f"{size_text(memory.peak)} at the peak", card or memory.capacity
    if not card:
        return text
    share = "under 1%" if memory.peak < card / 100 else f"{memory.peak / card:.0%}"
    return f"{text}, {share} of {size_text(card)}"


def shares(memory: Memory, most: int) -> list[Share]:
    """The largest lines, and then the rest as one, so that they add up to the peak."""
    least = memory.peak * _LEAST_SHARE
    order = list(memory.split)
    lines = (
        Share(place, {kind: kinds[kind] for kind in order if kind in kinds})
        for place, kinds in memory.by_line.items()
    )
    shown = [line for line in lines if line.size >= least][:most]
    rest = {
        kind: left
        for kind, size in memory.split.items()
        if (left := size - sum(line.kinds.get(kind, 0) for line in shown))
    }
    return [*shown, Share(None, rest)] if shown and rest else shown


def growths(memory: Memory) -> Iterator[tuple[Location | None, str]]:
    """Yields each growth, except a short loop's, such as a copy of each weight.

    What a short loop gathers is already part of the peak.
    """
    for growth in memory.growths:
        if growth.trains or not 0 < growth.per_step * growth.turns < memory.peak / 2:
            yield growth.place, f"grows by {size_text(growth.per_step)} a {growth.unit}"

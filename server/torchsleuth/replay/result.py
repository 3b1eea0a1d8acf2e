"""What a replay showed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from torchsleuth.findings import Finding, Location, Outcome
from torchsleuth.logs import Incident
from torchsleuth.replay.documents import Json
from torchsleuth.replay.request import Device

if TYPE_CHECKING:
    from torchsleuth.replay.observations import LineValues, Observation
    from torchsleuth.source.notebook import Notebook

# The rungs of the ladder: resume and seek, resume by drawing and discarding, start from the seeds.
Method = Literal["snapshot", "drain", "start"]

_ABOUT_A_VALUE = re.compile(
    r"tensor|array|shape|size|dim|axis|length|index|bound|range|type|device|grad|value|assert"
    r"|\b(?:nan|inf|none|zero|empty)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ReplayedFailure:
    """A failure in a replay. User frames have paths from the root; the others are absolute."""

    incident: Incident
    observation: Observation | None = None


@dataclass(frozen=True)
class ReplayResult:
    """Steps count from 0; `failing_step` is None for a failure outside any training loop.

    `summary` is one sentence. `notes` say which rung was used, what a guard skipped, and what was
    held back or differs across devices. `failures` come in the order in which they were hit, so
    the cause is first. `uncleared` are the earlier failures that this replay neither showed nor
    ruled out. `losses` are (step, loss) up to the failure or the end, thinned on long
    runs. `values` are the tensors seen on the cursor's line, or around the failure. `output` is
    the tail of what the program printed; it and `command` have their secrets removed. `held_back`
    are the requests, signals and the like that were not sent, each with its count. `files_read`
    are the project's, from the root.
    `notebooks` have only the cells that ran. Where a rehearsal stood in for a replay, `readings`
    are its own, and `card` is the size of the GPU that had run out of memory.

    `edit_worked` says of a `next-failure` that the edit cleared the failure that it was judged
    against, and that nothing ties the new one to the `edited` spans.
    """

    outcome: Outcome
    method: Method
    device: Device
    summary: str
    failing_step: int | None = None
    steps_executed: int = 0
    notes: tuple[str, ...] = ()
    failures: tuple[ReplayedFailure, ...] = ()
    uncleared: tuple[ReplayedFailure, ...] = ()
    losses: tuple[tuple[int, float], ...] = ()
    values: tuple[LineValues, ...] = ()
    recording: str | None = None
    command: tuple[str, ...] = ()
    seconds: float = 0.0
    output: str = ""
    held_back: tuple[tuple[str, int], ...] = ()
    files_read: tuple[str, ...] = ()
    notebooks: Mapping[str, Notebook] = field(default_factory=dict)
    readings: tuple[Json, ...] = ()
    card: int | None = None
    edit_worked: bool = False
    edited: tuple[Location, ...] = ()

    def in_view_of(self, cause: Finding) -> ReplayResult:
        """Withdraws `edit_worked` if the blame for the next failure leads back to the edit."""
        if not self.edit_worked:
            return self
        # An unexplained error's suspects are everything that feeds its line, so they include the
        # model even for a missing folder. They count only if the error is about a value.
        is_unexplained = cause.rule == "unrecognized-error"
        is_unrelated = is_unexplained and not _ABOUT_A_VALUE.search(cause.message)
        places = [cause.location] if is_unrelated and cause.location else cause.places
        if not any(_overlap(place, span) for place in places for span in self.edited):
            return self
        summary = "The run now fails in another way, and what the edit wrote has a part in that."
        return replace(self, edit_worked=False, summary=summary)


def _overlap(place: Location, span: Location) -> bool:
    if not (place.touches(span) and place.column and place.last_line == place.line):
        return place.touches(span)
    return place.column <= span.end_column and span.column <= place.end_column

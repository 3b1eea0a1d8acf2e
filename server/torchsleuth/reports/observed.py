"""Chooses, of all the values that a replay saw, the few that bear on its failure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from torchsleuth.findings import Finding, Location

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult

_MOST_A_LINE = 4
_MOST_LINES = 6


def telling_values(
    replay: ReplayResult, findings: Sequence[Finding] = ()
) -> Iterator[tuple[Location, str]]:
    """Yields all values on the cursor's line, or a few from the failing line and the trail."""
    trail = [stop.location for finding in findings[:1] for stop in finding.trail]
    lines = (line for line in replay.values if line.role or any(map(line.location.touches, trail)))
    for line in islice(lines, _MOST_LINES):
        values = line.values
        if line.role != "cursor":
            values = (tuple(value for value in values if value.is_tensor) or values)[:_MOST_A_LINE]
        for value in values:
            yield line.location, f"{value.label}: {value.text}"

"""Will it hang?"""

from __future__ import annotations

from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.gauges.collectives import Collectives
from torchsleuth.rehearsal.result import Answer, Rehearsal


def answer(rehearsal: Rehearsal) -> Answer:
    ranks, run = rehearsal.readings.each(Collectives), rehearsal.run
    if rehearsal.has_hung:
        return Answer("hang", True, "The ranks came to wait for each other, which ended the run.")
    if not ranks:
        text = "No job of several ranks was seen. To check one, rehearse it with its launcher."
        return Answer("hang", False, text)
    if not all(reading.is_followed for reading in ranks):
        return Answer("hang", False, "This release of torch does not show its collectives.")
    calls = counted(max(reading.count for reading in ranks), "collective call")
    if run.outcome != "completed":
        return Answer("hang", False, f"The run did not come to its end; {calls} had matched.")
    size = len({reading.rank for reading in ranks})
    if size < 2:
        return Answer("hang", False, "Only one rank ran on this machine.")
    uncounted = {s.loop for reading in ranks for s in reading.streams if s.length is None}
    details = [
        f"The stream at {loop.path}:{loop.line} was too long to compare across ranks."
        for loop in sorted(uncounted)
    ]
    if any(reading.exchanges for reading in ranks):
        details.append("Sends and receives between two ranks are not compared.")
    return Answer("hang", True, f"{size} ranks agreed on the order of {calls}.", tuple(details))

"""The memory that the latest rehearsal counted, on the lines where they are now."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.findings import Location
from torchsleuth.findings.phrases import size_text
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.workspace.folders import Folder
from torchsleuth.reports import answers

_NAMED_SHARE = 0.15


@dataclass(frozen=True)
class HeldLine:
    """A line's memory hint. VS Code shows only 43 characters of its `label`."""

    folder: Folder
    place: Location
    label: str
    tooltip: str


def held_lines(session: Session) -> Iterator[HeldLine]:
    """Yields the memory hints. After an edit, edited lines get none and the rest say "was"."""
    measured = (run for run in session.runs if run.rehearsal)
    run = max(measured, key=lambda run: run.replayed_at, default=None)
    if run is None or not (memory := run.memory):
        return
    revision = session.workspace.revision(run.folder, run.replay_basis)
    is_stale = session.is_stale(run)
    when = "In a rehearsal before an edit" if is_stale else "In the last rehearsal"
    lines: list[tuple[Location | None, str, str]] = []
    for share in answers.shares(memory, len(memory.holdings)):
        kinds = ", ".join(f"{size_text(size)} of {kind}" for kind, size in share.kinds.items())
        large = [kind for kind, size in share.kinds.items() if size >= share.size * _NAMED_SHARE]
        main = ", ".join(large).replace("other", "other tensors")
        told = f"made {share.size / memory.peak:.0%} of the {size_text(memory.peak)} peak: {kinds}"
        lines.append((share.place, f"{size_text(share.size)} of {main}", told))
    lines += ((place, text, f"made memory that {text}") for place, text in answers.growths(memory))
    for place, label, told in lines:
        if place and not revision.was_edited(place):
            shown = f"was: {label}" if is_stale else label
            yield HeldLine(run.folder, revision.place(place), shown, f"{when}, this line {told}.")

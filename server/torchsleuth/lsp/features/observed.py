"""The values that the latest replay saw, on the lines where they are now."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchsleuth.findings import Location
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.text import one_line
from torchsleuth.lsp.workspace.documents import Content
from torchsleuth.source.notebook import Notebook

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Value
    from torchsleuth.replay.result import ReplayResult

_MAX_SHOWN = 120


@dataclass(frozen=True)
class ObservedLine:
    """The values seen on one line. `is_stale` once any file of the replay has been edited."""

    run: Run
    place: Location
    values: tuple[Value, ...]
    is_stale: bool

    @property
    def title(self) -> str:
        return "observed before an edit" if self.is_stale else "observed"

    @property
    def text(self) -> str:
        text = one_line("; ".join(f"{value.label}: {value.text}" for value in self.values))
        return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "…"


def observed_lines(session: Session) -> Iterator[ObservedLine]:
    """Yields the latest replay's values, except on lines that have since been edited."""
    replayed = (run for run in session.runs if run.replay)
    run = max(replayed, key=lambda run: run.replayed_at, default=None)
    if run is None or run.replay is None:
        return
    revision = session.workspace.revision(run.folder, run.replay_basis)
    is_stale = session.is_stale(run)
    for place, values in _values_by_line(run.replay, run.replay_basis):
        if values and not revision.was_edited(place):
            yield ObservedLine(run, revision.place(place), values, is_stale)


def _values_by_line(
    result: ReplayResult, basis: Mapping[str, Content]
) -> Iterator[tuple[Location, tuple[Value, ...]]]:
    """Yields each line's values. A failed line did not finish, so its operands are used."""
    for line in result.values:
        yield line.location, line.values
    for failure in result.failures:
        site = failure.observation.site if failure.observation else None
        if site and isinstance(notebook := basis.get(site.path), Notebook):
            site = notebook.to_cell(site)
        if (
            failure.observation
            and site
            and not any(site.touches(v.location) for v in result.values)
        ):
            yield site, failure.observation.tensors

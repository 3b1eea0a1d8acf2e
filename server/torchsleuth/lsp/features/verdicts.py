"""A replay's verdict in a sentence or two, and in a few words beside a fix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.findings import Finding, Fix, Location, Outcome
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.options import DEVICE_NAMES
from torchsleuth.lsp.text import located

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult

_MOST_VALUES = 3
_FEW_WORDS: dict[Outcome, str] = {
    "passed": "passed",
    "reproduced": "still fails",
    "next-failure": "another failure came up",
    "hidden": "did not pass",
    "failed": "failed",
}


def fix_label(mark: Mark, fix: Fix) -> str:
    """Labels a fix with its verdict first, because a menu cuts off the end of a long title."""
    tried = mark.tried.get(fix.title)
    if tried is None:
        return fix.title
    words = _FEW_WORDS.get(tried.outcome, "no verdict")
    if tried.replay and tried.replay.result.edit_worked:
        words = "worked"
    elif tried.got_further:
        words = "got further"
    how = "Rehearsed" if mark.is_rehearsed else "Tried"
    return f"{how}{' before an edit' if tried.is_stale else ''}, {words}: {fix.title}"


def on_fix(result: ReplayResult, title: str, failure: Finding | None) -> str:
    device = DEVICE_NAMES[result.device]
    match result.outcome:
        case "passed":
            return f'The fix passed on {device}: with "{title}", the failure is gone.'
        case "next-failure":
            return _on_new_failure(result, f'"{title}"', failure)
        case "reproduced":
            return f'With "{title}", the run still fails in the same way.'
        case "hidden" | "failed":
            return f'"{title}" did not pass. {result.summary}'
        case "completed":
            return f'No verdict on "{title}": the run ends well, but had no failure to clear.'
    return f'No verdict on "{title}". {result.summary}'


def on_replay(result: ReplayResult, failure: Finding | None) -> str:
    device, cause = DEVICE_NAMES[result.device], located(failure) if failure else ""
    match result.outcome:
        case "passed":
            return f"The replay passed on {device}: the failure is gone."
        case "next-failure":
            return _on_new_failure(result, "Your edit", failure)
        case "reproduced":
            step = "" if result.failing_step is None else f", at step {result.failing_step:,}"
            return f"The failure was reproduced on {device}{step}. {cause}".rstrip()
    return f"Replay on {device}: {result.summary} {cause}".rstrip()


def on_cursor(result: ReplayResult, command: str, place: Location, failure: Finding | None) -> str:
    """What the line held, or why that is not known."""
    if not result.values:
        if result.failures:
            cause = located(failure) if failure else result.summary
            return f"`{command}` failed before it reached {place}. {cause}"
        return f"`{command}` showed nothing on {place}. {result.summary}"
    values = [value for line in result.values for value in line.values]
    shown = "; ".join(f"{value.label}: {value.text}" for value in values[:_MOST_VALUES])
    more = f"; and {len(values) - _MOST_VALUES} more" if values[_MOST_VALUES:] else ""
    held = f" and saw {shown}{more}" if values else ", but that line holds no tensors"
    ending = f" The run failed in that step. {located(failure)}" if failure else ""
    return f"`{command}` reached {place} on {DEVICE_NAMES[result.device]}{held}.{ending}"


def _on_new_failure(result: ReplayResult, edit: str, failure: Finding | None) -> str:
    what = located(failure) if failure else result.summary
    if result.edit_worked:
        return f"{edit} worked, and the run now gets further. The next failure is at {what}"
    return f"{edit} may have caused a new failure. {what}"

"""Decides whether an edit worked, when the run then fails in another way.

It did only if the run got past the old failure, and nothing ties the new one to the edit.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate

from torchsleuth.findings import Location, split_lines
from torchsleuth.replay.attempts import Attempt
from torchsleuth.replay.edits import Edits
from torchsleuth.replay.judging.harm import harm_to_data, harm_to_learning
from torchsleuth.replay.records import FailureRecord
from torchsleuth.replay.rungs import Rung

_QUOTED_NAME = re.compile(r"""['"`](\w+)['"`]""")
# Sizes in a message. 0, 1 and 2 are left out, as they turn up everywhere as axes.
_SIZE = re.compile(r"\d\d+|[3-9]")
_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"\w+|\W")
# A run that crashes sooner may not have updated its weights yet, through no fault of the edit.
_STEPS_TO_LEARN = 8


def has_got_past(rung: Rung, attempt: Attempt, failure: FailureRecord) -> bool:
    """Whether the statement that failed has now run to its end, at the point where it failed."""
    watched, target, facts = attempt.plan.watched, rung.target, attempt.facts
    if watched is None or not attempt.signalled("reached"):
        return False
    frames = {(frame.path, frame.line) for frame in failure.incident.frames}
    is_there = (watched.path, watched.line) in frames
    if attempt.signalled("raised") and not is_there:
        # It still raises, and a loader's worker swallows the error.
        return False
    rows = facts.watched_rows
    # Smaller batches take more steps to come to the same sample.
    stretch = max(1, target.watched_rows / rows) if rows else 1
    if failure.step >= (target.step + 1) * stretch:
        return True
    if is_there:
        return False
    if facts.same_input:
        return True
    # Within one step, counting the statement's runs tells apart layers that share their code.
    is_comparable = facts.resumed_at == target.resumed_at
    is_same_step = failure.step == target.step and (stretch == 1 or not failure.step)
    return is_comparable and is_same_step and facts.watched_share[0] >= target.watched_runs


def is_dodged(rung: Rung, edits: Edits, attempt: Attempt) -> bool:
    """Whether the edit has only silenced the old failure."""
    ran, chances = attempt.facts.watched_share
    # The new failure may have cut the last turn short.
    is_skipped = rung.target.always_ran and ran < (chances - 1) / 2
    harms = [*harm_to_data(rung, attempt)]
    if attempt.steps_executed >= _STEPS_TO_LEARN:
        harms += harm_to_learning(rung, edits, attempt)
    return (
        bool(is_skipped) or edits.removes_check(rung.incident) or any(h.is_ruinous for h in harms)
    )


def involves_edit(edits: Edits, failure: FailureRecord) -> bool:
    """Whether the failure passes through an edited line, or quotes an edited name or size."""
    frames = {(frame.path, frame.line) for frame in failure.incident.frames}
    if any((span.path, span.line) in frames for span in edited_spans(edits)):
        return True
    before, after = (
        Counter(_WORD.findall(_text(b" ".join(files.values()))))
        for files in (edits.before, edits.after)
    )
    message = failure.incident.message
    is_named = any(before[name] != after[name] for name in _QUOTED_NAME.findall(message))
    return is_named or any(after[size] > before[size] for size in _SIZE.findall(message))


def edited_spans(edits: Edits) -> tuple[Location, ...]:
    """Returns the spans that the edit wrote, each within one line. A deletion's is empty."""
    spans = []
    for path, content in edits.after.items():
        old, new = (split_lines(_text(each)) for each in (edits.before[path], content))
        for first, last, start, end in _differences(old, new):
            is_line_for_line = last - first == end - start
            for index in range(start, end):
                was = old[first + index - start] if is_line_for_line else ""
                for left, right in _changed_columns(was, new[index]):
                    spans.append(Location(path, index + 1, left, index + 1, right))
    return tuple(spans)


def _changed_columns(was: str, now: str) -> Iterator[tuple[int, int]]:
    tokens = _TOKEN.findall(now)
    columns = list(accumulate(map(len, tokens), initial=1))
    for _, _, start, end in _differences(_TOKEN.findall(was), tokens):
        yield columns[start], columns[end]


def _differences(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    return (
        code[1:] for code in SequenceMatcher(None, old, new).get_opcodes() if code[0] != "equal"
    )


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")

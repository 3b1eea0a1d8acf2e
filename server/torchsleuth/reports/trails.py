"""A finding's trail, made short enough to read at a glance."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from torchsleuth.findings import Stop
from torchsleuth.findings.phrases import counted
from torchsleuth.reports.redaction import REMOVED, redacted

_LONGEST_EXPRESSION = 44
_LONGEST_VALUE = 60
_BREAK_AT_BRACKET = re.compile(r"(?<=[([{])\n\s*|,?\n\s*(?=[)\]}])")


def abridged(
    trail: Sequence[Stop], most: int = 6, longest: int = _LONGEST_EXPRESSION
) -> list[Stop | str]:
    """Shortens a trail to `most` rows, with a count in place of the middle.

    A trail of one stop is dropped, as it leads nowhere.
    """
    rows: list[Stop | str] = [
        Stop(s.location, _cut(s.expression, longest), _cut(s.value, _LONGEST_VALUE)) for s in trail
    ]
    if len(rows) > most:
        # The start is near the cause, so it is worth more than the end.
        rows[most // 2 : -((most - 1) // 2)] = [counted(len(rows) - most + 1, "more place")]
    return rows if len(rows) > 1 else []


def in_prose(stop: Stop) -> str:
    """Words a stop with its expression in backticks, replacing any backticks inside it."""
    name = stop.expression.replace("`", "'")
    return ": ".join(filter(None, [name and f"`{name}`", stop.value]))


def without_secrets(stop: Stop) -> Stop:
    """Redacts a stop, judging its value together with its name.

    Call this before `abridged`, as a token that is cut short is not recognised.
    """
    expression, value = redacted(stop.expression), redacted(stop.value)
    assignment = f"{expression.rstrip('])')} = {value}"
    is_secret = redacted(assignment) != assignment
    return replace(stop, expression=expression, value=REMOVED if is_secret else value)


def _cut(text: str, longest: int) -> str:
    line = " ".join(_BREAK_AT_BRACKET.sub("", text[: 20 * longest]).split())
    return line if len(line) <= longest else f"{line[: longest - 3]}..."

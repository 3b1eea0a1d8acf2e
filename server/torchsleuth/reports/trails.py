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
    """At most `most` rows, with words in place of the middle. One stop alone shows no way."""
    rows: list[Stop | str] = [
        Stop(s.location, _cut(s.expression, longest), _cut(s.value, _LONGEST_VALUE)) for s in trail
    ]
    if len(rows) > most:
        # The start is near the cause, so it is worth more than the end.
        rows[most // 2 : -((most - 1) // 2)] = [counted(len(rows) - most + 1, "more place")]
    return rows if len(rows) > 1 else []


def in_prose(stop: Stop) -> str:
    """The expression as a name in backticks, which one of its own must not end."""
    name = stop.expression.replace("`", "'")
    return ": ".join(filter(None, [name and f"`{name}`", stop.value]))


def without_secrets(stop: Stop) -> Stop:
    """Comes before `abridged`: half a token is not recognised. Nor is a value without its name."""
    expression, value = redacted(stop.expression), redacted(stop.value)
    assignment = f"{expression.rstrip('])')} = {value}"
    is_secret = redacted(assignment) != assignment
    return replace(stop, expression=expression, value=REMOVED if is_secret else value)


def _cut(text: str, longest: int) -> str:
    line = " ".join(_BREAK_AT_BRACKET.sub("", text[: 20 * longest]).split())
    return line if len(line) <= longest else f"{line[: longest - 3]}..."

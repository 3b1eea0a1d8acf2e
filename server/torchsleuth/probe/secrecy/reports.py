"""Removes secrets from a process's report, sparing the fields that the server matches on."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from .known import Secrets, is_secret_value
from .names import looks_generated
from .spotting import REMOVED

_PROSE = ("failures", "notes", "replay")
_PLACES = {"exception", "function", "path"}
# Spared only at the top level of a failure, or of a replay's facts.
_IDENTIFIERS = {"changes", "input", "key", "position"}
_CODE = {"call", "expression", "source", "statement"}


def without_secrets(report: dict[str, Any], known: Secrets) -> dict[str, Any]:
    @functools.lru_cache(maxsize=None)
    def clean_text(text: str, is_code: bool) -> str:
        text = known.without_beginnings(known.without(text))
        return Secrets.spotted_in(text, is_code).without(text)

    def clean(value: Any, field: str, spared: set[str]) -> Any:
        if isinstance(value, str):
            return clean_text(value, field in _CODE)
        if isinstance(value, dict):
            if isinstance(value.get("scalar"), str) and looks_generated(value["scalar"]):
                # Hides a variable that looks like a key, though it is not known to be one.
                value = {**value, "scalar": REMOVED, "text": REMOVED}
            return {k: v if k in spared else clean(v, k, _PLACES) for k, v in value.items()}
        return [clean(v, field, spared) for v in value] if type(value) in (list, tuple) else value

    prose = {part: report[part] for part in _PROSE if part in report}
    known.learn(_named_secrets(prose), is_urgent=False)
    return {**report, **{k: clean(v, k, _PLACES | _IDENTIFIERS) for k, v in prose.items()}}


def _named_secrets(value: Any) -> Iterator[str]:
    """Finds secrets among an observation's values, by their names or expressions."""
    if isinstance(value, dict):
        name, shown = (
            value.get("name") or value.get("expression"),
            value.get("scalar", value.get("value")),
        )
        if isinstance(name, str) and isinstance(shown, str) and is_secret_value(name, shown):
            yield shown
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _named_secrets(part)

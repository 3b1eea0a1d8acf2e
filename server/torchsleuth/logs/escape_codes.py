"""Removes the sequences with which a program colours its text or makes links of it."""

from __future__ import annotations

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")


def without_escape_codes(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)

"""Pieces of messages."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from torchsleuth.source.values import Span

_LONGEST_CODE = 48


def code(source: Span | str) -> str:
    """The user's text in backticks, on one line, with a long middle left out."""
    text = " ".join((source if isinstance(source, str) else source.text).split())
    if len(text) > _LONGEST_CODE:
        text = f"{text[: _LONGEST_CODE - 15]}...{text[-12:]}"
    return f"`{text}`"


def named(name: str, fallback: str) -> str:
    return f"`{name}`" if name else fallback


def callee(call: Span) -> str:
    """The called expression in backticks, such as `self.criterion`; or a non-call itself."""
    node = call.node
    return code(Span(call.file, node.func) if isinstance(node, ast.Call) else call)


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """Joins words as in "a", "a and b" or "a, b and c"."""
    *most, last = list(words) or [""]
    return f"{', '.join(most)} {conjunction} {last}" if most else last


def number_text(value: float) -> str:
    return f"{value:.4g}" if isinstance(value, float) and not value.is_integer() else f"{value:.0f}"


def shape_text(shape: Iterable[int]) -> str:
    return str(tuple(shape))

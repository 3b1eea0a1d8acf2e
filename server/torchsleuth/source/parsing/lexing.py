"""Finds the strings and comments of any Python's source, whether or not it parses.

`tokenize` knows only its own Python's f-strings, and stops at the first error.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_MOST_UNCLOSED_STRINGS = 40
_MOST_NESTED_FIELDS = 12
_QUOTES = ('"""', "'''", '"', "'")
_OPENING = re.compile(r"#[^\n]*|" + "|".join(_QUOTES))
_PREFIX = re.compile(r"(?<!\w)(?:r?[ft]|[ft]r)\Z", re.IGNORECASE)
_IN_TEXT = {quote: re.compile(rf"\\N\{{[\w -]*\}}|\\[^{{}}]|{quote}|[{{}}\n]") for quote in _QUOTES}
_IN_FIELD = re.compile(rf"{_OPENING.pattern}|[][(){{}}:]|!(?!=)")


class Piece(NamedTuple):
    """A comment, which has no `quote`, or a string from its opening quote on.

    Only an f-string or t-string has a `prefix`, and `fields`: where its expressions start and end.
    """

    start: int
    end: int
    quote: str = ""
    prefix: str = ""
    fields: tuple[tuple[int, int], ...] = ()
    is_closed: bool = True


class _UnclosedError(Exception):
    pass


def with_line_feeds(text: str) -> str:
    """The text with the same lines, but no carriage return or byte-order mark."""
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def strings_and_comments(source: str) -> Iterator[Piece]:
    """Yields the pieces in order. An unclosed quote is a piece of its own.

    The source's lines must end in line feeds.
    """
    position = unclosed = 0
    while unclosed < _MOST_UNCLOSED_STRINGS and (opening := _OPENING.search(source, position)):
        try:
            piece = _piece(source, opening, 0)
        except _UnclosedError:
            piece = Piece(*opening.span(), opening[0], _prefix_of(opening), is_closed=False)
            unclosed += 1
        position = piece.end
        yield piece


def _prefix_of(opening: re.Match[str]) -> str:
    prefix = _PREFIX.search(opening.string, max(opening.start() - 2, 0), opening.start())
    return prefix[0] if prefix else ""


def _piece(source: str, opening: re.Match[str], depth: int) -> Piece:
    start, quote = opening.start(), opening[0]
    if quote not in _QUOTES:
        return Piece(*opening.span())
    prefix = _prefix_of(opening)
    string = _String(source, quote, is_formatted=bool(prefix))
    end = string.skip_text(opening.end(), quote, depth)
    return Piece(start, end, quote, prefix, tuple(string.fields))


class _String:
    def __init__(self, source: str, quote: str, *, is_formatted: bool) -> None:
        self.fields: list[tuple[int, int]] = []
        self._source = source
        self._quote = quote
        self._is_formatted = is_formatted

    def skip_text(self, position: int, closing: str, depth: int) -> int:
        """Returns the position after `closing`, a quote or the brace that ends a format spec."""
        source, quote = self._source, self._quote
        while mark := _IN_TEXT[quote].search(source, position):
            position = mark.end()
            if mark[0] == closing:
                return position
            if mark[0] == quote or (mark[0] == "\n" and len(quote) == 1):
                break
            if mark[0] == "{" and self._is_formatted:
                is_doubled = closing == quote and source.startswith("{", position)
                position = position + 1 if is_doubled else self._skip_field(position, depth + 1)
        raise _UnclosedError

    def _skip_field(self, start: int, depth: int) -> int:
        source, position, brackets = self._source, start, 0
        while depth <= _MOST_NESTED_FIELDS and (mark := _IN_FIELD.search(source, position)):
            position = mark.end()
            if mark[0][0] in "#'\"":
                position = _piece(source, mark, depth).end
            elif not brackets and mark[0] in "}:!":
                expression = source[start : mark.start()]
                if expression.rstrip().endswith("="):
                    expression = expression.rstrip()[:-1]
                self.fields.append((start, start + len(expression)))
                return position if mark[0] == "}" else self.skip_text(position, "}", depth)
            else:
                brackets += (mark[0] in "([{") - (mark[0] in ")]}")
        raise _UnclosedError

"""Respells the syntax of Python 3.11 to 3.14 for 3.10, keeping every line and byte column."""

from __future__ import annotations

import ast
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

from torchsleuth.source.parsing.bounds import parse_strictly
from torchsleuth.source.parsing.lexing import Piece, strings_and_comments

_Change = tuple[int, int, str]

_LONGEST_TYPE_PARAMETERS = 1000
_BRACKET = re.compile(r"[][]")
_GENERIC = re.compile(r"\n[ \t]*(?:async +def|def|class) +\w+ *(?=\[)")
_ALIAS = re.compile(r"\n[ \t]*(type +\w+ *)(?=[\[=])")
_EQUALS = re.compile(r" *=(?!=)")
_GROUP_HANDLER = re.compile(r"\n[ \t]*except *(\*)")
_BARE_HANDLER = re.compile(r"\n[ \t]*except(?: *\*)?( [\w.]+(?:, *[\w.]+)+)(: |:(?=\n))")
_UNPACKED_ANNOTATION = re.compile(r"\*\w+: *(\*)(?=\w)")
_UNPACKED_INDEX = re.compile(r"\[(?<=[\w\])]\[)(?:[\w.:, ]{0,80},)? ?(\*[\w.]+)(?=[,\]])")


class Downgraded:
    """Source rewritten for Python 3.10.

    F-string fields that need 3.12 are parsed separately, and `restore` puts them into the tree.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._fields: dict[str, ast.expr] = {}
        pieces = list(strings_and_comments(source))
        changes = [change for piece in pieces if piece.prefix for change in self._string(piece)]
        masks = [(p.start, p.end, ('"' if p.quote else " ") * (p.end - p.start)) for p in pieces]
        changes += self._statements(_changed(source, masks))
        self.text = _changed(source, changes)

    def parse(self) -> ast.Module:
        return self.restore(parse_strictly(self.text))

    def restore(self, tree: ast.Module) -> ast.Module:
        for node in ast.walk(tree) if self._fields else ():
            if isinstance(node, ast.FormattedValue) and isinstance(node.value, ast.Name):
                node.value = self._fields.pop(node.value.id, node.value)
        return tree

    def _statements(self, code: str) -> Iterator[_Change]:
        """Yields the rewrites of statements. `code` has its strings and comments masked."""
        # Patterns that start with a line feed are found much faster than those with `^`.
        shifted = "\n" + code
        for match in _GENERIC.finditer(shifted):
            start = match.end() - 1
            yield self._blanked(start, _past_brackets(code, start))
        for match in _ALIAS.finditer(shifted):
            if equals := _EQUALS.match(code, _past_brackets(code, match.end() - 1)):
                start, end, blanks = self._blanked(match.start(1) - 1, equals.end())
                yield start, end, f"_{blanks[1:-1]}:"
        for pattern in (_GROUP_HANDLER, _UNPACKED_ANNOTATION):
            yield from ((m.start(1) - 1, m.end(1) - 1, " ") for m in pattern.finditer(shifted))
        for match in _BARE_HANDLER.finditer(shifted):
            yield match.start(1) - 1, match.end() - 1, f"({match[1][1:]}):"
        for match in _UNPACKED_INDEX.finditer(code):
            yield *match.span(1), "_".ljust(_width(match[1]))

    def _blanked(self, start: int, end: int) -> _Change:
        *earlier, last = self._source[start:end].split("\n")
        return start, end, " \\\n" * len(earlier) + " " * _width(last)

    def _string(self, piece: Piece) -> Iterator[_Change]:
        source, prefix = self._source, piece.prefix
        # Turn an unclosed f-string into a plain string. From 3.12 on, its open field would run over
        # later lines, and the error would be reported there.
        older = prefix.lower().replace("t", "f") if piece.is_closed else "rb"[: len(prefix)]
        yield piece.start - len(prefix), piece.start, older
        marks = (piece.quote, "\\", "#", "\n" if len(piece.quote) == 1 else "#")
        newer = [(a, b) for a, b in piece.fields if any(mark in source[a:b] for mark in marks)]
        try:
            if any("\n" in source[start:end] for start, end in newer):
                # An old f-string cannot have a line break in a field. Put all the fields on the
                # first line, followed by an unknown one.
                names = [self._set_aside(*field) for field in piece.fields]
                margin = len(piece.quote)
                start, end, blanks = self._blanked(piece.start + margin, piece.end - margin)
                yield start, end, "".join(f"{{{name}}}" for name in (*names, "_")) + blanks
                return
            for start, end in newer:
                name, width = self._set_aside(start, end), _width(source[start:end])
                yield start, end, (name if len(name) <= width else "_").ljust(width)
        except SyntaxError:
            return  # The field is half typed. Leave it for the parser to report.

    def _set_aside(self, start: int, end: int) -> str:
        """Parses a field's expression, keeping its positions, and returns a placeholder name."""
        statement = Downgraded(f"({self._source[start:end]}\n)").parse().body[0]
        if not isinstance(statement, ast.Expr):
            raise SyntaxError("not an expression")
        index = bisect_right(self._line_starts, start) - 1
        shift = _width(self._source[self._line_starts[index] : start]) - len("(")
        for node in ast.walk(statement.value):
            for line, column in (("lineno", "col_offset"), ("end_lineno", "end_col_offset")):
                if getattr(node, line, None) == 1:
                    setattr(node, column, getattr(node, column) + shift)
        name = f"_{len(self._fields)}"
        self._fields[name] = ast.increment_lineno(statement.value, index)
        return name

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self._source))]


def _past_brackets(code: str, start: int) -> int:
    """The position after the `[...]` at `start`, or `start` if there is no closed bracket."""
    depth = 0
    end = start + _LONGEST_TYPE_PARAMETERS if code.startswith("[", start) else start
    for bracket in _BRACKET.finditer(code, start, end):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end()
    return start


def _width(text: str) -> int:
    return len(text.encode("utf-8", "replace"))


def _changed(text: str, changes: list[_Change]) -> str:
    """Applies the changes to the text, dropping any that lies inside an earlier one."""
    parts: list[str] = []
    done = 0
    for start, end, replacement in sorted(changes):
        if start >= done:
            parts += (text[done:start], replacement)
            done = end
    return "".join([*parts, text[done:]])

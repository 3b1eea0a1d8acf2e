"""The user's source, for turning sites into expressions."""

from __future__ import annotations

import ast
import itertools
import re
import tokenize
from collections.abc import Iterator
from typing import Any, Callable, Dict, Optional

from .sites import Site, Sites

Json = Dict[str, Any]
Reader = Callable[[str], Optional[str]]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LONGEST_TEXT = 160
_LONGEST_SEARCH = 400
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class Source:
    """One file. Whatever cannot be read or parsed counts as empty."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self._lines = [line.encode("utf-8", "replace") for line in re.split(r"\r\n|\r|\n", text)]
        try:
            self.tree: ast.AST = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            self.tree = ast.parse("")
        self._parents = {
            child: parent
            for parent in ast.walk(self.tree)
            for child in ast.iter_child_nodes(parent)
        }
        self._found_extents: dict[Any, tuple[int, int, int] | None] = {}
        self._starting: dict[int, list[Any]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, (ast.expr, ast.stmt)):
                self._starting.setdefault(node.lineno, []).append(node)

    def enclosing(self, node: Any, kinds: Any) -> Any:
        """The nearest node of one of these kinds, from `node` itself upward."""
        while node is not None and not isinstance(node, kinds):
            node = self._parents.get(node)
        return node

    def statement_on(self, line: int) -> Any:
        for earlier in range(line, max(0, line - 40), -1):
            if earlier in self._starting:
                return self.enclosing(self._starting[earlier][-1], ast.stmt)
        return None

    def node_at(self, site: Site) -> Any:
        """The expression that the site executes, or failing that its statement."""
        statement = self.statement_on(site.line)
        if site.span is not None:
            # A method call over several lines is reported at the method's name, so match its end.
            nearby = [
                *self._starting.get(site.line, ()),
                *(parts_of(statement) if statement else ()),
            ]
            ending = [node for node in nearby if _end_of(node) == site.span[1:]]
            exact = [n for n in ending if (n.lineno, n.col_offset) == (site.line, site.span[0])]
            calls = [node for node in ending if isinstance(node, ast.Call)]
            exact.sort(key=lambda node: isinstance(node, ast.stmt))
            return next(iter(exact + calls), statement)
        if site.rank is None or statement is None:
            return statement
        kind, position, count = site.rank
        alike = [node for node in parts_of(statement) if type(node).__name__ == kind]
        if len(alike) != count and position == count - 1 and kind == "Call":
            return alike[-1] if alike else statement
        return alike[position] if len(alike) == count else statement

    def _extent(self, node: Any) -> tuple[int, int, int] | None:
        """A node's column, last line and end column."""
        end = _end_of(node)
        if end is not None:
            return (node.col_offset, *end)
        if isinstance(node, ast.expr) and node not in self._found_extents:
            self._found_extents[node] = self._search_extent(node)
        return self._found_extents.get(node)

    def _search_extent(self, node: Any) -> tuple[int, int, int] | None:
        """Finds the extent by parsing ever longer text.

        Python 3.7 records no end positions, and starts `(a + b).sum()` inside the parenthesis.
        """
        wanted = ast.dump(node).replace("Store()", "Load()")
        text = b"\n".join(self._lines[node.lineno - 1 : node.lineno + 8])
        earliest = len(text[: node.col_offset].rstrip(b"(["))
        for start in range(node.col_offset, earliest - 1, -1):
            for boundary in re.finditer(rb"\w+|\S", text[start : start + _LONGEST_SEARCH]):
                piece = text[start : start + boundary.end()]
                if _dumped(piece) == wanted:
                    before = text[: start + len(piece)]
                    return start, node.lineno + before.count(b"\n"), len(before.split(b"\n")[-1])
        return None

    def text(self, node: Any) -> str:
        if node is None:
            return ""
        extent = None if _has_block(node) else self._extent(node)
        if extent is None:
            lines = [self._lines[node.lineno - 1]] if isinstance(node, ast.stmt) else []
        else:
            lines = self._lines[node.lineno - 1 : extent[1]]
            lines[-1] = lines[-1][: extent[2]]
            lines[0] = lines[0][extent[0] :]
        text = " ".join(line.decode("utf-8", "replace").strip() for line in lines)
        return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."

    def location(self, node: Any) -> Json:
        extent = None if _has_block(node) else self._extent(node)
        if extent is None:
            return {"path": self.path, "line": node.lineno}
        return self.stretch(node.lineno, *extent)

    def stretch(self, line: int, start: int, end_line: int, end: int) -> Json:
        if end_line > len(self._lines):
            return {"path": self.path, "line": line}
        return {
            "path": self.path,
            "line": line,
            "column": len(self._lines[line - 1][:start].decode("utf-8", "replace")) + 1,
            "end_line": end_line,
            "end_column": len(self._lines[end_line - 1][:end].decode("utf-8", "replace")) + 1,
        }


def _has_block(node: Any) -> bool:
    return isinstance(node, ast.stmt) and hasattr(node, "body")


def _dumped(piece: bytes) -> str | None:
    """The tree of an expression, if the text is one with all its brackets."""
    depths = itertools.accumulate((byte in b"([{") - (byte in b")]}") for byte in piece)
    try:
        parsed: Any = ast.parse(b"(" + piece + b")", mode="eval")
    except (SyntaxError, ValueError):
        return None
    return ast.dump(parsed.body) if min(depths) >= 0 else None


def _end_of(node: Any) -> tuple[int, int] | None:
    line = getattr(node, "end_lineno", None)
    return None if line is None else (line, node.end_col_offset)


def parts_of(node: Any) -> Iterator[Any]:
    """A node and its expressions in the order in which they finish, without nested blocks."""
    fields = list(ast.iter_fields(node))
    if isinstance(node, ast.Assign):
        fields.reverse()
    for name, value in fields:
        if name not in _BLOCKS or isinstance(node, ast.expr):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from parts_of(child)
    if isinstance(node, (ast.expr, ast.stmt)):
        yield node


class Sources:
    def __init__(self, sites: Sites, read: Reader | None) -> None:
        self._sites = sites
        self._read = read
        self._files: dict[str, Source] = {}

    def of(self, file: str) -> Source:
        if file not in self._files:
            self._files[file] = Source(self._sites.relative(file), self._text_of(file))
        return self._files[file]

    def _text_of(self, file: str) -> str:
        try:
            text = self._read(file) if self._read else None
            if text is not None:
                return text.lstrip("\ufeff")
            with tokenize.open(file) as stream:
                return stream.read()
        except (OSError, SyntaxError, ValueError):
            return ""

    def node(self, site: Site) -> Any:
        return self.of(site.file).node_at(site)

    def text(self, site: Site | None) -> str:
        return "" if site is None else self.of(site.file).text(self.node(site))

    def location(self, site: Site | None) -> Json | None:
        if site is None:
            return None
        source, node = self.of(site.file), self.node(site)
        if site.span is not None and not _has_block(node):
            return source.stretch(site.line, *site.span)
        if isinstance(node, ast.expr) and node.lineno == site.line:
            return source.location(node)
        return {"path": source.path, "line": site.line}

"""A parsed Python file, and the ways between its nodes and its text."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Set
from functools import cached_property
from itertools import accumulate
from typing import Any

from torchsleuth.findings import Location, split_lines
from torchsleuth.source.values import Origin, Span, Value

WORD = re.compile(r"[^\W\d]\w*")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_COMPOUND = {kind for kind in ast.stmt.__subclasses__() if {"body", "cases"} & set(kind._fields)}


class TextFile:
    """A file's text. Converts node columns, which count UTF-8 bytes, to characters."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        self.known_origins: dict[tuple[ast.AST, str, str], Origin] = {}
        self._is_ascii = text.isascii()

    @cached_property
    def lines(self) -> list[str]:
        """The lines, with their line ends."""
        return split_lines(self.text)

    def location(self, node: ast.AST) -> Location:
        line: int = getattr(node, "lineno", 1)
        end_line: int = getattr(node, "end_lineno", None) or line
        column = self._column(line, getattr(node, "col_offset", 0))
        end_column = self._column(end_line, getattr(node, "end_col_offset", None) or 0)
        return Location(self.path, line, column, end_line, end_column)

    def text_of(self, node: ast.AST) -> str:
        place = self.location(node)
        lines = self.lines[place.line - 1 : place.end_line]
        if lines:
            lines[-1] = lines[-1][: place.end_column - 1]
            lines[0] = lines[0][place.column - 1 :]
        return "".join(lines)

    def span(self, node: ast.AST) -> Span:
        return Span(self, node)

    def _column(self, line: int, offset: int) -> int:
        if self._is_ascii or line > len(self.lines):
            return offset + 1
        start = self.lines[line - 1].encode("utf-8", "replace")[:offset]
        return len(start.decode("utf-8", "ignore")) + 1


class Syntax(TextFile):
    """`damaged` holds the lines that did not parse, and are left out of `tree`."""

    def __init__(
        self, path: str, text: str, tree: ast.Module, damaged: frozenset[int] = frozenset()
    ) -> None:
        super().__init__(path, text)
        self.tree = tree
        self.damaged = damaged
        # What the interpreter has worked out about single nodes.
        self.generators: dict[ast.AST, bool] = {}
        self.literals: dict[ast.AST, Value] = {}
        self.mentions: dict[tuple[ast.AST, str], frozenset[str]] = {}

    def statements(self, root: ast.AST | None = None) -> Iterator[ast.stmt]:
        """Every statement below `root`, in order. Far cheaper than `ast.walk`."""
        pending = inner_statements(root or self.tree)[::-1]
        while pending:
            node = pending.pop()
            yield node
            if type(node) in _COMPOUND:
                pending += reversed(inner_statements(node))

    @cached_property
    def function_keys(self) -> dict[ast.AST, str]:
        """A name for each function that is unique in the file, and stays when lines move."""
        namesakes: Counter[str] = Counter()
        keys: dict[ast.AST, str] = {}
        for node in self._all_statements:
            if isinstance(node, FUNCTIONS):
                keys[node] = f"{node.name} {namesakes[node.name]}"
                namesakes[node.name] += 1
        return keys

    @cached_property
    def _all_statements(self) -> list[ast.stmt]:
        return list(self.statements())

    @cached_property
    def words(self) -> frozenset[str]:
        """Every identifier in the text, comments and strings included."""
        return frozenset(WORD.findall(self.text))

    def nodes_mentioning(self, words: Set[str]) -> Iterator[ast.AST]:
        """The nodes that cover a line with one of the words on it, each before its children."""
        lines = sorted({line for word in words for line in self._lines_with(word)})
        pending: list[ast.AST] = [self.tree]
        while pending:
            node = pending.pop()
            yield node
            for child in reversed(placed_children(node)) if lines else ():
                index = bisect_left(lines, getattr(_opening(child), "lineno", 0))
                if index < len(lines) and lines[index] <= getattr(child, "end_lineno", 0):
                    pending.append(child)

    def _lines_with(self, word: str) -> Iterator[int]:
        at = self.text.find(word)
        while at >= 0:
            line = bisect_right(self._line_ends, at)
            yield line + 1
            at = self.text.find(word, self._line_ends[line])

    @cached_property
    def _line_ends(self) -> list[int]:
        return list(accumulate(map(len, self.lines)))

    def ancestors(self, node: ast.AST) -> list[ast.AST]:
        """The nodes around `node`, innermost first."""
        chain = self.nodes_at(self.location(node))
        return chain[chain.index(node) + 1 :] if node in chain else chain

    def nodes_at(self, place: Location) -> list[ast.AST]:
        """The nodes that contain `place`, innermost first. A bare line means its first word."""
        column = place.column
        if not column and 0 < place.line <= len(self.lines):
            text = self.lines[place.line - 1]
            column = len(text) - len(text.lstrip()) + 1
        start = (place.line, column)
        end = (place.end_line, place.end_column) if place.end_column else (place.line, column + 1)
        chain: list[ast.AST] = []
        node: ast.AST | None = self.tree
        while node is not None:
            chain.append(node)
            node = next((c for c in placed_children(node) if self._holds(c, start, end)), None)
        return chain[::-1]

    def node_at(self, place: Location) -> ast.AST:
        return self.nodes_at(place)[0]

    def statement_at(self, place: Location) -> ast.stmt | None:
        return next((node for node in self.nodes_at(place) if isinstance(node, ast.stmt)), None)

    def function_at(self, place: Location) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        return next((node for node in self.nodes_at(place) if isinstance(node, FUNCTIONS)), None)

    def qualified_name(self, node: ast.AST) -> str | None:
        """`torch.nn.functional.relu` for `F.relu`, going by this file's imports alone."""
        attributes = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name) or node.id not in self.imports:
            return None
        return ".".join([self.imports[node.id], *reversed(attributes)])

    @cached_property
    def imports(self) -> dict[str, str]:
        """What each imported name stands for. A relative import keeps its leading dots."""
        names: dict[str, str] = {}
        for statement in self.import_statements:
            for alias in statement.names:
                if isinstance(statement, ast.ImportFrom):
                    package = f"{statement.module}." if statement.module else ""
                    module = "." * statement.level + package
                    names.setdefault(alias.asname or alias.name, module + alias.name)
                else:
                    top = alias.name.partition(".")[0]
                    names.setdefault(alias.asname or top, alias.name if alias.asname else top)
        return names

    @cached_property
    def import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        return [found for found in self._all_statements if isinstance(found, IMPORTS)]

    def _holds(self, node: ast.AST, start: tuple[int, int], end: tuple[int, int]) -> bool:
        first = _opening(node)
        if getattr(first, "lineno", 0) > start[0] or getattr(node, "end_lineno", 0) < end[0]:
            return False
        opening, closing = self.location(first), self.location(node)
        return (opening.line, opening.column) <= start and end <= (
            closing.end_line,
            closing.end_column,
        )


def inner_statements(node: ast.AST) -> list[ast.stmt]:
    """The statements directly inside any of the node's blocks."""
    fields = vars(node)
    body = fields.get("body")
    found = list(body) if type(body) is list else []
    for clause in fields.get("cases") or fields.get("handlers") or ():
        found += clause.body
    orelse = fields.get("orelse")
    return [*found, *(orelse if type(orelse) is list else ()), *fields.get("finalbody", ())]


def _opening(node: ast.AST) -> ast.AST:
    decorated = isinstance(node, DEFINITIONS) and node.decorator_list
    return decorated[0] if decorated else node


def placed_children(node: ast.AST) -> list[ast.AST]:
    """The nearest nodes below it that have a place in the text."""
    children: list[ast.AST] = []
    for field in node._fields:
        held: Any = getattr(node, field, None)
        for child in held if type(held) is list else (held,):
            if hasattr(child, "lineno"):
                children.append(child)
            elif isinstance(child, ast.AST) and child._fields:
                children += placed_children(child)
    return children

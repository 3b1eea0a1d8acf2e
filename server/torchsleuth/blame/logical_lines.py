"""Cuts source or a config into lines that compare by meaning, not by layout."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

Point = tuple[int, int]  # A line from 1 and a column from 0, as `tokenize` counts.

_PYTHON = (".py", ".pyi", ".pyw", ".ipynb")
_LAYOUT = {tokenize.COMMENT, tokenize.NL, tokenize.ENDMARKER}
_HEADS = {"if", "elif", "else", "for", "while", "try", "except", "finally", "with", "def", "class"}
# What a clause needs around it to be a whole statement.
_SURROUNDINGS = (
    "{}",
    "{} pass",
    "if _: pass\n{} pass",
    "try: pass\n{} pass",
    "{}\ndef _(): pass",
    "match _:\n {} pass",
)
_CONFIG_WORD = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|(?<!\S)#.*|[\w.+-]+|\S""")


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: Point
    end: Point


@dataclass(frozen=True, slots=True)
class Line:
    """A statement or a block's head, with its continuation lines.

    `clauses` holds the depth and the meaning of each part: `if a: b; c` has three. `layout` is
    the indentation where that counts.
    """

    words: tuple[Word, ...]
    indent: str
    clauses: tuple[tuple[int, str], ...]
    names: frozenset[str] = frozenset()
    layout: str = ""

    @property
    def spelling(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def depth(self) -> int:
        return self.clauses[0][0]

    @property
    def opens_block(self) -> bool:
        return self.words[-1].text == ":"

    @property
    def first(self) -> int:
        return self.words[0].start[0]

    @property
    def last(self) -> int:
        return self.words[-1].end[0]


class Text:
    """`rows` are the physical lines, without their ends. Raises `SyntaxError` for broken Python."""

    heeds_layout = False

    def __init__(self, path: str, text: str) -> None:
        self.rows = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
        is_python = path.endswith(_PYTHON)
        try:
            self.lines = list(self._python_lines() if is_python else self._config_lines(path))
        except (tokenize.TokenError, ValueError) as error:
            raise SyntaxError(path) from error

    @property
    def structure(self) -> tuple[list[tuple[int, str]], int]:
        """Its clauses, and the number of lines that are indented under one that opens no block."""
        strays = sum(b.depth > a.depth and not a.opens_block for a, b in pairwise(self.lines))
        return [clause for line in self.lines for clause in line.clauses], strays

    def with_layout(self) -> Text:
        """Returns a copy in which indentation and line breaks count when lines are compared."""
        text = copy(self)
        text.heeds_layout = True
        text.lines = [
            replace(x, clauses=((x.depth, f"{x.indent}{x.clauses}"),), layout=x.indent)
            for x in self.lines
        ]
        return text

    def between(self, start: Point, end: Point) -> str:
        rows = self.rows[start[0] - 1 : end[0]]
        rows[-1] = rows[-1][: end[1]]
        return "\n".join(rows)[start[1] :]

    def _python_lines(self) -> Iterator[Line]:
        depth = 0
        words: list[Word] = []
        for token in tokenize.generate_tokens(io.StringIO("\n".join([*self.rows, ""])).readline):
            depth += (token.type == tokenize.INDENT) - (token.type == tokenize.DEDENT)
            if token.type == tokenize.NEWLINE and words:
                yield self._python_line(words, depth)
                words = []
            elif token.type not in _LAYOUT and token.string.strip():
                words.append(Word(_spelling(token), token.start, token.end))

    def _python_line(self, words: list[Word], depth: int) -> Line:
        clauses, names = [], frozenset[str]()
        for clause in _clauses(words):
            meaning, bound = _read(self.between(clause[0].start, clause[-1].end))
            clauses.append((depth, meaning or " ".join(word.text for word in clause)))
            names |= bound
            depth += clause[-1].text == ":"
        row, column = words[0].start
        return Line(tuple(words), self.rows[row - 1][:column], tuple(clauses), names)

    def _config_lines(self, path: str) -> Iterator[Line]:
        widths: list[int] = []
        for number, row in enumerate(self.rows, 1):
            found = [m for m in _CONFIG_WORD.finditer(row) if m[0][0] != "#"]
            if not found:
                continue
            width = found[0].start()
            if not path.endswith((".json", ".toml")):
                widths = [*(outer for outer in widths if outer < width), width]
            words = tuple(Word(m[0], (number, m.start()), (number, m.end())) for m in found)
            yield Line(words, row[:width], ((len(widths), " ".join(m[0] for m in found)),))


def _spelling(token: tokenize.TokenInfo) -> str:
    """Returns the token's text, with a simple string always in double quotes."""
    is_plain = token.type == tokenize.STRING and not re.search(r"""\\|['"]""", token.string[1:-1])
    return f'"{token.string[1:-1]}"' if is_plain else token.string


def _clauses(words: list[Word]) -> Iterator[list[Word]]:
    start = nesting = 0
    is_head = words[0].text in _HEADS and all(word.text != "lambda" for word in words)
    for index, word in enumerate(words):
        nesting += (word.text in ("(", "[", "{")) - (word.text in (")", "]", "}"))
        if not nesting and word.text == ":" and is_head and not start:
            yield words[: index + 1]
            start = index + 1
        elif not nesting and word.text == ";" and start < index:
            yield words[start:index]
            start = index + 1
    if words[start:]:
        yield words[start:]


@lru_cache(maxsize=4096)
def _read(clause: str) -> tuple[str, frozenset[str]]:
    """Returns the clause's dumped tree, or "" if it does not parse, and the names it acts on."""
    # Python 3.10 crashes on a very long expression, where later versions raise an error.
    for surrounding in _SURROUNDINGS if len(clause) < 10_000 else ():
        with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError):
            warnings.simplefilter("ignore")
            tree = ast.parse(surrounding.format(clause))
            match tree.body:
                case [ast.Expr(ast.Constant(str()))]:
                    return "a docstring", frozenset()
            return ast.dump(tree), frozenset(_names(tree)) - {"_"}
    return "", frozenset()


def _names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                yield from _holder(node)
            case ast.Subscript(value=value, ctx=ast.Store()) | ast.Call(ast.Attribute(value)):
                yield from _holder(value)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.arg(name):
                yield name
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]


def _holder(node: ast.expr) -> Iterator[str]:
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Attribute):
        yield from (node.attr, ast.unparse(node))

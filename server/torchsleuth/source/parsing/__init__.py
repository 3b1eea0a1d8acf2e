"""Parses a file, also one that is half typed, or written for a newer Python than this one."""

from __future__ import annotations

import ast
import warnings

from torchsleuth.findings import InputError, Problem
from torchsleuth.source.parsing import bounds
from torchsleuth.source.parsing.lexing import with_line_feeds
from torchsleuth.source.syntax import Syntax


def parse(path: str, text: str) -> tuple[Syntax, Problem | None]:
    """Parses a file, leaving out statements that do not parse. A file past a limit is empty."""
    source = with_line_feeds(text)
    try:
        bounds.check_text(source)
        tree, damaged, error = _parse_leniently(source)
        bounds.check_nesting(tree, source)
    except InputError as refusal:
        every_line = frozenset(range(1, source.count("\n") + 2))
        return Syntax(path, text, ast.Module([], []), every_line), Problem(str(refusal), path)
    problem = Problem(f"syntax error: {error.msg}", path, error.lineno) if error else None
    return Syntax(path, text, tree, damaged), problem


def parses_as_it_is(text: str) -> bool:
    """Whether the server's own Python accepts it."""
    source = with_line_feeds(text)
    try:
        bounds.check_text(source)
        bounds.parse_strictly(source)
    except (SyntaxError, InputError):
        return False
    return True


def compiles(text: str) -> bool:
    """Whether the text compiles. Nothing is run.

    The compiler rejects more than the parser does, such as a repeated keyword argument.
    """
    if not parses_as_it_is(text):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # As in a notebook.
            compile(with_line_feeds(text), "", "exec", flags, dont_inherit=True)
    except (SyntaxError, RecursionError, MemoryError):
        return False
    return True


def _parse_leniently(source: str) -> tuple[ast.Module, frozenset[int], SyntaxError | None]:
    try:
        return bounds.parse_strictly(source), frozenset(), None
    except SyntaxError as first:
        error = first.with_traceback(None)
    from torchsleuth.source.parsing.newer_syntax import Downgraded
    from torchsleuth.source.parsing.recovery import recover

    older = Downgraded(source)
    if older.text != source:
        try:
            return older.parse(), frozenset(), None
        except SyntaxError as remaining:
            error = remaining.with_traceback(None)
    tree, damaged = recover(older.text, error)
    return older.restore(tree), damaged, error

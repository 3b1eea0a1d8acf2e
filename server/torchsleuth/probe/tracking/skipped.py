"""Works out from the source which training code a caught error made the program skip."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings
from collections.abc import Iterable
from typing import Any

_UPDATES = re.compile(r"backward|(?:opt|scaler)\w*[._]step$", re.IGNORECASE)
_TRAINS = re.compile(r"(?:^|[._])(?:train|fit|learn|update)(?:_[a-z_]*)?$|(?:^|_)step$")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@functools.lru_cache(maxsize=256)
def skips_update(path: str, line: int, is_caught_here: bool) -> bool:
    """Whether a backward pass or an update was still to come, in the `try` or the function."""
    around = _enclosing(path, line, (ast.Try,) if is_caught_here else _FUNCTIONS)
    if not around:
        return False
    rest = [node for node in _nodes(around[-1].body) if getattr(node, "lineno", 0) >= line]
    return any(map(_is_update, rest))


@functools.lru_cache(maxsize=256)
def falls_back(path: str, line: int) -> bool:
    """Whether the handler does the backward pass or the update in another way."""
    handlers = [h for attempt in _enclosing(path, line, (ast.Try,))[-1:] for h in attempt.handlers]
    return bool(handlers) and all(any(map(_is_update, _nodes(h.body))) for h in handlers)


@functools.lru_cache(maxsize=256)
def is_meant_to_train(path: str, line: int) -> bool:
    """Whether the loop at `line` looks like training, though every turn may have failed so far."""
    loops = _enclosing(path, line, (ast.For, ast.While))[-1:]
    return any(_is_update(node) or _TRAINS.search(_called(node)) for node in _nodes(loops))


def _enclosing(path: str, line: int, kinds: tuple[type, ...]) -> list[Any]:
    """Returns the statements of these `kinds` whose body holds `line`, outermost first."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return []
    found: list[Any] = [node for node in ast.walk(tree) if isinstance(node, kinds)]
    return [node for node in found if node.lineno <= line <= _last_line(node.body)]


def _last_line(block: list[Any]) -> int:
    return max(getattr(node, "lineno", 0) for node in _nodes(block))


def _nodes(block: Iterable[ast.AST]) -> list[ast.AST]:
    return [node for statement in block for node in ast.walk(statement)]


def _called(node: ast.AST) -> str:
    """The last two parts of a call's name."""
    if not isinstance(node, ast.Call):
        return ""
    parts = (getattr(node.func, "value", None), node.func)
    return ".".join(getattr(part, "attr", getattr(part, "id", "")) for part in parts if part)


def _is_update(node: ast.AST) -> bool:
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Sub):
        return any(getattr(part, "attr", "") == "grad" for part in ast.walk(node.value))
    return bool(_UPDATES.search(_called(node)))

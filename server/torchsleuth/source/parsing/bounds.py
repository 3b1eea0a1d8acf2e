"""Python's own parser, within the limits that keep it and the analysis from being overwhelmed."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from contextlib import suppress
from itertools import accumulate

from torchsleuth.findings import InputError
from torchsleuth.source.limits import (
    MAX_FORMATTED_STRINGS,
    MAX_LINE_LENGTH,
    MAX_NESTING,
    check_size,
)

_TOO_DEEP = f"nested more deeply than the limit of {MAX_NESTING} levels"
_FORMATTED_STRING = re.compile(r"""\b(?:r?f|fr)["']""", re.IGNORECASE)
# "Links": each extra level of nesting needs one of these characters, or `not` or `else`.
_LINKS = b".+-*/%@&|^~<>([{:"
_OTHER_BYTES = bytes(set(range(256)) - {*_LINKS, *b"\n"})
_LINKS_THAT_FIT_THE_STACK = 10_000


def check_text(source: str) -> None:
    check_size(len(source))
    for number, line in enumerate(source.split("\n") if len(source) > MAX_LINE_LENGTH else (), 1):
        if len(line) > MAX_LINE_LENGTH:
            limit = f"{MAX_LINE_LENGTH:,} characters"
            raise InputError(f"line {number} is longer than the limit of {limit}")
    could_be_many = source.count("{") > MAX_FORMATTED_STRINGS
    if could_be_many and len(_FORMATTED_STRING.findall(source)) > MAX_FORMATTED_STRINGS:
        raise InputError(f"has more f-strings than the limit of {MAX_FORMATTED_STRINGS:,}")


def parse_strictly(source: str) -> ast.Module:
    """Parses the source. Raises `SyntaxError`, or `InputError` if recovery could not help."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if sys.version_info < (3, 11):
                _probe_depth(source)
            return ast.parse(source)
    except (RecursionError, MemoryError) as error:
        raise InputError(_TOO_DEEP) from error
    except ValueError as error:
        raise InputError("holds characters that are not text") from error


def _probe_depth(source: str) -> None:
    """Checks the depth with `compile`, which raises where Python 3.10's `ast.parse` crashes."""
    if len(_links_in(source)) > _LINKS_THAT_FIT_THE_STACK:
        with suppress(SyntaxError):
            # The repeated parameter stops the compiler right after its check of depth.
            compile(f"def _(a, a): pass\n{source}", "", "exec", dont_inherit=True)


def check_nesting(tree: ast.Module, source: str) -> None:
    """Raises if the tree is nested too deeply.

    For speed, it enters only the few nodes whose lines hold enough links to reach the limit.
    """
    links_before = [0, *accumulate(map(len, _links_in(source).split(b"\n")))]
    level: list[ast.AST] = [tree]
    for room in range(MAX_NESTING, -1, -1):
        children = (child for node in level for child in ast.iter_child_nodes(node))
        level = [child for child in children if _may_be_deeper(child, room, links_before)]
        if not level:
            return
    raise InputError(_TOO_DEEP)


def _may_be_deeper(node: ast.AST, depth: int, links_before: list[int]) -> bool:
    if not isinstance(node, (ast.expr, ast.stmt)):
        return True
    first = (getattr(node, "decorator_list", None) or (node,))[0].lineno
    last = node.end_lineno or first
    return last >= len(links_before) or links_before[last] - links_before[first - 1] >= depth


def _links_in(source: str) -> bytes:
    """The source with everything removed but its links and line feeds."""
    data = source.encode("ascii", "ignore").replace(b"not", b"-").replace(b"else", b":")
    return data.translate(None, _OTHER_BYTES)

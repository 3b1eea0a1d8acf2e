"""Reads a pattern such as `b (h d) ... -> b h ... d`."""

from __future__ import annotations

import re
from functools import lru_cache

ELLIPSIS = "..."
_MAX_LENGTH = 400
_TOKEN = re.compile(r"\.\.\.|\w+|\S")

# The axes that make up each dimension. A bare ellipsis is the string itself, not a group of one.
Side = tuple[tuple[str, ...] | str, ...]


@lru_cache(maxsize=1024)
def read_side(text: str) -> Side | None:
    """Parses one side of a pattern, or returns None if it is malformed. A literal 1 is dropped."""
    if len(text) > _MAX_LENGTH:
        return None
    groups: list[tuple[str, ...] | str] = []
    group: list[str] | None = None
    for token in _TOKEN.findall(text):
        if token == "(" and group is None:
            group = []
        elif token == ")" and group is not None:
            groups.append(tuple(group))
            group = None
        elif not (token == ELLIPSIS or token.isidentifier() or token.isdecimal()):
            return None
        elif group is not None:
            group += [token] * (token != "1")
        else:
            groups.append(token if token == ELLIPSIS else (token,) * (token != "1"))
    return tuple(groups) if group is None and axes_in(tuple(groups)).count(ELLIPSIS) < 2 else None


def axes_in(side: Side) -> list[str]:
    return [axis for group in side for axis in ((group,) if isinstance(group, str) else group)]


def spelled_out(side: Side, count: int) -> list[tuple[str, ...]]:
    """Returns the side's groups, with the ellipsis expanded to `count` generated axis names."""
    hidden = [f".{index}" for index in range(count)]
    groups: list[tuple[str, ...]] = []
    for group in side:
        if isinstance(group, str):
            groups += [(axis,) for axis in hidden]
        else:
            groups.append(
                tuple(a for axis in group for a in (hidden if axis == ELLIPSIS else [axis]))
            )
    return groups

"""Finds the errors in an einops pattern that do not depend on the tensor."""

from __future__ import annotations

import re
from collections.abc import Set

from torchsleuth.source.ops.einops.patterns import ELLIPSIS, Side, axes_in, read_side

REDUCTIONS = ("min", "max", "sum", "mean", "prod", "any", "all")
_LONGEST = 400
_MISWRITTEN = (
    (r"^(?!.*->)", "the pattern has no `->`"),
    (r"->.*->", "the pattern has more than one `->`"),
    (r",", "axes are separated by spaces, not by commas"),
    (r"\([^)]*\(", "parentheses cannot be nested or left open"),
    (r"\([^)]*(?:->|$)|(?:^|->|\))[^(]*\)", "the parentheses do not pair up"),
    (r"[*+/\[\]{}:;=]", "only names, numbers, `...` and parentheses can stand in a pattern"),
    (r"\b_|_\b", "an axis's name cannot start or end with `_`"),
)


def flaw_in(pattern: str, word: str, sized: Set[str], *, is_open: bool) -> str:
    """Describes what is wrong with a pattern, or returns an empty string.

    `word` is the einops function, and `sized` the axes that are given a length. With `is_open`, the
    call has unknown keywords, so any axis may have one.
    """
    if len(pattern) > _LONGEST or "\n" in pattern:
        return ""
    if written := next((flaw for sign, flaw in _MISWRITTEN if re.search(sign, pattern)), ""):
        return written
    left, right = map(read_side, pattern.split("->"))
    if left is None or right is None:
        return ""
    flaws = _flawed_axes(left, right, word, sized, is_open)
    return next((f"`{axes[0]}` {flaw}" for flaw, axes in flaws.items() if axes), "")


def _flawed_axes(
    left: Side, right: Side, word: str, sized: Set[str], is_open: bool
) -> dict[str, list[str]]:
    old, new = ([axis for axis in axes_in(side) if not axis.isdecimal()] for side in (left, right))
    groups = [group for group in left if not isinstance(group, str)]
    unnamed = [
        axis
        for side, allowing in ((left, "reduce"), (right, "repeat"))
        for axis in axes_in(side)
        if axis.isdecimal() and word != allowing
    ]
    added = [axis for axis in new if axis not in old]
    repeats = word == "repeat" and ELLIPSIS not in added
    return {
        "is on one side twice": [a for side in (old, new) for a in side if side.count(a) > 1],
        "needs a name there, and its length as a keyword": unnamed,
        "cannot be in parentheses on the left": [ELLIPSIS for g in groups if ELLIPSIS in g],
        "is only on the left": [] if word == "reduce" else [a for a in old if a not in new],
        "is only on the right": [] if repeats else added,
        "is given a size, but is not in the pattern": sorted(sized - {*old, *new}),
        "needs a size": []
        if is_open
        else [
            *(axis for axis in added if axis not in sized),
            *(free[0] for g in groups if len(free := [a for a in g if a in {*old} - sized]) > 1),
        ],
    }

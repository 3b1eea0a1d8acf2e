"""Works out what a new value for a number would do to the two sizes that disagree."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from math import isqrt

from torchsleuth.blame.site import Shift, Site
from torchsleuth.provenance.arithmetic import combined, spelling, whole_number

TELLING = frozenset({"solved", "meets", "scales", "shifts"})


def effect_of(site: Site, new: int | None) -> set[str]:
    """Returns the new value's traits: from a measured gauge if there is one, else estimated."""
    old, sizes = site.number, site.violation.sizes
    if old is None or new is None or sizes is None:
        return {"effect_unknown"}
    changes = [(old, new), *_enclosing_changes(site, new)]
    before, after = changes[-1]
    if before == after or (after < 0 <= before and not isinstance(site.parent, ast.Slice)):
        return {"no_effect"}
    traits = {"to_one"} if _collapses(site, before, after) else set()
    if gauge := site.cut.gauges.get(site.whole):
        if gauge.closes(after):
            return {"solved", *traits}
        traits.add("unsolved")
    pairs = [sizes, sizes[::-1]]
    # The size that this expression feeds must become equal to the other size.
    ahead = [pair for pair in pairs if pair[0] == site.side] or pairs
    # The number may be the side of a square, such as an image, so its square is tried too.
    if any(change in ahead for change in (*changes, (before**2, after**2))):
        return {"meets", *traits}
    for wanted, more in ((ahead, traits), (pairs, {"inverse", *traits})):
        if any(was and now and was * b == now * a for was, now in changes for a, b in wanted):
            return {"scales", *more}
        if any(now - was == b - a for was, now in changes for a, b in wanted):
            return {"shifts", *more}
    return traits


def _collapses(site: Site, before: int, after: int) -> bool:
    """Whether the edit leaves a size of one or an empty loop, which pass for the wrong reason."""
    user = site.index.parents.get(site.whole)
    is_count = isinstance(user, ast.Call) and spelling(user.func) == "range" and not user.args[1:]
    is_width = isinstance(user, ast.Assign | ast.Tuple | ast.List) and not site.is_window
    return (after in (0, 1) and before > 2) or (after == 0 and (is_count or is_width))


def shift_of(site: Site, new: int | None) -> Shift:
    if site.number is None or new is None:
        return Shift(site.whole, None, None)
    return Shift(site.whole, *[(site.number, new), *_enclosing_changes(site, new)][-1])


def wanted_at(site: Site, value: int) -> set[int]:
    """Returns the values that would make up the whole difference, as a factor or as a term."""
    if gauge := site.cut.gauges.get(site.whole):
        one, two = (shift_of(site, number).new or 0 for number in (value, value + 1))
        return {value + round((gauge.root - one) / (two - one))} if one != two else set()
    if site.violation.sizes is None:
        return set()
    first, second = site.violation.sizes
    pairs = ((first, second), (second, first))
    exact = {new for old, new in pairs if old == value}
    exact |= {isqrt(new) for old, new in pairs if old == value**2 and isqrt(abs(new)) ** 2 == new}
    scaled = {value * new // old for old, new in pairs if old and not value * new % old}
    shifted = {value + new - old for old, new in pairs if isinstance(site.node, ast.Constant)}
    return exact or scaled | shifted


def _enclosing_changes(site: Site, new: int) -> Iterator[tuple[int, int]]:
    """Yields the value of each enclosing sum or product, before and after the edit."""
    node: ast.AST = site.node
    value: int | None = new
    while node is not site.whole and value is not None:
        parent = site.index.parents[node]
        if isinstance(parent, ast.BinOp):
            left = value if parent.left is node else whole_number(parent.left, site.sizes)
            right = value if parent.right is node else whole_number(parent.right, site.sizes)
            value = (
                None if left is None or right is None else combined(type(parent.op), left, right)
            )
        else:
            value = -value
        node, before = parent, whole_number(parent, site.sizes)
        if value is not None and before is not None:
            yield before, value

"""Edits that give a site a tensor of another shape: by a call on it, or from another variable."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from torchsleuth.blame.site import Candidate, Site
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.provenance.graph import PARAMETER, Shape

# Farther than this from the failure, a call is added only if its result is seen to fit.
_BLIND_DISTANCE = 1.5


def added_rearrangements(site: Site) -> Iterator[Candidate]:
    shape = site.shape
    if shape is None or not site.is_read or site.reach.is_condition:
        return
    where = _position_traits(site)
    for call, new, traits in _rearrangements(shape):
        if new != shape and (new or site.cut.graph.crash.operation == "backward"):
            fit = _fit(site, shape, new) if new else {"fits_partner"}
            if fit or site.reach.distance <= _BLIND_DISTANCE:
                candidate = site.extended(call, {"call_added", *traits, *fit, *where})
                yield replace(candidate, turn=(shape, new))


def _position_traits(site: Site) -> set[str]:
    if isinstance(site.parent, ast.Return):
        return {"at_return"}
    return {"at_assignment"} if isinstance(site.parent, ast.Assign) else set()


def _rearrangements(shape: Shape) -> Iterator[tuple[str, Shape, set[str]]]:
    rank = len(shape)
    for axis in range(rank + 1):
        call = f"unsqueeze({-1 if axis == rank > 0 else axis})"
        yield call, (*shape[:axis], 1, *shape[axis:]), set()
    for axis in (axis for axis in range(rank) if shape[axis] == 1):
        call = f"squeeze({-1 if axis == rank - 1 else axis})"
        yield call, shape[:axis] + shape[axis + 1 :], {"squeezes"}
    for first, second in combinations(range(rank), 2):
        order = [{first: second, second: first}.get(axis, axis) for axis in range(rank)]
        traits = set() if second == first + 1 else {"rare"}
        yield f"transpose({first}, {second})", tuple(shape[axis] for axis in order), traits
    for kept in (0, 1) if rank >= 3 else ():
        axes = list(range(kept, rank))
        for order in ([axes[-1], *axes[:-1]], [*axes[1:], axes[0]]) if len(axes) > 2 else ():
            order = [*range(kept), *order]
            call = f"permute({', '.join(map(str, order))})"
            yield call, tuple(shape[axis] for axis in order), set()
    if rank > 1:
        yield "flatten()", (_product(shape),), set()
    if rank > 2:
        yield "flatten(1)", (shape[0], _product(shape[1:])), set()
        yield "flatten(0, 1)", (_product(shape[:2]), *shape[2:]), {"rare"}
    for more in (2, 3) if rank == 1 else ():
        yield f"view(-1{', 1' * more})", (*shape, *[1] * more), set()
    if rank:
        yield "mean()", (), {"reduces"}


def _product(sizes: Shape) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _fit(site: Site, old: Shape, new: Shape) -> set[str]:
    """Returns traits for each way in which the new shape fits the failure and the old did not."""
    traits = set()
    operands = site.cut.graph.crash.inputs
    others = [o.form.shape for o in operands if o.form.shape not in (old, None)]
    data = [o.form.shape for o in operands if o.operation != PARAMETER]
    sizes = site.violation.sizes or (None, None)
    aligned = [*zip(old, new, strict=False), *zip(old[::-1], new[::-1], strict=False)]
    if any(pair in (sizes, sizes[::-1]) and None not in pair for pair in aligned):
        traits.add("meets")
    # Only a tensor that reaches the failure in this shape can be compared with the other operands.
    partners = [shape for shape in others if shape is not None and shape in data and old in data]
    for other in partners:
        # With enough extra axes, any two tensors broadcast.
        is_within = len(new) <= max(len(old), len(other), 2)
        is_aligned = len(new) == len(other) != len(old) and new[:1] == other[:1]
        if is_aligned or (is_within and _broadcast(new, other) and not _broadcast(old, other)):
            traits.add("fits_partner")
        if len(new) == len(other) != len(old):
            traits.add("fits_rank")
    twin = site.cut.graph.twin
    usual = [o.form.shape for o in twin.inputs if o.form.shape] if twin else []
    if any(new[1:] == shape[1:] != old[1:] for shape in usual):
        traits.add("fits_partner")
    return traits


def _broadcast(first: Shape, second: Shape) -> bool:
    pairs = zip(first[::-1], second[::-1], strict=False)
    return all(a == b or 1 in (a, b) or None in (a, b) for a, b in pairs)


def other_tensors(site: Site) -> Iterator[Candidate]:
    """Replaces a variable by another one of the same function whose shape would fit."""
    shape, name = site.shape, spelling(site.node)
    if not name or shape is None or not site.is_read:
        return
    line = getattr(site.node, "lineno", 0)
    # Skip variables that are already in the expression: `x + x` always fits, but drops an operand.
    is_operand = isinstance(site.parent, ast.BinOp | ast.Call | ast.List)
    present = set(map(spelling, ast.walk(site.parent))) if site.parent and is_operand else {name}
    for key, other in site.sizes.items():
        variable = key.removesuffix(".shape")
        if (
            variable == key
            or not isinstance(other, tuple)
            or not variable.strip("_").isidentifier()
        ):
            continue
        mentions = [n for n in site.index.names[variable] if vars(n)["lineno"] < line]
        is_alike = len(other) == len(shape) and other != shape
        if (
            is_alike
            and mentions
            and variable not in present
            and "meets" in (fit := _fit(site, shape, other))
        ):
            lost = {"loses_name"} if site.is_only_use else set()
            unused = {"unused_name"} if not site.reads_of(variable) else set()
            yield site.replaced(variable, {"other_tensor", *fit, *lost, *unused})

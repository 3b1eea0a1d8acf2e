"""Labels, ids and indices that count from 1, or from another number, and not from 0."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.source.values import Span
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import Edits, make_fix, shift
from torchsleuth_rules.support.literals import literal_at, written_origins
from torchsleuth_rules.support.places import ancestors, child, parent
from torchsleuth_rules.support.ranges import tensor_of, value_text
from torchsleuth_rules.support.suspicions import FAIR, stands_for, suspected


def first_number(breach: Breach) -> int | None:
    """The number that the values may count from instead of 0. `is_shown` says if they do.

    A few values without a 0 allow a start at 1, but are no evidence of any other start.
    """
    excess, levels, tensor = breach.excess or 0, breach.levels, tensor_of(breach)
    if breach.mark and not breach.is_measured:
        is_several = tensor is not None and tensor.values.low < tensor.values.high
        lowest = tensor.values.low if tensor and is_several else 0
    else:
        lowest = min(levels, default=1)
        if not (breach.is_measured and _lacks_below(breach, int(min(lowest, excess)))):
            lowest = min(1, lowest)
        elif len(levels) == 1:  # A single repeated value is not a numbering.
            lowest = 0
    if 1 < (breach.size or 0) <= lowest < excess:  # None of them is valid.
        return int(lowest)
    return excess if 0 < excess <= lowest else None


def is_shown(breach: Breach) -> bool:
    """Whether the source proves `first_number`, or enough values were seen to rule out chance."""
    start, tensor = first_number(breach), tensor_of(breach)
    if start is None:
        return False
    if breach.mark and tensor and tensor.values.low == start:
        return True
    is_filled = start in breach.levels and breach.excess == start
    return breach.rules_out(start) and (start == 1 or is_filled or breach.rules_out(1))


def lacks_zero(breach: Breach) -> bool:
    """Whether so many values were measured that a 0 would have been among them."""
    return first_number(breach) == 1 and breach.rules_out(1)


def beyond_the_batch(site: Site, breach: Breach) -> Breach:
    """Adds the lowest value of the list that the batch was cut from, if a replay measured it."""
    entry = site.cut.entry
    if entry is None or not breach.is_measured or not breach.levels:
        return breach
    whole = entry.node.form
    is_list = len(whole.shape or ()) == 1 and "int" in whole.dtype
    if not is_list or whole.low is None or whole.low < 0 or whole.high != max(breach.levels):
        return breach
    return replace(breach, levels=breach.levels | {whole.low})


def _lacks_below(breach: Breach, start: int) -> bool:
    tensor = tensor_of(breach)
    is_proven = breach.mark is not None and tensor is not None and tensor.values.low >= start
    return is_proven or breach.rules_out(start)


def offset_of(breach: Breach) -> Span | None:
    """Finds the 1 in `enumerate(names, 1)` or `index + 1` that makes values count from 1."""
    tensor = tensor_of(breach)
    is_from_one = tensor and breach.mark and breach.excess == tensor.values.low == 1
    marks = tensor.values.marks if tensor and is_from_one else ()
    for origin in (origin for mark in marks for origin in mark.origins):
        around = [n for n in ancestors(origin.span)[:2] if not isinstance(n, ast.keyword)]
        if origin.role == "literal" and literal_at(origin.span) == 1 and around:
            is_sum = isinstance(getattr(around[0], "op", None), ast.Add)
            is_everywhere = all(origin in mark.origins for mark in marks)
            if last_name(around[0]) == "enumerate" or (is_sum and is_everywhere):
                return origin.span
    return None


def renumbered(
    site: Site, breach: Breach, start: int, noun: str, strength: float
) -> Iterator[Suspicion]:
    offset = offset_of(breach)
    place = offset or next((origin.span for origin in written_origins(breach.mark)), None)
    if not stands_for(site, place):
        return
    around = parent(place) if place else None
    edits: Edits = ()
    if offset is not None:
        is_sum = isinstance(around, ast.BinOp) and around.right is offset.node
        edits = shift(child(offset, around) if around and is_sum else offset, -1)
    elif place and isinstance(around, ast.Dict):
        numbers = [child(place, node) for node in around.values]
        if all(type(literal_at(number)) is int for number in numbers):
            edits = tuple(edit for number in numbers for edit in shift(number, -start))
    elif (entry := site.cut.entry) and _gives_them_alone(entry.span):
        edits = shift(entry.span, -1) if start == 1 else ()
    assumption = f"the {noun} count from {start}, and 0 is not used for padding"
    fix = make_fix(f"Shift the {noun} to start at 0", edits, assumption=assumption)
    note = f"the {noun} seem to count from {start}"
    if not is_shown(breach):
        value = value_text(breach)
        note = f"the {noun} come from here" + (f", {value} among them" if value else "")
        strength = min(strength, FAIR)
    yield from suspected(note, strength, fix, place)


def _gives_them_alone(entry: Span) -> bool:
    """Whether the expression gives only these values: not a list, a loader or a whole row."""
    loops = (loop for node in ancestors(entry) for loop in getattr(node, "generators", ()))
    is_of_row = any(last_name(loop.iter) == "split" for loop in loops)
    is_plain = isinstance(entry.node, ast.Call | ast.BinOp)
    return (
        is_plain
        and not is_of_row
        and last_name(entry.node) not in ("choices", "auto", "DataLoader")
    )

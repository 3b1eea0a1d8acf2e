"""The small edits that an experiment can try on a slice, made from the values that were seen.

None of them deletes a statement or switches a check off, since that would pass without mending.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from torchsleuth.blame.edits import (
    axes,
    borrowing,
    conversions,
    grouping,
    numbers,
    rearranging,
    reordering,
    siblings,
)
from torchsleuth.blame.site import Candidate, Site
from torchsleuth.blame.violation import Property

_Family = Callable[[Site], Iterator[Candidate]]
_OF_SHAPES: tuple[_Family, ...] = (
    numbers.other_numbers,
    numbers.other_comparisons,
    grouping.other_groupings,
    axes.other_axes,
    axes.other_orders,
    axes.other_patterns,
    rearranging.added_rearrangements,
    rearranging.other_tensors,
    axes.other_unpackings,
    axes.other_functions,
    borrowing.borrowed_steps,
    borrowing.namesakes,
    borrowing.omitted_arguments,
    reordering.moved_statements,
    siblings.like_siblings,
    siblings.other_keys,
    siblings.idle_layers,
    conversions.dropped_calls,
    conversions.flipped_flags,
)
_FAMILIES: dict[Property | None, tuple[_Family, ...]] = {
    None: (),
    "any": _OF_SHAPES,
    "size": _OF_SHAPES,
    "values": (*_OF_SHAPES, conversions.out_of_place),
    "layout": (axes.other_axes, axes.other_orders, conversions.copies),
    "dtype": (
        conversions.casts,
        conversions.dropped_calls,
        conversions.floor_divisions,
        axes.other_unpackings,
    ),
    "device": (conversions.dropped_calls,),
    "gradient": (conversions.dropped_calls, conversions.detachments),
    "storage": (conversions.out_of_place, conversions.flipped_flags, conversions.copies),
}


def candidates_at(site: Site) -> Iterator[Candidate]:
    crash = site.cut.graph.crash
    # With no operand and no size to match, as for an empty range, any larger number would pass.
    is_aimless = crash.operation and not crash.inputs and not site.violation.sizes
    if (is_aimless and site.violation.property == "size") or _is_in_a_check(site):
        return
    breach = site.violation.breach
    if breach and breach.is_bound_right and site.reach.side == "bound":
        return
    for family in _FAMILIES[site.violation.property]:
        for candidate in family(site):
            if not (breach and _only_makes_room(candidate)):
                yield candidate


def _only_makes_room(candidate: Candidate) -> bool:
    """Whether the edit just enlarges a table. Any id fits a large one, so a pass shows nothing."""
    traits = candidate.traits
    is_scaled = "factor_added" in traits or "divisor_added" in traits
    return "hard_coded" in traits or (is_scaled and "meets" not in traits)


def _is_in_a_check(site: Site) -> bool:
    """Whether the site is in an `assert`, a `raise` or its guard, where loosening always passes."""
    inner = site.node
    for node in site.index.ancestors(site.node):
        if isinstance(node, ast.Assert | ast.Raise):
            return True
        if isinstance(node, ast.If) and inner is node.test:
            return any(isinstance(statement, ast.Raise) for statement in (*node.body, *node.orelse))
        inner = node
    return False

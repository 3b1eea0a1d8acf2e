"""What a site on blame's slice is, in the terms that suspicions about shapes need."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.findings import Fix
from torchsleuth.provenance.graph import PARAMETER, Node, Shape
from torchsleuth.source.values import Span
from torchsleuth_rules.support.clashes.written import size_arguments
from torchsleuth_rules.support.dataflow import last_name

CREATORS = ("zeros", "ones", "empty", "full", "randn", "rand", "new_zeros", "new_ones", "new_full")
RESHAPES = ("view", "reshape")

_MEASURES = ("len", "size", "shape")
_MOST_LINKS = 12


def mended(note: str, *fixes: Fix | None) -> Iterator[Suspicion]:
    """For what is suspect only if the fix works, as a suspicion with none weighs far more."""
    return (Suspicion(note, fix) for fix in fixes if fix is not None)


def suspected(note: str, *fixes: Fix | None) -> list[Suspicion]:
    """For what is suspect even if no fix works."""
    return [Suspicion(note), *mended(note, *fixes)]


def operation_at(site: Site) -> str:
    """The operation that the expression itself is, if any."""
    return site.reach.node.operation if site.reach.is_node else ""


def is_failing(site: Site) -> bool:
    return site.reach.is_node and site.reach.role == "raises"


def is_operand(site: Site) -> bool:
    """Whether it is written in the failing call, as one of the tensors that it is given."""
    failing = next(iter(site.cut.reached))
    holder = site.parent
    if isinstance(holder, ast.keyword | ast.Attribute | ast.List | ast.Tuple):
        holder = site.index.parents[holder]
    return holder is failing and site.is_read and site.shape in shapes_into(site.cut.graph.crash)


def shapes_into(node: Node) -> list[Shape]:
    """Those that are known of its inputs, but for a layer's own weights."""
    data = (s for s in node.inputs if s.operation != PARAMETER or node.building is None)
    return [source.form.shape for source in data if source.form.shape is not None]


def shape_into(node: Node) -> Shape:
    """Of its first input; empty if that is not known."""
    return (node.inputs[0].form.shape or ()) if node.inputs else ()


def layer_use(site: Site, *kinds: str) -> Node | None:
    """The operation that ran the layer built here, if its class starts with one of the `kinds`."""
    reach = site.reach
    is_built = reach.is_node and reach.role == "layer" and last_name(site.node).startswith(kinds)
    # A recurrent layer makes its own first state, which has no inputs.
    later = (step.node for step in reach.way_back() if step.node.inputs)
    return next(later, site.cut.graph.crash) if is_built else None


def other_size(site: Site, size: int | None) -> int | None:
    """If it is one of the two sizes that disagree, the other."""
    first, second = site.violation.sizes or (None, None)
    return second if size == first else first if size == second else None


def written_sizes(site: Site) -> list[Span]:
    """The sizes that the call asks a new or a reshaped tensor to have."""
    name = last_name(site.node)
    takes_tensor = name in (*RESHAPES, "expand", "repeat")
    is_sizing = takes_tensor or name in CREATORS
    return size_arguments(site.span, of_tensor=takes_tensor) if is_sizing else []


def is_measured(site: Site, size: Span) -> bool:
    """Whether a size in the site's call is read off a tensor, and so follows the data."""
    found = [(size, site.reach.callers)]
    for span, callers in found:
        if any(last_name(node) in _MEASURES for node in ast.walk(span.node)):
            return True
        if isinstance(span.node, ast.Name) and len(found) < _MOST_LINKS:
            links = site.cut.flow.links(span, callers, site.reach.node.owner)
            found += ((link.span, link.callers) for link in links if link.kind != "guess")
    return False

"""Queries about a site on blame's slice, for suspicions about shapes."""

from __future__ import annotations

import ast

from torchsleuth.blame.site import Site
from torchsleuth.provenance.graph import PARAMETER, Node, Shape
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import is_function_call
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child

CREATORS = ("zeros", "ones", "empty", "full", "randn", "rand", "new_zeros", "new_ones", "new_full")
RESHAPES = ("view", "reshape")

_MEASURES = ("len", "size", "shape")
_MOST_LINKS = 12


def operation_at(site: Site) -> str:
    """The name of the operation that the site's own expression runs, or an empty string."""
    return site.reach.node.operation if site.reach.is_node else ""


def is_operand(site: Site) -> bool:
    """Whether the site is one of the tensor arguments written in the failing call."""
    failing = next(iter(site.cut.reached))
    holder = site.parent
    if isinstance(holder, ast.keyword | ast.Attribute | ast.List | ast.Tuple):
        holder = site.index.parents[holder]
    return holder is failing and site.is_read and site.shape in shapes_into(site.cut.graph.crash)


def shapes_into(node: Node) -> list[Shape]:
    """The known shapes of the node's inputs, apart from a layer's own weights."""
    data = (s for s in node.inputs if s.operation != PARAMETER or node.building is None)
    return [source.form.shape for source in data if source.form.shape is not None]


def shape_into(node: Node) -> Shape:
    """The shape of the node's first input, or () if it is not known."""
    return (node.inputs[0].form.shape or ()) if node.inputs else ()


def layer_use(site: Site, *kinds: str) -> Node | None:
    """The operation that ran the layer built here, if its class starts with one of the `kinds`."""
    reach = site.reach
    is_built = reach.is_node and reach.role == "layer" and last_name(site.node).startswith(kinds)
    is_built = is_built and not site.cut.flow.index.definitions(last_name(site.node))
    # A recurrent layer makes its own first state, which has no inputs.
    later = (step.node for step in reach.way_back() if step.node.inputs)
    return next(later, site.cut.graph.crash) if is_built else None


def other_size(site: Site, size: int | None) -> int | None:
    """Given one of the two sizes that disagree, returns the other."""
    first, second = site.violation.sizes or (None, None)
    return second if size == first else first if size == second else None


def written_sizes(site: Site) -> list[Span]:
    """The sizes that a creating or reshaping call asks for, one by one or in a tuple."""
    name = last_name(site.node)
    takes_tensor = name in (*RESHAPES, "expand", "repeat")
    if not (isinstance(site.node, ast.Call) and (takes_tensor or name in CREATORS)):
        return []
    nodes = site.node.args[takes_tensor and is_function_call(site.span) :]
    nodes = next((node.elts for node in nodes if isinstance(node, ast.Tuple | ast.List)), nodes)
    is_open = any(isinstance(node, ast.Starred) for node in nodes)
    return [] if is_open else [child(site.span, node) for node in nodes]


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

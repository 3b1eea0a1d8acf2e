"""Suspicions about where a NaN starts, for a log. Only a replay can confirm one."""

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.provenance.graph import Node
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.clashes.sites import operation_at, shape_into
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.names import DEFAULT_IGNORED
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, SURE, suspected
from torchsleuth_rules.training.singularities import LOGARITHMS, ROOTS, SAME_VALUES, keep_away

_BOUNDS = ("clamp", "clamp_min", "clip")
_READERS = ("genfromtxt", "loadtxt", "read_csv", "read_parquet", "read_excel")
_FILLERS = {"nan_to_num", "fillna", "dropna", "isnan", "isna"}


def nan_sources(site: Site) -> Iterator[Suspicion]:
    name, node = operation_at(site), site.reach.node
    if (name in (*LOGARITHMS, *ROOTS) or _is_root(site)) and _may_be_zero(node, 0):
        note = "not kept away from 0, where its value or its gradient is infinite"
        yield from suspected(note, SURE, keep_away(site.span, name))
    elif name == "div" and _may_be_zero(node, 1):
        yield Suspicion("its divisor is not kept away from 0", strength=RIVAL)
    elif name in ("acos", "asin", "arccos", "arcsin", "atanh"):
        yield Suspicion("has an infinite gradient at 1 and -1, and is NaN beyond", strength=FAIR)
    elif name == "ctc_loss" and not argument(site.span, "zero_infinity"):
        yield Suspicion("is infinite for an input too short for its target", strength=FAIR)
    elif name in ("std", "var") and shape_into(node) in ((1,), (None,)):
        if not (argument(site.span, "unbiased") or argument(site.span, "correction")):
            yield Suspicion("is NaN when it is given a single value", strength=FAIR)
    elif name.startswith("masked_fill") and _may_hide_a_row(site):
        yield Suspicion("a softmax is NaN for a row that this masks whole", strength=FAIR)
    elif _ignores_targets(site):
        yield Suspicion("may leave a batch with no target to average over", strength=FAIR)
    elif last_name(site.node) in _READERS and _FILLERS.isdisjoint(map(last_name, site.cut.reached)):
        yield Suspicion("may be reading a missing value", strength=FAIR)


def _is_root(site: Site) -> bool:
    match site.node:
        case (
            ast.BinOp(right=ast.Constant(float(power)))
            | ast.Call(args=[*_, ast.Constant(float(power))])
        ):
            return operation_at(site) == "pow" and 0 < power < 1
    return False


def _may_be_zero(user: Node, position: int) -> bool:
    """Whether that operand is part of a graph, and was neither clamped nor given an epsilon."""
    source = user.inputs[position] if position < len(user.inputs) else None
    if source is None or source.form.requires_grad is False:
        return False
    while source.operation in (*SAME_VALUES, *ROOTS) and source.inputs:
        source = source.inputs[0]
    adds_a_number = source.operation == "add" and sum(map(_is_tensor, source.inputs)) < 2
    return not adds_a_number and source.operation.rstrip("_") not in _BOUNDS


def _is_tensor(node: Node) -> bool:
    """Whether the node is known to be a tensor. An unknown one may be a number."""
    return bool(node.operation or node.form.shape)


def _may_hide_a_row(fill: Site) -> bool:
    """Whether the fill may set a whole row to infinity. A causal mask never does."""
    parts = (
        n for given in given_to(fill.span)[-1:] for n in ast.walk(fill.definition_of(given).node)
    )
    is_infinite = any(
        last_name(n) == "inf" or getattr(n, "value", 0) in ("inf", "-inf") for n in parts
    )
    behind = (node for mask in fill.reach.node.inputs[1:2] for node in mask.ancestry())
    return is_infinite and not any(node.operation in ("tril", "triu") for node in behind)


def _ignores_targets(site: Site) -> bool:
    match site.parent:
        case ast.Assign([ast.Subscript()], value) if value is site.node:
            return literal_at(site.definition_of(site.span)) == DEFAULT_IGNORED
    return False

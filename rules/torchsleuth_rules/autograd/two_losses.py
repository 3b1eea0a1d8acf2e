"""Fixes for two losses that share a graph, or have an optimizer's step between their passes.

Every fix leaves each optimizer with the gradient of its own loss.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable

from torchsleuth.findings import Fix, Location
from torchsleuth.provenance.sharing import (
    Passes,
    Use,
    descendants,
    optimizers_after,
    readers_of,
    uses,
    weights_of,
)
from torchsleuth.source.facts import Operation
from torchsleuth.source.values import GraphNode, Span
from torchsleuth_rules.autograd.naming import spans_of, written_in
from torchsleuth_rules.autograd.recomputing import recomputed
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import method_owner, plain_name
from torchsleuth_rules.support.steps import BACKWARD
from torchsleuth_rules.support.wording import code, listed


def fix_for(passes: Passes) -> Fix | None:
    """Prefers detaching, the smallest change, and otherwise recomputes the second loss."""
    first, second = passes.first, passes.second
    shared, outdated = passes.earlier & passes.later, _outdated(passes)
    fix = None if outdated else _detaching(passes, first, passes.earlier, shared)
    fix = fix or _detaching(passes, second, passes.later, shared | outdated)
    if fix or not passes.steps:
        return fix or _retaining(passes)
    if _leaks(passes):
        return None
    depth = shared_depth(passes.steps[-1], second)
    stale = (node.operation for node in shared | outdated if node.operation)
    places = [span.location for operation in stale for span in spans_of(operation)]
    step, backward = (spans_of(o)[depth] for o in (passes.steps[-1], second))
    return recomputing(step, backward, places, without_retention(passes))


def recomputing(
    step: Span, backward: Span, stale: Iterable[Location], also: edits.Edits = ()
) -> Fix | None:
    change = recomputed(step, backward, stale)
    return edits.make_fix(
        f"Compute {_loss_name(backward)} after {code(step)}",
        change and (*change, *also),
        assumption="this loss is meant to see the updated weights",
    )


def place_of(fix: Fix | None, otherwise: Span) -> Location:
    """The line that the fix adds a `detach()` to, or else the location of `otherwise`."""
    added = (e.location for e in (fix.edits if fix else ()) if e.text.endswith(".detach()"))
    return next((Location(place.path, place.line) for place in added), otherwise.location)


def without_retention(passes: Passes) -> edits.Edits:
    """Removes a `retain_graph` that only delayed the error, unless a third pass may need it."""
    first, own = passes.first, (spans_of(passes.first), spans_of(passes.second))
    others = (o for o in first.trace.operations if o.name in (BACKWARD, "torch.autograd.grad"))
    if any(spans_of(other) not in own for other in others):
        return ()
    return arguments.remove_argument(first.span, "retain_graph")


def shared_depth(one: Operation, other: Operation) -> int:
    """The number of calls that the two operations' stacks have in common."""
    pairs = zip(one.context.stack, other.context.stack, strict=False)
    most = min(len(one.context.stack), len(other.context.stack))
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), most)


def _outdated(passes: Passes) -> set[GraphNode]:
    """The second loss's nodes that ran with weights which a step has changed since."""
    if not passes.steps:
        return set()
    readers = readers_of(weights_of(optimizers_after(passes.first)), passes.later)
    return {n for n in readers if n.operation and n.operation.order < passes.steps[-1].order}


def _leaks(passes: Passes) -> bool:
    """Whether the first loss leaves gradients that the second's optimizer would then apply."""
    own = optimizers_after(passes.second)
    weights = weights_of(own) - weights_of(optimizers_after(passes.first))
    is_cleared = any(
        o.name == "Module.zero_grad" or (o.name == "Optimizer.zero_grad" and o.layer in own)
        for o in passes.between
    )
    return bool(readers_of(weights, passes.earlier)) and not is_cleared


def _detaching(
    passes: Passes, backward: Operation, graph: set[GraphNode], spoiled: set[GraphNode]
) -> Fix | None:
    """Detaches the `spoiled` nodes from a loss, unless its optimizer's weights need them."""
    trained = readers_of(weights_of(optimizers_after(backward)), graph)
    needed = descendants(trained, graph)
    if not trained or needed & spoiled:
        return None
    dropped = descendants(spoiled, graph) - needed
    if any(node.operation is None and dropped.intersection(node.parents) for node in needed):
        return None
    other = passes.later if backward is passes.first else passes.earlier
    busy = {span for node in other if node.operation for span in spans_of(node.operation)}
    found = [_entries(use, busy) for use in uses(needed, dropped)]
    if not found or not all(found):
        return None
    entries = dict.fromkeys(span for spans in found for span in spans)
    names, loss = listed(dict.fromkeys(map(code, entries))), _loss_name(backward.span)
    return edits.make_fix(
        f"Detach {names} in {loss}",
        *(edits.append_call(entry, "detach()") for entry in entries),
        *filter(None, [without_retention(passes)]),
        assumption=f"{loss} is meant to train only the weights of its own optimizer",
    )


def _entries(use: Use, busy: set[Span]) -> list[Span]:
    """Finds where the tensor enters the outermost call that the other loss does not share."""
    calls = (call for call in spans_of(use.user) if call not in busy)
    return next(filter(None, (written_in(use, call) for call in calls)), [])


def _retaining(passes: Passes) -> Fix | None:
    """Adds `retain_graph=True`, if the two losses are terms of one update.

    With two optimizers, each model would get the other's gradient.
    """
    roots = (backward.tensor("input") for backward in (passes.first, passes.second))
    is_one_loss = len({root and root.grad.node for root in roots}) == 1
    if is_one_loss or len(optimizers_after(passes.second)) > 1:
        return None
    return edits.make_fix(
        "Keep the graph for the second call",
        arguments.set_argument(passes.first.span, "retain_graph", "True"),
        assumption="both losses are meant to train the part that they share",
    )


def _loss_name(backward: Span) -> str:
    is_method = isinstance(backward.node, ast.Call) and not backward.node.args
    name = plain_name(method_owner(backward)) if is_method else None
    return code(name) if name else f"the loss of line {backward.location.line}"

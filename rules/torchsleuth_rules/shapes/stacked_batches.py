"""Finds a `stack` of the results of a loader's batches, of which the last is short."""

from __future__ import annotations

import ast

from torchsleuth.source.facts import Conflict, Operation
from torchsleuth.source.values import Sequence, Span, Tensor, tensors_in
from torchsleuth_rules.support.dataflow import binder
from torchsleuth_rules.support.lineage import latest_before
from torchsleuth_rules.support.names import LOADER_PASS, short_name
from torchsleuth_rules.support.places import ancestors, loop_of, mentions_of

_CONVERSIONS = ("cpu", "to", "detach", "numpy", "float", "sigmoid")


def stacked_batches(stack: Operation) -> Conflict | None:
    """Returns a conflict if the stacked list has one result per batch, and the last is short."""
    parts = stack.value("tensors")
    if not (isinstance(parts, Sequence) and isinstance(parts.rest, Tensor) and parts.rest.rank):
        return None
    size = parts.rest.size(0).symbol
    reading = latest_before(stack, LOADER_PASS)
    if size is None or len(size.choices) != 2 or reading is None or reading.layer is None:
        return None
    full, short = size.choices
    samples = reading.number("samples")
    is_last = any(o.role == "batch" and o.span == reading.layer.span for o in short.origins)
    is_inside = any(scope.subject is reading.layer for scope in stack.context.loops)
    if not is_last or is_inside or not reading.context.implies(stack.context):
        return None
    holds_all = samples is not None and samples.same((parts.length - 1) * full + short)
    if not (holds_all and _is_as_collected(stack.operands["tensors"].span, reading.span)):
        return None
    return Conflict("concat-shape-mismatch", stack, "", (), short, full, variant="batches")


def _is_as_collected(parts: Span, loader_pass: Span) -> bool:
    """Whether only the loop over the loader has touched the list. Other code may even it out."""
    loop = loop_of(loader_pass)
    if loop is None or not isinstance(parts.node, ast.Name):
        return parts.node is loop
    binding = binder(parts)
    if binding is None or not isinstance(binding.node, ast.Assign | ast.AnnAssign):
        return False
    since = [m for m in mentions_of(parts) if binding.location.end_line < m.location.line]
    uses = [ancestors(mention) for mention in since if mention.location < parts.location]
    if binding.node.value is loop:
        return not uses
    return len(uses) == 1 and loop in uses[0] and getattr(uses[0][0], "attr", "") == "append"


def counts_on_new_axis(stack: Operation) -> bool:
    """Whether the call or its later uses may rely on the new axis, so that `cat` is no fix."""
    axis = stack.number("dim")
    if "dim" in stack.operands and not (axis and axis.same(0)):
        return True
    stacked = {tensor.identity for tensor in tensors_in(stack.result)}
    for later in stack.trace.operations[stack.order + 1 :]:
        given = (t for operand in later.operands.values() for t in tensors_in(operand.value))
        if any(tensor.identity in stacked for tensor in given):
            results = tensors_in(later.result)
            is_summary = all(t.rank == 0 for t in results) and "dim" not in later.operands
            if not is_summary and short_name(later) not in _CONVERSIONS:
                return True
            stacked.update(tensor.identity for tensor in results if tensor.rank != 0)
    return False

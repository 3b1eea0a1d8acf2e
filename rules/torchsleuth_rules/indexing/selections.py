"""The guards, the dimension and the bound of an index that is out of range."""

from __future__ import annotations

import ast

from torchsleuth.blame.breach import Breach
from torchsleuth.findings import Fix
from torchsleuth.source.facts import Conflict, Operation
from torchsleuth.source.values import Number, Sequence, Span, Tensor, tensors_in
from torchsleuth_rules.indexing.draws import Draw, draw_behind
from torchsleuth_rules.support.calls import plain_name
from torchsleuth_rules.support.dataflow import binder
from torchsleuth_rules.support.edits import make_fix, replace, shift, wrap
from torchsleuth_rules.support.literals import is_of_batch, written_origins
from torchsleuth_rules.support.places import child, in_same_function
from torchsleuth_rules.support.wording import code


def is_traceable(conflict: Conflict) -> bool:
    """Whether a bad index was written or drawn. One collected by a loop may be filtered out."""
    index, operation = conflict.found, conflict.operation
    if (
        conflict.variant
        or not isinstance(index, Number)
        or not tensors_in(operation.value("index"))
    ):
        return True
    is_drawn = any(origin.note.startswith("random.") for origin in index.origins)
    return is_drawn or bool(written_origins(index) or draw_behind(index, operation))


def is_checked(operation: Operation) -> bool:
    """Whether a test or a handler nearby may be what keeps a plain index in range."""
    context = operation.context
    if context.within("try"):
        return True
    if tensors_in(operation.value("index")):
        return False
    conditions = [*context.within("branch", "guard", "except")]
    conditions += (loop for loop in context.loops if isinstance(loop.span.node, ast.While))
    own = context.function
    return any(own is None or scope.span.location.touches(own.location) for scope in conditions)


def narrowed(draw: Draw, selection: Operation, breach: Breach) -> Fix | None:
    indexed, excess, index = selection.operands["input"].span, breach.excess, breach.mark
    is_visible = isinstance(indexed.node, ast.Name) and _is_bound_before(indexed, draw.bound)
    varies = is_of_batch(breach.bound)
    if is_visible and index and draw.is_plain(index) and (varies or excess != 1):
        edits = replace(draw.bound, f"{indexed.text}.shape[{indexed_dimension(selection)}]")
    else:
        edits = shift(draw.bound, -excess) if excess and excess > 0 and not varies else ()
    return make_fix(
        f"Keep the indices within {code(indexed)}",
        edits,
        assumption=f"{code(indexed)} has the right size, and the bound is what is wrong",
    )


def fewer_at_most(conflict: Conflict) -> Fix | None:
    """Caps the `k` of `topk` for a tensor that is sometimes shorter than `k`."""
    operands, dimension = conflict.operation.operands, conflict.operation.number("dim")
    name = plain_name(operands["input"].span)
    axis = dimension.integer if dimension else -1
    is_known = name and axis is not None and "k" in operands
    return make_fix(
        "Ask for no more than there are",
        wrap(operands["k"].span, f"min({{}}, {name}.size({axis}))") if is_known else (),
        assumption="the code that follows can take fewer values",
    )


def indexed_dimension(selection: Operation) -> int:
    own = (
        conflict.dim for conflict in selection.trace.conflicts if conflict.operation is selection
    )
    indexed, dimension = selection.tensor("input"), next(own, 0) or 0
    return dimension % indexed.rank if indexed and indexed.rank else dimension


def lengths_as_indices(selection: Operation, index: Number, size: Number) -> Span | None:
    """Finds an index that looks like sequence lengths: from above 1 up to the size itself."""
    operand = selection.operands.get("index")
    if operand is None or not index.same(size):
        return None
    nodes = getattr(operand.span.node, "elts", [operand.span.node])
    values = operand.value.items if isinstance(operand.value, Sequence) else [operand.value]
    for node, value in zip(nodes, values, strict=False):
        if isinstance(value, Tensor) and value.values.low > 1 and index.same(value.values.high):
            return child(operand.span, node)
    return None


def _is_bound_before(name: Span, place: Span) -> bool:
    if not in_same_function(name, place):
        return False
    statement = binder(name)
    return statement is None or statement.location.last_line < place.location.line

"""The batch dimension: a short last batch, one that is lost, and one in the wrong place."""

from __future__ import annotations

import ast

from torchsleuth.findings import Fix, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Conflict, Operation
from torchsleuth.source.values import Sequence, Span, Tensor
from torchsleuth_rules.support.arguments import add_argument, rename_method, set_argument
from torchsleuth_rules.support.clashes.clash import Clash, Side, Size, Step, rank_of
from torchsleuth_rules.support.clashes.history import sized_by
from torchsleuth_rules.support.clashes.reading import Reading
from torchsleuth_rules.support.clashes.written import size_arguments
from torchsleuth_rules.support.dataflow import binder
from torchsleuth_rules.support.edits import append_call, make_fix, replace
from torchsleuth_rules.support.lineage import latest_before, tensors_in
from torchsleuth_rules.support.names import LOADER_PASS, short_name
from torchsleuth_rules.support.places import (
    ancestors,
    function_of,
    loop_of,
    mentions_of,
    span_at,
    statement_of,
)
from torchsleuth_rules.support.wording import code

_CONVERSIONS = ("cpu", "to", "detach", "numpy", "float", "sigmoid")
_TAKES_TENSOR = ("view", "reshape", "expand", "repeat")
_DROP_LAST_POSITION = 8


def drop_last(clash: Clash) -> Fix | None:
    return dropping_last(clash.loader.span if clash.loader else None)


def dropping_last(loader: Span | None) -> Fix | None:
    return make_fix(
        "Drop the short last batch",
        set_argument(loader, "drop_last", "True", _DROP_LAST_POSITION),
        assumption="leaving those samples out of each pass is acceptable",
    )


def adding_batch(sample: Span | None) -> Fix | None:
    return make_fix(
        "Add a batch dimension",
        append_call(sample, "unsqueeze(0)"),
        assumption="this call passes a single sample",
    )


def putting_batch_first(layer: Span | None) -> Fix | None:
    return make_fix(
        "Pass `batch_first=True`",
        set_argument(layer, "batch_first", "True"),
        assumption="the batch is the input's first dimension",
    )


def related_loader(clash: Clash, size: Size | None) -> Related | None:
    holds = counted(size, "sample") if size else "fewer samples"
    return Related(clash.loader.location, f"the last batch holds {holds}") if clash.loader else None


def fixed_batch(clash: Clash, fixed: Side, short: Size | None, full: Size | None) -> Reading:
    """The operand `fixed` was made for a `full` batch, and meets a `short` one."""
    step = sized_by(fixed, full)
    sizes = size_arguments(step.span, of_tensor=step.name in _TAKES_TENSOR) if step else []
    written = None
    if step is not None and len(sizes) == len(step.dims) and full in step.dims:
        written = sizes[step.dims.index(full)]
    measure = batch_measure(clash, written)
    return Reading(
        f"{step.text if step else fixed.text} is made for a batch of {full}, "
        f"but the last batch holds {short}",
        written.location if written else step.location if step else clash.location,
        f"always {full}",
        [related_loader(clash, short)],
        [
            make_fix(
                f"Take the batch size from the data: {code(measure or '')}",
                replace(written, measure) if measure else (),
                assumption="this size is meant to be the batch's",
            ),
            drop_last(clash),
        ],
    )


def stacked_batches(stack: Operation) -> Conflict | None:
    """A list with one result for each of a loader's batches, of which the last is short."""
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


def joined_batches(clash: Clash) -> Reading:
    joining = make_fix(
        "Put the batches end to end with `cat`",
        rename_method(clash.span, "cat"),
        assumption="what follows takes one row for each sample",
    )
    can_join = clash.operation is not None and not _counts_on_new_axis(clash.operation)
    return Reading(
        f"{clash.subject} needs parts of one size, but the last batch holds {clash.found} "
        f"rather than {clash.expected}",
        clash.location,
        related=[related_loader(clash, clash.found)],
        fixes=[joining, drop_last(clash)] if can_join else [],
    )


def _counts_on_new_axis(stack: Operation) -> bool:
    """Whether the call, or what is done to its result, may mean another thing after `cat`."""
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


def batch_measure(clash: Clash, at: Span | None) -> str | None:
    """An expression for the size of the present batch, from a name that is in scope there."""
    statement = at and statement_of(at)
    if at is None or statement is None or clash.facts is None:
        return None
    function = function_of(at)
    for binding in reversed(clash.facts.bindings(at.file.path)):
        is_before = binding.assigned and binding.location.line < statement.location.line
        if not (is_before and binding.name.isidentifier() and isinstance(binding.value, Tensor)):
            continue
        if binding.value.shape.open or not _is_batch(binding.value):
            continue
        place = span_at(clash.facts, binding.location)
        is_parameter = function is not None and function.location.touches(binding.location)
        if is_parameter if function else place is not None and function_of(place) is None:
            return f"{binding.name}.size(0)"
    return None


def _is_batch(tensor: Tensor) -> bool:
    size = tensor.size(0)
    is_loaded = any(origin.role == "batch" for origin in size.origins) or str(size) == "batch"
    return is_loaded and len(size.terms) == 1 and set(size.terms.values()) == {1}


def bare_squeeze(clash: Clash, step: Step, consequence: str) -> Reading:
    before = step.before
    axes = [axis for axis, size in enumerate(before) if axis and size == 1]
    if rank_of(before) is None:
        axes = [-1] if before[-1:] == (1,) else []
    dims = str(axes[0] if len(axes) == 1 else tuple(axes))
    is_call = step.span is not None and isinstance(step.span.node, ast.Call)
    return Reading(
        f"{step.text} also removes the batch dimension of a batch of one, {consequence}",
        step.location,
        "removes every dimension of size 1",
        [related_loader(clash, 1)],
        [
            make_fix(
                f"Squeeze only dimension {dims}",
                add_argument(step.span, dims) if axes and is_call else (),
                assumption="the first dimension is the batch",
            ),
            drop_last(clash),
        ],
    )

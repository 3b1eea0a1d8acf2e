"""What `DataLoader`, `TensorDataset` and `random_split` take, and the arrays torch can read."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from itertools import dropwhile, islice

from torchsleuth.provenance.flow import Flow, Link
from torchsleuth.provenance.index import Index
from torchsleuth.source.facts import Facts, Operand, Operation
from torchsleuth.source.values import (
    Constant,
    Instance,
    Mapping,
    Number,
    Sequence,
    Slice,
    Span,
    Tensor,
    Text,
    Value,
)
from torchsleuth.source.values.base import is_torchs_own
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.pytorch.calls import (
    constant,
    faults,
    is_decided,
    is_unset,
    made_by,
    unprotected,
)
from torchsleuth_rules.support.arguments import remove_argument
from torchsleuth_rules.support.edits import append_call, make_fix, wrap
from torchsleuth_rules.support.lineage import producer
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.wording import code

_DATA = "torch.utils.data"
_READERS = ("torch.from_numpy", "torch.tensor", "torch.as_tensor")
_FLIPS = ("numpy.flip", "numpy.fliplr", "numpy.flipud")
_KEEP_STRIDES = ("transpose", "T", "swapaxes", "moveaxis", "expand_dims")
_LONGEST_WAY = 12


def _loaders(facts: Facts) -> Iterator[Fault]:
    for call in unprotected(facts, f"{_DATA}.DataLoader"):
        if is_unset(call, "batch_sampler"):
            yield from _batch_size(call, facts)
        for name, reason, since in [*_needless(call)][:1]:
            removal = remove_argument(call.span, name)
            fix = make_fix(f"Remove `{name}`", removal, assumption="the other arguments are meant")
            values = (call.value(name), call.value("num_workers") if "worker" in reason else None)
            message = f"a `DataLoader` refuses `{name}` {reason}"
            yield from faults(call, message, fix, values=values, since=since)


def _batch_size(call: Operation, facts: Facts) -> Iterator[Fault]:
    size = call.value("batch_size")
    if not (isinstance(size, Text) or (isinstance(size, Number) and size.kind == "float")):
        return
    given, written = call.operands["batch_size"].span, written_at(size)
    division = _division_behind(given, call, facts)
    cause = division or (written.span if written else given)
    whole = wrap(division or given, "int({})")
    fix = make_fix("Make it an integer", whole, assumption="a fraction may be dropped")
    sort = "a string" if isinstance(size, Text) else "a float"
    message = f"a batch size must be an integer, but {code(cause)} gives {sort}"
    yield from faults(call, message, fix, at=cause.location)


def _division_behind(given: Span, call: Operation, facts: Facts) -> Span | None:
    flow = Flow(Index(facts.files, [given.file.path, call.trace.path]))
    links = [Link(given, call.stack[-2::-1], "part")]
    for link in islice(links, _LONGEST_WAY):
        if isinstance(link.span.node, ast.BinOp):
            return link.span if isinstance(link.span.node.op, ast.Div) else None
        links += (one for one in flow.links(link.span, link.callers, None) if one.kind != "part")
    return None


def _needless(call: Operation) -> Iterator[tuple[str, str, str]]:
    """Yields (argument, reason, first release) for each argument that another rules out."""

    def is_object(name: str) -> bool:
        return isinstance(call.value(name), Instance | Sequence)

    ordering = [*filter(is_object, ("sampler", "batch_sampler"))]
    shuffles = ["shuffle"] * bool(constant(call, "shuffle"))
    if f"{_DATA}.IterableDataset" in getattr(call.value("dataset"), "kinds", ()):
        for name in (*shuffles, *ordering):
            yield name, "for an `IterableDataset`, which decides its own order", ""
    if ordering and shuffles:
        yield "shuffle", f"beside a `{ordering[0]}`, which decides the order", ""
    if "batch_sampler" in ordering:
        is_given = {
            "batch_size": constant(call, "batch_size") not in (None, 1),
            "drop_last": bool(constant(call, "drop_last")),
            "sampler": "sampler" in ordering,
        }
        for name in filter(is_given.get, is_given):
            yield name, "beside a `batch_sampler`, which makes the batches", ""
    if constant(call, "num_workers", 0) == 0:
        if constant(call, "persistent_workers"):
            yield "persistent_workers", "when it has no workers", ""
        if constant(call, "prefetch_factor") is not None:
            yield "prefetch_factor", "when it has no workers", "2.0"


def _splits(facts: Facts) -> Iterator[Fault]:
    for call in filter(is_decided, unprotected(facts, f"{_DATA}.random_split")):
        lengths, samples = call.value("lengths"), constant(call, "samples")
        if not isinstance(lengths, Sequence) or not lengths.complete:
            continue
        numbers = [getattr(length, "constant", None) for length in lengths.items]
        known = [number for number in numbers if number is not None]
        if len(known) < len(numbers) or math.isclose(total := sum(known), 1):
            continue
        if isinstance(total, float):
            message = f"the lengths must be integers or add up to 1, but they add up to {total:g}"
        elif samples is not None and total != samples:
            message = f"the lengths add up to {total}, but the dataset has {samples} samples"
        else:
            continue
        yield from faults(call, message, values=(*lengths.items, call.value("samples")))


def _tensor_datasets(facts: Facts) -> Iterator[Fault]:
    for call in filter(is_decided, unprotected(facts, f"{_DATA}.TensorDataset")):
        rows: dict[float, Operand] = {}
        for given in call.operands.values():
            tensor = given.value
            if not isinstance(tensor, Tensor) or tensor.presumed:
                continue
            if tensor.library == "numpy":
                converted = wrap(given.span, "{torch.from_numpy}({})")
                fix = make_fix("Make it a tensor", converted, assumption="its dtype is as needed")
                message = f"a `TensorDataset` takes tensors, but {code(given.span)} is an array"
                yield from faults(call, message, fix, at=given.location)
            elif tensor.rank and (count := tensor.size(0).constant) is not None:
                rows.setdefault(count, given)
        if len(rows) > 1:
            sizes = " and ".join(f"{code(one.span)} has {count}" for count, one in rows.items())
            yield from faults(call, f"these tensors need as many rows each, but {sizes}")


def _reversed_arrays(facts: Facts) -> Iterator[Fault]:
    views = facts.operations("operator.getitem", *_FLIPS, "torch.flip", "torch.fliplr")
    if not any(map(_reverses, views)):
        return
    for call in unprotected(facts, *_READERS):
        given = next(iter(call.operands.values()), None)
        if given and isinstance(array := given.value, Tensor) and array.library == "numpy":
            yield from _unreadable(array, call, call)
    for call in unprotected(facts, "DataLoader.__iter__"):
        later = call.trace.operations[call.order + 1 :]
        after = next(dropwhile(lambda op: op.context.within("loading"), later), None)
        if after and call.layer and is_torchs_own(call.layer.attributes.get("collate_fn")):
            for batch in _parts(call.result):
                yield from _unreadable(batch, call, after)


def _parts(batch: Value) -> list[Tensor]:
    parts = batch.entries.values() if isinstance(batch, Mapping) else getattr(batch, "items", None)
    return [part for part in parts or (batch,) if isinstance(part, Tensor)]


def _unreadable(array: Tensor, reader: Operation, before: Operation) -> Iterator[Fault]:
    for _ in range(_LONGEST_WAY):
        step = made_by(array, before) or producer(array, before)
        source = step.tensor("input") if step else None
        if step is None or source is None or source.library != "numpy":
            return
        if _reverses(step):
            if not any(map(_reverses, filter(None, [made_by(source, step)]))):
                copied = append_call(step.span, "copy()")
                fix = make_fix("Copy it", copied, assumption="nothing is written through the view")
                message = f"{code(step.span)} has negative strides, which a tensor cannot have"
                yield from faults(reader, message, fix, at=step.location)
            return
        if not (step.spelling.rpartition(".")[2] in _KEEP_STRIDES or _only_slices(step)):
            return
        array, before = source, step


def _subscripts(step: Operation) -> tuple[Value | None, ...]:
    index = step.value("index")
    return index.elements if isinstance(index, Sequence) and index.kind == "tuple" else (index,)


def _only_slices(step: Operation) -> bool:
    """Whether the step only slices, and so keeps a negative stride.

    An integer index may remove the reversed axis, and an array of indices makes a copy.
    """
    parts = _subscripts(step) if step.name == "operator.getitem" else (None,)
    return all(isinstance(part, Slice | Constant) for part in parts)


def _reverses(step: Operation) -> bool:
    array = step.tensor("input")
    if array is None or array.library != "numpy" or array.presumed:
        return False
    if any(size.constant == 1 for size in array.shape.dims):
        return False  # The reversed axis may be the one of length 1, whose stride is ignored.
    strides = (part.step for part in _subscripts(step) if isinstance(part, Slice))
    is_backwards = any(isinstance(stride, Number) and stride.high < 0 for stride in strides)
    return step.spelling in _FLIPS or (is_backwards and _only_slices(step))


CONTRACTS = (
    Contract(
        "invalid-argument",
        (
            r"batch_size should be a positive integer|sampler option is mutually exclusive",
            r"DataLoader with IterableDataset: expected|persistent_workers option needs",
            r"prefetch_factor option could only be",
        ),
        in_traces=_loaders,
    ),
    Contract("invalid-argument", (r"Sum of input lengths does not equal",), in_traces=_splits),
    Contract("invalid-argument", (), in_traces=_tensor_datasets),
    Contract("invalid-argument", (), in_traces=_reversed_arrays),
)

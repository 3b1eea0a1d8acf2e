"""torch's own datasets and samplers."""

from __future__ import annotations

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.instances import blank
from torchsleuth.source.interpreter.iteration import any_index
from torchsleuth.source.names import kinds_of
from torchsleuth.source.ops.common.slices import slice_length
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    ZERO,
    Number,
    Sequence,
    Slice,
    Tensor,
    Unknown,
    Value,
    as_number,
    join_all,
    unknown_size,
)

DATA = "torch.utils.data"
_LENGTH = "<length>"


def _own(call: Invocation, name: str) -> Operand:
    return Operand(call.instance.attributes.get(name) or Unknown(), call.instance.span)


@builtin(f"{DATA}.TensorDataset.__init__")
def _tensor_dataset(call: Invocation) -> Value:
    call.instance.arguments = call.record(f"{DATA}.TensorDataset", call.receiver).operands
    call.store("tensors", call.arguments.from_position(0))
    first = call.positional[:1]
    call.store(_LENGTH, call.machine.length(first[0]) if first else unknown_size())
    return NONE


@builtin(f"{DATA}.TensorDataset.__getitem__", signature="index")
def _tensor_item(call: Invocation) -> Value:
    machine, module = call.machine, call.instance
    tensors, index = machine.iterate(_own(call, "tensors")), call.operand("index")
    if not tensors.complete:
        return Unknown()
    rows = [
        machine.item(Operand(tensor, module.span), index, module.span) for tensor in tensors.items
    ]
    return Sequence.of(rows)


@builtin(*(f"{DATA}.{kind}.__len__" for kind in ("TensorDataset", "Subset", "ConcatDataset")))
def _length(call: Invocation) -> Value:
    return _own(call, _LENGTH).value


@builtin(f"{DATA}.Subset.__init__", signature="dataset, indices")
def _subset(call: Invocation) -> Value:
    call.store("dataset", call.value("dataset"))
    call.store(_LENGTH, call.machine.length(call.operand("indices")))
    return NONE


@builtin(f"{DATA}.Subset.__getitem__", signature="idx")
def _subset_item(call: Invocation) -> Value:
    index = Operand(_inner_index(call), call.span)
    return call.machine.item(_own(call, "dataset"), index, call.span)


def _inner_index(call: Invocation) -> Value:
    """What a subset asks of its dataset: one row for a number, and a list for a slice or list."""
    index, row = call.machine.current(call.value("idx")), Number.unknown(low=0)
    if type(index) is Number or (type(index) is Tensor and index.rank == 0):
        return row
    if type(index) is Slice:
        count = slice_length(index, as_number(_own(call, _LENGTH).value) or unknown_size())
    elif type(index) is Sequence and index.kind == "list":
        count = index.length
    else:
        return Unknown()
    return call.machine.allocate(Sequence.repeating(row, count, "list"))


@builtin(f"{DATA}.ConcatDataset.__init__", signature="datasets")
def _concatenated(call: Invocation) -> Value:
    parts, total = call.sequence("datasets"), ZERO
    for part in parts.items:
        total += call.machine.length(Operand(part, call.span))
    call.store("datasets", parts)
    call.store(_LENGTH, total if parts.complete else unknown_size())
    return NONE


@builtin(f"{DATA}.ConcatDataset.__getitem__")
def _concatenated_item(call: Invocation) -> Value:
    machine = call.machine
    parts = [Operand(part, call.span) for part in machine.iterate(_own(call, "datasets")).elements]
    return join_all(machine.current(any_sample(call, part)) for part in parts[:4])


def any_sample(call: Invocation, dataset: Operand) -> Value:
    index = any_index(call.machine.length(dataset))
    return call.machine.item(dataset, Operand(index, dataset.span), dataset.span)


@builtin(f"{DATA}.random_split", signature="dataset, lengths")
def _random_split(call: Invocation) -> Value:
    machine, lengths = call.machine, call.sequence("lengths")
    sizes = [as_number(machine.current(length)) or unknown_size() for length in lengths.elements]
    total = machine.length(call.operand("dataset"))
    if any(size.kind == "float" for size in sizes):
        sizes = _from_fractions(sizes, total)
    subsets = [blank(machine, None, kinds_of(f"{DATA}.Subset"), call.arguments) for _ in sizes]
    for subset, size in zip(subsets, sizes, strict=True):
        machine.store(subset.attributes, "dataset", call.value("dataset"))
        machine.store(subset.attributes, _LENGTH, size)
    result = Sequence.of(subsets, "list") if lengths.complete else Sequence.repeating(subsets[-1])
    call.record(call.name, result, samples=Operand(total, call.span))
    return machine.thaw(result)


def _from_fractions(fractions: list[Number], total: Number) -> list[Number]:
    """Splits as torch does: rounds each share down, then deals out the rest from the first."""
    shares = [total * fraction for fraction in fractions]
    known = [
        int(share.constant) for share in shares if share.constant and 0 < share.constant < 2**53
    ]
    if total.integer is None or len(known) < len(shares):
        return [unknown_size() for _ in shares]
    left = total.integer - sum(known)
    return [Number(size + (i < left), shares[i].origins) for i, size in enumerate(known)]


@builtin(f"{DATA}.DistributedSampler.__init__", signature="dataset, num_replicas, rank, shuffle")
@builtin(
    f"{DATA}.RandomSampler.__init__", f"{DATA}.SequentialSampler.__init__", signature="dataset"
)
def _sampler(call: Invocation) -> Value:
    call.instance.arguments = call.record(call.name.rpartition(".")[0], call.receiver).operands
    return NONE


@builtin(f"{DATA}.DistributedSampler.set_epoch", signature="epoch")
def _set_epoch(call: Invocation) -> Value:
    call.record("DistributedSampler.set_epoch")
    return NONE

"""`DataLoader`: from a dataset's samples, through collation, to batches with a short last one."""

from __future__ import annotations

from dataclasses import replace

from torchsleuth.source.calls import Call
from torchsleuth.source.interpreter import collections
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.classes import has_method
from torchsleuth.source.interpreter.forgetting import one_of
from torchsleuth.source.interpreter.heap import map_elements, narrowed_tensor
from torchsleuth.source.library.datasets import DATA, any_sample
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NO_GRAD,
    NONE,
    Device,
    DType,
    Instance,
    Mapping,
    Number,
    Origin,
    Range,
    Sequence,
    Shape,
    Symbol,
    Tensor,
    Text,
    Unknown,
    Value,
    as_number,
    cases,
    equal,
    is_none,
    join_all,
    merge_origins,
    new_identity,
    substitute,
    unknown_size,
)
from torchsleuth.source.values.base import TORCHS_OWN, is_torchs_own

LOADER = f"{DATA}.DataLoader"
_SIGNATURE = (
    "dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn, pin_memory, "
    "drop_last"
)
_MADE = ("sampler", "batch_sampler", "collate_fn")
_NUMBER_TYPES = {"int": "int64", "float": "float64", "bool": "bool"}


@builtin(f"{LOADER}.__init__", signature=_SIGNATURE)
def _loader(call: Invocation) -> Value:
    loader = call.instance
    for name in ("dataset", "sampler", "batch_sampler", "collate_fn", "drop_last", "batch_size"):
        absent = Number(1) if name == "batch_size" and not call.arguments.open else call.value(name)
        given = call.value(name) if name in call.operands else absent
        call.store(name, Unknown(TORCHS_OWN) if name in _MADE and is_none(given) else given)
    loader.arguments = call.record(LOADER, loader).operands
    return NONE


def _setting(call: Invocation, name: str) -> Value:
    value = call.instance.attributes.get(name) or Unknown()
    return NONE if is_torchs_own(value) else value


def _sample_count(call: Invocation) -> Number:
    sampler = _setting(call, "sampler")
    kinds = sampler.kinds[0] if type(sampler) is Instance and sampler.cls is None else ""
    visits_all = kinds.endswith(("RandomSampler", "SequentialSampler")) and "Subset" not in kinds
    if not is_none(sampler) and not (visits_all and len(getattr(sampler, "arguments", ())) == 1):
        return unknown_size()
    return call.machine.length(Operand(_setting(call, "dataset"), call.span))


def _sizes(call: Invocation) -> tuple[Number, Number, Number]:
    """Returns the number of batches, the size of the first, and the size of an arbitrary one."""
    size = as_number(_setting(call, "batch_size"))
    if size is None or not is_none(_setting(call, "batch_sampler")):
        some = Number.unknown("batch", low=1)
        return unknown_size(), some, some
    total, drops = _sample_count(call), call.machine.truth(_setting(call, "drop_last"))
    count = total // size if drops else (total + size - 1) // size if drops is False else None
    last = total % size
    if drops or last.constant == 0:
        return count or unknown_size(), size, size
    origins = (Origin(call.instance.span, "batch", "the last batch"),)
    if last.constant is None or size.constant is None or drops is None:
        some = Number.unknown("batch", 1, size.high, origins=size.origins)
        return count or unknown_size(), some, some
    last = last.with_origins(origins)
    if total.high < size.low:
        return Number(1), last, last
    symbol = Symbol(new_identity(), "", last.low, size.high, (size, last), varies=True)
    return (
        count or unknown_size(),
        size,
        Number.of(symbol, "int", merge_origins(size.origins, origins)),
    )


@builtin(f"{LOADER}.__len__")
def _length(call: Invocation) -> Value:
    count = _sizes(call)[0]
    return count.restated("int", count.origins)


@builtin(f"{LOADER}.__iter__")
def _batches(call: Invocation) -> Value:
    machine, loader = call.machine, call.instance
    operation = call.record(
        "DataLoader.__iter__", samples=Operand(_sample_count(call), loader.span)
    )
    count, first_size, size = _sizes(call)
    if count.constant == 0:
        return Sequence("iterator", (), None, count, source=loader)
    with machine.scope("loading", call.span, subject=loader):
        batch = _load_batch(call, Call(operation, machine), size)
    batch, device = machine.current(batch), loader.attributes.get("<device>")
    batch = operation.result = placed(batch, device) if type(device) is Device else batch
    first = (
        batch if first_size is size else _resized(batch, dict.fromkeys(size.symbols, first_size))
    )
    return Sequence("iterator", (one_of(first),), batch, count, source=loader)


def _load_batch(call: Invocation, model: Call, size: Number) -> Value:
    machine = call.machine
    dataset, collate = Operand(_setting(call, "dataset"), call.span), _setting(call, "collate_fn")
    unbatched = is_none(_setting(call, "batch_size")) and is_none(_setting(call, "batch_sampler"))
    if type(dataset.value) is Instance and not has_method(dataset.value, "__getitem__"):
        sample = collections.any_element(machine.iterate(dataset))
    elif unbatched and not is_none(_setting(call, "sampler")):
        # The sampler may give whole lists of rows, as a `BatchSampler` does.
        sample = machine.item(dataset, Operand(Unknown(), call.span), call.span)
    else:
        sample = any_sample(call, dataset)
    if unbatched or type(collate) is Unknown:
        return Unknown()
    if is_none(collate):
        return _collate(model, machine.current(sample), size, call.instance)
    samples = machine.allocate(Sequence.repeating(sample, size, "list"))
    return machine.invoke(collate, call.span, samples)


def placed(value: Value, device: Device | None) -> Value:
    if type(value) is Tensor:
        return value.derive(device=device)
    return map_elements(value, lambda element: placed(element, device))


def _resized(value: Value, sizes: dict[int, Number]) -> Value:
    if type(value) is Tensor:
        return narrowed_tensor(value, sizes)
    if type(value) is Number:
        return substitute(value, sizes)
    return map_elements(value, lambda element: _resized(element, sizes))


@builtin(f"{DATA}.default_collate", signature="batch")
def _default_collate(call: Invocation) -> Value:
    samples = call.sequence("batch")
    sample = call.machine.current(join_all(samples.elements))
    model = Call(call.record(call.name), call.machine)
    return call.machine.thaw(_collate(model, sample, samples.length, None))


def _collate(call: Call, sample: Value, size: Number, loader: Instance | None) -> Value:
    origin = Origin(loader.span, "operation", LOADER) if loader else call.origin
    cpu = Device("cpu", None, (origin,))
    if type(sample) is Tensor:
        if sample.presumed:
            return Unknown()
        for dimension in sample.shape.dims if size.high > 1 else ():
            _require_one_size(call, sample, dimension)
        dims = sample.shape.dims if sample.shape.open else (size, *sample.shape.dims)
        return sample.derive(
            shape=Shape(dims, sample.shape.open),
            library="torch",
            device=sample.device if sample.library == "torch" else cpu,
            grad=sample.grad if sample.library == "torch" else NO_GRAD,
            contiguous=True,
            origins=merge_origins(sample.origins, (origin,)),
        )
    if type(sample) is Number and sample.kind:
        dtype, origins = DType(_NUMBER_TYPES[sample.kind], (origin,)), (*sample.origins, origin)
        return Tensor(Shape((size,)), dtype, cpu, Range.of(sample), NO_GRAD, None, True, origins)
    if type(sample) is Text:
        return Sequence.repeating(Text(), size, "list")
    if type(sample) not in (Sequence, Mapping):
        return Unknown()
    collated = map_elements(sample, lambda part: _collate(call, part, size, loader))
    return replace(collated, kind="list") if type(collated) is Sequence else collated


def _require_one_size(call: Call, sample: Tensor, size: Number) -> None:
    seen = [case[0] for case in cases((size,), varying_only=True) if case[0].constant is not None]
    other = next((number for number in seen if equal(number, seen[0]) is False), None)
    if other is not None:
        made = sample.origins[-1].span if sample.origins else call.operation.span
        call.operands["sample"] = Operand(sample, made)
        message = f"samples of sizes {seen[0]} and {other} cannot be stacked"
        call.conflict(
            "collate-mismatch", message, "sample", found=other, expected=seen[0], certain=False
        )

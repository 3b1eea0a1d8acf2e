"""Cutting a tensor into parts along one dimension."""

from __future__ import annotations

from itertools import pairwise

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.arguments import axis_of, dim_name, items_of, size_of
from torchsleuth.source.ops.common.ranges import in_part
from torchsleuth.source.ops.common.registering import in_torch, on_tensor
from torchsleuth.source.ops.common.results import view
from torchsleuth.source.ops.common.sizes import INVALID, require, spliced
from torchsleuth.source.ops.common.slices import slice_length
from torchsleuth.source.values import (
    NONE,
    ZERO,
    Number,
    Sequence,
    Shape,
    Slice,
    Tensor,
    Unknown,
    Value,
    at_most,
    exact_quotient,
    unknown_size,
)

_MAX_PARTS = 32


def _part(call: Call, tensor: Tensor, shape: Shape) -> Tensor:
    return view(call, tensor, shape, values=in_part(tensor.values), one_of_many=True)


def _parts(call: Call, tensor: Tensor, axis: int | None, sizes: list[Number]) -> Sequence:
    return Sequence.of(_part(call, tensor, spliced(tensor, axis, size)) for size in sizes)


def _pieces(call: Call, tensor: Tensor, axis: int | None, size: Number) -> Sequence:
    """Parts of `size`, of which the last may be shorter."""
    total = unknown_size() if axis is None else tensor.size(axis)
    count = exact_quotient(total, size)
    last = size
    if count is None:
        count, last = (total + size - 1) // size, total % size
    if count.integer is not None and 0 < count.integer <= _MAX_PARTS:
        return _parts(call, tensor, axis, [size] * (count.integer - 1) + [last])
    if not last.same(size):
        is_known = last.constant is not None
        size = Number.varying(last, size) if is_known else Number.unknown(low=0, high=size.high)
    return Sequence.repeating(_part(call, tensor, spliced(tensor, axis, size)), count)


@on_tensor(*in_torch("chunk"), signature="chunks, dim")
def chunk(call: Call, tensor: Tensor) -> Value:
    axis, count = axis_of(call, tensor, "dim", 0), size_of(call.value("chunks"))
    total = unknown_size() if axis is None else tensor.size(axis)
    if count.high < 1:
        call.conflict(INVALID, f"it cannot make {count} chunks", "chunks", found=count)
        return Unknown()
    size = exact_quotient(total, count)
    if total.integer and count.integer:
        return _pieces(call, tensor, axis, size or (total + count - 1) // count)
    if count.integer is None or not 0 < count.integer <= _MAX_PARTS:
        return Sequence.repeating(
            _part(call, tensor, spliced(tensor, axis, size or unknown_size()))
        )
    # A size that is not known is taken to be large enough for every chunk.
    return _parts(call, tensor, axis, [size or unknown_size() for _ in range(count.integer)])


@on_tensor(*in_torch("split", "split_with_sizes"), signature="split_size, dim")
def split(call: Call, tensor: Tensor) -> Value:
    given = call.value("split_size") or call.value("split_size_or_sections")
    is_text_like = type(given) not in (Number, Sequence) and not call.given("dim")
    if tensor.presumed and call.name == "Tensor.split" and is_text_like:
        return Unknown()
    axis, items = axis_of(call, tensor, "dim", 0), items_of(given)
    if type(given) is Number and given.constant != 0:
        return _pieces(call, tensor, axis, given)
    if items is None:
        return Sequence.repeating(_part(call, tensor, spliced(tensor, axis, unknown_size())))
    sizes = [size_of(item) for item in items]
    if axis is not None:
        names = ("input", "split_size")
        kind, total = "reshape-size-mismatch", sum(sizes, ZERO)
        require(call, kind, tensor.size(axis), total, *names, variant="split", dim=axis)
    return _parts(call, tensor, axis, sizes)


@on_tensor(*in_torch("unbind"), signature="dim")
def unbind(call: Call, tensor: Tensor) -> Value:
    axis = axis_of(call, tensor, "dim", 0)
    count = unknown_size() if axis is None else tensor.size(axis)
    shape = spliced(tensor, axis)
    if count.integer is not None and count.integer <= _MAX_PARTS:
        return Sequence.of(_part(call, tensor, shape) for _ in range(count.integer))
    return Sequence.repeating(_part(call, tensor, shape), count)


def _sections(total: Number, given: Value | None) -> list[Number]:
    """The parts' sizes, given a number of parts or a list of cut points. Empty if unknown."""
    if type(given) is Number and total.integer and 0 < (count := given.integer or 0) <= _MAX_PARTS:
        return [total // given + (at < total.integer % count) for at in range(count)]
    cuts = (NONE, *(items_of(given) or ()), NONE)
    if not 2 < len(cuts) <= _MAX_PARTS:
        return []
    return [slice_length(Slice(start, stop, NONE), total) for start, stop in pairwise(cuts)]


@on_tensor(*in_torch("tensor_split"), signature="sections, dim")
@on_tensor("numpy.split", "numpy.array_split", signature="sections, axis")
def split_evenly(call: Call, tensor: Tensor) -> Value:
    axis, given = axis_of(call, tensor, dim_name(call), 0), call.value("sections")
    count = (
        given.length + 1 if type(given) is Sequence else given if type(given) is Number else None
    )
    size = exact_quotient(tensor.size(axis), given) if axis and type(given) is Number else None

    if axis is not None and tensor.rank and (sizes := _sections(tensor.size(axis), given)):
        shapes = (spliced(tensor, axis, length) for length in sizes)
        return Sequence.of(
            view(call, tensor, shape, values=in_part(tensor.values)) for shape in shapes
        )

    def part() -> Tensor:
        shape = spliced(tensor, axis, size or unknown_size())
        return view(call, tensor, shape, values=in_part(tensor.values))

    if count is None or count.integer is None or count.integer > _MAX_PARTS:
        return Sequence.repeating(part(), count)
    return Sequence.of(part() for _ in range(count.integer))


@on_tensor(*in_torch("narrow"), signature="dim, start, length")
def narrow(call: Call, tensor: Tensor) -> Value:
    axis, length = axis_of(call, tensor, "dim"), size_of(call.value("length"))
    start = size_of(call.value("start"))
    if axis is not None and tensor.rank != 0 and start.low >= 0:
        message, end = "the part would end at {}, but the size is {}", start + length
        require(
            call,
            INVALID,
            end,
            tensor.size(axis),
            "length",
            "input",
            holds=at_most,
            dim=axis,
            message=message,
        )
    return view(call, tensor, spliced(tensor, axis, length), values=in_part(tensor.values))

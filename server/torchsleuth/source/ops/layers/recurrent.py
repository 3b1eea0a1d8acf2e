"""Recurrent layers, and the padding and packing of the sequences that they read."""

from __future__ import annotations

from functools import partial

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import (
    host,
    items_of,
    keep_defaults,
    parameter,
    size_of,
)
from torchsleuth.source.ops.common.dtypes import chosen, common_dtype
from torchsleuth.source.ops.common.layout import rearranged
from torchsleuth.source.ops.common.ranges import SIGNED_UNIT, as_elements, filled
from torchsleuth.source.ops.common.registering import WRONG_TYPE
from torchsleuth.source.ops.common.results import alike, combined, report_devices
from torchsleuth.source.ops.common.sizes import INVALID, require, require_rank, spliced
from torchsleuth.source.ops.layers.parameters import MISMATCH, add_parameter
from torchsleuth.source.ops.tensors.joining import gathered, members
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    NO_GRAD,
    NONE,
    Number,
    Range,
    Sequence,
    Shape,
    Symbol,
    Tensor,
    Unknown,
    Value,
    as_tensor,
    at_most,
    maximum,
    unknown_size,
)

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_PACKED_FIELDS = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")
_MAX_LAYERS = 8
_UTILITIES = "torch.nn.utils.rnn."


def _directions(call: Call) -> Number:
    both = call.number("bidirectional", False)
    if both is None or both.constant is None:
        return Number.unknown(low=1, high=2)
    return Number(2 if both.constant else 1, both.origins)


def _output_size(call: Call) -> Number:
    projected = size_of(call.number("proj_size", 0))
    return size_of(call.value("hidden_size")) if projected.constant == 0 else projected


def _build(gates: int, is_cell: bool, call: Call) -> Value:
    rows, output = gates * size_of(call.value("hidden_size")), _output_size(call)
    if not is_cell:
        keep_defaults(call, num_layers=1, batch_first=False, bidirectional=False)
    layers = min(call.integer("num_layers", 1) or 1, _MAX_LAYERS)
    directions = ("", "_reverse")[: _directions(call).integer or 1]
    for layer in range(layers):
        inputs = output * _directions(call) if layer else size_of(call.value("input_size"))
        for suffix in ("",) if is_cell else (f"_l{layer}{way}" for way in directions):
            add_parameter(call, f"weight_ih{suffix}", rows, inputs)
            add_parameter(call, f"weight_hh{suffix}", rows, output)
            if call.flag("bias", True):
                add_parameter(call, f"bias_ih{suffix}", rows)
                add_parameter(call, f"bias_hh{suffix}", rows)
    return NONE


def _given_states(call: Call, has_memory: bool) -> list[Tensor]:
    state = call.value("hx")
    if state is None:
        return []
    items = items_of(state) if has_memory else (state,)
    return [
        as_tensor(call.heap.current(item)) or Tensor(presumed=True)
        for item in items or (Unknown(),)
    ]


def _require_state(call: Call, state: Tensor, wanted: Shape) -> None:
    if wanted.open or not require_rank(call, MISMATCH, "hx", state, len(wanted.dims)):
        return
    all(
        require(call, MISMATCH, state.size(axis), size, "hx", "input", variant="hidden", dim=axis)
        for axis, size in enumerate(wanted.dims, -len(wanted.dims))
    )


def _recur(word: str, is_cell: bool, call: Call) -> Value:
    given = call.value("input")
    packed = given if type(given) is Sequence and given.fields == _PACKED_FIELDS else None
    tensor = as_tensor(packed.items[0] if packed else call.heap.current(given or Unknown()))
    if tensor is None:
        return Unknown()
    weight = parameter(call, "weight_ih" if is_cell else "weight_ih_l0")
    if "weight_ih_l0" in call.operands or "weight_ih" in call.operands:
        call.operands["weight"] = call.operands["weight_ih" if is_cell else "weight_ih_l0"]
    fits = require_rank(
        call, MISMATCH, "input", tensor, *((1, 2) if is_cell else (2, 3))
    ) and require(
        call,
        MISMATCH,
        tensor.size(-1),
        weight.size(-1),
        "input",
        "weight",
        variant="features",
        dim=-1,
    )
    leading = _leading(call, tensor if fits else None, packed, is_cell)
    widths = [_output_size(call), size_of(call.value("hidden_size"))][: 1 + (word == "LSTM")]
    shapes = [Shape((*leading.dims, width), leading.open) for width in widths]
    states = _given_states(call, word == "LSTM")
    if word != "LSTM" and type(pair := call.value("hx")) is Sequence:
        call.conflict(WRONG_TYPE, "the state must be one tensor", "hx", found=pair)
    if word == "LSTM" and type(lone := call.value("hx")) is Tensor and lone.rank:
        # With packed or unbatched input, torch also accepts one tensor of two rows as the pair.
        is_split = tensor.rank != 3 - is_cell and lone.size(0).constant in (None, 2)
        if not lone.presumed and not is_split:
            call.conflict(WRONG_TYPE, "the state must be a pair: hidden and cell", "hx", found=lone)
    for state, shape in zip(states, shapes, strict=False):
        _require_state(call, state, shape)
    operands = {"input": tensor, "weight": weight} | dict(
        zip(("hx", "hx[1]"), states, strict=False)
    )
    dtype = common_dtype(call, ("input", "weight"), tensor, weight)
    is_bounded = call.text("nonlinearity", "tanh") == "tanh" and not call.given("proj_size")
    values = SIGNED_UNIT if is_bounded and not (word == "GRU" and states) else ANY_RANGE
    hidden = combined(call, operands, shapes[0], dtype, values).updated(presumed=False)
    call.save(weight)
    if is_cell and weight.grad.requires and not call.autocast:  # Autocast saves copies.
        call.save(tensor, *states)
    final: Value = hidden
    if word == "LSTM":
        final = Sequence.of((hidden, hidden.derive(shape=shapes[1], values=ANY_RANGE)))
    if is_cell:
        return final
    width = widths[0] * _directions(call)
    steps: Value = hidden.derive(
        shape=spliced(tensor, -1, width) if fits else Shape((width,), True)
    )
    if fits and tensor.rank == 3 and call.flag("batch_first", False) and packed is None:
        # The layer works time-major, and hands back a transposed view.
        batch, length = tensor.shape.dims[:2]
        computed = hidden.derive(shape=Shape((length, batch, width)), contiguous=True)
        shape, contiguous = rearranged(call, computed, (batch, length, width), (1, 0, 2))
        steps = computed.updated(shape=shape, contiguous=contiguous)
    elif packed is not None:
        steps = Sequence.of((steps, *packed.items[1:]), fields=_PACKED_FIELDS)
    elif tensor.presumed and not tensor.shape.dims:
        # An unknown input may be a `PackedSequence`, and then so is the output.
        steps = hidden.derive(shape=Shape((width,), True), presumed=True)
    return Sequence.of((steps, final))


def _leading(call: Call, tensor: Tensor | None, packed: Sequence | None, is_cell: bool) -> Shape:
    """The dimensions of a state before its width."""
    if tensor is None or tensor.shape.open:
        return ANY_SHAPE
    if is_cell:
        return Shape(tensor.shape.dims[:-1])
    layers = size_of(call.number("num_layers", 1)) * _directions(call)
    if packed is not None:
        order = as_tensor(packed.items[2])
        return Shape((layers, order.size(0) if order else unknown_size()))
    if tensor.rank == 2:
        return Shape((layers,))
    first = call.flag("batch_first", False)
    return Shape((layers, unknown_size() if first is None else tensor.size(0 if first else 1)))


_SETTINGS = "bias, batch_first, dropout, bidirectional"
for _word, _gates in _GATES.items():
    _extra = "nonlinearity, " if _word == "RNN" else ""
    _signature = f"input_size, hidden_size, num_layers, {_extra}{_SETTINGS}, proj_size"
    operation(f"torch.nn.{_word}.__init__", signature=_signature)(partial(_build, _gates, False))
    operation(f"torch.nn.{_word}.forward", signature="input, hx")(partial(_recur, _word, False))
    _signature = "input_size, hidden_size, bias, nonlinearity"
    operation(f"torch.nn.{_word}Cell.__init__", signature=_signature)(partial(_build, _gates, True))
    operation(f"torch.nn.{_word}Cell.forward", signature="input, hx")(partial(_recur, _word, True))
    operation(f"torch.nn.{_word}.flatten_parameters")(lambda call: NONE)


def _batched(call: Call, count: Number, length: Number, rest: Shape) -> Shape:
    first = call.flag("batch_first", False)
    if rest.open or first is None:
        return Shape(rest.dims, True)
    return Shape((*((count, length) if first else (length, count)), *rest.dims))


def _with_padding(call: Call, tensor: Tensor) -> Range:
    return as_elements(
        tensor.values.union(filled(call, call.number("padding_value", 0))), tensor.dtype
    )


@operation(_UTILITIES + "pad_sequence", signature="sequences, batch_first, padding_value")
def pad_sequence(call: Call) -> Value:
    given, tensors = members(call, "sequences")
    if not tensors:
        return Unknown()
    lead = tensors[0]
    lengths = [tensor.size(0) for tensor in tensors]
    longest = lengths[0]
    for length in lengths[1:]:
        longest = maximum(longest, length)
    is_ragged = longest.constant is None or not all(length.same(longest) for length in lengths)
    if longest.constant is None:
        # The longest length in a batch has the same bounds as each length, but need not reach
        # either.
        symbol = Symbol(hash((longest.key, 5)), "", *longest.bounds)
        longest = Number.of(symbol, "int", call.origins(*lengths))
    rest = ANY_SHAPE if not lead.rank else Shape(lead.shape.dims[1:])
    made = gathered(call, tensors, _batched(call, given.length, longest, rest))
    made = made.updated(dtype=lead.dtype, contiguous=True)
    return made.updated(values=_with_padding(call, made)) if is_ragged else made


@operation(
    _UTILITIES + "pack_padded_sequence", signature="input, lengths, batch_first, enforce_sorted"
)
def pack(call: Call) -> Value:
    tensor, lengths = call.tensor("input"), call.tensor("lengths")
    first = call.flag("batch_first", False)
    if tensor is None:
        return Unknown()
    if lengths is not None and lengths.device is not None and lengths.device.differs(host(call)):
        report_devices(call, ("lengths", "input"), lengths.device, host(call))
    dims = tensor.shape.dims
    shape = Shape(dims[-1:], True) if tensor.shape.open else Shape((unknown_size(), *dims[2:]))
    count = unknown_size() if first is None else tensor.size(0 if first else 1)
    given = call.value("lengths")
    many = given.length if type(given) is Sequence else lengths.size(-1) if lengths else None
    if many is not None and first is not None and call.flag("enforce_sorted", True) is False:
        # torch accepts too few lengths by dropping rows. It rejects too many only when it sorts.
        names, message = ("lengths", "input"), "there are {} lengths for {} sequences"
        require(call, INVALID, many, count, *names, holds=at_most, message=message)
    # `sorted_indices` carries the batch size. It is only presumed, as it is None for sorted input.
    order = Tensor(Shape((count,)), grad=NO_GRAD, presumed=True)
    data = alike(call, tensor, shape, tensor.values.without_marks())
    return Sequence.of((data, Unknown(), order, Unknown()), fields=_PACKED_FIELDS)


@operation(_UTILITIES + "pack_sequence", signature="sequences, enforce_sorted")
def pack_list(call: Call) -> Value:
    given, tensors = members(call, "sequences")
    if not tensors or not tensors[0].rank:
        return Unknown()
    data = gathered(call, tensors, Shape((unknown_size(), *tensors[0].shape.dims[1:])))
    order = Tensor(Shape((given.length,)), grad=NO_GRAD, presumed=True)
    return Sequence.of((data, Unknown(), order, Unknown()), fields=_PACKED_FIELDS)


@operation(
    _UTILITIES + "pad_packed_sequence",
    signature="sequence, batch_first, padding_value, total_length",
)
def unpack(call: Call) -> Value:
    given = call.value("sequence")
    items = items_of(given)
    is_packed = items is not None and len(items) == len(_PACKED_FIELDS)
    data = as_tensor(items[0] if items and is_packed else given)
    order = as_tensor(items[2]) if items and is_packed else None
    if data is None:
        return Unknown()
    count = order.size(0) if order else unknown_size()
    rest = Shape(data.shape.dims[1:]) if data.rank else Shape(data.shape.dims[-1:], True)
    shape = _batched(call, count, size_of(call.value("total_length")), rest)
    lengths = Tensor(Shape((count,)), chosen(call, "int64"), host(call), Range(1), NO_GRAD)
    return Sequence.of((alike(call, data, shape, _with_padding(call, data)), lengths))

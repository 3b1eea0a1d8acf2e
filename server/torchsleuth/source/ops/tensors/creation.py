"""Tensors and arrays made from sizes, numbers and Python data."""

from __future__ import annotations

import math
from functools import partial

from torchsleuth.source.arrays import is_array
from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import items_of, shape_of, size_of, spread_argument
from torchsleuth.source.ops.common.dtypes import (
    TENSOR_TYPES,
    chosen,
    default_float,
    dtype_argument,
    is_whole,
)
from torchsleuth.source.ops.common.literals import read_literal, unboxed
from torchsleuth.source.ops.common.ranges import UNIT, as_elements, bounded, counted, filled
from torchsleuth.source.ops.common.registering import on_tensor
from torchsleuth.source.ops.common.results import created, library_of, result, view
from torchsleuth.source.ops.common.sizes import INVALID
from torchsleuth.source.ops.tensors.conversion import converted, require_convertible
from torchsleuth.source.values import (
    ANY_GRAD,
    ANY_RANGE,
    ANY_SHAPE,
    ONE,
    ZERO,
    Device,
    DType,
    Number,
    Range,
    Sequence,
    Shape,
    Tensor,
    Union,
    Unknown,
    Value,
    cases,
    less,
    maximum,
    unknown_size,
)

_MAX_SOURCES = 4
_WINDOWS = ("hamming", "blackman", "bartlett", "kaiser")
_AS_ARRAY = ("numpy.asarray", "numpy.ascontiguousarray", "numpy.asanyarray")


def _constant(call: Call, fill: int | None) -> Range:
    return ANY_RANGE if fill is None else filled(call, Number(fill))


def _of_size(fill: int | None, call: Call) -> Value:
    dtype = dtype_argument(call, default_float(library_of(call)))
    size = call.value("shape") if library_of(call) == "numpy" else _sizes(call)
    return created(call, shape_of(size), dtype, _constant(call, fill))


def _sizes(call: Call) -> Value | None:
    return spread_argument(call, "sizes", "size")


def made_like(call: Call, tensor: Tensor, values: Range) -> Tensor:
    """The result of a `_like` function, which takes all but the values from its input."""
    dtype = dtype_argument(call, tensor.dtype)
    if dtype is None and any(mark.kind == "float" for mark in values.marks):
        values = values.union(as_elements(values, DType("int64")).without_marks())
    shape = Shape(*tensor.shape) if "shape" not in call.operands else ANY_SHAPE
    made = created(call, shape, dtype, as_elements(values, dtype), tensor)
    return made.updated(contiguous=tensor.contiguous or None, origins=call.origins(tensor))


def _like(fill: int | None, call: Call, tensor: Tensor) -> Value:
    return made_like(call, tensor, _constant(call, fill))


def _new(fill: int | None, call: Call, tensor: Tensor) -> Value:
    dtype = dtype_argument(call, tensor.dtype)
    return created(call, shape_of(_sizes(call)), dtype, _constant(call, fill), tensor)


for _word, _fill in (("zeros", 0), ("ones", 1), ("empty", None)):
    operation(f"torch.{_word}", signature="*sizes")(partial(_of_size, _fill))
    operation(f"numpy.{_word}", signature="shape, dtype, order")(partial(_of_size, _fill))
    on_tensor(f"torch.{_word}_like")(partial(_like, _fill))
    on_tensor(f"numpy.{_word}_like", signature="dtype")(partial(_like, _fill))
    on_tensor(f"Tensor.new_{_word}", signature="*sizes")(partial(_new, _fill))


@operation("torch.full", signature="size, fill_value")
@operation("numpy.full", signature="shape, fill_value, dtype")
@operation("Tensor.new_full", signature="input, size, fill_value")
def full(call: Call) -> Value:
    like = call.tensor("input") if "input" in call.operands else None
    fill = read_literal(call, call.value("fill_value"))
    inferred = fill.dtype if type(call.value("fill_value")) is Number else None
    dtype = dtype_argument(call, like.dtype if like else inferred)
    shape = shape_of(call.value("shape" if library_of(call) == "numpy" else "size"))
    return created(call, shape, dtype, as_elements(fill.values, dtype), like)


@on_tensor("torch.full_like", signature="fill_value")
@on_tensor("numpy.full_like", signature="fill_value, dtype")
def full_like(call: Call, tensor: Tensor) -> Value:
    return made_like(call, tensor, filled(call, call.number("fill_value")))


@operation("torch.eye", signature="n, m")
@operation("numpy.eye", "numpy.identity", signature="n, m, k, dtype, *, M")
def eye(call: Call) -> Value:
    if call.name == "numpy.identity" and "m" in call.operands:
        return Unknown()
    rows = size_of(call.value("n"))
    columns = call.value("m") or call.value("M")
    dtype = dtype_argument(call, default_float(library_of(call)))
    return created(call, Shape((rows, size_of(columns) if columns else rows)), dtype, UNIT)


@operation("torch.arange", signature="start, end, step")
@operation("numpy.arange", signature="start, stop, step, dtype")
def arange(call: Call) -> Value:
    last = "stop" if library_of(call) == "numpy" else "end"
    start, stop = call.number("start", 0), call.number(last)
    if last not in call.operands:
        start, stop = ZERO, start
    step = call.number("step", 1)
    if start is None or stop is None or step is None:
        return created(call, Shape((unknown_size(),)), dtype_argument(call, None))
    kinds = {start.kind, stop.kind, step.kind}
    inferred = None if None in kinds else "int64"
    dtype = dtype_argument(call, default_float(library_of(call)) if "float" in kinds else inferred)
    if library_of(call) == "torch" and step.low > 0 and less(stop, start):
        message = f"it cannot count up from {start} to {stop}"
        call.conflict(INVALID, message, last, "start", found=stop, expected=start)
    values = bounded(min(start.low, stop.low), max(start.high, stop.high))
    length = unknown_size()
    if "float" not in kinds and step.constant == 1:
        length = stop - start
        # If the range is empty on some iteration of a loop, its ends cannot be marked as present.
        empties = any(case.high <= 0 for (case,) in cases((length,), varying_only=True))
        length = maximum(length, ZERO) if -math.inf < length.low < 0 else length
        values = counted(call, start, stop - ONE, Range) if length.high > 0 else ANY_RANGE
        values = values.without_marks() if empties and start.constant is None else values
    elif "float" not in kinds and step.low > 0:
        length = maximum((stop - start + step - 1) // step, ZERO)
    elif start.constant is not None and stop.constant is not None and step.constant:
        steps = (stop.constant - start.constant) / step.constant
        length = Number(max(math.ceil(steps), 0)) if math.isfinite(steps) else length
    return created(call, Shape((length,)), dtype, as_elements(values, dtype))


@operation("torch.linspace", signature="start, end, steps")
@operation("torch.logspace", signature="start, end, steps, base")
@operation("numpy.logspace", signature="start, stop, num, endpoint, base, dtype")
@operation("numpy.linspace", signature="start, stop, num, endpoint, retstep, dtype")
def linspace(call: Call) -> Value:
    is_numpy = library_of(call) == "numpy"
    ends = call.value("start"), call.value("stop" if is_numpy else "end")
    if is_numpy and (call.given("retstep") or any(type(end) is not Number for end in ends)):
        return Unknown()
    count = call.number("num", 50) if is_numpy else call.number("steps")
    dtype = dtype_argument(call, default_float(library_of(call)))
    values = ANY_RANGE
    if type(ends[0]) is Number and type(ends[1]) is Number and "logspace" not in call.name:
        values = bounded(min(ends[0].low, ends[1].low), max(ends[0].high, ends[1].high))
    return created(call, Shape((size_of(count),)), dtype, ANY_RANGE if is_whole(dtype) else values)


@operation("torch.hann_window", signature="window_length")
@operation(*(f"torch.{name}_window" for name in _WINDOWS), signature="window_length")
@operation(*(f"numpy.{name}" for name in (*_WINDOWS, "hanning")), signature="window_length, beta")
def window(call: Call) -> Value:
    shape = Shape((size_of(call.value("window_length")),))
    return created(call, shape, dtype_argument(call, default_float(library_of(call))))


def _from_data(call: Call, data: Value | None, dtype: DType | None, like: Tensor | None) -> Tensor:
    literal = read_literal(call, data)
    dtype = dtype_argument(call, dtype or literal.dtype)
    made = created(call, literal.shape, dtype, as_elements(literal.values, dtype), like)
    if type(data) is Tensor:
        grad = made.grad if made.grad.requires is not False else call.cut(data)
        return made.updated(grad=grad, contiguous=None, origins=call.origins(data))
    tensors = [item for item in _elements(data) if type(item) is Tensor]
    if tensors and made.grad.requires is False and made.library == "torch":
        made.grad = call.cut(*tensors)
    made.origins = call.origins(*_leaves(data)[:_MAX_SOURCES])
    return made


def _leaves(data: Value | None, depth: int = 3) -> list[Value]:
    if type(data) is not Sequence or not depth:
        return [data] if data else []
    return [leaf for item in data.elements[-_MAX_SOURCES:] for leaf in _leaves(item, depth - 1)]


def _elements(data: Value | None) -> tuple[Value, ...]:
    return data.elements if type(data) is Sequence else ()


@operation("torch.tensor", signature="input")
@operation("torch.as_tensor", "torch.asarray", signature="input, dtype, device")
def tensor_of(call: Call) -> Value:
    data = call.value("input" if "input" in call.operands else "data")
    source = call.tensor("input") if type(data) in (Tensor, Unknown) else None
    if source is None or source.library == "numpy":
        made = _from_data(call, source or data, None, None)
        may_share = source is not None and call.name != "torch.tensor"
        return (
            made.updated(storage=source.storage, epoch=source.epoch)
            if source and may_share
            else made
        )
    if call.name == "torch.tensor":
        return _from_data(call, source, None, source)
    device = call.device(call.value("device")) if call.given("device") else source.device
    return converted(call, source, dtype_argument(call, source.dtype), device)


@on_tensor("Tensor.new_tensor", signature="data")
def new_tensor(call: Call, tensor: Tensor) -> Value:
    made = _from_data(call, call.value("data"), tensor.dtype, tensor)
    return made if tensor.dtype or call.given("dtype") else made.updated(dtype=None)


@operation("numpy.array", signature="input, dtype, *, copy, order, ndmin")
@operation(*_AS_ARRAY, signature="input, dtype, order")
def array_of(call: Call) -> Value:
    data = call.value("input")
    for item in (data, *_elements(data)):
        if type(item) is Tensor and item.library == "torch":
            require_convertible(call, item)
    if type(data) is Tensor and data.library == "numpy" and call.name != "numpy.array":
        made = converted(call, data, dtype_argument(call, data.dtype), data.device)
    else:
        made = _from_data(call, data, None, None)
    if call.name == "numpy.ascontiguousarray" and made.rank == 0:
        return made.derive(shape=Shape((ONE,)))
    return made.updated(shape=ANY_SHAPE) if "ndmin" in call.operands else made


@operation("numpy.loadtxt", "numpy.genfromtxt", signature="fname, dtype, **")
def read_table(call: Call) -> Value:
    if call.given("names") or ("dtype" in call.operands and not call.given("dtype")):
        return Unknown()
    return created(call, ANY_SHAPE, dtype_argument(call, "float64"))


def _legacy(call: Call, dtype: DType | None, device: Device | None) -> Value:
    """Models the legacy constructors, such as `FloatTensor`, which take either sizes or data."""
    arguments = items_of(call.value("sizes") or Sequence.of(()))
    if "size" in call.operands:
        made = created(call, shape_of(call.value("size")), dtype)
    elif arguments is None or call.open or call.operands.keys() - {"input", "sizes", "device"}:
        made = created(call, ANY_SHAPE, dtype)
    elif len(arguments) != 1 or type(arguments[0]) is Number or _is_numpy_size(arguments[0]):
        sizes = (size_of(unboxed(call, argument)) for argument in arguments)
        made = created(call, Shape(tuple(sizes) or (ZERO,)), dtype)
    elif (
        type(arguments[0]) is Tensor and is_array(arguments[0]) and arguments[0].rank == 0
    ) or type(arguments[0]) is Union:
        made = created(call, ANY_SHAPE, dtype)
    elif type(arguments[0]) is Sequence and arguments[0].kind == "size":
        made = created(call, shape_of(arguments[0]), dtype)
    elif type(arguments[0]) is Tensor and arguments[0].library == "torch":
        # Given a tensor, the constructor returns an alias that stays in the autograd graph.
        source = arguments[0]
        return Unknown() if source.presumed else view(call, source, Shape(*source.shape))
    else:
        made = _from_data(call, arguments[0], dtype, None)
        if type(arguments[0]) is Sequence and arguments[0].kind == "tuple":
            # The tuple may really be a joined or sliced `torch.Size`, which gives sizes, not data.
            made = made.updated(shape=ANY_SHAPE, values=ANY_RANGE)
    return made.updated(dtype=dtype, device=made.device if call.given("device") else device)


def _is_numpy_size(value: Value) -> bool:
    return type(value) is Tensor and is_array(value) and value.rank == 0 and is_whole(value.dtype)


def _typed(dtype: str, device: str, call: Call) -> Value:
    return _legacy(call, chosen(call, dtype), Device(device, None, (call.origin,)))


operation("torch.Tensor", signature="*sizes")(partial(_typed, "float32", "cpu"))
for _word, _dtype in TENSOR_TYPES.items():
    operation(f"torch.{_word}", signature="*sizes")(partial(_typed, _dtype, "cpu"))
    operation(f"torch.cuda.{_word}", signature="*sizes")(partial(_typed, _dtype, "cuda"))


@on_tensor("Tensor.new", signature="*sizes")
def new(call: Call, tensor: Tensor) -> Value:
    return Unknown() if tensor.presumed else _legacy(call, tensor.dtype, tensor.device)


@on_tensor("torch.autograd.Variable", signature="requires_grad")
def variable(call: Call, tensor: Tensor) -> Value:
    grad = created(call, ANY_SHAPE, None).grad
    if grad.requires is False:
        return tensor.derive(grad=call.cut(tensor), origins=call.origins(tensor), presumed=False)
    return tensor.derive(grad=grad, values=ANY_RANGE, origins=call.origins(tensor), presumed=False)


@operation("torch.sparse_coo_tensor", signature="indices, values, size")
@operation("torch.sparse.FloatTensor", signature="indices, values, size")
def sparse(call: Call) -> Value:
    values = call.tensor("values")
    if values is None or values.presumed or "requires_grad" in call.operands:
        return Unknown()
    dtype = dtype_argument(call, values.dtype)
    made = result(call, (values,), shape_of(call.value("size")), dtype)
    return made.updated(device=None, grad=ANY_GRAD if made.grad.requires else made.grad)

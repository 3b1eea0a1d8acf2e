"""Tracks the elements of small tensors, which often hold sizes, paddings and offsets.

Elements are computed lazily, when something such as `tolist` or a mask needs them.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

from torchsleuth.source.trace import Operation
from torchsleuth.source.values import (
    Listed,
    Number,
    Range,
    Sequence,
    Slice,
    Tensor,
    Value,
    is_none,
    maximum,
    merge_origins,
    minimum,
)

MAX_ELEMENTS = 64
_MAX_DEPTH = 24

Numbers = tuple[Number, ...]
Rule = Callable[[Operation, Tensor], Iterable[Number]]
RULES: dict[str, Rule] = {}


class _UnknownError(Exception):
    """Some element cannot be worked out."""


def follow(call: Operation, made: Tensor) -> None:
    """Notes how to get the elements of a new result, if those of all its operands are known."""
    count, depth = _count(made), 0
    if count is None or type(made.values) not in (Range, Listed):
        return
    if call.written and call.name != "operator.setitem":
        return
    for operand in call.operands.values():
        value = operand.value
        for part in value.elements if type(value) is Sequence else (value,):
            if type(part) is Tensor and not _is_empty(part):
                is_itself = part.identity == made.identity and not call.written
                if is_itself or (listed := part.listing) is None:
                    return
                depth = max(depth, listed.depth + 1)
    if depth < _MAX_DEPTH and not made.presumed and made.grad.requires is False:
        made.values = Listed.of_tensor(
            made.values, (made.identity, made.epoch), depth, partial(_elements, call, made, count)
        )


def _is_empty(tensor: Tensor) -> bool:
    return tensor.rank == 1 and tensor.shape.dims[0].constant == 0


def _count(tensor: Tensor) -> int | None:
    sizes = [size.integer or 0 for size in tensor.shape.dims]
    count = math.prod(sizes)
    return count if 0 < count <= MAX_ELEMENTS and not tensor.shape.open else None


def _elements(call: Operation, made: Tensor, count: int) -> Numbers | None:
    try:
        found = tuple(_stored(number, made) for number in RULES[call.name](call, made))
    except (_UnknownError, ArithmeticError, ValueError, IndexError):
        return None
    return found if len(found) == count else None


def _stored(number: Number, tensor: Tensor) -> Number:
    name = tensor.dtype.name if tensor.dtype else ""
    if (
        name in ("int64", "int32")
        and number.kind == "int"
        and (name == "int64" or number.high < 2**31)
    ):
        return number
    constant = _constant(number)
    if name == "float32":
        constant = struct.unpack("f", struct.pack("f", constant))[0]
    elif name == "float64":
        constant = float(constant)
    elif name == "bool":
        constant = bool(constant)
    elif name in ("int64", "int32") and abs(constant) < 2**31:
        constant = int(constant)
    else:
        raise _UnknownError
    return Number(constant, number.origins)


def _constant(value: Value | None) -> Any:
    if type(value) is not Number or value.constant is None:
        raise _UnknownError
    return value.constant


def _flat(value: Value | None) -> Numbers:
    if type(value) is Number:
        return (value,)
    if type(value) is Sequence and value.complete:
        return tuple(number for item in value.items for number in _flat(item))
    if type(value) is Tensor and _is_empty(value):
        return ()
    if type(value) is Tensor and (elements := value.elements) is not None:
        return elements
    raise _UnknownError


def _operand(call: Operation, name: str) -> Value | None:
    """The operand's value at the time of the call, ignoring later in-place writes."""
    return call.operands[name].value if name in call.operands else None


def _input(call: Operation, *options: str) -> Numbers:
    """The input's elements. Gives up on arguments outside `options`, which may alter the result."""
    if call.operands.keys() - {"input", "dtype", "device", *options}:
        raise _UnknownError
    return _flat(_operand(call, "input"))


def _rule(*words: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        owners = ("torch", "Tensor", "numpy", "ndarray", "operator")
        RULES.update({f"{owner}.{word}": rule for owner in owners for word in words})
        return rule

    return register


@_rule("tensor", "as_tensor", "array", "asarray", "from_numpy", "numpy", "clone", "copy", "detach")
@_rule("to", "astype", "type", "type_as", "long", "int", "float", "double", "bool", "cpu", "cuda")
@_rule("view", "reshape", "flatten", "ravel", "squeeze", "unsqueeze", "expand_dims", "contiguous")
@_rule("atleast_1d")
def _same(call: Operation, made: Tensor) -> Numbers:
    return _input(call, "shape", "targets", "dim", "axis", "other", "start_dim", "end_dim")


@_rule("Tensor", "FloatTensor", "LongTensor", "IntTensor")
def _from_list(call: Operation, made: Tensor) -> Numbers:
    given = _operand(call, "sizes")
    data = given.items[0] if type(given) is Sequence and len(given.items) == 1 else None
    return _flat(data if type(data) is Sequence and data.kind == "list" else None)


@_rule("arange")
def _counting(call: Operation, made: Tensor) -> Iterable[Number]:
    has_start = "end" in call.operands or "stop" in call.operands
    start, step = (_operand(call, "start") if has_start else None), _operand(call, "step")
    first, stride = _constant(start or Number(0)), _constant(step or Number(1))
    return (Number(first + index * stride) for index in range(_count(made) or 0))


@_rule("linspace")
def _spaced(call: Operation, made: Tensor) -> Iterable[Number]:
    if "endpoint" in call.operands or not (made.dtype and "float" in made.dtype.name):
        raise _UnknownError
    first = _constant(_operand(call, "start"))
    last, count = _constant(_operand(call, "end") or _operand(call, "stop")), _count(made) or 0
    return (Number(first + (last - first) * at / max(count - 1, 1)) for at in range(count))


def _on_constants(function: Callable[..., Any]) -> Callable[..., Number]:
    def apply(*numbers: Number) -> Number:
        found = function(*map(_constant, numbers))
        if isinstance(found, complex):
            raise _UnknownError
        return Number(found, reduce(merge_origins, (number.origins for number in numbers)))

    return apply


def _each(function: Callable[..., Number], call: Operation, made: Tensor) -> Iterable[Number]:
    return map(function, _input(call))


def _pairwise(function: Callable[..., Number], call: Operation, made: Tensor) -> Iterable[Number]:
    """Applies a binary function elementwise. Only a single number is broadcast."""
    sides, count = (_input(call, "other"), _flat(_operand(call, "other"))), _count(made) or 0
    if any(len(side) not in (1, count) for side in sides):
        raise _UnknownError
    return map(function, *(side * (count // len(side)) for side in sides))


def _total(function: Callable[..., Number], call: Operation, made: Tensor) -> Numbers:
    elements = _input(call, "dim", "axis")
    return (reduce(function, elements),) if elements else ()


def _running(function: Callable[..., Number], call: Operation, made: Tensor) -> Iterable[Number]:
    return accumulate(_input(call, "dim", "axis"), function) if made.rank == 1 else ()


_BINARY: dict[str, Callable[..., Number]] = {
    "add": operator.add,
    "sub subtract": operator.sub,
    "mul multiply": operator.mul,
    "div divide true_divide": _on_constants(operator.truediv),
    "floor_divide": _on_constants(operator.floordiv),
    "remainder mod": _on_constants(operator.mod),
    "pow power": _on_constants(math.pow),
    "maximum": maximum,
    "minimum": minimum,
    **{
        word: _on_constants(getattr(operator, word))
        for word in ("eq", "ne", "lt", "le", "gt", "ge")
    },
}
_BINARY |= {
    "bitwise_and": _on_constants(operator.and_),
    "bitwise_or": _on_constants(operator.or_),
}
_UNARY: dict[str, Callable[..., Any]] = {"abs": abs, "round": round, "neg": operator.neg}
_UNARY |= {word: getattr(math, word) for word in ("floor", "ceil", "sqrt", "log", "log2", "exp")}
_TOTALS: dict[str, Callable[..., Number]] = {"sum": operator.add, "prod": operator.mul}
_TOTALS |= {"max": maximum, "min": minimum}
_TOTALS |= {"all": _on_constants(lambda a, b: a and b), "any": _on_constants(lambda a, b: a or b)}

for _words, _function in _BINARY.items():
    _rule(*_words.split())(partial(_pairwise, _function))
for _words, _function in _UNARY.items():
    _rule(_words)(partial(_each, _on_constants(_function)))
for _words, _function in _TOTALS.items():
    _rule(_words)(partial(_total, _function))
_rule("cumsum")(partial(_running, operator.add))
_rule("cumprod")(partial(_running, operator.mul))


@_rule("cat", "concatenate", "stack")
def _joined(call: Operation, made: Tensor) -> Numbers:
    axis = _operand(call, "dim") or _operand(call, "axis") or Number(0)
    return _flat(_operand(call, "tensors")) if _constant(axis) % (made.rank or 1) == 0 else ()


@_rule("t")
def _transposed(call: Operation, made: Tensor) -> Iterable[Number]:
    elements, rows = _input(call), _constant(made.size(0)) if made.rank == 2 else 1
    return (number for row in range(rows) for number in elements[row::rows])


@_rule("diff")
def _differences(call: Operation, made: Tensor) -> Iterable[Number]:
    return (later - earlier for earlier, later in pairwise(_input(call))) if made.rank == 1 else ()


@_rule("nonzero")
def _places(call: Operation, made: Tensor) -> Iterable[Number]:
    flags = _input(call, "as_tuple") if made.rank == 2 and made.size(1).constant == 1 else ()
    return (Number(place) for place, flag in enumerate(flags) if _constant(flag))


@_rule("flip")
def _mirrored(call: Operation, made: Tensor) -> Numbers:
    return _input(call, "dims", "axis")[::-1] if made.rank == 1 else ()


@_rule("getitem")
def _picked(call: Operation, made: Tensor) -> Iterable[Number]:
    tensor, index = _operand(call, "input"), _operand(call, "index")
    elements = _input(call, "index")
    if type(tensor) is not Tensor or not tensor.rank:
        raise _UnknownError
    if type(index) is Sequence and index.kind == "tuple" and tensor.rank == len(index.items) == 2:
        height, width = map(_constant, tensor.shape.dims)
        ys, xs = map(_positions, index.items, (height, width))
        return (elements[y * width + x] for y in ys for x in xs)
    width = len(elements) // _constant(tensor.size(0))
    rows = [elements[at : at + width] for at in range(0, len(elements), width)]
    if type(index) is Slice:
        rows = [rows[place] for place in _positions(index, len(rows))]
    elif type(index) is Tensor and index.dtype and index.dtype.name == "bool" and index.rank == 1:
        rows = [row for row, flag in zip(rows, _flat(index), strict=True) if _constant(flag)]
    elif type(index) is not Sequence or index.kind == "list":
        rows = [rows[_whole(place)] for place in _flat(index)]
    else:
        raise _UnknownError
    return (number for row in rows for number in row)


def _positions(index: Value, size: int) -> Iterable[int]:
    if type(index) is not Slice:
        return (range(size)[_whole(index)],)
    bounds = (index.start, index.stop, index.step)
    return range(size)[slice(*(None if is_none(bound) else _whole(bound) for bound in bounds))]


def _whole(value: Value) -> int:
    if type(constant := _constant(value)) is not int:
        raise _UnknownError
    return constant


@_rule("bitwise_not", "logical_not")
def _negated(call: Operation, made: Tensor) -> Iterable[Number]:
    is_flags = made.dtype is not None and made.dtype.name == "bool"
    return (Number(not _constant(number)) for number in _input(call)) if is_flags else ()


@_rule("zeros", "ones", "full")
def _filled(call: Operation, made: Tensor) -> Numbers:
    """Lists the elements in scripts only.

    Such tensors are made to be written into, and only a script shows all of the writes.
    """
    fill = _operand(call, "fill_value") or Number(int(call.name.endswith("ones")))
    return (fill,) * (_count(made) or 0) if type(fill) is Number and call.trace.is_script else ()


@_rule("setitem")
def _assigned(call: Operation, made: Tensor) -> Iterable[Number]:
    elements, index = list(_input(call, "index", "value")), _operand(call, "index")
    if made.rank != 1 or index is None or (type(index) is Sequence and index.kind != "list"):
        raise _UnknownError
    is_many = type(index) in (Sequence, Tensor)
    places = list(map(_whole, _flat(index)) if is_many else _positions(index, len(elements)))
    new = _flat(_operand(call, "value"))
    for place, number in zip(places, new * len(places) if len(new) == 1 else new, strict=True):
        elements[place] = number
    return elements


@_rule("eye", "tril", "triu")
def _by_diagonal(call: Operation, made: Tensor) -> Iterable[Number]:
    word, count = call.name.rpartition(".")[2], _count(made) or 0
    elements = (Number(1),) * count if word == "eye" else _input(call, "diagonal", "k")
    offset = _whole(_operand(call, "diagonal") or _operand(call, "k") or Number(0))
    height, width = _constant(made.size(-2)), _constant(made.size(-1))
    keeps = {"eye": operator.eq, "tril": operator.le, "triu": operator.ge}[word]
    return (
        number if keeps(at % width - at // width % height, offset) else Number(0)
        for at, number in enumerate(elements)
    )


@_rule("argsort")
def _order(call: Operation, made: Tensor) -> Iterable[Number]:
    keys = list(map(_constant, _input(call)))
    is_plain = made.rank == 1 and len(set(keys)) == len(keys)
    return map(Number, sorted(range(len(keys)), key=keys.__getitem__)) if is_plain else ()


@_rule("repeat", "tile", "repeat_interleave")
def _repeated(call: Operation, made: Tensor) -> Iterable[Number]:
    elements = _input(call, "sizes", "repeats", "dim", "axis")
    if (
        made.rank != 1
        or not elements
        or type(_operand(call, "repeats") or made.size(0)) is not Number
    ):
        return ()
    times = (_count(made) or 0) // len(elements)
    is_each = "repeats" in call.operands and call.name != "Tensor.repeat"
    return (number for number in elements for _ in range(times)) if is_each else elements * times


@_rule("masked_select")
def _masked(call: Operation, made: Tensor) -> Iterable[Number]:
    pairs = zip(_input(call, "mask"), _flat(_operand(call, "mask")), strict=True)
    return (number for number, flag in pairs if _constant(flag))

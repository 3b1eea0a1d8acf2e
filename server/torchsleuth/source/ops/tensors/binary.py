"""Elementwise arithmetic, comparisons and logic on two operands."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torchsleuth.source.arrays import is_array, may_be_scalar
from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common import intervals
from torchsleuth.source.ops.common.dtypes import (
    FLOATS,
    INTEGERS,
    category,
    chosen,
    default_float,
    is_named,
    is_whole,
    promote,
    require_dtype,
)
from torchsleuth.source.ops.common.layout import kept_order
from torchsleuth.source.ops.common.literals import array_like, unboxed
from torchsleuth.source.ops.common.ranges import (
    UNIT,
    Exactly,
    as_elements,
    counted,
    is_counted,
    is_counter,
    only_value,
    range_of,
    remarked,
    sole_element,
)
from torchsleuth.source.ops.common.registering import (
    WRONG_TYPE,
    forgets_output,
    in_torch,
    is_in_place,
)
from torchsleuth.source.ops.common.results import (
    combined,
    is_raw,
    overwritten,
    save_factors,
)
from torchsleuth.source.ops.common.sizes import broadcast, require_fit
from torchsleuth.source.values import (
    ANY_RANGE,
    ONE,
    ZERO,
    Activation,
    DType,
    Number,
    Range,
    Sequence,
    Tensor,
    Unknown,
    Value,
    maximum,
    minimum,
)
from torchsleuth.source.values.tensors import tensors_in

Term = Tensor | Number


class Binary(NamedTuple):
    """Describes an elementwise operation on two operands.

    `dtype` is "promoted", "float", "bool" or "bits". `saves` says what backward needs: "factors",
    "quotient", "both" or nothing. `marks` applies the operation to a marked value, when the other
    operand is a single number.
    """

    dtype: str
    saves: str = ""
    bounds: Callable[[Range, Range], Range] = lambda first, second: ANY_RANGE
    marks: Callable[[Number, Number], Number] | None = None


_TEST = Binary("bool", "", lambda first, second: UNIT)
_BITS = Binary("bits")

# Maps torch's name to the model, the name in `operator` and the name in NumPy.
_FUNCTIONS: dict[str, tuple[Binary, str, str]] = {
    "add": (Binary("promoted", "", intervals.of_sum, operator.add), "add", "add"),
    "sub": (Binary("promoted", "", intervals.of_difference, operator.sub), "sub", "subtract"),
    "mul": (Binary("promoted", "factors", intervals.of_product, operator.mul), "mul", "multiply"),
    "div": (
        Binary("float", "quotient", intervals.of_quotient, operator.truediv),
        "truediv",
        "divide",
    ),
    "true_divide": (Binary("float", "quotient", intervals.of_quotient, operator.truediv), "", ""),
    "floor_divide": (
        Binary("promoted", "", intervals.of_floored, operator.floordiv),
        "floordiv",
        "",
    ),
    "remainder": (Binary("promoted", "", intervals.of_remainder), "mod", "mod"),
    "fmod": (Binary("promoted"), "", ""),
    "pow": (Binary("promoted", "both", intervals.of_power), "pow", "power"),
    "atan2": (Binary("float", "both"), "", ""),
    "copysign": (Binary("float"), "", ""),
    "fmax": (Binary("promoted"), "", ""),
    "fmin": (Binary("promoted"), "", ""),
    "hypot": (Binary("float"), "", ""),
    "xlogy": (Binary("float"), "", ""),
    "logaddexp": (Binary("float", "both"), "", ""),
    "maximum": (Binary("promoted", "both", intervals.of_largest, maximum), "", "maximum"),
    "minimum": (Binary("promoted", "both", intervals.of_smallest, minimum), "", "minimum"),
    "eq": (_TEST, "eq", "equal"),
    "ne": (_TEST, "ne", "not_equal"),
    "lt": (_TEST, "lt", "less"),
    "le": (_TEST, "le", ""),
    "gt": (_TEST, "gt", "greater"),
    "ge": (_TEST, "ge", ""),
    "isclose": (_TEST, "", "isclose"),
    "logical_and": (_TEST, "", "logical_and"),
    "logical_or": (_TEST, "", "logical_or"),
    "logical_xor": (_TEST, "", "logical_xor"),
    "bitwise_and": (_BITS, "and_", ""),
    "bitwise_or": (_BITS, "or_", ""),
    "bitwise_xor": (_BITS, "xor", ""),
}
_ARITHMETIC = ("add", "sub", "mul", "div")
_ALLOWED = {"sub": ((*INTEGERS, *FLOATS), "float32"), "bits": (("bool", *INTEGERS), "bool")}
_WITHOUT_IN_PLACE = ("logaddexp", "maximum", "minimum", "isclose", "hypot", "xlogy", "fmax", "fmin")
_ALIASES = {"sub": "subtract", "mul": "multiply", "div": "divide", "atan2": "arctan2"}
_ALIASES |= {"ne": "not_equal", "lt": "less", "le": "less_equal"}
_ALIASES |= {"gt": "greater", "ge": "greater_equal"}


def read_term(call: Call, name: str) -> Term | None:
    """An operand that may be a number, a tensor or, for NumPy, a list."""
    value = call.value(name)
    if type(value) is Number:
        return value
    if call.name.startswith("numpy."):
        return array_like(call, value)
    if (
        call.name.startswith(("torch.", "Tensor."))
        and type(number := unboxed(call, value)) is Number
    ):
        return number
    if type(value) is Sequence:
        array = array_like(call, value)
        # An operator could be torch's or NumPy's, so the dtype that a list gets is unknown.
        return array and array.updated(dtype=None)
    return call.tensor(name)


def apply_binary(word: str, call: Call) -> Value:
    first = read_term(call, "input")
    second = read_term(call, "exponent" if "exponent" in call.operands else "other")
    if type(first) is Number and type(second) is Number and call.name.startswith("numpy."):
        first = array_like(call, first)
    named = (("input", first), ("other", second))
    tensors = {name: term for name, term in named if type(term) is Tensor}
    if len(tensors) == 2 and call.name.startswith("operator.") and word in _ARITHMETIC:
        _refuse_pair(call)
    if first is None or second is None or not tensors or forgets_output(call):
        return _unmodelled(call, first)
    libraries = [tensor.library for tensor in tensors.values() if not tensor.presumed]
    if len(set(libraries)) > 1 and is_in_place(call):
        _unmodelled(call, first)
        # `tensor += array` binds a new tensor, but `tensor += numpy_scalar` works in place.
        return Unknown()
    if libraries == ["numpy", "torch"] or "scaled" in call.operands:
        return _unmodelled(call, first)
    binary = _FUNCTIONS[word][0]
    if word == "div" and call.given("rounding_mode"):
        binary = Binary("promoted")
    target = first if type(first) is Tensor and is_in_place(call) else None
    lead, *others = tensors.values()
    shape = lead.shape
    if others and target is not None:
        require_fit(call, others[0].shape, shape, "other", "input")
    elif others:
        shape = broadcast(call, shape, others[0].shape, "input", "other")
    dtype = _dtype(word, binary, call, first, second, tensors)
    values = _values(word, binary, call, first, second, dtype)
    if (
        word in ("add", "sub")
        and type(second) is Number
        and second.kind != "float"
        and is_counter(lead)
    ):
        step = second if word == "add" else -second
        values = (
            values
            if "alpha" in call.operands
            else Exactly.at(sole_element(call, lead) + step, values)
        )
    is_plain = all(tensor.contiguous for tensor in tensors.values())
    made = combined(
        call,
        tensors,
        shape,
        dtype,
        as_elements(values, target.dtype if target else dtype),
        activation=_meaning(word, first, second),
        contiguous=is_plain or (kept_order(lead) if shape is lead.shape and not others else None),
        scalars_move=True,
    )
    if others and shape is lead.shape and kept_order(lead) is False and _spans(lead, others[0]):
        made.contiguous = False
    if word == "pow" and type(first) is Number:
        made.contiguous = None
    if target is not None:
        require_storable(call, target, None if binary.dtype == "bool" else dtype)
        return overwritten(call, target, made)
    _save(binary, call, first, second)
    return made


def _refuse_pair(call: Call) -> None:
    """Reports arithmetic between a tensor and a tuple, such as `max` or an `LSTM` returns."""
    for name, other in (("input", "other"), ("other", "input")):
        pair, tensor = call.value(name), call.value(other)
        is_torch = type(tensor) is Tensor and tensor.library == "torch" and bool(tensor.rank)
        if is_torch and type(pair) is Sequence and tensors_in(pair):
            call.conflict(WRONG_TYPE, "a tensor is needed, not a container", name, found=pair)


def _unmodelled(call: Call, first: Term | None) -> Value:
    if type(first) is Tensor and is_in_place(call):
        blank = first.derive(values=ANY_RANGE, activation=None, grad=call.track(first, Tensor()))
        return overwritten(call, first, blank)
    return Unknown()


def _spans(lead: Tensor, other: Tensor) -> bool:
    return not other.shape.open and other.library == "torch" and lead.library == "torch"


def _dtype(
    word: str, binary: Binary, call: Call, first: Term, second: Term, tensors: dict[str, Tensor]
) -> DType | None:
    if binary.dtype == "bool":
        return chosen(call, "bool")
    allowed = _ALLOWED.get(binary.dtype if binary.dtype == "bits" else word)
    if any(map(is_array, tensors.values())):
        # With an array operand NumPy does the work, so torch's dtype limits do not apply.
        allowed = None
    if allowed and not all(require_dtype(call, *operand, *allowed) for operand in tensors.items()):
        return None
    dtype = promote(call, first, second)
    if binary.dtype == "float" and is_whole(dtype):
        libraries = {tensor.library for tensor in tensors.values()}
        return chosen(call, default_float(libraries.pop())) if len(libraries) == 1 else None
    return dtype


def _values(
    word: str, binary: Binary, call: Call, first: Term, second: Term, dtype: DType | None
) -> Range:
    if "alpha" in call.operands:
        return ANY_RANGE
    left, right = range_of(first), range_of(second)
    bounds = binary.bounds(left, right)
    if is_named(dtype, "bool"):
        return UNIT
    fixed = only_value(second)
    if word == "remainder" and fixed is not None and is_whole(dtype) and fixed.low > 0:
        if is_counted(left) and left.high - left.low >= fixed.high - 1:
            return counted(call, ZERO, fixed - ONE, type(left))
        return Range(0, fixed.high - 1)
    change, origins = binary.marks, (call.origin,)
    if change is not None and fixed is not None:
        return remarked(bounds, left, lambda mark: change(mark, fixed).with_origins(origins))
    leading = only_value(first)
    if change is not None and leading is not None:
        return remarked(bounds, right, lambda mark: change(leading, mark).with_origins(origins))
    if change is not None and word in ("add", "sub") and _meet_in_all_pairs(first, second):
        ends = zip(left.marks, right.marks[:: 1 if word == "add" else -1], strict=True)
        marks = tuple(change(*pair).with_origins(origins) for pair in ends)
        return Range(bounds.low, bounds.high, marks)
    return bounds


def _meet_in_all_pairs(first: Term, second: Term) -> bool:
    """Whether both are ranges like `arange` on different dimensions, as in relative positions."""
    if type(first) is not Tensor or type(second) is not Tensor or not (first.rank and second.rank):
        return False
    sizes = zip(reversed(first.shape.dims), reversed(second.shape.dims), strict=False)
    is_outer = all(1 in (one.constant, other.constant) for one, other in sizes)
    return is_outer and is_counted(first.values) and is_counted(second.values)


def _meaning(word: str, first: Term, second: Term) -> Activation | None:
    """The result's activation: raw scores stay raw under sums, scaling and masking."""
    if word not in ("add", "sub", "mul", "div"):
        return None
    for scores, other in ((first, second), (second, first)):
        if type(scores) is not Tensor or not is_raw(scores):
            continue
        if word == "div":
            return scores.activation if scores is first and type(other) is Number else None
        is_mask = range_of(other).within(0, 1)
        if isinstance(other, Number) or is_raw(other) or is_mask or other.role == "parameter":
            return scores.activation
    return None


def require_storable(call: Call, target: Tensor, dtype: DType | None) -> None:
    have, need = category(target.dtype), category(dtype)
    if have is None or need is None or need <= have:
        return
    if target.presumed or may_be_scalar(target):
        return
    message = "the result cannot be stored in place"
    call.conflict(
        "dtype-mismatch", message, "input", found=target.dtype, expected=dtype, variant="in-place"
    )


def _save(binary: Binary, call: Call, first: Term, second: Term) -> None:
    if binary.saves == "both":
        call.save(*(term for term in (first, second) if type(term) is Tensor))
    elif binary.saves and type(first) is Tensor and type(second) is Tensor:
        save_factors(call, first, second)
        if binary.saves == "quotient":
            call.save(second)


def _augmented(word: str, call: Call) -> Value:
    """Models `x += y`, which makes a new object when `x` is a Python or NumPy scalar."""
    return Unknown() if may_be_scalar(call.value("input")) else apply_binary(word, call)


for _word, (_, _operator, _numpy_word) in _FUNCTIONS.items():
    _model = partial(apply_binary, _word)
    _operators = (f"operator.{_operator}",) if _operator else ()
    # Old torch releases accepted `add(input, scale, other)`.
    _signature = "input, other, scaled" if _word in ("add", "sub") else "input, other"
    operation(*in_torch(_word, _ALIASES.get(_word, _word)), *_operators, signature=_signature)(
        _model
    )
    if _word not in _WITHOUT_IN_PLACE:
        _is_augmented = _operator and _FUNCTIONS[_word][0] is not _TEST
        _operators = (f"operator.i{_operator.rstrip('_')}",) if _is_augmented else ()
        operation(f"Tensor.{_word}_", *_operators, signature=_signature)(partial(_augmented, _word))
    if _numpy_word:
        _signature = "input, other, " + ("rtol, atol" if _word == "isclose" else "out")
        operation(f"numpy.{_numpy_word}", signature=_signature)(_model)

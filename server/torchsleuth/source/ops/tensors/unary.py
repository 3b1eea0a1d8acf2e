"""Elementwise functions of one tensor, activations among them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torchsleuth.source.calls import MODELS, Call, operation
from torchsleuth.source.ops.common.dtypes import (
    FLOATS,
    INTEGERS,
    chosen,
    floated,
    is_named,
    is_whole,
    require_dtype,
    require_float,
)
from torchsleuth.source.ops.common.layout import kept_order
from torchsleuth.source.ops.common.ranges import (
    NON_NEGATIVE,
    NON_POSITIVE,
    SIGNED_UNIT,
    UNIT,
    as_elements,
    finite_only,
    mapped,
    remarked,
)
from torchsleuth.source.ops.common.registering import (
    FUNCTIONAL,
    in_torch,
    is_in_place,
    on_tensor,
    plain_layer,
    with_layers,
)
from torchsleuth.source.ops.common.results import is_raw, overwritten, result
from torchsleuth.source.values import ANY_RANGE, Activation, Number, Range, Tensor, Value


class Unary(NamedTuple):
    """Describes an elementwise function of one tensor.

    `dtype` is "same", "float" (integers are promoted), "needs-float" or "bool". `saves` is what
    backward needs: "input", "result" or nothing. `meaning` is the activation's kind.
    """

    dtype: str
    saves: str
    values: Range | Callable[[Range], Range] = ANY_RANGE
    meaning: str | None = None


def _absolute(values: Range) -> Range:
    return values if values.low >= 0 else Range(max(-values.high, 0), max(-values.low, values.high))


def _negated(values: Range) -> Range:
    return remarked(Range(-values.high, -values.low), values, lambda mark: -mark)


def _exponential(values: Range) -> Range:
    return UNIT if values.high <= 0 else NON_NEGATIVE


def _logarithm(values: Range) -> Range:
    return NON_POSITIVE if values.high <= 1 else NON_NEGATIVE if values.low >= 1 else ANY_RANGE


def _root(values: Range) -> Range:
    return UNIT if values.high <= 1 else NON_NEGATIVE


def _square(values: Range) -> Range:
    return UNIT if values.within(-1, 1) else NON_NEGATIVE


def _rounded(function: Callable[[float], float]) -> Callable[[Range], Range]:
    return partial(mapped, function=finite_only(function))


def _rectified(values: Range) -> Range:
    return mapped(values, lambda value: max(value, 0))


_SMOOTH = Unary("float", "input")
_WAVE = Unary("float", "input", SIGNED_UNIT)
_TEST = Unary("bool", "", UNIT)
_SOFT = Unary("needs-float", "input")
_SIGMOID = Unary("float", "result", UNIT, "sigmoid")
_TANH = Unary("float", "result", SIGNED_UNIT, "tanh")
_RELU = Unary("same", "result", _rectified, "relu")

# By torch's name: the model, and NumPy's name if it has one.
_FUNCTIONS: dict[str, tuple[Unary, str]] = {
    "abs": (Unary("same", "input", _absolute), "abs"),
    "neg": (Unary("same", "", _negated), "negative"),
    "sign": (Unary("same", "", SIGNED_UNIT), "sign"),
    "square": (Unary("same", "input", _square), "square"),
    "floor": (Unary("same", "", _rounded(math.floor)), "floor"),
    "ceil": (Unary("same", "", _rounded(math.ceil)), "ceil"),
    "trunc": (Unary("same", "", _rounded(math.trunc)), "trunc"),
    "round": (Unary("same", "", _rounded(round)), "round"),
    "frac": (Unary("same", "", SIGNED_UNIT), ""),
    "nan_to_num": (Unary("same", "input"), "nan_to_num"),
    "exp": (Unary("float", "result", _exponential), "exp"),
    "expm1": (Unary("float", "result", Range(-1)), "expm1"),
    "log": (Unary("float", "input", _logarithm), "log"),
    "log2": (Unary("float", "input", _logarithm), "log2"),
    "log10": (Unary("float", "input", _logarithm), "log10"),
    "log1p": (_SMOOTH, "log1p"),
    "sqrt": (Unary("float", "result", _root), "sqrt"),
    "rsqrt": (Unary("float", "result", NON_NEGATIVE), ""),
    "reciprocal": (Unary("float", "result"), ""),
    "sin": (_WAVE, "sin"),
    "cos": (_WAVE, "cos"),
    "tan": (Unary("float", "result"), "tan"),
    "asin": (_SMOOTH, "arcsin"),
    "acos": (_SMOOTH, "arccos"),
    "atan": (_SMOOTH, "arctan"),
    "sinh": (_SMOOTH, "sinh"),
    "cosh": (_SMOOTH, "cosh"),
    "atanh": (_SMOOTH, "arctanh"),
    "erf": (_WAVE, ""),
    "asinh": (_SMOOTH, ""),
    "acosh": (_SMOOTH, ""),
    "erfc": (_SMOOTH, ""),
    "exp2": (Unary("float", "result", _exponential), "exp2"),
    "sinc": (_WAVE, "sinc"),
    "digamma": (_SMOOTH, ""),
    "deg2rad": (Unary("float", ""), "deg2rad"),
    "rad2deg": (Unary("float", ""), ""),
    "erfinv": (_SMOOTH, ""),
    "lgamma": (_SMOOTH, ""),
    "logit": (_SMOOTH, ""),
    "sigmoid": (_SIGMOID, ""),
    "tanh": (_TANH, "tanh"),
    "relu": (_RELU, ""),
    "isnan": (_TEST, "isnan"),
    "isinf": (_TEST, "isinf"),
    "isfinite": (_TEST, "isfinite"),
    "logical_not": (_TEST, "logical_not"),
    "bitwise_not": (Unary("same", ""), "invert"),
}
_ALIASES = {
    "abs": ("operator.abs", *in_torch("absolute")),
    "neg": ("operator.neg", *in_torch("negative")),
    "bitwise_not": ("operator.invert",),
    "sigmoid": ("torch.special.expit",),
    "lgamma": ("torch.special.gammaln",),
    **{word: in_torch(f"arc{word[1:]}") for word in ("asin", "acos", "atan", "asinh", "atanh")},
    **{word: (f"torch.special.{word}",) for word in ("erf", "erfc", "erfinv", "logit", "expm1")},
}

# By the name in torch.nn.functional: the model, its layer, and the settings that both take.
_ACTIVATIONS: dict[str, tuple[Unary, str, str]] = {
    "relu": (_RELU, "ReLU", "inplace"),
    "sigmoid": (_SIGMOID, "Sigmoid", ""),
    "tanh": (_TANH, "Tanh", ""),
    "relu6": (Unary("same", "input", Range(0, 6), "relu"), "ReLU6", "inplace"),
    "leaky_relu": (_SOFT, "LeakyReLU", "negative_slope, inplace"),
    "elu": (_SOFT, "ELU", "alpha, inplace"),
    "celu": (_SOFT, "CELU", "alpha, inplace"),
    "selu": (_SOFT, "SELU", "inplace"),
    "gelu": (_SOFT, "GELU", "approximate"),
    "silu": (_SOFT, "SiLU", "inplace"),
    "mish": (_SOFT, "Mish", "inplace"),
    "hardswish": (_SOFT, "Hardswish", "inplace"),
    "hardsigmoid": (Unary("needs-float", "input", UNIT), "Hardsigmoid", "inplace"),
    "hardtanh": (Unary("same", "input"), "Hardtanh", "min_val, max_val, inplace"),
    "softplus": (Unary("needs-float", "input", NON_NEGATIVE), "Softplus", "beta, threshold"),
    "softsign": (Unary("float", "input", SIGNED_UNIT), "Softsign", ""),
    "softshrink": (_SOFT, "Softshrink", "lambd"),
    "hardshrink": (_SOFT, "Hardshrink", "lambd"),
    "tanhshrink": (Unary("float", ""), "Tanhshrink", ""),
    "logsigmoid": (Unary("needs-float", "input", NON_POSITIVE), "LogSigmoid", ""),
    "rrelu": (Unary("needs-float", ""), "RReLU", "lower, upper"),
    "threshold": (Unary("same", "input"), "Threshold", "threshold, value, inplace"),
}
_FOLDED: dict[str, Callable[[float], float]] = {
    "abs": abs,
    "sqrt": math.sqrt,
    "floor": lambda value: float(math.floor(value)),
    "ceil": lambda value: float(math.ceil(value)),
    "log2": math.log2,
    "log": math.log,
    "log10": math.log10,
    "round": lambda value: value if isinstance(value, int) else float(round(value)),
}


def _apply(unary: Unary, call: Call, tensor: Tensor) -> Value:
    dtype = tensor.dtype
    if unary.dtype == "float":
        dtype = floated(call, dtype, tensor.library)
    elif unary.dtype == "bool":
        dtype = chosen(call, "bool")
    elif not _accepts(unary, call, tensor):
        dtype = None
    values = unary.values if isinstance(unary.values, Range) else unary.values(tensor.values)
    if "decimals" in call.operands:
        values = ANY_RANGE
    made = result(
        call,
        (tensor,),
        tensor.shape,
        dtype,
        as_elements(values, dtype),
        activation=_meaning(unary, call, tensor),
        contiguous=kept_order(tensor)
        if unary.dtype != "needs-float"
        else tensor.contiguous or None,
    )
    in_place = is_in_place(call)
    if in_place:
        if is_whole(tensor.dtype) and unary.dtype == "float" and not tensor.presumed:
            message = "the result cannot be stored in place"
            call.conflict(
                "dtype-mismatch",
                message,
                "input",
                found=tensor.dtype,
                expected=dtype,
                variant="in-place",
            )
        made = overwritten(call, tensor, made)
    if unary.saves == "result":
        call.save(made)
    elif unary.saves == "input" and not in_place and call.flag("inplace", False) is False:
        call.save(tensor)
    return made


def _accepts(unary: Unary, call: Call, tensor: Tensor) -> bool:
    if unary.dtype == "needs-float":
        return require_float(call, "input", tensor)
    name = call.operation.name
    if name == "torch.bitwise_not":
        return require_dtype(call, "input", tensor, ("bool", *INTEGERS), "bool")
    if name == "torch.neg":
        return require_dtype(call, "input", tensor, (*FLOATS, *INTEGERS), "float32")
    return not is_named(tensor.dtype, "bool")


def _meaning(unary: Unary, call: Call, tensor: Tensor) -> Activation | None:
    if unary.meaning == "relu" and tensor.values.high <= 1:
        return None
    if unary.meaning is not None:
        return Activation(unary.meaning, call.origin)
    return tensor.activation if call.operation.name == "torch.neg" and is_raw(tensor) else None


def _of_number_or_array(word: str, of_array: Callable[[Call], Value], call: Call) -> Value:
    """Models a NumPy function that may be given a plain number, as for a size or a scale."""
    number = call.value("input")
    if type(number) is not Number:
        return of_array(call)
    origins = call.origins(number)
    is_plain = word in _FOLDED and len(call.operands) == 1
    least = 0 if word.startswith(("log", "sqrt")) else -math.inf
    if is_plain and number.constant is not None and least < number.constant < math.inf:
        return Number(_FOLDED[word](number.constant), origins)
    return Number.unknown(kind=None, origins=origins)


for _word, (_unary, _numpy_word) in _FUNCTIONS.items():
    _model = partial(_apply, _unary)
    on_tensor(*in_torch(_word), *_ALIASES.get(_word, ()))(_model)
    if _unary.dtype != "bool":
        on_tensor(f"Tensor.{_word}_")(_model)
    if _numpy_word:
        _name, _signature = f"numpy.{_numpy_word}", "decimals" if _word == "round" else "out"
        _signature = "*, nan, posinf, neginf" if _word == "nan_to_num" else _signature
        on_tensor(_name, signature=_signature)(_model)
        _function = partial(_of_number_or_array, _word, MODELS[_name].function)
        operation(_name, signature=f"input, {_signature}")(_function)

for _word, (_unary, _layer, _settings) in _ACTIVATIONS.items():
    on_tensor(*with_layers(_word, _layer), signature=_settings)(partial(_apply, _unary))
    plain_layer(_layer, _settings)

on_tensor(FUNCTIONAL + "relu_", "torch.relu_")(partial(_apply, _RELU))
on_tensor("ndarray.round", signature="decimals")(partial(_apply, _FUNCTIONS["round"][0]))
on_tensor("torch.sigmoid_")(partial(_apply, _SIGMOID))
on_tensor("torch.tanh_")(partial(_apply, _TANH))
on_tensor(FUNCTIONAL + "elu_", FUNCTIONAL + "leaky_relu_", signature="slope")(
    partial(_apply, _SOFT)
)
on_tensor("operator.pos")(lambda call, tensor: tensor)

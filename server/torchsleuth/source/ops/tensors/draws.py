"""Random draws, in torch and from NumPy's generators."""

from __future__ import annotations

from functools import partial

from torchsleuth.source.arrays import may_be_scalar
from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import shape_of, size_of, spread_argument
from torchsleuth.source.ops.common.dtypes import chosen, dtype_argument
from torchsleuth.source.ops.common.literals import array_like, unboxed
from torchsleuth.source.ops.common.ranges import (
    NON_NEGATIVE,
    UNIT,
    Spread,
    as_elements,
    bounded,
    counted,
)
from torchsleuth.source.ops.common.registering import in_torch, on_tensor
from torchsleuth.source.ops.common.results import created, library_of, refilled, reordered, result
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    broadcast,
    product,
    require,
    require_rank,
    spliced,
)
from torchsleuth.source.ops.tensors.creation import made_like
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    NONE,
    ONE,
    SCALAR,
    ZERO,
    Number,
    Range,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    at_most,
    less,
)

_EMPTY = "empty-random-range"


def _in_numpy(*words: str) -> tuple[str, ...]:
    owners = ("numpy.random", "numpy.random.Generator", "numpy.random.RandomState")
    return tuple(f"{owner}.{word}" for word in words for owner in owners)


@operation("numpy.random.default_rng", signature="seed")
def default_generator(call: Call) -> Value:
    return call.instance("numpy.random.Generator")


@operation("numpy.random.RandomState", signature="seed")
def legacy_generator(call: Call) -> Value:
    return call.instance("numpy.random.RandomState")


def _floats(values: Range, call: Call) -> Value:
    shape = shape_of(spread_argument(call, "sizes", "size"))
    if library_of(call) == "torch":
        return created(call, shape, dtype_argument(call, "float32"), values)
    if shape == SCALAR:
        return Number.unknown("", values.low, values.high, "float", (call.origin,))
    return created(call, shape, chosen(call, "float64"), values)


for _word, _values in (("rand", UNIT), ("randn", ANY_RANGE)):
    operation(f"torch.{_word}", signature="*sizes")(partial(_floats, _values))
    operation(*_in_numpy(_word), signature="*sizes")(partial(_floats, _values))
    on_tensor(f"torch.{_word}_like")(partial(made_like, values=_values))


def _between(call: Call) -> Range:
    """The range of integers that the call draws. A lone bound is renamed `high` for the rules."""
    operands = call.operands
    if not call.given("high") and "low" in operands:
        operands["high"] = operands.pop("low")
    low, high = call.number("low", 0), call.number("high")
    inclusive = call.flag("endpoint", False)
    if low is None or high is None or inclusive is None:
        return ANY_RANGE
    stop = high + ONE if inclusive else high
    if not require(call, _EMPTY, stop, low, "high", "low", holds=lambda a, b: less(b, a)):
        return ANY_RANGE
    return counted(call, low, high if inclusive else high - ONE)


@operation("torch.randint", signature="low, high, size")
def random_integers(call: Call) -> Value:
    if "size" not in call.operands and "high" in call.operands:
        call.operands["size"] = call.operands.pop("high")
    dtype = dtype_argument(call, "int64")
    return created(call, shape_of(call.value("size")), dtype, as_elements(_between(call), dtype))


@on_tensor("torch.randint_like", signature="low, high")
def random_integers_like(call: Call, tensor: Tensor) -> Value:
    return made_like(call, tensor, _between(call))


@on_tensor("Tensor.random_", signature="low, high")
def refill_with_integers(call: Call, tensor: Tensor) -> Value:
    is_plain = "low" in call.operands and "to" not in call.operands
    return refilled(call, tensor, _between(call) if is_plain else ANY_RANGE)


def _drawn(call: Call, dtype: str, values: Range, *parameters: str) -> Value:
    """The result of a NumPy draw: a number, or an array of shape `size`.

    Without `size`, it is unknown if a parameter may be an array.
    """
    if call.given("size"):
        made = dtype_argument(call, dtype)
        return created(call, shape_of(call.value("size")), made, as_elements(values, made))
    if any(call.given(name) and type(call.value(name)) is not Number for name in parameters):
        return Unknown()
    if type(values) is Spread:
        return Number.varying(values.marks[0], values.marks[1], origins=(call.origin,))
    origins = (call.origin,)
    return Number.unknown(
        "", values.low, values.high, "int" if "int" in dtype else "float", origins
    )


@operation(*_in_numpy("randint", "integers"), signature="low, high, size, dtype, endpoint")
def integers(call: Call) -> Value:
    count = shape_of(call.value("size")).numel
    values = ANY_RANGE if count is not None and count.constant == 0 else _between(call)
    if type(values) is Spread and not call.given("size"):
        # An unknown bound is far more often a number than an array.
        return Number.varying(values.marks[0], values.marks[1], origins=(call.origin,))
    return _drawn(call, "int64", values, "low", "high")


@operation(*_in_numpy("uniform"), signature="low, high, size")
def uniform(call: Call) -> Value:
    return _drawn(call, "float64", _interval(call, "low", "high"), "low", "high")


def _interval(call: Call, first: str, second: str) -> Range:
    low, high = call.number(first, 0), call.number(second, 1)
    if low is None or high is None:
        return ANY_RANGE
    return bounded(min(low.low, high.low), max(low.high, high.high))


def _distribution(dtype: str, values: Range, parameters: tuple[str, ...], call: Call) -> Value:
    return _drawn(call, dtype, values, *parameters)


for _words, _parameters, _dtype, _values in (
    (("random", "random_sample"), (), "float64", UNIT),
    (("standard_normal",), (), "float64", ANY_RANGE),
    (("normal",), ("loc", "scale"), "float64", ANY_RANGE),
    (("laplace",), ("loc", "scale"), "float64", ANY_RANGE),
    (("lognormal",), ("mean", "sigma"), "float64", NON_NEGATIVE),
    (("exponential",), ("scale",), "float64", NON_NEGATIVE),
    (("rayleigh",), ("scale",), "float64", NON_NEGATIVE),
    (("gumbel", "logistic"), ("loc", "scale"), "float64", ANY_RANGE),
    (("gamma",), ("shape", "scale"), "float64", NON_NEGATIVE),
    (("beta",), ("a", "b"), "float64", UNIT),
    (("poisson",), ("lam",), "int64", NON_NEGATIVE),
    (("binomial",), ("n", "p"), "int64", NON_NEGATIVE),
):
    operation(*_in_numpy(*_words), signature=", ".join((*_parameters, "size", "dtype")))(
        partial(_distribution, _dtype, _values, _parameters)
    )


@operation(*_in_numpy("choice"), signature="a, size, replace, p")
def choice(call: Call) -> Value:
    pool = unboxed(call, call.value("a"))
    source = array_like(call, pool)
    if source is None or source.shape.open or len(source.shape.dims) > 1:
        return Unknown()
    count = pool if type(pool) is Number else source.size(0)
    shape = shape_of(call.value("size")) if call.given("size") else SCALAR
    if not shape.open and (wanted := product(shape.dims)).low > 0:
        is_drawable = require(call, _EMPTY, count, ZERO, "a", holds=lambda a, b: less(b, a))
        if is_drawable and call.flag("replace", True) is False:
            require(call, _EMPTY, wanted, count, "size", "a", holds=at_most, variant="population")
    values = counted(call, ZERO, count - ONE) if type(pool) is Number else source.values
    values = values.without_marks() if call.given("p") else values
    if type(pool) is Number:
        return _drawn(call, "int64", values)
    return created(call, shape, source.dtype, values) if source.dtype else Unknown()


@operation("torch.randperm", signature="n")
@operation(*_in_numpy("permutation"), signature="n")
def permutation(call: Call) -> Value:
    given = unboxed(call, call.value("n"))
    if library_of(call) == "numpy" and type(given) is not Number:
        is_data = type(given) in (Tensor, Sequence) and not may_be_scalar(given)
        source = array_like(call, given) if is_data else None
        return created(call, source.shape, source.dtype, source.values) if source else Unknown()
    count = size_of(given)
    dtype = dtype_argument(call, "int64")
    return created(call, Shape((count,)), dtype, counted(call, ZERO, count - ONE))


@operation(*_in_numpy("shuffle"), signature="x")
@operation("numpy.random.seed", signature="seed")
def keeps_elements(call: Call) -> Value:
    reordered(call, call.value("x"))
    return NONE


@on_tensor(*in_torch("bernoulli"), signature="p")
def bernoulli(call: Call, tensor: Tensor) -> Value:
    return result(call, (tensor,), tensor.shape, tensor.dtype, UNIT)


@on_tensor(*in_torch("multinomial"), signature="num_samples, replacement")
def multinomial(call: Call, tensor: Tensor) -> Value:
    count, classes = size_of(call.value("num_samples")), tensor.size(-1)
    require_rank(call, INVALID, "input", tensor, 1, 2)
    if call.flag("replacement", False) is False:
        names = ("num_samples", "input")
        require(call, _EMPTY, count, classes, *names, holds=at_most, variant="population")
    shape, values = spliced(tensor, -1, count), Range(0, classes.high - 1)
    return result(call, (tensor,), shape, chosen(call, "int64"), values)


@operation("torch.normal", signature="mean, std, size")
def normal(call: Call) -> Value:
    if call.given("size"):
        return created(call, shape_of(call.value("size")), dtype_argument(call, "float32"))
    tensors = tuple(v for v in (call.value("mean"), call.value("std")) if type(v) is Tensor)
    if not tensors:
        return Unknown()
    is_alone = Number in (type(call.value("mean")), type(call.value("std")))
    shape = tensors[0].shape if is_alone else ANY_SHAPE
    if len(tensors) == 2:
        shape = Shape(*broadcast(call, tensors[0].shape, tensors[1].shape, "mean", "std"))
    return result(call, tensors, shape, tensors[0].dtype)


@on_tensor("Tensor.uniform_", "torch.nn.init.uniform_", signature="a, b")
def refill_uniformly(call: Call, tensor: Tensor) -> Value:
    is_plain = "to" not in call.operands and tensor.role is None
    return refill_quietly(call, tensor, _interval(call, "a", "b") if is_plain else ANY_RANGE)


def refill_quietly(call: Call, tensor: Tensor, values: Range = ANY_RANGE) -> Value:
    """Refills a tensor in place. The functions of `torch.nn.init` do so without autograd."""
    if not call.name.startswith("torch.nn.init."):
        return refilled(call, tensor, values)
    values = values if tensor.grad.requires is False and tensor.role is None else ANY_RANGE
    return call.update(tensor, tensor.updated(values=values, activation=None))


on_tensor("Tensor.bernoulli_", signature="p")(partial(refill_quietly, values=UNIT))
on_tensor("Tensor.exponential_", signature="lambd")(partial(refill_quietly, values=NON_NEGATIVE))
on_tensor("Tensor.normal_", signature="mean, std")(refill_quietly)
for _word in (
    *("normal_", "trunc_normal_", "constant_", "zeros_", "ones_", "eye_", "orthogonal_"),
    *("xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_"),
):
    on_tensor(f"torch.nn.init.{_word}", signature="*settings")(refill_quietly)

"""`einsum`, with torch's letters or with einops's names."""

from __future__ import annotations

from collections import Counter

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import items_of, spread_argument
from torchsleuth.source.ops.common.dtypes import common_dtype, wider
from torchsleuth.source.ops.common.results import combined, is_raw, library_of, raw
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    broadcast,
    broadcastable,
    require,
    require_rank,
    trailing,
)
from torchsleuth.source.values import (
    ANY_SHAPE,
    SCALAR,
    DType,
    Number,
    Shape,
    Tensor,
    Text,
    Unknown,
    Value,
    as_tensor,
)

_KIND = "matmul-shape-mismatch"

# The axes before an ellipsis, whether there is one, and the axes after it.
Term = tuple[list[str], bool, list[str]]


@operation("torch.einsum", signature="equation, *operands")
@operation("numpy.einsum", signature="equation, *operands, optimize")
@operation("einops.einsum", signature="*operands")
def einsum(call: Call) -> Value:
    items, equation = items_of(spread_argument(call, "operands")) or (), call.value("equation")
    has_words = call.name.startswith("einops")
    if has_words and items:
        items, equation = items[:-1], items[-1]
    tensors = [tensor for item in items if (tensor := as_tensor(call.heap.current(item)))]
    if not tensors or len(tensors) < len(items):
        return Unknown()
    operands = {f"operands[{at}]": tensor for at, tensor in enumerate(tensors)}
    meaning = raw(call) if len(tensors) > 1 and any(map(is_raw, tensors)) else None
    text = equation.value if type(equation) is Text else None
    shape = ANY_SHAPE if text is None else _shape(call, *_terms(text, has_words), operands)
    if (
        len(tensors) == 2
        and text
        and library_of(call) == "torch"
        and _contracts(*_terms(text, has_words), tensors[0])
    ):
        common_dtype(call, ("operands[0]", "operands[1]"), *tensors)
    return combined(
        call, operands, shape, _dtype(call, tensors, text), activation=meaning, scalars_move=True
    )


def _contracts(terms: list[Term], output: Term, first: Tensor) -> bool:
    """Whether two operands go through a matrix product, which needs their dtypes to match."""
    if len(terms) != 2 or any(dots for _, dots, _ in terms) or first.rank != len(terms[0][0]):
        return False
    summed = set(terms[1][0]) - {*output[0], *output[2]}
    return any(
        axis in summed and size.low > 1
        for axis, size in zip(terms[0][0], first.shape.dims, strict=True)
    )


def _dtype(call: Call, tensors: list[Tensor], equation: str | None) -> DType | None:
    """The result's dtype. Mixed dtypes are promoted if nothing is summed, and else often fail."""
    dtype = tensors[0].dtype
    for tensor in tensors[1:]:
        dtype = wider(call, dtype, tensor.dtype, library_of(call))
    is_uniform = len({tensor.dtype and tensor.dtype.name for tensor in tensors}) == 1
    inputs, _, output = (equation or "?").partition("->")
    is_outer = set(inputs) <= {*output, ",", " "} and all(tensor.rank for tensor in tensors)
    return dtype if call.autocast is False and (is_uniform or is_outer) else None


def _terms(equation: str, has_words: bool) -> tuple[list[Term], Term]:
    def axes(text: str) -> list[str]:
        return text.split() if has_words else list(text.replace(" ", ""))

    def term(text: str) -> Term:
        before, dots, after = text.partition("...")
        return axes(before), bool(dots), axes(after)

    left, arrow, right = equation.partition("->")
    inputs = [term(text) for text in left.split(",")]
    if arrow:
        return inputs, term(right)
    counts = Counter(axis for before, _, after in inputs for axis in before + after)
    return inputs, ([], True, sorted(axis for axis, count in counts.items() if count == 1))


def _flaw(terms: list[Term], output: Term, count: int) -> str:
    if len(terms) != count:
        return f"the equation has {len(terms)} operands, but {count} are given"
    given, wanted = {a for before, _, after in terms for a in before + after}, output[0] + output[2]
    for axis in wanted:
        if axis not in given:
            return f"`{axis}` is in the output, but in no operand"
        if wanted.count(axis) > 1:
            return f"`{axis}` is in the output twice"
    return ""


def _shape(call: Call, terms: list[Term], output: Term, operands: dict[str, Tensor]) -> Shape:
    flaw = _flaw(terms, output, len(operands))
    if flaw:
        call.conflict(INVALID, flaw, "equation", variant="pattern")
        return ANY_SHAPE
    sizes: dict[str, tuple[Number, str]] = {}
    spare = SCALAR
    for term, (name, tensor) in zip(terms, operands.items(), strict=True):
        before, dots, after = term
        count = len(before + after)
        is_short = tensor.rank is not None and tensor.rank < count
        if (is_short or not dots) and not require_rank(call, _KIND, name, tensor, count):
            return ANY_SHAPE
        dims = trailing(tensor, count)
        if len(dims) < count or (dots and before and tensor.shape.open):
            return ANY_SHAPE
        end = len(dims) - len(after)
        middle = Shape(dims[len(before) : end], tensor.shape.open) if dots else SCALAR
        spare = broadcast(call, spare, middle, name, name, kind=_KIND)
        for letter, size in zip(before + after, dims[: len(before)] + dims[end:], strict=True):
            earlier, owner = sizes.setdefault(letter, (size, name))
            if not require(
                call, _KIND, earlier, size, owner, name, holds=broadcastable, variant="einsum"
            ):
                return ANY_SHAPE
            sizes[letter] = broadcast(call, Shape((earlier,)), Shape((size,))).dims[0], owner
    before, dots, after = output
    if dots and before and spare.open:
        return ANY_SHAPE
    first, last = ([sizes[letter][0] for letter in part] for part in (before, after))
    return Shape((*first, *(spare.dims if dots else ()), *last), dots and spare.open)

"""`rearrange`, `repeat` and `reduce`, as functions and as layers."""

from __future__ import annotations

from functools import partial

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import size_of
from torchsleuth.source.ops.common.dtypes import chosen, is_float, is_whole
from torchsleuth.source.ops.common.layout import rearranged
from torchsleuth.source.ops.common.registering import WRONG_TYPE
from torchsleuth.source.ops.common.results import alike, result, view
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    Dims,
    divides,
    product,
    require,
    require_rank,
)
from torchsleuth.source.ops.einops.flaws import REDUCTIONS, flaw_in
from torchsleuth.source.ops.einops.patterns import ELLIPSIS, Side, axes_in, read_side, spelled_out
from torchsleuth.source.ops.tensors.joining import gathered, members, stacked_shape
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    NONE,
    ZERO,
    Mapping,
    Number,
    Sequence,
    Shape,
    Tensor,
    Text,
    Unknown,
    Value,
    unknown_size,
)

RANK = "dimension-out-of-range"
SIZE = "reshape-size-mismatch"
Groups = list[tuple[str, ...]]
# The operands that are not axis lengths. An axis may have any name, even one of these.
_OWN = ("input", "pattern", "reduction")


def _input(call: Call) -> Tensor | None:
    if "tensor" in call.operands and "input" not in call.operands:
        call.operands["input"] = call.operands.pop("tensor")
    if type(call.value("input")) is not Sequence:
        return call.tensor("input")
    given, tensors = members(call, "input")
    return gathered(call, tensors, stacked_shape(call, given, tensors, ZERO)) if tensors else None


def _dimensions(call: Call, tensor: Tensor, left: Side) -> Dims | None:
    """The dimensions that the left side describes; None if the rank is unknown or does not fit."""
    count, shape = len(left) - (ELLIPSIS in left), tensor.shape
    if ELLIPSIS in left:
        if shape.open or (
            len(shape.dims) < count and not require_rank(call, RANK, "input", tensor, count)
        ):
            return None
        return shape.dims
    if not require_rank(call, RANK, "input", tensor, count):
        return None
    return tuple(tensor.size(axis) for axis in range(-count, 0))


def _length(call: Call, axis: str) -> Number | None:
    """The length that the call gives an axis."""
    if axis.isdecimal():
        return Number(int(axis), (call.origin,))
    is_given = axis not in _OWN and call.operation.operand(axis) is not None
    return size_of(call.value(axis)) if is_given else None


def _lengths(call: Call, groups: Groups, dims: Dims) -> dict[str, Number] | None:
    lengths: dict[str, Number] = {}
    for dim, (group, size) in enumerate(zip(groups, dims, strict=True), -len(dims)):
        known = {axis: length for axis in group if (length := _length(call, axis))}
        free = [axis for axis in group if axis not in known]
        part = product(known.values())
        check = partial(
            require,
            call,
            SIZE,
            size,
            part,
            "input",
            *(a for a in known if a.isidentifier()),
            dim=dim,
        )
        if len(free) > 1:
            known |= {axis: unknown_size() for axis in free}
        elif not free:
            if not check(variant="axis"):
                return None
        elif known and not check(holds=divides, variant="axis-part"):
            return None
        else:
            known[free[0]] = (size // part).with_origins((call.origin,)) if known else size
        lengths |= known
    return lengths


def _flaw(word: str, call: Call) -> str:
    """What is wrong with the pattern, the lengths or the reduction, whatever the tensor."""
    pattern, reduction = call.text("pattern"), call.text("reduction")
    if word == "reduce" and reduction not in (None, *REDUCTIONS):
        return f"`{reduction}` is none of the reductions {', '.join(REDUCTIONS)}"
    keywords = call.layer.arguments if call.layer else call.operands
    sized = {name for name in keywords if name not in (*_OWN, "**", "tensor")}
    is_open = call.open or "**" in keywords
    return flaw_in(pattern, word, sized, is_open=is_open) if pattern is not None else ""


def _build(word: str, call: Call) -> Value:
    """Models a layer's constructor, which already checks the pattern."""
    if flaw := _flaw(word, call):
        call.conflict(INVALID, flaw, "pattern", variant="pattern")
    return NONE


def _transform(word: str, call: Call) -> Value:
    tensor = _input(call)
    if tensor is None:
        given = call.value("input")
        if type(given) in (Text, Number):
            call.conflict(WRONG_TYPE, "the tensor must come first", "input", found=given)
        return Unknown()
    if flaw := _flaw(word, call):
        if call.layer is None:
            call.conflict(INVALID, flaw, "pattern", variant="pattern")
        return _made(word, call, tensor, ANY_SHAPE)
    before, _, after = (call.text("pattern") or "(").partition("->")
    left, right = read_side(before), read_side(after)
    dims = None if left is None else _dimensions(call, tensor, left)
    if left is None or right is None or dims is None:
        is_ranked = right is not None and ELLIPSIS not in right and tensor.shape.open
        shape = (
            Shape(tuple(unknown_size() for _ in right or ())) if is_ranked and left else ANY_SHAPE
        )
        return _made(word, call, tensor, shape)
    hidden = len(dims) - len(left) + 1 if ELLIPSIS in left else 0
    sources, targets = spelled_out(left, hidden), spelled_out(right, hidden)
    lengths = _lengths(call, sources, dims)
    if lengths is None:
        return _made(word, call, tensor, ANY_SHAPE)
    shape = Shape(
        tuple(
            _merged(call, [lengths.get(a) or _length(call, a) or unknown_size() for a in group])
            for group in targets
        )
    )
    if word != "rearrange" or sorted(axes_in(left)) != sorted(axes_in(right)):
        return _made(word, call, tensor, shape)
    return _moved(call, tensor, shape, lengths, sources, targets)


def _merged(call: Call, sizes: list[Number]) -> Number:
    return sizes[0] if len(sizes) == 1 else product(sizes).with_origins((call.origin,))


def _moved(
    call: Call, tensor: Tensor, shape: Shape, lengths: dict[str, Number], old: Groups, new: Groups
) -> Tensor:
    """The result of `rearrange`: a view, unless it merges axes that are not contiguous."""
    order, wanted = ([axis for group in side for axis in group] for side in (old, new))
    if tensor.contiguous and order == wanted:
        return view(call, tensor, shape, True)
    if any(len(group) > 1 for group in new):
        return alike(call, tensor, shape)
    if not tensor.contiguous:
        return view(call, tensor, shape)
    split = tensor.updated(shape=Shape(tuple(lengths[axis] for axis in order)))
    places = [order.index(group[0]) if group else None for group in new]
    return view(call, tensor, *rearranged(call, split, shape.dims, places))


def _made(word: str, call: Call, tensor: Tensor, shape: Shape) -> Tensor:
    if word != "reduce":
        return alike(call, tensor, shape)
    reduction, dtype = call.text("reduction"), tensor.dtype
    if reduction in ("any", "all"):
        return result(
            call,
            (tensor,),
            shape,
            dtype and chosen(call, "bool") if is_float(dtype) else None,
            differentiable=False,
        )
    picks = reduction in ("min", "max", "mean")
    values = tensor.values.without_marks() if picks else ANY_RANGE
    if not picks and not (reduction and is_float(dtype)):
        dtype = chosen(call, "int64") if reduction and is_whole(dtype) else None
    return result(call, (tensor,), shape, dtype, values)


for _word, _signature in (
    ("rearrange", "pattern"),
    ("repeat", "pattern"),
    ("reduce", "pattern, reduction"),
):
    operation(f"einops.{_word}", signature=f"input, {_signature}")(partial(_transform, _word))
    if _word != "repeat":
        _layer = f"einops.layers.torch.{_word.title()}"
        operation(f"{_layer}.__init__", signature=_signature)(partial(_build, _word))
        operation(f"{_layer}.forward", signature="input")(partial(_transform, _word))


@operation("einops.parse_shape", signature="input, pattern")
def parse_shape(call: Call) -> Value:
    tensor, side = call.tensor("input"), read_side(call.text("pattern") or "(")
    dims = None if tensor is None or side is None else _dimensions(call, tensor, side)
    if side is None or dims is None:
        return Unknown()
    groups = spelled_out(side, len(dims) - len(side) + 1)
    named = zip(("".join(group) for group in groups), dims, strict=True)
    return Mapping({name: size for name, size in named if name.isidentifier() and name != "_"})

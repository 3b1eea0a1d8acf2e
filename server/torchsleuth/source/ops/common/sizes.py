"""Sizes and shapes: comparing them, broadcasting them and editing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from torchsleuth.source.calls import Call
from torchsleuth.source.values import (
    ANY_SHAPE,
    ONE,
    Number,
    Origin,
    Shape,
    Tensor,
    at_most,
    cases,
    describe_size,
    equal,
    find_breach,
    maximum,
    substitute,
    unknown_size,
)

Dims = tuple[Number, ...]
INVALID = "invalid-argument"  # The conflict kind for a precondition specific to one operation.


class Squeezed(Shape):
    """The usual shape after a bare `squeeze()`, the call at `origin`.

    On a step where `batch` is 1, the batch dimension is removed as well.
    """

    origin: Origin
    batch: Number

    @staticmethod
    def of(dims: Dims, origin: Origin, batch: Number) -> Squeezed:
        shape = Squeezed(dims)
        shape.origin, shape.batch = origin, batch
        return shape


def product(sizes: Iterable[Number]) -> Number:
    total: Number | None = None
    for size in sizes:
        total = size if total is None else total * size
    return total or ONE


def same_size(first: Number, second: Number) -> bool | None:
    """Like `equal`, but takes sizes to be positive, so that `2*n` is not `n`."""
    verdict = equal(first, second)
    if verdict is None and len(first.terms) == 1 and first.terms.keys() == second.terms.keys():
        return False
    return verdict


def fits_into(size: Number, target: Number) -> bool | None:
    """Whether `size` can be broadcast to `target`."""
    verdict = same_size(size, target)
    return verdict if verdict is not False else equal(size, ONE)


def broadcastable(first: Number, second: Number) -> bool | None:
    verdict = fits_into(first, second)
    return verdict if verdict is not False else equal(second, ONE)


def divides(total: Number, part: Number) -> bool | None:
    remainder = (total % part).constant if part.constant != 0 else None
    return None if remainder is None else remainder == 0


def surely_at_most(first: Number, second: Number) -> bool:
    """Whether `first <= second` is certain, using a loop counter's last value, even if symbolic."""
    verdict = at_most(first, second)
    if verdict is not None:
        return verdict
    gap = second - first
    for identity, symbol in gap.symbols.items():
        rises = symbol.varies and len(symbol.choices) == 2 and symbol.choices[0].same(symbol.low)
        is_linear = sum(identity in monomial for monomial in gap.terms) == 1
        if rises and is_linear and gap.terms.get((identity,), 0) < 0:
            return substitute(gap, {identity: symbol.choices[1]}).low >= 0
    return False


def on_some_steps(size: Number) -> list[Number]:
    """The values that `size` is known to take on some step of a run."""
    if size.constant is not None:
        return [size]
    return [case[0] for case in cases((size,), varying_only=True)]


def require(
    call: Call,
    kind: str,
    found: Number,
    expected: Number,
    *operands: str,
    holds: Callable[[Number, Number], bool | None] = same_size,
    variant: str = "",
    dim: int | None = None,
    message: str = "{} does not fit {}",
) -> bool:
    """Reports sizes for which `holds` fails on any step. Returns False if it reports."""
    breach = (
        None if found is expected and holds is same_size else find_breach(holds, found, expected)
    )
    if breach is None:
        return True
    found, expected = breach.numbers
    call.conflict(
        kind,
        message.format(describe_size(found), describe_size(expected)),
        *operands,
        found=found,
        expected=expected,
        certain=breach.certain,
        variant=variant,
        dim=dim,
    )
    return False


def require_multiple(
    call: Call, kind: str, size: Number, parts: Number, *operands: str, dim: int | None = None
) -> bool:
    message = "{} cannot be split evenly by {}"
    return require(
        call,
        kind,
        size,
        parts,
        *operands,
        holds=divides,
        variant="divisible",
        dim=dim,
        message=message,
    )


def require_rank(call: Call, kind: str, name: str, tensor: Tensor, *ranks: int) -> bool:
    """Reports an operand that has none of these ranks. The last is the usual one."""
    count = len(tensor.shape.dims)
    if count in ranks or (tensor.shape.open and count < max(ranks)):
        return True
    message = f"`{name}` has {count} dimensions, but needs {ranks[-1]}"
    found, expected = Number(count), Number(ranks[-1])
    call.conflict(kind, message, name, found=found, expected=expected, variant="rank")
    return False


def trailing(tensor: Tensor, count: int) -> Dims:
    """The known dimensions; of an open shape, at least the last `count`."""
    dims = tensor.shape.dims
    if not tensor.shape.open or count <= len(dims):
        return dims
    return (*(tensor.size(index) for index in range(-count, -len(dims))), *dims)


def spliced(tensor: Tensor, axis: int | None, *sizes: Number) -> Shape:
    """The shape with the dimension at the negative `axis` replaced by any number of others."""
    if axis is None:
        return blurred(tensor.shape) if len(sizes) == 1 else ANY_SHAPE
    shape = tensor.shape
    dims = trailing(tensor, -axis)
    at = len(dims) + axis
    if at < 0:
        return shape
    dims = (*dims[:at], *sizes, *dims[at + 1 :])
    if type(shape) is Squeezed and at > 0:
        return Squeezed.of(dims, shape.origin, shape.batch)
    return Shape(dims, shape.open)


def with_trailing(tensor: Tensor, count: int, sizes: Iterable[Number]) -> Shape:
    """The shape with its last `count` dimensions replaced."""
    dims = tensor.shape.dims
    return Shape((*dims[: max(len(dims) - count, 0)], *sizes), tensor.shape.open)


def unknown_dims(count: int) -> Dims:
    return tuple(unknown_size() for _ in range(count))


def blurred(shape: Shape) -> Shape:
    """A shape of the same rank, with every size unknown."""
    return ANY_SHAPE if shape.open else Shape(unknown_dims(len(shape.dims)))


def broadcast(
    call: Call, first: Shape, second: Shape, *operands: str, kind: str = "broadcast-mismatch"
) -> Shape:
    """Broadcasts two shapes. Returns `first` itself if `second` does not enlarge it."""
    if first is second or not (second.dims or second.open):
        return first
    if not (first.dims or first.open):
        return second
    dims = []
    for axis in range(-max(len(first.dims), len(second.dims)), 0):
        left, right = _size_at(first, axis), _size_at(second, axis)
        if left is None or right is None:
            size = left or right
            dims.append(size if size is not None and size.low > 1 else unknown_size())
        elif right.constant == 1 or left.same(right):
            dims.append(left)
        elif left.constant == 1:
            dims.append(right)
        elif require(call, kind, left, right, *operands, holds=broadcastable, dim=axis):
            dims.append(_larger(left, right))
        else:
            return ANY_SHAPE
    shape = Shape(tuple(dims), first.open or second.open)
    return first if shape == first else shape


def require_fit(call: Call, shape: Shape, target: Shape, *operands: str) -> bool:
    """Reports a shape that cannot be broadcast to `target`, which itself cannot grow."""
    kind = "broadcast-mismatch"
    if not target.open and len(shape.dims) > len(target.dims):
        found, expected = Number(len(shape.dims)), Number(len(target.dims))
        message = f"{found} dimensions do not fit into {expected}"
        call.conflict(kind, message, *operands, found=found, expected=expected, variant="rank")
        return False
    return all(
        require(
            call, kind, shape.dims[axis], target.dims[axis], *operands, holds=fits_into, dim=axis
        )
        for axis in range(-min(len(shape.dims), len(target.dims)), 0)
    )


def _size_at(shape: Shape, axis: int) -> Number | None:
    if -axis <= len(shape.dims):
        return shape.dims[axis]
    return None if shape.open else ONE


def _larger(first: Number, second: Number) -> Number:
    for size in (first, second):
        if size.constant is not None:
            return size
    return first if first.low > 1 else second if second.low > 1 else maximum(first, second)

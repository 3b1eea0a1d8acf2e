"""How a view lies in memory, which decides whether `view` can reshape it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.sizes import Dims, on_some_steps, product, same_size
from torchsleuth.source.values import Number, Origin, Shape, Tensor, less


class Strided(Shape):
    """The shape of a non-contiguous view into contiguous memory of shape `base`.

    `axes` gives the axis of `base` behind each dimension, or None for a new dimension of size 1.
    `origin` is the call that broke the contiguity.
    """

    base: Dims
    axes: tuple[int | None, ...]
    origin: Origin

    @property
    def is_dense(self) -> bool:
        """Whether the view covers all of its base, in which case a copy keeps its strides."""
        kept = dict(zip(self.axes, self.dims, strict=True))
        return all(size.same(kept.get(axis, 1)) for axis, size in enumerate(self.base))


def rearranged(
    call: Call, tensor: Tensor, dims: Dims, sources: Sequence[int | None]
) -> tuple[Shape, bool | None]:
    """Returns the shape and contiguity of a view that reorders or slices dimensions.

    `sources` gives the tensor's dimension behind each of `dims`, or None for a new one.
    """
    old = tensor.shape
    shape = Strided(dims)
    if type(old) is Strided and tensor.contiguous is False:
        shape.base, shape.origin = old.base, old.origin
        shape.axes = tuple(None if source is None else old.axes[source] for source in sources)
    elif tensor.contiguous and not old.open:
        shape.base, shape.origin, shape.axes = old.dims, call.origin, tuple(sources)
    else:
        return Shape(dims, old.open), None
    seams = [is_seam for _, is_seam in _joints(shape)]
    if True in seams:
        return shape, False
    return Shape(dims), None if None in seams or not _ends_densely(shape) else True


def kept_order(tensor: Tensor) -> bool | None:
    """The contiguity of an elementwise result, which follows its first operand's order."""
    if tensor.contiguous is False:
        return False if type(tensor.shape) is Strided and tensor.shape.is_dense else None
    return tensor.contiguous


def blocks_view(tensor: Tensor, dims: Dims) -> bool:
    """Whether a `view` to `dims` would merge dimensions that are surely apart in memory."""
    shape = tensor.shape
    if type(shape) is not Strided or tensor.contiguous is not False:
        return False
    old, new = tuple(map(_usual, shape.dims)), tuple(map(_usual, dims))
    tails = [product(new[start:]) for start in range(1, len(new))]
    return any(
        is_seam and all(same_size(product(old[position:]), tail) is False for tail in tails)
        for position, is_seam in _joints(shape)
    )


def _usual(size: Number) -> Number:
    return max(on_some_steps(size), key=lambda case: case.low, default=size)


def _joints(shape: Strided) -> list[tuple[int, bool | None]]:
    """Lists each dimension after the first, and whether it is apart from the previous one.

    Apart means not adjacent in memory; None is unknown. Dimensions of size 1 are skipped.
    """
    wide = [
        (position, axis)
        for position, axis in enumerate(shape.axes)
        if axis is not None and shape.dims[position].constant != 1
    ]
    joints: list[tuple[int, bool | None]] = []
    for (before, outer), (position, inner) in pairwise(wide):
        size, skipped = shape.dims[position], shape.base[outer + 1 : inner]
        if outer < inner and size.same(shape.base[inner]) and all(s.same(1) for s in skipped):
            joints.append((position, False))
            continue
        is_apart = (
            inner < outer
            or less(size, shape.base[inner])
            or any(_usual(gap).low > 1 for gap in skipped)
        )
        is_sure = is_apart and _usual(size).low > 1 and _usual(shape.dims[before]).low > 1
        joints.append((position, True if is_sure else None))
    return joints


def _ends_densely(shape: Strided) -> bool:
    pairs = zip(shape.axes, shape.dims, strict=True)
    wide = [axis for axis, size in pairs if axis is not None and size.constant != 1]
    return not wide or all(size.same(1) for size in shape.base[wide[-1] + 1 :])

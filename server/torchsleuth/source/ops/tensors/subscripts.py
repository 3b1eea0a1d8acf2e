"""What a subscript picks from a tensor: `x[i, 1:, None, mask]`."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.arguments import require_whole
from torchsleuth.source.ops.common.dtypes import INTEGERS, is_named, require_dtype
from torchsleuth.source.ops.common.literals import read_literal
from torchsleuth.source.ops.common.ranges import (
    Spread,
    in_part,
    is_counter,
    is_wrapped_index,
    require_indices,
    sole_element,
    trimmed,
)
from torchsleuth.source.ops.common.results import report_devices
from torchsleuth.source.ops.common.sizes import INVALID, broadcast, require
from torchsleuth.source.ops.common.slices import slice_length
from torchsleuth.source.ops.tensors.searching import matches
from torchsleuth.source.values import (
    ANY_SHAPE,
    NO_GRAD,
    ONE,
    Constant,
    Number,
    Range,
    Sequence,
    Shape,
    Slice,
    Tensor,
    Value,
    as_number,
    is_none,
    root_symbols,
    unknown_size,
)

_KIND = "index-out-of-range"
_MAX_RANK = 64


@dataclass(slots=True)
class Selection:
    """The result of a subscript.

    For a plain view, `sources` gives the tensor's dimension behind each dimension of the result.
    `is_view` is None when unknown. `is_ragged` means that a slice's bound is not a constant.
    """

    shape: Shape
    values: Range
    is_view: bool | None = True
    sources: list[int | None] | None = None
    is_ragged: bool = False
    tensors: list[Tensor] = field(default_factory=list)


def _parts(call: Call, index: Value | None) -> list[Value] | None:
    """Splits a subscript into parts, turning lists into tensors. None if they are unknown."""
    # torch reads a list that holds a slice as a tuple.
    has_slice = type(index) is Sequence and Slice in map(type, index.items)
    if type(index) is Sequence and (has_slice or index.kind not in ("list", "range")):
        parts = list(index.items) if index.complete else None
    else:
        parts = [Constant(None) if index is None else index]
    for position, part in enumerate(parts or ()):
        if parts and type(part) is Sequence:
            shape, dtype, values = read_literal(call, part)
            # torch reads a list that holds a tensor or an array as a tuple.
            is_nested = any(type(element) is Tensor for element in part.elements)
            is_table = shape.rank == 2 and part is not index
            if not (shape.rank == 1 or is_table) or not part.elements or is_nested:
                return None
            parts[position] = Tensor(shape, dtype, values=values, grad=NO_GRAD, library="numpy")
        elif parts and type(part) is Tensor:
            parts[position] = call.heap.current(part)
        elif parts and type(part) is Slice:
            parts[position] = Slice(_bound(call, part.start), _bound(call, part.stop), part.step)
    return parts


def _bound(call: Call, value: Value) -> Value:
    value = call.heap.current(value)
    return sole_element(call, value) if type(value) is Tensor and is_counter(value) else value


def _width(part: Value) -> int | None:
    """How many dimensions the part takes up."""
    if type(part) is Number:
        return None if part.kind == "bool" else 1
    if type(part) is Tensor:
        if part.dtype is None:
            return None
        return part.rank or None if _is_mask(part) else 1
    if type(part) is Constant:
        return 0
    return 1 if type(part) is Slice else None


def _is_mask(part: Tensor) -> bool:
    return is_named(part.dtype, "bool") or (
        is_named(part.dtype, "uint8") and part.library == "torch"
    )


def _is_ellipsis(part: Value) -> bool:
    return type(part) is Constant and part.value is Ellipsis


def select(call: Call, tensor: Tensor, index: Value | None) -> Selection:
    unknown = Selection(ANY_SHAPE, tensor.values.without_marks(), None)
    parts = _parts(call, index)
    if parts is None:
        return unknown
    unknown.tensors = [part for part in parts if type(part) is Tensor]
    if not all(_is_usable(call, tensor, part) for part in unknown.tensors):
        return unknown
    widths = [width for width in map(_width, parts) if width is not None]
    if len(widths) < len(parts) or sum(map(_is_ellipsis, parts)) > 1:
        return unknown
    used, dims = sum(widths), tensor.shape.dims
    if tensor.shape.open and used == 2 and _is_table(tensor):
        tensor = tensor.updated(shape=Shape((tensor.size(-2), tensor.size(-1))))
        dims = tensor.shape.dims
    elif tensor.shape.open:
        if not parts or not _is_ellipsis(parts[0]):
            return _from_open_front(tensor, parts, unknown)
        dims = tuple(tensor.size(axis) for axis in range(-max(used, len(dims)), 0))
    elif used > len(dims):
        found, expected = Number(used), Number(len(dims))
        message = f"{used} indices for {len(dims)} dimensions"
        call.conflict(
            _KIND, message, "index", "input", found=found, expected=expected, variant="rank"
        )
        return unknown
    if not any(map(_is_ellipsis, parts)):
        parts.append(Constant(Ellipsis))
    return _Walk(call, tensor, dims).through(parts, len(dims) - used)


def _is_table(tensor: Tensor) -> bool:
    """Whether it comes straight from `numpy.loadtxt`, and so has at most two dimensions."""
    return bool(tensor.origins) and tensor.origins[-1].note == "numpy.loadtxt"


def _from_open_front(tensor: Tensor, parts: list[Value], unknown: Selection) -> Selection:
    """Handles a tensor of unknown rank, where the parts cannot be matched to dimensions."""
    unknown.is_view = not unknown.tensors
    unknown.is_ragged = any(map(_is_ragged, parts))
    if unknown.is_view and not unknown.is_ragged:
        is_row = len(parts) == 1 and type(parts[0]) is Number and parts[0].constant is None
        are_slices = all(type(part) is not Number for part in parts)
        if is_row or are_slices:
            unknown.values = tensor.values if is_row else trimmed(tensor.values)
    return unknown


def _is_ragged(part: Value) -> bool:
    bounds = (part.start, part.stop) if type(part) is Slice else ()
    numbers = (as_number(bound) for bound in bounds if not is_none(bound))
    return any(number is None or number.constant is None for number in numbers)


def _is_usable(call: Call, tensor: Tensor, part: Tensor) -> bool:
    count = part.shape.numel
    if tensor.library == "numpy" and count is not None:
        # NumPy checks no bound for an empty index, and takes a tensor of one element for a number.
        is_number = count.constant == 1 and part.library == "torch" and part.rank != 0
        if count.constant == 0 or is_number:
            return False
    own, other = tensor.device, part.device
    is_torch = tensor.library == part.library == "torch" and not tensor.presumed
    # Only a read can fail on devices: a write moves its indices to the tensor's device.
    if (
        is_torch
        and call.name == "operator.getitem"
        and own
        and other
        and other.kind != "cpu"
        and other.differs(own)
        and part.shape.dims
    ):
        report_devices(call, ("index", "input"), other, own)
    return not is_torch or require_dtype(call, "index", part, ("bool", *INTEGERS), "int64")


class _Walk:
    """Goes through a subscript's parts and the tensor's dimensions together."""

    def __init__(self, call: Call, tensor: Tensor, dims: tuple[Number, ...]) -> None:
        self.call, self.tensor, self.dims = call, tensor, dims
        self.at = 0
        self.sizes: list[Number] = []
        self.sources: list[int | None] = []
        self.picked: Shape | None = None
        self.places: set[int] = set()
        self.selection = Selection(ANY_SHAPE, tensor.values)

    def through(self, parts: list[Value], spare: int) -> Selection:
        is_fancy = any(type(part) is Tensor and part.rank != 0 for part in parts)
        for part in parts:
            if type(part) is Slice:
                self._slice(part)
            elif type(part) is Number:
                self._number(part)
                # NumPy counts an integer beside an array as one more array.
                if is_fancy and self.tensor.library == "numpy":
                    self.places.add(len(self.sizes))
            elif type(part) is Tensor:
                self._tensor(part)
            elif _is_ellipsis(part):
                for _ in range(spare):
                    self._keep(self.dims[self.at])
            else:
                self.sizes.append(Number(1, (self.call.origin,)))
                self.sources.append(None)
        return self._finished()

    def _finished(self) -> Selection:
        selection, is_open = self.selection, self.tensor.shape.open
        if self.picked is None:
            selection.shape = Shape(tuple(self.sizes), is_open)
            selection.sources = self.sources if selection.is_view else None
            selection.is_view = selection.is_view is not False
            return selection
        selection.is_view = False
        place = min(self.places) if len(self.places) == 1 else 0
        if len(self.sizes) + len(self.picked.dims) > _MAX_RANK:
            selection.shape = ANY_SHAPE
        elif self.picked.open or (is_open and len(self.places) > 1):
            selection.shape = Shape(tuple(self.sizes[max(self.places) :]), True)
        else:
            sizes = (*self.sizes[:place], *self.picked.dims, *self.sizes[place:])
            selection.shape = Shape(sizes, is_open)
        return selection

    @property
    def _axis(self) -> int:
        return self.at - len(self.dims)

    def _keep(self, size: Number) -> None:
        self.sizes.append(size)
        self.sources.append(self.at)
        self.at += 1

    def _slice(self, part: Slice) -> None:
        size, selection = self.dims[self.at], self.selection
        length = slice_length(part, size)
        if not is_none(part.step):
            selection.is_view = None
            is_torch = self.tensor.library == "torch" and not self.tensor.presumed
            if is_torch and type(part.step) is Number and part.step.high < 1:
                message = f"a tensor cannot be sliced with step {part.step}"
                self.call.conflict(INVALID, message, "index", found=part.step)
        require_whole(self.call, (part.start, part.stop, part.step), "index")
        if length is not size:
            length = length.with_origins((self.call.origin,))
            selection.is_ragged |= _is_ragged(part)
            start = None if is_none(part.start) else as_number(part.start)
            is_batch = self.at == 0 and start is not None and _moves(start)
            if not is_batch:
                narrow = in_part if _is_ragged(part) else trimmed
                selection.values = narrow(selection.values)
        self._keep(length)

    def _number(self, part: Number) -> None:
        size = self.dims[self.at]
        # Check only constant and random indices. A loop counter that would run past the end is
        # usually stopped by a `break` or a test.
        if part.constant is not None or any("rand" in origin.note for origin in part.origins):
            names = ("index", "input")
            require(self.call, _KIND, part, size, *names, holds=is_wrapped_index, dim=self._axis)
        if self.at or part.constant is not None:
            self.selection.values = in_part(self.selection.values)
        self.at += 1

    def _tensor(self, part: Tensor) -> None:
        call, selection = self.call, self.selection
        selection.tensors.append(part)
        if _is_mask(part):
            for size in part.shape.dims:
                own, names = self.dims[self.at], ("index", "input")
                require(
                    call, "broadcast-mismatch", size, own, *names, variant="mask", dim=self._axis
                )
                self.at += 1
            shape = Shape((matches(part).with_origins((call.origin,)),))
        else:
            require_indices(call, part.values, self.dims[self.at], wraps=True, dim=self._axis)
            shape = part.shape
            self.at += 1
        if type(part.values) is not Spread or self.at > 1 or _is_mask(part):
            selection.values = selection.values.without_marks()
        if shape.rank == 0 and self.tensor.library == "torch":
            return
        self.picked = broadcast(call, self.picked or shape, shape, "index", "index")
        self.places.add(len(self.sizes))


def _moves(start: Number) -> bool:
    return any(symbol.varies for symbol in root_symbols(start).values())


def picked_size(index: Tensor) -> Number:
    """How many rows a one-dimensional index picks."""
    return ONE if index.rank == 0 else index.size(-1) if index.shape.dims else unknown_size()

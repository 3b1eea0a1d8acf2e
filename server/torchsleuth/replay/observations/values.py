"""The values that a replay saw, and where each came from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from torchsleuth.findings import Location

Number = int | float
Scalar = bool | int | float | str


def _read_sizes(data: Any) -> dict[str, int | tuple[int, ...]]:
    """Leaves out a malformed shape whole, since a shape with an axis missing would mislead."""
    return {
        name: tuple(size) if isinstance(size, list) else size
        for name, size in data.items()
        if type(size) is int or (type(size) is list and all(type(n) is int for n in size))
    }


Sizes = Annotated[dict[str, int | tuple[int, ...]], _read_sizes]


@dataclass(frozen=True)
class Value:
    """An operand, or what an expression held.

    `name` is the parameter that received it, and `expression` the user's text for it, at
    `location`. `type` is `Tensor`, `Parameter`, `ndarray`, `int`, `list` and so on, and `text` a
    short rendering of any value. `scalar` is set for numbers, strings and single elements, and
    `items` for short sequences of those. `dtype` is spelled `float32`, and `device` `cuda:0`.
    `minimum` and `maximum` leave out NaN and infinities. `definitions` are the assignments that
    feed the expression, nearest first, as far as the function's and its class's text shows.
    A `DTensor` has a `sharding`, and its range is that of the failing rank's part.
    """

    name: str = ""
    expression: str = ""
    location: Location | None = None
    type: str = ""
    text: str = ""
    scalar: Scalar | None = None
    items: tuple[Scalar, ...] = ()
    length: int | None = None
    shape: tuple[int, ...] | None = None
    dtype: str = ""
    device: str = ""
    sharding: str = ""
    requires_grad: bool = False
    contiguous: bool = True
    minimum: Number | None = None
    maximum: Number | None = None
    nan_count: int = 0
    inf_count: int = 0
    origin: Origin | None = None
    definitions: tuple[Definition, ...] = ()

    @property
    def is_tensor(self) -> bool:
        return bool(self.device)

    @property
    def label(self) -> str:
        """The user's name for it, else torch's."""
        return self.expression or self.name


@dataclass(frozen=True, eq=False)
class Frame:
    """A line that was running, and the whole numbers and shapes that its names held.

    The names are spelled as in the source: `width`, `self.heads`, `x.shape`, `len(rows)`.
    """

    location: Location
    sizes: Sizes = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Origin:
    """The operation that made a tensor, and what the tensor was like just then.

    `location` is the innermost line of the user's code and `callers` the lines that led there,
    innermost first. `direct` is false when a library ran the operation on that line's behalf.
    `arguments` are the operation's plain arguments, such as `padding_value`. Besides torch's
    operations there are `parameter` (at the layer's constructor), `sample` (what a dataset
    returned, with `sample` set) and `collate` (a field of a batch, with `field_name` set).
    Where no tensor went in, `definitions` continue the path through lists and NumPy arrays.

    A higher `order` ran later, and `sizes` are as a `Frame`'s. `building` stands for the
    construction of the library's layer that ran, and `owner` for that of the user's module around
    it. Such an origin has only its class's name as `operation`, and `frames`, innermost first.
    """

    operation: str = ""
    location: Location | None = None
    expression: str = ""
    callers: tuple[Location, ...] = ()
    direct: bool = True
    shape: tuple[int, ...] = ()
    dtype: str = ""
    device: str = ""
    requires_grad: bool = False
    grad_enabled: bool = True
    minimum: Number | None = None
    maximum: Number | None = None
    finite: bool = True
    arguments: tuple[Setting, ...] = ()
    layer: Layer | None = None
    sample: Sample | None = None
    field_name: str = ""
    definitions: tuple[Definition, ...] = ()
    order: int = 0
    sizes: Sizes = field(default_factory=dict, repr=False)
    building: Origin | None = field(default=None, repr=False)
    owner: Origin | None = field(default=None, repr=False)
    frames: tuple[Frame, ...] = field(default=(), repr=False)
    inputs: tuple[Origin, ...] = field(default=(), repr=False)

    def ancestry(self) -> Iterator[Origin]:
        """This origin and all that fed it, each once, nearest first."""
        queue, seen = [self], {self}
        for origin in queue:
            yield origin
            fresh = [parent for parent in dict.fromkeys(origin.inputs) if parent not in seen]
            seen.update(fresh)
            queue += fresh


@dataclass(frozen=True)
class Definition:
    """A statement that binds `name`. `location` and `expression` are its right-hand side."""

    name: str = ""
    location: Location | None = None
    expression: str = ""


@dataclass(frozen=True)
class Layer:
    """A module. `name` is its path in the outermost model, such as `encoder.fc1`.

    `constructed_at` is the user's line that built it: `direct`ly, or through a library.
    `moved_at` is the last `.to()`, `.cuda()` or cast that reached it, and `cast_at` the last that
    changed its dtype. A layer is not `registered` when the module that called it does not know it
    as a child; `holder` is then the assignment of the plain list or dict that keeps it. `settings`
    are attributes such as `in_features`.
    """

    type: str = ""
    name: str = ""
    constructed_at: Location | None = None
    constructor: str = ""
    direct: bool = True
    moved_at: Location | None = None
    cast_at: Location | None = None
    training: bool = True
    registered: bool = True
    holder: Definition | None = None
    settings: tuple[Setting, ...] = ()


@dataclass(frozen=True)
class Setting:
    """A configured value, such as `batch_size` of the `owner` `args`, or a module's constant.

    `location` is where it is declared, and `is_default` whether it still has the declared value.
    """

    name: str = ""
    value: Scalar | None = None
    items: tuple[Scalar, ...] = ()
    owner: str = ""
    location: Location | None = None
    is_default: bool | None = None


@dataclass(frozen=True)
class Sample:
    """One item of a dataset. `location` is the line of `__getitem__` that returns it.

    `index` is the text of its key. `fields` are only given in `Batch.samples`.
    """

    dataset: str = ""
    index: str = ""
    position: int = 0
    location: Location | None = None
    fields: tuple[Value, ...] = ()


@dataclass(frozen=True)
class LineValues:
    """The tensors and numbers that a line named, just after it last ran.

    A line has a `role` if it is the one under the `cursor`, or the one that had `failed`.
    """

    location: Location
    values: tuple[Value, ...] = ()
    role: str = ""

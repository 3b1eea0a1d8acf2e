"""Tensors and NumPy arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from torchsleuth.source.values.base import Slots, Unknown, Value, new_identity
from torchsleuth.source.values.containers import Sequence
from torchsleuth.source.values.numbers import ONE, Number, Symbol
from torchsleuth.source.values.origin import Origin, Origins
from torchsleuth.source.values.ranges import ANY_RANGE, Listed, Range

if TYPE_CHECKING:
    from torchsleuth.source.trace import Operation


class Shape(NamedTuple):
    """A tensor's sizes. With `open`, any number of unknown dimensions come before `dims`."""

    dims: tuple[Number, ...] = ()
    open: bool = False

    @property
    def rank(self) -> int | None:
        return None if self.open else len(self.dims)

    @property
    def numel(self) -> Number | None:
        if self.open:
            return None
        total = ONE
        for size in self.dims:
            total *= size
        return total

    def __str__(self) -> str:
        parts = ["..."] * self.open + [str(size) for size in self.dims]
        return f"({', '.join(parts)}{',' if self.rank == 1 else ''})"


ANY_SHAPE = Shape((), True)
SCALAR = Shape()


@dataclass(slots=True, eq=False)
class DType(Value):
    """`name` is as in torch and NumPy: float32, int64, bool. `origins` say what chose it."""

    name: str
    origins: Origins = ()


@dataclass(slots=True, eq=False)
class Device(Value):
    """`kind` is cpu, cuda, mps, meta and so on, or `symbolic`: unknown, but the same for one `key`.

    CUDA is taken to be available, so "cuda if available" is cuda with an `environment` origin.
    """

    kind: str
    key: int | None = None
    origins: Origins = ()

    @property
    def if_available(self) -> bool:
        return any(origin.role == "environment" for origin in self.origins)

    def differs(self, other: Device) -> bool:
        """Whether the two are sure to be of different kinds."""
        return self.kind != other.kind and "symbolic" not in (self.kind, other.kind)


@dataclass(slots=True, eq=False)
class Storage:
    """Memory that views share. The interpreter keeps in `slots` what in-place writes did to it."""

    slots: Slots = field(default_factory=dict)
    writes: tuple[Operation, ...] = ()
    savers: tuple[Operation, ...] = ()


@dataclass(slots=True, eq=False)
class GraphNode:
    """One step of an autograd graph.

    A node without an operation stands for any one of `parents`, or for an unknown graph. `saved` is
    what backward needs, and `freed_by` the backward calls that released it.
    """

    operation: Operation | None
    parents: tuple[GraphNode, ...] = ()
    saved: tuple[Tensor, ...] = ()
    freed_by: tuple[Operation, ...] = ()


class Autograd(NamedTuple):
    """A tensor's autograd state, where None means unknown.

    `cut` is the operation that detached it from a graph that required grad.
    """

    requires: bool | None = None
    leaf: bool | None = None
    node: GraphNode | None = None
    cut: Origin | None = None


ANY_GRAD = Autograd()
NO_GRAD = Autograd(False, True)
LEAF_GRAD = Autograd(True, True)


class Activation(NamedTuple):
    """The last thing that decided what the elements mean; it survives reshaping and the like.

    `kind` is sigmoid, softmax, log_softmax, tanh, relu, or raw for a linear layer's output.
    """

    kind: str
    origin: Origin
    dim: int | None = None


class View(NamedTuple):
    """How a tensor came to share `base`'s storage. `one_of_many` is for chunk, split and unbind.

    `certain` is False when only some arms of an undecided branch made it so.
    """

    base: Tensor
    origin: Origin
    one_of_many: bool = False
    certain: bool = True


@dataclass(slots=True, eq=False)
class Tensor(Value):
    """A tensor or array at one moment. Never assign to it: use `derive`, `viewed` or `updated`.

    None means unknown. `origins` are the operations that led to it, oldest first. A `presumed`
    one is an unknown value that is used like a tensor, and could be a module or something else.
    """

    shape: Shape = ANY_SHAPE
    dtype: DType | None = None
    device: Device | None = None
    values: Range = ANY_RANGE
    grad: Autograd = ANY_GRAD
    activation: Activation | None = None
    contiguous: bool | None = None
    origins: Origins = ()
    library: Literal["torch", "numpy"] = "torch"
    presumed: bool = False
    role: Literal["parameter", "buffer"] | None = None
    view: View | None = None
    storage: Storage = field(default_factory=Storage)
    identity: int = field(default_factory=new_identity)
    epoch: int = 0

    @property
    def rank(self) -> int | None:
        return self.shape.rank

    @property
    def listing(self) -> Listed | None:
        values = self.values
        is_own = type(values) is Listed and values.owner == (self.identity, self.epoch)
        return values if is_own and type(values) is Listed and not self.role else None

    @property
    def elements(self) -> tuple[Number, ...] | None:
        """The elements in row-major order, for a small tensor computed from known numbers."""
        listing = self.listing
        return listing.elements if listing else None

    def size(self, index: int) -> Number:
        """A dimension's size. An unknown one is a symbol, the same each time it is asked for."""
        dims = self.shape.dims
        if -len(dims) <= index < (0 if self.shape.open else len(dims)):
            return dims[index]
        return Number.of(Symbol(hash((self.identity, 2 * index)), low=0, is_dimension=True))

    def updated(self, **changes: Any) -> Tensor:
        """The same Python object after an in-place change."""
        copy = Tensor(
            self.shape,
            self.dtype,
            self.device,
            self.values,
            self.grad,
            self.activation,
            self.contiguous,
            self.origins,
            self.library,
            self.presumed,
            self.role,
            self.view,
            self.storage,
            self.identity,
            self.epoch,
        )
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy

    def derive(self, **changes: Any) -> Tensor:
        """A new tensor with its own storage, like this one but for `changes`."""
        fresh = {"storage": Storage(), "identity": new_identity(), "view": None, "role": None}
        return self.updated(**fresh | changes)

    def viewed(self, origin: Origin, *, one_of_many: bool = False, **changes: Any) -> Tensor:
        """A new tensor on the same storage. It inherits `one_of_many` from an earlier view."""
        earlier = self.view
        if earlier is not None and earlier.one_of_many and not one_of_many:
            view = earlier
        else:
            view = View(earlier.base if earlier else self, origin, one_of_many)
        return self.updated(**{"identity": new_identity(), "view": view, "role": None} | changes)


def as_tensor(value: Value | None) -> Tensor | None:
    """Returns a tensor unchanged, an unknown as a presumed tensor, and otherwise None."""
    if type(value) is Tensor:
        return value
    if type(value) is not Unknown:
        return None
    tensor = value.views.get(Tensor)
    if type(tensor) is not Tensor:
        tensor = value.views[Tensor] = Tensor(origins=value.origins, presumed=True)
    return tensor


def unwrapped(value: Value | None) -> Value | None:
    """Converts a scalar tensor with a known element to that number. Other values are unchanged."""
    if type(value) is not Tensor or value.rank != 0:
        return value
    if elements := value.elements:
        return elements[0]
    low, is_whole = value.values.low, value.dtype is not None and "int" in value.dtype.name
    is_fixed = is_whole and low == value.values.high and low % 1 == 0
    return Number(int(low), value.origins) if is_fixed else value


def tensors_in(value: Value | None) -> list[Tensor]:
    """Lists the value if it is a tensor, or the tensors directly inside it if a sequence."""
    parts = value.elements if isinstance(value, Sequence) else (value,)
    return [part for part in parts if isinstance(part, Tensor)]

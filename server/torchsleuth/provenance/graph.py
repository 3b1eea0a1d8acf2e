"""The graph of a failure: values at places in the source, and what each was made from."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torchsleuth.findings import Location
from torchsleuth.provenance.settings import Setting

if TYPE_CHECKING:
    from torchsleuth.replay.observations import BadSamples

# A size that is not known is None.
Shape = tuple[int | None, ...]
# Integers and shapes, keyed by their spelling: `width`, `self.heads`, `x.shape`, `len(rows)`.
Sizes = Mapping[str, int | Shape]

MOST_NODES = 600
PARAMETER = "parameter"
BUILDING = "building"


@dataclass(frozen=True, slots=True)
class Form:
    """The properties of a tensor. One that is empty or None is not known."""

    shape: Shape | None = None
    dtype: str = ""
    device: str = ""
    requires_grad: bool | None = None
    low: float | None = None
    high: float | None = None


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """An operation's result, a layer's `PARAMETER`, or the `BUILDING` of a layer.

    `callers` are the calls that led to `place`, innermost first. A higher `order` ran later.
    `building` is that of the library's layer that ran, and `owner` that of the user's module
    around it. `kind` names a building's class.
    """

    operation: str
    place: Location
    callers: tuple[Location, ...] = ()
    order: int = 0
    form: Form = field(default_factory=Form)
    inputs: list[Node] = field(default_factory=list)
    building: Node | None = None
    owner: Node | None = None
    kind: str = ""

    def ancestry(self) -> Iterator[Node]:
        """This node and all that led to it, each once, nearest first."""
        queue, seen = [self], {self}
        for node in queue:
            yield node
            for earlier in (*node.inputs, node.building):
                if earlier is not None and earlier not in seen:
                    seen.add(earlier)
                    queue.append(earlier)

    def __repr__(self) -> str:
        return f"{self.operation} at {self.place}"


@dataclass(frozen=True)
class Moment:
    """A `line` of the `function` that spans those lines, as it ran on the way to `node`."""

    function: Location
    line: int
    callers: tuple[Location, ...]
    node: Node


@dataclass(frozen=True)
class LastBatch:
    """The `loader` built there gives batches of `full` samples, and a last one of `size`."""

    loader: Location
    full: int | None
    size: int | None


@dataclass(frozen=True)
class Reuse:
    """`user` takes `source`, whose graph two backward passes run through.

    With `is_carried` they are those of two steps, and `user` is of the later. Otherwise they are
    those of two losses, and `user` is of the first. With `is_trained`, an optimizer is known to
    update weights that `source` comes from.
    """

    user: Node
    source: Node
    is_carried: bool
    is_trained: bool = False


@dataclass(frozen=True)
class Graph:
    """The inputs of `crash` are the operands that failed, and `twin` is the same call going well.

    `events` took part without being inputs, as a write to a saved tensor does. `settings` are
    where the values that disagree are written: literals, flags' defaults and config keys.
    There is a `last_batch` if the failing step had, or may have had, a short one.
    `operands` says where the failing call writes each of its inputs, if it does.
    `named` pairs the inputs of `crash` with the names of their parameters. `given` is what
    configs and the command set, and `seen` the names and values of settings that a replay found.
    """

    crash: Node
    sizes_at: Callable[[Moment], Sizes]
    twin: Node | None = None
    events: tuple[Node, ...] = ()
    settings: tuple[Location, ...] = ()
    last_batch: LastBatch | None = None
    reuse: Reuse | None = None
    operands: Mapping[Node, Location] = field(default_factory=dict)
    named: tuple[tuple[str, Node], ...] = ()
    given: Sequence[Setting] = ()
    seen: Collection[tuple[str, object]] = ()
    is_measured: bool = False
    samples: BadSamples | None = None  # The dataset's samples that the failure came from.

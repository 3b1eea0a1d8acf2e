"""A failure as a replay saw it, with the evidence that is particular to each kind."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.findings import Location
from torchsleuth.replay.observations.data import BadSamples
from torchsleuth.replay.observations.ranks import Parting
from torchsleuth.replay.observations.values import (
    Definition,
    Frame,
    Layer,
    Number,
    Origin,
    Sample,
    Setting,
    Value,
)


@dataclass(frozen=True)
class Observation:
    """One exception, or with no `exception`, a loss that turned NaN or infinite.

    `stack` holds the user's frames, outermost first; `site` is the last, and `expression` its text.
    `operation` is empty when no torch operation failed. `call` is then the called function as
    the user spelled it, if a call failed, and `operands` are its arguments.
    `values` are the parts of the failing statement, and `variables` that function's other locals.
    `fingerprint` is equal for executions of an operation on equal inputs. `twin` is the same
    call when it last went well. `frames`, `building` and `owner` are as an `Origin`'s.
    `unused_parameters` are the parts of a `DistributedDataParallel`'s model that got no gradient.
    `inspected` says that the inspector followed the whole of the failing step.
    """

    exception: str = ""
    message: str = ""
    operation: str = ""
    call: str = ""
    expression: str = ""
    stack: tuple[Location, ...] = ()
    operands: tuple[Value, ...] = ()
    violation: Violation | None = None
    layer: Layer | None = None
    values: tuple[Value, ...] = ()
    variables: tuple[Value, ...] = ()
    settings: tuple[Setting, ...] = ()
    batch: Batch | None = None
    data: BadSamples | None = None
    overwrite: Overwrite | None = None
    freed_graph: FreedGraph | None = None
    non_finite: NonFinite | None = None
    parting: Parting | None = None
    unused_parameters: tuple[Layer, ...] = ()
    memory: tuple[Allocation, ...] = ()
    frames: tuple[Frame, ...] = ()
    building: Origin | None = None
    owner: Origin | None = None
    twin: Origin | None = None
    fingerprint: str = ""
    device: str = ""
    torch_version: str = ""
    limits: tuple[str, ...] = ()
    inspected: bool = False

    @property
    def site(self) -> Location | None:
        return self.stack[-1] if self.stack else None

    @property
    def tensors(self) -> tuple[Value, ...]:
        """The operands that are tensors."""
        return tuple(operand for operand in self.operands if operand.is_tensor)

    def operand(self, *names: str) -> Value | None:
        """Returns the operand for the first of these parameter names that is present."""
        return next((o for name in names for o in self.operands if o.name == name), None)

    def value(self, expression: str) -> Value | None:
        """What a part of the failing statement, or a local variable, held."""
        known = (*self.values, *self.operands, *self.variables)
        return next((value for value in known if value.expression == expression), None)


@dataclass(frozen=True)
class Element:
    index: tuple[int, ...] = ()
    value: Number = 0


@dataclass(frozen=True)
class Violation:
    """Elements of the operand named `operand` outside `low` to `high`, both of them valid.

    `kind` is `class-target`, `embedding-index`, `index` or `probability`. `bound_by` names the
    operand whose size along `dimension` sets the range. `elements` are the first few of `count`,
    out of `total`. `histogram` pairs integer values with their counts, lowest value first; of
    very many, it keeps both ends.
    """

    kind: str = ""
    operand: str = ""
    low: Number = 0
    high: Number = 0
    bound_by: str = ""
    dimension: int | None = None
    ignore_index: int | None = None
    count: int = 0
    total: int = 0
    elements: tuple[Element, ...] = ()
    histogram: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Batch:
    """The batch that the operands came from, or that could not be collated.

    `fields` are its tensors, named as in `[0]` or `['target']`. `samples` is filled when collating
    failed, with a few of each distinct form. `loader` is where the `DataLoader` was built.
    """

    expression: str = ""
    size: int | None = None
    indices: tuple[str, ...] = ()
    fields: tuple[Value, ...] = ()
    samples: tuple[Sample, ...] = ()
    loader: Location | None = None
    settings: tuple[Setting, ...] = ()
    worker: int | None = None


@dataclass(frozen=True)
class Overwrite:
    """`saved_by` kept `tensor` for the backward pass, and `written_by` then changed it in place."""

    tensor: Origin | None = None
    saved_by: Origin | None = None
    written_by: Origin | None = None


@dataclass(frozen=True)
class FreedGraph:
    """The backward pass at `freed_at` freed the graph of `made_by`, which `reused_by` built on.

    `kept` is the assignment that carried the tensor over. With no `reused_by`, the very same
    result went backward twice. `same_step` says that `made_by` and `reused_by` belong to one
    forward pass, as when two losses share it. Beside an `Overwrite` there is no `freed_at`: the
    graph is that of an earlier step, which was retained.
    """

    made_by: Origin | None = None
    reused_by: Origin | None = None
    freed_at: Location | None = None
    kept: Definition | None = None
    same_step: bool = False


@dataclass(frozen=True)
class NonFinite:
    """The first operation that made a NaN or an infinity: its `inputs` show what it was given.

    `phase` is `forward`, `backward` (the gradient of `origin`), `update` (an optimizer's step) or
    `data` (it came in from outside torch). `kind` is `nan` or `inf`.
    """

    origin: Origin | None = None
    phase: str = "forward"
    kind: str = "nan"


@dataclass(frozen=True)
class Allocation:
    """The live tensors that one line made: how many, their bytes, and the largest of them."""

    location: Location | None = None
    size: int = 0
    count: int = 0
    shape: tuple[int, ...] = ()
    dtype: str = ""
    device: str = ""
    requires_grad: bool = False

"""An expression on a slice, and the way to it from the failure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from torchsleuth.blame import sides
from torchsleuth.blame.violation import Strand
from torchsleuth.provenance.flow import Callers
from torchsleuth.provenance.graph import Form, Node
from torchsleuth.source.values import Span

# What an operation does with the offending property.
# raises: it is the one that fails.
# passes: it hands the tensor on unchanged.
# keeps: it keeps the property, and changes others.
# moves: it moves the property to another axis.
# decides: it sets the property.
# creates: it makes a tensor from no other.
# layer: a layer is built there.
# unseen: no tensor is known there.
Role = Literal["raises", "passes", "keeps", "moves", "decides", "creates", "layer", "unseen"]


@dataclass(eq=False, slots=True)
class Reach:
    """An expression on the slice, and the way there from the failure.

    `node` is the operation that it is (`is_node`), or that it feeds. `steps` measures the way
    through tensors, and `hops` the way from that operation through Python's names. `side` says
    whether it gives the elements of a breach, or their bound.
    """

    span: Span
    callers: Callers
    node: Node
    role: Role
    strand: Strand = None
    steps: float = 0
    hops: float = 0
    previous: Reach | None = None
    link: str = ""
    is_condition: bool = False
    form: Form | None = None
    side: sides.Side = ""

    @property
    def is_node(self) -> bool:
        return not self.link

    @property
    def operand_strand(self) -> Strand:
        """The offending size, dtype or the like of the failing operand that this leads to."""
        return next((r.strand for r in [*self.way_back()][-2::-1] if r.is_node), None)

    @property
    def distance(self) -> float:
        return self.steps + self.hops

    def way_back(self) -> Iterator[Reach]:
        """Yields the reaches from this one to the failure."""
        reach: Reach | None = self
        while reach is not None:
            yield reach
            reach = reach.previous

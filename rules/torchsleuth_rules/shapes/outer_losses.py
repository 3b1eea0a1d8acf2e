"""Finds a flat tensor and a column that broadcast to a square inside a regression loss's input."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number, Span, Tensor
from torchsleuth_rules.support.edits import append_call, make_fix
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.names import functional
from torchsleuth_rules.support.wording import code

_LOSSES = functional("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")


class Square(NamedTuple):
    """`step` combines `flat` and `column`. The other side of `loss` has `rank` dimensions."""

    loss: Operation
    step: Operation
    flat: Span
    column: Span
    rank: int | None

    @property
    def fix(self) -> Fix | None:
        span, call = (
            (self.flat, "unsqueeze(-1)") if self.rank == 2 else (self.column, "squeeze(-1)")
        )
        return make_fix(
            f"Apply `{call}` to {code(span)}",
            append_call(span, call),
            assumption="each sample has one prediction and one target",
        )


def unintended_squares(facts: Facts) -> Iterator[Square]:
    for loss in facts.operations(*_LOSSES):
        for name, other in (("input", "target"), ("target", "input")):
            side, opposite = loss.tensor(name), loss.tensor(other)
            if not (
                side and opposite and _is_square(side) and _is_one_each(opposite, side.size(0))
            ):
                continue
            for step in path_back(loss, name, _is_square)[-1:]:
                by_rank = {
                    value.rank: span
                    for value, span in step.operands.values()
                    if isinstance(value, Tensor) and _is_one_each(value, side.size(0))
                }
                if len(by_rank) == 2:
                    yield Square(loss, step, by_rank[1], by_rank[2], opposite.rank)


def _is_square(tensor: Tensor) -> bool:
    return tensor.rank == 2 and tensor.size(0).same(tensor.size(1)) and tensor.size(0).high > 1


def _is_one_each(tensor: Tensor, rows: Number) -> bool:
    is_narrow = tensor.rank == 1 or (tensor.rank == 2 and tensor.size(1).same(1))
    return is_narrow and tensor.size(0).same(rows)

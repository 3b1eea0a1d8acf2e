"""The parts of a taped step: its inputs, its predictions, and where those meet targets."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ...inspection.sites import Sites
from ..cast import forward_code
from ..stage import Stage
from .tape import MOVES, RESHAPES, Op, Tape, TapedValue, lineage

CLASS_LOSSES = {"cross_entropy", "nll_loss"}
PAIRED_LOSSES = {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss"}
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
ATTENTION = "multi_head_attention_forward"
SOFTMAXES = {"softmax", "log_softmax", "gumbel_softmax"}

_BINARY_LOSSES = {"binary_cross_entropy", "binary_cross_entropy_with_logits"}
_COMPARING = {*CLASS_LOSSES, *PAIRED_LOSSES, *_BINARY_LOSSES, "gaussian_nll_loss", "sub", "gather"}
_MOST_ENTRIES = 3


class Comparison(NamedTuple):
    """`classes` is the prediction's axis of class scores, if it has one."""

    op: Op
    prediction: TapedValue
    target: TapedValue
    classes: int | None


class TapedStep:
    """`values` are everything that the step's losses were computed from, earliest first."""

    def __init__(self, tape: Tape, stage: Stage) -> None:
        self._stage, self._sites = stage, Sites(stage.project.root)
        self.values = lineage(tape.losses)
        self.users: dict[TapedValue, list[TapedValue]] = {}
        for value in self.values:
            for operand in value.op.operands if value.op else ():
                self.users.setdefault(operand, []).append(value)
        outputs = [value for value in self.values if tape.is_output(value) and value.is_activation]
        # An output that feeds another model is not a prediction.
        inner = set(lineage(operand for value in outputs for operand in operands_of(value)))
        self.outputs = [value for value in outputs if value not in inner]
        layers = [v for v in self.values if any(operand.is_weight for operand in operands_of(v))]
        self._before_layers = set(lineage(layers))

    @property
    def entries(self) -> list[TapedValue]:
        """The inputs of the first layers, largest first."""
        found = {
            operand: None
            for value in self.values
            if value.is_activation and not any(o.is_activation for o in operands_of(value))
            for operand in [o for o in operands_of(value) if o.is_data][:1]
            if len(operand.shape) > 1 and operand.held is not None and _is_dense(operand)
        }
        return sorted(found, key=lambda value: -value.held.numel())[:_MOST_ENTRIES]

    @property
    def comparisons(self) -> list[Comparison]:
        found = []
        for value in self.values:
            if value.op and value.op.name in _COMPARING and value not in self._before_layers:
                pair = sorted(value.op.operands[:2], key=lambda operand: not operand.is_activation)
                if len(pair) == 2 and pair[0].is_activation and not pair[1].is_learned:
                    found.append(_comparison(value.op, pair[0], pair[1]))
        return found

    def describe(self, op: Op) -> dict[str, Any]:
        """As `torchsleuth.rehearsal.gauges.flow.Act` reads it."""
        cast, relative = self._stage.cast, self._stage.project.relative
        stack = []
        for code, offset, line in op.frames:
            site = self._sites.at(code, offset, line)
            place = {"path": relative(code.co_filename), "line": site.line}
            if site.span:
                column, end_line, end_column = site.span
                place.update(column=column + 1, end_line=end_line, end_column=end_column + 1)
            stack.append(place)
        shapes = [list(operand.shape) for operand in op.operands[:3]]
        described = {"name": op.name, "stack": stack, "shapes": shapes}
        if op.module is None:
            return described
        home = type(op.module).__module__
        code = forward_code(op.module)
        is_own = code is not None and relative(code.co_filename)
        layer = {
            "name": cast.names().get(id(op.module), type(op.module).__name__),
            "kind": type(op.module).__name__,
            "library": "" if is_own else home.partition(".")[0],
            "made": cast.made_at(op.module),
            "batch_first": getattr(op.module, "batch_first", None) is True,
            "bidirectional": getattr(op.module, "bidirectional", None) is True,
        }
        return {**described, "layer": layer}


def _is_dense(value: TapedValue) -> bool:
    return bool(value.held.layout == torch.strided)


def _comparison(op: Op, prediction: TapedValue, target: TapedValue) -> Comparison:
    """If a mask selected the positions that count, uses the whole sequences from before it."""
    classes = op.argument(1, "dim") if op.name == "gather" else None
    classes = 1 if op.name in CLASS_LOSSES else classes
    if _is_picked(prediction) and _is_picked(target):
        whole, wanted = operands_of(prediction)[0], operands_of(target)[0]
        return Comparison(op, whole, wanted, classes and -1)
    return Comparison(op, prediction, target, classes)


def _is_picked(value: TapedValue) -> bool:
    masks = [index.held for index in operands_of(value)[1:] if index.held is not None]
    is_masked = len(masks) == 1 and masks[0].dtype == torch.bool
    return is_masked and value.op is not None and value.op.name == "getitem"


def operands_of(value: TapedValue) -> list[TapedValue]:
    return value.op.operands if value.op else []


def as_given(entry: TapedValue) -> TapedValue:
    """Returns the input as it was before the program rearranged it for its first layer."""
    while entry.op and entry.op.name in MOVES and entry.op.operands:
        earlier = entry.op.operands[0]
        is_split = entry.op.name in RESHAPES and len(earlier.shape) < len(entry.shape)
        if len(earlier.shape) < 2 or (is_split and earlier.shape[0] not in entry.shape):
            break
        entry = earlier
    return entry

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import Activation, Number, Span, Tensor
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.arguments import call_instead
from torchsleuth_rules.support.blame import (
    amended,
    apart_from,
    if_unplaced,
    report,
    suspected_operations,
)
from torchsleuth_rules.support.edits import make_fix, wrap
from torchsleuth_rules.support.gaps import likeliest_gap
from torchsleuth_rules.support.lineage import operation_of
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.names import functional
from torchsleuth_rules.support.wording import callee, code, number_text
from torchsleuth_rules.targets.activations import swap_activation
from torchsleuth_rules.targets.probabilities import (
    is_squashed_elsewhere,
    last_scoring,
    overflowing_step,
    reached_bounds,
    serves_one_layer,
    unbounded_step,
    where_it_left,
)

if TYPE_CHECKING:
    from torchsleuth.replay import observations

LOSSES = ("binary_cross_entropy",)

_NOT_PROBABILITIES = {
    "raw": "raw scores",
    "tanh": "the output of a tanh, which runs from -1 to 1",
    "relu": "the output of a ReLU, which can exceed 1",
    "log_softmax": "log-probabilities, which are negative",
}
_RESCALINGS = {(-1, 1): "({} + 1) / 2", (0, 255): "{} / 255"}

_PROGRAM = """
import torch
from torch import nn

model = nn.Sequential(nn.Linear(8, 1){last})
scores = model(torch.randn(64, 8)).squeeze(1)
labels = torch.randint(0, 2, (64,)).float(){rescale}
loss = nn.{loss}()({scores}, labels)
"""


def _program(
    last: str = "", loss: str = "BCELoss", scores: str = "scores", rescale: str = ""
) -> str:
    return _PROGRAM.format(last=last, loss=loss, scores=scores, rescale=rescale)


class BceInputRange(Rule):
    """Binary cross-entropy is given values outside 0 to 1.

    `BCELoss` and `binary_cross_entropy` take probabilities, and targets between 0 and 1. Raw
    scores from a linear layer are not probabilities. A NaN fails the same check, so an error
    that comes only after many good steps points at a diverging model.
    """

    name = "bce-input-range"
    concerns = "values"
    advice = (
        "Pass raw scores to `BCEWithLogitsLoss`, or apply a sigmoid before `BCELoss`.",
        "If the input already comes from a sigmoid, look for a NaN before it.",
        "Check that the targets are between 0 and 1, not -1 and 1 or 0 and 255.",
    )
    signatures = (
        Signature(
            "all elements of (?P<operand>input|target) should be between 0 and 1", operations=LOSSES
        ),
        Signature(
            r"(?P<operand>input|target) value should be between 0 ?~ ?1(?:, but got "
            r"(?P<value>\S+))?",
            operations=LOSSES,
        ),
        Signature(r"\bx >= 0\. && x <= 1\.", operations=LOSSES, priority=-1),
        Signature("(?P<operand>input|target)_?val >= zero", kernel=True, operations=LOSSES),
        Signature(r"(?P<operand>input|target) >= 0\. && ", kernel=True, operations=LOSSES),
    )
    examples = (
        Example(
            bad=_program(),
            fixed=_program(loss="BCEWithLogitsLoss"),
            raises="all elements of input should be between 0 and 1",
            near_misses=(
                _program(", nn.Sigmoid()"),
                _program(scores="scores.clamp(0, 1)"),
                _program(", nn.Tanh()", scores="(scores + 1) / 2"),
            ),
        ),
        Example(
            bad=_program(", nn.Tanh()"),
            fixed=_program(", nn.Sigmoid()"),
            raises="all elements of input should be between 0 and 1",
        ),
        Example(
            bad=_program(", nn.Sigmoid()", rescale=" * 2 - 1"),
            fixed=_program(", nn.Sigmoid()"),
            raises="all elements of target should be between 0 and 1",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for operation in facts.operations(*functional(*LOSSES)):
            for name in ("input", "target"):
                if finding := self._from_source(operation, name, facts):
                    yield finding

    def diagnose(self, failure: Failure) -> Finding:
        seen = failure.observation
        violation = seen.violation if seen else None
        name = violation.operand if violation else failure.details.get("operand", "input").lower()
        value = seen.operand(name) if seen else None
        operations = suspected_operations(failure, *functional(*LOSSES))
        facts = None if value and value.nan_count else failure.facts
        found = (self._from_source(operation, name, facts) for operation in operations if facts)
        finding = next(filter(None, found), None)
        finding = finding or self._from_run(failure, _doubtful(operations, name), name, value)
        evidence = observed.range_evidence(seen)
        return amended(finding, evidence=evidence)

    def _from_source(self, operation: Operation, name: str, facts: Facts) -> Finding | None:
        tensor = operation.tensor(name)
        if tensor is None or tensor.values.within(0, 1):
            return None
        activation = tensor.activation
        if name == "input" and activation and _can_leave_range(activation, operation):
            return self._unsquashed(operation, tensor, activation, facts)
        if name == "input" and (overflow := overflowing_step(operation)):
            return self._overflowing(operation, *overflow)
        marks = tensor.values.marks or reached_bounds(operation, name, tensor)
        stray = next((mark for mark in marks if mark.high < 0 or mark.low > 1), None)
        return self._stray(operation, name, tensor, stray) if stray else None

    def _unsquashed(
        self, operation: Operation, scores: Tensor, activation: Activation, facts: Facts
    ) -> Finding:
        maker = operation_of(activation.origin, operation)
        place = activation.origin.span
        scoring = last_scoring(operation) if activation.kind == "raw" else None
        place = scoring.span if scoring else place
        loss = operation.layer.span if operation.layer else operation.span
        blames_loss = activation.kind == "raw" and is_squashed_elsewhere(activation, facts)
        if activation.kind == "raw":
            alone = scoring and not blames_loss and serves_one_layer(scoring, facts)
            squashed = _squashed(place if alone else operation.operands["input"].span)
            with_logits = _with_logits(operation, facts)
            fixes = [with_logits, squashed] if blames_loss else [squashed, with_logits]
        else:
            place = maker.layer.span if maker and maker.layer else place
            wanted = "softmax" if activation.kind == "log_softmax" else "sigmoid"
            edits = swap_activation(maker, wanted, facts)
            assumption = "these outputs are meant to be probabilities wherever they are used"
            fixes = [make_fix(f"Use a {wanted} instead", edits, assumption=assumption)]
        given = _NOT_PROBABILITIES[activation.kind]
        subject = code(operation.operands["input"].span)
        return report(
            self,
            Conflict(self.name, operation, "", certain=scores.values.high < 0),
            f"{callee(operation.span)} needs probabilities, but {subject} holds {given}",
            (loss if blames_loss else place).location,
            label="needs values from 0 to 1" if blames_loss else "not limited to 0 to 1",
            related=(
                Related(place.location, f"{code(place)} gives {given}"),
                Related(operation.location, "binary cross-entropy rejects them here"),
                Related(loss.location, "the loss is chosen here"),
            ),
            fixes=fixes,
        )

    def _overflowing(self, loss: Operation, step: Operation, given: str, remedy: str) -> Finding:
        rescaled = make_fix(
            "Rescale it to run from 0 to 1",
            wrap(step.span, remedy) if remedy else (),
            assumption="whatever else reads these values expects probabilities too",
        )
        return report(
            self,
            Conflict(self.name, loss, "", certain=False),
            f"{callee(loss.span)} needs probabilities, but is given {given}",
            step.location,
            related=[Related(loss.location, "binary cross-entropy rejects them here")],
            fixes=[rescaled],
        )

    def _stray(self, operation: Operation, name: str, tensor: Tensor, value: Number) -> Finding:
        operand = operation.operands[name].span
        written, step = written_at(value), unbounded_step(operation, name)
        place = written.span if written else step.span if step else operand
        marks = sorted(mark.constant for mark in tensor.values.marks if mark.constant is not None)
        is_spread = name == "target" and len(marks) == 2 and tensor.values.within(*marks)
        return report(
            self,
            Conflict(self.name, operation, "", found=value, certain=False),
            f"{code(operand)} can reach {value}, but {callee(operation.span)} needs 0 to 1",
            place.location,
            label=f"reaches {value}",
            related=[Related(operation.location, f"{callee(operation.span)} rejects it here")],
            fixes=[_rescaled(operand, marks[0], marks[1]) if is_spread else None],
        )

    def _from_run(
        self,
        failure: Failure,
        operation: Operation | None,
        name: str,
        value: observations.Value | None,
    ) -> Finding:
        tensor = operation.tensor(name) if operation else None
        operand = operation.operands.get(name) if operation else None
        text = operand.text if operand else value.expression if value else ""
        subject = code(text) if text else f"the {name} of binary cross-entropy"
        is_nan = bool(value and value.nan_count) or "nan" in failure.details.get("value", "")
        if is_nan or (tensor and tensor.values.within(0, 1)):
            first = observed.first_appearance(value, lambda origin: not origin.finite)
            how = "holds NaN" if is_nan else "is limited to 0 to 1, so it most likely holds NaN"
            location = first.location if first else None
            gap = None if location else likeliest_gap(failure.facts)
            return self.finding(
                f"{subject} {how}, which binary cross-entropy rejects"
                + (f"; {gap[1]}" if gap else ""),
                gap[0].location if gap else location or failure.site,
                certainty="likely" if location else "unknown",
                advice=["Replay to find the first operation that makes a NaN."] * (not location),
            )
        location = where_it_left(operation, name, value)
        reach = _reach(value) or "is not all between 0 and 1"
        called = observed.related_at(failure.site, "binary cross-entropy rejects it here")
        return self.finding(
            f"{subject} {reach}, but must hold probabilities{if_unplaced(failure)}",
            location or failure.site,
            certainty="likely" if location else "unknown",
            related=apart_from(location or failure.site, [called]),
        )


def _can_leave_range(activation: Activation, loss: Operation) -> bool:
    if activation.kind != "tanh":
        return activation.kind in _NOT_PROBABILITIES
    step = operation_of(activation.origin, loss)
    given = step.tensor("input") if step else None
    return given is None or given.values.low < 0


def _doubtful(losses: list[Operation], name: str) -> Operation | None:
    """The first whose operand is not known to be from 0 to 1, else the first."""
    return min(
        losses, key=lambda o: bool((t := o.tensor(name)) and t.values.within(0, 1)), default=None
    )


def _reach(value: observations.Value | None) -> str:
    if value is None or value.minimum is None or value.maximum is None:
        return ""
    return f"runs from {number_text(value.minimum)} to {number_text(value.maximum)}"


def _squashed(scores: Span) -> Fix | None:
    return make_fix(
        f"Apply a sigmoid to {code(scores)}",
        wrap(scores, "{torch.sigmoid}({})"),
        assumption="whatever else reads these scores expects probabilities too",
    )


def _with_logits(operation: Operation, facts: Facts) -> Fix | None:
    layer = operation.layer
    if layer is None:
        name, call = "torch.nn.functional.binary_cross_entropy_with_logits", operation.span
    else:
        name, call = "torch.nn.BCEWithLogitsLoss", layer.span
        uses = (o for o in facts.operations(operation.name) if o.layer and o.layer.span == call)
        if layer.cls or any((t := use.tensor("input")) and t.values.within(0, 1) for use in uses):
            return None
    return make_fix(
        f"Use `{name.rpartition('.')[2]}`, which takes raw scores",
        call_instead(call, name),
        assumption="no other code compares these scores with 0.5 as if they were probabilities",
    )


def _rescaled(target: Span, low: float, high: float) -> Fix | None:
    template = _RESCALINGS.get((int(low), int(high)))
    return make_fix(
        f"Rescale {code(target)} to run from 0 to 1",
        wrap(target, template) if template else (),
        assumption=f"{low:g} is the negative class and {high:g} the positive one",
    )

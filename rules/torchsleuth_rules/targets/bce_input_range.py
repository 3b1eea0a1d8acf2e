from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.advice import When
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding, Fix
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import Activation, Number, Span
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.arguments import call_instead
from torchsleuth_rules.support.blame import amended, report, suspected_operations
from torchsleuth_rules.support.edits import make_fix, wrap
from torchsleuth_rules.support.lineage import operation_of
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.names import functional
from torchsleuth_rules.support.ranges import RangeRule, breach_of, tensor_of
from torchsleuth_rules.support.suspicions import FAIR, SURE, stands_for, suspected
from torchsleuth_rules.support.wording import callee, code, number_text
from torchsleuth_rules.targets.activations import swap_activation
from torchsleuth_rules.targets.probabilities import (
    is_squashed_elsewhere,
    overflowing_step,
    reached_bounds,
    serves_one_layer,
)
from torchsleuth_rules.training.nan_sources import nan_sources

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


class _Fault(NamedTuple):
    """What the source shows to be wrong with an operand."""

    message: str
    mark: Number | None = None
    certain: bool = False


def _program(
    last: str = "", loss: str = "BCELoss", scores: str = "scores", rescale: str = ""
) -> str:
    return _PROGRAM.format(last=last, loss=loss, scores=scores, rescale=rescale)


class BceInputRange(RangeRule):
    """Binary cross-entropy is given values outside 0 to 1.

    `BCELoss` and `binary_cross_entropy` take probabilities, and targets between 0 and 1. Raw
    scores from a linear layer are not probabilities. A NaN fails the same check, so an error
    that comes only after many good steps points at a diverging model.
    """

    name = "bce-input-range"
    advice = (
        When(
            r"^(?!.*all elements of target)",
            "Pass raw scores to `BCEWithLogitsLoss`, or apply a sigmoid before `BCELoss`.",
        ),
        When(
            r"^(?!.*all elements of target)",
            "If the input already comes from a sigmoid, look for a NaN before it.",
        ),
        When(
            r"^(?!.*all elements of input)",
            "Check that the targets are between 0 and 1, not -1 and 1 or 0 and 255.",
        ),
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
                if fault := _fault_in(operation, name):
                    yield self._from_source(operation, fault)

    def breach_in(self, operation: Operation, facts: Facts) -> Breach | None:
        names = ("input", "target") if operation.name in functional(*LOSSES) else ()
        name = next((name for name in names if _fault_in(operation, name)), None)
        return _breach(operation, name, facts) if name else None

    def breach(self, failure: Failure) -> Breach:
        seen = failure.observation
        broken = seen.violation if seen else None
        name = broken.operand if broken else failure.details.get("operand", "input").lower()
        losses = suspected_operations(failure, *functional(*LOSSES))
        loss = min(losses, key=lambda o: (not _fault_in(o, name), _is_valid(o, name)), default=None)
        breach = _breach(loss, name, failure.facts) if loss else Breach(name, is_probability=True)
        value = seen.operand(name) if seen else None
        if value is not None:
            first = broken.elements[0].value if broken and broken.elements else None
            first = math.nan if value.nan_count else first
            return replace(breach, value=first, place=value.location, is_measured=True)
        is_nan = "nan" in failure.details.get("value", "") or (loss and _is_valid(loss, name))
        return replace(breach, value=math.nan) if is_nan else breach

    def diagnose(self, failure: Failure) -> Finding:
        breach, seen = self.breach(failure), failure.observation
        loss, name = breach.operation, breach.operand
        value = seen.operand(name) if seen else None
        operand = loss.operands.get(name) if loss else None
        text = operand.text if operand else value.expression if value else ""
        subject = code(text) if text else f"the {name} of binary cross-entropy"
        if _is_nan(breach):
            is_told = value or "value" in failure.details
            how = "holds NaN" if is_told else "is limited to 0 to 1, so it most likely holds NaN"
            finding = self.finding(
                f"{subject} {how}, which binary cross-entropy rejects",
                loss.location if loss else failure.site,
                certainty="unknown",
                advice=[] if seen else ["Replay to find the first operation that makes a NaN."],
            )
        elif loss and (fault := _fault_in(loss, name)):
            finding = self._from_source(loss, fault)
        else:
            reach = "is not all between 0 and 1"
            if value and value.minimum is not None and value.maximum is not None:
                low, high = number_text(value.minimum), number_text(value.maximum)
                reach = f"is {low} throughout" if low == high else f"runs from {low} to {high}"
            message = f"{subject} {reach}, but must hold probabilities"
            finding = self.stated(breach, message, failure)
        return amended(finding, evidence=observed.range_evidence(seen))

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        breach = site.violation.breach
        if breach is None:
            return
        loss = breach.operation
        written = written_at(breach.mark)
        if _is_nan(breach):
            yield from nan_sources(site)
        elif loss and (activation := _unsquashed(loss, breach.operand)):
            yield from _of_scores(site, breach, activation)
        elif stands_for(site, written and written.span):
            overflow = overflowing_step(loss) if loss and breach.operand == "input" else None
            fix = _rescaled(breach) or make_fix(
                "Rescale it to run from 0 to 1",
                wrap(overflow[0].span, overflow[2]) if overflow and overflow[2] else (),
                assumption="whatever else reads these values expects probabilities too",
            )
            strength = SURE if breach.is_measured or breach.mark or overflow else FAIR
            yield from suspected("not limited to 0 to 1", strength, fix, written and written.span)

    def _from_source(self, loss: Operation, fault: _Fault) -> Finding:
        conflict = Conflict(self.name, loss, "", found=fault.mark, certain=fault.certain)
        return report(self, conflict, fault.message)


def _fault_in(loss: Operation, name: str) -> _Fault | None:
    tensor = loss.tensor(name)
    if tensor is None or _is_valid(loss, name):
        return None
    subject, needs = code(loss.operands[name].span), f"{callee(loss.span)} needs"
    if activation := _unsquashed(loss, name):
        message = (
            f"{needs} probabilities, but {subject} holds {_NOT_PROBABILITIES[activation.kind]}"
        )
        return _Fault(message, certain=tensor.values.high < 0)
    if name == "input" and (overflow := overflowing_step(loss)):
        return _Fault(f"{needs} probabilities, but is given {overflow[1]}")
    marks = tensor.values.marks or reached_bounds(loss, name, tensor)
    mark = next((mark for mark in marks if mark.high < 0 or mark.low > 1), None)
    return _Fault(f"{subject} can reach {mark}, but {needs} 0 to 1", mark) if mark else None


def _breach(loss: Operation, name: str, facts: Facts | None) -> Breach:
    fault = _fault_in(loss, name)
    return replace(
        breach_of(loss, name, fault.mark if fault else None, None, facts), is_probability=True
    )


def _is_valid(loss: Operation, name: str) -> bool:
    tensor = loss.tensor(name)
    return tensor is not None and tensor.values.within(0, 1)


def _is_nan(breach: Breach) -> bool:
    return breach.value is not None and math.isnan(breach.value)


def _unsquashed(loss: Operation, name: str) -> Activation | None:
    """Returns the input's last activation, if its output can fall outside 0 to 1."""
    tensor = loss.tensor(name) if name == "input" else None
    activation = tensor.activation if tensor else None
    return activation if activation and _can_leave_range(activation, loss) else None


def _of_scores(site: Site, breach: Breach, activation: Activation) -> Iterator[Suspicion]:
    loss, facts = breach.operation, breach.facts
    assert loss is not None and facts is not None
    note = f"gives {_NOT_PROBABILITIES[activation.kind]}"
    if activation.kind != "raw":
        maker = operation_of(activation.origin, loss)
        place = maker.layer.span if maker and maker.layer else activation.origin.span
        if stands_for(site, place):
            wanted = "softmax" if activation.kind == "log_softmax" else "sigmoid"
            edits = swap_activation(maker, wanted, facts)
            assumption = "these outputs are meant to be probabilities wherever they are used"
            fix = make_fix(f"Use a {wanted} instead", edits, assumption=assumption)
            yield from suspected(note, SURE, fix, place)
        return
    chosen = loss.layer.span if loss.layer else loss.span
    is_scores, is_loss = stands_for(site, None), stands_for(site, chosen)
    stays = (is_scores or is_loss) and is_squashed_elsewhere(activation, facts)
    if is_scores:
        there = facts.operations_at(site.span.file.path, site.span.location.line)
        steps = [step for step in there if step.span == site.span and not site.is_crash]
        is_alone = steps and not stays and serves_one_layer(steps[-1], facts)
        fix = _squashed(site.span if is_alone else loss.operands["input"].span)
        yield from suspected(note, 1 if stays else SURE, fix)
    if is_loss:
        fix = _with_logits(loss, facts)
        yield from suspected("needs values from 0 to 1", SURE if stays else 1, fix, chosen)


def _can_leave_range(activation: Activation, loss: Operation) -> bool:
    if activation.kind != "tanh":
        return activation.kind in _NOT_PROBABILITIES
    step = operation_of(activation.origin, loss)
    given = step.tensor("input") if step else None
    return given is None or given.values.low < 0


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


def _rescaled(breach: Breach) -> Fix | None:
    """Rescales a target that the source shows to run from -1 to 1, or from 0 to 255."""
    tensor, loss = tensor_of(breach), breach.operation
    if not (tensor and loss and breach.operand == "target" and len(breach.levels) == 2):
        return None
    (low, high), target = sorted(breach.levels), loss.operands["target"].span
    template = _RESCALINGS.get((int(low), int(high))) if tensor.values.within(low, high) else None
    return make_fix(
        f"Rescale {code(target)} to run from 0 to 1",
        wrap(target, template) if template else (),
        assumption=f"{low:g} is the negative class and {high:g} the positive one",
    )

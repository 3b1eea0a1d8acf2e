from __future__ import annotations

import math
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Rule
from torchsleuth.findings import Evidence, Finding, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Activation
from torchsleuth_rules.support.blame import apart_from
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.lineage import operation_of
from torchsleuth_rules.support.names import functional, short_name
from torchsleuth_rules.support.wording import callee, code
from torchsleuth_rules.targets.activations import remove_activation
from torchsleuth_rules.targets.labels import class_count

_APPLIED_BY = {
    "cross_entropy": "softmax",
    "nll_loss": "softmax",
    "binary_cross_entropy_with_logits": "sigmoid",
}

_PROGRAM = """
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4){last})
optimizer = torch.optim.Adam(model.parameters(), lr=0.3)
for step in range(60):
    loss = nn.{loss}()(model(torch.eye(4)), {target})
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def _program(last: str = "", loss: str = "CrossEntropyLoss") -> str:
    target = "torch.eye(4)" if loss.startswith("BCE") else "torch.arange(4)"
    return _PROGRAM.format(last=last, loss=loss, target=target)


class DoubleSoftmax(Rule):
    """Probabilities are passed to a loss that applies softmax itself.

    `cross_entropy` takes raw scores. Given the output of a softmax it raises nothing, but the
    gradients shrink and the loss stalls well above zero. The same goes for a sigmoid before
    `BCEWithLogitsLoss`.
    """

    name = "double-softmax"
    advice = (
        "Pass the raw scores to the loss, and apply softmax only where probabilities are reported.",
    )
    examples = (
        Example(
            bad=_program(", nn.Softmax(dim=1)"),
            fixed=_program(),
            symptom="loss.item() > 0.5",
            near_misses=(
                _program(", nn.LogSoftmax(dim=1)"),
                _program(", nn.LogSoftmax(dim=1)", "NLLLoss"),
                _program(", nn.Softmax(dim=1), nn.Linear(4, 4)"),
            ),
        ),
        Example(
            bad=_program(", nn.Sigmoid()", "BCEWithLogitsLoss"),
            fixed=_program("", "BCEWithLogitsLoss"),
            symptom="loss.item() > 0.5",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for loss in facts.operations(*functional(*_APPLIED_BY)):
            activation = _activation_before(loss)
            if activation and activation.kind == _APPLIED_BY[short_name(loss)]:
                yield self._finding(loss, activation, facts)

    def _finding(self, loss: Operation, activation: Activation, facts: Facts) -> Finding:
        first, kind = operation_of(activation.origin, loss), activation.kind
        place = first.layer.span if first and first.layer else activation.origin.span
        again = (
            "takes their log-softmax"
            if short_name(loss) == "nll_loss"
            else f"applies {kind} itself"
        )
        return self.finding(
            f"{code(place)} turns the scores into probabilities, but {callee(loss.span)} {again}",
            place.location,
            raised_at=loss.location,
            label=f"the first {kind}",
            related=apart_from(place.location, [Related(loss.location, f"the second {kind}")]),
            evidence=_floor(loss) if kind == "softmax" else (),
            fixes=[
                make_fix(
                    f"Remove the {kind}, and pass raw scores to the loss",
                    remove_activation(first, facts),
                    assumption=f"code that reports probabilities will apply the {kind} itself",
                )
            ],
        )


def _activation_before(loss: Operation) -> Activation | None:
    """Returns the activation before the loss or, for `nll_loss`, before its log-softmax."""
    scores = loss.tensor("input")
    if short_name(loss) == "nll_loss":
        last = scores.activation if scores else None
        step = operation_of(last.origin, loss) if last and last.kind == "log_softmax" else None
        scores = step.tensor("input") if step else None
    return scores.activation if scores and scores.values.within(0, 1) else None


def _floor(loss: Operation) -> Iterator[Evidence]:
    count = class_count(loss)
    if count and count.integer:
        least = math.log(1 + (count.integer - 1) / math.e)
        yield Evidence(
            "source", f"with {count} classes, a sample's loss cannot fall below {least:.2f}"
        )

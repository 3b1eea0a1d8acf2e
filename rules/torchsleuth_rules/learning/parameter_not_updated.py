from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.gauges.weights import Weight, Weights
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts
from torchsleuth_rules.learning import neglect
from torchsleuth_rules.learning.idle_weights import learns_more, subject
from torchsleuth_rules.learning.neglect import Cause
from torchsleuth_rules.learning.reasons import Reason, reason_for
from torchsleuth_rules.learning.stale_optimizers import stale_optimizers
from torchsleuth_rules.support.wording import code

_FEWEST_PASSES = 3

PROGRAM = """
import copy

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 8)
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.body(x).tanh())


torch.manual_seed(0)
model = Net()
{setup}
first = model.head.weight.detach().clone()
for step in range(12):
    x = torch.randn(16, 4)
    loss = nn.functional.mse_loss(model(x), {target})
    model.zero_grad()
    loss.backward()
    {update}
"""
BUILT = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)"
REPLACED = "model.head = nn.Linear(8, 1)"
UNCHANGED = "torch.equal(first, model.head.weight)"


def _program(*setup: str, target: str = "x[:, :1]", update: str = "optimizer.step()") -> str:
    return PROGRAM.format(setup="\n".join(setup), target=target, update=update)


def _measured(bad: str) -> Example:
    return Example(bad=bad, fixed=_program(BUILT), symptom=UNCHANGED, static=False)


class ParameterNotUpdated(Rule):
    """Weights get gradients, and nothing ever changes them.

    An optimizer keeps the very tensors that it was given. It knows nothing of a head that is
    replaced afterwards, a model that is built again, a layer that was frozen and filtered out,
    or layers in a plain list. The same comes of an optimizer that is never stepped, and of a
    learning rate of 0. The loss may still fall, since the other weights make up for it.

    A rehearsal compares each weight with a checksum from its first step. Weights that are left
    out of the optimizer may be meant to stay: if they were loaded or are in evaluation mode, it is
    only a hint, and nothing is said about a copy of another model or one that only makes targets.
    `check` reports a layer that is replaced after the optimizer was given it.
    """

    name = "parameter-not-updated"
    examples = (
        Example(
            bad=_program(BUILT, REPLACED),
            fixed=_program(REPLACED, BUILT),
            symptom=UNCHANGED,
            near_misses=(
                _program(BUILT, REPLACED, BUILT),
                _program(
                    BUILT,
                    REPLACED,
                    'optimizer.add_param_group({"params": model.head.parameters()})',
                ),
                _program(BUILT, REPLACED, "model.head.requires_grad_(False)"),
                _program(BUILT, "teacher = copy.deepcopy(model)", target="teacher(-x)"),
            ),
        ),
        _measured(_program(BUILT.replace("model.", "model.body."))),
        _measured(_program(BUILT, update="print(loss.item())")),
        _measured(_program(BUILT.replace("0.1", "0.0"))),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for layer, cause in stale_optimizers(facts):
            yield self._finding(f"{code(layer)} is never updated", cause)

    def measure(self, measured: Measured) -> Iterator[Finding]:
        reading = measured.readings.first(Weights)
        if reading is None:
            return
        yield from self._remade(reading, measured)
        groups: dict[Reason, list[Weight]] = defaultdict(list)
        for weight in reading.idle:
            is_idle = weight.is_nonzero and not weight.has_changed
            if is_idle and (reason := reason_for(weight, reading)):
                groups[reason].append(weight)
        for reason, weights in groups.items():
            passes = max(weight.passes for weight in weights)
            cause = neglect.cause_of(reason, weights, reading, measured)
            if cause and passes >= _FEWEST_PASSES:
                got = f"got gradients in {counted(passes, 'backward pass', 'backward passes')}"
                yield self._finding(
                    f"{subject(weights)} {got} and never changed", cause, _seen(weights, reading)
                )

    def _remade(self, reading: Weights, measured: Measured) -> Iterator[Finding]:
        has_strays = any(optimizer.has_strays for optimizer in reading.optimizers)
        for remade in reading.remade if reading.optimizers else ():
            if remade.passes < _FEWEST_PASSES or not remade.stack:
                continue
            place = remade.stack[-1]
            seen = f"{remade.passes} backward passes each reached new weights that were made here"
            if remade.is_layer:
                yield self._finding(
                    "this layer never learns", neglect.remade(measured.facts(), place), seen
                )
            elif has_strays and (cause := neglect.rebound(measured.facts(), place)):
                yield self._finding("this weight is never updated", cause, seen)

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        return learns_more(before, after)

    def _finding(self, symptom: str, cause: Cause, seen: str = "") -> Finding:
        return self.finding(
            f"{symptom}: {cause.text}",
            cause.place,
            severity="hint" if cause.may_be_meant else None,
            related=cause.related,
            evidence=[Evidence("rehearsal", seen)] if seen else [],
            fixes=[cause.fix],
            advice=[cause.advice] if cause.advice else [],
        )


def _seen(weights: Sequence[Weight], reading: Weights) -> str:
    stayed = counted(len(weights), "weight tensor")
    return f"{stayed} kept every bit from the first step on, while {reading.learning:,} learned"

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Location, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.gauges.weights import Cut, Weight, Weights
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts
from torchsleuth_rules.learning import cuts
from torchsleuth_rules.learning.cuts import Break
from torchsleuth_rules.learning.idle_weights import learns_more, subject
from torchsleuth_rules.support.stacks import underlined

_FEWEST_UPDATES = 3

PROGRAM = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
body, head, spare = nn.Linear(4, 8), nn.Linear(8, 1), nn.Linear(8, 1)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters(), *spare.parameters()], lr=0.1)
first = body.weight.detach().clone()
for step in range(12):
    x = torch.randn(16, 4)
    {features}
    loss = nn.functional.mse_loss(head(features), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
UNCHANGED = "torch.equal(first, body.weight)"


def _program(*lines: str) -> str:
    return PROGRAM.format(features="\n    ".join(lines))


def _measured(*lines: str) -> Example:
    fixed = _program("features = body(x)")
    return Example(bad=_program(*lines), fixed=fixed, symptom=UNCHANGED, static=False)


class GradientCut(Rule):
    """Weights take part in the loss, and no gradient comes back to them.

    `detach()`, `.data`, `item()`, a trip through NumPy, `torch.tensor(...)`, `no_grad`, `argmax`
    and `round` all pass a value on without its gradient. So does reentrant checkpointing when none
    of its inputs needs a gradient, as after a frozen embedding. As long as something after the cut
    is trainable, torch does not complain, and only that part learns.

    When an optimizer's weights get no gradient in its first steps, a rehearsal follows their values
    through one forward pass to the loss, and names the operation that drops the gradient. Frozen
    weights, unused layers and outputs that are only logged are left alone. It is a hint when the
    cut looks intended: it is under a condition, inside a library's layer, or it spares weights that
    were loaded. `check` reports the checkpointing.
    """

    name = "gradient-cut"
    # If a GAN's generator is cut off, its backward pass reaches only the discriminator, whose
    # gradients are then rightly cleared unused.
    explains = ("gradients-wiped",)
    examples = (
        Example(
            bad=_program("features = checkpoint(body, x, use_reentrant=True)"),
            fixed=_program("features = checkpoint(body, x, use_reentrant=False)"),
            symptom=UNCHANGED,
            near_misses=(
                _program("features = checkpoint(body, x.requires_grad_(), use_reentrant=True)"),
                _program("features = body(x)", "print(spare(features).mean().item())"),
                _program("soft = body(x)", "features = soft + (soft.round() - soft).detach()"),
            ),
        ),
        _measured("features = body(x).detach()"),
        _measured("with torch.no_grad():", "    features = body(x)"),
        _measured("features = body(x).round()"),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for layer, found in cuts.blind_checkpoints(facts):
            message = f"{layer} never gets a gradient: {found.text}"
            yield self.finding(message, found.place, fixes=[found.fix], advice=[found.advice])

    def measure(self, measured: Measured) -> Iterator[Finding]:
        reading = measured.readings.first(Weights)
        breaks: dict[Location, Break] = {}
        groups: dict[Location, list[Weight]] = defaultdict(list)
        located: dict[Cut, Break | None] = {}
        for weight in reading.idle if reading else ():
            if reading and (cut := _cut_of(weight)):
                if cut not in located:
                    located[cut] = cuts.locate(cut, reading, measured)
                if found := located[cut]:
                    breaks.setdefault(found.place, found)
                    groups[found.place].append(weight)
        for place, weights in groups.items():
            yield self._finding(breaks[place], weights, measured.facts())

    def _finding(self, found: Break, weights: list[Weight], facts: Facts) -> Finding:
        # A pretrained backbone is often detached on purpose, instead of being frozen.
        is_spared = found.is_explicit and not any(weight.is_untrained for weight in weights)
        steps = counted(max(weight.starved for weight in weights), "step")
        got = "only gradients of zero" if weights[0].has_gradient else "no gradient"
        seen = f"the values of {counted(len(weights), 'trainable tensor')} reach the loss this way"
        return self.finding(
            f"{subject(weights)} got {got} in {steps} of the optimizer: {found.text}",
            found.place,
            severity="hint" if found.may_be_meant or is_spared else None,
            label="no gradient flows back through this",
            related=[Related(underlined(facts, at), "made here") for at in weights[0].made[-1:]],
            evidence=[Evidence("rehearsal", seen)],
            fixes=[found.fix],
            advice=[found.advice],
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        return learns_more(before, after)


def _cut_of(weight: Weight) -> Cut | None:
    """Returns the cut that keeps gradients from this weight, if there is one.

    A weight with zero gradients may still change through weight decay. A weight that changes with
    no gradient at all is being updated in another way, on purpose.
    """
    is_updated_otherwise = weight.has_changed and not weight.has_gradient
    if weight.is_nonzero or weight.starved < _FEWEST_UPDATES or is_updated_otherwise:
        return None
    if weight.is_copy and not any(cut.kind == "checkpoint" for cut in weight.cuts):
        return None
    fitting = [c for c in weight.cuts if c.stack and (c.kind == "flat") == weight.has_gradient]
    # Prefer a cut that is not discrete: a mask or an index is often computed alongside the values
    # that were meant to carry the gradient.
    return max(reversed(fitting), key=lambda cut: cut.kind != "discrete", default=None)

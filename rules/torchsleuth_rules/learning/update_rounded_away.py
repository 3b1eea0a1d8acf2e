from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from statistics import fmean

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.gauges.weights import Optimizer, Rounding, Weights
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.values import Span
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.places import ancestors, child
from torchsleuth_rules.support.stacks import nodes_that_ran, statements_on, underlined
from torchsleuth_rules.support.wording import code

_LEAST_SHARE = 0.3
_FEWEST_UPDATES = 3
_NARROW = ("bfloat16", "float16", "half")
_SETTING = re.compile(r"(?:bf)?16-true|b?float16")
_FULL = "the weights fit in memory at twice the size"

PROGRAM = """
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(32, 32){cast}
optimizer = torch.optim.Adam(model.parameters(), lr={rate})
for step in range(12):
    x = torch.randn(16, 32, dtype=model.weight.dtype)
    with torch.autocast("cpu", enabled={autocast}):
        loss = (model(x) - x).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    before = model.weight.detach().clone()
    optimizer.step()
"""
CAST = ".to(torch.bfloat16)"


class UpdateRoundedAway(Rule):
    """The weights are kept in 16 bits, in which most updates are too small to count.

    A bfloat16 number has 8 significant bits, so adding less than about 1/400 of it changes
    nothing: at a rate of 2e-5, only weights below 0.01 can move. The loss still falls, only less
    far. Keep the weights that are trained in float32, and compute in 16 bits with `autocast`.

    A rehearsal compares a sample of the weights that have a gradient before and after each step,
    and warns when fewer than 30% change. During a warm-up it goes by what the highest rate of the
    schedule could change. For an optimizer from outside torch and transformers, which may carry
    over what is rounded off, it is a hint.
    """

    name = "update-rounded-away"
    examples = (
        Example(
            bad=PROGRAM.format(cast=CAST, rate="2e-5", autocast=False),
            fixed=PROGRAM.format(cast="", rate="2e-5", autocast=True),
            symptom="(before != model.weight).float().mean() < 0.3",
            static=False,
            near_misses=(PROGRAM.format(cast=CAST, rate="1e-2", autocast=False),),
        ),
    )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        reading = measured.readings.first(Weights)
        reported = set()
        for optimizer in reading.optimizers if reading else ():
            rounding = optimizer.rounding
            if rounding and rounding.typed not in reported and (lost := _loss(optimizer, rounding)):
                reported.add(rounding.typed)
                yield self._finding(lost, optimizer, rounding, measured)

    def _finding(
        self, lost: str, optimizer: Optimizer, rounding: Rounding, measured: Measured
    ) -> Finding:
        facts, choice = measured.facts(), _choice_of_dtype(rounding, measured)
        places = [underlined(facts, at) for at in (*optimizer.made[-1:], *rounding.typed[-1:])]
        steps = counted(len(rounding.shares), "step")
        seen = (
            f"{steps} changed {min(rounding.shares):.0%} to {max(rounding.shares):.0%} of a sample"
        )
        return self.finding(
            f"the weights are {rounding.dtype}, which rounds most updates away: {lost}",
            choice.location if choice else next(reversed(places), None),
            severity=None if rounding.is_plain else "hint",
            related=[Related(at, "this updates them") for at in places[: len(optimizer.made[-1:])]],
            evidence=[Evidence("rehearsal", seen)],
            fixes=[_widening(choice)] if choice else [],
            advice=["Keep the trained weights in float32, and compute in 16 bits with `autocast`."],
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        reading = after.first(Weights)
        return reading is not None and any(each.learning for each in reading.optimizers)


def _loss(optimizer: Optimizer, rounding: Rounding) -> str:
    """Describes how much of the update is rounded away, or returns "" if little is."""
    highest, name = max(optimizer.rates, default=0.0), code(optimizer.name)
    if len(rounding.shares) < _FEWEST_UPDATES or not highest:
        return ""
    if not optimizer.warms_up and highest >= 0.9 * rounding.peak:
        # The first steps count by themselves too, so that a decayed rate is not blamed on the
        # dtype.
        share = max(fmean(rounding.shares), fmean(rounding.shares[:_FEWEST_UPDATES]))
        text = f"at a rate of {highest:g}, a step of {name} changes {share:.0%} of those"
        return f"{text} that have a gradient" if share < _LEAST_SHARE else ""
    has_levelled = optimizer.rates[-_FEWEST_UPDATES:].count(highest) == _FEWEST_UPDATES
    is_known = rounding.has_schedule and (
        highest < rounding.peak or has_levelled or highest > optimizer.rates[-1]
    )
    if is_known and rounding.is_normalized and rounding.within_reach < _LEAST_SHARE:
        text = f"even at its highest rate of {rounding.peak:g}, a step of {name} can change only"
        return f"{text} about {rounding.within_reach:.0%} of them"
    return ""


def _is_narrow(span: Span) -> bool:
    node = span.node
    if any(
        isinstance(each, ast.Call) and last_name(each) == "autocast" for each in ancestors(span)
    ):
        return False
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and bool(_SETTING.fullmatch(node.value))
    return isinstance(node, ast.Attribute) and node.attr in _NARROW


def _choice_of_dtype(rounding: Rounding, measured: Measured) -> Span | None:
    """Finds where the 16-bit dtype was chosen.

    It looks on the stack of the cast, then for a single setting that a framework may have read.
    """
    for statement in statements_on(measured.facts(), rounding.typed):
        if hasattr(statement.node, "body"):
            continue
        parts = [child(statement, node) for node in ast.walk(statement.node)]
        names = (part for part in parts if isinstance(part.node, ast.Name | ast.Attribute))
        if found := next(filter(_is_narrow, (*parts, *(follow(n)[-1] for n in names))), None):
            return found
    found_all = list(filter(_is_narrow, nodes_that_ran(measured, (*_NARROW, "true", "16"))))
    settings = [
        span
        for span in found_all
        if isinstance(span.node, ast.Constant)
        or any(last_name(each) == "set_default_dtype" for each in ancestors(span))
    ]
    return next((each[0] for each in (settings, found_all) if len(each) == 1), None)


def _widening(choice: Span) -> Fix | None:
    node, around = choice.node, ancestors(choice)[0]
    if isinstance(node, ast.Constant):
        text = str(node.value)
        wide = text.replace("-true", "-mixed") if "-" in text else "float32"
        change = edits.replace(choice, choice.text.replace(text, wide))
    else:
        is_method = isinstance(around, ast.Call) and around.func is node
        change = arguments.rename_method(choice, "float" if is_method else "float32")
    return edits.make_fix("Keep the weights in float32", change, assumption=_FULL)

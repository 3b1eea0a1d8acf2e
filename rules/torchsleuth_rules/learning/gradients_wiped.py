from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.rehearsal.gauges.timeline import Event, Timeline
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Span
from torchsleuth_rules.learning import step_order as order
from torchsleuth_rules.learning import step_sites as sites
from torchsleuth_rules.learning.wipes import (
    Pass,
    Update,
    lost_beside_others,
    lost_to_empty_steps,
    updates_in,
)
from torchsleuth_rules.support import stacks, statements
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.steps import Loop
from torchsleuth_rules.support.wording import code, named

LOOP = (
    REGRESSION
    + """start = model.weight.detach().clone()
for step in range(12):
    {early}nn.functional.mse_loss(model(x), y).backward()
    {late}optimizer.step()
"""
)
CLEAR = "optimizer.zero_grad()\n    "
ACCUMULATING = (
    REGRESSION
    + """for step in range(16):
    {early}(model(x).mean() / 4).backward()
    if step % 4 == 3:
        used = model.bias.grad.item()
        optimizer.step(){late}
"""
)
ATTACK = (
    REGRESSION
    + """for step in range(12):
    noisy = x.clone().requires_grad_()
    nn.functional.mse_loss(model(noisy), y).backward()
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x + 0.01 * noisy.grad.sign()), y).backward()
    optimizer.step()
"""
)
_EMPTY = "{clear} clears the gradients between the backward pass and the step, so {who} has none"
_PARTIAL = "{clear} clears the gradients of {lost} before {who} has used them"


class GradientsWiped(Rule):
    """Gradients are cleared before any step has used them.

    `zero_grad()` between `backward()` and `step()` leaves the optimizer nothing but momentum and
    weight decay. In each micro-batch of an accumulation, it leaves only the last one.

    A rehearsal follows each backward pass to the step that uses it. A pass may be thrown away if
    it served another optimizer, as in a GAN, if it gave an input its gradient, as in an attack, or
    if the program read its gradients first, as SAM and gradient surgery do.
    """

    name = "gradients-wiped"
    advice = ("Clear the gradients once for each step, right after it.",)
    explains = (
        "parameter-not-updated",
        "update-rounded-away",
        "clipping-misplaced",
    )
    examples = (
        Example(
            bad=LOOP.format(early="", late=CLEAR),
            fixed=LOOP.format(early=CLEAR, late=""),
            symptom="torch.equal(start, model.weight)",
            near_misses=(ATTACK,),
        ),
        Example(
            bad=ACCUMULATING.format(early=CLEAR, late=""),
            fixed=ACCUMULATING.format(early="", late="\n        optimizer.zero_grad()"),
            symptom="used < 0.5",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        clears = order.in_training_loops(facts, "Optimizer.zero_grad", "Module.zero_grad")
        for clear, loop, turn in clears:
            passes, steps = order.backward_passes(turn), order.updates(turn)
            if len(passes) != 1 or not steps or not _clears_for(clear, steps[0]):
                continue
            backward, step = passes[0], steps[0]
            if order.conditions(clear) not in (order.conditions(backward), order.conditions(step)):
                continue
            words = {"clear": code(clear.span), "who": code(step.span)}
            if backward.order < clear.order < step.order and not _sets_gradients(loop):
                message = _EMPTY.format(**words)
            elif _is_in_each_micro_batch(clear, backward, step) and not _uses_gradients(loop):
                message = _PARTIAL.format(lost="each micro-batch but the last", **words)
            else:
                continue
            yield self.finding(
                message,
                clear.location,
                label="throws the gradients away",
                related=[
                    Related(backward.location, "this makes them"),
                    Related(step.location, "this was to use them"),
                ],
                fixes=[_clear_after_step(clear.span, step.span)],
            )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        timeline = measured.readings.first(Timeline)
        if timeline is None:
            return
        by_optimizer: dict[int, list[Update]] = defaultdict(list)
        for update in updates_in(timeline):
            by_optimizer[update.event.optimizer].append(update)
        reported = set()
        for updates in by_optimizer.values():
            lost = lost_to_empty_steps(updates) or lost_beside_others(updates)
            if lost and lost[0].wiped_by and lost[0].wiped_by.place not in reported:
                reported.add(lost[0].wiped_by.place)
                yield self._measured(measured, timeline, updates, lost, lost[0].wiped_by)

    def _measured(
        self,
        measured: Measured,
        timeline: Timeline,
        updates: list[Update],
        lost: list[Pass],
        wiping: Event,
    ) -> Finding:
        update = updates[-1].event
        clearing, adding, stepping = [
            timeline.stack(event) for event in (wiping, lost[0].event, update)
        ]
        clear = stacks.call_at(measured, clearing, "zero_grad", "zero_")
        backward = stacks.call_at(measured, adding, "backward", "manual_backward")
        step = stacks.call_at(measured, stepping, "step")
        who = named(timeline.optimizer(update), "the update")
        words = {"clear": code(clear) if clear else "this", "who": who}
        used = [each for one in updates for each in one.used]
        is_accumulation = any(each.event.place == lost[0].event.place for each in used)
        if used:
            what = "each micro-batch but the last" if is_accumulation else "a backward pass"
            message = _PARTIAL.format(lost=what, **words)
            seen = (
                f"{len(lost)} of {len(lost) + len(used)} backward passes were cleared unused, "
                f"over {len(updates)} steps of {who}"
            )
        else:
            message = _EMPTY.format(**words)
            seen = f"{who} found every gradient cleared in each of {len(updates)} steps"
        earlier = make_fix(
            "Clear the gradients before the backward pass",
            *sites.moved(clear, backward),
            assumption="this backward pass is meant to count",
        )
        later = _clear_after_step(clear, step)
        return self.finding(
            message,
            stacks.place_of(measured, clearing, "zero_grad", "zero_"),
            label="throws the gradients away",
            related=[
                *stacks.noted(measured, adding, "this makes them", "backward"),
                *stacks.noted(measured, stepping, "this was to use them", "step"),
            ],
            evidence=[Evidence("rehearsal", seen)],
            fixes=[later, earlier] if is_accumulation or not used else [earlier, later],
            advice=self.advice,
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        timeline = after.first(Timeline)
        return bool(timeline and any(e.kind == "update" and e.weights for e in timeline.events))


def _clear_after_step(clear: Span | None, step: Span | None) -> Fix | None:
    is_whole = clear and ".zero_grad(" in clear.text and sites.whole_statement(clear)
    return make_fix(
        "Clear the gradients after the step",
        statements.delete_statement(clear) if is_whole else (),
        sites.clear_after(step),
        assumption="every backward pass since the last step is meant to count",
    )


def _clears_for(clear: Operation, step: Operation) -> bool:
    optimizer = order.optimizer_of(step)
    if not isinstance(optimizer, Instance) or not order.is_plain_step(step):
        return False
    given = optimizer.arguments.get("params")
    holder = getattr(given.value, "source", None) if given else None
    return clear.layer is not None and (clear.layer is optimizer or clear.layer is holder)


def _is_in_each_micro_batch(clear: Operation, backward: Operation, step: Operation) -> bool:
    is_apart = backward.context.loops == clear.context.loops == step.context.loops
    return (
        is_apart
        and bool(order.counted_by(step))
        and not order.counted_by(clear)
        and not order.counted_by(backward)
        and order.conditions(clear) == order.conditions(backward)
    )


def _gradients_in(loop: Loop) -> list[ast.Attribute]:
    return [node for node in loop.code if isinstance(node, ast.Attribute) and node.attr == "grad"]


def _sets_gradients(loop: Loop) -> bool:
    """Whether the loop writes to `.grad`, and so may restore gradients that it saved."""
    for node in loop.code:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if node.attr in ("grad", "_grad") or getattr(node.value, "attr", "") == "grad":
                return True
        elif isinstance(node, ast.AugAssign | ast.Subscript | ast.Attribute):
            writes = not isinstance(node, ast.Attribute) or node.attr in ("copy_", "add_")
            if writes and any(getattr(part, "attr", "") == "grad" for part in ast.walk(node)):
                return True
    return False


def _uses_gradients(loop: Loop) -> bool:
    """Whether the loop writes gradients, or reads them outside an `if i % n` block."""
    counted = (
        node
        for node in loop.code
        if isinstance(node, ast.If) and any(isinstance(n, ast.Mod) for n in ast.walk(node.test))
    )
    inside = {part for test in counted for line in test.body for part in ast.walk(line)}
    return _sets_gradients(loop) or not inside.issuperset(_gradients_in(loop))

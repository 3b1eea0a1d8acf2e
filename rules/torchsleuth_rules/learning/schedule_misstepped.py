from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Related
from torchsleuth.rehearsal.gauges.schedules import Schedule, Schedules
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number, Sequence
from torchsleuth_rules.learning import schedule_edits
from torchsleuth_rules.learning import step_order as order
from torchsleuth_rules.learning.cadence import Cadence, Misfit
from torchsleuth_rules.support import stacks
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.steps import STEPS, training_loop, whole_operations
from torchsleuth_rules.support.wording import code

LOOP = (
    REGRESSION
    + """scheduler = torch.optim.lr_scheduler.{schedule}
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=1)
rates = []
for epoch in range(4):
    for inputs, targets in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
    {indent}scheduler.step()
"""
)
IN_EPOCHS = "StepLR(optimizer, step_size=2, gamma=0.1)"
IN_STEPS = "OneCycleLR(optimizer, 0.01, epochs=4, steps_per_epoch=len(x))"
EACH_BATCH = "    "
_PACES = {
    "often": "after every batch",
    "seldom": "only once an epoch",
    "accumulating": "in every micro-batch",
}
# The argument that says how long a schedule is.
_LENGTHS = {"StepLR": "step_size", "MultiStepLR": "milestones", "CosineAnnealingLR": "T_max"}


class ScheduleMisstepped(Rule):
    """A learning-rate schedule is stepped at another pace than it is sized for.

    A scheduler counts its calls, and knows nothing of epochs. One that is sized in epochs and
    stepped after every batch collapses or cycles within the first epoch. One that is sized in
    steps and stepped once an epoch never gets past its warm-up. Lightning steps once an epoch,
    unless the scheduler's `interval` is `"step"`.

    A rehearsal measures the pace, and steps a copy of the scheduler through the whole run. It also
    finds a scheduler that is stepped in each micro-batch, or not at all, one that is made anew each
    epoch, and one on an optimizer that is not in use. A schedule that is written by hand is not
    followed.
    """

    name = "schedule-misstepped"
    advice = ("Size the schedule in the unit in which it is stepped: epochs or optimizer steps.",)
    explains = ("update-rounded-away", "parameter-not-updated")
    examples = (
        Example(
            bad=LOOP.format(schedule=IN_EPOCHS, indent=EACH_BATCH),
            fixed=LOOP.format(schedule=IN_EPOCHS, indent=""),
            symptom="rates[15] < 1e-6",
            near_misses=(
                LOOP.format(schedule="StepLR(optimizer, 2 * len(x), 0.1)", indent=EACH_BATCH),
                LOOP.format(schedule="CosineAnnealingLR(optimizer, len(x))", indent=EACH_BATCH),
            ),
        ),
        Example(
            bad=LOOP.format(schedule=IN_STEPS, indent=""),
            fixed=LOOP.format(schedule=IN_STEPS, indent=EACH_BATCH),
            symptom="max(rates) < 0.005",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for call in whole_operations(facts, "LRScheduler.step"):
            loop = training_loop(call)
            steps = loop.named(*STEPS) if loop and call.layer and not call.operands else []
            if not steps or not call.layer or order.conditions(call) - order.conditions(steps[0]):
                continue
            pace = _pace_in_source(call, steps[0])
            if pace:
                yield self.finding(
                    f"{code(call.span)} runs {_PACES[pace]}, but {schedule_edits.UNITS[pace]}",
                    call.location,
                    label=f"runs {_PACES[pace]}",
                    related=[Related(call.layer.span.location, "the schedule is made here")],
                    fixes=[schedule_edits.moved(pace, call.span, steps[0].span)],
                )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        reading = measured.readings.first(Schedules)
        if reading is None:
            return
        found = {}
        for schedule in (each for each in reading.schedules if each.made):
            if misfit := Cadence(schedule, reading.epoch_steps).misfit():
                found[schedule.made] = self._misstepped(measured, schedule, misfit)
            elif idle := _idleness(measured, schedule, reading):
                found[schedule.made] = self.finding(
                    f"this `{schedule.kind}` {idle[0]}, so the learning rate never follows it",
                    stacks.place_of(measured, schedule.made, schedule.kind),
                    label="has no effect",
                    related=[
                        *stacks.noted(measured, schedule.stepped, "it is stepped here", "step"),
                        *stacks.noted(measured, schedule.update, "the optimizer steps here"),
                    ],
                    evidence=[Evidence("rehearsal", idle[1])],
                    advice=["Make it once, for the optimizer in use, and step it in the loop."],
                )
        yield from found.values()

    def _misstepped(self, measured: Measured, schedule: Schedule, misfit: Misfit) -> Finding:
        call = stacks.call_at(measured, schedule.stepped, "step")
        place = stacks.place_of(measured, schedule.made, schedule.kind)
        related, fix = [], None
        if call:
            related = [Related(place, "the schedule is made here")] if place else []
            place = call.location
            fix = schedule_edits.moved(
                misfit.pace, call, stacks.call_at(measured, schedule.update, "step")
            )
        elif configuring := schedule_edits.configuring(measured, schedule):
            entry, change = schedule_edits.interval(configuring, misfit.pace)
            related = [Related(place, "the schedule is made here")] if place and entry else []
            place = entry.location if entry else place
            title = (
                f"Have Lightning step it {'each epoch' if misfit.pace == 'often' else 'each step'}"
            )
            fix = make_fix(title, change, assumption=schedule_edits.UNITS[misfit.pace])
        return self.finding(
            f"`{schedule.kind}` is stepped {_PACES[misfit.pace]}, so {misfit.effect}",
            place,
            label=f"stepped {_PACES[misfit.pace]}",
            related=related,
            evidence=[Evidence("rehearsal", misfit.seen)],
            fixes=[fix],
            advice=self.advice,
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        reading = after.first(Schedules)
        return bool(reading and any(schedule.calls for schedule in reading.schedules))


def _idleness(measured: Measured, schedule: Schedule, reading: Schedules) -> tuple[str, str] | None:
    """Returns why a scheduler has no effect, and the evidence, or `None` if it has one."""
    is_alone = not any(other.calls and other.updates for other in reading.schedules)
    if is_alone and schedule.is_bypassed and len(schedule.calls) > 1 and not schedule.updates:
        seen = (
            f"it was stepped {len(schedule.calls)} times, and another optimizer made every update"
        )
        return "belongs to an optimizer that never steps", seen
    others = [other for other in reading.schedules if other.optimizer == schedule.optimizer]
    is_constant = len({point.rate for point in schedule.rates}) == 1
    if is_constant or len(set(schedule.rates_used)) != 1:
        return None
    seen = f"the rate stayed at {schedule.rates_used[0]:.3g} through step {schedule.steps}"
    again = [other for other in others if other.made == schedule.made]
    if len(again) > 1 and all(len(other.calls) == 1 for other in again) and schedule is again[0]:
        return "is made anew before each of its steps", seen
    is_last = len(schedule.calls) == 1 and schedule.calls[0] >= schedule.steps - 1
    if is_last and len(others) == 1 and 0 < 3 * reading.epoch_steps <= schedule.steps:
        return "is stepped only once, after the last epoch", seen
    if any(other.calls for other in others):
        return None
    if schedule.steps < max(8, 2 * reading.epoch_steps) or _may_step_later(measured, reading):
        return None
    return "is never stepped", seen


def _may_step_later(measured: Measured, reading: Schedules) -> bool:
    """Whether the source has a `step` call that has not run yet, or sets a `frequency`."""
    stepping = (*reading.stepping, *(schedule.stepped for schedule in reading.schedules))
    known = [place for stack in stepping for place in stack]
    for span in stacks.nodes_that_ran(measured, ["step", "frequency"]):
        match span.node:
            case ast.Constant("frequency"):
                return True
            case ast.Call(ast.Attribute(_, "step")) if not any(map(span.location.touches, known)):
                return True
    return False


def _pace_in_source(call: Operation, step: Operation) -> str | None:
    loops, batches = call.context.loops, step.context.loops
    scheduler = call.layer
    if scheduler is None or scheduler.cls is not None or len(batches) < 2:
        return None
    kind = scheduler.kinds[0].rpartition(".")[2]
    if getattr(batches[-1].subject, "kinds", ("",))[0] != "torch.utils.data.DataLoader":
        return None
    if loops[-1].span == batches[-2].span:
        per_epoch = scheduler.arguments.get("steps_per_epoch")
        is_one = per_epoch and isinstance(per_epoch.value, Number) and per_epoch.value.constant == 1
        return "seldom" if kind == "OneCycleLR" and per_epoch and not is_one else None
    epochs = batches[-2].subject
    if loops[-1].span != batches[-1].span or kind not in _LENGTHS or order.counted_by(call):
        return None
    given = scheduler.arguments.get(_LENGTHS[kind]) or scheduler.arguments.get("1")
    count = epochs.length.constant if isinstance(epochs, Sequence) else None
    if given is None or not count or count < 3 or "len(" in given.span.text:
        return None
    values = given.value.items if isinstance(given.value, Sequence) else (given.value,)
    lengths = [value.constant if isinstance(value, Number) else None for value in values]
    if not lengths or not all(length and 0 < length <= count for length in lengths):
        return None
    if kind == "CosineAnnealingLR":
        return "often" if lengths == [count] else None
    factor = scheduler.arguments.get("gamma") or scheduler.arguments.get("2")
    gamma = getattr(factor.value, "constant", None) if factor else 0.1
    return "often" if gamma and gamma <= 0.7 else None

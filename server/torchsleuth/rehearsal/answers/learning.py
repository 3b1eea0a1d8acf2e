"""Will it learn?"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.gauges.flow import Flow
from torchsleuth.rehearsal.gauges.weights import Weights
from torchsleuth.rehearsal.result import Answer, Rehearsal

# The fewest steps that a run which stopped early needs. With fewer, a fault cannot be told from
# accumulation or a warm-up.
_FEWEST_STEPS = 8


class _Check(NamedTuple):
    """One check of learning. `lack` names what it needs and a program may not have.

    `flag` is the field of `Flow` that says whether the check was made.
    """

    gauge: str
    subject: str
    lack: str = ""
    flag: str = ""


_CHECKS = (
    _Check("weights", "gradients and updates"),
    _Check("timeline", "the order of a step"),
    _Check("modes", "train and eval modes"),
    _Check("schedules", "the schedule", "scheduler"),
    _Check("flow", "the loss's shapes", flag="checked_losses"),
    _Check("flow", "mixing of samples", flag="checked_samples"),
    _Check("flow", "leaks from the future", "next-token target", "checked_future"),
    _Check("labels", "labels", "loss over classes"),
    _Check("batches", "repeated data"),
    _Check("loading", "loaded weights", "checkpoint to start from"),
    _Check("replicas", "agreement of ranks", "second rank"),
)


def answer(rehearsal: Rehearsal) -> Answer:
    run, weights = rehearsal.run, rehearsal.readings.first(Weights)
    if reason := _obstacle(rehearsal):
        return Answer("learn", False, reason)
    details, steps = tuple(_coverage(rehearsal)), counted(run.steps_executed, "step")
    if weights is None:
        return Answer("learn", False, "What became of the weights could not be measured.", details)
    if not weights.learning:
        return Answer("learn", False, f"In {steps}, no weight was seen to learn.", details)
    text = f"In {steps}, {counted(weights.learning, 'weight tensor')} got gradients and changed."
    if weights.idle:
        text += f" `{weights.idle[0].name}`{' and others' if weights.idle[1:] else ''} did not."
    return Answer("learn", True, text, details)


def _obstacle(rehearsal: Rehearsal) -> str | None:
    run = rehearsal.run
    if not run.steps_executed:
        return "No training step ran."
    if run.outcome != "completed" and run.steps_executed < _FEWEST_STEPS:
        return "Too few steps ran to say."
    if not rehearsal.readings.gauges and not rehearsal.faults:
        return "The program was ended before it could report its measurements."
    return None


def _coverage(rehearsal: Rehearsal) -> Iterator[str]:
    gauges, flow = rehearsal.readings.gauges, rehearsal.readings.first(Flow)
    made = [c for c in _CHECKS if c.gauge in gauges and (not c.flag or getattr(flow, c.flag, None))]
    rest = [check for check in _CHECKS if check not in made]
    absent = [check for check in rest if check.lack and check.gauge not in rehearsal.faults]
    if flow and flow.has_future:
        absent = [check for check in absent if check.gauge != "flow"]
    missed = [check for check in rest if check not in absent]
    if made:
        yield f"Checked: {', '.join(check.subject for check in made)}."
    if missed:
        yield f"Could not be checked: {', '.join(check.subject for check in missed)}."
    if absent:
        yield f"Not seen, so not checked: {', '.join(f'a {check.lack}' for check in absent)}."

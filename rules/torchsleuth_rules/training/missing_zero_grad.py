import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Related
from torchsleuth.rehearsal.gauges.timeline import Timeline
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, Value
from torchsleuth_rules.learning import step_sites as sites
from torchsleuth_rules.support import stacks, statements
from torchsleuth_rules.support.calls import method_owner
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.names import short_name
from torchsleuth_rules.support.places import in_same_function
from torchsleuth_rules.support.steps import (
    BACKWARD,
    STEPS,
    Loop,
    is_mentioned,
    training_loop,
    whole_operations,
)
from torchsleuth_rules.support.wording import code, named
from torchsleuth_rules.training.stale_gradients import Stale, stale_gradients

LOOP = (
    REGRESSION
    + """for step in range(50):
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    used = model.bias.grad.clone()
    optimizer.step(){clear}
"""
)
_CLEARING = ("zero_grad", "zero_", "_foreach_zero_", "zero_grad_buffer")
_HOOKS = ("register_step_post_hook", "register_optimizer_step_post_hook")

BY_HAND = "\n    for weight in model.parameters():\n        weight.grad = None"
HELPER = "def forget(model):" + BY_HAND + "\n"


class MissingZeroGrad(Rule):
    """The optimizer steps on gradients that are never cleared.

    `backward()` adds to the gradients that are already there. Without `zero_grad()`, each step
    uses the sum of all earlier ones, and training drifts or diverges without an error.

    A rehearsal follows each gradient from step to step. So it also finds one optimizer of several
    that is never cleared, a `zero_grad()` outside the batch loop, and a discriminator that steps
    on what the generator's backward pass left behind.
    """

    name = "missing-zero-grad"
    advice = ("Call `optimizer.zero_grad()` once for each `optimizer.step()`.",)
    examples = (
        Example(
            bad=LOOP.format(clear=""),
            fixed=LOOP.format(clear="\n    optimizer.zero_grad()"),
            symptom="(used - 2 * (model(x) - y).mean()).abs() > 0.05",
            near_misses=(
                LOOP.format(clear="\n    model.zero_grad()"),
                LOOP.format(clear="\n    if loss.isfinite():\n        optimizer.zero_grad()"),
                LOOP.format(clear=BY_HAND),
                HELPER + LOOP.format(clear="\n    forget(model)"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for step in whole_operations(facts, *STEPS):
            loop, (optimizer, name) = training_loop(step), _optimizer_of(step)
            if loop and name and _carries_over(step, loop, optimizer, facts):
                yield self.finding(
                    f"{code(name)} steps on gradients that are never cleared in this loop, so each "
                    "step uses the sum of all earlier ones",
                    step.location,
                    label="no `zero_grad()` comes between two of these",
                    related=[
                        Related(loop.named(BACKWARD)[0].location, "this adds to the gradients")
                    ],
                    fixes=[
                        make_fix(
                            "Clear the gradients after each step",
                            statements.insert_after(step.span, f"{name.text}.zero_grad()"),
                            assumption="gradients are not meant to carry over between steps",
                        )
                    ],
                )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        timeline = measured.readings.first(Timeline)
        if timeline:
            yield from (self._measured(measured, timeline, s) for s in stale_gradients(timeline))

    def _measured(self, measured: Measured, timeline: Timeline, stale: Stale) -> Finding:
        stepping, adding = timeline.stack(stale.update), timeline.stack(stale.backward)
        step = stacks.call_at(measured, stepping, "step")
        who = named(timeline.optimizer(stale.update), "this update")
        weight = named(timeline.weight(stale.weight), "a weight")
        clearing = timeline.stack(stale.clear) if stale.clear else ()
        seen = f"in {stale.count} of {stale.steps} steps, the gradient of {weight} still held "
        if stale.leftover:
            message = f"{who} steps on gradients that another optimizer's backward pass left behind"
            seen += "those of a pass that another optimizer had stepped on"
            note, related = "this leaves gradients behind", timeline.stack(stale.leftover)
        else:
            when = "not cleared between its steps" if clearing else "never cleared"
            message = f"{who} steps on gradients that are {when}, so it uses earlier ones again"
            seen += (
                f"what the step before had used, and up to {stale.passes} backward passes in all"
            )
            note, related = "this adds to the gradients", adding
        backward = stacks.call_at(measured, adding, "backward", "manual_backward")
        name = sites.optimizer_in(step)
        is_near = name and step and backward and in_same_function(step, backward)
        assumption = "gradients are not meant to carry over between steps"
        before = statements.insert_before(backward, f"{name}.zero_grad()") if is_near else ()
        fixes = [
            make_fix(
                "Clear the gradients after each step",
                () if stale.leftover else sites.clear_after(step),
                assumption=assumption,
            ),
            make_fix(
                "Clear the gradients before the backward pass",
                before if stale.has_rivals else (),
                assumption=assumption,
            ),
        ]
        return self.finding(
            message,
            stacks.place_of(measured, stepping, "step"),
            label="uses gradients of earlier steps",
            related=[
                *stacks.noted(measured, related, note, "backward"),
                *stacks.noted(measured, clearing, "they are cleared only here", "zero_grad"),
            ],
            evidence=[Evidence("rehearsal", seen)],
            fixes=fixes,
            advice=self.advice,
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        timeline = after.first(Timeline)
        return bool(timeline and any(e.kind == "update" and e.weights for e in timeline.events))


def _optimizer_of(step: Operation) -> tuple[Value | None, Span | None]:
    if scaled := step.operands.get("optimizer"):
        return scaled.value, scaled.span
    # An optimizer of the project's own may clear in its `step`, and a closure usually does.
    is_plain = step.layer is not None and step.layer.cls is None and not step.operands
    if is_plain and last_name(step.span.node) == "step":
        return step.layer, method_owner(step.span)
    return None, None


def _carries_over(step: Operation, loop: Loop, optimizer: Value | None, facts: Facts) -> bool:
    # An optimizer built inside the loop is for new parameters, as in an attack or a sweep.
    is_fresh = any(made.layer is optimizer for made in loop.named("Optimizer.__init__"))
    if is_fresh or not loop.repeats(step) or _may_clear(loop, optimizer):
        return False
    return not is_mentioned(step, facts, *_HOOKS) and not _calls_what_clears(loop, facts)


def _calls_what_clears(loop: Loop, facts: Facts) -> bool:
    """Whether the loop calls a project function that clears gradients but was not traced.

    That happens when its object is unknown, or it is under a flag that is off.
    """
    called = {last_name(node) for node in loop.code if isinstance(node, ast.Call)}
    return any(
        any(map(_clears, ast.walk(function)))
        for file in facts.files.mentioning(["zero_", ".grad"])
        for function in file.function_keys
        if getattr(function, "name", "") in called and function not in loop.member.trace.reached
    )


def _may_clear(loop: Loop, optimizer: Value | None) -> bool:
    for operation in loop.operations:
        if short_name(operation) in _CLEARING:
            by_other = operation.name == "Optimizer.zero_grad" and operation.layer is not optimizer
            if not by_other or not loop.named(*STEPS)[1:] or not _steps(loop, operation.layer):
                return True
    # Clearing by hand, or under a flag that is off by default, leaves no operation in the trace.
    cleared = {operation.span.node for operation in loop.named("Optimizer.zero_grad")}
    return loop.hands_over(optimizer) or any(
        _clears(node) and node not in cleared for node in loop.code
    )


def _steps(loop: Loop, optimizer: Value | None) -> bool:
    return any(_optimizer_of(step)[0] is optimizer for step in loop.named(*STEPS))


def _clears(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        method = node.func.attr
        is_of_gradient = "grad" in map(last_name, ast.walk(node.func))
        return method in _CLEARING or (method in ("mul_", "fill_", "copy_") and is_of_gradient)
    return (
        isinstance(node, ast.Attribute)
        and node.attr == "grad"
        and not isinstance(node.ctx, ast.Load)
    )

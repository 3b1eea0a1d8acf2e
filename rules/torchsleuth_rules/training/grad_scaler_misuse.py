from collections.abc import Iterator

from torchsleuth.engine.advice import When
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth_rules.libraries.contracts.reporting import broken_in_source
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.calls import method_owner
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.steps import BACKWARD, Loop, training_loop, whole_operations
from torchsleuth_rules.support.wording import code
from torchsleuth_rules.training.half_precision import (
    cast_to_half,
    choice_of_half,
    choices_of_half,
    wider_types,
)

LOOP = (
    REGRESSION
    + """scaler = torch.amp.GradScaler("cpu")
for step in range(20):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    {lines}
"""
)
SCALED = "scaler.scale(loss).backward()"
STEP = "scaler.step(optimizer)"
UPDATE = "scaler.update()"
_HALF_WEIGHTS = "the scaler needs float32 weights, and this makes them float16"


def _loop(*lines: str) -> str:
    return LOOP.format(lines="\n    ".join(lines))


class GradScalerMisuse(Rule):
    """Mixed precision calls are made in the wrong order or on the wrong types.

    Each step runs `scaler.scale(loss).backward()`, at most one `scaler.unscale_(optimizer)`,
    `scaler.step(optimizer)` and `scaler.update()`. The parameters stay in float32; `autocast`
    chooses where to compute in half precision.
    """

    name = "grad-scaler-misuse"
    advice = (
        When(
            r"FP16|No inf checks",
            "Keep trainable parameters in float32: do not call `half()` on the model.",
        ),
        When(
            r"already been called|after step",
            "When accumulating gradients, unscale only on the steps that update.",
        ),
        When(r"unsafe to autocast", "Under `autocast`, use `BCEWithLogitsLoss` on raw scores."),
    )
    signatures = (
        Signature(
            "Attempting to unscale (?P<half>FP16) gradients", operations=("unscale_", "step")
        ),
        Signature(
            r"(?:unscale_?|step)\(\) has already been called|unscale_?\(\) is being called "
            r"after step",
            operations=("unscale_", "step"),
        ),
        Signature("No inf checks were recorded|but _?scale is None", operations=("step", "update")),
        Signature("are unsafe to autocast", operations=("binary_cross_entropy",)),
    )
    examples = (
        Example(
            bad=_loop(SCALED, STEP),
            fixed=_loop(SCALED, STEP, UPDATE),
            raises="already been called",
            near_misses=(_loop(SCALED, "if loss < 9e9:", f"    {STEP}", f"    {UPDATE}"),),
        ),
        Example(
            bad=_loop(SCALED, "optimizer.step()", UPDATE),
            fixed=_loop(SCALED, STEP, UPDATE),
            raises="No inf checks were recorded",
            near_misses=(_loop(SCALED, "scaler.unscale_(optimizer)", "optimizer.step()", UPDATE),),
        ),
        Example(
            bad=_loop("loss.backward()", STEP, UPDATE),
            fixed=_loop(SCALED, STEP, UPDATE),
            raises="_scale is None",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        yield from broken_in_source(self, facts)
        yield from self._half_gradients(facts)
        for call in whole_operations(
            facts, "GradScaler.step", "GradScaler.scale", "GradScaler.unscale_"
        ):
            loop, scaler = training_loop(call), _receiver(call)
            if loop is None or scaler is None or loop.hands_over(call.layer) or not _enabled(call):
                continue
            if call.name == "GradScaler.scale":
                yield from self._stepped_unscaled(call, loop, scaler)
            elif call.name == "GradScaler.unscale_":
                yield from self._unscaled_too_often(call, loop)
            elif not loop.named("GradScaler.scale"):
                yield self._never_scaled(call, loop, scaler)
            elif not loop.named("GradScaler.update") and loop.repeats(call):
                yield self._never_updated(call, scaler)

    def diagnose(self, failure: Failure) -> Finding | None:
        choices = (
            choices_of_half(failure.facts) if failure.facts and "half" in failure.details else []
        )
        if not choices:
            return super().diagnose(failure)
        first, *others = choices
        return self.finding(
            _HALF_WEIGHTS,
            first.location,
            certainty="unknown" if others else "likely",
            related=[Related(other.location, "float16 is chosen here too") for other in others[:3]],
            fixes=wider_types(first)[:1],
        )

    def _half_gradients(self, facts: Facts) -> Iterator[Finding]:
        for built in facts.operations("Optimizer.__init__"):
            calls = facts.operations("GradScaler.unscale_", "GradScaler.step")
            call = next((one for one in calls if one.value("optimizer") is built.layer), None)
            is_plain = built.layer and built.layer.cls is None and built.operand("fused") is None
            if call and is_plain and _enabled(call) and not call.context.within("branch"):
                for cast in cast_to_half(built, facts)[:1]:
                    choice = choice_of_half(cast)
                    place, fixes = (choice or cast).location, wider_types(choice)[:1]
                    yield self.finding(_HALF_WEIGHTS, place, raised_at=call.location, fixes=fixes)

    def _never_updated(self, step: Operation, scaler: str) -> Finding:
        update = statements.insert_after(step.span, f"{scaler}.update()")
        return self.finding(
            f"`{scaler}.update()` is never called, so the second {code(step.span)} fails",
            step.location,
            raised_at=step.location,
            fixes=[
                edits.make_fix(
                    "Update the scaler after the step",
                    update,
                    assumption="this is the last optimizer that it steps",
                )
            ],
        )

    def _never_scaled(self, step: Operation, loop: Loop, scaler: str) -> Finding:
        backward = loop.named(BACKWARD)[0]
        loss = backward.operands["input"].span
        in_scope = backward.context.function == step.context.function
        return self.finding(
            f"{code(loss)} is not scaled, but {code(step.span)} expects scaled gradients",
            backward.location,
            raised_at=step.location,
            related=[Related(step.location, "this unscales them")],
            fixes=[
                edits.make_fix(
                    "Scale the loss",
                    edits.wrap(loss, f"{scaler}.scale({{}})") if in_scope else (),
                    assumption="training in mixed precision is intended",
                )
            ],
        )

    def _stepped_unscaled(self, scale: Operation, loop: Loop, scaler: str) -> Iterator[Finding]:
        if loop.named("GradScaler.step", "GradScaler.unscale_"):
            return
        update = next(iter(loop.named("GradScaler.update")), None)
        for step in loop.named("Optimizer.step")[:1]:
            optimizer = _receiver(step)
            if optimizer is None or not step.context.implies(scale.context):
                continue
            in_scope = step.context.function == scale.context.function and update is not None
            yield self.finding(
                f"{code(step.span)} uses gradients that `{scaler}` has scaled but not unscaled",
                step.location,
                raised_at=update.location if update else None,
                related=[Related(scale.location, "the loss is scaled here")],
                fixes=[
                    edits.make_fix(
                        "Step through the scaler",
                        edits.replace(step.span, f"{scaler}.step({optimizer})") if in_scope else (),
                        assumption="the gradients are not unscaled in some other way",
                    )
                ],
            )

    def _unscaled_too_often(self, unscale: Operation, loop: Loop) -> Iterator[Finding]:
        updates = loop.named("GradScaler.update")
        later = [call for call in loop.named(unscale.name) if call.span == unscale.span][-1]
        if updates and loop.repeats(unscale) and _only_sometimes(later, updates, loop):
            yield self.finding(
                f"{code(unscale.span)} runs on every step, but is allowed only once per update",
                unscale.location,
                raised_at=unscale.location,
                related=[Related(updates[0].location, "the scaler is updated only on some steps")],
                advice=["Move it, and any clipping, to just before the scaler's `step`."],
            )


def _only_sometimes(unscale: Operation, updates: list[Operation], loop: Loop) -> bool:
    """Whether, in the pass of `unscale`, updating depends on a count such as `step % 4`."""
    same_pass = [call for call in updates if loop.pass_of(call) == loop.pass_of(unscale)]
    taken = {scope.span for scope in unscale.context.within("branch", "guard")}
    return (
        bool(same_pass)
        and not any("%" in span.text for span in taken)
        and all(
            any(s.span not in taken and "%" in s.span.text for s in call.context.within("branch"))
            for call in same_pass
        )
    )


def _receiver(call: Operation) -> str | None:
    owner = method_owner(call.span)
    return owner.text if owner else None


def _enabled(call: Operation) -> bool:
    if call.operand("enabled") is None:
        return True
    enabled = call.number("enabled")
    return enabled is not None and bool(enabled.constant)

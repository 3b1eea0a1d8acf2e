from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Measured, Rule, Signature
from torchsleuth.findings import Evidence, Finding, Location, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth_rules.support import stacks
from torchsleuth_rules.support.blame import amended
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.names import DEFAULT_IGNORED, LARGEST_HALF
from torchsleuth_rules.support.observed import related_at, seen
from torchsleuth_rules.support.places import span_at
from torchsleuth_rules.support.steps import BACKWARD
from torchsleuth_rules.support.wording import code, listed, number_text
from torchsleuth_rules.training import half_precision, singularities
from torchsleuth_rules.training.nan_sources import nan_sources
from torchsleuth_rules.training.spoiled_gradients import Spoiling

if TYPE_CHECKING:
    from torchsleuth.replay.observations import NonFinite, Observation, Origin

LOG_LOSS = """
import torch

logits = torch.tensor([-2.0, 40.0], requires_grad=True)
target = torch.tensor([0.0, 1.0])
p = {probabilities}
loss = -(target * torch.log(p) + (1 - target) * torch.log(1 - p)).mean()
if not torch.isfinite(loss):
    raise FloatingPointError(f"loss is {{loss.item()}}")
"""
ADAM = """
import torch

model = torch.nn.Embedding(10, 4){cast}
optimizer = torch.optim.Adam(model.parameters(){more})
for step in range(2):
    loss = model(torch.tensor([step])).sum()
    assert loss.isfinite(), f"loss is {{loss.item()}}"
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
_HALF_WEIGHTS = (
    "{weights} float16, in which {optimizer}'s epsilon and small squared gradients round to 0, so "
    "its update divides by zero"
)
# A magnitude that healthy training never nears, except in masks applied by `MASKING` operations.
DIVERGED = 1e12
MASKING = ("add", "sub", "softmax", "log_softmax", "masked_fill", "where")
MOST_CANDIDATES = 4
# Divisions, logarithms and roots, which can make a NaN in non-torch code that a replay cannot
# watch.
_SINGULAR = re.compile(r"""[\w)\]] ?/ ?[A-Za-z(](?![^"']*["'][,)])|\b(?:log\w{0,2}|sqrt)\(""")


class NanLoss(Rule):
    """The loss or the model's output is no longer a finite number.

    One NaN or infinity spreads to every weight at the next update. It starts at a logarithm,
    root or division at zero, an overflow in half precision, float16 weights under Adam, a missing
    value in the data, or a learning rate that is too high. The line that reports it is rarely the
    line that made it.

    A rehearsal also finds gradients that are never finite while the loss is, so that a `GradScaler`
    or a guard skips every step.
    """

    name = "nan-loss"
    explains = ("bce-input-range",)
    advice = (
        "Replay to find the first operation that turns finite inputs into NaN or infinity.",
        "Check the inputs for missing values, and keep `log`, `sqrt` and divisions away from zero.",
        "If the loss grew before it broke, lower the learning rate or clip the gradients.",
    )
    signatures = (
        Signature(
            r"Function .?(?P<producer>\w+).? returned nan values in its", operations=("backward",)
        ),
        Signature(r"The parameter (?P<parameter>\w+) has invalid values"),
        Signature(r"Expected parameter (?P<parameter>\w+) .{0,600}found invalid values"),
        Signature(
            "invalid multinomial distribution|probability tensor contains either",
            operations=("multinomial",),
        ),
        Signature(
            "probability tensor contains either|invalid multinomial distribution",
            kernel=True,
            operations=("multinomial",),
        ),
        Signature(
            r"cannot convert float (?:NaN|infinity) to integer|Input (?:\w+ )?contains "
            r"(?:NaN|infinity)|probabilities contain NaN"
        ),
        Signature(
            "for gradients from .?parameters.? is non-finite", operations=("clip_grad_norm_",)
        ),
        Signature(
            "Loss became infinite or NaN|contain Inf/NaN|Minimum loss scale reached|loss "
            "scale already at minimum"
        ),
        Signature(
            r"(?:loss|grad.?norm)[\w/.-]{0,30}\W{1,6}(?:(?:is|was|became|tensor)\W{1,3})?(?P<value>nan"
            r"|inf(?:inite|inity)?|not finite|non-?finite)\b",
            priority=-1,
        ),
        Signature(r"\b(?:nan|non-?finite)\b.{0,30}(?:loss|detected|encountered)", priority=-2),
    )
    examples = (
        Example(
            bad=LOG_LOSS.format(probabilities="torch.sigmoid(logits)"),
            fixed=LOG_LOSS.format(probabilities="torch.sigmoid(logits).clamp(1e-6, 1 - 1e-6)"),
            raises="loss is nan",
            near_misses=(LOG_LOSS.format(probabilities="torch.sigmoid(logits) * 0.98 + 0.01"),),
        ),
        Example(
            bad=ADAM.format(cast=".half()", more=""),
            fixed=ADAM.format(cast="", more=""),
            raises="loss is nan",
            near_misses=(
                ADAM.format(cast=".half()", more=", eps=1e-3"),
                ADAM.format(cast=".half().float()", more=""),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for built, cast in half_precision.half_weights(facts):
            choice = half_precision.choice_of_half(cast)
            name = built.layer.name if built.layer else ""
            yield self.finding(
                _HALF_WEIGHTS.format(weights="the weights are", optimizer=name),
                (choice or cast).location,
                label="makes them float16",
                related=[Related(built.location, "this updates them")],
                fixes=half_precision.wider_types(choice),
            )
        for logarithm, source in singularities.logarithms_of_probabilities(facts):
            yield self.finding(
                f"{code(logarithm.span)} is infinite once {code(source.span)} rounds to 0 or 1",
                logarithm.location,
                severity="hint",
                label="can be infinite",
                related=[Related(source.location, "a confident prediction saturates this")],
                fixes=[singularities.bound_probabilities(source.span)],
            )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        spoiling = measured.readings.first(Spoiling)
        if spoiling is None or not spoiling.is_hopeless or measured.rehearsal.run.failures:
            return
        name = re.sub(r"Backward\d*$", "", spoiling.node).lower() if spoiling.origin else ""
        call = stacks.call_at(measured, spoiling.origin, name)
        what = f"the gradient of `{name}` on this line is" if name else "the gradients are"
        seen = (
            f"the last {spoiling.in_a_row} of {spoiling.passes} backward passes gave such gradients"
        )
        yield self.finding(
            f"{what} NaN or infinite in every step, so no update can be made",
            stacks.place_of(measured, spoiling.origin or spoiling.backward, name),
            related=stacks.noted(measured, spoiling.backward, "it reaches the weights here"),
            evidence=[Evidence("rehearsal", seen)],
            fixes=[singularities.keep_away(call, name)],
            advice=self.advice[1:2],
        )

    def diagnose(self, failure: Failure) -> Finding | None:
        observation, incident = failure.observation, failure.incident
        first = observation.non_finite if observation else None
        if observation and first and first.origin:
            return self._observed(failure, observation, first, first.origin)
        if re.search(
            r"between 0|>= (?:zero|0\.)", " ".join([incident.message, *incident.kernel_assertions])
        ):
            return None
        if "producer" in failure.details and incident.forward_frames:
            name = re.sub(r"Backward\d*$", "", failure.details["producer"]).lower()
            return self.finding(
                f"the gradient of `{name}` on this line is NaN",
                failure.site,
                fixes=[singularities.keep_away(singularities.only_call(failure, name), name)],
            )
        if failure.source_findings:
            likeliest, *others = failure.source_findings[:MOST_CANDIDATES]
            also = (related_at(other.location, "this can be infinite too") for other in others)
            return amended(likeliest, related=also)
        message = "a NaN or an infinity had already been made when it was noticed"
        loss = _last_backward(failure)
        related = [Related(loss.location, "a NaN reaches the weights here")] if loss else []
        return self.finding(message, failure.site, certainty="unknown", related=related)

    def breach(self, failure: Failure) -> Breach | None:
        """Traces the NaN back from the loss, its usual route, unless its origin is known."""
        is_measured = failure.observation and failure.observation.non_finite
        is_traced = "producer" in failure.details and failure.incident.forward_frames
        if is_measured or is_traced or failure.source_findings:
            return None
        return Breach("input", _last_backward(failure), value=math.nan)

    def suspect(self, site: Site) -> Iterable[Suspicion]:
        return nan_sources(site) if site.violation.breach else ()

    def _observed(
        self, failure: Failure, observation: Observation, first: NonFinite, origin: Origin
    ) -> Finding:
        what = "NaN" if first.kind == "nan" else "an infinity"
        name = code(origin.expression if origin.direct and origin.expression else origin.operation)
        ranges = listed(_range(given) for given in origin.inputs[:3])
        evidence = [seen(f"`{origin.operation}` was given {ranges}")] if ranges else []
        if origin.dtype == half_precision.HALF and (found := self._in_half(failure, first, origin)):
            return amended(found, evidence=evidence)
        is_huge = any(_size(given) > DIVERGED for given in origin.inputs)
        if first.phase == "update" or (is_huge and origin.operation not in MASKING):
            rate = _learning_rate(failure.facts)
            used = (
                s for s in observation.settings if rate and s.location and s.location.touches(rate)
            )
            name = _weight_name(origin) if first.phase == "update" else name
            return self.finding(
                f"training diverges until {name} overflows"
                + next((f", with a learning rate of {setting.value}" for setting in used), ""),
                rate or origin.location,
                related=filter(None, [related_at(origin.location, "the first overflow")]),
                evidence=evidence,
                advice=self.advice[2:],
            )
        if origin.operation == "parameter":
            message = f"the weights held {what} before the steps that were inspected"
            return self.finding(message, failure.site, certainty="unknown")
        if (masking := _masking_of_all_targets(origin)) is not None:
            return self.finding(
                f"every target of this batch is ignored, so {name} averages over nothing",
                masking.location,
                label="leaves no target to learn from",
                related=filter(None, [related_at(origin.location, "the loss is NaN here")]),
                advice=("Leave out samples with no target, or truncate so that some remain.",),
            )
        if first.phase == "data":
            sample = next(
                (o.sample for o in _loss_ancestry(observation) if o.sample and not o.finite), None
            )
            where = (
                f" in item {sample.index} of `{sample.dataset}`" if sample and sample.index else ""
            )
            singular = (d for d in origin.definitions if _SINGULAR.search(d.expression))
            return self.finding(
                f"the data already holds {what}{where}",
                next((d.location for d in singular), None) or origin.location,
                related=[
                    Related(d.location, f"`{d.name}` is computed here")
                    for d in origin.definitions[:3]
                    if d.location
                ],
                advice=("Fill in or drop missing values before they become tensors.",),
            )
        known = [f for f in failure.source_findings if f.location == origin.location]
        span = span_at(failure.facts, origin.location) if origin.direct else None
        fixes = known[0].fixes if known else [singularities.keep_away(span, origin.operation)]
        return self.finding(
            f"the gradient of {name} is the first to hold {what}"
            if first.phase == "backward"
            else f"{name} is the first operation to make {what} out of finite values",
            origin.location,
            label=f"makes {what}",
            related=known[0].related if known else (),
            evidence=evidence,
            fixes=fixes,
            advice=() if any(fixes) else self.advice[1:],
        )

    def _in_half(self, failure: Failure, first: NonFinite, origin: Origin) -> Finding | None:
        """Explains a failure that float32 would have avoided."""
        if first.phase == "update" and half_precision.is_adaptive(origin):
            place, choice = half_precision.chosen_at(origin, failure.facts)
            weights = f"{_weight_name(origin)} is the first to be spoiled: it is"
            return self.finding(
                _HALF_WEIGHTS.format(weights=weights, optimizer="the optimizer"),
                place or origin.location,
                certainty="likely" if choice else "unknown",
                label="makes it float16" if choice else "",
                related=filter(None, [related_at(origin.location, "this updates it")]),
                fixes=half_precision.wider_types(choice),
                advice=() if choice else ("Keep trained weights in float32, under `autocast`.",),
            )
        name = code(origin.expression if origin.direct and origin.expression else origin.operation)
        advice = ("Compute this part in float32, with `float()`, or use bfloat16.",)
        if vanished := half_precision.vanished_epsilon(origin):
            step, epsilon = vanished
            return self.finding(
                f"{epsilon:g} is 0 in float16, so it does not keep {name} finite",
                step.location,
                label="rounds to 0",
                related=filter(None, [related_at(origin.location, "the first value not finite")]),
                advice=advice,
            )
        is_singular = origin.operation.lstrip("_r").startswith(("log", "div", "truediv", "sqrt"))
        if first.phase == "forward" and first.kind == "inf" and not is_singular:
            message = f"{name} overflows float16, which ends at {LARGEST_HALF:,}"
            return self.finding(message, origin.location, label="overflows", advice=advice)
        return None


def _weight_name(update: Origin) -> str:
    parts = (update.layer.name or update.layer.type, update.field_name) if update.layer else ()
    return f"`{'.'.join(filter(None, parts))}`" if parts else "a weight"


def _last_backward(failure: Failure) -> Operation | None:
    """Returns the last backward pass, in the script that ran if the log shows which."""
    calls = failure.facts.operations(BACKWARD) if failure.facts else []
    own = [call for call in calls if not failure.stack or call.trace.path == failure.stack[0].path]
    return max(own, key=lambda call: (call.trace.is_script, call.order), default=None)


def _learning_rate(facts: Facts | None) -> Location | None:
    built = facts.operations("Optimizer.__init__") if facts else []
    given = next((made.operands["lr"] for made in built if "lr" in made.operands), None)
    return (written_at(given.value) or given).location if given else None


def _masking_of_all_targets(loss: Origin) -> Origin | None:
    """Finds the operation that set every target of a class loss to its `ignore_index`."""
    if loss.operation not in ("cross_entropy", "nll_loss"):
        return None
    ignored = next((s.value for s in loss.arguments if s.name == "ignore_index"), DEFAULT_IGNORED)
    targets = (given for given in loss.inputs if given.minimum == given.maximum == ignored)
    steps = (step for given in targets for step in given.ancestry() if step.location)
    masked = (step for step in steps if step.minimum == step.maximum == ignored and step.inputs)
    return min(masked, key=lambda step: step.order, default=None)


def _loss_ancestry(observation: Observation) -> Iterator[Origin]:
    for value in (*observation.operands, *observation.values):
        yield from value.origin.ancestry() if value.origin else ()


def _size(origin: Origin) -> float:
    bounds = (abs(bound) for bound in (origin.minimum, origin.maximum) if bound is not None)
    return max(bounds, default=0) if origin.finite else 0


def _range(origin: Origin) -> str:
    if origin.minimum is None or origin.maximum is None:
        return f"{origin.dtype} values"
    low, high = number_text(origin.minimum), number_text(origin.maximum)
    reach = f"equal to {low}" if low == high else f"from {low} to {high}"
    return f"{origin.dtype} values {reach}"

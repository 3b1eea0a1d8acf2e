from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.rehearsal.gauges.timeline import Timeline
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.learning import step_order as order
from torchsleuth_rules.learning import step_sites as sites
from torchsleuth_rules.learning.clips import Clip, clips_in
from torchsleuth_rules.support import edits, stacks, statements
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import method_owner, plain_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.places import child, in_same_function, scope_of
from torchsleuth_rules.support.wording import callee, number_text

CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 1.0)\n    "
LOOP = (
    REGRESSION
    + """for step in range(12):
    optimizer.zero_grad()
    {early}nn.functional.mse_loss(model(x), 100 * y).backward()
    {late}optimizer.step()
used = model.weight.grad.norm()
"""
)
SCALED = (
    REGRESSION
    + """scaler = torch.amp.GradScaler("cpu")
for step in range(12):
    optimizer.zero_grad()
    scaler.scale(nn.functional.mse_loss(model(x), y)).backward()
    {unscale}nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
used = model.weight.grad.norm()
"""
)
_FUNCTIONS = [
    f"torch.nn.utils.{module}{name}"
    for module in ("", "clip_grad.")
    for name in ("clip_grad_norm_", "clip_grad_value_")
]
_MESSAGES = {
    "early": "runs before the backward pass, so the step uses gradients that were not clipped",
    "late": "runs after the step, which has already used the gradients unclipped",
    "scaled": "clips gradients that are still scaled, so they end up far below the limit",
    "empty": "is given no parameters, so nothing is clipped; a generator can be read only once",
    "other": "is given parameters that have no gradients, and not those that are stepped next",
    "partial": "clips the sum so far in each micro-batch, so the earlier ones count for less",
}


class ClippingMisplaced(Rule):
    """Gradients are clipped where that does not limit the step.

    Clipping belongs after the last `backward()` of a step and before `step()`, and with a
    `GradScaler` after `unscale_`. Earlier there is nothing to clip, and later the weights have
    moved. On scaled gradients it shrinks every update by the scale.

    A rehearsal also finds a call that is given a spent generator or another model's parameters,
    and one that cuts down the partial sums of an accumulation. A call with an infinite limit only
    measures the norm, and may stand anywhere.
    """

    name = "clipping-misplaced"
    advice = ("The order is `backward()`, `unscale_` if there is a scaler, clipping, `step()`.",)
    explains = ("update-rounded-away",)
    examples = (
        Example(
            bad=LOOP.format(early=CLIP, late=""),
            fixed=LOOP.format(early="", late=CLIP),
            symptom="used > 1.01",
            near_misses=(LOOP.format(early=CLIP.replace("1.0", 'float("inf")'), late=""),),
        ),
        Example(
            bad=SCALED.format(unscale=""),
            fixed=SCALED.format(unscale="scaler.unscale_(optimizer)\n    "),
            symptom="used < 1e-3",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for clip, _, turn in order.in_training_loops(facts, *_FUNCTIONS):
            steps = order.updates(turn)
            fault = _fault_in_source(clip, turn) if len(steps) == 1 else None
            if fault and order.is_plain_step(steps[0]):
                yield self.finding(
                    f"{callee(clip.span)} {_MESSAGES[fault]}",
                    clip.location,
                    label="does not limit the step",
                    related=[Related(steps[0].location, "it belongs right before this")],
                    fixes=_fixes(fault, clip.span, steps[0].span),
                )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        timeline = measured.readings.first(Timeline)
        if timeline is None:
            return
        clips = [clip for clip in clips_in(timeline) if clip.fault is not None]
        covered = {id(clip.update) for clip in clips if clip.fault in ("", "scaled")}
        by_place: dict[int, list[Clip]] = defaultdict(list)
        for clip in clips:
            by_place[clip.event.place].append(clip)
        for calls in by_place.values():
            partial = [clip for clip in calls if clip.is_added_to and id(clip.update) in covered]
            cut = [clip for clip in partial if clip.event.norm > clip.event.limit]
            bad = [clip for clip in calls if clip.fault]
            bad = [clip for clip in bad if clip.fault == "scaled" or id(clip.update) not in covered]
            if len({id(clip.update) for clip in bad}) >= 2 and len(bad) >= 0.7 * len(calls):
                [(fault, _)] = Counter(clip.fault or "" for clip in bad).most_common(1)
                yield self._measured(measured, timeline, fault, bad, len(calls))
            elif len(cut) >= 2 and 2 * len(cut) > len(partial):
                yield self._measured(measured, timeline, "partial", cut, len(calls))

    def _measured(
        self, measured: Measured, timeline: Timeline, fault: str, bad: list[Clip], calls: int
    ) -> Finding:
        last = bad[-1]
        stack = timeline.stack(last.event)
        stepping = timeline.stack(last.update) if last.update else ()
        clip = stacks.call_at(measured, stack, *sites.CLIPS)
        step = stacks.call_at(measured, stepping, "step")
        limit, share = number_text(last.event.limit), f"{len(bad)} of {calls} calls"
        if fault == "scaled":
            seen = (
                f"in {share} the gradients were still {number_text(last.scale)} times too large, "
                f"so the limit of {limit} acted as {last.event.limit / last.scale:.2g}"
            )
        elif fault == "partial":
            norm = number_text(median(clip.event.norm for clip in bad))
            seen = f"{share} cut a sum of norm {norm} to {limit}, and more was then added to it"
        else:
            seen = f"in {share}, the next step used gradients that had not been held to {limit}"
        return self.finding(
            f"{callee(clip) if clip else 'the clipping here'} {_MESSAGES[fault]}",
            stacks.place_of(measured, stack, *sites.CLIPS),
            label="does not limit the step",
            related=stacks.noted(measured, stepping, "this uses the gradients", "step"),
            evidence=[Evidence("rehearsal", seen)],
            fixes=_fixes(fault, clip, step),
            advice=self.advice,
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        timeline = after.first(Timeline)
        return bool(timeline and any(clip.fault == "" for clip in clips_in(timeline)))


def _fault_in_source(clip: Operation, turn: list[Operation]) -> str | None:
    passes, [step] = order.backward_passes(turn), order.updates(turn)
    limit = clip.operands.get("1") or clip.operands.get("max_norm")
    limit = limit or clip.operands.get("clip_value")
    is_alone = all(other.span == clip.span for other in turn if other.name in _FUNCTIONS)
    if not (passes and limit and is_alone) or "inf" in limit.span.text:
        return None
    if any(clip.context.excludes(other.context) for other in (step, *passes)):
        return None
    if clip.order < passes[0].order < step.order:
        return "early"
    if passes[-1].order < step.order < clip.order:
        return "late"
    if step.name != "GradScaler.step" or not _is_enabled(step) or not clip.order < step.order:
        return None
    text = ast.dump(scope_of(clip.span)) + ast.dump(scope_of(step.span))
    is_unscaled = any(other.name == "GradScaler.unscale_" for other in turn)
    return None if is_unscaled or "unscale" in text or "get_scale" in text else "scaled"


def _is_enabled(step: Operation) -> bool:
    enabled = step.number("enabled")
    return step.operand("enabled") is None or bool(enabled and enabled.constant)


def _fixes(fault: str, clip: Span | None, step: Span | None) -> list[Fix | None]:
    if clip is None:
        return []
    optimizer = sites.optimizer_in(step) if step and in_same_function(clip, step) else None
    scaler = plain_name(method_owner(step))
    unscale = f"{scaler}.unscale_({optimizer})" if optimizer and scaler != optimizer else ""
    given = argument(clip, "parameters", 0)
    assumption = "the limit is meant for the gradients that this step uses"
    if fault == "scaled":
        parts = [statements.insert_before(clip, unscale) if unscale else ()]
        return [make_fix("Unscale the gradients first", *parts, assumption=assumption)]
    if fault in ("empty", "other"):
        held = f'[p for group in {optimizer}.param_groups for p in group["params"]]'
        listed = edits.wrap(_generator_behind(given), "list({})") if fault == "empty" else ()
        return [
            make_fix("Keep the parameters in a list", listed, assumption=assumption),
            make_fix(
                f"Clip the parameters of `{optimizer}`",
                edits.replace(given, held) if optimizer else (),
                assumption=assumption,
            ),
        ]
    return [make_fix("Clip right before the step", *sites.moved(clip, step), assumption=assumption)]


def _generator_behind(given: Span | None) -> Span | None:
    """Returns the value assigned to the name `given`, if its file assigns it only once."""
    tree = getattr(given.file, "tree", None) if given else None
    if given is None or tree is None:
        return None
    assignments = (node for node in ast.walk(tree) if isinstance(node, ast.Assign))
    values = [node.value for node in assignments if ast.unparse(node.targets[0]) == given.text]
    return child(given, values[0]) if len(values) == 1 else None

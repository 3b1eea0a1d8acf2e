from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Evidence, Finding, Fix, Location, Related
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed.programs import training
from torchsleuth_rules.distributed.unused_weights import (
    CHECKPOINTED,
    DROPPED,
    FROZEN,
    NEVER_RUN,
    Reason,
    numbered,
    reason_for,
    surely_never_run,
)
from torchsleuth_rules.distributed.wrappings import (
    ACCELERATE,
    DDP,
    LIGHTNING,
    SEARCH,
    TRAINER,
    Weight,
    Wrapping,
    assigned_to,
    calls_named,
    failed_wrappings,
    not_reentrant,
    wrappings,
)
from torchsleuth_rules.support import arguments, edits, places, statements
from torchsleuth_rules.support.blame import amended, assuming
from torchsleuth_rules.support.steps import is_mentioned
from torchsleuth_rules.support.wording import code, listed

_MOST_NAMED = 5
_PARAMETERS = re.compile(r"receive grad for rank \d+: (?P<names>\d[\d ]*|[\w.]+(?:, [\w.]+)*)")
_WAITS = "gets no gradient, and `DistributedDataParallel` waits for one"
_WHY = {
    NEVER_RUN: "it is never run",
    DROPPED: "the loss does not depend on its output",
    FROZEN: "it is frozen after the model was wrapped",
    CHECKPOINTED: "it runs in a re-entrant checkpoint, and no input of that requires grad",
}
_SEARCHING = {
    DDP: f"pass `{SEARCH}=True`",
    LIGHTNING: f'pass `strategy="ddp_{SEARCH}_true"` to the `Trainer`',
    TRAINER: f"pass `ddp_{SEARCH}=True` to the `TrainingArguments`",
    ACCELERATE: f"give the `Accelerator` a `DistributedDataParallelKwargs({SEARCH}=True)`",
}
_RAISES = "Expected to have finished reduction"


class DdpUnusedParameters(Rule):
    """Some parameters get no gradient under `DistributedDataParallel`.

    Every rank waits for the gradient of every parameter that was trainable when the model was
    wrapped. A layer that the loss does not depend on never sends one, and the error is raised by
    the next step's forward call. The finding names the layer, on the line that builds it.

    `find_unused_parameters=True` is for layers that are used on some steps only. It also silences
    a layer that was meant to learn and does not, so it is not offered where that is the cause.
    """

    name = "ddp-unused-parameters"
    signatures = (
        Signature(
            f"{_RAISES} in the prior iteration|has parameters that were not used in producing"
        ),
    )
    examples = (
        Example(
            bad=training(hidden="h"),
            fixed=training(),
            raises=_RAISES,
            near_misses=(training(hidden="h", options=f", {SEARCH}=True"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for wrapping in wrappings(facts, DDP, LIGHTNING):
            call = wrapping.operation
            is_strict = (
                wrapping.option(SEARCH) is False and wrapping.option("static_graph") is False
            )
            if not (is_strict and facts.is_whole(call.trace) and call.trace.is_script):
                continue
            trained = (op for op in wrapping.graph if op.context.loops)
            if not any(wrapping.forward_of(op) or not wrapping.is_explicit for op in trained):
                continue
            idle = [] if wrapping.switches else list(surely_never_run(wrapping, facts))
            exempting = ("_set_static_graph", "_ddp_params_and_buffers_to_ignore")
            if idle and not is_mentioned(call, facts, *exempting):
                found = self._about(wrapping, idle)
                flag = call.operands.get(SEARCH)
                clause = assuming(flag.value.origins if flag else ())
                yield replace(found, message=found.message + clause, advice=_advice(call.name))

    def diagnose(self, failure: Failure) -> Finding | None:
        told = _PARAMETERS.search(failure.incident.message)
        words = told["names"].replace(",", " ").split() if told else []
        seen = failure.observation.unused_parameters if failure.observation else ()
        names = [part.name for part in seen] or [word for word in words if not word.isdigit()]
        numbers = [] if names else [int(word[:9]) for word in words]
        candidates = failed_wrappings(failure)
        found = next(filter(None, (self._in(w, names, numbers) for w in candidates)), None)
        if found is None:
            built = [(part.name, part.constructed_at) for part in seen if part.constructed_at]
            found = self._named(failure, names or words, built, candidates)
        evidence = [Evidence("replay", f"no gradient reached {_some(names)}")] if seen else []
        advice = (*found.advice, *_advice(_framework(failure)))
        return replace(amended(found, evidence=evidence), advice=advice)

    def _in(self, wrapping: Wrapping, names: list[str], numbers: list[int]) -> Finding | None:
        known = numbered(wrapping)
        if names:
            starts = tuple(f"{name.removeprefix('module.')}." for name in names)
            weights = [w for w in wrapping.weights if f"{w.name}.".startswith(starts)]
        elif numbers and max(numbers) < len(known):
            weights = [known[number] for number in numbers]
        else:
            # Lightning leaves the numbers out of the message.
            reasons = {weight: reason_for(weight, wrapping) for weight in wrapping.weights}
            weights = [w for w, why in reasons.items() if why and why.kind != DROPPED]
            weights = weights or [weight for weight, why in reasons.items() if why]
            if not weights or len(weights) == len(reasons):
                return None
            is_sure = len(weights) == len(numbers) if numbers else wrapping.operation.trace.complete
            found = self._about(wrapping, weights)
            return found if is_sure else replace(found, certainty="unknown")
        return self._about(wrapping, weights) if weights else None

    def _about(self, wrapping: Wrapping, weights: list[Weight]) -> Finding:
        groups = wrapping.groups(weights)
        first = next(w for w in weights if f"{w.name}.".startswith(f"{groups[0][0]}."))
        reason = reason_for(first, wrapping) or Reason("")
        if reason.kind in (NEVER_RUN, DROPPED) and not wrapping.operation.trace.complete:
            reason = Reason("")
        is_elsewhere = reason.span and reason.kind in (FROZEN, CHECKPOINTED)
        place = reason.span.location if reason.span and is_elsewhere else groups[0][1].location
        related = [Related(s.location, f"{code(n)} is built here") for n, s in groups[:_MOST_NAMED]]
        if reason.span and reason.kind == DROPPED:
            related.append(Related(reason.span.location, "it is run here"))
        related.append(
            Related(wrapping.operation.location, "the model is trained on several ranks")
        )
        return self.finding(
            _message([name for name, _ in groups], reason.kind),
            place,
            related=[entry for entry in related if entry.location != place],
            fixes=_fixes(wrapping, reason, [span for _, span in groups], weights),
            advice=["Freeze layers before wrapping the model."] * (reason.kind == FROZEN),
        )

    def _named(
        self,
        failure: Failure,
        names: list[str],
        built: list[tuple[str, Location]],
        candidates: list[Wrapping],
    ) -> Finding:
        """Builds the finding from names alone, for a model the interpreter could not follow."""
        if not built:
            noun = "parameter" if len(names) == 1 else "parameters"
            some = _some(names, are_numbers=all(map(str.isdigit, names)))
            which = f"{noun} {some}" if names else "some parameters"
            return self.finding(
                f"{which} got no gradient in the step before this forward call",
                failure.site,
                certainty="unknown",
                advice=["A replay names the layers."] * (failure.observation is None),
            )
        written = list(calls_named(failure.facts, "DistributedDataParallel", r"\w*Parallel|DDP"))
        searching = arguments.set_argument(written[0], SEARCH, "True") if len(written) == 1 else ()
        return self.finding(
            _message(names, ""),
            built[0][1],
            related=[Related(at, f"{code(n)} is built here") for n, at in built[1:_MOST_NAMED]],
            fixes=[_search(candidates[0].searching(True) if candidates else searching)],
        )


def _message(names: list[str], kind: str) -> str:
    waits = _WAITS if len(names) == 1 else _WAITS.replace("gets", "get").replace("one", "them")
    subject = "it" if len(names) == 1 else code(names[0])
    why = f": {re.sub(r'^it', lambda _: subject, _WHY[kind])}" if kind else ""
    return f"{_some(names)} {waits}{why}"


def _some(names: list[str], *, are_numbers: bool = False) -> str:
    shown = [name if are_numbers else code(name) for name in names[:_MOST_NAMED]]
    return listed(shown + [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED))


def _fixes(
    wrapping: Wrapping, reason: Reason, built: list[Span], weights: list[Weight]
) -> Iterator[Fix | None]:
    if reason.span and reason.kind == CHECKPOINTED:
        assumption = "the layers in it are meant to learn"
        title = "Use a checkpoint that is not re-entrant"
        yield edits.make_fix(title, not_reentrant(reason.span), assumption=assumption)
        return
    targets = list(dict.fromkeys(map(assigned_to, built)))
    # One line may build the same layer for many blocks, and some of those may be in use.
    inside = {wrapping.paths[w.layer] for w in wrapping.weights if w not in weights}
    is_shared = any(
        layer.span in built and any(f"{other}.".startswith(f"{path}.") for other in inside)
        for layer, path in wrapping.paths.items()
    )
    is_idle = not any(wrapping.uses[weight] for weight in weights)
    is_settled = not any(map(_may_be_switched_on, filter(None, targets)))
    if reason.kind == NEVER_RUN and is_idle and is_settled and not is_shared:
        frozen = (
            t and statements.insert_after(t, f"{t.text}.requires_grad_(False)") for t in targets
        )
        assumption = "it is not needed in training; if it was meant to be run, run it instead"
        yield edits.make_fix(
            "Freeze what is unused", *(f or () for f in frozen), assumption=assumption
        )
    yield _search(wrapping.searching(True))


def _may_be_switched_on(target: Span) -> bool:
    """Whether another method mentions the layer, so that a different flag might run it."""
    function = places.function_of(target)
    owner = function and places.parent(function)
    methods = (m for m in getattr(owner, "body", ()) if function and m is not function.node)
    return any(re.search(rf"{re.escape(target.text)}\b", target.file.text_of(m)) for m in methods)


def _search(change: edits.Edits) -> Fix | None:
    assumption = "these layers are left out on purpose; the search costs some speed"
    return edits.make_fix("Let the wrapper search for unused layers", change, assumption=assumption)


def _framework(failure: Failure) -> str:
    said = failure.incident.message + " ".join(frame.path for frame in failure.incident.frames)
    marks = {"LightningModule|lightning": LIGHTNING, r"transformers.trainer": TRAINER}
    used = [wrapping.operation.name for wrapping in failed_wrappings(failure)]
    return next((name for mark, name in marks.items() if re.search(mark, said)), [*used, DDP][0])


def _advice(framework: str) -> tuple[str, ...]:
    return (
        "If the layer was meant to learn, make the loss depend on it. If not, remove or freeze it.",
        f"If the layers in use vary between steps, {_SEARCHING[framework]}.",
    )

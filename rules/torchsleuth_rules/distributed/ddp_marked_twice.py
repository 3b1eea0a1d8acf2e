from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import combinations

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation, Scope
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed.programs import training
from torchsleuth_rules.distributed.wrappings import (
    DDP,
    LIGHTNING,
    SEARCH,
    Weight,
    Wrapping,
    calls_named,
    failed_wrappings,
    has_no_gradient_input,
    not_reentrant,
    reentrant_checkpoint,
    wrappings,
)
from torchsleuth_rules.support import arguments, edits, lineage, literals
from torchsleuth_rules.support.blame import assuming
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.steps import is_mentioned
from torchsleuth_rules.support.wording import code

_RAISES = "Expected to mark a variable ready only once"
_NAMED = re.compile(r"with name (?:\.|module\.)?([\w.]{1,200}) +has been marked")
_ONCE = "checkpoint(self.block, h, use_reentrant={})"
_TWICE = f"checkpoint(self.block, {_ONCE}, use_reentrant={{}})"
_SEARCHING = f", {SEARCH}=True"
_MOST_USES = 32
_ENABLING = r"(?:gradient|activation)_checkpointing(?:_enable|=)|prepare_model_for_kbit_training"


class DdpMarkedTwice(Rule):
    """`DistributedDataParallel` is told twice in one step that a gradient is ready.

    A re-entrant checkpoint runs a backward pass of its own, and hides its layers from the graph.
    That goes wrong in two ways. A layer that runs in such a checkpoint and anywhere else in the
    same step reports once for each. And `find_unused_parameters=True` takes the hidden layers for
    unused, and marks them ready before their gradients arrive. It does the same to a layer that is
    run only after the wrapper's `forward` has returned.

    Checkpoints with `use_reentrant=False` have neither problem.
    """

    name = "ddp-marked-twice"
    advice = (
        "Pass `use_reentrant=False` to every checkpoint; in transformers, that is "
        '`gradient_checkpointing_kwargs={"use_reentrant": False}`.',
        "Run every layer inside the model's `forward`, and call `backward` once for each forward.",
    )
    signatures = (Signature(f"{_RAISES}|has been marked as ready twice"),)
    examples = (
        Example(
            bad=training(_ONCE.format(True), _SEARCHING),
            fixed=training(_ONCE.format(False), _SEARCHING),
            raises=_RAISES,
            near_misses=(training(_ONCE.format(True)),),
        ),
        Example(
            bad=training(_TWICE.format(True, True)),
            fixed=training(_TWICE.format(False, False)),
            raises=_RAISES,
            near_misses=(training(_TWICE.format(True, True), ", static_graph=True"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for wrapping in wrappings(facts, DDP, LIGHTNING):
            if wrapping.option("static_graph") is False:
                found = next(self._faults(wrapping, bool(wrapping.option(SEARCH))), None)
                if found and not is_mentioned(wrapping.operation, facts, "_set_static_graph"):
                    yield found

    def diagnose(self, failure: Failure) -> Finding | None:
        if failure.suspects:
            return failure.suspects[0]
        for wrapping in failed_wrappings(failure):
            # A run-time flag may have turned the search on, so assume it did if nothing else fits.
            may_search = not wrapping.is_explicit or SEARCH in wrapping.operation.operands
            for searches in (bool(wrapping.option(SEARCH)), may_search):
                if found := next(self._faults(wrapping, searches), None):
                    return found
        named = _NAMED.search(failure.incident.message)
        message = f"{code(named[1]) if named else 'a parameter'} is marked ready twice in one step"
        switches = list(_reentrant_switches(failure.facts))
        frames = failure.incident.frames
        is_shown = any("checkpoint" in frame.path for frame in frames if not frame.is_user)
        if not switches or (not is_shown and any(not frame.is_user for frame in frames)):
            return self.finding(message, failure.site, certainty="unknown")
        return self.finding(
            f"{message}, as a re-entrant checkpoint runs a backward pass of its own",
            switches[0][0].location,
            certainty="likely" if len(switches) == 1 else "unknown",
            related=[Related(span.location, "this is re-entrant too") for span, _ in switches[1:4]],
            fixes=[_modern(*(change for _, change in switches))],
        )

    def _faults(self, wrapping: Wrapping, searches: bool) -> Iterator[Finding]:
        for weight, backward, uses in _steps(wrapping):
            hidden = [(use, scope) for use in uses if (scope := _learning_checkpoint(use))]
            pair = _separate_uses(wrapping, weight, uses) if hidden else None
            if pair:
                yield self._twice(wrapping, weight, backward, pair)
            elif searches and hidden and len(hidden) == len(uses):
                yield self._taken_for_unused(wrapping, weight, backward, hidden[0][1])
            elif searches and wrapping.is_explicit and _is_after_forward(wrapping, uses, backward):
                yield self.finding(
                    f"{_name(weight)} is run after the wrapper's `forward`, so `{SEARCH}` takes it "
                    "for unused, and its gradient then marks it ready a second time",
                    wrapping.entry_of(uses[0]).location,
                    raised_at=backward.location,
                    related=[Related(wrapping.operation.location, "the search is turned on here")],
                    fixes=[_without_search(wrapping)],
                    advice=["Run the layer inside the model's `forward`."],
                )

    def _twice(
        self, wrapping: Wrapping, weight: Weight, backward: Operation, pair: tuple[Operation, ...]
    ) -> Finding:
        scopes = [scope for use in pair if (scope := reentrant_checkpoint(use))]
        others = [s.span for use in pair if (s := wrapping.forward_of(use))]
        again = [*(scope.span for scope in scopes[1:]), *others[1:]]
        return self.finding(
            f"{_name(weight)} runs in a re-entrant checkpoint and once more in the same step, so "
            "`DistributedDataParallel` is told twice that its gradient is ready",
            scopes[0].span.location,
            raised_at=backward.location,
            related=[
                Related(s.location, "it runs again here") for s in again if s != scopes[0].span
            ][:1],
            fixes=[_modern(*map(not_reentrant, _checkpoints(wrapping)))],
        )

    def _taken_for_unused(
        self, wrapping: Wrapping, weight: Weight, backward: Operation, checkpoint: Scope
    ) -> Finding:
        flag = wrapping.operation.operands.get(SEARCH)
        assumed = (
            *(flag.value.origins if flag else ()),
            *wrapping.uses[weight][0].context.assumptions,
        )
        return self.finding(
            f"`{SEARCH}` cannot see {_name(weight)} inside this re-entrant checkpoint, so it is "
            f"marked ready as unused, and again when its gradient comes{assuming(assumed)}",
            checkpoint.span.location,
            raised_at=backward.location,
            related=[Related(wrapping.operation.location, "the search is turned on here")],
            fixes=[_modern(*map(not_reentrant, _checkpoints(wrapping))), _without_search(wrapping)],
        )


def _steps(wrapping: Wrapping) -> Iterator[tuple[Weight, Operation, list[Operation]]]:
    """Each weight's uses between one backward pass and the next."""
    orders = [backward.order for backward in wrapping.backwards]
    for weight, uses in wrapping.uses.items():
        steps: dict[int, list[Operation]] = {}
        for use in uses if weight.tensor.grad.requires else ():
            steps.setdefault(bisect_left(orders, use.order), []).append(use)
        for index, inside in steps.items():
            if index < len(orders):
                backward = wrapping.backwards[index]
                kept = [use for use in inside if _may_reach(use, backward, wrapping)]
                if kept:
                    yield weight, backward, kept[:_MOST_USES]


def _may_reach(use: Operation, backward: Operation, wrapping: Wrapping) -> bool:
    """Whether the use is in the loss's graph, and does not depend on a guessed layer.

    A choice outside the wrapper's `forward`, such as whether to wrap at all, is allowed.
    """
    forward = wrapping.forward_of(use)
    scopes = use.context.scopes
    inner = scopes[scopes.index(forward) :] if forward else scopes
    return use in wrapping.graph and not any(scope.kind == "choice" for scope in inner)


def _learning_checkpoint(use: Operation) -> Scope | None:
    scope = reentrant_checkpoint(use)
    return scope if scope and not has_no_gradient_input(scope) else None


def _separate_uses(
    wrapping: Wrapping, weight: Weight, uses: list[Operation]
) -> tuple[Operation, ...] | None:
    for first, second in combinations(uses, 2):
        one, other = reentrant_checkpoint(first), reentrant_checkpoint(second)
        is_apart = one != other and not first.context.excludes(second.context)
        learns = all(not (scope and has_no_gradient_input(scope)) for scope in (one, other))
        if is_apart and learns and _is_one_layer(wrapping, weight, first, second):
            return first, second
    return None


def _is_one_layer(wrapping: Wrapping, weight: Weight, first: Operation, second: Operation) -> bool:
    """Whether both uses run the same layer.

    A layer that is built in a loop may stand for many, which another loop then runs in turn.
    """
    built = lineage.construction(weight.layer, first)
    if built and len(built.context.loops) <= len(wrapping.operation.context.loops):
        return True
    turns = [[(scope.span, scope.arm) for scope in use.context.loops] for use in (first, second)]
    return turns[0] == turns[1]


def _is_after_forward(wrapping: Wrapping, uses: list[Operation], backward: Operation) -> bool:
    if any(map(wrapping.forward_of, uses)) or not backward.trace.complete:
        return False
    earlier = max((b.order for b in wrapping.backwards if b.order < backward.order), default=0)
    inside = [o.order for o in wrapping.graph if wrapping.forward_of(o) and o.order > earlier]
    last = max((order for order in inside if order < backward.order), default=None)
    return last is not None and last < uses[0].order


def _checkpoints(wrapping: Wrapping) -> list[Span]:
    return list(dict.fromkeys(s.span for o in wrapping.later if (s := reentrant_checkpoint(o))))


def _name(weight: Weight) -> str:
    return code(weight.name.rpartition(".")[0] or weight.name)


def _modern(*changes: edits.Edits) -> Fix | None:
    assumption = (
        "torch is 1.11 or later, and nothing relies on the checkpoint's inner backward pass"
    )
    return edits.make_fix(
        "Use checkpoints that are not re-entrant", *changes, assumption=assumption
    )


def _without_search(wrapping: Wrapping) -> Fix | None:
    is_needed = any(wrapping.graph.isdisjoint(uses) for uses in wrapping.uses.values())
    change = () if is_needed else wrapping.searching(False)
    assumption = "every layer is used on every step"
    return edits.make_fix("Do not search for unused parameters", change, assumption=assumption)


def _reentrant_switches(facts: Facts | None) -> Iterator[tuple[Span, edits.Edits]]:
    """Yields the calls in the text that may ask for re-entrant checkpoints, with their edits."""
    for call in calls_named(facts, "checkpoint", "checkpoint(?:_sequential)?"):
        given = arguments.argument(call, "use_reentrant")
        if library_name(call).startswith("torch.") and not (
            given and not literals.literal_at(given)
        ):
            yield call, not_reentrant(call)
    calls = {
        *calls_named(facts, "_checkpointing", _ENABLING),
        *calls_named(facts, "_kbit_", _ENABLING),
    }
    for call in sorted(calls, key=lambda span: span.location):
        flags = [
            child(call, value)
            for node in ast.walk(call.node)
            for key, value in _entries(node)
            if key == "use_reentrant"
        ]
        if flags and literals.literal_at(flags[0]):
            yield flags[0], edits.replace(flags[0], "False")
        elif not flags and (word := _enabled_kind(call)):
            name = f"{word}_checkpointing_kwargs"
            position = 0 if last_name(call.node).endswith("_enable") else None
            is_free = arguments.argument(call, name, position) is None
            change = arguments.set_argument(call, name, '{"use_reentrant": False}')
            yield call, change if is_free else ()


def _entries(node: ast.AST) -> Iterator[tuple[object, ast.expr]]:
    if isinstance(node, ast.Dict):
        keys = (getattr(key, "value", None) for key in node.keys)
        yield from zip(keys, node.values, strict=True)
    elif isinstance(node, ast.keyword):
        yield node.arg, node.value


def _enabled_kind(call: Span) -> str:
    """Which of transformers' two names for checkpointing the call uses. Empty if it is off."""
    for word in ("activation", "gradient"):
        if given := arguments.argument(call, f"{word}_checkpointing"):
            return word if literals.literal_at(given) else ""
    return "activation" if last_name(call.node).startswith("activation") else "gradient"

"""Finds the flaw in hand-written gradient averaging when the ranks still diverge."""

from __future__ import annotations

import ast
from typing import NamedTuple

from torchsleuth.findings import Location
from torchsleuth.rehearsal.gauges.replicas import Copy, Divergence, Reduction
from torchsleuth.rehearsal.readings import Stack
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed.drifts import up_to_parting
from torchsleuth_rules.support import places
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.stacks import statements_on
from torchsleuth_rules.support.wording import code


class Flaw(NamedTuple):
    """A flaw in the averaging. `stack` leads to the line to change.

    `reduction` is the place of the collective call.
    """

    cause: str
    stack: Stack
    reduction: Location
    advice: str


def flaw_in(apart: Divergence, facts: Facts) -> Flaw | None:
    """Finds the flaw, or returns None if the program was not seen to reduce gradients."""
    one, passes = apart.one, apart.one.reading.passes[: apart.turns]
    turn = next((t for t in range(max(0, apart.since - 1), len(passes)) if one.update(t)), 0)
    made = dict.fromkeys(r for each in (passes[turn], *passes) for r in each.reductions)
    seen = [(r, statement) for r in made if (statement := _of_gradients(r, facts))]
    if not seen:
        return None
    reduction, statement = seen[0]
    stack, update = reduction.stack, one.update(turn)
    call = up_to_parting(stack, update.stack if update else passes[turn].stack)
    if reduction not in passes[turn].reductions:
        cause = "the gradients are averaged here for some updates only"
        return Flaw(cause, call, stack[-1], "Average them before every update.")
    if reduction.is_late:
        cause = "the gradients are averaged only after the update has used them"
        return Flaw(cause, call, stack[-1], "Average them between `backward` and `step`.")
    if _shares_others(apart, turn):
        cause = f"this averages other gradients, but not that of {code(one.weight.name)}"
        choice = _choice(statement, is_called=call != stack)
        advice = "Average the gradient of every weight that an optimizer updates."
        return Flaw(cause, (choice,) if choice else call, stack[-1], advice)
    cause = "what is reduced here is not in the gradients when the update reads them"
    advice = "Reduce `grad` itself or copy the result back, and wait for an `async_op` to end."
    return Flaw(cause, (statement.location,), stack[-1], advice)


def _of_gradients(reduction: Reduction, facts: Facts) -> Span | None:
    """The innermost calling statement whose function mentions `grad`. None for metrics."""
    statements = statements_on(facts, reduction.stack[-2:])
    return next(
        (s for s in statements if "grad" in map(last_name, ast.walk(places.scope_of(s)))), None
    )


def _shares_others(apart: Divergence, turn: int) -> bool:
    own, theirs = apart.one.reading, apart.other.reading
    applied = {w.key: Copy(theirs, at).applied(turn) for at, w in enumerate(theirs.weights)}
    digests = (
        (Copy(own, at).applied(turn), applied.get(w.key)) for at, w in enumerate(own.weights)
    )
    same = [digest == other for digest, other in digests if digest]
    # One gradient may agree by chance, as the last bias's does under an absolute error.
    return sum(same) > 1 or (any(same) and not same[-1])


def _choice(statement: Span, *, is_called: bool) -> Location | None:
    """Finds the test or loop that picks the weights. None if the caller passes them in."""
    loop = places.loop_of(statement)
    if not isinstance(loop, ast.For):
        return None
    nodes = list(ast.walk(loop.iter))
    tests = (node.test for node in ast.walk(loop) if isinstance(node, ast.If))
    picks = (t for t in tests if not set(map(last_name, ast.walk(t))) & {"grad", "requires_grad"})
    if test := next(picks, None):
        return places.child(statement, test).location
    is_whole = sum(isinstance(node, ast.Attribute | ast.Subscript) for node in nodes) < 2
    return None if is_called and is_whole else places.child(statement, loop.iter).location

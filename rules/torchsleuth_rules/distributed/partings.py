"""Works back from where two ranks wait to the condition on which they parted."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from torchsleuth.findings import Location
from torchsleuth.replay.observations.ranks import Arrival, Parting, Turn
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed import conditions
from torchsleuth_rules.distributed.conditions import Condition
from torchsleuth_rules.support import places

_WEIGHTS = {"rank": 3.0, "local": 2.0, "": 1.0}
_MEASURED = 2.0
# The least weight at which a condition counts as the cause, not just one on the way.
_CONVINCING = 2.0


class Fork(NamedTuple):
    """A place where rank `stayed` made a collective call and rank `passed` skipped it.

    Without a `condition`, `place` is a loop that ran out on `passed`.
    """

    weight: float
    stayed: Arrival
    passed: Arrival
    place: Location
    condition: Condition | None = None

    @property
    def is_convincing(self) -> bool:
        return self.weight >= _CONVINCING


def fork_of(parting: Parting, facts: Facts) -> Fork | None:
    """Finds the best fork, looking first at where the ranks fell out of step.

    Collectives of one kind pair up wherever they are called, so the hang may come much later.
    """
    found = []
    for row in (parting.first, parting.arrivals):
        pairs = [pair for pair in permutations(_distinct(row), 2) if _is_behind(*pair)]
        forks = [fork for pair in pairs for fork in _forks(*pair, facts)]
        best = max(forks, key=lambda fork: fork.weight, default=None)
        if best and best.is_convincing:
            return best
        found += [best] if best else []
    return next(iter(found), None)


def _distinct(row: tuple[Arrival, ...]) -> list[Arrival]:
    return list({(a.stack, a.loops, a.has_left): a for a in reversed(row)}.values())


def _is_behind(one: Arrival, other: Arrival) -> bool:
    """Whether `one` is earlier in the program than `other`. True if the order is unknown."""
    if one.has_left or other.has_left:
        return not one.has_left
    for own, theirs in zip(one.loops, other.loops, strict=False):
        if own.header == theirs.header and own != theirs:
            return (own.execution, own.turn) < (theirs.execution, theirs.turn)
    for first, second, answer in ((one, other, True), (other, one, False)):
        if any(_ending(loop, second) for loop in first.loops):
            return answer
    for mine, yours in zip(one.stack, other.stack, strict=False):
        if mine != yours:
            return mine.path != yours.path or mine.line < yours.line
    return True


def _ending(loop: Turn, other: Arrival) -> Turn | None:
    return next(filter(loop.is_of, other.ended), None)


def _forks(stayed: Arrival, passed: Arrival, facts: Facts) -> Iterator[Fork]:
    for loop in stayed.loops:
        ending = _ending(loop, passed)
        header = places.statement_at(facts, loop.header) if loop.header else None
        if ending and header and ending.turn <= loop.turn:
            if ending.is_exhausted:
                weight = _WEIGHTS["rank"] + _MEASURED
                yield Fork(weight, stayed, passed, places.header(header))
            elif isinstance(header.node, ast.While):
                test = places.child(header, header.node.test)
                weight = _WEIGHTS[conditions.nature(test)] + _MEASURED
                own = Condition(test, header, "break", header.node)
                yield Fork(weight, stayed, passed, test.location, own)
    for depth, place in reversed(list(enumerate(stayed.stack))):
        statement = places.statement_at(facts, place)
        if statement is None:
            continue
        for condition in (*conditions.inline(statement), *conditions.around(statement)):
            support = _support(condition, statement, depth, stayed, passed)
            if support is not None:
                weight = _WEIGHTS[conditions.nature(condition.test)] + support
                is_handler = isinstance(condition.test.node, ast.ExceptHandler)
                at = places.header(condition.test) if is_handler else condition.test.location
                yield Fork(weight, stayed, passed, at, condition)


def _support(
    condition: Condition, statement: Span, depth: int, stayed: Arrival, passed: Arrival
) -> float | None:
    """Scores how well `passed`'s position fits its taking the other branch. None if it cannot."""
    is_in_call = len(passed.stack) > depth and passed.stack[:depth] == stayed.stack[:depth]
    there = passed.stack[depth] if is_in_call else None
    there = there if there and there.path == statement.file.path else None
    outer = [loop for loop in stayed.loops if _is_around(loop, condition.owner, stayed, depth)]
    is_same_turn = all(loop in passed.loops for loop in outer)
    if condition.kind == "guard":
        node = condition.owner.node
        arms = (node.body, node.orelse) if isinstance(node, ast.If) else ([node],)
        own = next((arm for arm in arms if _holds(arm, statement.location.line)), [])
        return None if there and is_same_turn and _holds(own, there.line) else 0.0
    loop = next((t for t in outer if _is_headed(condition.loop, t.header, statement)), None)
    ending = _ending(loop, passed) if loop else None
    if condition.kind == "continue":
        is_later = condition.owner.location.line > statement.location.line
        return None if is_later or (loop and loop in passed.loops) else 0.5
    if loop is None:
        is_inside = there and is_same_turn and _holds([places.scope_of(statement)], there.line)
        return None if is_inside and condition.kind == "return" and not passed.has_left else 0.0
    # A rank that breaks out in one turn has already made the previous turn's collectives.
    has_broken = ending and not ending.is_exhausted and ending.turn <= loop.turn
    return _MEASURED if has_broken else None if ending or not passed.has_left else 0.0


def _is_around(loop: Turn, owner: Span, stayed: Arrival, depth: int) -> bool:
    """Whether the loop encloses `owner`, directly or in a caller. Loops in callees do not."""
    header, function = loop.header, places.scope_of(owner)
    if header is None:
        return True
    if header.path == owner.file.path and _holds([function], header.line):
        return any(_is_headed(n, header, owner) for n in places.ancestors(owner))
    return any(p.path == header.path and p.line > header.line for p in stayed.stack[:depth])


def _is_headed(loop: ast.AST | None, header: Location | None, near: Span) -> bool:
    if not (isinstance(loop, ast.For | ast.While) and header and header.path == near.file.path):
        return False
    return loop.lineno <= header.line < max(loop.body[0].lineno, loop.lineno + 1)


def _holds(block: list[ast.stmt] | list[ast.AST], line: int) -> bool:
    return any(getattr(n, "lineno", 0) <= line <= getattr(n, "end_lineno", line) for n in block)

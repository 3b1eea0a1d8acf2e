"""Searches the source around a stack for what made the ranks' weights differ."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.findings import Location
from torchsleuth.rehearsal.readings import Stack
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed import conditions
from torchsleuth_rules.support import places
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.stacks import innermost, statements_on

_AVERAGERS = ("average_parameters", "PostLocalSGDOptimizer", "LocalSGD")


def heading(stack: Stack, facts: Facts) -> Location | None:
    statement = innermost(facts, stack)
    return places.header(statement) if statement else next(iter(stack[-1:]), None)


def up_to_parting(stack: Stack, other: Stack) -> Stack:
    """Cuts `stack` after the first frame in which it differs from `other`."""
    pairs = enumerate(zip(stack, other, strict=False))
    return stack[: next((depth for depth, (a, b) in pairs if a != b), len(other) - 1) + 1]


def differing_test(stack: Stack, facts: Facts) -> Span | None:
    tests = [c.test for each in statements_on(facts, stack) for c in conditions.around(each)]
    return next(
        (t for kind in ("rank", "local") for t in tests if conditions.nature(t) == kind), None
    )


def _calls_near(stack: Stack, facts: Facts) -> Iterator[Span]:
    """Yields the calls in the functions of the stack, innermost function first."""
    for statement in statements_on(facts, stack):
        nodes = (n for n in ast.walk(places.scope_of(statement)) if isinstance(n, ast.Call))
        yield from (places.child(statement, n) for n in sorted(nodes, key=lambda n: n.lineno))


def guarded_call(stack: Stack, starts: tuple[str, ...], facts: Facts) -> Location | None:
    calls = (c for c in _calls_near(stack, facts) if last_name(c.node).startswith(starts))
    tests = (differing_test((call.location,), facts) for call in calls)
    return next((test.location for test in tests if test), None)


def rate_line(made: Stack, stack: Stack, *, is_from_start: bool, facts: Facts) -> Location | None:
    """Finds the line that makes learning rates differ between ranks.

    This is a scheduler that only some ranks step or that follows a rank's own loss, or else `made`.
    """
    for call in () if is_from_start else _calls_near(stack, facts):
        if last_name(call.node) == "step" and not any(call.location.touches(p) for p in stack):
            test = differing_test((call.location,), facts)
            if test or vars(call.node)["args"]:
                return (test or call).location
    return heading(made, facts)


def setting_after(stack: Stack, names: tuple[str, ...], facts: Facts) -> Location | None:
    calls = (c for c in _calls_near(stack[-1:], facts) if c.location.line > stack[-1].line)
    setting = (
        c for c in calls if last_name(c.node) in names or "init." in c.text.partition("(")[0]
    )
    return next((call.location for call in setting), None)


def own_seeds(stack: Stack, facts: Facts) -> list[Location]:
    seeds = (c for c in _calls_near(stack, facts) if "seed" in last_name(c.node))
    return [call.location for call in seeds if conditions.nature(call) == "rank"][:1]


def thawing(wrapper: Stack, facts: Facts) -> Location | None:
    """Finds a statement that may unfreeze weights, preferably one after the wrapping."""
    words, found = {"requires_grad", "requires_grad_"}, []
    for file in facts.files.mentioning(words):
        for node in file.nodes_mentioning(words):
            if isinstance(node, ast.Assign) and last_name(node.targets[0]) in words:
                values = [node.value]
            elif isinstance(node, ast.Call) and last_name(node) in words:
                values = node.args
            else:
                continue
            if all(getattr(value, "value", True) is not False for value in values):
                found.append(file.location(node))
    later = (p for p in found if any(p.path == w.path and p.line > w.line for w in wrapper))
    return next(later, found[0] if found else heading(wrapper, facts))


def sync_switch(facts: Facts) -> Stack:
    word = "require_backward_grad_sync"
    return tuple(
        Location(file.path, node.lineno)
        for file in facts.files.mentioning([word])
        for node in file.nodes_mentioning({word})
        if isinstance(node, ast.Assign)
    )[:1]


def averages_weights(facts: Facts) -> bool:
    """Whether the code averages weights periodically, perhaps only after a rehearsal ends."""
    if any(map(facts.files.mentions, _AVERAGERS)):
        return True
    for file in facts.files.mentioning(["all_reduce"]):
        for node in file.nodes_mentioning({"all_reduce"}):
            if isinstance(node, ast.Call) and last_name(node) == "all_reduce":
                loop = places.loop_of(file.span(node))
                over = set(map(last_name, ast.walk(getattr(loop, "iter", node))))
                is_of_weights = over & {"parameters", "named_parameters", "state_dict"}
                if is_of_weights and "grad" not in map(last_name, ast.walk(loop or node)):
                    return True
    return False

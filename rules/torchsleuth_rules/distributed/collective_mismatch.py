from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.engine.rule import Example, Failure, Measured, Rule, Signature
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.gauges.collectives import Collectives, unequal_loops
from torchsleuth.rehearsal.readings import at_line
from torchsleuth.replay.observations.ranks import Arrival, Parting
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed import conditions, rank_guards
from torchsleuth_rules.distributed.partings import Fork, fork_of
from torchsleuth_rules.distributed.programs import on_two_ranks
from torchsleuth_rules.distributed.wrappings import calls_named
from torchsleuth_rules.support import places
from torchsleuth_rules.support.dataflow import follow, last_name, own_statements
from torchsleuth_rules.support.wording import code, listed

_WITHIN = {
    "backward": "the backward pass's `{}`",
    "forward": "the `{}` in `DistributedDataParallel`'s forward pass",
    "wrapping": "the `{}` that builds `DistributedDataParallel`",
}
_VERBS = {"continue": "skipped the rest of a turn", "break": "left the loop", "return": "left"}
_BY_RANK = "Make the collective call on every rank, and keep only the printing or saving on one."
_UNWRAPPED = "To evaluate on one rank, call `model.module`: the wrapper shares its buffers."
_AGREE = (
    "Have the ranks decide together: `all_reduce` the value or the decision first, or `broadcast` "
    "that of rank 0."
)
_EVEN = (
    "Give every rank as many batches, as `DistributedSampler` does, or train under "
    "`with model.join():`."
)
_LOG_EVERYWHERE = "Log it on every rank, or pass `rank_zero_only=True` in place of `sync_dist`."
_SIZES = "Pad to a common size, or exchange such values with `all_gather_object`."
_MOST_RANKS_SHOWN = 8
_GUARDED = """if rank == 0:
    dist.all_reduce(loss.detach())
    print(loss.item())"""
_SHARED = """dist.all_reduce(loss.detach())
if rank == 0:
    print(loss.item())"""
_IN_TURN = """if rank != 0:
    dist.barrier()
print(loss.item())
if rank == 0:
    dist.barrier()"""


class CollectiveMismatch(Rule):
    """Ranks wait for each other in different collectives, or for a rank that has left.

    Every rank must make the same collective calls in the same order, and those that
    `DistributedDataParallel` makes in its forward and backward passes count too. Ranks part when a
    call is under `if rank == 0`, when one has more batches, or when each decides from its own loss
    whether to skip a batch or to stop. The job then hangs until its timeout.

    A rehearsal or a replay compares the ranks' sequences of collectives and never the clock, so a
    rank that is only slow is not reported. A recorded run does so once it stalls. The finding is on
    the condition or the loop on which the ranks parted. `check` finds a collective that only some
    ranks reach under a test of the rank.
    """

    name = "collective-mismatch"
    question = "hang"
    explains = ("collective-timeout",)
    advice = ("Every rank must make the same collective calls, in the same order.",)
    signatures = (
        Signature(r"the ranks wait for each other: ", priority=3),
        Signature(r"gloo.{0,200}Connection (?:closed|reset) by peer", priority=-2),
    )
    examples = (
        Example(
            bad=on_two_ranks(after=_GUARDED),
            fixed=on_two_ranks(after=_SHARED),
            raises="by peer",
            near_misses=(on_two_ranks(after=_IN_TURN),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for operation, test, is_first in rank_guards.guarded_collectives(facts):
            name = operation.name.rpartition(".")[2]
            who = "only rank 0 reaches" if is_first else "rank 0 never reaches"
            calls = (*operation.context.stack, operation.span)
            call = next((c for c in calls[::-1] if places.in_same_function(c, test)), None)
            yield self.finding(
                f"{who} `{name}` because of {code(test)}, and it waits for all ranks",
                test.location,
                raised_at=operation.location,
                related=[Related(operation.location, "the collective call")],
                fixes=[rank_guards.on_every_rank(test, call) if call else None],
                advice=[_BY_RANK],
            )

    def diagnose(self, failure: Failure) -> Finding | None:
        parting = failure.observation.parting if failure.observation else None
        paths = {place.path for place in failure.stack}
        known = [f for f in failure.source_findings if f.location and f.location.path in paths]
        known = [*failure.suspects, *known]
        if parting is None or not parting.arrivals:
            if known or failure.incident.exception != "CollectiveMismatch":
                return next(iter(known), None)
            return self.finding(failure.incident.message, failure.site, certainty="unknown")
        fork = fork_of(parting, failure.facts) if failure.facts else None
        shown = _distinct(parting.arrivals)
        waiting = listed(f"{who} {_doing(arrival)}" for who, arrival in shown)
        related = [Related(a.stack[-1], f"{who} {_doing(a)}") for who, a in shown if a.stack]
        evidence = [Evidence("replay", line) for line in _whereabouts(parting)]
        if sizes := _differing_sizes(parting):
            found = self.finding(sizes, failure.site, advice=[_SIZES, *self.advice])
        elif logs := [] if fork and fork.is_convincing else _synced_logs(failure.facts):
            message = f"only some ranks log a value with `sync_dist=True`, so {waiting}"
            found = self.finding(message, logs[0].location, advice=[_LOG_EVERYWHERE])
        elif fork and failure.facts:
            found = self._of_fork(fork, waiting, failure.facts)
        else:
            found = self.finding(waiting, failure.site, certainty="unknown")
        return replace(found, related=(*related, *found.related), evidence=tuple(evidence))

    def _of_fork(self, fork: Fork, waiting: str, facts: Facts) -> Finding:
        stayed, passed, condition = fork.stayed, fork.passed, fork.condition
        fix, related = None, []
        if condition is None:
            cause = f"this loop runs out on rank {passed.rank} before it does on rank {stayed.rank}"
            advice, related = _EVEN, _data_of(places.statement_at(facts, fork.place))
        else:
            nature, test = conditions.nature(condition.test), code(condition.test)
            if isinstance(condition.test.node, ast.ExceptHandler):
                cause = f"rank {passed.rank} {_VERBS[condition.kind]} after an error of its own"
            elif condition.kind == "guard":
                cause = f"the ranks part on {test}"
                fix = _fix(condition.test, stayed, facts)
            else:
                cause = f"rank {passed.rank} alone {_VERBS[condition.kind]} on {test}"
            by_rank = _UNWRAPPED if stayed.within == "forward" else _BY_RANK
            advice = by_rank if nature == "rank" else _AGREE
        return self.finding(
            f"{cause}, so {waiting}" if fork.is_convincing else f"{waiting}; perhaps {cause}",
            fork.place,
            certainty="likely" if fork.is_convincing else "unknown",
            related=related,
            fixes=[fix],
            advice=[advice],
        )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        """Reports loops whose length differs between ranks.

        A rehearsal shortens such a loop equally on all ranks, so it does not hang there.
        """
        if measured.rehearsal.run.failures:
            return
        for header, lengths in unequal_loops(measured.readings.each(Collectives)):
            loop = places.statement_at(measured.facts(), header)
            counts = listed(f"{length:,} on rank {rank}" for length, rank in lengths.items())
            # The loop may exit early, at a count that the ranks have agreed on.
            may_agree = loop and any(
                isinstance(node, ast.Break | ast.Return) for node in own_statements(loop.node)
            )
            yield self.finding(
                f"this loop makes collective calls, and its turns number {counts}, so a rank will "
                "wait for one that has moved on",
                places.header(loop) if loop else header,
                severity="hint" if may_agree else "warning",
                related=_data_of(loop),
                evidence=[Evidence("rehearsal", f"its length is {counts}")],
                advice=[_EVEN],
            )


def _fix(test: Span, stayed: Arrival, facts: Facts) -> Fix | None:
    """Moves the call that led to the collective out of its guard, to run on every rank."""
    spans = [places.statement_at(facts, place) for place in stayed.stack]
    depth = next((i for i, s in enumerate(spans) if s and places.in_same_function(s, test)), None)
    statement = None if depth is None else spans[depth]
    if depth is None or statement is None or stayed.within:
        return None
    inner = [places.function_name(span) for span in spans[depth + 1 : depth + 2]]
    words = set(inner) or {stayed.operation, f"{stayed.operation}_object", "gather", "reduce"}
    calls = [
        n for n in ast.walk(statement.node) if isinstance(n, ast.Call) and last_name(n) in words
    ]
    return rank_guards.on_every_rank(test, places.child(statement, calls[0])) if calls else None


def _synced_logs(facts: Facts | None) -> list[Span]:
    """Finds the rank tests around `log(sync_dist=True)` calls.

    Lightning reduces such a value later, in its own code.
    """
    calls = calls_named(facts, "sync_dist", "sync_dist=")
    synced = (
        c for c in calls if "sync_dist=False" not in c.text and "rank_zero_only" not in c.text
    )
    statements = filter(None, map(places.statement_of, synced))
    tests = (condition.test for each in statements for condition in conditions.around(each))
    return [test for test in tests if conditions.side_of(test) is not None]


def _data_of(loop: Span | None) -> list[Related]:
    names = ast.walk(loop.node.iter) if loop and isinstance(loop.node, ast.For) else ()
    chains = (follow(places.child(loop, n)) for n in names if loop and isinstance(n, ast.Name))
    return [Related(chain[-1].location, "it goes over this") for chain in chains if chain[1:]][:1]


def _distinct(arrivals: tuple[Arrival, ...]) -> list[tuple[str, Arrival]]:
    """Keeps only the first of the ranks that do the same thing on the same line."""
    found: dict[object, Arrival] = {}
    for arrival in arrivals:
        found.setdefault((arrival.operation, arrival.size, arrival.stack), arrival)
    return [(f"rank {arrival.rank}", arrival) for arrival in found.values()]


def _call(arrival: Arrival) -> str:
    return _WITHIN.get(arrival.within, "`{}`").format(arrival.operation)


def _doing(arrival: Arrival) -> str:
    return "has left" if arrival.has_left else f"waits in {_call(arrival)}"


def _whereabouts(parting: Parting) -> Iterator[str]:
    for arrival in parting.arrivals[:_MOST_RANKS_SHOWN]:
        last = arrival.last
        before = f"; its last collective was {_call(last)}{at_line(last.stack)}" if last else ""
        steps, where = counted(arrival.step, "step"), at_line(arrival.stack)
        yield f"rank {arrival.rank} {_doing(arrival)}{where}, after {steps}{before}"
    for other in parting.others[:_MOST_RANKS_SHOWN]:
        last = other.last if other.has_left else other
        if last:
            yield f"the last collective of rank {other.rank} was {_call(last)}{at_line(last.stack)}"
    if first := _distinct(parting.first):
        calls = listed(f"{_call(a)}{at_line(a.stack)} on {who}" for who, a in first)
        step = min(arrival.step for arrival in parting.first)
        yield f"they have been out of step since {calls}, at step {step:,}"


def _differing_sizes(parting: Parting) -> str | None:
    """Describes a call that the ranks make in the same turn with different sizes or roots."""
    first, *others = parting.arrivals
    where = (first.stack, first.loops, first.operation)
    if first.within or any((a.stack, a.loops, a.operation) != where for a in others):
        return None
    for other in others:
        if (other.size, other.root) != (first.size, first.root):
            what = "tensors of different sizes" if other.size != first.size else "different roots"
            return f"{_call(first)} is given {what} on ranks {first.rank} and {other.rank}"
    return None

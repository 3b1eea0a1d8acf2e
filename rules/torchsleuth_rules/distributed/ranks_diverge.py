from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Location, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.gauges.replicas import Divergence, Replicas, divergences
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, options_of
from torchsleuth_rules.distributed import averaging, drifts, wrapper_fixes
from torchsleuth_rules.distributed.programs import on_two_ranks
from torchsleuth_rules.distributed.wrappings import DDP, wrappings
from torchsleuth_rules.support import places
from torchsleuth_rules.support.blame import apart_from
from torchsleuth_rules.support.steps import is_mentioned, is_opaque
from torchsleuth_rules.support.wording import code, number_text

_BYPASS = (
    "the model is trained without a call of its `DistributedDataParallel`, so the ranks' "
    "gradients are never averaged"
)
_THROUGH = (
    "Whatever computes the training loss must run in the model's `forward`, called through the "
    "wrapper."
)
_WRAP = "Build every layer that learns before wrapping, and wrap it in `DistributedDataParallel`."
_BY_HAND = """for weight in model.parameters():
    dist.all_reduce(weight.grad)"""


class RanksDiverge(Rule):
    """The ranks of a data-parallel job end up with different weights.

    Nothing fails: each rank trains a model of its own on a share of the data, and one of them is
    saved. `DistributedDataParallel` averages gradients only after a call of the wrapper itself,
    outside `no_sync`, and only for the weights that learned when it was built. The ranks must also
    start alike, and make the same updates at the same rate. Averaging by hand must reach every
    gradient itself, before each update.

    A rehearsal compares digests of each rank's weights before every backward pass, and blames
    what differed when they came apart. Shards, buffers, weights that are averaged now and then,
    and ranks that neither split their data nor share their gradients are left alone. `check` finds
    training that goes around the wrapper, as with `model.module.loss(x)`.
    """

    name = "ranks-diverge"
    advice = ("Every rank must start from the same weights, and make the same updates.",)
    examples = (
        Example(
            bad=on_two_ranks(forward="model.module"),
            fixed=on_two_ranks(),
            symptom="not torch.equal(*weights)",
            near_misses=(on_two_ranks(forward="model.module", before_step=_BY_HAND),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for wrapping in wrappings(facts, DDP):
            call = wrapping.operation
            if not facts.is_whole(call.trace) or any(map(wrapping.forward_of, wrapping.later)):
                continue
            uses = {use for uses in wrapping.uses.values() for use in uses} & wrapping.graph
            given = (
                o.value for op in wrapping.later if is_opaque(op) for o in op.operands.values()
            )
            is_handed = any(call.layer in options_of(value) for value in given)
            if not uses or is_handed or _may_average(call, facts):
                continue
            entry = wrapping.entry_of(min(uses, key=lambda operation: operation.order))
            yield self._of_bypass(entry, entry.location, call.location, facts)

    def _of_bypass(
        self, entry: Span | None, place: Location, wrapper: Location | None, facts: Facts
    ) -> Finding:
        call = entry and wrapper_fixes.unwrapped_call(entry)
        return self.finding(
            _BYPASS,
            call.location if call else place,
            related=[Related(wrapper, "it is wrapped here")] if wrapper else [],
            fixes=[wrapper_fixes.through_wrapper(call, facts) if call else None],
            advice=[_THROUGH],
        )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        if measured.rehearsal.has_hung:
            return
        apart = sorted(divergences(measured.readings.each(Replicas)), key=lambda d: d.since)
        # One differing weight soon makes all differ, so only the earliest can be the cause.
        first = [d for d in apart if d.since == apart[0].since]
        read = ((d, self._cause(d, measured.facts())) for d in first)
        divergence, found = next(((d, f) for d, f in read if f), (None, None))
        if divergence and found:
            yield replace(
                found,
                message=f"{found.message}: {_measurement(divergence)}",
                evidence=(Evidence("rehearsal", _history(divergence)),),
            )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        ranks = after.each(Replicas)
        return len(ranks) >= len(before.each(Replicas)) and not any(divergences(ranks))

    def _cause(self, apart: Divergence, facts: Facts) -> Finding | None:
        one, other, since, turns = apart
        applied = [(one.applied(turn), other.applied(turn)) for turn in range(turns)]
        stepped = [pair for turn, pair in enumerate(applied) if one.update(turn)] or applied
        known = {pair for pair in stepped if all(pair)}
        # A constant gradient, such as a bias's under an absolute error, agrees without averaging.
        shares = len(known) > 1 and all(own == theirs for own, theirs in known)
        weight, turn = one.weight, max(0, since - 1)
        if not shares and (weight.has_own_hook or drifts.averages_weights(facts)):
            return None
        if not weight.is_wrapped and (one.reading.is_split or other.reading.is_split):
            return None
        if weight.is_wrapped or shares:
            if since == 0:
                return self._of_start(apart, facts)
            is_averaged = applied[turn][0] == applied[turn][1]
            unaveraged = None if is_averaged else self._of_forward(apart, turn, facts)
            return unaveraged or self._of_update(apart, turn, facts)
        if weight.wrapper:
            thawed = drifts.thawing(weight.wrapper, facts) if weight.was_frozen else None
            return self.finding(
                f"{code(weight.name)} learns, but was not among the trainable weights when the "
                "model was wrapped, so its gradients are never averaged",
                thawed or drifts.heading(drifts.up_to_parting(weight.made, weight.wrapper), facts),
                related=[Related(weight.wrapper[-1], "the model is wrapped here")],
                advice=[_WRAP],
            )
        return self._of_averaging(apart, facts) or self._of_no_wrapper(apart, facts)

    def _of_forward(self, apart: Divergence, turn: int, facts: Facts) -> Finding | None:
        for copy in (apart.one, apart.other) if apart.one.weight.is_wrapped else ():
            forward, wrapper = copy.forward(turn), copy.weight.wrapper[-1:]
            stack = forward.stack if forward else copy.reading.passes[turn].stack
            if stack and (forward is None or forward.route == "around"):
                entry = places.statement_at(facts, stack[-1])
                return self._of_bypass(entry, stack[-1], next(iter(wrapper), None), facts)
            if stack and forward and forward.route == "unsynced":
                return self.finding(
                    "the last forward pass before an update runs with the wrapper's averaging "
                    "off, so each rank steps on its own gradients",
                    drifts.heading(
                        (copy.reading.no_sync or drifts.sync_switch(facts) or stack)[-1:], facts
                    ),
                    related=[Related(stack[-1], "the forward pass")],
                    advice=[
                        "Run the last forward and backward pass of an update outside `no_sync`."
                    ],
                )
        return None

    def _of_update(self, apart: Divergence, turn: int, facts: Facts) -> Finding | None:
        copies = (apart.one, apart.other)
        own, theirs = (copy.update(turn) for copy in copies)
        ranks = [copy.reading.rank for copy in copies]
        if (made := own or theirs) and not (own and theirs):
            who, test = ranks[own is not None], drifts.differing_test(made.stack, facts)
            return self.finding(
                f"rank {who} skips an update that rank {ranks[own is None]} makes",
                test.location if test else drifts.heading(made.stack, facts),
                related=[Related(place, "the update") for place in made.stack[-1:] if test],
                advice=["Have the ranks decide together, from a value that they have reduced."],
            )
        if own and theirs and own.rate != theirs.rate:
            rates = [
                f"{number_text(u.rate)} on rank {r}"
                for u, r in zip((own, theirs), ranks, strict=True)
            ]
            return self.finding(
                f"the learning rate is {rates[0]} and {rates[1]}",
                drifts.rate_line(own.made, own.stack, is_from_start=turn == 0, facts=facts),
                advice=[
                    "Give every rank one rate, and step its scheduler alike, on a shared metric."
                ],
            )
        if loaded := self._of_load(apart, facts):
            return loaded
        stack = own.stack if own else apart.one.reading.passes[turn].stack
        changed = drifts.guarded_call(
            stack, ("clip_", "mul_", "div_", "add_", "copy_", "clamp_"), facts
        )
        is_same = apart.one.applied(turn) == apart.other.applied(turn)
        what = "change their weights differently" if is_same else "step on different gradients"
        return self.finding(
            f"the ranks {what}",
            changed or drifts.heading(stack, facts),
            certainty="likely" if changed else "unknown",
        )

    def _of_load(self, apart: Divergence, facts: Facts) -> Finding | None:
        loading = [copy.reading for copy in (apart.one, apart.other) if copy.reading.load]
        test = drifts.differing_test(loading[0].load, facts) if len(loading) == 1 else None
        if test is None:
            return None
        return self.finding(
            f"only rank {loading[0].rank} loads this state, and nothing passes it on",
            test.location,
            related=[Related(loading[0].load[-1], "it is loaded here")],
            advice=["Load it on every rank. Weights may also be loaded on rank 0 before wrapping."],
        )

    def _of_start(self, apart: Divergence, facts: Facts) -> Finding | None:
        weight = apart.one.weight
        if loaded := self._of_load(apart, facts):
            return loaded
        if weight.is_wrapped:
            later = drifts.setting_after(
                weight.wrapper, ("apply", "reset_parameters", "load_state_dict"), facts
            )
            return self.finding(
                "the ranks' weights are changed differently after the model is wrapped",
                later or drifts.heading(weight.wrapper, facts),
                certainty="likely" if later else "unknown",
                advice=["Initialize before wrapping, which copies rank 0's weights to the others."],
            )
        built = drifts.up_to_parting(weight.made, apart.one.reading.passes[0].stack)
        return self.finding(
            "the ranks share their gradients, but start from different weights",
            drifts.heading(built, facts),
            related=[
                Related(seed, "each rank has its own seed")
                for seed in drifts.own_seeds(built, facts)
            ],
            advice=["`broadcast` each parameter from rank 0 before training, or use one seed."],
        )

    def _of_averaging(self, apart: Divergence, facts: Facts) -> Finding | None:
        flaw = averaging.flaw_in(apart, facts)
        if flaw is None:
            return None
        place = drifts.heading(flaw.stack, facts)
        return self.finding(
            flaw.cause,
            place,
            related=apart_from(place, [Related(flaw.reduction, "the ranks reduce here")]),
            advice=[flaw.advice],
        )

    def _of_no_wrapper(self, apart: Divergence, facts: Facts) -> Finding | None:
        """Reports ranks that never average, unless they seem to run separate experiments."""
        readings = (apart.one.reading, apart.other.reading)
        rates = [{u.rate for p in r.passes[:1] for u in p.updates} for r in readings]
        savers = sum(bool(reading.save) for reading in readings)
        is_joint = savers == 1 or any(weight.was_sent for weight in readings[0].weights)
        is_one_job = bool(readings[0].sampler) or (is_joint and apart.since > 0)
        if rates[0] != rates[1] or not (is_one_job or apart.since > 0):
            return None
        return self.finding(
            "the ranks train on different data, and nothing averages their gradients",
            drifts.heading(
                drifts.up_to_parting(apart.one.weight.made, readings[0].passes[0].stack), facts
            ),
            severity="warning" if is_one_job else "hint",
            related=[
                Related(place, "the data is split here") for place in readings[0].sampler[-1:]
            ],
            advice=[_WRAP],
        )


def _measurement(apart: Divergence) -> str:
    ranks = f"ranks {apart.one.reading.rank} and {apart.other.reading.rank}"
    amount = f" by {apart.distance:.2g}" if apart.distance else ""
    return f"{code(apart.one.weight.name)} differs{amount} between {ranks}"


def _history(apart: Divergence) -> str:
    passes = f"{counted(apart.turns, 'backward pass', 'backward passes')} that were compared"
    if not apart.since:
        return f"the ranks' weights differed before each of the {passes}"
    return f"the ranks' weights were equal for {apart.since:,} of the {passes}, and never again"


def _may_average(call: Operation, facts: Facts) -> bool:
    later = (operation.name for operation in call.trace.operations[call.order :])
    return "torch.distributed.all_reduce" in later or is_mentioned(
        call, facts, "all_reduce", "reducer"
    )

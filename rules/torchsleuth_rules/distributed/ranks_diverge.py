from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Location, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.gauges.replicas import Divergence, Replicas, divergences
from torchsleuth.rehearsal.readings import Readings, Stack
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, options_of
from torchsleuth_rules.distributed import conditions, wrapper_fixes
from torchsleuth_rules.distributed.programs import on_two_ranks
from torchsleuth_rules.distributed.wrappings import DDP, wrappings
from torchsleuth_rules.support import edits, places
from torchsleuth_rules.support.dataflow import last_name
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
_AVERAGERS = ("average_parameters", "PostLocalSGDOptimizer", "LocalSGD")
_BY_HAND = """for weight in model.parameters():
    dist.all_reduce(weight.grad)"""


class RanksDiverge(Rule):
    """The ranks of a data-parallel job end up with different weights.

    Nothing fails: each rank trains a model of its own on a share of the data, and one of them is
    saved. `DistributedDataParallel` averages gradients only after a call of the wrapper itself,
    outside `no_sync`, and only for the weights that learned when it was built. The ranks must also
    start alike, and make the same updates at the same rate.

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
        call = entry and _unwrapped_call(entry)
        return self.finding(
            _BYPASS,
            call.location if call else place,
            related=[Related(wrapper, "it is wrapped here")] if wrapper else [],
            fixes=[_through_wrapper(call, facts) if call else None],
            advice=[_THROUGH],
        )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        run = measured.rehearsal.run
        if any(failure.observation and failure.observation.parting for failure in run.failures):
            return
        apart = sorted(divergences(measured.readings.each(Replicas)), key=lambda d: d.since)
        # One weight that differs soon makes all differ, so only the first to part are causes.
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
        # A gradient that never varies, as that of a bias under an absolute error, agrees by itself.
        shares = len(known) > 1 and all(own == theirs for own, theirs in known)
        weight, turn = one.weight, max(0, since - 1)
        if not shares and (weight.has_own_hook or _averages_weights(facts)):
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
            thawed = _thawing(weight.wrapper, facts) if weight.was_frozen else None
            return self.finding(
                f"{code(weight.name)} learns, but was not among the trainable weights when the "
                "model was wrapped, so its gradients are never averaged",
                thawed or _statement(_below(weight.made, weight.wrapper), facts),
                related=[Related(weight.wrapper[-1], "the model is wrapped here")],
                advice=[_WRAP],
            )
        return self._of_no_wrapper(apart, facts)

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
                    _statement((copy.reading.no_sync or _switch(facts) or stack)[-1:], facts),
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
            who, test = ranks[own is not None], _differing_test(made.stack, facts)
            return self.finding(
                f"rank {who} skips an update that rank {ranks[own is None]} makes",
                test.location if test else _statement(made.stack, facts),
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
                _rate_line(own.made, own.stack, is_from_start=turn == 0, facts=facts),
                advice=[
                    "Give every rank one rate, and step its scheduler alike, on a shared metric."
                ],
            )
        if loaded := self._of_load(apart, facts):
            return loaded
        stack = own.stack if own else apart.one.reading.passes[turn].stack
        changed = _guarded_call(stack, ("clip_", "mul_", "div_", "add_", "copy_", "clamp_"), facts)
        is_same = apart.one.applied(turn) == apart.other.applied(turn)
        what = "change their weights differently" if is_same else "step on different gradients"
        return self.finding(
            f"the ranks {what}",
            changed or _statement(stack, facts),
            certainty="likely" if changed else "unknown",
        )

    def _of_load(self, apart: Divergence, facts: Facts) -> Finding | None:
        loading = [copy.reading for copy in (apart.one, apart.other) if copy.reading.load]
        test = _differing_test(loading[0].load, facts) if len(loading) == 1 else None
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
            later = _after(weight.wrapper, ("apply", "reset_parameters", "load_state_dict"), facts)
            return self.finding(
                "the ranks' weights are changed differently after the model is wrapped",
                later or _statement(weight.wrapper, facts),
                certainty="likely" if later else "unknown",
                advice=["Initialize before wrapping, which copies rank 0's weights to the others."],
            )
        built = _below(weight.made, apart.one.reading.passes[0].stack)
        return self.finding(
            "the ranks share their gradients, but start from different weights",
            _statement(built, facts),
            related=[Related(seed, "each rank has its own seed") for seed in _seeds(built, facts)],
            advice=["`broadcast` each parameter from rank 0 before training, or use one seed."],
        )

    def _of_no_wrapper(self, apart: Divergence, facts: Facts) -> Finding | None:
        """Ranks may also run experiments of their own, each on all the data."""
        readings = (apart.one.reading, apart.other.reading)
        rates = [{u.rate for p in r.passes[:1] for u in p.updates} for r in readings]
        savers = sum(bool(reading.save) for reading in readings)
        is_joint = savers == 1 or any(weight.was_sent for weight in readings[0].weights)
        is_one_job = bool(readings[0].sampler) or (is_joint and apart.since > 0)
        if rates[0] != rates[1] or not (is_one_job or apart.since > 0):
            return None
        return self.finding(
            "the ranks train on different data, and nothing averages their gradients",
            _statement(_below(apart.one.weight.made, readings[0].passes[0].stack), facts),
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


def _statement(stack: Stack, facts: Facts) -> Location | None:
    statement = places.statement_at(facts, stack[-1]) if stack else None
    return places.header(statement) if statement else next(iter(stack[-1:]), None)


def _below(stack: Stack, other: Stack) -> Stack:
    """As far as the frame in which it leaves the other."""
    pairs = enumerate(zip(stack, other, strict=False))
    return stack[: next((depth for depth, (a, b) in pairs if a != b), len(other) - 1) + 1]


def _unwrapped_call(entry: Span) -> Span | None:
    calls = (places.child(entry, n) for n in ast.walk(entry.node) if isinstance(n, ast.Call))
    return next(
        (c for c in calls if "module" in map(last_name, ast.walk(vars(c.node)["func"]))), None
    )


def _through_wrapper(call: Span, facts: Facts) -> Fix | None:
    callee = vars(call.node)["func"]
    inner = callee.value if last_name(callee) != "module" else callee
    if not (isinstance(inner, ast.Attribute) and inner.attr == "module"):
        return None
    wrapper = places.child(call, inner.value).text
    if inner is callee or callee.attr == "forward":
        change = edits.replace(places.child(call, callee), wrapper)
        return edits.make_fix("Call the wrapper", change, assumption="every rank runs this line")
    methods = wrapper_fixes.definitions(callee.attr, facts, set())
    attribute = places.child(call, callee)
    fix = wrapper_fixes.through_forward(attribute, methods[0]) if len(methods) == 1 else None
    if fix is None:
        return None
    own = (replace(e, text=wrapper) if e.location == attribute.location else e for e in fix.edits)
    return replace(fix, edits=tuple(own))


def _differing_test(stack: Stack, facts: Facts) -> Span | None:
    statements = filter(None, (places.statement_at(facts, place) for place in reversed(stack)))
    tests = [
        condition.test for statement in statements for condition in conditions.around(statement)
    ]
    return next(
        (t for kind in ("rank", "local") for t in tests if conditions.nature(t) == kind), None
    )


def _calls_near(stack: Stack, facts: Facts) -> Iterator[Span]:
    """Those in the functions of the stack, the innermost first."""
    for statement in filter(None, (places.statement_at(facts, p) for p in reversed(stack))):
        nodes = (n for n in ast.walk(places.scope_of(statement)) if isinstance(n, ast.Call))
        yield from (places.child(statement, n) for n in sorted(nodes, key=lambda n: n.lineno))


def _guarded_call(stack: Stack, starts: tuple[str, ...], facts: Facts) -> Location | None:
    calls = (c for c in _calls_near(stack, facts) if last_name(c.node).startswith(starts))
    tests = (_differing_test((call.location,), facts) for call in calls)
    return next((test.location for test in tests if test), None)


def _rate_line(made: Stack, stack: Stack, *, is_from_start: bool, facts: Facts) -> Location | None:
    """A scheduler that only some ranks step, or that follows a rank's own loss."""
    for call in () if is_from_start else _calls_near(stack, facts):
        if last_name(call.node) == "step" and not any(call.location.touches(p) for p in stack):
            test = _differing_test((call.location,), facts)
            if test or vars(call.node)["args"]:
                return (test or call).location
    return _statement(made, facts)


def _after(stack: Stack, names: tuple[str, ...], facts: Facts) -> Location | None:
    calls = (c for c in _calls_near(stack[-1:], facts) if c.location.line > stack[-1].line)
    setting = (
        c for c in calls if last_name(c.node) in names or "init." in c.text.partition("(")[0]
    )
    return next((call.location for call in setting), None)


def _seeds(stack: Stack, facts: Facts) -> list[Location]:
    seeds = (c for c in _calls_near(stack, facts) if "seed" in last_name(c.node))
    return [call.location for call in seeds if conditions.nature(call) == "rank"][:1]


def _thawing(wrapper: Stack, facts: Facts) -> Location | None:
    """A statement that may make weights trainable, best one that follows the wrapping."""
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
    return next(later, found[0] if found else _statement(wrapper, facts))


def _switch(facts: Facts) -> Stack:
    word = "require_backward_grad_sync"
    return tuple(
        Location(file.path, node.lineno)
        for file in facts.files.mentioning([word])
        for node in file.nodes_mentioning({word})
        if isinstance(node, ast.Assign)
    )[:1]


def _averages_weights(facts: Facts) -> bool:
    """Now and then, which may be after the rehearsal's end."""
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

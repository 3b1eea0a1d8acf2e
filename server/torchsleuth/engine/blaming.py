"""Gathers what the witnesses know of a failure, and has blame choose its line."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.experiments import Trials
from torchsleuth.blame.handover import Handover, handover_in, runner_at
from torchsleuth.blame.procedure import Inquiry, blamed
from torchsleuth.blame.rereading import Memory, Rereading
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.blame.violation import Property, Violation
from torchsleuth.engine.assessments import Placed, contained
from torchsleuth.engine.command_lines import off_the_command
from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding, Location, Problem, Witness
from torchsleuth.provenance.graph import Graph
from torchsleuth.provenance.inferred import inferred
from torchsleuth.provenance.measured import measured
from torchsleuth.provenance.run_settings import configured
from torchsleuth.provenance.settings import settings_in
from torchsleuth.provenance.variables import size_of
from torchsleuth.source.analysis import Analyzer, deep_and_uncollected
from torchsleuth.source.facts import Conflict, Facts, Operation, Trace
from torchsleuth.source.project import Project
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.units import Unit
from torchsleuth.source.values import Number

_WHOLE_NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")
# In the interpreter's steps, so that the answer does not depend on the machine.
_STEPS_FOR_A_UNIT = 150_000
_STEPS_FOR_A_FAILURE = 250_000
_MOST_BLAMED_IN_A_UNIT = 8
# For these errors Python already names the right line, and there is no value to trace.
_UNREADABLE = ("SyntaxError", "IndentationError", "TabError")


class Blamer:
    """`files_read` are those that a replay saw the program open."""

    def __init__(
        self,
        project: Project,
        analyzer: Analyzer,
        memory: Memory | None,
        files_read: Collection[str] | None = None,
    ) -> None:
        self._project, self._analyzer, self._files_read = project, analyzer, files_read
        self._memory = {} if memory is None else memory

    def in_source(
        self,
        found: Sequence[tuple[Rule, Finding]],
        facts: Facts,
        unit: Unit,
        crashes: dict[str, Problem],
    ) -> Placed:
        """Blames a unit's findings in run order, since fixing one often clears later ones."""
        met = []
        for rule, finding in found:
            site, conflict, breach = finding.raised_at, None, None
            with contained(rule, crashes):
                conflict = _conflict_at([site], rule, facts) if site else None
                breach = _breach_at(site, rule, facts) if site else None
            failing = breach.operation if breach else conflict.operation if conflict else None
            if failing is not None:
                own = conflict if conflict and conflict.operation is failing else None
                met.append((failing, own, breach, rule, finding))
        met.sort(key=lambda entry: entry[0].order)
        placed: Placed = {}
        cleared: set[Conflict] = set()
        steps: float = _STEPS_FOR_A_UNIT
        for failing, conflict, breach, rule, finding in met[:_MOST_BLAMED_IN_A_UNIT]:
            if conflict in cleared:
                continue
            sizes = breach.sizes if breach else _sizes_of(conflict) if conflict else None
            variant = conflict.variant if conflict else ""
            is_occasional = conflict is not None and not conflict.certain
            violation = Violation(
                _property(rule.concerns, variant), sizes, variant, {}, breach, is_occasional
            )
            trials = self._rereading(conflict, unit, steps) if conflict else None
            with contained(rule, crashes):
                graph = inferred(failing.stack, [failing], conflict)
                graph = replace(graph, given=settings_in(failing.trace))
                runner = runner_at(failing.location, facts) if failing.layer else None
                handover = Handover("", runner) if runner else None
                inquiry = Inquiry(
                    graph, violation, facts, "source", rule.suspect, trials, handover=handover
                )
                placed[finding] = blamed(finding, inquiry)
            steps = trials.steps_left if trials else steps
            if trials and trials.has_passed and (placed.get(finding) or finding).fixes:
                cleared.update(trials.dependent)
        return placed | {finding: None for _, conflict, *_, finding in met if conflict in cleared}

    def in_run(
        self,
        witness: Witness,
        replayed: Trials | None,
        finding: Finding,
        rule: Rule,
        failure: Failure,
        is_first: bool,
        clues: Sequence[Suspicion],
    ) -> Finding:
        """Blames a failure from a log or replay. Only the first cause uses `replayed` trials."""
        from torchsleuth.replay.earlier import EarlierSource

        if failure.incident.exception in _UNREADABLE:
            return finding
        facts, site, observation = failure.facts, failure.site, failure.observation
        # Hydra prints no traceback for an error in what it builds.
        site = site or (finding.raised_at if failure.incident.command else None)
        breach = rule.breach(failure)
        failed = breach.operation if breach else None
        site = failed.location if failed else site
        if facts is None or site is None or facts.syntax(site.path) is None:
            return finding
        sites = failure.candidates if failure.late and failure.candidates else [site]
        conflict = _conflict_at([site] if failed else sites, rule, facts)
        if failed is not None:
            conflict = conflict if conflict and conflict.operation is failed else None
            graph = inferred(failed.stack, [failed], conflict)
        elif conflict is not None:
            graph = inferred(conflict.operation.stack, [conflict.operation], conflict)
        else:
            stack = (*failure.stack[:-1], site) if not failure.late else (site,)
            graph = inferred(stack, _operations_at(stack, facts))
        if observation is not None:
            graph = measured(observation, graph)
        sizes = rule.disagreement(failure) or (conflict and _sizes_of(conflict))
        sizes = breach.sizes if breach else sizes or _sizes_in(failure.incident.headline, graph)
        variant = conflict.variant if conflict else ""
        is_collation = bool(observation and observation.batch and observation.batch.samples)
        is_occasional = is_collation or (conflict is not None and not conflict.certain)
        concern = _property(rule.concern(failure), variant)
        violation = Violation(concern, sizes, variant, failure.details, breach, is_occasional)
        trials = replayed if is_first and replayed and replayed.may_screen() else None
        is_real = trials is not None
        if trials is None and conflict is not None:
            trace = conflict.operation.trace
            unit = Unit(trace.path, trace.is_script)
            trials = self._rereading(conflict, unit, _STEPS_FOR_A_FAILURE / (1 if is_first else 5))
        script = failure.stack[0].path if failure.stack else None
        graph = configured(graph, facts, script or site.path, observation, self._files_read)
        declared = {s.span.location: s.declared for s in graph.given if s.declared}
        earlier = EarlierSource(self._project.root, script=script)
        handover = handover_in(failure.incident, site, facts, is_unread=concern == "any")

        def suspect(at: Site) -> Iterator[Suspicion]:
            yield from rule.suspect(at)
            yield from clues if at.is_crash else ()

        inquiry = Inquiry(
            graph, violation, facts, witness, suspect, trials, is_real, earlier, handover
        )
        with deep_and_uncollected():
            finding = off_the_command(blamed(finding, inquiry), self._project, declared)
        # A hang comes from ranks taking different branches, so the operands' trail is irrelevant.
        return replace(finding, trail=()) if rule.question == "hang" else finding

    def _rereading(self, conflict: Conflict, unit: Unit, steps: float) -> Rereading:
        unit = self._narrowed(unit, conflict.operation.trace)
        return Rereading(conflict, partial(self._rerun, unit), steps, self._project, self._memory)

    def _narrowed(self, unit: Unit, trace: Trace) -> Unit:
        """Narrows the unit to the trace's own function, if that runs the same way alone."""
        if trace.entry is None or not isinstance(file := trace.entry.file, Syntax):
            return unit
        others = frozenset(
            key for f, key in file.function_keys.items() if f is not trace.entry.node
        )
        alone = unit._replace(covered=others)
        traces = self._analyzer.rerun(self._project, alone, {}).traces
        return alone if [_course(own) for own in traces] == [_course(trace)] else unit

    def _rerun(
        self, unit: Unit, texts: Mapping[str, str], is_enough: Callable[[Conflict], bool]
    ) -> Facts:
        return self._analyzer.rerun(self._project, unit, texts, is_enough)


def _course(trace: Trace) -> object:
    operations = [operation.location for operation in trace.operations]
    return operations, [conflict.message for conflict in trace.conflicts]


def _conflict_at(sites: Sequence[Location], rule: Rule, facts: Facts) -> Conflict | None:
    """The first conflict that a run would meet at these sites, preferring the rule's own."""
    for site in sites:
        there = [c for c in facts.conflicts() if c.operation.location.touches(site)]
        there = [c for c in there if not c.operation.context.speculative]
        if there:
            return min(
                there,
                key=lambda c: (
                    c.kind not in (rule.name, *rule.explains),
                    not c.operation.trace.is_script,
                    c.operation.order,
                ),
            )
    return None


def _property(concern: Property | None, variant: str) -> Property | None:
    """The property to blame, adjusted for the conflict's variant.

    The variants of an index conflict concern the shape of the indices, not their values. A
    malformed pattern is wrong for any operand, so no property is to blame.
    """
    if variant == "pattern":
        return None
    return "size" if concern == "values" and variant else concern


def _breach_at(site: Location, rule: Rule, facts: Facts) -> Breach | None:
    there = (op for op in facts.operations_at(site.path, site.line) if op.location == site)
    return next(filter(None, (rule.breach_in(operation, facts) for operation in there)), None)


def _operations_at(stack: Sequence[Location], facts: Facts) -> list[Operation]:
    """The operations on the failing line whose call stack best matches the traceback."""
    site = stack[-1]
    there = facts.operations_at(site.path, site.line)
    there = [op for op in there if op.operands and not op.name.startswith("Module.")] or there

    def likeness(operation: Operation) -> tuple[bool, int]:
        shared = sum(any(map(place.touches, stack)) for place in operation.stack)
        return operation.location == site, shared

    best = max(map(likeness, there), default=None)
    return [operation for operation in there if likeness(operation) == best]


def _sizes_of(conflict: Conflict) -> tuple[int, int] | None:
    found, expected = conflict.found, conflict.expected
    if not (isinstance(found, Number) and isinstance(expected, Number)):
        return None
    first, second = size_of(found), size_of(expected)
    return None if first is None or second is None or first == second else (first, second)


def _sizes_in(message: str, graph: Graph) -> tuple[int, int] | None:
    """The two numbers of a message that no rule parses, unless they are tensor ranks."""
    numbers = [*dict.fromkeys(int(word) for word in _WHOLE_NUMBER.findall(message[:400]))]
    ranks = {len(node.form.shape) for node in graph.crash.inputs if node.form.shape is not None}
    return (numbers[0], numbers[1]) if len(numbers) == 2 and set(numbers) != ranks else None

"""The base of the rules that read a clash, so that each reasons once for all three witnesses."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding, Fix, Location, Related
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth_rules.support.blame import amended, apart_from, failing_operations, report
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.from_replay import of_observation
from torchsleuth_rules.support.clashes.from_source import of_conflict, of_operation, word_for
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.lineage import tensors_in
from torchsleuth_rules.support.observed import batch_evidence, operand_evidence
from torchsleuth_rules.support.places import ancestors, child

_LONGEST_ATTEMPT = 2
_MEASURES = ("len", "size", "shape", "dim", "ndim", "ndimension", "numel", "nelement")
_SIZE_KINDS = ("shape-mismatch", "size-mismatch", "broadcast-mismatch", "input-mismatch")


@dataclass(frozen=True)
class Reading:
    """`is_sure` says that no other line could be the one to change."""

    message: str
    location: Location
    label: str = ""
    related: Sequence[Related | None] = ()
    fixes: Sequence[Fix | None] = ()
    is_sure: bool = False


class ClashRule(Rule):
    """`operations` are parts of the names of those that can fail so, or two-letter names.

    A signature with a group named `verbatim` is quoted as it is, unless the source shows the fault.
    """

    operations: ClassVar[tuple[str, ...]] = ()

    def read(self, clash: Clash) -> Reading | None:
        """None when too little is known to say more than the error does."""
        raise NotImplementedError

    def fits(self, clash: Clash) -> bool:
        """Whether an operation on the failing line could have given the message's `details`."""
        return True

    def conflicts(self, facts: Facts) -> list[Conflict]:
        return facts.conflicts(self.name)

    def check(self, facts: Facts) -> Iterator[Finding]:
        for conflict in filter(_is_reportable, self.conflicts(facts)):
            clash = of_conflict(conflict, facts)
            reading = self.read(clash) or Reading(conflict.message, clash.location)
            here = Related(
                clash.location,
                f"{clash.subject} is called here" if clash.layer else "it fails here",
            )
            yield report(
                self,
                conflict,
                reading.message,
                reading.location,
                sure_of_line=reading.is_sure,
                label=reading.label,
                related=[
                    *reading.related,
                    None if reading.location.touches(here.location) else here,
                ],
                fixes=reading.fixes,
            )

    def diagnose(self, failure: Failure) -> Finding | None:
        seen = [*operand_evidence(failure.observation), *batch_evidence(failure.observation)]
        if failure.suspects:
            return amended(failure.suspects[0], evidence=seen)
        clashes = () if "verbatim" in failure.details else self._clashes(failure)
        reading = next(filter(None, map(self.read, clashes)), None)
        if reading is None:
            headline = failure.incident.headline
            return self.finding(headline, failure.site, certainty="unknown", evidence=seen)
        return self.finding(
            reading.message,
            reading.location,
            certainty="proven" if reading.is_sure else "likely",
            label=reading.label,
            related=apart_from(reading.location, reading.related),
            evidence=seen,
            fixes=reading.fixes,
        )

    def _clashes(self, failure: Failure) -> Iterator[Clash]:
        """Accounts of the failure, from the fullest to the bare message."""
        site, facts = failure.site, failure.facts
        if site is None:
            return

        def told(clash: Clash) -> Clash:
            incident = failure.incident
            # A replay counts steps from 0, but a log may count them from 1.
            step = max(incident.steps[0] - (not failure.observation), 0) if incident.steps else 0
            return replace(
                clash, details=failure.details, message=incident.message, steps_passed=step
            )

        operations = filter(self._can_fail, failing_operations(failure))
        in_source = [told(of_operation(op, facts)) for op in operations] if facts else []
        in_source = list(filter(self.fits, in_source))
        if failure.observation is not None and failure.observation.operands:
            observed = told(of_observation(failure.observation, site, facts))
            twins = (c for c in in_source if _place(c) == _place(observed))
            observed.operation = next((twin.operation for twin in twins), None)
            yield observed
        yield from in_source[:1]
        yield told(Clash("", site, None, facts))

    def _can_fail(self, operation: Operation) -> bool:
        is_call = not operation.name.endswith("__init__") and not operation.name.startswith(
            "python."
        )
        word = word_for(operation).rstrip("_")
        return is_call and any(
            word == part if len(part) == 2 else part in word for part in self.operations
        )


def _place(clash: Clash) -> Location:
    return clash.layer.location if clash.layer else clash.location


def _is_reportable(conflict: Conflict) -> bool:
    context = conflict.operation.context
    if context.speculative or _is_expected(conflict.operation) or _is_caught(conflict.operation):
        return False
    # An undecided test may be what keeps the failing step away.
    if not conflict.certain and context.within("guard", "branch") and _tests_sizes(conflict):
        return False
    return not _follows_another(conflict)


def _tests_sizes(conflict: Conflict) -> bool:
    """Whether a test around it measures something, itself or through a variable."""
    tests = (scope.span for scope in conflict.operation.context.within("guard", "branch"))
    parts = (child(test, node) for test in tests for node in ast.walk(test.node))
    return any(
        isinstance(node, ast.Call | ast.Attribute) and last_name(node) in _MEASURES
        for part in parts
        for step in follow(part)
        for node in ast.walk(step.node)
    )


def _is_expected(operation: Operation) -> bool:
    """Whether it is a test of that very error."""
    return any(
        "raises" in last_name(item.context_expr).lower()
        for span in (*operation.context.stack, operation.span)
        for node in ancestors(span)
        if isinstance(node, ast.With)
        for item in node.items
    )


def _is_caught(operation: Operation) -> bool:
    """Whether it is a short attempt with a fallback, unlike a whole step under `except`."""
    attempt = next((node for node in ancestors(operation.span) if isinstance(node, ast.Try)), None)
    if (
        attempt is None
        or len(attempt.body) > _LONGEST_ATTEMPT
        or not operation.context.within("try")
    ):
        return False
    return any("Error" in ast.unparse(handler.type) for handler in attempt.handlers if handler.type)


def _follows_another(conflict: Conflict) -> bool:
    """Whether an operand comes out of an operation whose sizes already failed."""
    operation = conflict.operation
    failed = {
        earlier.operation.span
        for earlier in operation.trace.conflicts
        if earlier.operation.order < operation.order and earlier.kind.endswith(_SIZE_KINDS)
    } - {operation.span}
    tensors = (t for operand in operation.operands.values() for t in tensors_in(operand.value))
    return any(origin.span in failed for tensor in tensors for origin in tensor.origins)

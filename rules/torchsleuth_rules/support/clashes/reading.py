"""The base of the rules that describe a clash, whether from source, a log or a replay."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth_rules.support.blame import amended, apart_from, failing_operations, report
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.doubts import is_reportable
from torchsleuth_rules.support.clashes.operands import (
    of_conflict,
    of_observation,
    of_operation,
    word_for,
)
from torchsleuth_rules.support.observed import batch_evidence, operand_evidence


class ClashRule(Rule):
    """A rule about operands that do not fit.

    `operations` lists the operations that can fail this way: by a part of the name, or by the whole
    name if it has two letters. A signature with a group named `verbatim` is quoted as it is, unless
    the source shows the fault.
    """

    operations: ClassVar[tuple[str, ...]] = ()

    def describe(self, clash: Clash) -> str | None:
        """The finding's message, or None if too little is known to improve on the error."""
        raise NotImplementedError

    def repairs(self, clash: Clash) -> list[Fix | None]:
        """Fixes to the failing call itself that blame's small edits would not find."""
        return []

    def is_sure(self, clash: Clash) -> bool:
        """Whether no other line than the failing one could be the one to change."""
        return False

    def related(self, clash: Clash) -> list[Related | None]:
        return [Related(clash.layer.location, "the layer is built here")] if clash.layer else []

    def fits(self, clash: Clash) -> bool:
        """Whether an operation on the failing line could have given the message's `details`."""
        return True

    def conflicts(self, facts: Facts) -> list[Conflict]:
        return facts.conflicts(self.name)

    def check(self, facts: Facts) -> Iterator[Finding]:
        for conflict in filter(is_reportable, self.conflicts(facts)):
            clash = of_conflict(conflict, facts)
            yield report(
                self,
                conflict,
                self.describe(clash) or conflict.message,
                sure_of_line=self.is_sure(clash),
                related=self.related(clash),
                fixes=self.repairs(clash),
            )

    def diagnose(self, failure: Failure) -> Finding | None:
        seen = [*operand_evidence(failure.observation), *batch_evidence(failure.observation)]
        if failure.suspects:
            return amended(failure.suspects[0], evidence=seen)
        for clash in () if "verbatim" in failure.details else self._clashes(failure):
            if message := self.describe(clash):
                return self.finding(
                    message,
                    clash.location,
                    certainty="proven" if self.is_sure(clash) else "likely",
                    related=apart_from(clash.location, self.related(clash)),
                    evidence=seen,
                    fixes=self.repairs(clash),
                )
        headline = failure.incident.headline
        return self.finding(headline, failure.site, certainty="unknown", evidence=seen)

    def _clashes(self, failure: Failure) -> Iterator[Clash]:
        """Yields the clash as each source knows it: the replay, the code, then the bare message."""
        site, facts = failure.site, failure.facts
        if site is None:
            return

        def told(clash: Clash) -> Clash:
            return replace(clash, details=failure.details, message=failure.incident.message)

        if failure.observation is not None and failure.observation.operands:
            yield told(of_observation(failure.observation, site, facts))
        operations = filter(self._can_fail, failing_operations(failure))
        in_source = [told(of_operation(op, facts)) for op in operations] if facts else []
        yield from [*filter(self.fits, in_source)][:1]
        yield told(Clash("", site, None, facts))

    def _can_fail(self, operation: Operation) -> bool:
        is_call = not operation.name.endswith("__init__") and not operation.name.startswith(
            "python."
        )
        word = word_for(operation).rstrip("_")
        return is_call and any(
            word == part if len(part) == 2 else part in word for part in self.operations
        )

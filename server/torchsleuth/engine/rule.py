"""The rule interface. A rule is a pure function of what the three witnesses show."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from torchsleuth.findings import (
    Certainty,
    Evidence,
    Finding,
    Fix,
    Location,
    Related,
    Severity,
)

if TYPE_CHECKING:
    from torchsleuth.blame.breach import Breach
    from torchsleuth.blame.site import Site, Suspicion
    from torchsleuth.blame.violation import Property
    from torchsleuth.logs import Incident
    from torchsleuth.rehearsal.readings import Readings
    from torchsleuth.rehearsal.result import Question, Rehearsal
    from torchsleuth.replay.observations import Observation
    from torchsleuth.source.facts import Facts, Operation


@dataclass(frozen=True)
class Signature:
    """One way in which a failure reads in a log.

    `pattern` is searched, ignoring case, in the message, or with `kernel` in each CUDA kernel
    assertion; its named groups become `Failure.details`. Backticks and asterisks are removed from
    that text first, curly quotes straightened and white space collapsed, since pasting does as
    much. `exception` is searched in the exception's name, if the log shows one. `frame` must be
    found in the path, function or source line of a frame at or below the user's innermost one.
    `user_raised` demands that the innermost frame be the user's own.

    Of several rules that match equally well, the highest `priority` wins. `operations` names the
    torch operations that can fail this way, which is how an error that CUDA reported late is
    traced back.
    """

    pattern: str
    exception: str | None = None
    frame: str | None = None
    kernel: bool = False
    user_raised: bool = False
    priority: int = 0
    operations: tuple[str, ...] = ()


@dataclass(frozen=True)
class Example:
    """A whole program with the fault, the same one repaired, and look-alikes that are correct.

    `raises` is searched in `Exception: message`, for the error that ends `bad`. For a fault that
    raises nothing, `symptom` is a Python expression over the program's globals that is true after
    `bad` and false after `fixed`. `static` says whether the source alone shows the fault, and
    `needs_cuda` that the programs run on a real or simulated CUDA device. `needs` is a package
    without which the tests only read the programs, and do not run them.
    """

    bad: str
    fixed: str
    raises: str | None = None
    symptom: str | None = None
    near_misses: tuple[str, ...] = ()
    static: bool = True
    needs_cuda: bool = False
    needs: str = ""


@dataclass(frozen=True)
class Failure:
    """One incident of a run, with whatever else is known about it.

    `stack` holds the user's frames, outermost first, placed in the project where its source is at
    hand. `late` means that CUDA may have reported the error on a later line than the one that
    failed; `candidates` are then the earlier operations that could have, likeliest first.
    `source_findings` are all that this rule's `check` found, and `suspects` those of them that
    would raise where this incident did, or all of them when the log shows no place.
    """

    incident: Incident
    details: Mapping[str, str] = field(default_factory=dict)
    stack: tuple[Location, ...] = ()
    facts: Facts | None = None
    observation: Observation | None = None
    late: bool = False
    candidates: tuple[Location, ...] = ()
    suspects: tuple[Finding, ...] = ()
    source_findings: tuple[Finding, ...] = ()

    @property
    def site(self) -> Location | None:
        """Where the failing operation is, as far as is known."""
        if self.late and self.candidates:
            return self.candidates[0]
        return self.stack[-1] if self.stack else None

    def numbers(self, first: str, second: str) -> tuple[int, int] | None:
        """Two of the `details`, if both are whole numbers, or shapes that differ on an axis."""
        sizes = [re.findall(r"-?\d+", self.details.get(name) or "") for name in (first, second)]
        if any(self.details.get(name, "").lstrip("-([ ")[:1].isalpha() for name in (first, second)):
            return None
        pairs = zip(sizes[0][::-1], sizes[1][::-1], strict=False)
        return next(((int(one), int(other)) for one, other in pairs if one != other), None)


@dataclass(frozen=True)
class Measured:
    """A rehearsal, with the source that it ran. That is analysed only for a rule that asks.

    `again` rehearses an edit, which is slow, and gives None if there is no time for it.
    """

    rehearsal: Rehearsal
    facts: Callable[[], Facts]
    again: Callable[[Fix], Rehearsal | None] = lambda fix: None

    @property
    def readings(self) -> Readings:
        return self.rehearsal.readings


class Rule:
    """Subclass this once per failure pattern. The docstring is the rule's reference page.

    Its first line is the summary. `advice` is shown with findings from a run that bring none of
    their own. `explains` names the rules whose errors this fault ends in: `discarded-result`
    prints nothing itself, but its source finding explains a `device-mismatch` on the same line.
    It is asked about those errors too, and wins with a suspect or a certainty above `unknown`.
    A rule that is not `enabled` checks the source only when it is selected by name.

    `concerns` is the property of the operands that the fault is in. Blame follows it back from
    the operation that raises, and may move the finding to a likelier line.

    `question` is the one of a rehearsal's four that its findings fail. By default that is `crash`
    for an error that was raised, and `learn` for what was measured.
    """

    name: ClassVar[str]
    signatures: ClassVar[tuple[Signature, ...]] = ()
    examples: ClassVar[tuple[Example, ...]] = ()
    advice: ClassVar[tuple[str, ...]] = ()
    explains: ClassVar[tuple[str, ...]] = ()
    enabled: ClassVar[bool] = True
    concerns: ClassVar[Property | None] = None
    question: ClassVar[Question | None] = None

    @property
    def explanation(self) -> str:
        return inspect.cleandoc(self.__doc__ or self.name)

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]

    def check(self, facts: Facts) -> Iterable[Finding]:
        """The faults that the source alone shows. Set `raised_at` where one would raise."""
        return ()

    def measure(self, measured: Measured) -> Iterable[Finding]:
        """The faults that a rehearsal's readings show. Each finding states its measurement."""
        return ()

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        """Whether a fix that silences `measure` really removed the fault, and did not hide it."""
        return before.gauges <= after.gauges

    def diagnose(self, failure: Failure) -> Finding | None:
        """This rule's reading of an incident that matched a signature, or None to decline it.

        The engine sets the severity, `raised_at` and the role, and quotes the error as evidence.
        """
        if failure.suspects:
            return failure.suspects[0]
        return self.finding(failure.incident.headline, failure.site, certainty="unknown")

    def concern(self, failure: Failure) -> Property | None:
        """`concerns`, unless this failure's fault is in no operand."""
        return self.concerns

    def suspect(self, site: Site) -> Iterable[Suspicion]:
        """Yields common mistakes at an expression that blame has found on the slice.

        It is called for hundreds of expressions, so check the kind of `site.node` first.
        """
        return ()

    def clues(self, failure: Failure) -> Iterable[Suspicion]:
        """What a library's contracts say about a failure, whichever rule names it.

        Each has a `place`, since the line that set a library up need not be on the slice.
        """
        return ()

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        """The two sizes that should be equal: by default the groups `got` and `expected`.

        For an index that is out of range, they are the size that there is and the one it needs.
        """
        broken = failure.observation.violation if failure.observation else None
        if broken and broken.kind != "probability" and broken.elements:
            return int(broken.high) + 1, int(max(e.value for e in broken.elements)) + 1
        index, size = failure.details.get("index"), failure.details.get("size")
        if index and size:
            return int(size), int(index) + 1
        return failure.numbers("got", "expected")

    def breach_in(self, operation: Operation, facts: Facts) -> Breach | None:
        """The element out of range that the source shows in an operation, for `check`."""
        return None

    def breach(self, failure: Failure) -> Breach | None:
        """The element out of range that a run met, and the operation that really failed."""
        return None

    def accompany(self, failure: Failure) -> Finding | None:
        """A second finding to report with a cause, such as that the error was swallowed.

        Every rule is asked, whichever one diagnosed the cause.
        """
        return None

    def finding(
        self,
        message: str,
        location: Location | None,
        *,
        certainty: Certainty = "likely",
        severity: Severity | None = None,
        raised_at: Location | None = None,
        label: str = "",
        related: Iterable[Related] = (),
        evidence: Iterable[Evidence] = (),
        fixes: Iterable[Fix | None] = (),
        advice: Iterable[str] = (),
    ) -> Finding:
        """A finding of this rule: an error when it is proven, else a warning."""
        return Finding(
            rule=self.name,
            message=message,
            location=location,
            severity=severity or ("error" if certainty == "proven" else "warning"),
            certainty=certainty,
            raised_at=raised_at,
            label=label,
            related=tuple(dict.fromkeys(related)),
            evidence=tuple(evidence),
            fixes=tuple(fix for fix in fixes if fix is not None),
            advice=tuple(advice),
        )

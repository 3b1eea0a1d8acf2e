"""Turns the interpreter's conflicts into findings: the line to change, and how sure it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Certainty, Evidence, Finding, Fix, Location, Related
from torchsleuth.source.facts import Conflict, Operation
from torchsleuth.source.values import Origin, Value
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.wording import code, listed

_MOST_NAMED = 3


def report(
    rule: Rule,
    conflict: Conflict,
    message: str,
    location: Location | None = None,
    *,
    sure_of_line: bool = False,
    label: str = "",
    related: Iterable[Related | None] = (),
    evidence: Iterable[Evidence] = (),
    fixes: Iterable[Fix | None] = (),
    advice: Iterable[str] = (),
) -> Finding:
    """The finding for a conflict, placed at `location` or else at its operation.

    It is an error if the conflict is proven, and else a warning that names the defaults which the
    clashing values rest on. The blame is `proven` only if the line is also beyond doubt.
    """
    raised_at = conflict.operation.location
    location = location or raised_at
    values = [value for value in (conflict.found, conflict.expected) if value is not None]
    of_values = [origin for value in values for origin in value.origins if origin.is_assumed]
    assumed = list(dict.fromkeys(of_values or conflict.assumptions))[:_MOST_NAMED]
    return rule.finding(
        message + assuming(assumed),
        location,
        certainty="proven" if conflict.proven and sure_of_line else "likely",
        severity="error" if conflict.proven else "warning",
        raised_at=raised_at,
        label=label,
        related=apart_from(location, [*related, *map(related_origin, assumed)]),
        evidence=evidence,
        fixes=fixes,
        advice=advice,
    )


def assuming(origins: Iterable[Origin]) -> str:
    """A clause to end a message with, such as ", with `--classes` at its default of 5"."""
    assumed = [origin for origin in origins if origin.is_assumed][:_MOST_NAMED]
    parts = dict.fromkeys(_assumption(origin, assumed) for origin in assumed)
    return f", with {listed(parts)}" if parts else ""


def related_origin(origin: Origin, message: str = "") -> Related:
    return Related(origin.location, message or _describe(origin))


def source_of(value: Value | None) -> Origin | None:
    """Where a number is written, or else the last operation that led to the value."""
    if value is None:
        return None
    made = [origin for origin in value.origins if origin.role in ("operation", "batch")]
    return written_at(value) or next(reversed(made or value.origins), None)


def related_source(value: Value | None, message: str = "") -> Related | None:
    origin = source_of(value)
    return origin and related_origin(origin, message)


def apart_from(location: Location | None, related: Iterable[Related | None]) -> list[Related]:
    """Keeps the first entry for each place, and drops those at the blamed `location`."""
    kept: dict[Location, Related] = {}
    for entry in related:
        if entry is not None and entry.location != location:
            kept.setdefault(entry.location, entry)
    return list(kept.values())


def failing_operations(failure: Failure, *names: str) -> list[Operation]:
    """The operations that may have raised, with any of these names if some are given.

    They are those at the failure's site, or at each candidate of a late error in turn. Of one
    place, those that were reached by the same calls as in the traceback come first.
    """
    facts = failure.facts
    places = failure.candidates if failure.late and failure.candidates else failure.stack[-1:]
    if facts is None:
        return []

    def shared_frames(operation: Operation) -> tuple[bool, int]:
        frames = sum(any(map(place.touches, failure.stack)) for place in operation.stack)
        return operation.location in failure.stack, frames

    found: list[Operation] = []
    for place in places:
        there = facts.operations_at(place.path, place.line)
        wanted = [operation for operation in there if not names or operation.name in names]
        found += sorted(wanted, key=shared_frames, reverse=True)
    return list(dict.fromkeys(found))


def suspected_operations(failure: Failure, *names: str) -> list[Operation]:
    """Like `failing_operations`, but with a wider search if the log does not show the line.

    That happens without a traceback, and when a framework made the call on the user's behalf.
    """
    found = failing_operations(failure, *names)
    if found or failure.facts is None:
        return found
    if not failure.stack:
        return failure.facts.operations(*names)
    site = failure.stack[-1]
    below = failure.facts.operations_under(site.path, site.line)
    return [operation for operation in below if operation.name in names]


def if_unplaced(failure: Failure) -> str:
    """A clause for a late error that could not be traced back to its operation."""
    is_lost = failure.late and failure.stack and not failure.candidates
    return ", on this line or an earlier one" if is_lost else ""


def amended(
    finding: Finding,
    *,
    message: str = "",
    certainty: Certainty | None = None,
    related: Iterable[Related | None] = (),
    evidence: Iterable[Evidence] = (),
) -> Finding:
    """A copy of the finding with what later evidence adds."""
    return replace(
        finding,
        message=message or finding.message,
        certainty=certainty or finding.certainty,
        related=tuple(apart_from(finding.location, [*finding.related, *related])),
        evidence=tuple(dict.fromkeys([*finding.evidence, *evidence])),
    )


def _assumption(origin: Origin, others: list[Origin]) -> str:
    if origin.role == "default":
        return f"`{origin.note}` at its default" + _of(origin)
    if origin.role == "config":
        keys = dict.fromkeys(code(o.note) for o in others if o.span.file is origin.span.file)
        return f"{listed(keys)} as set in {origin.span.file.path}"
    return "CUDA available"


def _of(origin: Origin) -> str:
    text = origin.span.text
    return f" of {text}" if len(text) <= 16 and "\n" not in text else ""


def _describe(origin: Origin) -> str:
    if origin.role == "default":
        return f"`{origin.note}` gets its default here; the command line can override it"
    if origin.role == "config":
        return f"`{origin.note}` is set to {origin.span.text} here"
    if origin.role == "environment":
        return f"{code(origin.span)} depends on the machine"
    if origin.role == "batch":
        return "this loader's last batch can be short"
    return f"{code(origin.span)} is {'written' if origin.role == 'literal' else 'computed'} here"

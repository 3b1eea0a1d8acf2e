"""Writes the ranked suspects into a finding: its place, certainty, fixes and trail."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from torchsleuth.blame.slicing import Slice
from torchsleuth.blame.suspects import Guess, Suspect, line_of
from torchsleuth.blame.trail import trail_from
from torchsleuth.findings import Certainty, Evidence, Finding, Fix, Outcome, Related, Stop, Witness

_PROVEN, _LIKELY = 0.9, 0.6
_MOST_OTHERS = 3
_MOST_SMALL_EDITS = 3
# A small edit on another line is offered only if that line is a close rival.
_RIVAL = 0.15
_LONGEST_QUOTE = 48


def presented(
    finding: Finding,
    cut: Slice,
    suspects: Sequence[Suspect],
    verdicts: Mapping[Guess, Outcome],
    witness: Witness,
    since: str,
) -> Finding:
    """`since` says when the source last worked."""
    top, named = suspects[0], finding.location
    is_as_named = named is not None and top.best.line == (named.path, named.line)
    is_chosen = named is not None and not named.touches(cut.graph.crash.place)
    is_exact = top.best.note or (top.best.candidate and top.best.outcome == "passed")
    place = named if named and is_as_named and (is_chosen or not is_exact) else top.best.place
    is_settled = cut.violation.property is None and top.best.change is None
    certainty = finding.certainty if is_settled else _certainty(finding, top, is_as_named)
    if cut.violation.property == "any" and not (top.best.note or top.best.is_offered):
        # For an unrecognised error, having few suspects is no reason to be sure.
        certainty = "unknown"
    rivals = [s for s in suspects[1 : _MOST_OTHERS + 1] if s.chance and certainty != "proven"]
    others = [Related(s.best.place, _why(s, finding, cut, since)) for s in rivals]
    listed = {(r.location.path, r.location.line) for r in others} | {top.best.line}
    crash = cut.graph.crash.place
    related = [r for r in finding.related if (r.location.path, r.location.line) not in listed]
    if not any(crash.touches(p) for p in (place, *(r.location for r in (*others, *related)))):
        related.append(Related(crash, "it fails here"))
    fixes = tuple(_fixes(suspects, verdicts, since))
    return replace(
        finding,
        location=place,
        certainty=certainty,
        label=top.best.note or (finding.label if is_as_named else ""),
        related=(*others, *related),
        evidence=(*finding.evidence, *_evidence(top, witness, since)),
        fixes=fixes,
        failed_fixes=tuple(_failed_repairs(verdicts, fixes))[:_MOST_OTHERS],
        trail=trail_from(top, cut),
    )


def _certainty(finding: Finding, top: Suspect, is_as_named: bool) -> Certainty:
    """A passing edit proves nothing, since several may pass. A passing undo of a change does."""
    is_undone = top.best.change is not None and "passed" in top.best.features
    is_shown = (is_as_named and finding.certainty == "proven") or is_undone
    if top.chance >= _PROVEN and is_shown:
        return "proven"
    return "likely" if top.chance >= _LIKELY else "unknown"


def _why(suspect: Suspect, finding: Finding, cut: Slice, since: str) -> str:
    best = suspect.best
    if best.features.get("changed"):
        return f"another suspect: it has changed since {since}"
    if best.candidate is not None and best.is_offered and best.candidate.title:
        return f'another suspect: the fix "{best.candidate.title}" also clears the failure'
    if best.candidate is not None and best.is_offered:
        return f"another suspect: {_quoted(best.candidate.text)} here also clears the failure"
    stop, *later = trail_from(suspect, cut)
    # That a tensor requires grad is true of nearly all of them, so it is no reason.
    is_about_graphs = cut.violation.property in ("gradient", "storage")
    is_telling = stop.value not in ("", stop.expression) and not is_about_graphs
    seen = f"{_quoted(stop.expression)} is {stop.value}" if is_telling else ""
    told = (r.message for r in finding.related if line_of(r.location) == best.line)
    return f"another suspect: {best.note or seen or next(told, '') or _onward(stop, later)}"


def _onward(stop: Stop, later: Sequence[Stop]) -> str:
    """Names a suspect's expression, and the next place on its way to the failure."""
    subject = _quoted(stop.expression) if stop.expression else "this line"
    if not later:
        return f"{subject} is part of what fails"
    # No line number: it would go stale with an edit, and be wrong in a notebook.
    return f"{subject} leads to {_quoted(later[0].expression)}"


def _evidence(top: Suspect, witness: Witness, since: str) -> Iterator[Evidence]:
    change = next((g.change for g in top.guesses if g.change and "changed" in g.features), None)
    if change is not None:
        was = _quoted(change.was)
        if change.is_deletion:
            yield Evidence("source", f"{was} stood here in {since}, and has been removed")
        else:
            how = f"was {was} in" if change.was else "has been added since"
            yield Evidence("source", f"this line {how} {since}")
    best = top.best
    if best.candidate is not None and best.outcome == "passed":
        exchange = f"{_quoted(best.candidate.text)} for {_quoted(best.candidate.span.text)}"
        exchange = f'the edit "{best.candidate.title}"' if best.candidate.title else exchange
        if "passed" in best.features:
            yield Evidence(witness, f"with {exchange}, the failing step runs")
        else:
            yield Evidence("source", f"with {exchange}, the source shows no such fault")


def offered(suspects: Sequence[Suspect], verdicts: Mapping[Guess, Outcome]) -> Iterator[Guess]:
    """Yields the guesses that are listed as fixes, in the order in which they are shown."""
    small_edits = 0
    for suspect in suspects:
        own = (guess for guess in suspect.guesses if guess.is_offered)
        for guess in sorted(own, key=lambda g: (verdicts.get(g) != "passed", not _is_safe(g))):
            if guess.repair is not None or guess.change is not None:
                yield guess
            elif guess.candidate is not None and small_edits < _MOST_SMALL_EDITS:
                is_best = guess is suspect.best or verdicts.get(guess) == "passed"
                if is_best and suspect.chance >= _RIVAL * suspects[0].chance:
                    small_edits += 1
                    yield guess


def _is_safe(guess: Guess) -> bool:
    return guess.repair is not None and guess.repair.safety == "safe"


def _fixes(
    suspects: Sequence[Suspect], verdicts: Mapping[Guess, Outcome], since: str
) -> Iterator[Fix]:
    for guess in offered(suspects, verdicts):
        if fix := _fix_of(guess, since):
            yield replace(fix, outcome=verdicts.get(guess), got_further=guess.got_further)


def _fix_of(guess: Guess, since: str) -> Fix | None:
    if guess.repair is None and guess.change is not None:
        assumption = "the change was a mistake, and nothing else relies on it"
        what = "these changes" if guess.features["several_undone"] else "the change"
        return Fix(f"Undo {what} since {since}", guess.edits, assumption)
    if guess.repair is None and guess.candidate is not None:
        old, new = _quoted(guess.candidate.span.text), _quoted(guess.candidate.text)
        assumption = "this is what was meant; another edit may clear the failure too"
        return Fix(guess.candidate.title or f"Change {old} to {new}", guess.edits, assumption)
    return guess.repair


def _failed_repairs(verdicts: Mapping[Guess, Outcome], listed: Sequence[Fix]) -> Iterator[Fix]:
    titles = {fix.title for fix in listed}
    for guess, outcome in verdicts.items():
        if (
            guess.repair
            and outcome in ("reproduced", "hidden")
            and guess.repair.title not in titles
        ):
            titles.add(guess.repair.title)
            yield replace(guess.repair, outcome=outcome)


def _quoted(text: str) -> str:
    text = " ".join(text.split()).replace("`", "'")
    half = _LONGEST_QUOTE // 2
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[:half]}...{text[-half:]}`"

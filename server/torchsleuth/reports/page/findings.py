"""One finding on the page: the cause and its fixes first, and then the reasons."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.findings import Finding, Fix, Related, Stop
from torchsleuth.reports import trails, wording
from torchsleuth.reports.page import charts
from torchsleuth.reports.page.markup import Html, bullets, folded, prose, section, signed, tag
from torchsleuth.reports.page.sources import Sources
from torchsleuth.reports.previews import Change, changes, marked_lines, quoted_lines
from torchsleuth.reports.standing import FixTrial, Standing

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation

_MOST_STOPS = 13
_LONGEST_EXPRESSION = 80
_SUSPECT = "another suspect"


def finding_article(
    finding: Finding,
    fallout: Sequence[Finding],
    observation: Observation | None,
    sources: Sources,
    standing: Standing,
    is_rehearsed: bool,
) -> Html:
    link = sources.link
    fixes = (
        _fix(fix, standing.trial_of(finding, fix), sources, is_rehearsed) for fix in finding.fixes
    )
    suspects = [each for each in finding.related if each.message.startswith(_SUSPECT)]
    related = (
        [link(each.location), " ", prose(each.message)]
        for each in finding.related
        if each not in suspects
    )
    later = ([*([link(f.location), " "] if f.location else []), prose(f.message)] for f in fallout)
    return tag(
        "article",
        tag("header", *_cause(finding, sources)),
        section("Fix" if len(finding.fixes) == 1 else "Fixes", *fixes),
        section("Next steps", bullets([prose(step)] for step in finding.advice)),
        section("From the cause to the failure", _trail(finding, sources)),
        folded(
            f"Other suspects ({len(suspects)})",
            bullets((_suspect(each, sources) for each in suspects), "suspects"),
            name=f"suspects of {finding.incident or finding.location}",
            is_open=finding.certainty == "unknown",
        ),
        section(
            "Evidence",
            *(_drawings(observation) if observation else ()),
            bullets([prose(item.message)] for item in finding.evidence),
        ),
        section("Related lines", bullets(related)),
        section("Fallout", bullets(later)),
    )


def _cause(finding: Finding, sources: Sources) -> Iterator[Html]:
    place = finding.location
    yield tag("h1", prose(wording.headline(finding)))
    if place:
        label = [" ", prose(finding.label)] if finding.label else []
        yield tag("p", sources.link(place), *label)
        yield sources.quote(place)
    yield tag("p", " · ".join(filter(None, [finding.rule, wording.doubt(finding)])), class_="quiet")


def _fix(fix: Fix, trial: FixTrial | None, sources: Sources, is_rehearsed: bool) -> Html:
    parts = [tag("h3", prose(fix.title))]
    for change in changes(fix, sources.project):
        parts += [sources.link(change.location), _difference(change, sources)]
    if fix.outcome:
        worked = bool(trial and trial.worked)
        outcome = tag("strong", wording.trial(fix.outcome, worked, fix.got_further))
        tone = wording.tone(fix.outcome, worked)
        parts.append(signed(tone, wording.trial_lead(is_rehearsed), outcome))
    if trial:
        parts.append(tag("p", *_aftermath(trial, sources), class_="detail"))
    safety = ["Unsafe fix. It assumes: ", prose(fix.assumption)] if fix.assumption else ["Safe fix"]
    return tag("div", *parts, tag("p", *safety, class_="quiet"), class_="fix")


def _aftermath(trial: FixTrial, sources: Sources) -> list[str]:
    if trial.failure is None:
        return [prose(trial.summary)]
    unmoved, place = replace(sources, moved=lambda place: place), trial.failure.location
    where = [unmoved.link(place), " "] if place else []
    return [wording.failure_lead(trial.worked), *where, prose(trial.failure.message)]


def _difference(change: Change, sources: Sources) -> Html:
    """Renders a change. Inserted lines are shown above the line that they go before."""
    lines = (
        tag(
            "del" if line.is_removed else "ins",
            *(tag("mark", text) if is_changed else text for text, is_changed in line.pieces),
        )
        for line in marked_lines(change)
    )
    following = [] if change.removed else quoted_lines(change.location, sources.project)
    context = (tag("span", line.strip(), class_="quiet") for line in following if line.strip())
    return tag("pre", *lines, *context, class_="difference")


def _trail(finding: Finding, sources: Sources) -> Html:
    def step(stop: Stop) -> list[str]:
        # A bare number says little without the line around it.
        line = sources.quote(stop.location, "code") if stop.value == stop.expression else None
        value = tag("span", prose(stop.value), class_="value")
        return [sources.link(stop.location), line or tag("code", stop.expression), value]

    rows = (
        step(row) if isinstance(row, Stop) else [tag("span", row, class_="quiet gap")]
        for row in trails.abridged(finding.trail, _MOST_STOPS, _LONGEST_EXPRESSION)
    )
    return bullets(rows, "trail", "ol")


def _suspect(suspect: Related, sources: Sources) -> list[str]:
    reason = suspect.message.removeprefix(_SUSPECT).lstrip(": ")
    return [sources.link(suspect.location), " ", prose(reason), sources.quote(suspect.location)]


def _drawings(observation: Observation) -> Iterator[Html | None]:
    if observation.violation:
        yield charts.histogram(observation.violation)
    yield charts.aligned_shapes(observation)

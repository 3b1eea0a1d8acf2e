"""What the page says of a run as a whole: how it stands, and how its replay went."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.engine.report import Report
from torchsleuth.reports import wording
from torchsleuth.reports.observed import telling_values
from torchsleuth.reports.page import charts
from torchsleuth.reports.page.markup import Html, bullets, folded, prose, section, signed, tag
from torchsleuth.reports.page.rehearsals import overview
from torchsleuth.reports.page.sources import Sources
from torchsleuth.reports.standing import Standing

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult


def notice(report: Report, standing: Standing) -> Html:
    """The busy or out-of-date banner, which stays in view as it qualifies the whole page."""
    told: list[str] = []
    if standing.activity:
        told = [signed("busy", f"{standing.activity}…")]
    elif standing.edited:
        again = "Rehearse" if report.rehearsal else "Replay or run"
        text = f" {wording.edited_since(standing.edited)} {again} again to test the edit."
        told = [signed("unsure", tag("strong", "Out of date."), text)]
    return tag("div", *told, class_="notice", role="status")


def verdict(report: Report, standing: Standing) -> Html:
    """The verdict: a line above the findings, or the headline if there are none."""
    name, replay = "p" if report.findings else "h1", report.replay
    title = [tag("p", standing.title, class_="command quiet")] if standing.title else []
    if standing.closed_by == "pass":
        later = tag("p", "The latest run ended with no failure.", class_="detail")
        told = [signed("good", wording.PASSED, name=name), later]
    elif standing.closed_by == "dismissal":
        told = [tag("h1", "Dismissed"), tag("p", "This run is no longer listed.")]
    elif report.rehearsal:
        told = [overview(report.rehearsal)]
    elif replay:
        # A next failure needs no mention here, as it is the page's headline.
        headline, *details = wording.verdict(replay, ())
        outcome = tag("span", f"replay: {replay.outcome}", class_="outcome")
        told = [
            signed(
                wording.tone(replay.outcome, replay.edit_worked),
                prose(headline),
                " ",
                outcome,
                name=name,
            )
        ]
        told += (tag("p", prose(detail), class_="detail") for detail in details)
    else:
        is_empty = not (report.findings or standing.activity)
        told = [tag("h1", "No failure was found.")] if is_empty else []
    return tag("header", *title, *told, class_="verdict")


def replay_section(report: Report, sources: Sources) -> Html:
    replay = report.replay
    if replay is None:
        return Html("")
    values = (
        [sources.link(place), " ", tag("code", text)]
        for place, text in telling_values(replay, report.findings)
    )
    return section(
        "The replay",
        bullets([prose(note)] for note in (wording.replay_particulars(replay), *replay.notes)),
        folded("Observed values", bullets(values), name="values", is_open=not replay.failures),
    )


def progress_sections(run: ReplayResult, is_rehearsed: bool) -> Iterator[Html]:
    failing_step = run.failing_step if run.failures else None
    yield section("Loss", charts.loss_curve(run.losses, failing_step, is_rehearsed))
    output = tag("pre", run.output) if run.output.strip() else None
    yield folded("What the program printed", output, name="output")

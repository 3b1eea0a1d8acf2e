"""A report as one page that loads nothing, runs no script, and follows the editor's theme."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib.resources import files

from torchsleuth.engine.report import Report
from torchsleuth.findings import Location
from torchsleuth.reports import page
from torchsleuth.reports.page import rehearsals, verdicts
from torchsleuth.reports.page.findings import finding_article
from torchsleuth.reports.page.markup import Html, tag
from torchsleuth.reports.page.sources import Sources
from torchsleuth.reports.standing import Standing
from torchsleuth.reports.wording import with_fallout
from torchsleuth.source.project import Project

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def html_report(
    report: Report,
    project: Project,
    standing: Standing | None = None,
    moved: Callable[[Location], Location] = lambda place: place,
) -> str:
    """Renders the page. `moved` says where a place is now, after edits since `project`."""
    standing = standing or Standing()
    head = tag(
        "head",
        Html('<meta charset="utf-8">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", "torchsleuth report"),
        tag("style", Html(files(page).joinpath("report.css").read_text("utf-8"))),
    )
    parts = _parts(report, Sources(project, moved), standing)
    main = tag("main", *parts, class_="old" if standing.edited else "")
    body = tag("body", verdicts.notice(report, standing), main)
    return "<!DOCTYPE html>\n" + tag("html", head, body, lang="en") + "\n"


def _parts(report: Report, sources: Sources, standing: Standing) -> Iterator[Html]:
    rehearsal = report.rehearsal
    run = rehearsal.run if rehearsal else report.replay
    seen = {f.incident.key: f.observation for f in run.failures} if run else {}
    yield verdicts.verdict(report, standing)
    for finding, fallout in with_fallout(report.findings):
        observation = seen.get(finding.incident or "")
        yield finding_article(finding, fallout, observation, sources, standing, bool(rehearsal))
    if rehearsal:
        yield rehearsals.answers_section(rehearsal, sources)
        yield rehearsals.memory_section(rehearsal, sources)
    else:
        yield verdicts.replay_section(report, sources)
    if run:
        yield from verdicts.progress_sections(run, bool(rehearsal))

"""A report as one page that loads nothing, runs no script, and follows the editor's theme."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING

from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Fix, Location, Stop
from torchsleuth.findings.phrases import size_text
from torchsleuth.reports import answers, charts, trails, wording
from torchsleuth.reports.escaping import uri_path
from torchsleuth.reports.markup import Html, prose, tag
from torchsleuth.reports.previews import changes, quoted_lines
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.rehearsal.result import Rehearsal
    from torchsleuth.replay.observations import Observation
    from torchsleuth.replay.result import ReplayResult

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MOST_PATH_STEPS = 10
_MOST_MEMORY_LINES = 12
_TONES = {"passed": "good", "completed": "good", "reproduced": "bad", "failed": "bad"}

_Link = Callable[[Location], Html]


def html_report(report: Report, project: Project) -> str:
    """A link to a line carries `data-path`, `data-line` and `data-cell`, for an editor to open."""

    def link(place: Location) -> Html:
        if not project.exists(place.path):
            return tag("span", str(place), class_="place")
        file = uri_path((project.root / place.path).as_posix().lstrip("/"))
        return tag(
            "a",
            str(place),
            class_="place",
            href=f"vscode://file/{file}" + ("" if place.cell else f":{place.line}"),
            data_path=place.path,
            data_line=place.line,
            data_cell=place.cell,
        )

    rehearsal = report.rehearsal
    run = rehearsal.run if rehearsal else report.replay
    seen = {f.incident.key: f.observation for f in run.failures} if run else {}
    body = []
    if run:
        body.append(_answers(rehearsal, link) if rehearsal else _verdict(run))
    elif not report.findings:
        body.append(tag("h1", "No failure"))
    for finding, fallout in wording.with_fallout(report.findings):
        observation = seen.get(finding.incident or "")
        parts = _finding(finding, fallout, observation, project, link, bool(rehearsal))
        body.append(tag("article", *parts))
    if rehearsal:
        body.append(_memory(rehearsal, project, link))
    if run:
        body += _around_the_run(run, link)
    head = tag(
        "head",
        Html('<meta charset="utf-8">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", "torchsleuth report"),
        tag("style", Html(files(__package__).joinpath("report.css").read_text("utf-8"))),
    )
    return (
        "<!DOCTYPE html>\n" + tag("html", head, tag("body", tag("main", *body)), lang="en") + "\n"
    )


def _section(title: str, *parts: str | None) -> Html:
    present = [part for part in parts if part]
    return tag("section", tag("h3", title), *present) if present else Html("")


def _bullets(items: Iterable[Sequence[str]], kind: str = "ul", style: str = "") -> Html | None:
    rows = [tag("li", *item) for item in items]
    return tag(kind, *rows, class_=style) if rows else None


def _verdict(replay: ReplayResult) -> Html:
    badge = tag("span", replay.outcome, class_=f"badge {_TONES.get(replay.outcome, 'unsure')}")
    return tag(
        "header",
        tag("h1", badge, " ", prose(replay.summary)),
        tag("p", wording.replay_particulars(replay), class_="quiet"),
        _bullets(([prose(note)] for note in replay.notes), style="quiet") or "",
    )


def _answers(rehearsal: Rehearsal, link: _Link) -> Html:
    rows = []
    for answer in rehearsal.answers:
        tone = _TONES.get(answer.status, "unsure")
        culprits = (
            tag("p", tag("strong", f.rule), *([" at ", link(f.location)] if f.location else []))
            for f in answer.failed_by
        )
        details = _bullets(([prose(detail)] for detail in answer.details), style="quiet")
        cells = (
            tag("th", answers.QUESTIONS[answer.question]),
            tag("td", tag("span", answers.status_text(answer), class_=f"badge {tone}")),
            tag("td", *culprits, tag("p", prose(answer.text)), details or ""),
        )
        rows.append(tag("tr", *cells))
    return tag(
        "header",
        tag("h1", "Rehearsal"),
        tag("p", answers.particulars(rehearsal), class_="quiet"),
        tag("table", *rows, class_="answers"),
        _bullets(([prose(note)] for note in answers.remarks(rehearsal)), style="quiet") or "",
    )


def _memory(rehearsal: Rehearsal, project: Project, link: _Link) -> Html:
    memory = answers.memory_of(rehearsal)
    if memory is None:
        return Html("")
    shares = answers.shares(memory, _MOST_MEMORY_LINES)
    largest = max((share.size for share in shares), default=0)
    rows = []
    for share in shares:
        quoted = quoted_lines(share.place, project)[:1] if share.place else []
        cells = (
            tag("th", link(share.place) if share.place else "elsewhere", scope="row"),
            tag("td", size_text(share.size), class_="size"),
            tag("td", charts.memory_bar(share.kinds, largest)),
            tag("td", *(tag("code", line.strip()) for line in quoted), class_="source"),
        )
        rows.append(tag("tr", *cells))
    growths = ([link(at) if at else "It", f" {text}"] for at, text in answers.growths(memory))
    return tag(
        "article",
        tag("h2", f"Memory: {answers.peak_text(memory, rehearsal.gpu_memory)}"),
        charts.memory_peak(memory.split, rehearsal.gpu_memory or memory.capacity),
        _section("By line", tag("table", *rows, class_="shares") if rows else None),
        _section("Growth", _bullets(growths)),
    )


def _finding(
    finding: Finding,
    fallout: Sequence[Finding],
    observation: Observation | None,
    project: Project,
    link: _Link,
    is_rehearsed: bool,
) -> Iterator[Html]:
    yield tag("h2", prose(wording.headline(finding)))
    where = [" at ", link(finding.location)] if finding.location else []
    doubt = wording.doubt(finding)
    yield tag("p", finding.rule, *where, f"; {doubt}" if doubt else "", class_="quiet")
    if finding.location:
        yield _code(finding.location, project)
    yield _section("From the cause to the failure", _trail(finding.trail, link))
    yield _section("Evidence", _bullets([prose(item.message)] for item in finding.evidence))
    if observation:
        yield from _drawn_evidence(observation)
    related = ([link(item.location), " ", prose(item.message)] for item in finding.related)
    yield _section("Related lines", _bullets(related))
    yield _section("Fixes", *(_fix(fix, project, link, is_rehearsed) for fix in finding.fixes))
    yield _section("Next steps", _bullets([prose(step)] for step in finding.advice))
    later = ([*([link(f.location), " "] if f.location else []), prose(f.message)] for f in fallout)
    yield _section("Fallout", _bullets(later))


def _code(place: Location, project: Project) -> Html:
    lines = quoted_lines(place, project)
    if not lines:
        return Html("")
    text = "\n".join(lines)
    end = len(text) - len(lines[-1]) + place.end_column - 1 if place.column else len(text)
    start = max(place.column - 1, 0)
    return tag("pre", text[:start].lstrip(), tag("mark", text[start:end]), text[end:], tabindex=0)


def _trail(trail: Sequence[Stop], link: _Link) -> Html | None:
    rows = (
        [link(row.location), tag("span", tag("code", row.expression)), prose(row.value)]
        if isinstance(row, Stop)
        else [tag("span", row, class_="quiet gap")]
        for row in trails.abridged(trail, _MOST_PATH_STEPS)
    )
    return _bullets(rows, "ol", "path trail")


def _fix(fix: Fix, project: Project, link: _Link, is_rehearsed: bool) -> Html:
    parts = [tag("p", prose(wording.fix_headline(fix)))]
    for change in changes(fix, project):
        removed = (tag("del", f"- {line}") for line in change.removed)
        added = (tag("ins", f"+ {line}") for line in change.added)
        parts += [link(change.location), tag("pre", *removed, *added, tabindex=0)]
    if fix.assumption:
        parts.append(tag("p", "Assumption: ", prose(fix.assumption), class_="quiet"))
    if fix.outcome:
        tone = _TONES.get(fix.outcome, "unsure")
        outcome = tag("strong", wording.trial(fix.outcome), class_=tone)
        parts.append(tag("p", wording.trial_lead(is_rehearsed), outcome))
    return tag("div", *parts, class_="fix")


def _drawn_evidence(observation: Observation) -> Iterator[Html]:
    if violation := observation.violation:
        yield _section("Values against the valid range", charts.histogram(violation))
    yield _section("Operands", charts.aligned_shapes(observation))


def _around_the_run(replay: ReplayResult, link: _Link) -> Iterator[Html]:
    yield _section("Loss", charts.loss_curve(replay.losses, replay.failing_step))
    values = (
        [link(place), " ", tag("code", text)] for place, text in wording.observed_values(replay)
    )
    if listed := _bullets(values):
        opened = {} if replay.failures else {"open": "open"}
        yield tag("details", tag("summary", "Observed values"), listed, **opened)
    if replay.output.strip():
        output = tag("pre", replay.output, tabindex=0)
        yield tag("details", tag("summary", "What the program printed"), output)

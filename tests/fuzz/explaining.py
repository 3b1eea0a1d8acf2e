"""What must hold for any log, however odd."""

from functools import cache

from tests.support.samples import CHECKOUT

from torchsleuth.engine.engine import Engine
from torchsleuth.findings import InputError
from torchsleuth.logs import LogReader, read_text
from torchsleuth.logs.decoding import unpacked
from torchsleuth.reports import ci_formats
from torchsleuth.reports.html import html_report
from torchsleuth.reports.json_report import report_to_json
from torchsleuth.reports.markdown import markdown_report
from torchsleuth.reports.terminal import terminal_text
from torchsleuth.source.project import Project


@cache
def _engine_and_project():
    return Engine(), Project(CHECKOUT / "examples/ratings")


def explain_bytes(data):
    """Reads, explains and prints a log. Raises if any of that goes wrong."""
    try:
        text = "".join(unpacked(iter([data]), "train.log"))
    except InputError:
        return
    engine, project = _engine_and_project()
    incidents = read_text(text, engine.recognizes)
    assert incidents == _read_in_halves(text, engine.recognizes)
    causes = {incident.key for incident in incidents if incident.follows is None}
    assert len({incident.key for incident in incidents}) == len(incidents)
    assert all(incident.follows in {None, *causes} for incident in incidents)
    if not incidents:
        return
    report = engine.explain(incidents, project)
    assert report.findings and not report.problems, report.problems
    assert report_to_json(report)["findings"]
    lines = ci_formats.concise_lines(report, str)
    for printed in (
        *lines,
        terminal_text(report, project).plain,
        markdown_report(report, project),
        html_report(report, project),
    ):
        assert b"\x1b" not in printed.encode()


def _read_in_halves(text, is_known):
    reader = LogReader(is_known)
    reader.feed(text[: len(text) // 2])
    reader.incidents()
    reader.feed(text[len(text) // 2 :])
    reader.finish()
    return reader.incidents()

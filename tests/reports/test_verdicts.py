"""A replay's verdict, and the few values that go with it."""

from dataclasses import replace

import pytest

from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Location, Stop
from torchsleuth.replay.observations import LineValues, Value
from torchsleuth.replay.result import ReplayResult
from torchsleuth.reports.html import html_report
from torchsleuth.reports.json_report import report_to_json
from torchsleuth.reports.markdown import markdown_report
from torchsleuth.reports.terminal import terminal_text
from torchsleuth.source.project import Project

PI = Value(expression="math.pi", text="3.142")
SCORES = Value(expression="scores", text="float32[4, 5]", device="cpu")
LINES = tuple(
    LineValues(Location("train.py", n), (PI, SCORES), "failed" if n == 90 else "")
    for n in range(1, 150)
)
PASS = ReplayResult("passed", "start", "cpu", "The whole run went by.", 0, 6, values=LINES)


@pytest.fixture
def project(write_project):
    return Project(write_project({"train.py": "pass\n"}))


def test_a_pass_is_a_few_lines_in_the_terminal(project):
    assert terminal_text(Report(replay=PASS), project).plain.split("\n") == [
        "replay[passed]: The failure is gone.",
        "  The whole run went by.",
        "  on cpu, run from the start, 6 steps in 0.0 s",
        "  train.py:90  scores: float32[4, 5]",
    ]


@pytest.mark.parametrize("write", [markdown_report, html_report])
def test_a_pass_sounds_like_one_in_a_document(write, project):
    text = write(Report(replay=PASS), project)
    assert "The failure is gone." in text and "math.pi" not in text


@pytest.mark.parametrize("write", [terminal_text, markdown_report, html_report])
def test_an_edit_that_worked_is_told_apart_from_the_failure_behind_it(write, project):
    summary = "The edit cleared the failure."
    replay = ReplayResult("next-failure", "start", "cpu", summary, edit_worked=True)
    finding = Finding("missing-file", "no such folder", Location("train.py", 1))
    text = str(write(Report((finding,), replay=replay), project))
    assert text.index(summary) < text.rindex("no such folder")


def test_json_has_the_values_on_the_trail_or_all_under_the_cursor():
    def lines(report):
        return [value["line"] for value in report_to_json(report)["replay"]["values"]]

    finding = Finding("rule", "wrong", None, trail=(Stop(Location("train.py", 7), "x", ""),))
    assert lines(Report((finding,), replay=PASS)) == [7, 90]
    at_cursor = replace(PASS, values=(replace(LINES[0], role="cursor"),))
    assert lines(Report(replay=at_cursor)) == [1, 1]

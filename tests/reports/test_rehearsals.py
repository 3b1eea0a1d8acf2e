"""How each format presents a rehearsal."""

from dataclasses import replace

import pytest

from torchsleuth.engine.report import Report
from torchsleuth.findings import Edit, Finding, Fix, Location
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.rehearsal.result import Answer, Rehearsal
from torchsleuth.replay.result import ReplayResult
from torchsleuth.reports.html import html_report
from torchsleuth.reports.json_report import report_to_json
from torchsleuth.reports.markdown import markdown_report
from torchsleuth.reports.terminal import BLOCK, terminal_text
from torchsleuth.source.project import Project

MIB = 2**20
PLACE = Location("train.py", 1, 1, 1, 6)
FIX = Fix("Rename it", (Edit(PLACE, "net"),), outcome="passed")
FINDING = Finding("gradient-cut", "`model` gets no gradient", PLACE, fixes=(FIX,))


def held(kind, size, line=None):
    stack = [{"path": "train.py", "line": line}] if line else []
    return {"kind": kind, "size": size * MIB, "stack": stack}


def rank(*holdings):
    return {"memory": {"peak": sum(h["size"] for h in holdings), "holdings": list(holdings)}}


@pytest.fixture
def project(write_project):
    return Project(write_project({"train.py": "model = make()\nscores = model(x)\n"}))


@pytest.fixture
def report():
    run = ReplayResult("completed", "start", "simulated-cuda", "It ended.", steps_executed=24)
    busiest = rank(held("activations", 600, 2), held("weights", 200, 1), held("other", 100))
    answers = (
        Answer("crash", True, "Validation ran."),
        Answer("learn", True, "It was measured.", ("Gradients.",), (FINDING,)),
        Answer("fit", True, "It fits."),
        Answer("hang", False, "There is one process."),
    )
    readings = Readings((rank(held("weights", 1, 1)), busiest))
    return Report((FINDING,), rehearsal=Rehearsal(run, readings, answers, 1800 * MIB))


def test_the_terminal_ends_with_the_answers(report, project):
    text = terminal_text(report, project).plain
    assert text.split("\n")[-9:] == [
        "Will it crash later?  passed",
        "  Validation ran.",
        "Will it learn?        failed: gradient-cut at train.py:1:1",
        "  It was measured.",
        "  Gradients.",
        "Will it fit?          passed",
        "  It fits.",
        "Will it hang?         not checked",
        "  There is one process.",
    ]


def test_the_peak_of_the_fullest_rank_is_drawn_by_kind_and_by_line(report, project):
    lines = terminal_text(report, project).plain.split("\n")
    assert "memory: 900 MiB at the peak, 50% of 1.758 GiB" in lines
    bars = {line.split()[0]: line.count(BLOCK) for line in lines if BLOCK in line}
    by_kind = {"weights": 7, "activations": 20, "other": 3}
    assert bars == {**by_kind, "train.py:2": 20, "train.py:1": 7, "elsewhere": 3}
    page = html_report(report, project)
    assert 'class="activations" style="width: 33.33%"' in page
    assert "<code>scores = model(x)</code>" in page


def test_json_points_from_an_answer_to_its_findings(report):
    rehearsal = report_to_json(report)["rehearsal"]
    assert [(answer["status"], answer["findings"]) for answer in rehearsal["answers"]] == [
        ("passed", []),
        ("failed", [0]),
        ("passed", []),
        ("not-checked", []),
    ]
    assert sum(rehearsal["memory"]["kinds"].values()) == rehearsal["memory"]["peak"] == 900 * MIB
    assert [line["line"] for line in rehearsal["memory"]["lines"]] == [2, 1]


def test_a_tried_fix_was_rehearsed_and_not_replayed(report, project):
    texts = (terminal_text(report, project).plain, markdown_report(report, project))
    for text in (*texts, html_report(report, project)):
        assert "ehearsed with this edit" in text and "eplayed" not in text


def test_foreign_text_stays_text_and_a_shared_report_has_no_secret(report, project):
    token, foreign = "hf_" + "a" * 30, "<img src=x>\x1b[2J\nWill it fit?"
    run = replace(report.rehearsal.run, command=("python", "--token", token), notes=(foreign,))
    answers = (Answer("crash", False, foreign, (f"It read {token}.",)),)
    report = Report(rehearsal=replace(report.rehearsal, run=run, answers=answers))
    shared, shown = markdown_report(report, project), terminal_text(report, project).plain
    assert token not in shared and " <img" not in shared and "No failure" not in shared
    assert "<img" not in html_report(report, project)
    assert "\x1b" not in shown and "\nWill it fit?" not in shown

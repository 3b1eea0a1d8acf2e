"""A trail, and what came of trying a fix, in every format."""

from dataclasses import replace
from typing import get_args

import pytest

from torchsleuth.engine.registry import Registry
from torchsleuth.engine.report import Report
from torchsleuth.findings import Edit, Finding, Fix, Location, Outcome, Stop
from torchsleuth.lsp.features import actions, hover
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.options import Options
from torchsleuth.lsp.runs.tried import Tried
from torchsleuth.lsp.workspace.folders import Workspace
from torchsleuth.lsp.workspace.positions import Positions
from torchsleuth.reports import wording
from torchsleuth.reports.ci_formats import sarif_document
from torchsleuth.reports.html import html_report
from torchsleuth.reports.json_report import finding_to_json
from torchsleuth.reports.markdown import markdown_report
from torchsleuth.reports.terminal import terminal_text
from torchsleuth.source.project import Project

CAUSE = Location("data.py", 1, 8, 1, 20)
STOPS = (
    Stop(CAUSE, "x.view(4, 6)", "(4, 6)"),
    *(Stop(Location("models/net.py", n), f"block(\n    h{n})", "(4, 6)") for n in range(7, 13)),
    Stop(Location("a.ipynb", 2, cell=3), "head(特征)", "(4, 6), but 8 are needed"),
)
FIXES = (
    Fix("Make 8 columns", (Edit(CAUSE, "x.view(3, 8)"),), "rows have 8 features", "passed"),
    Fix("Flatten", (Edit(CAUSE, "x.view(-1)"),), "there is one row"),
)
FINDING = Finding("matmul-shape-mismatch", "6 is not 8", CAUSE, fixes=FIXES, trail=STOPS)


@pytest.fixture
def project(write_project):
    return Project(write_project({"data.py": "rows = x.view(4, 6)\n"}))


def test_the_terminal_aligns_a_trail_and_leaves_out_its_middle(project):
    expected = """\
trail from the cause to the failure:
  data.py:1:8       x.view(4, 6)   (4, 6)
  models/net.py:7   block(h7)      (4, 6)
  models/net.py:8   block(h8)      (4, 6)
  ...               3 more places
  models/net.py:12  block(h12)     (4, 6)
  a.ipynb:cell 3:2  head(特征)     (4, 6), but 8 are needed
"""
    assert expected in terminal_text(Report((FINDING,)), project).plain


@pytest.mark.parametrize("write", [terminal_text, markdown_report, html_report])
def test_people_see_the_trail_and_which_fix_was_tried(write, project):
    text = str(write(Report((FINDING,)), project))
    assert "head(特征)" in text and text.index("with this edit") < text.index("Flatten")
    assert text.count("with this edit") == 1 and "passed" in text
    alone = replace(FINDING, trail=STOPS[:1])
    assert "the cause to the failure" not in str(write(Report((alone,)), project))


def test_every_outcome_has_words():
    assert all(map(wording.trial, get_args(Outcome)))


def test_tools_get_the_whole_trail():
    shown = finding_to_json(FINDING, "src/{}".format)
    place = {"path": "src/data.py", "line": 1, "column": 8, "end_line": 1, "end_column": 20}
    assert shown["trail"][0] == {**place, "expression": "x.view(4, 6)", "value": "(4, 6)"}
    assert (len(shown["trail"]), shown["trail"][-1]["cell"]) == (8, 3)
    assert [fix["outcome"] for fix in shown["fixes"]] == ["passed", None]

    report = Report((FINDING, replace(FINDING, trail=())))
    result, without = sarif_document(report, Registry({}), str)["runs"][0]["results"]
    first, *_, last = result["codeFlows"][0]["threadFlows"][0]["locations"]
    assert first["location"]["physicalLocation"] == result["locations"][0]["physicalLocation"]
    assert last["location"]["message"]["text"].startswith("cell 3, line 2: `head(特征)`")
    assert "codeFlows" not in without


def test_a_shared_trail_holds_no_secret(project):
    stops = (
        Stop(CAUSE, 'settings["api_key"]', "'hunter22'"),
        Stop(CAUSE, "load_the_private_weights(name, hf_" + "hunter22" * 4 + ")", "/home/hunter22"),
    )
    text = markdown_report(Report((replace(FINDING, trail=stops),)), project)
    assert "api_key" in text and "hunter22" not in text


def test_the_editor_links_the_trail_and_says_which_fix_was_tried(project):
    workspace = Workspace(Positions(), Options())
    tried = {FIXES[0].title: Tried("passed", is_stale=False)}
    mark = Mark("one", workspace.add(project.root), FINDING, tried=tried)
    mark.folder.contents["data.py"] = project.text("data.py")
    text = "\n".join(hover._fault(mark, workspace, is_brief=True))
    assert "data.py#L1) `x.view(4, 6)`: (4, 6)" in text and "3 more places" in text
    assert text.count("Replayed with this edit: passed") == 1
    assert [actions._title(fix, mark) for fix in FIXES] == [
        "Tried, passed: Make 8 columns (unsafe, assumes: rows have 8 features)",
        "Flatten (unsafe, assumes: there is one row)",
    ]

"""A line that has changed since the source last worked leads, if it is on the slice."""

import subprocess

import pytest
from tests.support.analysis import apply_fix, explain

TRAIN = """
    from model import build
    SIDE = 8  # side
    STEPS = 2
    images = torch.randn(4, 1, SIDE, SIDE)
    images = images.flatten(1)  # flattened
    for _ in range(STEPS):
        scores = build()(images)  # raises
"""
MODEL = """
    def build():
        return nn.Sequential(nn.Linear(64, 5), nn.ReLU())  # layer
"""


@pytest.fixture
def project(marked):
    project = marked(TRAIN, model=MODEL)
    commit(project.root)
    return project


def commit(root):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Work"]):
        subprocess.run(["git", *words], cwd=root, check=True)


def explained(project, programs):
    return explain(programs.run(project.root / "train.py").log, project.root)[0]


@pytest.mark.parametrize(
    ("old", "new", "path", "mark"),
    [
        ("SIDE = 8", "SIDE = 9", "train.py", "side"),
        ("Linear(64", "Linear(81", "model.py", "layer"),
        ("flatten(1)", "flatten(0, 2)", "train.py", "flattened"),
    ],
)
def test_the_changed_line_leads_and_can_be_undone(old, new, path, mark, project, programs):
    before = (project.root / path).read_text()
    project.edit(old, new, path)
    project.edit("STEPS = 2", "STEPS = 2\nprint(STEPS)")
    found = explained(project, programs)
    assert str(found.location) == project.line(mark)
    assert any("this line was" in evidence.message for evidence in found.evidence)
    apply_fix(next(fix for fix in found.fixes if fix.title.startswith("Undo")), project.root)
    assert (project.root / path).read_text().replace("print(STEPS)\n", "") == before


def test_a_deleted_statement_is_put_back(project, programs):
    project.edit("images = images.flatten(1)  # flattened\n", "")
    found = explained(project, programs)
    assert any("has been removed" in evidence.message for evidence in found.evidence)
    apply_fix(found.fixes[0], project.root)
    assert programs.run(project.root / "train.py").error is None


@pytest.mark.parametrize(
    ("old", "new"), [("STEPS = 2", "STEPS = 2; unused = 3"), ("randn(4,", "randn(6,")]
)
def test_a_change_that_is_not_to_blame_is_ignored(old, new, marked, programs):
    project = marked(TRAIN, model=MODEL.replace("64", "81"))
    without_history = explained(project, programs)
    commit(project.root)
    project.edit(old, new)
    found = explained(project, programs)
    assert str(found.location) == str(without_history.location)
    assert not [fix.title for fix in found.fixes if fix.title.startswith("Undo")]


def test_a_secret_that_was_taken_out_is_not_quoted_or_put_back(marked, programs):
    line = 'SIDE, api_key = 8, "sk-proj-Zq81mWk3Lp0Vx7Tn5Rb2Hc9Yd4Fg6Js"'
    project = marked(TRAIN.replace("SIDE = 8", line), model=MODEL)
    commit(project.root)
    project.edit(line, "SIDE, api_key = 9, None")
    found = explained(project, programs)
    assert str(found.location) == project.line("side")
    assert "sk-proj" not in repr(found)

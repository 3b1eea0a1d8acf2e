import pytest
from tests.support.analysis import apply_fix, check, places, project_at
from tests.support.samples import REPAIRED, RETAINING

from torchsleuth.engine.suppression import suppression_fix


def commented(source, comment):
    return f"{source.rstrip()}  {comment}\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (commented(RETAINING, "# torchsleuth: ignore[graph-retained]"), []),
        (commented(RETAINING, "# noqa # torchsleuth: ignore[graph-retained] on purpose"), []),
        (RETAINING + "# torchsleuth: ignore-file[graph-retained]\n", []),
        (RETAINING + 'NOTE = "# torchsleuth: ignore-file[graph-retained]"\n', ["graph-retained"]),
        (
            commented(RETAINING, "# torchsleuth: ignore[removed-api]"),
            ["graph-retained", "unused-suppression"],
        ),
        # Only a rehearsal can tell whether this one is needed.
        (commented(REPAIRED, "# torchsleuth: ignore[samples-mixed]"), []),
    ],
)
def test_a_comment_silences_only_the_rules_it_names(write_project, source, expected):
    assert [finding.rule for finding in check(write_project({"train.py": source}))] == expected


def test_the_suppression_fix_silences_its_finding(write_project):
    root = write_project({"train.py": commented(RETAINING, "# for the plot")})
    apply_fix(suppression_fix(check(root)[0], project_at(root)), root)
    assert places(check(root)) == []
    assert (
        "# for the plot  # torchsleuth: ignore[graph-retained]\n" in (root / "train.py").read_text()
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (commented(REPAIRED, "# torchsleuth: ignore[graph-retained]"), REPAIRED),
        (
            commented(REPAIRED, "# torchsleuth: ignore[removed-api] why"),
            commented(REPAIRED, "# why"),
        ),
        (
            commented(RETAINING, "# torchsleuth: ignore[removed-api, graph-retained]"),
            commented(RETAINING, "# torchsleuth: ignore[graph-retained]"),
        ),
    ],
)
def test_an_unused_suppression_can_be_removed(write_project, before, after):
    root = write_project({"train.py": before})
    (unused,) = check(root)
    apply_fix(unused.fixes[0], root)
    assert (root / "train.py").read_text() == after


def test_a_misspelled_rule_gets_a_suggestion(write_project):
    root = write_project({"train.py": commented(REPAIRED, "# torchsleuth: ignore[nan-los]")})
    assert check(root)[0].message.endswith("did you mean `nan-loss`?")

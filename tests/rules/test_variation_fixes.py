"""The fixes and messages of some cases in variations/, which their format cannot state."""

import pytest
from tests.rules.test_variations import CASES, own_findings
from tests.support.analysis import apply_fix, explain


@pytest.fixture
def checked(write_project):
    """Writes the case with this name, and gives its folder and its findings."""

    def run(name):
        (case,) = (case for case in CASES if case.name == name)
        root = write_project(case.files())
        return root, own_findings(case, root)

    return run


@pytest.mark.parametrize(
    "name",
    [
        "batches-are-stacked-on-another-axis",
        "stacked-batches-are-flattened",
        "windows-from-a-table-of-starts",
        "windows-with-a-stride-in-a-helper",
        "two-windows-past-the-end",
        "window-starts-past-the-end",
        "drawn-class-is-negative",
        "written-class-is-negative",
        "labels-start-past-the-head",
    ],
)
def test_no_fix_is_offered_where_it_would_be_a_guess(name, checked):
    _, (finding,) = checked(name)
    assert not finding.fixes


@pytest.mark.parametrize(
    ("name", "tempting"),
    [
        ("causal-mask-is-sized-by-the-batch", "[..., "),
        ("scores-pair-the-channels", "[..., "),
        ("states-are-flattened-by-a-layer", "[-1]"),
        ("states-of-two-directions-flattened", "[-1]"),
        ("outputs-of-every-step-flattened", "[-1]"),
    ],
)
def test_a_known_repair_is_withheld_where_it_would_be_wrong(name, tempting, checked):
    _, (finding,) = checked(name)
    assert not any(tempting in edit.text for fix in finding.fixes for edit in fix.edits)


@pytest.mark.parametrize(
    ("name", "repaired"),
    [
        ("batches-are-stacked", "torch.cat(outs)"),
        ("first-window-reaches-further", "return 87"),
        ("subclass-counts-too-many-windows", "(W):\n    def __len__(self): return len(self.s) - 7"),
        ("causal-mask-is-scaled", "(-1e9 * mask)[..., "),
        ("causal-mask-for-a-longer-block", "(self.mask == 0)[..., "),
        ("causal-mask-is-sized-by-the-batch", "T = x.size(1)"),
        ("helper-is-given-the-wrong-width", "block(8, 2)"),
        ("states-of-two-layers-flattened", "self.fc(h[-1])"),
        ("no-output-for-the-fake-class", "nn.Linear(3, N + 1)"),
    ],
)
def test_the_first_fix_writes(name, repaired, checked):
    root, (finding,) = checked(name)
    apply_fix(finding.fixes[0], root)
    assert repaired in (root / "train.py").read_text()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("two-windows-past-the-end", "`self.s[i + 12:i + 16]` then has size 0 rather than 4"),
        ("share-takes-every-sample", "is still 0, after a loader that has no samples"),
    ],
)
def test_the_message_says(name, words, checked):
    _, (finding,) = checked(name)
    assert words in finding.message


def test_check_does_not_blame_a_bystander(checked):
    assert checked("windows-are-clipped-at-the-start")[1] == []


def test_labels_from_json_are_shifted_once_they_are_a_tensor(checked, programs):
    root, _ = checked("labels-from-one-are-stored-as-bytes")
    fix = explain(programs.run(root / "train.py").log, root)[0].fixes[0]
    assert fix.title == "Shift the labels to start at 0"
    apply_fix(fix, root)
    assert programs.run(root / "train.py").error is None

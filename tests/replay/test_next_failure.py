"""Whether an edit worked when another failure follows, and which failure it is judged against."""

import pytest
from tests.replay.projects import TrainingProject

from torchsleuth.engine.batch import BatchEngine
from torchsleuth.findings import Finding, Location, Related
from torchsleuth.replay.result import ReplayResult
from torchsleuth.source.project import Project

# The label is out of range at step 5, and the last line has a fault of its own.
TWO_FAULTS = """
labels = torch.arange(32) % 3
labels[20] = 3
body, head = nn.Linear(4, 6), nn.Linear(6, 3)
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
for step in range(8):
    x, y = torch.randn(4, 4), labels[4 * step : 4 * step + 4]
    hidden = body(x)
    loss = F.cross_entropy(head(hidden), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    done = step
print(done, {}["name"])
"""
LOSS = "loss = F.cross_entropy(head(hidden), y)"
MENDED = ("labels[20] = 3", "labels[20] = 2")
WORKED = {
    "the right fix": ([MENDED], True),
    "a crash before the failing step": ([("labels[20] = 3", "labels = labels[:12]")], False),
    "the batch skipped on every step": ([(LOSS, f"if step: continue\n    {LOSS}")], False),
    "a crash on the line that it adds": ([MENDED, ("done = step", "done = 1 / (step - 7)")], False),
    "a name that it took away": ([MENDED, ("done = step", "last = step")], False),
}

TWO_LAYERS = """
body = nn.Linear(4, 6)
head = nn.Linear(7, 3)
for step in range(2):
    hidden = body(torch.randn(2, 4))
    head(hidden).sum().backward()
"""


def with_edits(training: TrainingProject, edits):
    text = (training.root / "train.py").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return {"train.py": text}


def test_an_edit_worked_only_if_it_got_past_and_did_not_cause_what_follows(project):
    training = project(TWO_FAULTS)
    training.record()
    results = {
        name: training.replay(replacements=with_edits(training, edits))
        for name, (edits, _) in WORKED.items()
    }
    assert {result.outcome for result in results.values()} == {"next-failure"}
    assert {name: r.edit_worked for name, r in results.items()} == {
        name: worked for name, (_, worked) in WORKED.items()
    }


def test_an_edit_that_moves_the_mismatch_to_the_next_layer_did_not_work(project):
    training = project(TWO_LAYERS.replace("(4, 6)", "(5, 7)").replace("body =", "WIDE = 9\nbody ="))
    training.record()
    texts = with_edits(training, [("Linear(5, 7)", "Linear(4, WIDE)")])
    result = training.replay(replacements=texts)
    report = BatchEngine().explain_replay(result, Project(training.root, buffers=texts))
    assert (report.replay.outcome, report.replay.edit_worked) == ("next-failure", False)


@pytest.mark.parametrize(
    ("rule", "message", "worked"),
    [
        ("unrecognized-error", "RuntimeError: Parent directory out does not exist.", True),
        ("unrecognized-error", "TypeError: Got unsupported ScalarType BFloat16", False),
        ("matmul-shape-mismatch", "`head` takes 7 features, but `hidden` has 9", False),
    ],
)
def test_an_edit_that_feeds_the_next_failure_is_doubted_if_values_are_at_fault(
    rule, message, worked
):
    edited = Location("train.py", 3, 8, 3, 12)
    result = ReplayResult("next-failure", "start", "cpu", "", edit_worked=True, edited=(edited,))
    feeds = Related(edited, "another suspect: it feeds the failure")
    cause = Finding(rule, message, Location("train.py", 9), certainty="unknown", related=(feeds,))
    assert result.in_view_of(cause).edit_worked == worked


def test_after_a_wrong_edit_a_fix_is_judged_against_the_failure_that_it_caused(project):
    training = project(TWO_LAYERS)
    training.record()
    undone = with_edits(training, [])
    training.edit("Linear(4, 6)", "Linear(5, 6)")
    # The recorded source is what runs, though it is no longer on disk.
    assert training.replay(replacements=undone).outcome == "reproduced"

    shown = training.replay()
    assert (shown.outcome, shown.edit_worked) == ("next-failure", False)
    against = {"recording": shown.recording, "earlier": shown.failures[0].incident}
    useless = with_edits(training, [("Linear(5, 6)", "Linear(8, 6)")])
    assert training.replay(replacements=useless, **against).outcome == "reproduced"
    result = training.replay(replacements=undone, **against)
    assert (result.outcome, result.edit_worked) == ("next-failure", True)


IN_A_WORKER = """
class Rows(Dataset):
    def __len__(self): return 8
    def __getitem__(self, index):
        value = float("x" if index == 2 else index)
        return torch.tensor([value])
model = nn.Linear(1, 1)
for x in DataLoader(Rows(), num_workers=1):
    model(x).sum().backward()
print({}["name"])
"""


def test_an_edit_that_swallows_the_error_in_a_worker_did_not_work(project):
    training = project(IN_A_WORKER)
    training.record()
    line = 'value = float("x" if index == 2 else index)'
    swallowing = f"try:\n            {line}\n        except ValueError:\n            value = 2.5"
    result = training.replay(replacements=with_edits(training, [(line, swallowing)]))
    assert (result.outcome, result.edit_worked) == ("next-failure", False), result.summary


def test_an_edit_that_changes_no_code_gets_no_credit_for_a_failure_that_stays_away(project):
    # Reading its own source stands in for a failure that comes and goes.
    training = project('size = open(__file__).read().count(chr(35))\n1 / size\n{}["name"]\n')
    training.record()
    result = training.replay(replacements=with_edits(training, [("1 / size", "# A.\n1 / size")]))
    assert (result.outcome, result.edit_worked) == ("next-failure", False), result.summary

"""Whether the data or the code is blamed, on what a replay measured."""

import pytest
from tests.replay.conftest import project
from tests.support.command import torchsleuth
from tests.support.surveying import as_csv, records

from torchsleuth.blame.data import with_samples
from torchsleuth.findings import Finding, Location
from torchsleuth.probe.data.checksums import checksum_of
from torchsleuth.replay.edits import encoded
from torchsleuth.replay.observations import BadSamples, Row
from torchsleuth.source.project import Project

__all__ = ["project"]

ROWS = """
    import csv
    rows = list(csv.DictReader(open("rows.csv")))
    x = torch.tensor([[float(row["a"]), float(row["b"])] for row in rows])
    y = torch.tensor([int(row["label"]) for row in rows])
    model = nn.Linear(2, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for inputs, labels in DataLoader(TensorDataset(x, y), batch_size=2):
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
"""
PAST_THE_END = """
    import csv
    rows = list(csv.DictReader(open("rows.csv")))
    class Pairs(Dataset):
        def __len__(self):
            return len(rows)
        def __getitem__(self, index):
            text = rows[index]["text"]
            return torch.ones(len(rows[index : index + 2])) * len(text)
    model = nn.Linear(2, 1)
    for pairs in DataLoader(Pairs(), batch_size=10):
        model(pairs).sum().backward()
"""
MASKS = """
    class Scans(Dataset):
        def __len__(self):
            return 8
        def __getitem__(self, index):
            stored = np.frombuffer(bytes.fromhex("00ff00ff"), np.uint8).reshape(2, 2).copy()
            return torch.ones(1, 2, 2), MASK
    width = 256
    model = nn.Sequential(nn.Conv2d(1, width, 1), nn.Conv2d(width, CLASSES, 1))
    for scans, masks in DataLoader(Scans(), batch_size=2):
        F.cross_entropy(model(scans), masks).backward()
"""
WINDOWS = """
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    data, block = torch.randint(50, (60,)), 16
    model = nn.Embedding(50, 50)
    for step in range(50):
        starts = DRAW
        x = torch.stack([data[i : i + block] for i in starts])
        y = torch.stack([data[i + 1 : i + block + 1] for i in starts])
        F.cross_entropy(model(x).flatten(0, 1), y.flatten()).backward()
"""


def replayed(training):
    done = torchsleuth(training.root, "replay", "--format", "json", "--", *training.command)
    return done.json["findings"][0]


def test_a_stray_row_is_the_place_and_the_model_is_not_widened(project):
    rows = records(30, at_20={"label": 3}, at_21={"label": 1})
    found = replayed(project(ROWS, rows_csv=as_csv(rows)))
    assert (found["path"], found["line"]) == ("rows.csv", 22)
    assert [fix["title"] for fix in found["fixes"]] == [
        "Mend the data: remove line 22 from rows.csv"
    ]
    assert "counting from" not in str(found)


def test_only_the_row_is_removed_where_its_value_marks_another_split(project):
    rows = records(36, at_20={"label": 9}, **{f"at_{n}": {"label": 9} for n in range(30, 36)})
    training = project(ROWS.replace('.csv")))', '.csv")))[:30]'), rows_csv=as_csv(rows))
    (fix,) = replayed(training)["fixes"]
    assert [edit["line"] for edit in fix["edits"]] == [22]


@pytest.mark.parametrize(
    ("text", "is_paired", "place", "fixes"),
    [("a,1\nb,7\n", False, 2, 1), ("a,1\nb,7\n", True, 2, 0), ("b,7\na,1\n", False, 9, 0)],
)
def test_a_row_that_is_paired_or_has_moved_is_not_removed(tmp_path, text, is_paired, place, fixes):
    (tmp_path / "rows.csv").write_text(text)
    row = Row("rows.csv", False, 1, 2, 2, "b, 7", True, checksum_of(["b,7"]), is_paired)
    data = BadSamples("range", bad=1, scanned=200, rows=(row,), candidates=1, is_in_row=True)
    finding = Finding("class-target-range", "label 7", Location("train.py", 9))
    found = with_samples(finding, data, Project(tmp_path), None)
    assert (found.location.line, len(found.fixes)) == (place, fixes)


def test_a_window_that_runs_past_the_end_is_not_the_fault_of_the_last_row(project):
    training = project(PAST_THE_END, rows_csv=as_csv(records(30)))
    found = replayed(training)
    assert found["path"] == "train.py"
    assert "rows.csv" in [place["path"] for place in found["related"]]
    assert "Mend the data" not in str(found)


def test_a_trial_keeps_the_byte_order_mark_of_the_data(tmp_path):
    (tmp_path / "rows.csv").write_text("a\n1\n7\n", encoding="utf-8-sig")
    assert encoded({"rows.csv": "a\n1\n"}, tmp_path) == {"rows.csv": b"\xef\xbb\xbfa\n1\n"}


def test_a_third_of_the_rows_are_the_fault_of_the_code(project):
    rows = [{**row, "label": row["label"] + 1} for row in records(30)]
    training = project(ROWS, rows_csv=as_csv(rows))
    found = replayed(training)
    assert (found["path"], found["line"]) == ("train.py", training.line("y = "))
    assert found["fixes"][0]["title"] == "Shift the labels to start at 0"
    assert found["evidence"][-1]["message"].endswith("so mend the code")
    assert "rows.csv" in [place["path"] for place in found["related"]]


def test_a_row_with_a_secret_is_not_quoted(project):
    rows = [{**row, "api_key": f"k9Xw2Lq7Zt{row['id']}"} for row in records(30, at_20={"label": 3})]
    training = project(ROWS, rows_csv=as_csv(rows))
    done = torchsleuth(training.root, "replay", "--", *training.command)
    assert "correct or remove rows.csv:22" in done.out
    assert "k9Xw2Lq7Zt" not in done.out + done.err
    assert "outputs" not in done.out


@pytest.mark.parametrize(
    ("mask", "classes"),
    [("torch.tensor(stored, dtype=torch.long)", "2"), ("stored.astype(np.int64)", "3")],
)
def test_a_black_and_white_mask_is_mapped(project, mask, classes):
    training = project(MASKS.replace("MASK", mask).replace("CLASSES", classes))
    found = replayed(training)
    assert (found["rule"], found["line"]) == ("class-target-range", training.line(mask))
    assert [fix["title"] for fix in found["fixes"]] == ["Map the mask to 0 and 1"]


@pytest.mark.parametrize(
    ("draw", "bound"),
    [
        ("torch.randint(len(data), (4,))", "len(data) - block"),
        ("[random.randint(0, len(data) - 1) for _ in range(4)]", "len(data) - block - 1"),
        ("np.random.randint(0, len(data) - block + 1, size=4).tolist()", "len(data) - block"),
    ],
)
def test_windows_that_start_too_late_are_the_fault_of_the_draw(project, draw, bound):
    training = project(WINDOWS.replace("DRAW", draw))
    found = replayed(training)
    assert found["line"] == training.line("starts = ")
    assert [edit["text"] for edit in found["fixes"][0]["edits"]] == [bound]

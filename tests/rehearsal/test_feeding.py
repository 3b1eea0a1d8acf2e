"""Routes to faults in labels, batches and loaded weights, and healthy programs that look alike."""

import sys
from pathlib import Path

import pytest
from tests.support.analysis import check, places
from tests.support.rehearsing import loud, rehearse

PRELUDE, *SECTIONS = Path(__file__).with_name("feeding.txt").read_text().split("\n=== ")
RULES = ("labels-shifted-twice", "labels-all-ignored", "duplicate-data", "weights-not-loaded")


def case(section):
    heading, _, body = section.partition("\n")
    name, rule, *flags = heading.split()
    marks = [] if "ci" in flags else [pytest.mark.stacks]
    return pytest.param(rule, flags, f"{PRELUDE}\n{body}", id=name, marks=marks)


@pytest.mark.parametrize(("rule", "flags", "source"), list(map(case, SECTIONS)))
def test_the_fault_is_found_on_its_line(rule, flags, source, write_project, warm):
    root = write_project({"train.py": source})
    python = sys.executable if "ranks" in flags else warm(sys.executable)
    report = rehearse(root, (python, "train.py"), tries="fix" in flags)
    found = [f for f in loud(report) if f.rule in (*RULES, "nan-loss") or f.incident]
    text = (root / "train.py").read_text()
    lines = [number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# <-")]
    said = [(f.location.line, f.message) for f in report.findings if f.location]
    assert [f.rule for f in found] == ([] if rule == "healthy" else [rule]), said
    assert all(f.location.line in lines for f in found), (said, lines)
    if "fix" in flags:
        assert [fix.outcome for fix in found[0].fixes] == ["passed"]
    if rule == "healthy":
        assert report.rehearsal.run.outcome == "completed"
        assert places(f for f in check(root) if f.rule in RULES) == []


SAVING = """
import torch
from torch import nn

model = {model}
torch.save({{"epoch": 3, "weights": model.state_dict()}}, "base.pt")
"""
LOADING = """
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 2))
saved = torch.load("base.pt")
{change}
model.load_state_dict({given}, strict=False)
print(f"epoch {{saved['epoch']}}")
"""
PLAIN = "nn.Sequential(nn.Linear(4, 2))"
STRIP = 'nn.modules.utils.consume_prefix_in_state_dict_if_present(saved["weights"], "module.")'


@pytest.mark.parametrize(
    ("model", "change", "given", "said"),
    [
        (f"nn.DataParallel({PLAIN})", "", 'saved["weights"]', "start with `module.`"),
        (PLAIN, "", "saved", "under `weights`"),
        (PLAIN, "", 'saved["weights"]', None),
        (f"nn.DataParallel({PLAIN})", STRIP, 'saved["weights"]', None),
    ],
)
def test_check_reads_how_another_script_saves_it(model, change, given, said, write_project):
    files = {
        "pretrain.py": SAVING.format(model=model),
        "train.py": LOADING.format(change=change, given=given),
    }
    found = [f.message for f in check(write_project(files)) if f.rule == "weights-not-loaded"]
    assert [said in message for message in found] == ([True] if said else [])

"""Fixes that must change several places together, and those that must never be offered."""

import pytest
from tests.support.analysis import apply_fix, check, explain, places

from torchsleuth.source.versions import Versions

DIALOGUE = {
    "data.py": """
        import torch
        from torch.nn.utils.rnn import pad_sequence


        class Turns(torch.utils.data.Dataset):
            def __init__(self, turns, with_reply=True):
                self.turns, self.with_reply = turns, with_reply

            def __getitem__(self, index):
                history, reply = self.turns[index][:-1], self.turns[index][-1]
                labels = [-1] * (len(history) + 1)
                if self.with_reply:
                    labels = [-1] * len(history[:-1]) + [-1, reply]
                return torch.tensor([*history, reply]), torch.tensor(labels)


        def collate(rows):
            ids = pad_sequence([row[0] for row in rows], batch_first=True)
            return ids, pad_sequence([row[1] for row in rows], True, padding_value=-1)
    """,
    "train.py": """
        import json

        import torch
        from transformers import GPT2LMHeadModel

        from data import Turns, collate

        model = GPT2LMHeadModel.from_pretrained("checkpoint")
        metric = torch.nn.CrossEntropyLoss(ignore_index=-1)
        turns = Turns(json.load(open("turns")))
        for ids, labels in torch.utils.data.DataLoader(turns, 4, collate_fn=collate):
            count = labels.ne(-1).sum(-1)
            loss, *_ = model(ids, labels=labels)
    """,
    "requirements.txt": "transformers==2.1.1\n",
}

SAMPLING = """
    import json
    import traceback

    import numpy as np
    import torch

    model = torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


    def contrast(rows):
        count = rows.size(0)
        others = (np.arange(count) + 1 + np.random.randint(0, count - 1)) % count
        return (rows * rows[others]).sum()


    total, seen = 0.0, 0
    for size in json.loads("{sizes}"):
        optimizer.zero_grad()
        try:
            loss = contrast(model(torch.randn(size, 3)))
            loss.backward()
            total, seen = total + loss.item(), seen + 1
        except {caught}:
            traceback.print_exc()
            print("dropped a batch")
            {then}
        optimizer.step()
    print(total / seen)
"""


def sampling(write_project, sizes=(1, 1, 1), caught="Exception", then="pass"):
    return write_project({"train.py": SAMPLING.format(sizes=[*sizes], caught=caught, then=then)})


def by_rule(findings):
    return {finding.rule: finding for finding in findings}


def test_padding_changes_at_every_linked_site_and_slices_stay(write_project):
    root = write_project(DIALOGUE)
    finding = by_rule(check(root))["ignore-index-mismatch"]
    assert "requirements.txt:1 pins `transformers==2.1.1`" in finding.evidence[0].message
    apply_fix(finding.fixes[0], root)
    data, train = (root / "data.py").read_text(), (root / "train.py").read_text()
    assert "[:-1], self.turns[index][-1]" in data
    assert "labels = [-100] * (len(history) + 1)" in data
    assert "labels = [-100] * len(history[:-1]) + [-100, reply]" in data
    assert "padding_value=-100" in data
    assert "ignore_index=-100" in train
    assert "labels.ne(-100).sum(-1)" in train


def test_the_pinned_release_is_believed_when_no_other_is_installed(write_project, monkeypatch):
    monkeypatch.setattr(Versions, "installed", lambda versions, name: None)
    assert places(check(write_project(DIALOGUE))) == []


def test_errors_on_every_step_get_no_guard_and_their_fallout_no_fix(write_project, programs):
    root = sampling(write_project)
    found = by_rule(explain(programs.run(root / "train.py").log, root))
    assert found["empty-random-range"].fixes == ()
    assert found["swallowed-step-error"].severity == "error"
    division = found["empty-statistic-division"]
    assert (division.role, division.fixes) == ("fallout", ())


def test_a_rare_single_row_gets_a_guard_and_never_a_wider_range(write_project, programs):
    root = sampling(write_project, sizes=(4, 4, 1), caught="KeyError")
    (fix,) = explain(programs.run(root / "train.py").log, root)[0].fixes
    apply_fix(fix, root)
    assert "randint(0, count - 1)" in (root / "train.py").read_text()
    assert programs.run(root / "train.py").error is None


@pytest.mark.parametrize(("then", "severity"), [("pass", "warning"), ("continue", "hint")])
def test_a_printed_error_is_a_warning_only_if_the_optimizer_steps_on_it(
    write_project, then, severity
):
    found = by_rule(check(sampling(write_project, then=then)))
    assert found["swallowed-step-error"].severity == severity


def test_an_assert_without_its_kernel_points_at_the_candidate_and_is_not_sure(write_project):
    source = """
        import torch

        scores = torch.nn.Linear(3, 1)(torch.randn(4, 3)).sigmoid()
        loss = torch.nn.BCELoss()(scores, torch.ones(4, 1))
        loss.backward()
    """
    log = (
        "Traceback (most recent call last):\n"
        '  File "train.py", line 5, in <module>\n'
        "    loss.backward()\n"
        "RuntimeError: CUDA error: device-side assert triggered\n"
    )
    (finding,) = explain(log, write_project({"train.py": source}))
    assert (*places([finding]), finding.certainty) == ("device-side-assert train.py:4", "unknown")
    unsquashed = write_project({"train.py": source.replace(".sigmoid()", "")})
    (finding,) = explain(log, unsquashed)
    assert places([finding]) == ["bce-input-range train.py:3"]
    assert [stop.location.line for stop in finding.trail] == [3, 4]

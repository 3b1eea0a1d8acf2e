"""An out-of-memory error from a GPU, replayed without one."""

import json
import subprocess
import sys

import pytest
from tests.rehearsal.test_memory import PAIRS
from tests.support.analysis import explain, project_at

from torchsleuth.engine.engine import Engine
from torchsleuth.logs import Incident
from torchsleuth.rehearsal.recounting import card_in, replay_or_count
from torchsleuth.replay.request import ReplayRequest

OLD = "CUDA out of memory. Tried to allocate 4.00 MiB (GPU 0; {} total capacity; 4.10 MiB already)"
NEW = "CUDA out of memory. Tried to allocate 4.00 MiB. GPU 0 has a total capacity of {} of which"


def logged(message):
    return Incident("key", "torch.OutOfMemoryError", message)


def test_the_card_is_read_from_either_wording():
    messages = (OLD.format("15.75 GiB"), NEW.format("6.00 MiB"), "CUDA error: out of memory")
    assert [card_in(logged(text)) for text in messages] == [63 * 2**28, 6 * 2**20, None]


@pytest.mark.parametrize(
    ("card", "outcome", "line"),
    [
        ("6.00 MiB", "reproduced", 11),
        pytest.param("16.00 GiB", "hidden", None, marks=pytest.mark.stacks),
    ],
)
def test_a_logged_error_is_counted_against_its_card(project, card, outcome, line):
    program = project(PAIRS)
    request = ReplayRequest(
        program.root, command=program.command, device="cpu", earlier=logged(NEW.format(card))
    )
    result = replay_or_count(request)
    [finding] = Engine().explain_replay(result, project_at(program.root)).findings
    assert (result.outcome, finding.rule) == (outcome, "cuda-out-of-memory")
    assert (finding.location and finding.location.line) == line


@pytest.mark.stacks
def test_a_recorded_error_gets_a_tried_fix(real_project, monkeypatch):
    monkeypatch.setenv("TORCHSLEUTH_TRIAL_SECONDS", "60")
    failing = f"if not torch.cuda.is_available(): raise RuntimeError({NEW.format('6.00 MiB')!r})"
    program = real_project(PAIRS.replace("    model = ", f"    {failing}\n    model = ", 1))
    assert program.record().returncode
    words = [sys.executable, "-m", "torchsleuth", "replay", "--format", "json"]
    report = json.loads(subprocess.run(words, cwd=program.root, capture_output=True).stdout)
    assert report["replay"]["outcome"] == "reproduced"
    assert "torch.cdist" in json.dumps(report["findings"][0]["fixes"][0])
    assert report["findings"][0]["fixes"][0]["outcome"] == "passed"


def test_a_refused_tensor_is_named_with_its_shape_and_its_size(write_project):
    program = "import torch\nBATCH, SEQ = 2, 400_000\nq = torch.randn(BATCH, SEQ, 4)\nq @ q.mT\n"
    root = write_project({"train.py": program})
    log = (
        'Traceback (most recent call last):\n  File "train.py", line 4, in <module>\n    q @ q.mT\n'
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate "
        "1280000000000 bytes.\n"
    )
    [finding] = explain(log, root)
    assert "(2, 400000, 400000), where `SEQ` is 400,000" in finding.message
    assert finding.related[0].location.line == 2

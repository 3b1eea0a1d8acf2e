"""The probe's files become dataclasses: whole, or with one clear error."""

import json
import math
import subprocess
import sys
from hashlib import sha256

import pytest
from tests.replay.projects import rewrite

from torchsleuth import __version__
from torchsleuth.findings import InputError
from torchsleuth.replay import rungs
from torchsleuth.replay.measurements import ReplayFacts
from torchsleuth.replay.records import read_attempt
from torchsleuth.replay.targets import target_of

# As the first release of format 1 wrote them, when a replay's failure became a recording.
FIRST_FACTS = {
    "steps_executed": 3,
    "stopped": True,
    "same_input": False,
    "whole_pass": False,
    "has_loaders": True,
    "longest_passes": {"train.py::step:1": 3},
    "last_turn": None,
    "watched_share": [4, 5],
    "bad_losses_skipped": 0,
    "backward_passes": 3,
    "has_gradients": True,
    "has_nan_weights": False,
    "values": None,
    "watched_rows": 8,
    "cuda_requested": True,
    "unprotected": [],
}


@pytest.fixture
def report(store):
    return store.folder / "format-1/process-1.json"


def test_the_measurements_of_the_first_release_are_read(store, report):
    rewrite(report, replay=FIRST_FACTS)
    assert store.get("format-1").run.main.replay == ReplayFacts(
        steps_executed=3,
        stopped=True,
        has_loaders=True,
        watched_share=(4, 5),
        watched_rows=8,
        cuda_requested=True,
    )


def test_fields_that_a_later_release_adds_are_ignored(store, report):
    before, document = store.get("format-1"), json.loads(report.read_text())
    (failure,) = document["failures"]
    for part in (document, failure, failure["frames"][0], document["files"]["train.py"]):
        part["added"] = [{"later": 1}]
    report.write_text(json.dumps(document))
    rewrite(report.with_name("recording.json"), added=1)
    assert store.get("format-1") == before


@pytest.mark.parametrize(
    "wrong",
    [
        {"same_input": "no"},
        {"learning": {"has_moved": 0}},
        {"passes": {"train.py::step:1": []}},
        {"watched_share": [1]},
        {"unprotected": "files"},
    ],
)
def test_a_malformed_measurement_prevents_a_verdict_but_spoils_no_recording(store, report, wrong):
    rewrite(report, replay={"had_gpu": True, **wrong})
    with pytest.raises(InputError, match="damaged, so there is no verdict"):
        read_attempt(report.parent)
    assert store.get("format-1").run.main.replay == ReplayFacts(had_gpu=True)


def test_losses_that_are_not_finite_are_read(store, report):
    rewrite(report, losses=[[0, 1], [1, "-inf"], [2, "nan"]])
    *others, (_, last) = store.get("format-1").run.main.losses
    assert others == [(0, 1.0), (1, -math.inf)] and math.isnan(last)


def test_a_newer_observation_is_refused_only_when_it_is_needed(store, report):
    (failure,) = json.loads(report.read_text())["failures"]
    rewrite(report, failures=[{**failure, "observation": {"version": 2}}])
    cause = store.get("format-1").run.cause
    with pytest.raises(InputError, match="another version"):
        _ = cause.observation


def test_a_check_does_not_import_cattrs(write_project):
    root = write_project({"train.py": "import torch\nx = torch.ones(3)\n"})
    code = "from torchsleuth.cli.main import main; main()"
    words = [sys.executable, "-X", "importtime", "-c", code, "check"]
    done = subprocess.run(words, cwd=root, capture_output=True, text=True, check=True)
    assert "torchsleuth.engine" in done.stderr and "cattrs" not in done.stderr


def test_a_rung_that_lacks_a_measurement_is_not_recalled(store):
    recording = store.get("format-1")
    cause = recording.run.cause
    rung = rungs.Rung("start", {}, cause.incident, target_of(cause, recording.run))
    rungs.remember(recording, "cpu", rung)
    assert rungs.recall(recording, "cpu") == rung

    # The first release had the same version number, and did not measure learning.
    file = recording.folder / "rung-cpu.json"
    older = json.loads(file.read_text())["rung"]
    del older["target"]["learning"]
    rewrite(file, rung=older, seal=sha256(json.dumps([__version__, older]).encode()).hexdigest())
    assert rungs.recall(recording, "cpu") is None

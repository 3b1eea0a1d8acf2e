"""Blame on what a replay measured, where the source shows nothing, with edits that really run."""

import subprocess
import sys

import pytest
from tests.support.analysis import explain
from tests.support.command import torchsleuth

from torchsleuth.blame import procedure
from torchsleuth.provenance.graph import Moment
from torchsleuth.provenance.inferred import inferred
from torchsleuth.provenance.measured import measured
from torchsleuth.replay.trials import BUDGET_VARIABLE

MODEL = """
    class Mixer(nn.Module):
        def __init__(self, width, length):
            super().__init__()
            self.across = nn.Linear(length, length)
            self.head = nn.Linear(width, 2)

        def forward(self, x):
            x = self.across(x.transpose(1, 2))
            pooled = x.mean(dim=1)  # cause
            return self.head(pooled.relu())  # raises
"""
TRAIN = """
    from model import Mixer
    width, length = eval("6, 9")
    model = Mixer(width, length)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        loss = F.cross_entropy(model(torch.randn(4, length, width)), torch.tensor([0, 1, 0, 1]))
        loss.backward()
        optimizer.step()
"""


def test_a_replay_tries_edits_and_offers_the_one_that_passed(marked, monkeypatch):
    monkeypatch.setenv(BUDGET_VARIABLE, "600")
    project = marked(TRAIN, model=MODEL)
    before = {file: file.read_bytes() for file in project.root.glob("*.py")}
    done = torchsleuth(project.root, "replay", "--format", "json", "--", sys.executable, "train.py")
    (found,) = done.json["findings"]
    assert {file: file.read_bytes() for file in project.root.glob("*.py")} == before
    assert f"{found['path']}:{found['line']}" == project.line("cause")
    assert [stop["value"] for stop in found["trail"]] == ["(4, 9)", "(4, 9) with (2, 6)"]
    fix = found["fixes"][0]
    assert (fix["outcome"], [edit["text"] for edit in fix["edits"]]) == ("passed", ["2"])
    project.edit("dim=1", "dim=2", "model.py")
    subprocess.run([sys.executable, "train.py"], cwd=project.root, check=True)


@pytest.fixture
def graph(any_prober):
    failed = any_prober.run("""
        class Head(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.doubled = 2 * width
                self.layer = nn.Linear(self.doubled, 3)  # built

            def forward(self, x):
                rows = len(x)
                return self.layer(x.view(rows, -1))  # raises

        head = Head(4)
        head(torch.randn(5, 2, 4))
        head(torch.randn(5, 3, 4))  # called
    """)
    observation = failed.observation
    return failed, measured(observation, inferred(observation.stack, []))


def test_the_probe_gives_the_layer_the_twin_and_the_sizes_in_scope(graph):
    failed, graph = graph
    crash, twin = graph.crash, graph.twin
    assert (crash.place.line, crash.callers[0].line) == tuple(
        map(failed.line, ("raises", "called"))
    )
    assert crash.building.place.line == failed.line("built")
    assert twin.building is crash.building
    assert [node.inputs[0].form.shape for node in (crash, twin)] == [(5, 12), (5, 8)]

    def sizes_on(mark):
        line = failed.line(mark)
        function = type(crash.place)("train.py", line - 2, 1, line, 1)
        return graph.sizes_at(Moment(function, line, (), crash))

    assert {"rows": 5, "x.shape": (5, 3, 4), "self.doubled": 8}.items() <= sizes_on(
        "raises"
    ).items()
    assert sizes_on("built")["width"] == 4


def test_looking_at_a_frame_keeps_nothing_alive_and_no_data(any_prober):
    failed = any_prober.run("""
        import weakref

        def main():
            quota = dict(zip(["SOMEONE".lower(), "width"], [5, 7]))
            db_password, card, rows = 4711, 123456789, quota["width"]
            teacher = nn.Linear(2, 2)
            watched, x = weakref.ref(teacher), torch.ones(rows)
            del teacher
            assert watched() is None
            x.view(2, 2)

        main()
    """)
    assert failed.error.startswith("RuntimeError")
    sizes = failed.observation.frames[0].sizes
    assert sizes == {"quota['width']": 7, "len(quota)": 2, "rows": 7, "x.shape": (7,)}


def test_the_programs_own_check_is_never_loosened(marked, programs, monkeypatch):
    seen = []
    monkeypatch.setattr(procedure, "presented", lambda f, cut, found, *_: seen.extend(found) or f)
    project = marked("""
        classes = 5
        labels = torch.tensor([i % classes + 1 for i in range(9)])  # cause
        if labels.max() >= classes:  # check
            raise ValueError("a label is too large")
    """)
    explain(programs.run(project.root / "train.py").log, project.root)
    edited = {str(guess.place) for suspect in seen for guess in suspect.guesses if guess.edits}
    assert seen and project.line("check") not in edited

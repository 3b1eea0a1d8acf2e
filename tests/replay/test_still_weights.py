"""The one line about weights that never change, from `run` and beside a replay's verdict."""

import pytest
from tests.rehearsal.weight_programs import BUILT, HEALTHY, STEP, program

STALE = f"{BUILT}\nmodel.head = nn.Linear(8, 1)"
LATER = pytest.mark.stacks


def longer(source):
    return source.replace("count=12", "count=20")


def remarks(run):
    return [line for line in run.stderr.splitlines() if line.startswith("torchsleuth: ")]


def test_a_stale_optimizer_is_remarked_on_until_it_is_mended(project):
    stale = project(longer(program(STALE)))
    run = stale.record()
    [line] = remarks(run)
    assert run.returncode == 0
    assert "`model.head` never changed in 1" in line
    assert (
        sum(
            "`model.head` never changed" in note
            for note in stale.replay(command=stale.command).notes
        )
        == 1
    )
    stale.edit(STALE, f"{STALE}\n{BUILT}")
    assert not any("never changed" in note for note in stale.replay(command=stale.command).notes)


@LATER
@pytest.mark.parametrize(
    ("source", "words"),
    [
        (program(f"{BUILT}\nmodel = Net()"), "no longer in the model"),
        (program(step="loss.backward()"), "no update reached them"),
        (program(BUILT.replace("0.01", "0.0")), "the learning rate is 0"),
    ],
    ids=["rebuilt", "no-step", "no-rate"],
)
def test_the_line_says_why(source, words, project):
    [line] = remarks(project(longer(source)).record())
    assert words in line


QUIET = {
    # The long accumulation never gets to an update, so the line would be true.
    **{name: source for name, source in HEALTHY.items() if name != "long-accumulation"},
    "one-update-at-the-end": program(step="loss.backward()") + "optimizer.step()\n",
    "put-back": program(
        f"{BUILT}\nfirst = copy.deepcopy(model.state_dict())",
        step=f"{STEP}\nmodel.load_state_dict(first)",
    ),
}


@LATER
@pytest.mark.parametrize("source", QUIET.values(), ids=QUIET)
def test_a_healthy_run_gets_no_remark(source, project):
    run = project(longer(source)).record()
    assert (run.returncode, remarks(run)) == (0, [])

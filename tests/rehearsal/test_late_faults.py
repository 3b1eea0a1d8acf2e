"""Faults that only a late turn brings out, and healthy runs that shortening could break."""

import pytest
from tests.rehearsal.long_programs import program
from tests.support.rehearsing import loud, rehearse

pytestmark = pytest.mark.stacks

# How each epoch sets `width`. Only 4 fits.
STAGES = {
    "get": "width = PLAN.get(epoch, width)",
    "in": "if epoch in PLAN: width = PLAN[epoch]",
    "keys from JSON": "width = NAMED.get(str(epoch), width)",
    "division": "width = WIDTHS[epoch // 20]",
    "bisect": "width = WIDTHS[bisect.bisect(STARTS, epoch)]",
    "latest start": "width = PLAN[max(start for start in PLAN if start <= epoch)]",
    "a list by epoch": "width = BY_EPOCH[epoch]",
    "a window": "width = 5 if 60 <= epoch < 70 else 4",
    "a loop over stages": "for start, size in PLAN.items():\n"
    "        if epoch == start: width = size",
    "doubling": "if epoch % 15 == 14: size *= 2\n    width = 4 + size // 32",
    "a method that grows": "if epoch and epoch % 10 == 0: plan.grow()\n"
    "    width = 4 + plan.size // 60",
}
STAGED = """
import bisect
PLAN = {{0: 4, 20: 4, 40: 4, 60: 5, 80: 4}}
NAMED = {{str(start): width for start, width in PLAN.items()}}
STARTS, WIDTHS, BY_EPOCH = [20, 40, 60, 80], [4, 4, 4, 5, 4], [4] * 60 + [5] * 20 + [4] * 20
class Plan:
    size = 0
    def grow(self):
        self.size = min(self.size + 8, 512)
plan, width, size = Plan(), 4, 1
for epoch in range(100):
    {}
    for _ in range(30_000):
        learn(torch.randn(4, width), torch.tensor([0, 1, 0, 1]))
"""

RUN = """
import json, os
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
EPOCHS, batches, valid = 300, loader(400_002), loader(20_002)
history, best, stale = [], float("inf"), 0
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ((torch.ones(4) * (n % 7), n % 2) for n in range(8_001))
class Sized(Stream):
    def __len__(self):
        return 8_001
{before}
for epoch in range(EPOCHS):
    model.train()
    for x, y in batches:
        loss = learn(x.cuda(), y.cuda())
    if epoch % 50 == 49:
        model.eval()
        scores, labels = [], []
        with torch.no_grad():
            for i, (x, y) in enumerate(valid):
                out = model(x.cuda())
                scores.append(out.cpu())
                labels.append(y)
                {batch}
        scores, labels = torch.cat(scores), torch.cat(labels)
        error = F.cross_entropy(scores, labels).item()
        if error < best:
            best = error
            torch.save({{"model": model.state_dict()}}, "best.pt")
        {phase}
    history.append(loss)
{after}
saw("end")
"""


def run(before="", batch="", phase="", after=""):
    return program(RUN.format(before=before, batch=batch, phase=phase, after=after))


CRASHES = {
    "a batch of one": (run("batches = loader(400_001)"), "ValueError"),
    "a stream's batch of one": (run("batches = DataLoader(Stream(), 4)"), "ValueError"),
    "a sized stream's batch of one": (run("batches = DataLoader(Sized(), 4)"), "ValueError"),
    "validation's last batch": (run(batch="out.view(4, 2)"), "RuntimeError"),
    "numpy of cuda": (run(phase="out.numpy()"), "TypeError"),
    "numpy with gradients": (run(phase="model(x.cuda()).cpu().numpy()"), "RuntimeError"),
    "labels left on the cpu": (run(batch="out.argmax(1) == y"), "RuntimeError"),
    "a missing folder": (run(phase="torch.save({}, f'runs/{epoch}.pt')"), "RuntimeError"),
    "a missing folder for a log": (
        run(phase="open(f'logs/{epoch}.txt', 'w')"),
        "FileNotFoundError",
    ),
    "a lambda in a checkpoint": (run(phase="torch.save(lambda: 1, 'a.pt')"), "PicklingError"),
    "a wrong key": (run(after="torch.load('best.pt')['state_dict']"), "KeyError"),
    "a whole checkpoint": (
        run(after="model.load_state_dict(torch.load('best.pt'))"),
        "RuntimeError",
    ),
    "a misspelt name": (run(after="print(best_error)"), "NameError"),
    "a bad format": (run(after="print(f'{best:d}')"), "ValueError"),
    "a tensor in JSON": (run(after="json.dumps({'best': scores.mean()})"), "TypeError"),
    "a later loader": (
        run(after="[model(x.cuda()).view(4, 2) for x, _ in loader(9_001)]"),
        "RuntimeError",
    ),
}
HEALTHY = {
    "history, the best model and metrics": run(
        "guesses = np.empty((20_002, 2))",
        "guesses[4 * i : 4 * i + len(x)] = out.cpu().numpy()",
        "assert len(labels) == len(valid.dataset)",
        "model.load_state_dict(torch.load('best.pt')['model'])\n"
        "np.stack([np.arange(EPOCHS), history])\n"
        "np.bincount(2 * labels.numpy() + scores.argmax(1).numpy(), minlength=4).reshape(2, 2)",
    ),
    "a history of validations": run(
        "errors = []",
        phase="errors.append(error)",
        after="np.stack([np.arange(49, EPOCHS, 50), errors])",
    ),
    "a history by step, across epochs": program("""
        step, errors, batches = 0, [], loader(40_012)
        for epoch in range(60):
            for x, y in batches:
                loss = learn(x, y)
                step += 1
                if step % 3_000 == 0:
                    errors.append(loss)
        np.arange(3_000, step + 1, 3_000) + np.array(errors)
        saw("end")
    """),
    "a history from step 0, and the last": program("""
        log, step = {"errors": []}, 0
        while step < 100_000:
            if step % 700 == 0 or step == 99_999:
                log["errors"].append(learn())
            learn()
            step += 1
        np.array([*range(0, 100_000, 700), 99_999]) + np.array(log["errors"])
        saw("end")
    """),
    "a history by batch": program("""
        errors = []
        for epoch in range(60):
            for i, (x, y) in enumerate(loader(40_012)):
                loss = learn(x, y)
                if i % 300 == 0:
                    errors.append(loss)
        np.arange(60 * 34) + np.array(errors)
        saw("end")
    """),
    "a cursor into predictions": run(
        "guesses = torch.zeros(20_002, 2)",
        "at = 0 if i == 0 else at; guesses[at : at + len(x)] = out.cpu(); at += len(x)",
        "assert at == len(guesses)",
    ),
    "a rare class": run(
        phase="labels[:] = 0\n        if len(set(labels.tolist())) < 2 and len(labels) < 20_002:"
        " raise ValueError('Only one class present in y_true')"
    ),
    "a stream without its short batch": run("batches = DataLoader(Sized(), 4, drop_last=True)"),
}

LATE = """
model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2))
{before}
optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.01)
for step in range(1, 100_001):
    learn()
    if step == 40_000:
        {phase}
"""
SCORE = """
def score():
    {}
    {}
    with torch.no_grad():
        print(model(torch.ones(4, 4)).sum().item())
    model.train(was_training)
"""
ASK, SWITCH = "was_training = model.training", "model.eval()"
SILENT = {
    "a mode read too late": (SCORE.format(SWITCH, ASK), "score()", ["eval-never-undone"]),
    "a mode restored": (SCORE.format(ASK, SWITCH), "score()", []),
    "thawed outside the optimizer": (
        "model[0].requires_grad_(False)",
        "model.requires_grad_(True)",
        ["parameter-not-updated"],
    ),
}


def rehearsed(written):
    return rehearse(written.root, written.command)


@pytest.mark.parametrize("name", STAGES)
def test_each_stage_of_a_plan_is_reached(project, name):
    result = rehearsed(project(program(STAGED.format(STAGES[name])))).rehearsal
    assert [f.incident.exception for f in result.run.failures] == ["RuntimeError"], result.answers[
        0
    ]


@pytest.mark.parametrize("name", CRASHES)
def test_a_late_crash_is_not_put_down_to_the_shortening(project, name):
    text, exception = CRASHES[name]
    result = rehearsed(project(text)).rehearsal
    seen = [failure.incident.exception.rpartition(".")[2] for failure in result.run.failures]
    assert seen == [exception], result.answers[0]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_survives_the_shortening(project, name):
    report = rehearsed(project(HEALTHY[name]))
    assert not loud(report), report.rehearsal.run.output
    assert "saw end" in report.rehearsal.run.output


@pytest.mark.parametrize("name", SILENT)
def test_what_a_late_branch_changes_is_measured(project, name):
    before, phase, rules = SILENT[name]
    report = rehearsed(project(program(LATE.format(before=before, phase=phase))))
    assert [finding.rule for finding in loud(report)] == rules

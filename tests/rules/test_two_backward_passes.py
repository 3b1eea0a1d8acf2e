"""Half-detached states and steps between two backward passes, under both rules that meet them.

With `retain_graph=True`, the fault of `backward-twice` becomes one of `inplace-autograd`. A fix is
right only if the program then ends with the very weights of one that was written correctly.
"""

import re
from textwrap import dedent, indent
from typing import NamedTuple

import pytest
from tests.support.analysis import apply_fix, check, explain, project_at
from tests.support.probe_fixtures import prober  # noqa: F401
from tests.support.probing import PREAMBLE

from torchsleuth import logs
from torchsleuth.engine.engine import Engine
from torchsleuth.replay.result import ReplayedFailure, ReplayResult

RULES = {"backward-twice": "", "inplace-autograd": "retain_graph=True"}
RECURRENT = """
torch.manual_seed(0)
{setup}
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for chunk in torch.randn(4, 5, 2, 4):
{before}
    loss = output.pow(2).mean()
    optimizer.zero_grad()
    loss.backward(KEEP)
    optimizer.step()
{after}
print([weight.sum().item() for weight in model.parameters()])
"""
LSTM = "model = nn.LSTM(4, 8)\nh, c = torch.zeros(1, 2, 8), torch.zeros(1, 2, 8)\nstate = [h, c]"
CELL = "model = nn.LSTMCell(4, 8)\nh, c = torch.zeros(2, 8), torch.zeros(2, 8)"
STACK = """
model = nn.ModuleList([nn.LSTM(4, 8), nn.LSTM(8, 8)])
states = [(torch.zeros(1, 2, 8), torch.zeros(1, 2, 8)) for _ in model]
"""
HOLDER = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 8)
        self.h, self.c = torch.zeros(1, 2, 8), torch.zeros(1, 2, 8)

    def forward(self, x):
        {}
        return output

model = Net()
"""
BY_NAMES = "output, (h, c) = model(chunk, (h, c))"
BY_PAIR = "output, state = model(chunk, state)"
BY_TIME = "for x in chunk:\n    h, c = model(x, (h, c))\noutput = h"
TWO_MODELS = """
torch.manual_seed(0)
g = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
d = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt_g = torch.optim.SGD(g.parameters(), lr=0.1)
opt_d = torch.optim.SGD(d.parameters(), lr=0.1)
for x, z in torch.randn(3, 2, 6, 4):
{}
print([weight.sum().item() for weight in (*g.parameters(), *d.parameters())])
"""
D = "opt_d.zero_grad()\nloss_d.backward(KEEP)\nopt_d.step()"
G = "opt_g.zero_grad()\nloss_g.backward()\nopt_g.step()"
G_FIRST, D_LAST = G.replace("()\nopt_g.s", "(KEEP)\nopt_g.s"), D.replace("KEEP", "")
CRITIC = "loss_d = d(fake.detach()).mean() - d(x).mean()"


class Case(NamedTuple):
    """In `program`, `<<...>>` marks what only the correct twin has."""

    tensor: str
    program: str
    rules: tuple[str, ...] = tuple(RULES)
    is_in_source: bool = True

    def wrong(self, rule):
        text = re.sub(r"<<.*?>>", "", self.program)
        return text.replace("KEEP", RULES[rule])

    @property
    def right(self):
        return re.sub(r"<<|>>|KEEP", "", self.program)


def recurrent(before, after="", setup=LSTM):
    before, after = (indent(text, "    ") for text in (before, after))
    return RECURRENT.format(setup=dedent(setup), before=before, after=after)


def two_models(*lines):
    return TWO_MODELS.format(indent("\n".join(lines), "    "))


def holder(*lines):
    return HOLDER.format("\n        ".join(lines))


CASES = {
    "names": Case("c", recurrent(BY_NAMES, "h = h.detach()<<; c = c.detach()>>")),
    "in-place": Case("h", recurrent("c.detach_()<<; h = h.detach()>>\n" + BY_NAMES)),
    "result-dropped": Case("c", recurrent(BY_NAMES, "h = h.detach()\n<<c = >>c.detach()")),
    "argument": Case("c", recurrent("output, (h, c) = model(chunk, (h.data, c<<.data>>))")),
    "tuple": Case("state[1]", recurrent(BY_PAIR, "state = (state[0].detach(), state[1]<<.data>>)")),
    "list": Case(
        "state[1]",
        recurrent(
            BY_PAIR, "state = list(state)\nstate[0] = state[0].detach()<<; state[1].detach_()>>"
        ),
    ),
    "dictionary": Case(
        "c",
        recurrent(
            'output, (h, c) = model(chunk, (state["h"], state["c"]))',
            'state["h"] = h.detach()\nstate["c"] = c<<.detach()>>',
            LSTM + '\nstate = {"h": h, "c": c}',
        ),
    ),
    "helper": Case(
        "c",
        recurrent(
            "state = repackage(*state)\n" + BY_PAIR,
            setup=LSTM + "\ndef repackage(h, c):\n    return h.detach(), c<<.detach()>>",
        ),
    ),
    "attributes": Case(
        "c",
        recurrent(
            "output = model(chunk)",
            setup=holder(
                "output, (h, c) = self.lstm(x, (self.h, self.c))",
                "self.h = h.detach()",
                "self.c = c<<.detach()>>",
            ),
        ),
    ),
    "attributes-from-outside": Case(
        "model.c",
        recurrent(
            "output = model(chunk)",
            "model.h = model.h.detach()<<; model.c.detach_()>>",
            holder("output, (self.h, self.c) = self.lstm(x, (self.h, self.c))"),
        ),
    ),
    "layers": Case(
        "c",
        recurrent(
            "output = chunk\nfor i, layer in enumerate(model):\n"
            "    output, states[i] = layer(output, states[i])",
            "states = [(h.detach(), c<<.detach()>>) for h, c in states]",
            STACK,
        ),
    ),
    "cell": Case(
        "c", recurrent(BY_TIME, "h = h.detach()<<; c = c.detach()>>", CELL), is_in_source=False
    ),
    # Beside `c`, a detachment of `h` would cut the layer off from its loss.
    "loss-reads-the-state": Case(
        "h",
        recurrent(f"{BY_NAMES}\nc = c.detach()\noutput = output + h", "<<h = h.detach()>>"),
    ),
    "fake-not-detached": Case(
        "fake",
        two_models(
            "fake = g(z)",
            "loss_d = d(fake<<.detach()>>).mean() - d(x).mean()",
            *(D, "loss_g = -d(fake).mean()", G),
        ),
        ("backward-twice",),
    ),
    "generator-first": Case(
        "fake",
        two_models(
            *("fake = g(z)", "loss_g = -d(fake).mean()", G_FIRST),
            *("loss_d = d(fake<<.detach()>>).mean() - d(x).mean()", D_LAST),
        ),
    ),
    "one-score-for-both": Case(
        "score",
        two_models(
            *("fake = g(z)", "score = d(fake)", "loss_d = score.mean() - d(x).mean()"),
            *("loss_g = -score.mean()", D, "<<loss_g = -d(g(z)).mean()>>", G),
        ),
    ),
    "both-losses-up-front": Case(
        "q",
        two_models(
            *("fake = g(z)", CRITIC, "q = d(fake)", "loss_g = -q.mean()"),
            *(D_LAST, "<<loss_g = -d(fake).mean()>>", G),
        ),
        ("inplace-autograd",),
    ),
    "advantage": Case(
        "advantage",
        two_models(
            *("advantage = z.sum(1) - d(x).squeeze(1)", "loss_d = advantage.pow(2).mean()"),
            *("loss_g = -(g(x).log_softmax(1)[:, 0] * advantage<<.detach()>>).mean()", D, G),
        ),
    ),
    "one-optimizer-twice": Case(
        "y",
        two_models(
            *("y = g(x)", "loss_g = (y - z).pow(2).mean()", "size = y.abs().mean()", G_FIRST),
            *("<<size = g(x).abs().mean()>>", G.replace("loss_g", "size")),
        ),
    ),
}


@pytest.fixture
def run(write_project, programs):
    def run_text(text=None):
        root = write_project({} if text is None else {"train.py": PREAMBLE + text})
        return root, programs.run(root / "train.py")

    return run_text


def own(findings, rule):
    return [finding for finding in findings if finding.rule == rule]


@pytest.mark.parametrize("name", CASES)
def test_the_tensor_is_named_and_the_fix_trains_as_the_right_program_does(name, run):
    case = CASES[name]
    _, right = run(case.right)
    assert right.error is None
    for rule in case.rules:
        root, failed = run(case.wrong(rule))
        (finding,) = own(explain(failed.log, root), rule)
        assert f"`{case.tensor}`" in finding.message
        assert not re.search(r" is (requires|no) grad", str(finding.related))
        if case.is_in_source:
            (unrun,) = own(check(root), rule)
            assert (unrun.message, unrun.location) == (finding.message, finding.location)
            assert unrun.fixes == finding.fixes
        (fix,) = finding.fixes
        assert not any("retain_graph" in edit.text for edit in fix.edits)
        apply_fix(fix, root)
        assert run()[1].log == right.log


UNMENDABLE = {
    "gradients-would-mix": two_models(
        *("opt_d.zero_grad()", "opt_g.zero_grad()", "score = d(g(z))", "loss_d = score.mean()"),
        *("loss_d.backward()", "opt_d.step()", "(-score.mean()).backward()", "opt_g.step()"),
    ),
    "both-steps-come-last": two_models(
        *("score = d(g(z))", "score.mean().backward()", "(-score.mean()).backward()"),
        *("opt_d.step()", "opt_g.step()"),
    ),
    "input-is-overwritten": two_models(
        *("x = g(x)", "loss_g = x.mean()", G_FIRST, G.replace("loss_g", "x.std()"))
    ),
    "action-was-drawn": two_models(
        *("y = g(x)", "action = y.argmax(1)", "loss_g = y.mean()", G_FIRST),
        G.replace("loss_g", "F.cross_entropy(y, action)"),
    ),
    "trained-features-made-once": two_models("loss_g = (y * x).mean()", G).replace(
        "for x,", "y = g(torch.randn(6, 4))\nfor x,"
    ),
}


@pytest.mark.parametrize("name", UNMENDABLE)
def test_no_fix_is_offered_that_would_train_something_else(name, run):
    root, failed = run(UNMENDABLE[name].replace("KEEP", ""))
    assert "a second time" in failed.error
    (finding,) = own(check(root), "backward-twice")
    assert finding.fixes == ()


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("tuple", "backward-twice"),
        ("names", "inplace-autograd"),
        ("one-score-for-both", "backward-twice"),
        ("both-losses-up-front", "inplace-autograd"),
    ],
)
@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_replay_names_the_tensor_even_if_the_source_hides_the_model(
    name,
    rule,
    is_hidden,
    run,
    prober,  # noqa: F811
):
    case = CASES[name]
    _, right = run(case.right)
    text = case.wrong(rule)
    text = re.sub(r"= (nn\..*)", r'= eval("\1")', text) if is_hidden else text
    root, _ = run(text)
    assert bool(own(check(root), rule)) != is_hidden
    probed = prober.run(text)
    failure = ReplayedFailure(logs.read_text(probed.traceback)[0], probed.observation)
    result = ReplayResult("failed", "start", "cpu", "", failures=(failure,))
    (finding,) = own(Engine().explain_replay(result, project_at(root)).findings, rule)
    assert f"`{case.tensor}`" in finding.message
    apply_fix(finding.fixes[0], root)
    assert run()[1].log == right.log

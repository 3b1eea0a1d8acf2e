"""Spoiled graphs, and the first NaN."""

import pytest
from tests.support.origins import path_back


def test_an_overwrite_through_a_view(any_prober):
    run = any_prober.run("""
        x = torch.ones(4, requires_grad=True)
        harmless = x + 1
        harmless *= 2
        hidden = x * 2  # made
        squared = hidden.sin()  # saved
        hidden[:2].add_(1)  # written
        (squared + harmless + hidden).sum().backward()
    """)
    overwrite = run.observation.overwrite
    found = (overwrite.tensor, overwrite.saved_by, overwrite.written_by)
    assert [o.location.line for o in found] == [run.line(m) for m in ("made", "saved", "written")]


def test_an_optimizer_step_between_two_backward_passes(any_prober):
    run = any_prober.run("""
        layer = nn.Linear(2, 3)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        output = layer(torch.ones(1, 2, requires_grad=True))  # saved
        output.sum().backward(retain_graph=True)
        optimizer.step()  # written
        output.mean().backward()
    """)
    overwrite = run.observation.overwrite
    assert overwrite.saved_by.location.line == run.line("saved")
    assert overwrite.written_by.location.line == run.line("written")


def test_state_carried_into_the_next_step(any_prober):
    run = any_prober.run("""
        def advance(rnn, hidden):
            return rnn(torch.ones(1, 1, 2), hidden)  # made

        rnn, hidden = nn.GRU(2, 2), None
        for _ in range(2):
            output, hidden = advance(rnn, hidden)  # kept
            output.sum().backward()  # freed
    """)
    freed = run.observation.freed_graph
    assert (freed.made_by.location.line, freed.freed_at.line) == (
        run.line("made"),
        run.line("freed"),
    )
    assert (freed.kept.name, freed.kept.location.line) == ("hidden", run.line("kept"))
    assert not freed.same_step


def test_two_losses_of_one_forward_pass(any_prober):
    run = any_prober.run("""
        shared = torch.ones(2, requires_grad=True).exp()  # made
        first = shared.sum()
        second = shared.mean()  # reused
        first.backward()
        second.backward()
    """)
    freed = run.observation.freed_graph
    assert freed.made_by.location.line == run.line("made")
    assert freed.reused_by.location.line == run.line("reused")
    assert freed.same_step


def test_where_the_graph_was_cut(any_prober):
    run = any_prober.run("""
        scores = nn.Linear(2, 2)(torch.ones(2))
        chosen = scores.argmax()  # cut
        (chosen.float() * 2).backward()
    """)
    cut = path_back(run.observation.tensors[0], lambda origin: not origin.requires_grad)[-1]
    assert (cut.location.line, cut.inputs[0].requires_grad) == (run.line("cut"), True)


TRAINING = """
weight = nn.Parameter(torch.zeros(2))
optimizer = torch.optim.SGD([weight], lr={rate})
for _ in range(3):
    scores = (weight + 0).masked_fill(torch.tensor([True, False]), float("-inf"))
    attention = scores.softmax(0)
    value = {value}  # value
    loss = (value * attention).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # step
"""


@pytest.mark.parametrize(
    ("value", "rate", "expected"),
    [
        ("weight.log()", 0.1, ("forward", "inf", "log", "value")),
        ("weight.sqrt()", 0.1, ("backward", "nan", "sqrt", "value")),
        (
            "torch.autograd.grad(weight.exp().sum(), weight)[0] + weight.sqrt()",
            0.1,
            ("backward", "nan", "sqrt", "value"),
        ),
        ("scores[:1].softmax(0)", 0.1, ("forward", "nan", "softmax", "value")),
        ("weight + torch.tensor([1, np.nan])", 0.1, ("data", "nan", "tensor", "value")),
        ("weight * 1e30", 1e30, ("update", "inf", "add_", "step")),
    ],
)
def test_the_first_non_finite_value(any_prober, value, rate, expected):
    run = any_prober.run(TRAINING.format(value=value, rate=rate))
    first = run.observation.non_finite
    assert (first.phase, first.kind, first.origin.operation) == expected[:3]
    assert first.origin.location.line == run.line(expected[3])


def test_masks_and_infinities_that_are_dealt_with_are_no_fault(any_prober):
    run = any_prober.run(
        TRAINING.format(value="weight + weight.detach().mul(0).log().exp()", rate=0.1)
    )
    assert (run.error, run.document) == (None, None)


def test_a_scripts_own_check_on_a_plain_number(any_prober):
    run = any_prober.run("""
        def step():
            return (torch.zeros(1) / 0).item()  # made

        if not np.isfinite(step()):
            raise ValueError("loss is NaN")
    """)
    assert run.observation.non_finite.origin.location.line == run.line("made")

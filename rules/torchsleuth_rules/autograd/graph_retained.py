from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Rule
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.autograd.accumulations import graphs_in, may_feed_the_loss
from torchsleuth_rules.autograd.running_totals import is_only_for_show
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.steps import (
    BACKWARD,
    Loop,
    call_within,
    first_at_each_place,
    graph_of,
    nodes_in,
    training_loop,
)
from torchsleuth_rules.support.wording import code

LOOP = (
    REGRESSION
    + """total = 0
for step in range(50):
    loss = nn.functional.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += {kept}
"""
)
SUMMED_FOR_BACKWARD = (
    REGRESSION
    + """for step in range(50):
    total = 0
    for row in range(16):
        total += nn.functional.mse_loss(model(x[row]), y[row])
    optimizer.zero_grad()
    total.backward()
    optimizer.step()
"""
)


class GraphRetained(Rule):
    """Losses are accumulated together with their graphs.

    `total += loss` and `history.append(loss)` keep each step's graph alive, so memory grows
    with every step until it runs out.
    """

    name = "graph-retained"
    advice = ("Accumulate `loss.item()` or `loss.detach()`.",)
    examples = (
        Example(
            bad=LOOP.format(kept="loss"),
            fixed=LOOP.format(kept="loss.detach()"),
            symptom="total.grad_fn is not None",
            near_misses=(LOOP.format(kept="loss.item()"), SUMMED_FOR_BACKWARD),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        if not facts.operations(BACKWARD):
            return
        for accumulation in first_at_each_place(facts.operations("python.accumulate")):
            loop = training_loop(accumulation) if _has_graph(accumulation) else None
            backward = loop and _spent_by(accumulation, loop)
            if not (loop and backward) or may_feed_the_loss(accumulation, backward):
                continue
            if _outlives_a_pass(accumulation, loop):
                target, kept = code(accumulation.operands["target"].span), _kept(accumulation, loop)
                yield self.finding(
                    f"{target} keeps {code(kept)} together with its graph, so memory grows "
                    "with every step",
                    kept.location,
                    label="still attached to its graph",
                    related=[Related(backward.location, "the graph is of no more use after this")],
                    fixes=[
                        edits.make_fix(
                            "Keep the value without its graph",
                            edits.append_call(kept, "detach()"),
                            assumption=None
                            if is_only_for_show(accumulation, kept, backward)
                            else f"it is always a tensor, and {target} needs no gradient",
                        )
                    ],
                )


def _has_graph(accumulation: Operation) -> bool:
    value = accumulation.tensor("value")
    return value is not None and bool(value.grad.requires) and value.grad.node is not None


def _spent_by(accumulation: Operation, loop: Loop) -> Operation | None:
    """The backward call of the same pass that uses up the graph of the value that is kept."""
    behind = graphs_in(accumulation.operands["value"].value)
    return next(
        (
            backward
            for backward in loop.named(BACKWARD)
            if loop.pass_of(backward) == loop.pass_of(accumulation)
            and len(backward.operands) == 1
            and not behind.isdisjoint(graph_of(backward))
        ),
        None,
    )


def _kept(accumulation: Operation, loop: Loop) -> Span:
    """Finds the expression in the loop that passes the value on.

    The fix belongs there and not inside a meter class, which is also given plain numbers.
    """
    kept, call = accumulation.operands["value"], call_within(loop, accumulation)
    if call == accumulation.span:
        return kept.span
    given = {span.node for span in given_to(call)}
    behind = graphs_in(kept.value)
    bindings = accumulation.trace.bindings.get(call.file.path, ())
    found = (n for n, value in bindings if n in given and not behind.isdisjoint(nodes_in(value)))
    return next((child(call, node) for node in found), kept.span)


def _outlives_a_pass(accumulation: Operation, loop: Loop) -> bool:
    kept = set(nodes_in(accumulation.operands["value"].value))
    return loop.never_resets(accumulation) or any(
        later.span == accumulation.span
        and loop.pass_of(later) != loop.pass_of(accumulation)
        and not kept.isdisjoint(graphs_in(later.operands["target"].value))
        for later in loop.named(accumulation.name)
    )

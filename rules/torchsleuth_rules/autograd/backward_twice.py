import ast
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operand, Operation
from torchsleuth.source.values import Sequence, Span, Tensor, is_none
from torchsleuth_rules.autograd.accumulations import may_feed_the_loss
from torchsleuth_rules.autograd.leftovers import Leftover, lists_never_emptied, totals_never_reset
from torchsleuth_rules.support import arguments, edits, statements
from torchsleuth_rules.support.blame import amended
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.names import MODULE_CALL
from torchsleuth_rules.support.observed import seen
from torchsleuth_rules.support.places import child, in_same_function, span_at, statement_of
from torchsleuth_rules.support.steps import STEPS, graph_of, nodes_in, training_loop
from torchsleuth_rules.support.wording import code

_FROZEN = "what computes it is not meant to be trained"

RECURRENT = """
import torch
from torch import nn

lstm = nn.LSTM(4, 8)
optimizer = torch.optim.SGD(lstm.parameters(), lr=0.01)
state = None
for chunk in torch.randn(20, 5, 2, 4):
    output, state = lstm(chunk, state)
    optimizer.zero_grad()
    output.mean().backward()
    optimizer.step(){end}
"""
ADVERSARIAL = (
    REGRESSION
    + """critic = nn.Linear(1, 1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.01)
fake = model(x)
critic({fake}).mean().backward()
critic_optimizer.step()
(-critic(fake).mean()).backward()
optimizer.step()
"""
)
TWO_LOSSES = (
    REGRESSION
    + """predicted = model(x)
fit, size = (predicted - y).pow(2).mean(), predicted.abs().mean()
{backward}
"""
)


class BackwardTwice(Rule):
    """`backward()` runs through a graph that an earlier call has freed.

    A tensor from an earlier step, such as a recurrent state or a running total, still carries
    that step's graph. `retain_graph=True`, which the message suggests, is rarely the repair: it
    keeps every step's graph alive.
    """

    name = "backward-twice"
    concerns = "gradient"
    advice = (
        "Call `detach()` on whatever is carried from one step to the next.",
        "For two losses from one forward pass, add them and call `backward()` once.",
    )
    signatures = (
        Signature(
            "Trying to backward through the graph a second time", operations=("backward", "grad")
        ),
    )
    examples = (
        Example(
            bad=RECURRENT.format(end=""),
            fixed=RECURRENT.format(end="\n    state = tuple(part.detach() for part in state)"),
            raises="through the graph a second time",
            near_misses=(RECURRENT.format(end="\n    state = None"),),
        ),
        Example(
            bad=ADVERSARIAL.format(fake="fake"),
            fixed=ADVERSARIAL.format(fake="fake.detach()"),
            raises="through the graph a second time",
        ),
        Example(
            bad=TWO_LOSSES.format(backward="fit.backward()\nsize.backward()"),
            fixed=TWO_LOSSES.format(backward="(fit + size).backward()"),
            raises="through the graph a second time",
            near_misses=(
                TWO_LOSSES.format(backward="fit.backward(retain_graph=True)\nsize.backward()"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        kept = (*lists_never_emptied(facts), *totals_never_reset(facts))
        leftovers = {found.backward.span: found for found in kept}
        for leftover in leftovers.values():
            yield self.finding(
                f"{code(leftover.use)} is never reset, so it still holds values whose graph an "
                "earlier `backward()` has freed",
                leftover.store.location,
                raised_at=leftover.backward.location,
                label="adds to what earlier steps left",
                related=[Related(leftover.use.location, "the loss is made from all of it")],
                fixes=[_emptying(leftover)],
            )
        for conflict in facts.conflicts(self.name):
            if conflict.operation.span not in leftovers:
                yield self._finding(conflict.operation, conflict.others[0])

    def _finding(self, backward: Operation, earlier: Operation) -> Finding:
        freed = Related(earlier.location, "this call frees the graph")
        carried = _carried(backward, earlier) if earlier.span == backward.span else None
        if carried is not None:
            link, detachment = carried
            if once := _computed_once(link, earlier):
                return self.finding(
                    f"{code(link.span)} is computed once, before the loop, so every step shares a "
                    "graph that the first `backward()` frees",
                    once.location,
                    raised_at=backward.location,
                    related=[Related(link.location, "each step uses it here"), freed],
                    advice=["If what computes it is meant to learn, compute it inside the loop."],
                    fixes=[detachment and replace(detachment, assumption=_FROZEN)],
                )
            return self.finding(
                f"{code(link.span)} carries a step's graph into the next one, after that "
                "step's `backward()` has freed it",
                link.location,
                raised_at=backward.location,
                label="links one step to the next",
                related=[freed],
                fixes=[detachment],
            )
        is_repeat = earlier.span == backward.span
        shared = None if is_repeat else _shared_across_a_step(backward, earlier)
        if shared is not None:
            return self.finding(
                f"{code(earlier.span)} runs back through {code(shared.span)} and frees its graph, "
                f"which {code(backward.span)} needs afterwards",
                shared.location,
                raised_at=backward.location,
                label="shared by both losses",
                related=[freed, Related(backward.location, "this needs it again")],
                fixes=[
                    edits.make_fix(
                        "Detach it for the first loss",
                        edits.append_call(shared.span, "detach()"),
                        assumption="the first loss is not meant to train what produced it",
                    )
                ],
            )
        return self.finding(
            f"{code(backward.span)} needs a graph that "
            + ("its own earlier call" if is_repeat else code(earlier.span))
            + " has already freed",
            earlier.location,
            raised_at=backward.location,
            label="frees the graph",
            related=[] if is_repeat else [Related(backward.location, "this needs it again")],
            fixes=[] if is_repeat else [_retention(earlier.span)],
        )

    def diagnose(self, failure: Failure) -> Finding:
        graph = failure.observation.freed_graph if failure.observation else None
        evidence = []
        if graph and graph.made_by and graph.freed_at:
            made = f"`{graph.made_by.operation}` at {graph.made_by.location}"
            evidence = [seen(f"the graph of {made} was freed at {graph.freed_at}")]
        if failure.suspects:
            return amended(failure.suspects[0], evidence=evidence)
        if graph and graph.kept and graph.kept.location and not graph.same_step:
            return self.finding(
                f"`{graph.kept.name}` carries a graph into the next step, after `backward()` has "
                "freed it",
                graph.kept.location,
                evidence=evidence,
            )
        if graph and graph.same_step and graph.freed_at:
            return self.finding(
                "this call frees a graph that a later `backward()` needs again",
                graph.freed_at,
                evidence=evidence,
                fixes=[_retention(span_at(failure.facts, graph.freed_at))],
            )
        if graph and graph.made_by and graph.made_by.location and graph.reused_by:
            return self.finding(
                "what this computes is used again after `backward()` has freed its graph",
                graph.made_by.location,
                evidence=evidence,
            )
        unread = "`backward()` runs through a graph that an earlier call has freed"
        return self.finding(unread, failure.site, certainty="unknown", evidence=evidence)


def _emptying(leftover: Leftover) -> Fix | None:
    use, backward = leftover.use, leftover.backward
    if not in_same_function(use, backward.span):
        return None
    statement = statement_of(backward.span)
    block: list[ast.AST] = [*statements.block_of(statement)] if statement else []
    if not block or isinstance(block[-1], ast.Return | ast.Continue | ast.Break):
        block = [backward.span.node]
    is_list = isinstance(leftover.store.span.node, ast.Call)
    reset = f"{use.text}.clear()" if is_list else f"{use.text} = 0"
    return edits.make_fix(
        f"Reset {code(use)} after each backward pass",
        statements.insert_after(child(backward.span, block[-1]), reset),
        assumption="each update is meant to use only what was collected since the last one",
    )


def _carried(backward: Operation, earlier: Operation) -> tuple[Operand, Fix | None] | None:
    """The value that links two steps: where a module stores it, else its first later use."""
    operations = backward.trace.operations
    graph = list(graph_of(backward))
    # A running average of the last step's output is as old, though no part of that step's loss.
    older = (node for node in graph if node.operation and node.operation.order < earlier.order)
    stale = {*graph_of(earlier), *older}
    users = {node.operation for node in graph}
    links = (
        (user, operand)
        for user in operations[earlier.order : backward.order]
        if user in users or user.name == MODULE_CALL
        for operand in user.operands.values()
        if not stale.isdisjoint(nodes_in(operand.value))
    )
    user, link = next(links, (None, None))
    if user is None or link is None:
        return None
    nodes = set(nodes_in(link.value))
    for store in reversed(operations[: user.order]):
        is_store = store.name == "python.setattr" or _is_for_later(store, earlier, link)
        if is_store and nodes & set(nodes_in(store.operands["value"].value)):
            user, link = store, store.operands["value"]
            break
    # Detaching in a loop over time steps would cut the gradient inside each training step too.
    if len(user.context.loops) > len(backward.context.loops):
        return link, None
    same_place = (o for other in operations for o in other.operands.values() if o.span == link.span)
    return link, _detachment(link, may_be_none=any(is_none(o.value) for o in same_place))


def _is_for_later(store: Operation, backward: Operation, link: Operand) -> bool:
    """Whether it adds to a list, such as a bank of negatives, that only later steps read."""
    if store.name != "python.accumulate" or not isinstance(store.span.node, ast.Call):
        return False
    name = last_name(store.operands["target"].span.node)
    is_read = bool(name) and name in map(last_name, ast.walk(link.span.node))
    return is_read and not may_feed_the_loss(store, backward)


def _computed_once(link: Operand, backward: Operation) -> Span | None:
    """The call that made the link before the loop began, in the function that has the loop."""
    node = next(nodes_in(link.value), None)
    made, loop = node.operation if node else None, training_loop(backward)
    if made is None or loop is None or loop.pass_of(made) is not None:
        return None
    spans = (*made.context.stack, made.span)
    here = (span for span in spans if in_same_function(span, loop.scope.span))
    return next(here, made.span)


def _shared_across_a_step(backward: Operation, earlier: Operation) -> Operand | None:
    """With a step between two backward calls, as in a GAN: the first loss's one way into the shared
    graph. The two losses then train different models, and `retain_graph` would be no repair.
    """
    between = backward.trace.operations[earlier.order : backward.order]
    if not any(operation.name in STEPS for operation in between):
        return None
    first, second = set(graph_of(earlier)), set(graph_of(backward))
    shared = first & second
    users = {node.operation for node in first - second}
    start = max((node.operation.order for node in shared if node.operation), default=0)
    entries = (
        operand
        for user in backward.trace.operations[start : earlier.order]
        if user in users or user.name == MODULE_CALL
        for operand in user.operands.values()
        if isinstance(operand.value, Tensor) and operand.value.grad.node in shared
    )
    return next(entries, None)


def _detachment(link: Operand, *, may_be_none: bool) -> Fix | None:
    span, value, name = link.span, link.value, link.text
    if not isinstance(span.node, ast.Name | ast.Attribute):
        is_plain = isinstance(value, Tensor) and not may_be_none
        return _detach(edits.append_call(span, "detach()")) if is_plain else None
    detached = f"{name}.detach()"
    if isinstance(value, Sequence):
        detached = f"{'list' if value.kind == 'list' else 'tuple'}(t.detach() for t in {name})"
    if may_be_none:
        detached = f"None if {name} is None else {detached}"
    return _detach(edits.replace(span, detached))


def _detach(change: edits.Edits) -> Fix | None:
    return edits.make_fix(
        "Detach it from the earlier step",
        change,
        assumption="gradients need not flow back into earlier steps",
    )


def _retention(first: Span | None) -> Fix | None:
    return edits.make_fix(
        "Keep the graph for the second call",
        arguments.set_argument(first, "retain_graph", "True"),
        assumption="both losses are meant to train the part that they share",
    )

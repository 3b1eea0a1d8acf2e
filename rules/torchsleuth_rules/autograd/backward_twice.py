from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.provenance.sharing import Passes
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.autograd.carried_states import (
    carried_finding,
    carried_headline,
    possible_passes,
)
from torchsleuth_rules.autograd.carried_values import carried_suspicions
from torchsleuth_rules.autograd.naming import made_name, name_of
from torchsleuth_rules.autograd.recomputing import step_between
from torchsleuth_rules.autograd.two_losses import fix_for, place_of, recomputing
from torchsleuth_rules.autograd.unreset_terms import (
    UnresetTerms,
    lists_never_emptied,
    totals_never_reset,
)
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.blame import amended
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.observed import seen
from torchsleuth_rules.support.places import (
    child,
    in_same_function,
    span_at,
    statement_of,
)
from torchsleuth_rules.support.wording import code

if TYPE_CHECKING:
    from torchsleuth.replay.observations import FreedGraph

_FREED_BEFORE = "which {} has already freed"
_TWO_LOSSES_ADVICE = (
    "If both losses train the part that they share, add them and call `backward()` once.",
    "If one of them should not train it, call `detach()` on the shared tensor in that loss.",
)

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
    keeps every step's graph alive. Every tensor of a state needs detaching: an LSTM's `c` as well
    as its `h`.

    Two losses can also share a graph, as in a GAN. The shared tensor is then detached in the loss
    whose optimizer does not update what produced it. If both need it, and an optimizer steps
    between them, the second loss is computed after that step.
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
        unreset = {found.backward.span: found for found in kept}
        for terms in unreset.values():
            yield self.finding(
                f"{code(terms.use)} is never reset, so it still holds values whose graph an "
                "earlier `backward()` has freed",
                terms.store.location,
                raised_at=terms.backward.location,
                label="adds to what earlier steps left",
                related=[Related(terms.use.location, "the loss is made from all of it")],
                fixes=[_emptying(terms)],
            )
        for conflict in facts.conflicts(self.name):
            if conflict.operation.span not in unreset:
                yield self._from_source(Passes(conflict.others[0], conflict.operation))

    def diagnose(self, failure: Failure) -> Finding:
        graph = failure.observation.freed_graph if failure.observation else None
        evidence = []
        if graph and graph.made_by and graph.freed_at:
            made = f"`{graph.made_by.operation}` at {graph.made_by.location}"
            evidence = [seen(f"the graph of {made} was freed at {graph.freed_at}")]
        if failure.suspects:
            return amended(failure.suspects[0], evidence=evidence)
        if passes := possible_passes(failure):
            return amended(self._from_source(passes), evidence=evidence)
        backward = span_at(failure.facts, failure.site)
        first = span_at(failure.facts, graph.freed_at) if graph else None
        if graph and backward and first:
            return amended(self._from_replay(failure, graph, backward, first), evidence=evidence)
        unread = "`backward()` runs through a graph that an earlier call has freed"
        return self.finding(unread, failure.site, certainty="unknown", evidence=evidence)

    def _from_source(self, passes: Passes) -> Finding:
        first, second = passes.first.span, passes.second.span
        if passes.is_repeat:
            return carried_finding(self, passes, _FREED_BEFORE.format(code(second)))
        name = name_of(passes.ways_in) if passes.ways_in else ""
        fix = fix_for(passes)
        return self.finding(
            _shared_headline(name, first, second),
            place_of(fix, passes.steps[-1].span if passes.steps and fix else first),
            raised_at=second.location,
            related=[Related(first.location, "this call frees the graph")],
            fixes=[fix],
            advice=() if fix else _TWO_LOSSES_ADVICE,
        )

    def _from_replay(
        self, failure: Failure, graph: FreedGraph, backward: Span, first: Span
    ) -> Finding:
        made = graph.made_by
        if first == backward:
            name = graph.kept.name if graph.kept else made_name(failure.facts, made, backward)
            message = carried_headline(name, _FREED_BEFORE.format(code(backward)))
            return self.finding(message, backward.location)
        shared = (origin for origin in (made.ancestry() if made else ()) if origin.requires_grad)
        places = [p for origin in shared for p in (origin.location, *origin.callers) if p]
        step = step_between(first, backward)
        fix = recomputing(step, backward, places) if step else None
        return self.finding(
            _shared_headline(made_name(failure.facts, made, backward), first, backward),
            (step if step and fix else backward).location,
            related=[Related(first.location, "this call frees the graph")],
            fixes=[fix],
            advice=() if fix else _TWO_LOSSES_ADVICE,
        )

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        return carried_suspicions(site)


def _shared_headline(name: str, first: Span, second: Span) -> str:
    if not name:
        return f"{code(second)} needs a graph that {code(first)} has already freed"
    return f"{code(second)} needs the graph of {code(name)}, which {code(first)} has already freed"


def _emptying(terms: UnresetTerms) -> Fix | None:
    use, backward = terms.use, terms.backward
    if not in_same_function(use, backward.span):
        return None
    statement = statement_of(backward.span)
    block: list[ast.AST] = [*statements.block_of(statement)] if statement else []
    if not block or isinstance(block[-1], ast.Return | ast.Continue | ast.Break):
        block = [backward.span.node]
    is_list = isinstance(terms.store.span.node, ast.Call)
    reset = f"{use.text}.clear()" if is_list else f"{use.text} = 0"
    return edits.make_fix(
        f"Reset {code(use)} after each backward pass",
        statements.insert_after(child(backward.span, block[-1]), reset),
        assumption="each update is meant to use only what was collected since the last one",
    )

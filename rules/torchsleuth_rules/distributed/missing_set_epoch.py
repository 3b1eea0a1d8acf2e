import ast
from collections.abc import Iterator
from itertools import pairwise

from torchsleuth.engine.rule import Example, Rule
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Instance, Number, Span
from torchsleuth_rules.support import statements
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.examples import TWO_RANKS
from torchsleuth_rules.support.places import header
from torchsleuth_rules.support.steps import (
    BACKWARD,
    Loop,
    is_mentioned,
    loops_around,
    whole_operations,
)

LOOP = (
    TWO_RANKS
    + """sampler = DistributedSampler(dataset{shuffle})
loader = DataLoader(dataset, batch_size=8, sampler=sampler)
first_batches = []
for epoch in range(5):
    {start}for step, (x,) in enumerate(loader):
        model(x).sum().backward()
        if step == 0:
            first_batches.append(x)
"""
)


class MissingSetEpoch(Rule):
    """A `DistributedSampler` gives the same order in every epoch.

    It shuffles by its seed and the epoch that `set_epoch` last told it. Without that call each
    rank sees the same samples, in the same batches, for the whole run.
    """

    name = "missing-set-epoch"
    examples = (
        Example(
            bad=LOOP.format(shuffle="", start=""),
            fixed=LOOP.format(shuffle="", start="sampler.set_epoch(epoch)\n    "),
            symptom="first_batches[0].equal(first_batches[1])",
            near_misses=(LOOP.format(shuffle=", shuffle=False", start=""),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for backward in whole_operations(facts, BACKWARD):
            loops = list(loops_around(backward))
            for batches, epochs in pairwise(loops):
                sampler = _shuffling_sampler(batches)
                if (
                    sampler
                    and epochs.repeats(backward)
                    and not is_mentioned(backward, facts, "set_epoch")
                ):
                    yield self.finding(
                        "`set_epoch` is never called on this loader's sampler, so every epoch has "
                        "the same order",
                        header(batches.scope.span),
                        related=[Related(sampler.span.location, "this sampler shuffles by epoch")],
                        fixes=[_setting(batches.scope.span, epochs.scope.span)],
                    )


def _shuffling_sampler(loop: Loop) -> Instance | None:
    loader = loop.scope.subject
    operand = loader.arguments.get("sampler") if isinstance(loader, Instance) else None
    sampler = operand.value if operand else None
    if not isinstance(sampler, Instance) or sampler.cls or sampler.name != "DistributedSampler":
        return None
    shuffle = sampler.arguments.get("shuffle")
    shuffles = shuffle is None or (isinstance(shuffle.value, Number) and shuffle.value.constant)
    return sampler if shuffles else None


def _setting(batches: Span, epochs: Span) -> Fix | None:
    inner, outer = batches.node, epochs.node
    if not (isinstance(inner, ast.For) and isinstance(outer, ast.For) and inner in outer.body):
        return None
    loader = inner.iter
    while isinstance(loader, ast.Call) and loader.args:
        loader = loader.args[0]
    if not isinstance(outer.target, ast.Name) or not isinstance(loader, ast.Name | ast.Attribute):
        return None
    call = f"{ast.unparse(loader)}.sampler.set_epoch({outer.target.id})"
    return make_fix(
        "Tell the sampler the epoch",
        statements.insert_before(batches, call),
        assumption=f"`{outer.target.id}` counts epochs, and their order should differ",
    )

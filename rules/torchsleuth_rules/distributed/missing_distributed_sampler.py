import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Rule
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, is_none
from torchsleuth_rules.distributed.conditions import ranks_in, reads_rank
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.examples import TWO_RANKS
from torchsleuth_rules.support.names import LOADER
from torchsleuth_rules.support.steps import BACKWARD, is_mentioned, loops_around, whole_operations

LOOP = (
    TWO_RANKS
    + """loader = DataLoader(dataset, batch_size=8{sampler})
seen = 0
for (x,) in loader:
    model(x).sum().backward()
    seen += len(x)
"""
)
_PARALLEL = "torch.nn.DistributedDataParallel.__init__"
_SHARDING = ("DistributedSampler", "split_dataset_by_node", "shard", "prepare")


class MissingDistributedSampler(Rule):
    """Every process of a distributed run trains on the whole dataset.

    `DistributedDataParallel` averages gradients but does not split the data. Without a
    `DistributedSampler` each rank reads every sample, so more GPUs only repeat the same work, and
    with equal seeds they compute the very same gradients.
    """

    name = "missing-distributed-sampler"
    advice = (
        "Pass `sampler=DistributedSampler(dataset)` in place of `shuffle`, and call the sampler's "
        "`set_epoch` before each epoch.",
    )
    examples = (
        Example(
            bad=LOOP.format(sampler=", shuffle=True"),
            fixed=LOOP.format(sampler=", sampler=DistributedSampler(dataset)"),
            symptom="seen == len(dataset)",
            near_misses=(LOOP.format(sampler=", sampler=range(dist.get_rank(), 64, 2)"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for wrapping in whole_operations(facts, _PARALLEL):
            if is_mentioned(wrapping, facts, *_SHARDING):
                continue
            later = wrapping.trace.operations[wrapping.order :]
            backward = next(
                (o for o in later if o.name == BACKWARD and o.context.implies(wrapping.context)),
                None,
            )
            loader = backward and _loader_of(backward)
            if loader and _reads_everything(loader):
                yield self.finding(
                    "this loader has no `DistributedSampler`, so every rank trains on all the data",
                    loader.span.location,
                    related=[Related(wrapping.location, "the model is trained on several ranks")],
                    advice=self.advice,
                )


def _loader_of(backward: Operation) -> Instance | None:
    subjects = (loop.scope.subject for loop in loops_around(backward))
    instances = (subject for subject in subjects if isinstance(subject, Instance))
    return next((found for found in instances if LOADER in found.kinds), None)


def _reads_everything(loader: Instance) -> bool:
    given = {name for name, operand in loader.arguments.items() if not is_none(operand.value)}
    operand = loader.arguments.get("dataset")
    dataset = operand.value if operand else None
    if given & {"sampler", "batch_sampler", "**"} or not isinstance(dataset, Instance):
        return False
    # A dataset that is told the rank, or streams, may well split itself.
    parts = [dataset.span, *(cls.span for cls in (dataset.cls.order if dataset.cls else ()))]
    nodes = [node for part in parts for node in ast.walk(part.node)]
    streams = any(getattr(node, "name", "") == "__iter__" for node in nodes)
    is_told = any(map(reads_rank, nodes))
    words = {"Subset", *ranks_in(dataset.span)} - {""}
    return not (streams or is_told) and words.isdisjoint(map(last_name, nodes))

"""Whether an `IterableDataset` divides its data between workers, and the edit that makes it."""

from __future__ import annotations

import ast

from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Span
from torchsleuth_rules.feeding import repeats
from torchsleuth_rules.feeding.tracing import Sources, parts, reads
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.imports import spell_all
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.steps import BACKWARD, loops_around

# If the code mentions any of these, the dataset's source may divide itself between workers.
_SELF_DIVIDING = {
    *("get_worker_info", "worker_init_fn", "datasets", "webdataset", "torchdata", "streaming"),
    *("litdata", "Queue", "queue", "zmq", "socket", "redis", "kafka", "getpid", "ray"),
}


def first_loop(method: Span) -> Span | None:
    """The iterable that an `__iter__` loops over or returns."""
    for statement in (child(method, node) for node in vars(method.node)["body"]):
        for span in parts(statement):
            match span.node:
                case ast.For(_, source) | ast.YieldFrom(source):
                    return child(span, source)
                case ast.Return(ast.Call(ast.Name("iter"), [source])):
                    return child(span, source)
                case ast.Return(ast.expr() as source):
                    return child(span, source)
    return None


def sharding(method: Span) -> Fix | None:
    """Gives each worker its own share of the stream.

    This needs an `__iter__` that is one loop or one `return`, over data that is the same each time.
    """
    source = first_loop(method)
    body = [
        n for n in vars(method.node)["body"] if not isinstance(vars(n).get("value"), ast.Constant)
    ]
    if source is None or len(body) != 1 or any(reads(method.node, n) for n in ("worker", "share")):
        return None
    lookup = spell_all(source, "{torch.utils.data.get_worker_info}()")
    lines = (
        f"worker = {lookup.text}\n"
        "share = (worker.id, None, worker.num_workers) if worker else (None,)"
    )
    return edits.make_fix(
        "Give each worker its share",
        (*lookup.imports, *statements.insert_before(child(method, body[0]), lines)),
        edits.wrap(source, "{itertools.islice}({}, *share)"),
        assumption="every worker goes through it in the same order",
    )


def is_undivided(made: Operation, dataset: Instance, facts: Facts) -> bool:
    """Whether the script trains on the dataset, and every worker must yield the same data."""
    trace = made.trace
    backward = (operation for operation in trace.operations if operation.name == BACKWARD)
    is_trained_on = any(
        loop.scope.subject is made.result for b in backward for loop in loops_around(b)
    )
    if not (trace.is_script and is_trained_on and dataset.cls) or "**" in made.operands:
        return False
    if not any(kind.endswith("IterableDataset") for kind in dataset.cls.libraries):
        return False
    paths = {trace.path, *trace.reached.values(), *(c.span.file.path for c in dataset.cls.order)}
    if any(file and file.words & _SELF_DIVIDING for file in map(facts.syntax, paths)):
        return False
    body = Sources(facts, paths).run_by(dataset.cls.span)
    draws = [span for span in body if repeats.has_draw([span])]
    # What is drawn from a generator with a seed of its own is the same in every worker.
    is_fixed = all("generator=" in draw.text for draw in draws) and bool(repeats.seedings(body))
    is_simulated = any(last_name(span.node) in ("step", "reset") for span in body)
    return (not draws or is_fixed) and not is_simulated and len(dataset.cls.order) == 1

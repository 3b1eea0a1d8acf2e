"""What a rehearsal saw of the batches, and the code that may make one come again."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchsleuth.findings import Fix
from torchsleuth.rehearsal.readings import Reading, Stack
from torchsleuth.source.values import Span
from torchsleuth_rules.feeding.tracing import Sources, parts, reads
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.dataflow import last_name, parameters
from torchsleuth_rules.support.imports import spell_all
from torchsleuth_rules.support.places import ancestors, child

_SEEDING = ("manual_seed", "seed", "default_rng", "RandomState", "Random")
_GLOBAL_SEEDING = ("torch.manual_seed", "random.seed", "numpy.random.seed")
_DRAWING = (
    *("rand", "randn", "randint", "randperm", "random", "randrange", "multinomial", "integers"),
    *("choice", "choices", "sample", "shuffle", "permutation", "normal", "uniform"),
    *("standard_normal", "rand_like", "randn_like"),
)


@dataclass(frozen=True)
class Loader:
    """The first pass over one that was trained on. `batches` and `samples` are fingerprints.

    `method` is the user's `__iter__` or `__getitem__`, and `sampler` where a `DistributedSampler`
    was made. `restarts` counts the steps for which it was begun again, and gave the same batch.
    """

    made: Stack = ()
    started: Stack = ()
    method: Stack = ()
    initializer: Stack = ()
    sampler: Stack = ()
    dataset: str = ""
    workers: int = 0
    streams: bool = False
    is_shuffled: bool = False
    restarts: int = 0
    batches: tuple[int, ...] = ()
    samples: tuple[int, ...] = ()
    rows: int = 0
    distinct_rows: int = 0
    distinct_by_worker: int = 0
    shared_generator: str = ""


@dataclass(frozen=True)
class Seed:
    """A global generator was given this seed before that many different steps."""

    stack: Stack = ()
    seed: str = ""
    times: int = 0


@dataclass(frozen=True)
class Batches(Reading):
    """`steps` has a fingerprint of each step's inputs and targets, and `stack` calls the model."""

    gauge = "batches"

    stack: Stack = ()
    is_replicated: bool = False
    steps: tuple[int, ...] = ()
    loaders: tuple[Loader, ...] = ()
    seeds: tuple[Seed, ...] = ()


def loop_around(stack: Stack, sources: Sources) -> Span | None:
    for statement in filter(None, (sources.statement([place]) for place in reversed(stack))):
        loop = next((n for n in ancestors(statement) if isinstance(n, ast.For | ast.While)), None)
        if loop:
            return child(statement, loop)
    return None


def seedings(code: list[Span]) -> list[Span]:
    calls = (span for span in code if isinstance(span.node, ast.Call))
    return [c for c in calls if last_name(c.node) in _SEEDING and vars(c.node)["args"]]


def own_seedings(code: list[Span]) -> list[Span]:
    """Those of the program's own generators. A rehearsal hears of the global ones."""
    return [call for call in seedings(code) if library_name(call) not in _GLOBAL_SEEDING]


def has_draw(code: list[Span]) -> bool:
    return any(isinstance(s.node, ast.Call) and last_name(s.node) in _DRAWING for s in code)


def restart_in(code: list[Span]) -> Span | None:
    """`next(f())`, which takes the first item of something new."""
    for span in code:
        match span.node:
            case ast.Call(ast.Name("next"), [ast.Call(), *_]):
                return span
    return None


def unused_variable(loop: Span, has_loader: bool) -> Span | None:
    """The loop's own batch, or its offset in the data, if the body never reads that."""
    node = loop.node
    if not isinstance(node, ast.For):
        return None
    is_offset = last_name(node.iter) == "range" and len(vars(node.iter).get("args", ())) == 3
    target = node.target
    if last_name(node.iter) == "enumerate" and isinstance(target, ast.Tuple):
        target = target.elts[-1]
    names = [n.id for n in ast.walk(target) if isinstance(n, ast.Name) and n.id[0] != "_"]
    is_data = is_offset or (has_loader and last_name(node.iter) != "range")
    is_read = any(reads(statement, name) for statement in node.body for name in names)
    return child(loop, target) if is_data and names and not is_read else None


def in_place_of_index(method: Span) -> Span | None:
    """What `__getitem__` looks up, if that is not the index which it was given."""
    names = parameters(method.node)[1:2]
    if not names:
        return None
    mentions = [s for s in parts(method) if getattr(s.node, "id", None) == names[0]]
    first = min(mentions, key=lambda span: span.location, default=None)
    if first and isinstance(vars(first.node)["ctx"], ast.Store):
        statement = next(n for n in ancestors(first) if isinstance(n, ast.stmt))
        return None if reads(getattr(statement, "value", statement), names[0]) else first
    lookups = (
        span
        for span in parts(method)
        if isinstance(span.node, ast.Subscript) and isinstance(span.node.ctx, ast.Load)
        if reads(span.node.value, "self") and last_name(span.node.value) != "shape"
    )
    return None if mentions else min(lookups, key=lambda span: span.location, default=None)


def first_loop(method: Span) -> Span | None:
    """What an `__iter__` goes through."""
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
    """Only for an `__iter__` that is one loop or one `return`, over what is the same each time."""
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

"""Finds code that may repeat a batch: seeds, restarts and unused indices."""

from __future__ import annotations

import ast

from torchsleuth.rehearsal.readings import Stack
from torchsleuth.source.values import Span
from torchsleuth_rules.feeding.batches import Loader
from torchsleuth_rules.feeding.tracing import Sources, parts, reads
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.dataflow import last_name, parameters
from torchsleuth_rules.support.places import ancestors, child, parent
from torchsleuth_rules.support.stacks import statements_on

_SEEDING = ("manual_seed", "seed", "default_rng", "RandomState", "Random")
_GLOBAL_SEEDING = ("torch.manual_seed", "random.seed", "numpy.random.seed")
_DRAWING = (
    *("rand", "randn", "randint", "randperm", "random", "randrange", "multinomial", "integers"),
    *("choice", "choices", "sample", "shuffle", "permutation", "normal", "uniform"),
    *("standard_normal", "rand_like", "randn_like"),
)


def loop_around(stack: Stack, sources: Sources) -> Span | None:
    for statement in statements_on(sources.facts, stack):
        loop = next((n for n in ancestors(statement) if isinstance(n, ast.For | ast.While)), None)
        if loop:
            return child(statement, loop)
    return None


def seedings(code: list[Span]) -> list[Span]:
    calls = (span for span in code if isinstance(span.node, ast.Call))
    return [c for c in calls if last_name(c.node) in _SEEDING and vars(c.node)["args"]]


def own_seedings(code: list[Span]) -> list[Span]:
    """Finds the seedings of the program's own generators. A rehearsal records global ones."""
    return [call for call in seedings(code) if library_name(call) not in _GLOBAL_SEEDING]


def has_draw(code: list[Span]) -> bool:
    return any(isinstance(s.node, ast.Call) and last_name(s.node) in _DRAWING for s in code)


def restart_in(code: list[Span]) -> Span | None:
    """Finds a `next(f())`, which always takes the first item of a new iterator."""
    for span in code:
        match span.node:
            case ast.Call(ast.Name("next"), [ast.Call(), *_]):
                return span
    return None


def unused_variable(loop: Span, has_loader: bool) -> Span | None:
    """Finds a loop variable for the batch or the data offset that the body never reads."""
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
    """Finds what `__getitem__` uses in place of the index that it was given."""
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


def seed_of(loader: Loader, sources: Sources) -> Span | None:
    """Finds where the loader's workers, or else its dataset, make or seed a generator."""
    method = sources.definition(loader.method)
    owner = method and parent(method)
    places = (
        sources.definition(loader.initializer) or sources.call(loader.initializer),
        method,
        child(method, owner) if method and owner else None,
    )
    found = (seed for place in places if place for seed in seedings(sources.run_by(place)))
    return next(found, None)


def new_generator(making: list[Span], sources: Sources) -> Span | None:
    """Finds a `next(batches())` in which `batches` is a generator function."""
    restart = restart_in(making)
    body = sources.run_by(restart) if restart else []
    return restart if any(isinstance(span.node, ast.Yield) for span in body) else None

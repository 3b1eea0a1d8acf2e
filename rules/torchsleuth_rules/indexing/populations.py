"""What a random draw chooses from, and how small that may get."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchsleuth.engine.rule import Failure
from torchsleuth.source.values import Span
from torchsleuth_rules.indexing.draws import INTEGER_DRAWS
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import calls_in, library_name
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import child, is_quoted, raised_statement

_SAMPLES = ("sample", "choice", "choices", "multinomial")


@dataclass(frozen=True)
class Population:
    """A random `draw` that works only while `count` is at least `least`."""

    draw: Span
    count: Span | None = None
    least: int | None = None

    @property
    def rows(self) -> Span | None:
        """The tensor whose first dimension `count` measures."""
        source = follow(self.count)[-1] if self.count else None
        node = source.node if source else None
        if source and isinstance(node, ast.Call) and last_name(node) == "len" and node.args:
            return child(source, node.args[0])
        if isinstance(node, ast.Subscript):
            node = node.value
        if isinstance(node, ast.Call) and last_name(node) == "size":
            node = node.func
        if source and isinstance(node, ast.Attribute) and node.attr in ("size", "shape"):
            return child(source, node.value)
        return None


def population_at(failure: Failure) -> Population | None:
    """The population of the draw on the line that raised."""
    draws = calls_in(raised_statement(failure), *INTEGER_DRAWS, *_SAMPLES)
    there = (d for d in draws if is_quoted(d) or d.location.touches(failure.stack[-1]))
    return next(map(population_of, there), None)


def population_of(draw: Span) -> Population:
    node = draw.node
    if not isinstance(node, ast.Call) or last_name(node) not in INTEGER_DRAWS:
        return Population(draw)
    low, high = _ends(draw, node)
    start = literal_at(low) if low else 0
    if high is None or not isinstance(start, int):
        return Population(draw)
    least = start + (not _includes_end(draw, node))
    term = high.node
    if isinstance(term, ast.BinOp) and isinstance(term.op, ast.Sub | ast.Add):
        offset = literal_at(child(high, term.right))
        if not isinstance(offset, int):
            return Population(draw, high, least)
        least += offset if isinstance(term.op, ast.Sub) else -offset
        high = child(high, term.left)
    return (
        Population(draw) if isinstance(high.node, ast.Constant) else Population(draw, high, least)
    )


def _ends(draw: Span, call: ast.Call) -> tuple[Span | None, Span | None]:
    """The low and high bounds of a draw.

    The forms are `randint(n)`, `randint(a, b)`, and torch's `randint(n, size)` and `randint(a, b,
    size)`.
    """
    given = [child(draw, node) for node in call.args]
    is_torch = _library(draw, call).startswith("torch")
    if is_torch and argument(draw, "size") is None:
        given = given[:-1]
    low, high = argument(draw, "low"), argument(draw, "high")
    if high is not None:
        return low or next(iter(given), None), high
    if len(given) >= 2:
        return given[0], given[1]
    return None, next(iter(given), low)


def _includes_end(draw: Span, call: ast.Call) -> bool:
    """Whether the upper bound can be drawn, as in the standard library's `randint`.

    That is the only `randint` that takes exactly two plain arguments.
    """
    library = _library(draw, call)
    is_plain = not library and len(call.args) == 2 and not call.keywords
    return last_name(call) == "randint" and (library.startswith("random.") or is_plain)


def _library(draw: Span, call: ast.Call) -> str:
    return library_name(draw) or (child(draw, call.func).text if is_quoted(draw) else "")

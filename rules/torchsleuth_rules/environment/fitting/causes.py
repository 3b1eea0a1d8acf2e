"""Chooses the line to change from what is alive at the peak."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from torchsleuth.findings import Fix, Location, Related
from torchsleuth.findings.phrases import size_text
from torchsleuth.rehearsal.gauges.memory import Holding, Memory, Part
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.environment.fitting.pairwise import broadcast_in, without_pairs
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.places import ancestors, child, function_name, statement_at
from torchsleuth_rules.support.wording import listed, shape_text

# A line stands out once it accounts for this much of the peak.
_LARGE_SHARE = 0.5


@dataclass(frozen=True)
class Cause:
    """The main cause of a memory peak.

    `text` completes the finding's sentence about the peak. `advice` is shown if there is no fix.
    """

    text: str
    place: Location | None
    advice: str
    fix: Fix | None = None
    related: list[Related] = field(default_factory=list)
    depends_on_batch: bool = True


def outstanding(memory: Memory, card: int, facts: Facts) -> Cause | None:
    """Finds a cause that dominates the peak. None if no single one does."""
    return (
        _model(memory, card)
        or _unused_graph(memory, card, facts)
        or _blow_up(memory, facts)
        or _resident(memory)
    )


def _model(memory: Memory, card: int) -> Cause | None:
    held = [h for h in memory.holdings if h.kind == "weights" and h.stack]
    if memory.fixed < card or not held:
        return None
    weights = memory.split["weights"]
    is_one_layer = held[0].size >= _LARGE_SHARE * weights
    shared = (
        places[0] for places in zip(*(h.stack for h in held), strict=False) if len(set(places)) == 1
    )
    place = held[0].place if is_one_layer else [held[0].place, *shared][-1]
    state = next((h for h in memory.holdings if h.kind == "optimizer state" and h.place), None)
    return Cause(
        f"the weights, their gradients and the optimizer's state alone take "
        f"{size_text(memory.fixed)}, so no batch size fits",
        place,
        "Make the model smaller, freeze or shard part of it, or use an optimizer with less state.",
        related=[Related(state.place, describe(state))] if state and state.place else [],
        depends_on_batch=False,
    )


def _unused_graph(memory: Memory, card: int, facts: Facts) -> Cause | None:
    graph = memory.unused_graph
    if graph is None or not graph.stack:
        return None
    # Without a graph, a layer's input and output are still alive together.
    if graph.size < _LARGE_SHARE * memory.peak and memory.peak - graph.size / 2 > card:
        return None
    place = caller_of(graph, facts)
    return Cause(
        f"this call keeps {size_text(graph.size)} for a backward pass that never comes",
        place,
        "Run it under `torch.no_grad()`.",
        without_gradients(statement_at(facts, place)),
    )


def caller_of(part: Part, facts: Facts) -> Location:
    """The innermost line that is not in a model's own `forward`."""
    outside = (p for p in part.stack[::-1] if function_name(statement_at(facts, p)) != "forward")
    return next(outside, part.stack[-1])


def without_gradients(statement: Span | None) -> Fix | None:
    """Puts the statement under `no_grad`, or its whole loop if that loop does not train."""
    if statement is None:
        return None
    around = (n for n in ancestors(statement) if isinstance(n, ast.For | ast.FunctionDef))
    loop = next(around, None)
    if isinstance(loop, ast.For) and not calls_in(child(statement, loop), "backward", "step"):
        statement = child(statement, loop)
    return edits.make_fix(
        "Run it under `torch.no_grad()`",
        statements.indent_under(statement, statement, "with {torch.no_grad}():"),
        assumption="nothing later differentiates these results",
    )


def _blow_up(memory: Memory, facts: Facts) -> Cause | None:
    blow_up = memory.blow_up
    if blow_up is None or not blow_up.stack or blow_up.size < _LARGE_SHARE * memory.peak:
        return None
    statement = statement_at(facts, blow_up.stack[-1])
    # A blow-up inside a library, such as its attention, can only be fixed by smaller sizes.
    is_library = memory.batch is not None and memory.batch.stack == blow_up.stack
    broadcast = broadcast_in(statement)
    if is_library and not broadcast:
        return None
    operands = listed(shape_text(shape) for shape in blow_up.operands)
    return Cause(
        f"this line makes {shape_text(blow_up.shape)} out of {operands}, and tensors of that size "
        f"take {size_text(blow_up.size)}",
        broadcast.location if broadcast else blow_up.stack[-1],
        "Compute it in pieces, or with an operation that never holds all of it, such as "
        "`torch.cdist`, a matrix product or `scaled_dot_product_attention`.",
        without_pairs(statement),
    )


def _resident(memory: Memory) -> Cause | None:
    """Blames data that stays on the card whatever the batch size, such as a whole dataset."""
    largest, batch = memory.holdings[0], memory.batch
    if largest.kind != "other" or largest.size < _LARGE_SHARE * memory.peak:
        return None
    if batch and largest.shape[:1] in ((batch.rows,), (batch.drawn,)):
        return None
    return Cause(
        f"this line puts {size_text(largest.size)} there",
        largest.place,
        "Keep the data in main memory, and move one batch at a time.",
        depends_on_batch=False,
    )


def describe(holding: Holding) -> str:
    kind = "data" if holding.kind == "other" else holding.kind
    largest = f"{holding.dtype} {shape_text(holding.shape)}"
    detail = f", the largest {largest}" if holding.count > 1 else f": {largest}"
    return f"{size_text(holding.size)} of {kind}{detail if holding.shape else ''}"

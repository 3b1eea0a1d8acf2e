"""NaNs that come from float16's narrow range, and the line that chose float16."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.findings import Fix, Location
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, Tensor
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import child, span_at

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Origin

HALF = "float16"
SMALLEST = 6e-8
# These divide by a mean of squared gradients, plus an epsilon that float16 rounds to 0.
_ADAPTIVE = ("Adam", "AdamW", "NAdam", "RAdam", "Adamax", "RMSprop", "Adagrad")
_DIVIDING = ("div", "adam", "adagrad")
_MAKING_WEIGHTS = (".__init__", "from_pretrained", "from_config", "?.half", "Parameter")
_WORDS = (HALF, "half")


def is_adaptive(update: Origin) -> bool:
    return any(word in update.operation for word in _DIVIDING)


def half_weights(facts: Facts) -> Iterator[tuple[Operation, Span]]:
    """Yields each adaptive optimizer that steps float16 weights, with the cast that made them.

    An optimizer that is never stepped directly is skipped: a wrapper may keep float32 copies.
    """
    for built in facts.operations("Optimizer.__init__"):
        optimizer = built.layer
        if optimizer is None or optimizer.name not in _ADAPTIVE or optimizer.cls is not None:
            continue
        epsilon = built.number("eps")
        is_lost = built.operand("eps") is None or (epsilon and 0 <= epsilon.high < SMALLEST)
        steps = (step.layer is optimizer for step in facts.operations("Optimizer.step"))
        if is_lost and built.operand("fused") is None and any(steps):
            yield from ((built, cast) for cast in cast_to_half(built, facts)[:1])


def cast_to_half(built: Operation, facts: Facts) -> list[Span]:
    weights = getattr(built.value("params"), "elements", ())
    learnt = (w for w in weights if isinstance(w, Tensor) and w.grad.requires and w.dtype)
    dtypes = [w.dtype for w in learnt if w.dtype and w.dtype.name == HALF]
    if any(origin.is_assumed for dtype in dtypes for origin in dtype.origins):
        return []
    model = getattr(built.value("params"), "source", None)
    casts = [op for op in facts.operations("Module.to") if op.layer is model and op.value("dtype")]
    if casts:
        last = casts[-1]
        is_half = getattr(last.value("dtype"), "name", "") == HALF
        is_sure = built.context.implies(last.context) and not last.context.assumptions
        return [last.span] if is_half and is_sure and last.trace is built.trace else []
    return [dtype.origins[0].span for dtype in dtypes if dtype.origins]


def choice_of_half(call: Span | None) -> Span | None:
    """The `half()` or the `torch.float16` in a call, or behind one of its arguments."""
    if call is None:
        return None
    calls = [child(call, node) for node in ast.walk(call.node) if isinstance(node, ast.Call)]
    given = (follow(argument)[-1] for one in calls for argument in given_to(one))
    for span in (*calls, call, *given):
        if last_name(span.node) in _WORDS or literal_at(span) in _WORDS:
            return span
    return None


def choices_of_half(facts: Facts) -> list[Span]:
    """Where the program casts a module to float16, or builds or loads one in it."""
    calls = (operation for trace in facts.traces for operation in trace.operations)
    making = {
        call.span: None
        for call in calls
        if call.name == "Module.to" or call.spelling.endswith(_MAKING_WEIGHTS)
        if not call.context.speculative
    }
    return list(dict.fromkeys(filter(None, map(choice_of_half, making))))


def chosen_at(weight: Origin, facts: Facts | None) -> tuple[Location | None, Span | None]:
    """Where a parameter got its dtype: at its last cast, or else where it was built."""
    layer = weight.layer
    place = (layer.cast_at or layer.constructed_at) if layer else None
    choice = choice_of_half(span_at(facts, place))
    return (choice.location if choice else place), choice


def wider_types(choice: Span | None) -> list[Fix | None]:
    return [
        edits.make_fix(
            "Keep the weights in float32",
            _retyped(choice, "float32", "float"),
            assumption="they fit in memory; `autocast` can still compute in float16",
        ),
        edits.make_fix(
            "Use bfloat16",
            _retyped(choice, "bfloat16", "bfloat16"),
            assumption="the device has it, and very small updates may be rounded away",
        ),
    ]


def _retyped(choice: Span | None, dtype: str, method: str) -> edits.Edits:
    if choice is not None and isinstance(choice.node, ast.Constant):
        return edits.replace(choice, choice.text.replace(str(choice.node.value), dtype))
    is_call = choice is not None and isinstance(choice.node, ast.Call)
    return arguments.rename_method(choice, method if is_call else dtype)


def vanished_epsilon(origin: Origin) -> tuple[Origin, float] | None:
    """Finds the nearest float16 operation whose epsilon rounded to 0, and that epsilon."""
    for step in list(origin.ancestry())[:8]:
        numbers = (s.value for s in step.arguments if isinstance(s.value, float))
        lost = next((number for number in numbers if 0 < number < SMALLEST / 2), None)
        if lost and step.dtype == HALF and (step is origin or step.minimum == 0):
            return step, lost
    return None

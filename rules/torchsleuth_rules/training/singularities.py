"""Operations whose value or gradient is not finite at zero, and edits that keep zero away."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.blame import failing_operations
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.lineage import producer
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.names import short_name
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.wording import code

LOGARITHMS = ("log", "log2", "log10")
ROOTS = ("sqrt", "rsqrt")
SAME_VALUES = ("view", "reshape", "squeeze", "unsqueeze", "flatten", "getitem", "gather")


def logarithms_of_probabilities(facts: Facts) -> Iterator[tuple[Operation, Operation]]:
    """Yields each differentiated `log(p)` or `log(1 - p)`, with `p`'s sigmoid or softmax."""
    seen = set()
    for logarithm in facts.operations(*(f"torch.{name}" for name in LOGARITHMS)):
        source = None if logarithm.span in seen else _probability_behind(logarithm)
        seen.add(logarithm.span)
        if source is not None and logarithm.context.grad_enabled is not False:
            yield logarithm, source


def _probability_behind(operation: Operation) -> Operation | None:
    tensor = operation.tensor("input")
    while tensor is not None and tensor.grad.requires is not False:
        step = producer(tensor, operation)
        if step is None or short_name(step) in ("sigmoid", "softmax"):
            return step
        one = step.number("input")
        is_complement = short_name(step) == "sub" and one is not None and one.constant == 1
        if not is_complement and short_name(step) not in SAME_VALUES:
            return None
        operation, tensor = step, step.tensor("other" if is_complement else "input")
    return None


def only_call(failure: Failure, name: str) -> Span | None:
    spans = {o.span for o in failing_operations(failure) if short_name(o) == name}
    return spans.pop() if len(spans) == 1 else None


def bound_probabilities(source: Span) -> Fix | None:
    return edits.make_fix(
        "Keep the probabilities away from 0 and 1",
        edits.append_call(source, "clamp(1e-6, 1 - 1e-6)"),
        assumption="a saturated prediction may lose its gradient; a loss on logits would keep it",
    )


def keep_away(call: Span | None, operation: str) -> Fix | None:
    """Returns a fix that keeps a logarithm's or root's input, or a divisor, away from 0."""
    node = call.node if call else None
    operand: ast.AST | None = None
    if isinstance(node, ast.BinOp) and operation == "div":
        operand = node.right
    elif isinstance(node, ast.BinOp) and operation == "pow":
        exponent = literal_at(child(call, node.right)) if call else None
        operand = node.left if isinstance(exponent, float) and 0 < exponent < 1 else None
    elif isinstance(node, ast.Call) and operation in (*LOGARITHMS, *ROOTS):
        is_method = not node.args and isinstance(node.func, ast.Attribute)
        given = [getattr(node.func, "value", None)] if is_method else node.args
        operand = given[0] if len(given) == 1 and last_name(node) == operation else None
    if call is None or operand is None:
        return None
    span = child(call, operand)
    return edits.make_fix(
        f"Keep {code(span)} away from 0",
        edits.wrap(span, "{} + 1e-8")
        if operation == "div"
        else edits.append_call(span, "clamp(min=1e-8)"),
        assumption=f"{code(span)} is never meant to be negative, and reaches 0 only now and then",
    )

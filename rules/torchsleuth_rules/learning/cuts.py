"""Finds the source text responsible for an operation that drops a gradient."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Fix, Location
from torchsleuth.rehearsal.gauges.weights import Cut, Weights
from torchsleuth.source.facts import Facts, Operation, Scope
from torchsleuth.source.values import Instance, Number, Span, Tensor
from torchsleuth_rules.support import arguments, edits, statements
from torchsleuth_rules.support.calls import calls_in, given_to, receiver
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.literals import entries_of
from torchsleuth_rules.support.places import ancestors, child, header, parent, statement_at
from torchsleuth_rules.support.stacks import nodes_that_ran, underlined
from torchsleuth_rules.support.steps import BACKWARD
from torchsleuth_rules.support.wording import callee, code

_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")
_CHECKPOINTING = ("gradient_checkpointing_enable", "gradient_checkpointing", "use_reentrant")
_TRAINED = "the weights before this point are meant to be trained"
_FREEZE = "If they are meant to stay as they are, say so with `requires_grad_(False)`."
_TEXTS = {
    "value": "passes on the values without their gradient",
    "discrete": "gives whole numbers, which have no gradient",
    "flat": "has a gradient of zero everywhere",
    "switched-off": "computes without gradients",
}


@dataclass(frozen=True)
class Break:
    """The code that cuts a gradient. `is_explicit` means that it has no other purpose."""

    text: str
    place: Location
    fix: Fix | None = None
    advice: str = _FREEZE
    is_explicit: bool = False
    may_be_meant: bool = False


def locate(cut: Cut, reading: Weights, measured: Measured) -> Break | None:
    facts = measured.facts()
    frames = [span for place in cut.stack if (span := statement_at(facts, place))]
    if not frames:
        return None
    if cut.kind == "checkpoint":
        return _checkpoint(frames, measured)
    if cut.kind == "switched-off":
        for frame in frames:
            if found := _switch_around(frame, reading):
                return found
    name = cut.through[0] if cut.through else cut.operation
    span = _expression(frames[-1], cut.stack[-1].line, name)
    return Break(
        f"{code(span) if span else 'this'} {_TEXTS.get(cut.kind, _TEXTS['value'])}",
        span.location if span else underlined(facts, cut.stack[-1]),
        _reconnection(span, name, cut.kind) if span else None,
        is_explicit=name in ("detach", "data") or cut.kind == "switched-off",
        may_be_meant=cut.is_in_layer
        or (cut.kind == "switched-off" and not cut.through)
        or (name in ("detach", "data") and _is_optional(span or frames[-1], reading)),
    )


def _expression(statement: Span, line: int, name: str) -> Span | None:
    def is_it(node: ast.AST) -> bool:
        if isinstance(node, ast.Compare):
            return name in ("gt", "ge", "lt", "le", "eq", "ne")
        is_named = isinstance(node, ast.Call) or (
            isinstance(node, ast.Attribute) and name == "data"
        )
        return is_named and last_name(node) == name

    found = [child(statement, node) for node in ast.walk(statement.node) if is_it(node)]
    found = [span for span in found if span.location.line <= line <= span.location.end_line]
    return found[0] if len(found) == 1 else None


def _is_optional(span: Span, reading: Weights) -> bool:
    """Whether a flag or a phase decides on the cut, while training goes on either way."""
    for node in ancestors(span):
        place = child(span, node).location if hasattr(node, "lineno") else None
        if isinstance(node, ast.FunctionDef) or not place:
            break
        if isinstance(node, ast.If | ast.IfExp) and not any(
            map(place.touches, reading.backward_lines)
        ):
            return "training" not in ast.unparse(node.test)
    return False


def _switch_around(frame: Span, reading: Weights) -> Break | None:
    for node in (frame.node, *ancestors(frame)):
        is_function = isinstance(node, ast.FunctionDef)
        switches = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
        switches += getattr(node, "decorator_list", []) if is_function else []
        for switch in (child(frame, each) for each in switches if last_name(each) in _SWITCHES):
            is_flagged = any(not isinstance(s.node, ast.Constant) for s in given_to(switch))
            return Break(
                f"{code(switch)} switches gradients off on the way to the loss",
                switch.location,
                None if is_function else _without_block(child(frame, node)),
                is_explicit=True,
                may_be_meant=is_flagged or _is_optional(child(frame, node), reading),
            )
        if is_function:
            break
    return None


def _without_block(block: Span) -> Fix | None:
    if not isinstance(block.node, ast.With) or len(block.node.items) > 1:
        return None
    _, *body = block.text.splitlines()
    is_plain = (
        body and header(block).line + 1 == block.node.body[0].lineno and '"""' not in block.text
    )
    return edits.make_fix(
        "Compute this with gradients",
        statements.replace_statement(block, textwrap.dedent("\n".join(body))) if is_plain else (),
        assumption=_TRAINED,
    )


def _reconnection(span: Span, name: str, kind: str) -> Fix | None:
    node = span.node
    inner = child(span, node.value) if isinstance(node, ast.Attribute) else receiver(span)
    if name == "sample":
        change = arguments.rename_method(span, "rsample")
        return edits.make_fix("Draw with `rsample`", change, assumption=_TRAINED)
    if inner is None:
        return None
    if kind == "flat":
        # The fix evaluates the operand twice, so it is offered only for a plain name.
        is_cheap = isinstance(inner.node, ast.Name)
        text = f"{inner.text} + ({span.text} - {inner.text}).detach()"
        return edits.make_fix(
            "Pass the gradient straight through",
            edits.replace(span, text) if is_cheap else (),
            assumption="the gradient of the unrounded value is a fair stand-in",
        )
    is_converted = last_name(parent(span)) in ("numpy", "cpu", "tolist")
    if name not in ("detach", "data", "item", "tensor") or is_converted:
        return None
    return edits.make_fix(f"Remove `{name}`", edits.unwrap(span, inner.node), assumption=_TRAINED)


def _checkpoint(frames: list[Span], measured: Measured) -> Break | None:
    for frame in reversed(frames):
        if not hasattr(frame.node, "body"):
            for call in calls_in(frame, "checkpoint", "checkpoint_sequential"):
                return _reentrant(call)
    # A library makes the checkpoint call, so find where the project turned checkpointing on.
    asked = [
        span
        for span in nodes_that_ran(measured, _CHECKPOINTING)
        if (isinstance(span.node, ast.keyword) and span.node.arg in _CHECKPOINTING)
        or (isinstance(span.node, ast.Call) and last_name(span.node) in _CHECKPOINTING)
        or (isinstance(span.node, ast.Constant) and span.node.value == "use_reentrant")
    ]
    chosen = min(asked, key=lambda span: "use_reentrant" not in span.text, default=frames[-1])
    text = (
        "checkpointing is reentrant, and none of the checkpointed layers' inputs needs a gradient"
    )
    advice = "Set `use_reentrant` to `False`, or call `model.enable_input_require_grads()`."
    return Break(text, chosen.location, _not_reentrant(chosen), advice)


def _not_reentrant(span: Span) -> Fix | None:
    for node in filter(None, (*ast.walk(span.node), parent(span))):
        if value := entries_of(child(span, node)).get("use_reentrant"):
            change = edits.replace(value, "False")
            return edits.make_fix("Use non-reentrant checkpointing", change, assumption=_TRAINED)
    return None


def _reentrant(call: Span) -> Break:
    text = f"no input of {callee(call)} needs a gradient, so its reentrant form passes none back"
    change = arguments.set_argument(call, "use_reentrant", "False")
    fix = edits.make_fix("Use non-reentrant checkpointing", change, assumption=_TRAINED)
    return Break(text, call.location, fix, "Pass `use_reentrant=False`.")


def blind_checkpoints(facts: Facts) -> Iterator[tuple[str, Break]]:
    """Finds reentrant checkpoints of trainable layers where no input needs a gradient."""
    for trace in {backward.trace for backward in facts.operations(BACKWARD)}:
        seen: set[int] = set()
        for operation in trace.operations:
            for scope in operation.context.scopes:
                is_new = scope.kind == "checkpoint" and scope.identity not in seen
                if is_new and _is_trainable(operation) and _is_blind(scope):
                    seen.add(scope.identity)
                    yield f"what {code(given_to(scope.span)[0])} trains", _reentrant(scope.span)


def _is_trainable(operation: Operation) -> bool:
    weight, context = operation.tensor("weight"), operation.context
    is_run = context.grad_enabled and not context.speculative
    return bool(is_run and weight and weight.role == "parameter" and weight.grad.requires)


def _is_blind(scope: Scope) -> bool:
    given = scope.subject.arguments if isinstance(scope.subject, Instance) else {}
    reentrant = given["use_reentrant"].value if "use_reentrant" in given else None
    if not isinstance(reentrant, Number) or reentrant.constant != 1 or not given_to(scope.span):
        return False
    inputs = [o.value for name, o in given.items() if name.isdigit() or name in ("input", "*")]
    return bool(inputs) and all(
        isinstance(value, Tensor) and value.grad.requires is False for value in inputs
    )

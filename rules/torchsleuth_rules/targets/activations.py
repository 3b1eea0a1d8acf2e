"""Edits to a model's last activation, whether it is a function, a method or a layer."""

from __future__ import annotations

import ast

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import call_instead, remove_argument, rename_method
from torchsleuth_rules.support.dataflow import targets
from torchsleuth_rules.support.edits import Edits, replace, unwrap
from torchsleuth_rules.support.places import child, is_part_of, parent
from torchsleuth_rules.support.statements import delete_statement


def remove_activation(step: Operation | None, facts: Facts) -> Edits:
    if step is None:
        return ()
    given = step.operands.get("input")
    is_direct = given and isinstance(step.span.node, ast.Call) and _is_applied_alone(step, facts)
    if given and is_direct:
        around = parent(step.span)
        if around and [ast.unparse(target) for target in targets(around)] == [given.text]:
            return delete_statement(step.span)
        return unwrap(step.span, given.span.node)
    if step.layer is None or not _is_own_layer(step, facts):
        return ()
    return _drop_last(step.layer.span) or replace(step.layer.span, "{torch.nn.Identity}()")


def swap_activation(step: Operation | None, kind: str, facts: Facts) -> Edits:
    """Replaces an activation with `kind`: sigmoid, or softmax with the log-softmax's options."""
    if step is None:
        return ()
    given = step.operands.get("input")
    if kind == "sigmoid" and given and _is_applied_alone(step, facts):
        return replace(step.span, f"{{torch.sigmoid}}({given.text})")
    if step.layer is None:
        return rename_method(step.span, kind)
    if not _is_own_layer(step, facts):
        return ()
    if kind == "sigmoid":
        return replace(step.layer.span, "{torch.nn.Sigmoid}()")
    return call_instead(step.layer.span, "torch.nn.Softmax")


def _is_applied_alone(step: Operation, facts: Facts) -> bool:
    """Whether the call runs only this activation, unlike the call of a `Sequential`."""
    there = facts.operations_at(step.location.path, step.location.line)
    is_inside = is_part_of(step.operands["input"].span, step.span)
    return is_inside and all(o.name == step.name for o in there if o.span == step.span)


def _is_own_layer(step: Operation, facts: Facts) -> bool:
    """Whether the layer is used only here, and not also between hidden layers."""
    built = step.layer.span if step.layer else None
    uses = {o.span for o in facts.operations(step.name) if o.layer and o.layer.span == built}
    return len(uses) == 1 or isinstance(built and parent(built), ast.Call)


def _drop_last(layer: Span) -> Edits:
    """Removes a `Sequential`'s last layer, which leaves the other layers' names unchanged."""
    around = parent(layer)
    if (
        not isinstance(around, ast.Call)
        or len(around.args) < 2
        or around.args[-1] is not layer.node
    ):
        return ()
    return remove_argument(child(layer, around), "", len(around.args) - 1)

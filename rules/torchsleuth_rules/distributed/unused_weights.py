"""Which weights of a wrapped model get no gradient, and why, as far as the source shows."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Bound, Instance, Span, Union, Unknown
from torchsleuth.source.values.modules import ITEMS, OPAQUE, descendants, members
from torchsleuth_rules.distributed.wrappings import (
    Weight,
    Wrapping,
    has_no_gradient_input,
    reentrant_checkpoint,
    truth,
)
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import ancestors, function_name, function_of, parent
from torchsleuth_rules.support.steps import is_opaque

NEVER_RUN, DROPPED, FROZEN, CHECKPOINTED = "never run", "dropped", "frozen", "checkpointed"
# Layer options that add parameters which the interpreter does not list.
_ADDING_WEIGHTS = {"kdim", "vdim", "add_bias_kv", "proj_size"}
_REFLECTION = {"getattr", "children", "named_children", "modules", "named_modules", "_modules"}
_REFLECTION |= {"parameters", "named_parameters", "__dict__", "vars", "get_submodule"}


class Reason(NamedTuple):
    """Why a weight gets no gradient. `span` is what freezes, checkpoints or runs it."""

    kind: str
    span: Span | None = None


def reason_for(weight: Weight, wrapping: Wrapping) -> Reason | None:
    if freezing := _freezing(weight, wrapping):
        return Reason(FROZEN, freezing.span)
    uses = wrapping.uses[weight]
    if not uses:
        return Reason(NEVER_RUN) if any(wrapping.uses.values()) else None
    checkpoints = [reentrant_checkpoint(use) for use in uses]
    if checkpoints[0] and all(scope and has_no_gradient_input(scope) for scope in checkpoints):
        return Reason(CHECKPOINTED, checkpoints[0].span)
    if wrapping.graph and wrapping.graph.isdisjoint(uses):
        return Reason(DROPPED, uses[0].span)
    return None


def _freezing(weight: Weight, wrapping: Wrapping) -> Operation | None:
    for operation in reversed(wrapping.switches):
        tensor, layer = operation.tensor("input"), operation.layer
        path = wrapping.paths.get(layer) if layer else None
        is_below = path is not None and weight.name.startswith(f"{path}.".lstrip("."))
        if is_below or (tensor is not None and tensor.identity == weight.tensor.identity):
            is_on = truth(operation.operands.get("requires_grad"), default=True)
            return operation if is_on is False else None
    return None


def numbered(wrapping: Wrapping) -> list[Weight]:
    """The weights whose indices in torch are certain: those before the first unknown part."""
    layers = set(takewhile(bool, _in_order(wrapping.model, set())))
    return list(takewhile(lambda w: w.layer in layers and w.tensor.grad.requires, wrapping.weights))


def _in_order(layer: Instance, seen: set[Instance]) -> Iterator[Instance | None]:
    """Yields the layers in torch's order, with None for a part whose weights are unknown."""
    seen.add(layer)
    items = layer.attributes.get(ITEMS)
    is_known = OPAQUE not in layer.attributes and getattr(items, "complete", items is None)
    if layer.cls is None and items is None:
        vague = {name for name, value in members(layer) if isinstance(value, Unknown)}
        is_known = is_known and vague <= layer.arguments.keys() - {"bias"} | {"padding_idx"}
        is_known = is_known and _ADDING_WEIGHTS.isdisjoint(layer.arguments)
    yield layer if is_known else None
    for name, value in members(layer) if layer.cls or items is not None else ():
        if isinstance(value, Instance) and value.is_module and value not in seen:
            yield from _in_order(value, seen)
        elif isinstance(value, Unknown | Union) and not name.startswith("<"):
            yield None


def surely_never_run(wrapping: Wrapping, facts: Facts) -> Iterator[Weight]:
    """Yields the weights that never run.

    The interpreter can skip calls, so the text must also show that nothing could run them.
    """
    operations = wrapping.operation.trace.operations
    handed = {one for operation in operations for one in _handed_over(operation, wrapping)}
    hidden = {layer for one in handed for _, layer in descendants(one)}
    ran = {wrapping.paths[w.layer] for w, uses in wrapping.uses.items() if uses}
    layers = {path: layer for layer, path in wrapping.paths.items()}
    idle = [weight for weight, uses in wrapping.uses.items() if not uses]
    for path, _ in wrapping.groups(idle) if ran else ():
        above, _, name = path.rpartition(".")
        owner = layers.get(above)
        if owner is None or owner.cls is None or {ITEMS, OPAQUE} & owner.attributes.keys():
            continue
        if not _reflects(owner) and not any(_may_run(s, operations) for s in _reads(name, facts)):
            inside = (w for w in idle if f"{w.name}.".startswith(f"{path}."))
            yield from (w for w in inside if w.tensor.grad.requires and w.layer not in hidden)


def _handed_over(operation: Operation, wrapping: Wrapping) -> Iterator[Instance]:
    """Yields the layers passed to unknown code. Lightning methods such as `log` run none."""
    for name, operand in operation.operands.items() if is_opaque(operation) else ():
        value = operand.value
        value = (
            value.positional[0].value if isinstance(value, Bound) and value.positional else value
        )
        is_hook = name == "self" and operation.name.startswith("?.log")
        is_known = operation.name.startswith(("lightning.", "accelerate.", "transformers.Trainer"))
        if isinstance(value, Instance) and value in wrapping.paths and not (is_hook or is_known):
            yield value


def _reflects(owner: Instance) -> bool:
    classes = owner.cls.order if owner.cls else ()
    methods = (n for c in classes for n in getattr(c.span.node, "body", ()))
    running = (m for m in methods if not _is_setting_up(getattr(m, "name", "")))
    return any(last_name(node) in _REFLECTION for method in running for node in ast.walk(method))


def _is_setting_up(function: str) -> bool:
    return "init" in function or function in ("configure_optimizers", "reset_parameters")


def _reads(name: str, facts: Facts) -> Iterator[Span]:
    for file in facts.files.mentioning([name]):
        for node in file.nodes_mentioning({name}):
            is_read = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
            if (is_read and last_name(node) == name) or getattr(node, "value", None) == name:
                yield file.span(node)


def _may_run(read: Span, operations: list[Operation]) -> bool:
    """Whether this mention of a layer may run it in training.

    It cannot if it is a call in an `if` arm that the interpreter skipped or ran without gradients.
    """
    function = function_of(read)
    if function is None:
        return True
    if function_name(read) == "__init__":
        return not isinstance(parent(read), ast.Attribute)
    there = [
        o for o in operations if o.context.function and o.context.function.node is function.node
    ]
    nodes = [read.node, *ancestors(read)]
    arms = [
        inner
        for inner, outer in pairwise(nodes)
        if isinstance(outer, ast.If | ast.IfExp) and inner is not outer.test
    ]
    if not (there and arms):
        return True
    inside = set(ast.walk(arms[0]))
    is_call = isinstance(call := parent(read), ast.Call) and call.func is read.node
    return not is_call or any(
        o.span.node in inside and o.context.grad_enabled is not False for o in there
    )

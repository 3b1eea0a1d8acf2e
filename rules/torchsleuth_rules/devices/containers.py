"""Layers and parameters that a module keeps in a plain list, tuple or dict."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Mapping, Mutable, Sequence, Span, Tensor, Value
from torchsleuth.source.values.modules import descendants, members
from torchsleuth_rules.devices.mismatches import DeviceClash, owns
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import (
    ancestors,
    child,
    in_same_function,
    parent,
)
from torchsleuth_rules.support.scopes import is_builtin

_ONLY_READING = {"len", "zip", "enumerate", "reversed", "iter", "print", "isinstance"}
_REGISTERING = {"add_module", "register_module", "register_parameter", "setattr", "__setattr__"}


@dataclass(frozen=True)
class Hidden:
    """A plain container that `assignment` gives `owner`, with its unregistered `items`."""

    assignment: Operation
    owner: Instance
    items: tuple[Value, ...]
    is_mapping: bool
    is_uniform: bool

    @property
    def target(self) -> Span:
        return self.assignment.span

    @property
    def holds_layers(self) -> bool:
        return isinstance(self.items[0], Instance)

    def is_used_by(self, operation: Operation) -> bool:
        own = {weight.origins for item in self.items for weight in _weights(item)}
        given = (operand.value for operand in operation.operands.values())
        return any(_is_parameter(value) and value.origins in own for value in given)

    def causes(self, clash: DeviceClash) -> bool:
        return clash.operation.trace is self.assignment.trace and any(
            owns(item, clash)
            if isinstance(item, Instance)
            else isinstance(item, Tensor) and clash.shares_placement(item)
            for item in self.items
        )


def hidden_members(facts: Facts, *, is_missed: bool = False) -> Iterator[Hidden]:
    """Yields the plain containers that hide trainable layers or parameters from a module.

    Layers made elsewhere are often hidden on purpose, so they count only with `is_missed`.
    """
    seen = set()
    for assignment in facts.operations("python.setattr"):
        owner, name = assignment.layer, getattr(assignment.span.node, "attr", "")
        if owner is None or owner.cls is None or (owner, name) in seen:
            continue
        seen.add((owner, name))
        container = _content(owner.attributes.get(name))
        elements = _elements(container)
        items = tuple(item for item in _flattened(elements) if _can_learn(item))
        items = tuple(item for item in items if is_missed or _is_lost(item, owner, assignment))
        if (
            items
            and not _may_be_registered(owner.cls.span.node, name)
            and not _are_trained(items, facts)
        ):
            is_uniform = all(type(element) is type(items[0]) for element in elements)
            is_mapping = isinstance(container, Mapping)
            named = not isinstance(container, Mapping) or all(
                type(k) is str for k in container.entries
            )
            yield Hidden(assignment, owner, items, is_mapping, is_uniform and named)


def layers_in_locals(facts: Facts) -> Iterator[Span]:
    """Yields the local variables that a constructor assigns a layer to and never uses."""
    for trace in facts.traces:
        for built in trace.operations:
            function, layer = built.context.function, built.layer
            if not (layer and function and getattr(function.node, "name", "") == "__init__"):
                continue
            around = parent(built.span) if layer.span == built.span and _can_learn(layer) else None
            target = around.targets[0] if isinstance(around, ast.Assign) else None
            if isinstance(target, ast.Name):
                names = (n.id for n in ast.walk(function.node) if isinstance(n, ast.Name))
                yield from [child(built.span, target)] if [*names].count(target.id) == 1 else ()


def readers_of(local: Span) -> list[Span]:
    """Finds where other methods read the local, bare or on `self`, though it is undefined."""
    cls = next((node for node in ancestors(local) if isinstance(node, ast.ClassDef)), None)
    name, member = local.text, f"self.{local.text.removeprefix('self_')}"
    nodes = (n for n in ast.walk(cls or ast.Pass()) if isinstance(n, ast.Name | ast.Attribute))
    mentions = [child(local, n) for n in nodes if spelling(n) in (name, member)]
    is_set = any(m.text == member and isinstance(vars(m.node)["ctx"], ast.Store) for m in mentions)
    is_method = any(getattr(node, "name", "") == name for node in getattr(cls, "body", ()))
    return [
        mention
        for mention in mentions
        if not is_set and not is_method and not in_same_function(mention, local)
        if mention.text == member or is_builtin(name, mention)
    ]


def converted_parameters(facts: Facts) -> Iterator[tuple[Span, Span]]:
    """Attributes set to `nn.Parameter(...).cuda()` or the like, each with its `Parameter` call."""
    for assignment in facts.operations("python.setattr"):
        tensor, value = assignment.tensor("value"), assignment.operands["value"].span
        if tensor is None or tensor.role is not None or tensor.grad.requires is False:
            continue
        node = value.node
        while isinstance(node, ast.BinOp | ast.Call) and last_name(node) != "Parameter":
            node = (
                node.left if isinstance(node, ast.BinOp) else getattr(node.func, "value", node.func)
            )
        is_plain_cast = last_name(value.node) in ("float", "cpu", "contiguous", "requires_grad_")
        if isinstance(node, ast.Call) and node is not value.node and not is_plain_cast:
            yield value, child(value, node)


def _content(value: Value | None) -> Value | None:
    return value.content if isinstance(value, Mutable) else value


def _elements(container: Value | None) -> tuple[Value, ...]:
    if isinstance(container, Mapping):
        return (*container.entries.values(), *filter(None, [container.rest]))
    return container.elements if isinstance(container, Sequence) else ()


def _flattened(elements: tuple[Value, ...]) -> list[Value]:
    return [item for element in elements for item in _elements(_content(element)) or (element,)]


def _is_parameter(value: Value) -> bool:
    return isinstance(value, Tensor) and value.role == "parameter"


def _weights(value: Value) -> list[Value]:
    if not isinstance(value, Instance) or not value.is_module:
        return [value] if _is_parameter(value) else []
    parts = (part for _, part in descendants(value))
    return [member for part in parts for _, member in members(part) if _is_parameter(member)]


def _can_learn(value: Value) -> bool:
    """Whether the value has a trainable weight.

    A frozen teacher is often kept in a list on purpose, to leave it out of checkpoints.
    """
    weights = (weight for weight in _weights(value) if isinstance(weight, Tensor))
    return any(weight.grad.requires is not False for weight in weights)


def _are_trained(items: tuple[Value, ...], facts: Facts) -> bool:
    """Whether the items are given to an optimizer by hand, so hiding them is deliberate."""
    own = {weight.origins for item in items for weight in _weights(item)}
    given = (_elements(_content(o.value("params"))) for o in facts.operations("Optimizer.__init__"))
    return any(weight.origins in own for weights in given for weight in weights)


def _is_lost(item: Value, owner: Instance, assignment: Operation) -> bool:
    """Whether the owner created the item and has not registered it anywhere else."""
    home = owner.cls.span.location if owner.cls else assignment.location
    parts = [part for _, part in descendants(owner)]
    if isinstance(item, Instance):
        return item not in parts and item.span.location.touches(home)
    is_own = any(origin.location.touches(home) for origin in item.origins)
    known = (member for part in parts for _, member in members(part) if isinstance(member, Tensor))
    # A value that may be the weights of either of two layers has the origins of both.
    return is_own and not any(
        set(member.origins) <= set(item.origins) for member in known if member.origins
    )


def _may_be_registered(owner: ast.AST, name: str) -> bool:
    """Whether a call may register the attribute, which the interpreter might have missed."""
    for call in (node for node in ast.walk(owner) if isinstance(node, ast.Call)):
        given = [node.value if isinstance(node, ast.Starred) else node for node in call.args]
        is_passed = any(isinstance(node, ast.Attribute) and node.attr == name for node in given)
        if last_name(call) in _REGISTERING or (is_passed and last_name(call) not in _ONLY_READING):
            return True
    return False

"""Gives up knowledge: of what unknown code may have changed, and of which element is which."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import collections, freezing, module_tree
from torchsleuth.source.interpreter.attribute_views import SHARED
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.effects import (
    attributes_at_stake,
    called_names,
    changed_members,
    changed_variables,
    names_in,
    parameter_names,
    rebound_variables,
)
from torchsleuth.source.interpreter.frames import Frame, Module
from torchsleuth.source.interpreter.heap import is_iterator, map_elements
from torchsleuth.source.outline import MUTATORS
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ANY_GRAD,
    ANY_RANGE,
    TRUE,
    Bound,
    Function,
    GraphNode,
    Instance,
    Library,
    Mapping,
    Method,
    Mutable,
    Number,
    Sequence,
    Tensor,
    Union,
    Unknown,
    Value,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_MAX_DEPTH = 2
_MAX_HELPERS = 16
_CHANGING_METHODS = frozenset(
    {*MUTATORS, "appendleft", "extendleft", "popleft", "popitem", "discard", "sort", "reverse"}
    | {"__setitem__", "__delitem__", "__iadd__", "__next__"}
)
_SETTERS = ("operator.setitem", "operator.iadd", "builtins.list.append")
CALLBACKS = (Function, Bound, Method)


def forget(machine: Machine, value: Value, depth: int = 0) -> None:
    """Forgets what code that was not followed could have changed in the value."""
    if is_iterator(value):
        machine.start(value)
    if type(value) is Tensor:
        if value.role is None and not value.presumed:
            tensor = machine.refreshed(value)
            grad = tensor.grad if tensor.grad.requires else ANY_GRAD
            blurred = tensor.updated(values=ANY_RANGE, activation=None, grad=grad)
            machine.overwrite(tensor, blurred, None)
    elif depth > _MAX_DEPTH:
        return
    elif type(value) is Mutable:
        content = value.content
        kind = content.kind if type(content) is Sequence else None
        unknown = collections.unknown_sequence(kind) if kind else collections.unknown_mapping()
        machine.store(value.slots, None, unknown)
        # Do this last, since a callback in the content may lead back to the container.
        forget(machine, content, depth)
    elif type(value) is Instance:
        if not value.is_module:
            hand_over_method(machine, value, "__call__")
        _forget_instance(machine, value, depth)
    elif type(value) in CALLBACKS:
        _forget_callback(machine, value)
    else:
        for part in _parts(value):
            if type(part) is not Tensor:
                forget(machine, part, depth + 1)


def _forget_callback(machine: Machine, callback: Value) -> None:
    given: list[Operand] = []
    while type(callback) is Bound:
        given = [*callback.positional, *given, *callback.keywords.values()]
        callback = callback.function
    if type(callback) is Function:
        _hand_over(machine, callback, given[0].value if given else None)
    elif type(callback) is Method and callback.name in _CHANGING_METHODS:
        share(machine, callback.receiver.value)
    if type(callback) is not Library or callback.name in _SETTERS:
        for operand in given:
            share(machine, operand.value)


def forget_arguments(machine: Machine, values: list[Value]) -> None:
    """Forgets the arguments of an unfollowed call. A tensor loses only its listed elements."""
    for value in values:
        if type(value) is not Tensor:
            forget(machine, value)
        elif (tensor := machine.refreshed(value)).listing:
            machine.overwrite(tensor, tensor.updated(values=tensor.values.unlisted()), None)


def forget_rows(machine: Machine, changed: Operand) -> None:
    """Forgets all the rows when `rows[i]` is changed and it is unknown which row that is."""
    node = changed.span.node
    if type(changed.value) is not Unknown or type(node) is not ast.Subscript:
        return
    if type(node.value) in (ast.Name, ast.Attribute):
        for row in _parts(collections.content_of(machine.evaluate(node.value))):
            if type(row) in (Mutable, Union):
                forget(machine, row)


def _hand_over(machine: Machine, function: Function, receiver: Value | None) -> None:
    """Forgets what the function may change, as unknown code may now call it at any time."""
    reached = _with_helpers(function)
    for one in reached:
        for container in forget_outer_variables(machine, one):
            share(machine, container)
        for dotted in sorted(changed_members(one)):
            name, _, member = dotted.partition(".")
            holder = None if name in parameter_names(one) else _visible(one.scope, name)
            if type(holder) is Instance:
                share(machine, holder.attributes.get(member))
    changes_given = [bool(changed_variables(one) & parameter_names(one)) for one in reached]
    if any(changes_given):
        for default in filter(
            None, (*function.node.args.defaults, *function.node.args.kw_defaults)
        ):
            held = (function.defaults or {}).get(default)
            share(machine, held or _visible(function.scope, getattr(default, "id", "")))
    # A helper changes its arguments, so any container that the function names may change.
    if any(changes_given[1:]):
        for name in sorted(names_in(function.scope.file, function.node)):
            share(machine, _visible(function.scope, name))
    owner = receiver or _visible(function.scope, "self")
    if type(owner) is Instance:
        names = attributes_at_stake(function, owner)
        for name in sorted(names):
            share(machine, owner.attributes.get(name))
            machine.store(owner.attributes, SHARED + name, TRUE)
        forget_attributes(machine, owner, names)


def hand_over_method(machine: Machine, owner: Instance, name: str) -> None:
    method = find_member(owner.cls, name) if owner.cls else None
    if type(method) is Function:
        _hand_over(machine, method, owner)


def _with_helpers(function: Function) -> list[Function]:
    """The function, and those that it calls by plain name, directly or indirectly."""
    reached = [function]
    for caller in reached:
        for name in sorted(called_names(caller)):
            callee = _visible(caller.scope, name) or _declared(caller.scope.module, name)
            is_room = len(reached) < _MAX_HELPERS
            if type(callee) is Function and is_room and all(f.node != callee.node for f in reached):
                reached.append(callee)
    return reached


def _declared(module: Module, name: str) -> Function | None:
    """Finds a top-level function, which is not among the variables until its first use."""
    node, top = module.outline.declarations.get(name), module.frame
    return Function(node, top.file.span(node), top) if type(node) is ast.FunctionDef else None


def share(machine: Machine, container: Value | None) -> None:
    """Marks a list, set or dictionary as one that unknown code may change at any time."""
    if type(container) is Mutable and SHARED not in container.slots:
        machine.store(container.slots, SHARED, TRUE)
        forget(machine, container)


def share_parts(machine: Machine, given: Value) -> None:
    """Calls `share` on each argument that is kept for a callback, like a thread's `args`."""
    for part in _parts(collections.content_of(given)):
        share(machine, part)


def forget_outer_variables(machine: Machine, function: Function) -> list[Mutable]:
    """Forgets what the function may change in enclosing scopes, and returns the containers."""
    for name in sorted(rebound_variables(function)):
        scope: Frame | None = function.scope
        while scope is not None and name not in scope.variables:
            scope = scope.parent
        if scope is not None:
            machine.store(scope.variables, name, Unknown(name))
    found = (_visible(function.scope, name) for name in sorted(changed_variables(function)))
    containers = [value for value in found if type(value) is Mutable]
    for container in containers:
        forget(machine, container)
    return containers


def _visible(scope: Frame | None, name: str) -> Value | None:
    while scope is not None and name not in scope.variables:
        scope = scope.parent
    return scope.variables[name] if scope else None


def _parts(value: Value) -> tuple[Value, ...]:
    if type(value) is Sequence:
        return value.elements
    if type(value) is Mapping:
        return tuple(value.entries.values())
    return value.options if type(value) is Union else ()


def _forget_instance(machine: Machine, instance: Instance, depth: int) -> None:
    if instance.is_module:
        module_tree.forget_placement(machine, instance)
        freezing.doubt_module(machine, instance)
        if "<items>" in instance.attributes and depth == 0:
            machine.store(instance.attributes, OPAQUE, TRUE)
        return
    if instance.cls is None and "Namespace" not in instance.kinds:
        return
    machine.store(instance.attributes, OPAQUE, TRUE)
    for name, value in list(instance.attributes.items()):
        if type(value) is Instance:
            if depth < _MAX_DEPTH:
                _forget_instance(machine, value, depth + 1)
        elif type(value) not in (Function, Bound, Unknown) and (name == ITEMS or name[0] != "<"):
            machine.store(instance.attributes, name, Unknown())


def forget_attributes(machine: Machine, instance: Instance, names: frozenset[str]) -> None:
    """Forgets the attributes `names`, which a method that was not followed may change."""
    for name in sorted(names):
        value = instance.attributes.get(name)
        if type(value) is Mutable:
            forget(machine, value)
        machine.store(instance.attributes, name, Unknown(name))


def one_of(value: Value, depth: int = 0) -> Value:
    """Makes a new object for one of the many elements that `value` stands for."""
    if type(value) is Tensor:
        grad = value.grad
        if grad.node is not None:
            grad = grad._replace(node=GraphNode(None))
        return value.derive(grad=grad, view=value.view, role=value.role)
    if type(value) is Unknown:
        return Unknown()
    if type(value) in (Sequence, Mapping) and depth < _MAX_DEPTH:
        return map_elements(value, lambda element: one_of(element, depth + 1))
    if type(value) is Number and depth == 0 and len(value.symbols) == 1:
        (symbol,) = value.symbols.values()
        if not symbol.choices:
            return Number.unknown("", *value.bounds, value.kind, value.origins)
    return value

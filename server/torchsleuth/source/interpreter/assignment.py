"""Assignment, unpacking and deletion."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import collections, failures, forgetting
from torchsleuth.source.interpreter.attribute_views import set_content
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.comparisons import NO_KEY, key_of
from torchsleuth.source.interpreter.expressions import literal_origins
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.modelled import call_model, tensor_behind
from torchsleuth.source.interpreter.operators import NAMES
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    Instance,
    Mutable,
    Number,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    as_tensor,
    join,
    unknown_size,
)
from torchsleuth.source.values.modules import ITEMS

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_NOTED = (Tensor, Number, Instance, Sequence)


def bind(machine: Machine, name: str, value: Value) -> None:
    frame = machine.frame
    machine.note_variable(name, value)
    if frame.outer_names is not None and name in frame.outer_names:
        machine.store(frame.outer_names[name].variables, name, value)
    else:
        frame.variables[name] = value


def assign(machine: Machine, target: ast.expr, operand: Operand) -> None:
    value = operand.value
    if type(target) is ast.Name:
        if type(value) is Unknown and not value.name:
            value.name = target.id
        elif type(value) in _NOTED:
            machine.note(target, value)
            if type(value) is Number:
                _name_symbol(value, target.id)
        bind(machine, target.id, machine.thaw(value))
    elif type(target) is ast.Attribute:
        if type(value) in _NOTED:
            machine.note(target, value)
        owner = machine.evaluate(target.value)
        machine.set_attribute(owner, target.attr, operand, machine.span(target))
    elif type(target) is ast.Subscript:
        container, index = machine.operand(target.value), machine.operand(target.slice)
        forgetting.forget_rows(machine, container)
        if type(container.value) is Mutable and _is_any_row(machine, target.value):
            operand = Operand(join(value, Unknown()), operand.span)
        machine.set_item(container, index, operand, machine.span(target))
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(machine, target, operand)


def _is_any_row(machine: Machine, node: ast.expr) -> bool:
    """Whether this is `rows[i]` with an unknown `i`.

    The result may then be one object that stands for all the rows, of which only one changes.
    """
    if type(node) is not ast.Subscript or type(node.slice) is ast.Constant:
        return False
    index = machine.frame.variables.get(getattr(node.slice, "id", None))
    return index is None or key_of(index) is NO_KEY


def note_accumulation(
    machine: Machine, target: Operand, value: Operand, span_node: ast.AST
) -> None:
    if type(value.value) is Tensor and machine.context.loops:
        operands = {"target": target, "value": value}
        machine.record("python.accumulate", machine.span(span_node), operands)


def _name_symbol(number: Number, name: str) -> None:
    if len(number.terms) == 1 and len(number.symbols) == 1 and 1 in number.terms.values():
        (symbol,) = number.symbols.values()
        if not symbol.name and not symbol.choices and (symbol.identity,) in number.terms:
            symbol.name = name


def _unpack(machine: Machine, target: ast.Tuple | ast.List, operand: Operand) -> None:
    sequence = machine.iterate(operand, machine.span(target))
    count = len(target.elts)
    star = next((i for i, part in enumerate(target.elts) if type(part) is ast.Starred), count)
    length = sequence.length.integer
    if length is not None and (length < count - 1 if star < count else length != count):
        failures.throw(machine, "ValueError")
        operation = machine.record("python.destructure", machine.span(target), {"value": operand})
        wanted = Number(count - (star < count), literal_origins(machine, target))
        message = f"{sequence.length} values cannot be unpacked into {wanted}"
        failures.report(machine, failures.UNPACKING, operation, message, (sequence.length, wanted))
        sequence = collections.unknown_sequence()
    for index, part in enumerate(target.elts):
        if type(part) is ast.Starred:
            middle = collections.some_of(sequence)
            if sequence.complete:
                end = len(sequence.items) - (count - star - 1)
                middle = Sequence.of(sequence.items[star:end], "list")
            assign(machine, part.value, Operand(machine.allocate(middle), operand.span))
            continue
        position = index if index < star else index - count
        value = collections.element_at(sequence, Number(position))
        if not sequence.complete and not 0 <= position < len(sequence.items):
            value = forgetting.one_of(value)
        assign(machine, part, Operand(value, operand.span))


def _learn_rank(machine: Machine, node: ast.Assign) -> None:
    """`batch, time, width = x.shape` shows that `x` has three dimensions."""
    target, source = node.targets[0], node.value
    if type(source) is ast.Call and not source.args and not source.keywords:
        source = source.func
    if type(source) is not ast.Attribute or source.attr not in ("shape", "size"):
        return
    if type(target) is not ast.Tuple or any(type(part) is ast.Starred for part in target.elts):
        return
    value = machine.frame.variables.get(getattr(source.value, "id", None))
    tensor = as_tensor(machine.current(as_tensor(value) or Unknown()))
    missing = len(target.elts) - len(tensor.shape.dims) if tensor else -1
    if value is not None and tensor is not None and tensor.shape.open and missing >= 0:
        leading = tuple(tensor.size(i) if i < 2 else unknown_size() for i in range(missing))
        machine.overwrite(tensor, tensor.updated(shape=Shape(leading + tensor.shape.dims)), None)


def _assign(machine: Machine, node: ast.Assign) -> bool:
    source, first = node.value, node.targets[0]
    if type(first) is ast.Tuple:
        _learn_rank(machine, node)
    if type(source) is ast.BinOp and type(source.op) is ast.Add and _same(first, source.left):
        left, right = machine.operand(source.left), machine.operand(source.right)
        note_accumulation(machine, left, right, node)
        span = machine.span(source)
        operand = Operand(machine.binary("add", left, right, span), span)
    else:
        operand = machine.operand(source)
    for target in node.targets:
        assign(machine, target, operand)
    return True


def _same(first: ast.expr, second: ast.expr) -> bool:
    if type(first) is ast.Attribute and type(second) is ast.Attribute:
        return first.attr == second.attr and _same(first.value, second.value)
    return type(first) is ast.Name and type(second) is ast.Name and first.id == second.id


def _annotated(machine: Machine, node: ast.AnnAssign) -> bool:
    if node.value is not None:
        assign(machine, node.target, machine.operand(node.value))
    return True


def _augmented(machine: Machine, node: ast.AugAssign) -> bool:
    target, span = node.target, machine.span(node.target)
    if type(target) is ast.Subscript:
        container, index = machine.operand(target.value), machine.operand(target.slice)
        result = _in_place(machine, node, Operand(machine.item(container, index, span), span))
        machine.set_item(container, index, result, span)
    elif type(target) is ast.Attribute:
        owner = machine.operand(target.value)
        result = _in_place(
            machine, node, Operand(machine.attribute(owner, target.attr, span), span)
        )
        machine.set_attribute(owner.value, target.attr, result, span)
    else:
        assign(machine, target, _in_place(machine, node, machine.operand(target)))
    return True


def _in_place(machine: Machine, node: ast.AugAssign, left: Operand) -> Operand:
    name, right, span = NAMES[type(node.op)], machine.operand(node.value), machine.span(node)
    value, result = left.value, None
    if name == "add":
        note_accumulation(machine, left, right, node)
    if tensor_behind(value):
        result = call_model(machine, f"operator.i{name}", Arguments(span, [left, right]))
        if result is None:
            forgetting.forget(machine, value)
    elif type(value) is Mutable and name in ("add", "or"):
        method = "extend" if name == "add" else "update"
        machine.call_method(left, method, Arguments(span, [right]))
        result = value
    elif type(value) is Mutable:
        # `*=` on a list and `-=` on a set work in place, so every reference sees the change.
        result = machine.binary(name, left, right, span)
        if type(result) is Mutable:
            set_content(machine, value, result.content)
            result = value
        elif type(result) is not Tensor:
            forgetting.forget(machine, value)
    elif type(value) is Instance and value.cls and find_member(value.cls, f"__i{name}__"):
        result = machine.call_method(left, f"__i{name}__", Arguments(span, [right]))
    elif type(value) is Instance and ITEMS in value.attributes:
        machine.call_method(left, "extend", Arguments(span, [right]))
        result = value
    return Operand(result or machine.binary(name, left, right, span), span)


def _delete(machine: Machine, node: ast.Delete) -> bool:
    for target in node.targets:
        if type(target) is ast.Name:
            bind(machine, target.id, Unknown())
        elif type(target) is ast.Subscript:
            container, index = machine.operand(target.value), machine.operand(target.slice)
            if type(container.value) is Mutable or ITEMS in getattr(
                container.value, "attributes", ()
            ):
                machine.call_method(container, "pop", Arguments(machine.span(target), [index]))
            else:
                forgetting.forget(machine, container.value)
        elif type(target) is ast.Attribute:
            owner = machine.evaluate(target.value)
            if type(owner) is Instance:
                machine.remove(owner.attributes, target.attr)
    return True


HANDLERS: dict[type, Callable[..., bool]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
}

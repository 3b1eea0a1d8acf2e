"""Names, literals and displays."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import collections, imports
from torchsleuth.source.interpreter.comparisons import NO_KEY, key_of
from torchsleuth.source.interpreter.frames import Frame
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NO_GRAD,
    NONE,
    SCALAR,
    Constant,
    Deferred,
    Mapping,
    Number,
    Origin,
    Origins,
    Sequence,
    Slice,
    Span,
    Tensor,
    Text,
    Unknown,
    Value,
    merge_origins,
    substitute,
)
from torchsleuth.source.values.containers import MAX_ENTRIES
from torchsleuth.source.values.numbers import MAX_MAGNITUDE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

MAX_TEXT = 20_000
_WIDTH = re.compile(r"0?[1-9]?d?")
_KINDS = {ast.Tuple: "tuple", ast.List: "list", ast.Set: "set"}


def literal_origins(machine: Machine, node: ast.AST) -> Origins:
    return (Origin(Span(machine.frame.file, node), "literal"),)


def concatenate_text(machine: Machine, parts: list[Value]) -> Text:
    """Joins strings.

    The same unknown parts give the same object, so that a path that is built twice is recognised.
    """
    keys = [key_of(part) if type(part) in (Text, Number) else NO_KEY for part in parts]
    if NO_KEY not in keys:
        text, origins = "".join(map(str, keys)), parts[0].origins if parts else ()
        for part in parts[1:]:
            origins = merge_origins(origins, part.origins)
        return Text(text if len(text) <= MAX_TEXT else None, origins)
    recipe = tuple(part if key is NO_KEY else key for part, key in zip(parts, keys, strict=True))
    found = machine.memory["texts"].setdefault(recipe, Text())
    return found if type(found) is Text else Text()


def formatted(value: Value, specification: str | None) -> Value:
    """Models `format`, only for integers, because those go into the names of layers."""
    if specification == "":
        return value
    if (
        type(value) is not Number
        or value.integer is None
        or not _WIDTH.fullmatch(specification or "?")
    ):
        return Text()
    return Text(format(value.integer, specification or ""), value.origins)


def as_path(text: Text, is_path: bool = True) -> Text:
    """Marks a text as a path. An unknown text is unchanged, as its identity must be kept."""
    is_kept = text.value is None or text.is_path == is_path
    return text if is_kept else Text(text.value, text.origins, is_path)


def _name(machine: Machine, node: ast.Name) -> Value:
    frame: Frame | None = machine.frame
    while frame is not None:
        value = frame.variables.get(node.id)
        if value is not None:
            break
        frame = frame.parent
    else:
        value = imports.global_name(machine, machine.frame.module, node.id)
    if type(value) is Tensor:
        if value.storage.slots or machine.narrowed:
            value = machine.refreshed(value)
        machine.note(node, value)
    elif type(value) is Number and value.symbols and machine.narrowed:
        return substitute(value, machine.narrowed)
    elif type(value) is Deferred and not value.is_iterator:
        return force(value)
    return value


def _constant(machine: Machine, node: ast.Constant) -> Value:
    literals = machine.frame.file.literals
    found = literals.get(node)
    if found is None:
        found = _literal(machine, node)
        if type(found) not in (Unknown, Tensor):
            literals[node] = found
    return found


def _literal(machine: Machine, node: ast.Constant) -> Value:
    value = node.value
    if value is None:
        return NONE
    if isinstance(value, str):
        return Text(value, literal_origins(machine, node))
    if isinstance(value, float) or (isinstance(value, int) and value < MAX_MAGNITUDE):
        return Number(value, literal_origins(machine, node))
    if isinstance(value, complex):
        # A complex number acts as a scalar tensor in arithmetic.
        return Tensor(SCALAR, grad=NO_GRAD, presumed=True)
    return Constant(value) if value is Ellipsis else Unknown()


def _display(machine: Machine, node: ast.Tuple | ast.List | ast.Set) -> Value:
    kind, origins = _KINDS[type(node)], literal_origins(machine, node)
    result = None
    plain: list[Value] = []
    # A long literal costs extra steps.
    machine.budget.spent += min(len(node.elts), MAX_ENTRIES) // 32
    for element in node.elts[:MAX_ENTRIES]:
        if type(element) is ast.Starred:
            spread = machine.iterate(machine.operand(element.value))
            parts = (result or Sequence.of((), kind), Sequence.of(plain), spread)
            result, plain = collections.concatenate(*parts), []
        else:
            plain.append(machine.evaluate(element))
    content = Sequence.of(plain, kind, origins)
    if result is not None:
        content = collections.concatenate(result, content)
    if len(node.elts) > MAX_ENTRIES:
        unseen = Sequence.repeating(Unknown(), Number(len(node.elts) - MAX_ENTRIES))
        content = collections.concatenate(content, unseen)
    if kind == "set":
        content = collections.distinct(content)
    return content if kind == "tuple" else machine.allocate(content)


def _dictionary(machine: Machine, node: ast.Dict) -> Value:
    builder = collections.MappingBuilder(Mapping({}, origins=literal_origins(machine, node)))
    for key, value in zip(node.keys[:MAX_ENTRIES], node.values, strict=False):
        if key is None:
            builder.update(collections.as_mapping(machine.evaluate(value)))
        else:
            builder.set(machine.evaluate(key), machine.evaluate(value))
    if len(node.keys) > MAX_ENTRIES:
        builder.set(Unknown(), Unknown())
    return machine.allocate(builder.mapping)


def _formatted(machine: Machine, node: ast.JoinedStr) -> Value:
    parts: list[Value] = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            value = machine.evaluate(part.value)
            specification = machine.evaluate(part.format_spec) if part.format_spec else Text("")
            is_plain = part.conversion < 0 and type(specification) is Text
            parts.append(
                formatted(value, getattr(specification, "value", None)) if is_plain else Text()
            )
        else:
            parts.append(machine.evaluate(part))
    return concatenate_text(machine, parts)


def _slice(machine: Machine, node: ast.Slice) -> Value:
    parts = (node.lower, node.upper, node.step)
    start, stop, step = (_bound(machine, part) if part else NONE for part in parts)
    return Slice(start, stop, step)


def _bound(machine: Machine, node: ast.expr) -> Value:
    """Evaluates a slice bound.

    A scalar tensor is read as a number, so that `data[i : i + size]` has a known length.
    """
    if type(node) is ast.BinOp and type(node.op) in (ast.Add, ast.Sub):
        left, right = (
            Operand(_bound(machine, n), machine.span(n)) for n in (node.left, node.right)
        )
        name = "add" if type(node.op) is ast.Add else "sub"
        return machine.binary(name, left, right, machine.span(node))
    value = machine.evaluate(node)
    if type(value) is not Tensor or value.rank != 0 or value.presumed:
        return value
    numbers, key = machine.memory["scalars"], (value.identity, value.epoch)
    if key not in numbers:
        numbers[key] = machine.invoke_method(value, "item", machine.span(node))
    return numbers[key]


def _named(machine: Machine, node: ast.NamedExpr) -> Value:
    operand = machine.operand(node.value)
    machine.assign(node.target, operand)
    return operand.value


def _yield(machine: Machine, node: ast.Yield) -> Value:
    value = machine.evaluate(node.value) if node.value else NONE
    if machine.frame.on_yield is not None:
        machine.frame.on_yield(value)
    _emit(machine, Sequence.of([machine.current(value)]))
    return Unknown()


def _yield_from(machine: Machine, node: ast.YieldFrom) -> Value:
    _emit(machine, machine.iterate(machine.operand(node.value)))
    return Unknown()


def _emit(machine: Machine, values: Sequence) -> None:
    machine.frame.yields.append((values, machine.context))


def _await(machine: Machine, node: ast.Await | ast.Starred) -> Value:
    machine.evaluate(node.value)
    return Unknown()


HANDLERS: dict[type, Callable[..., Value]] = {
    ast.Name: _name,
    ast.Constant: _constant,
    ast.Tuple: _display,
    ast.List: _display,
    ast.Set: _display,
    ast.Dict: _dictionary,
    ast.JoinedStr: _formatted,
    ast.Slice: _slice,
    ast.NamedExpr: _named,
    ast.Yield: _yield,
    ast.YieldFrom: _yield_from,
    ast.Await: _await,
    ast.Starred: _await,
}

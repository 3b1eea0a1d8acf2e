"""Finds the line that accumulates tensors, and whether the source limits their number."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Fix, Location
from torchsleuth.rehearsal.gauges.memory import Growth
from torchsleuth.source.values import Span
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.calls import calls_in, method_owner
from torchsleuth_rules.support.dataflow import argument_for, last_name, parameters, targets
from torchsleuth_rules.support.places import ancestors, child, function_name, function_of

_ADDING = ("append", "appendleft", "extend", "insert")
_REMOVING = ("pop", "popleft", "popitem", "remove")
_ON_HOST = ("item", "cpu", "numpy", "tolist", "float", "int", "len")
_CAN_BE_A_TENSOR = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.BinOp)


@dataclass(frozen=True)
class Keeping:
    """A `statement` that adds `value` to the variable `name`.

    If the statement is a call, `inner` is the statement in the callee that does the adding.
    """

    name: str
    statement: Span
    value: Span | None
    is_bounded: bool
    inner: Span | None = None

    @property
    def place(self) -> Location:
        return (self.value or self.statement).location

    def fixes(self, growth: Growth) -> list[Fix | None]:
        parts = list(_tensors_in(self.value)) if self.value else []
        attached = [part for part in parts if last_name(part.node) not in ("detach", "data")]
        detached = edits.make_fix(
            "Keep the value without its graph",
            *(edits.append_call(part, "detach()") for part in attached if growth.with_graph),
            assumption="nothing later differentiates what is kept",
        )
        moved = edits.make_fix(
            "Keep it in main memory",
            *(edits.append_call(p, "detach().cpu()" if p in attached else "cpu()") for p in parts),
            assumption="main memory has room for all of it, and what reads it needs no GPU",
        )
        return [detached, moved]


def _tensors_in(value: Span) -> Iterator[Span]:
    """The parts that may be tensors on the card."""
    match value.node:
        case ast.Tuple(parts) | ast.List(parts) | ast.Dict(_, parts):
            for part in parts:
                yield from _tensors_in(child(value, part))
        case node if isinstance(node, _CAN_BE_A_TENSOR) and last_name(node) not in _ON_HOST:
            yield value


def keeping_of(growth: Growth, measured: Measured) -> Keeping | None:
    facts, on_stack = measured.facts(), {place.path for place in growth.stack}
    paths = sorted(measured.rehearsal.run.files_read, key=lambda path: path not in on_stack)
    files = (syntax for path in paths if (syntax := facts.syntax(path)))
    nodes = [syntax.span(node) for syntax in files for node in ast.walk(syntax.tree)]
    for name in growth.keepers:
        *owners, word = re.findall(r"\w+", re.sub(r"\[.*?\]", "", name)) or [""]
        found = [(span, value) for span in nodes for value in _added(span, word)]
        found.sort(key=lambda pair: _distance(pair[0], growth))
        if found:
            statement, value = found[0]
            is_bounded = any(_bounds(span, word) for span in nodes if span.file is statement.file)
            keeping = Keeping(name, statement, value, is_bounded)
            return _at_caller(keeping, nodes, owners[-1:], growth) or keeping
    return None


def _distance(span: Span, growth: Growth) -> float:
    """How far the statement is from the growing line, favouring statements after it.

    Training and validation often use the same names, so the nearest one is taken.
    """
    place, function = span.location, function_of(span)
    own = [p.line for p in growth.stack if p.path == place.path]
    if function:
        own = [n for n in own if function.location.line <= n <= function.location.end_line]
    return min(
        (place.line - n if place.line >= n else 2.5 * (n - place.line) for n in own), default=1e9
    )


def _is(node: ast.AST | None, word: str) -> bool:
    """Whether the node is the variable named `word`, or an item of it."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Call) and last_name(node) == "setdefault":
        node = getattr(node.func, "value", None)
    return isinstance(node, ast.Name | ast.Attribute) and last_name(node) == word


def _mentions(node: ast.AST, word: str) -> bool:
    return any(_is(part, word) for part in ast.walk(node))


def _added(span: Span, word: str) -> Iterator[Span | None]:
    """Yields the value that `span` adds to the variable, or None if it cannot be isolated."""
    match span.node:
        case ast.Call(ast.Attribute(owner, method), [*_, value]) if method in _ADDING:
            if _is(owner, word):
                yield child(span, value)
        case ast.AugAssign(target, _, value) if _is(target, word):
            yield child(span, value)
        case ast.Assign([target], value) if _mentions(target, word):
            if isinstance(value, ast.BinOp) and _mentions(value, word):
                other = value.right if _mentions(value.left, word) else value.left
                yield None if _mentions(other, word) else child(span, other)
            elif _mentions(value, word):
                if isinstance(value, ast.Call | ast.IfExp):
                    yield None
            elif isinstance(target, ast.Subscript):
                yield child(span, value)


def _bounds(span: Span, word: str) -> bool:
    """Whether `span` shrinks or resets the variable, or compares its length with a limit."""
    node = span.node
    match node:
        case ast.Call(ast.Attribute(owner, method)) if _is(owner, word):
            return method in _REMOVING or (method == "clear" and _is_conditional(span))
        case ast.Delete(removed):
            return any(isinstance(t, ast.Subscript) and _is(t, word) for t in removed)
        case ast.Compare(left, _, [right]):
            lengths = calls_in(span, "len", "size")
            is_with_zero = any(getattr(side, "value", None) in (0, 1) for side in (left, right))
            return not is_with_zero and any(_mentions(call.node, word) for call in lengths)
        case ast.Assign(value=value) if any(_mentions(t, word) for t in targets(node)):
            if isinstance(value, ast.Subscript) and _mentions(value, word):
                return any(isinstance(part, ast.Slice) for part in ast.walk(value.slice))
            if isinstance(node.targets[0], ast.Subscript):
                return any(isinstance(part, ast.Mod) for part in ast.walk(node.targets[0]))
            is_reset = not _mentions(value, word) or bool(calls_in(child(span, value), "detach"))
            return is_reset and _is_conditional(span)
    return False


def _is_conditional(span: Span) -> bool:
    """Whether `span` runs only on some turns of a loop, under a test with `%`."""
    for node in ancestors(span):
        if isinstance(node, ast.If) and any(isinstance(n, ast.Mod) for n in ast.walk(node.test)):
            return True
        if isinstance(node, ast.For | ast.While | ast.FunctionDef):
            break
    return False


def _at_caller(
    keeping: Keeping, nodes: list[Span], owner: list[str], growth: Growth
) -> Keeping | None:
    """Moves the blame from a meter class to the call that hands it a tensor.

    The meter's own code is right for plain numbers.
    """
    function, value = function_of(keeping.statement), keeping.value
    if function is None or value is None or not owner or owner == ["self"]:
        return None
    read = (node.id for node in ast.walk(value.node) if isinstance(node, ast.Name))
    parameter = next((n for n in read if n in parameters(function.node)[1:]), None)
    calls = (s for s in nodes if isinstance(s.node, ast.Call))
    calls = (call for call in calls if last_name(call.node) == function_name(keeping.statement))
    own = [call for call in calls if (held := method_owner(call)) and _is(held.node, owner[0])]
    if parameter is None or not own:
        return None
    call = min(own, key=lambda call: _distance(call, growth))
    given = argument_for(parameter, function, call)
    return Keeping(keeping.name, call, given, keeping.is_bounded, keeping.statement)

"""What a function's text shows about it without running it."""

from __future__ import annotations

import ast
import re

from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.outline import MUTATION, MUTATORS
from torchsleuth.source.syntax import DEFINITIONS, Syntax, placed_children
from torchsleuth.source.values import Function, Instance

_ASSIGNED_ATTRIBUTE = re.compile(r"self\.(\w+)(?=[\w., \t]{0,200}(?::[^=\n]{1,80})?[-+*/|]?=(?!=))")
_CHANGED_VARIABLE = re.compile(rf"[ \t\n(:,=[](\w+)(?=[.[]){MUTATION}")
_CHANGED_MEMBER = re.compile(rf"[ \t\n(:,=[](\w+\.\w+)(?=[.[]){MUTATION}")
_CALLED = re.compile(r"[ \t\n(:,=[](\w+)\(")
_GIVES_NONE = frozenset(
    {*MUTATORS, "print", "setattr", "setitem", "__setitem__", "appendleft", "info", "debug"}
) - {"pop", "setdefault", "add"}  # A tensor's `add` gives the sum.
_DECLARED = re.compile(r"(?:global|nonlocal) +([\w, ]+)")
_OWN_CALL = re.compile(r"(?:self|super\([\w, ]*\))\.(\w+)\(")
_CHANGED_ATTRIBUTE = re.compile(rf"self\.(\w+){MUTATION}")


def is_generator(function: Function) -> bool:
    file: Syntax = function.scope.file
    found = file.generators.get(function.node)
    if found is None:
        found = file.generators[function.node] = _yields(file, function.node)
    return found


def assigned_attributes(function: Function) -> frozenset[str]:
    """The attributes of `self` that it may assign, or whose containers it may change."""
    return _found(function, _ASSIGNED_ATTRIBUTE) | _found(function, _CHANGED_ATTRIBUTE)


def attributes_at_stake(method: Function, receiver: Instance) -> frozenset[str]:
    """The attributes that the method may change, directly or through other own methods."""
    classes = receiver.cls.order if receiver.cls else ()
    reached, called = [method], set[str]()
    for function in reached:
        for name in sorted(_found(function, _OWN_CALL) - called):
            called.add(name)
            members = (force(cls.attributes[name]) for cls in classes if name in cls.attributes)
            reached += (member for member in members if type(member) is Function)
    return frozenset().union(*map(assigned_attributes, reached))


def changed_variables(function: Function) -> frozenset[str]:
    """The names whose containers it may change, among them those of enclosing scopes."""
    return _found(function, _CHANGED_VARIABLE)


def changed_members(function: Function) -> frozenset[str]:
    """The containers that it may change through an object, such as `log.rows`."""
    return _found(function, _CHANGED_MEMBER)


def called_names(function: Function) -> frozenset[str]:
    return _found(function, _CALLED)


def parameter_names(function: Function) -> set[str]:
    given = function.node.args
    return {one.arg for one in (*given.posonlyargs, *given.args, *given.kwonlyargs)}


def returns_nothing(function: Function) -> bool:
    node = function.node
    if isinstance(node, ast.Lambda):
        callee = getattr(node.body, "func", None)
        word = getattr(callee, "attr", None) or getattr(callee, "id", None)
        return word in _GIVES_NONE or _is_none(node.body)
    return all(_is_none(part.value) for part in ast.walk(node) if type(part) is ast.Return)


def _is_none(node: ast.expr | None) -> bool:
    return node is None or (type(node) is ast.Constant and node.value is None)


def rebound_variables(function: Function) -> frozenset[str]:
    """The names that it declares global or nonlocal."""
    lists = _found(function, _DECLARED)
    return frozenset(name for names in lists for name in names.replace(",", " ").split())


def changed_in(file: Syntax, loop: ast.AST) -> frozenset[str]:
    """The names that a loop may assign, or whose containers it may change."""
    key = (loop, "changed")
    if key not in file.mentions:
        names = (node for node in ast.walk(loop) if type(node) is ast.Name)
        assigned = {node.id for node in names if type(node.ctx) is ast.Store}
        file.mentions[key] = frozenset({*assigned, *_CHANGED_VARIABLE.findall(_text(file, loop))})
    return file.mentions[key]


def names_in(file: Syntax, node: ast.AST) -> frozenset[str]:
    key = (node, "")
    if key not in file.mentions:
        file.mentions[key] = frozenset(_names(node))
    return file.mentions[key]


def _names(node: ast.AST) -> list[str]:
    if type(node) is ast.Name:
        return [node.id]
    return [name for child in placed_children(node) for name in _names(child)]


def _found(function: Function, pattern: re.Pattern[str]) -> frozenset[str]:
    file: Syntax = function.scope.file
    key = (function.node, pattern.pattern)
    if key not in file.mentions:
        file.mentions[key] = frozenset(pattern.findall(_text(file, function.node)))
    return file.mentions[key]


def _text(file: Syntax, node: ast.AST) -> str:
    return "".join(file.lines[getattr(node, "lineno", 1) - 1 : getattr(node, "end_lineno", 0)])


def _yields(file: Syntax, function: ast.AST) -> bool:
    if "yield" not in _text(file, function):
        return False
    pending = list(ast.iter_child_nodes(function))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
            pending += ast.iter_child_nodes(node)
    return False

"""`def`, `lambda` and `class`, with their decorators."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import enumerations, installed, managers
from torchsleuth.source.interpreter.classes import linearize
from torchsleuth.source.interpreter.frames import Frame
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.names import MODULE
from torchsleuth.source.syntax import FUNCTIONS
from torchsleuth.source.values import (
    Bound,
    Class,
    Deferred,
    Function,
    Instance,
    Library,
    Unknown,
    Value,
)
from torchsleuth.source.values.objects import FunctionNode
from torchsleuth.source.values.record import replace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_BINDINGS = {"staticmethod": "staticmethod", "classmethod": "classmethod", "property": "property"}
_BINDINGS |= dict.fromkeys(("cached_property", "abstractproperty", "lazy_property"), "property")
# A decorator may register what it decorates, so it runs at the definition, unless the module has
# already bound this many names.
_MAX_EAGER_NAMES = 40
_RECORD_DECORATORS = ("dataclass", "define", "frozen")
_PLAIN_BASES = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol")


def evaluate_lambda(machine: Machine, node: ast.Lambda) -> Value:
    return plain_function(machine, node, machine.frame)


def plain_function(
    machine: Machine, node: FunctionNode, scope: Frame, owner: Class | None = None
) -> Function:
    """Builds the function, applying only decorators like `property` that need not be run."""
    function = Function(node, scope.file.span(node), scope, owner=owner)
    for decorator in getattr(node, "decorator_list", ()):
        function.binding = _BINDINGS.get(_last_word(decorator), function.binding)
    if scope.parent is not None and scope is machine.frame:
        defaults = (*node.args.defaults, *node.args.kw_defaults)
        function.defaults = {default: machine.evaluate(default) for default in defaults if default}
    return function


def decorated(machine: Machine, function: Function, *, follow: bool = True) -> Value:
    """Applies the decorators. One that is neither modelled nor followed changes nothing."""
    result: Value = function
    outer, machine.frame = machine.frame, function.scope
    for node in reversed(getattr(function.node, "decorator_list", ())):
        word = _last_word(node)
        if word in _BINDINGS or word == "setter":
            continue
        if word.startswith("singledispatch"):  # Later registrations decide which function runs.
            result = Unknown(word)
        elif follow or any(part in word for part in ("grad", "inference", "autocast")):
            result = _apply(machine, node, result)
    machine.frame = outer
    if type(result) is Function and result.binding != function.binding:
        return replace(result, binding=function.binding)
    return result


def _apply(machine: Machine, node: ast.expr, target: Value) -> Value:
    decorator, span = machine.evaluate(node), machine.span(node)
    if type(decorator) is Library and decorator.name.endswith(("_grad", "inference_mode")):
        decorator = machine.invoke(decorator, span)
    if type(decorator) is Instance and managers.ENABLED in decorator.attributes:
        if type(target) is Function:
            return replace(target, managers=(decorator, *target.managers))
    elif type(decorator) in (Function, Bound, Class, Instance):
        result = machine.invoke(decorator, span, target)
        if type(result) in (Function, Bound, Class, Instance):
            return result
    return target


def _last_word(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    word: str = getattr(node, "attr", None) or getattr(node, "id", "")
    return word


def _define_class(machine: Machine, node: ast.ClassDef) -> Value:
    scope = machine.frame
    bases = [force(machine.evaluate(base)) for base in node.bases]
    own = [base for base in bases if type(base) is Class]
    libraries = [
        kind for base in bases for kind in _kinds(machine, base) if kind not in _PLAIN_BASES
    ]
    body = Frame(scope.module, scope.file, scope)
    cls = Class(node.name, machine.span(node), body.variables)
    cls.order = (cls, *linearize(own))
    cls.libraries = tuple(reversed(dict.fromkeys(reversed(libraries))))
    cls.behind_module = _behind_module(machine, bases)
    cls.opaque = any(type(b) not in (Class, Library) or getattr(b, "opaque", False) for b in bases)
    decorators = [_last_word(decorator) for decorator in node.decorator_list]
    cls.is_record = "typing.NamedTuple" in libraries or any(
        word in _RECORD_DECORATORS for word in decorators
    )
    fields = [name for base in reversed(own) for name in base.fields]
    machine.frame = body
    for statement in node.body:
        if isinstance(statement, FUNCTIONS):
            _define_method(machine, cls, statement, scope)
            continue
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            fields.append(statement.target.id)
        machine.execute([statement])
    machine.frame = scope
    if enumerations.is_enumeration(cls):
        enumerations.make_members(machine, cls, node)
    cls.fields = tuple(dict.fromkeys(fields))
    if machine.is_script:
        for decorator in node.decorator_list:
            if _last_word(decorator) not in _RECORD_DECORATORS:
                _apply(machine, decorator, cls)
    return cls


def _kinds(machine: Machine, base: Value) -> tuple[str, ...]:
    if type(base) is Library:
        return installed.class_kinds(machine, base.name)
    return getattr(base, "libraries", ())


def _behind_module(machine: Machine, bases: list[Value]) -> tuple[Class, ...]:
    modules = (at for at, base in enumerate(bases) if MODULE in _kinds(machine, base))
    last = max(modules, default=len(bases))
    return tuple(
        cls
        for at, base in enumerate(bases)
        if type(base) is Class
        for cls in (base.order if at > last else base.behind_module)
    )


def _define_method(
    machine: Machine, cls: Class, node: ast.FunctionDef | ast.AsyncFunctionDef, scope: Frame
) -> None:
    function = plain_function(machine, node, scope, cls)
    words = [_last_word(decorator) for decorator in node.decorator_list]
    name = f"{node.name}.setter" if "setter" in words else node.name
    if "deleter" in words or "overload" in words:
        return
    cls.attributes[name] = Deferred(lambda: decorated(machine, function)) if words else function


def _define(machine: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    frame = machine.frame
    if frame.parent is None:
        is_declared = frame.module.outline.declarations.get(node.name) is node
        registers = machine.is_script and node.decorator_list and node.name not in frame.variables
        if is_declared and not (registers and len(frame.variables) < _MAX_EAGER_NAMES):
            return True
    machine.bind(node.name, define(machine, node))
    return True


def define(machine: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Value:
    if isinstance(node, ast.ClassDef):
        return _define_class(machine, node)
    return decorated(machine, plain_function(machine, node, machine.frame))


HANDLERS: dict[type, Callable[..., bool]] = dict.fromkeys((*FUNCTIONS, ast.ClassDef), _define)

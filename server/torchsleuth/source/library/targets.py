"""Finds the classes and functions that configs name, and checks the keys passed to them."""

from __future__ import annotations

from torchsleuth.source.interpreter import imports
from torchsleuth.source.interpreter.builtin import Invocation
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.frames import Module
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.library.config_trees import closest
from torchsleuth.source.library.configs import ConfigFile, refuse
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import Class, Function, Span, Text, Unknown, Value

# A module that contains one of these may create names dynamically.
_MAKES_NAMES = ("__getattr__", "globals()", "sys.modules", "exec(", "__path__")


def locate(call: Invocation, path: Value) -> Value:
    if type(path) is not Text or not path.value:
        return Unknown() if type(path) is Text else path
    machine, (top, *parts) = call.machine, path.value.split(".")
    main = next((m for m in machine.modules.values() if m.is_main and top == "__main__"), None)
    found = main or imports.import_by_name(machine, machine.frame.module, top)
    for at, part in enumerate(parts):
        if type(found) is not Module:
            found = force(machine.attribute(Operand(found, call.span), part, call.span))
        elif (member := imports.module_member(machine, found, part)) is not None:
            found = force(member)
        else:
            if path.origins and _is_closed(found) and part not in found.outline.binders:
                meant = closest(part, found.outline.binders)
                right = meant and ".".join([top, *parts[:at], meant, *parts[at + 1 :]])
                message = f"`{path.value}` does not exist: {found.path} has no `{part}`"
                refuse(call, path.origins[0].span, message, path.value, right)
            return Unknown()
    return found


def _is_closed(module: Module) -> bool:
    syntax = module.outline.syntax
    is_plain = not any(sign in syntax.text for sign in _MAKES_NAMES)
    return is_plain and not module.outline.stars and not syntax.damaged


def constructor_of(target: Value) -> Function | None:
    if type(target) is Class and not (target.is_record or find_member(target, "__new__")):
        target = find_member(target, "__init__") or Unknown()
    return target if type(target) is Function else None


def accepts(call: Invocation, target: Value, entries: dict[str, Value]) -> bool:
    function = constructor_of(target)
    if function is None or function.node.args.kwarg:
        return True
    definitions = (function.node, getattr(target, "span", function.span).node)
    if any(vars(node).get("decorator_list") for node in definitions):
        return True
    signature = function.node.args
    names = [parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)]
    strangers = [name for name in entries if name not in names]
    for name in strangers:
        if span := _key_of(entries[name], name):
            message = f"`{getattr(target, 'name', '')}` takes no `{name}`"
            refuse(call, span, message, name, closest(name, set(names) - entries.keys()))
    return not strangers


def _key_of(value: Value, name: str) -> Span | None:
    """Where the key is written or, on a command line, its value."""
    origin = value.origins[-1] if value.origins else None
    if origin is None or type(origin.span.file) is not ConfigFile:
        return None
    return origin.span.file.keys.get(origin.span.node, origin.span)

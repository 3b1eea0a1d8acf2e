"""argparse: each option has its default, marked as one that the command line can override."""

from __future__ import annotations

from dataclasses import replace

from torchsleuth.source.interpreter import collections
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.conditions import with_origins
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    TRUE,
    Instance,
    Library,
    Number,
    Origin,
    Sequence,
    Text,
    Unknown,
    Value,
    merge_origins,
)
from torchsleuth.source.values.modules import OPAQUE

PARSER = "argparse.ArgumentParser"
_OPTION = "<option>"
_FLAG_DEFAULTS = {"store_true": False, "store_false": True}


@builtin(f"{PARSER}.__init__")
def _parser(call: Invocation) -> Value:
    parents = call.sequence("parents").elements if "parents" in call.operands else ()
    for parent in parents:
        for name, value in parent.attributes.items() if type(parent) is Instance else ():
            call.store(name, value)
    return NONE


@builtin(f"{PARSER}.add_argument_group", f"{PARSER}.add_mutually_exclusive_group")
def _group(call: Invocation) -> Value:
    return call.receiver


@builtin(f"{PARSER}.add_subparsers")
def _subparsers(call: Invocation) -> Value:
    call.store(OPAQUE, TRUE)
    return Unknown()


@builtin(f"{PARSER}.error", f"{PARSER}.exit")
def _error(call: Invocation) -> Value:
    call.machine.halted = True
    return NONE


@builtin(f"{PARSER}.add_argument", f"{PARSER}.add")
def _add_argument(call: Invocation) -> Value:
    flags = [getattr(operand.value, "value", None) for operand in call.positional]
    names = [flag for flag in flags if isinstance(flag, str)]
    if not names or len(names) != len(flags) or call.arguments.more_positional:
        call.store(OPAQUE, TRUE)
        return Unknown()
    flag = next((name for name in names if name.startswith("--")), names[0])
    name = call.text("dest") or flag.lstrip("-").replace("-", "_")
    # Of several options with one destination, the first gives the default.
    if _OPTION + name not in call.instance.attributes:
        call.store(_OPTION + name, _default(call, flag) or Unknown(name))
    return Unknown()


def _default(call: Invocation, flag: str) -> Value | None:
    optional = flag.startswith("-") or call.text("nargs") in ("?", "*")
    if call.arguments.open or not optional or call.flag("required", False) is not False:
        return None
    action, default = call.text("action"), call.operand("default")
    if type(default.value) is Library and default.value.name == "argparse.SUPPRESS":
        return None
    if "default" not in call.operands and action in _FLAG_DEFAULTS:
        default = Operand(Number(_FLAG_DEFAULTS[action or ""]), call.span)
    if type(default.value) is Text and call.given("type"):
        default = Operand(
            call.machine.invoke(call.value("type"), call.span, default.value), default.span
        )
    return as_default(call, default, flag)


def as_default(call: Invocation, default: Operand, flag: str) -> Value:
    origins = (Origin(default.span, "default", flag),)
    content = collections.content_of(default.value)
    if type(content) is not Sequence:
        return with_origins(content, origins) if content is default.value else default.value
    marked = map_elements(content, lambda element: with_origins(element, origins))
    assert type(marked) is Sequence
    length = content.length.with_origins(origins)
    marked = replace(marked, length=length, origins=merge_origins(content.origins, origins))
    return call.machine.thaw(marked)


@builtin(f"{PARSER}.set_defaults")
def _set_defaults(call: Invocation) -> Value:
    for name, value in list(call.instance.attributes.items()) if call.arguments.open else ():
        if name.startswith(_OPTION) and type(value) is not Unknown:
            call.store(name, Unknown(name.removeprefix(_OPTION)))
    for name, operand in call.arguments.keywords.items():
        call.store(_OPTION + name, as_default(call, operand, f"--{name}"))
    return NONE


@builtin(f"{PARSER}.parse_args", f"{PARSER}.parse_known_args", signature="args, namespace")
def _parse(call: Invocation) -> Value:
    machine, namespace = call.machine, call.new("argparse.Namespace", "Namespace")
    given = collections.content_of(call.value("args"))
    overridden = call.given("namespace") or (type(given) is Sequence and bool(given.items))
    for key, value in call.instance.attributes.items():
        name = key.removeprefix(_OPTION)
        if name != key or key == OPAQUE:
            machine.store(namespace.attributes, name, Unknown(name) if overridden else value)
    return namespace if call.word == "parse_args" else Sequence.of([namespace, Unknown()])


@builtin("Namespace.__init__")
def _namespace(call: Invocation) -> Value:
    for name, operand in call.arguments.keywords.items():
        call.store(name, operand.value)
    if call.arguments.open:
        call.store(OPAQUE, TRUE)
    return NONE

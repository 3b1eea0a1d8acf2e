"""Libraries that make a command line of a function or a dataclass: click, fire, tyro and more."""

from __future__ import annotations

import ast
import re

from torchsleuth.source.interpreter import collections, imports
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.interpreter.instances import field_default
from torchsleuth.source.library.arguments import as_default
from torchsleuth.source.library.command_line import flag_name, flags_in, overriding, words_given
from torchsleuth.source.library.config_trees import Key
from torchsleuth.source.library.configs import announce, load_config
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    FALSE,
    NONE,
    Bound,
    Class,
    Constant,
    Function,
    Instance,
    Library,
    Mapping,
    Number,
    Sequence,
    Text,
    Unknown,
    Value,
    is_none,
)

Given = dict[str, Value]

_HF_PARSERS = ("transformers.HfArgumentParser", "trl.TrlParser")
_HF_WAYS = ("args_into_dataclasses", "args_and_config", "json_file", "yaml_file", "dict")
_TYPES = "<dataclasses>"
_DEEPEST = 5


def _decorator(call: Invocation, *positional: Value, **keywords: Value) -> Value:
    """Returns a decorator that binds these arguments to the function it decorates."""
    given = Arguments.of(call.span, *positional, **keywords)
    return Bound(Library("torchsleuth.bind"), tuple(given.positional), given.keywords)


@builtin("torchsleuth.bind")
def _bind(call: Invocation) -> Value:
    if not call.positional:
        return Unknown()
    *given, function = call.positional
    return Bound(function.value, tuple(given), call.arguments.keywords)


@builtin("click.option", "click.argument")
def _click_option(call: Invocation) -> Value:
    names = [getattr(operand.value, "value", None) or "" for operand in call.positional] or [""]
    flag = next((name for name in names if name.startswith("--")), names[0]).partition("/")[0]
    name = next((name for name in names if name.isidentifier()), flag.lstrip("-").replace("-", "_"))
    default = call.operand("default")
    if is_none(default.value) and call.flag("is_flag", False):
        default = Operand(FALSE, call.span)
    is_plain = not is_none(default.value) and not call.given("callback")
    is_plain = is_plain and not (type(default.value) is Text and call.given("type"))
    value = as_default(call, default, flag) if is_plain else Unknown(name)
    spellings = {flag_name(part) for spelled in names for part in spelled.split("/")}
    for given in flags_in(words_given(call) or []):
        if given.name in spellings:
            typed = given.as_value() if is_plain else Unknown(name)
            value = overriding(call, name, _like(typed, value), default.span)
    return _decorator(call, **{name: value})


def _like(typed: Value, default: Value | None) -> Value:
    """Converts a command-line value to the declared type, inferring that from the default."""
    old = collections.content_of(default) if default else typed
    if type(old) is Sequence and type(typed) in (Number, Sequence):
        return Sequence.of(typed.items if type(typed) is Sequence else [typed], old.kind)
    return typed if type(old) in (type(typed), Constant, Unknown) else Unknown()


@builtin("fire.Fire", "typer.run", "tyro.cli", "simple_parsing.parse", signature="target")
def _from_signature(call: Invocation) -> Value:
    is_own = not any(map(call.given, ("args", "command", "default", "config_path")))
    words = words_given(call) or []
    if not is_own or (words and not words[0].text.startswith("-")):
        return Unknown()
    return _filled(call, call.value("target"), _flags(call), ())


def _flags(call: Invocation) -> Given:
    """The command's flags by name. A switch such as `--no-x` makes the setting `x` unknown."""
    given = {flag.name: flag.as_value() for flag in flags_in(words_given(call) or [])}
    return given | {
        re.sub(r"\bno_?", "", n): Unknown() for n, v in given.items() if type(v) is Unknown
    }


def _filled(
    call: Invocation, target: Value, given: Given, key: Key, base: Instance | None = None
) -> Value:
    """Calls a function or dataclass with the given settings and its own defaults.

    For a nested dataclass, `base` is the instance that holds the defaults.
    """
    arguments = Arguments(call.span)
    defaults: dict[str, Operand | None] = {}
    if type(target) is Function:
        defaults = _parameter_defaults(call, target)
    elif _is_record(target) and type(target) is Class and len(key) < _DEEPEST:
        for name in target.fields:
            value = base.attributes.get(name) if base else None
            value = value or field_default(call.machine, target, name, arguments)
            span = value.origins[0].span if value and value.origins else call.span
            defaults[name] = Operand(value, span) if value else None
    else:
        return Unknown()
    for name, default in defaults.items():
        value = _setting(call, target, given, (*key, name), default)
        arguments.keywords[name] = Operand(value, call.span)
    return call.machine.call(target, arguments)


def _setting(
    call: Invocation, owner: Value, given: Given, key: Key, default: Operand | None
) -> Value:
    dotted, is_tyro = ".".join(key), call.name.startswith("tyro")
    if default is not None and type(default.value) is Instance:
        cls = default.value.cls if is_tyro else None
        return _filled(call, cls or NONE, given, key, default.value)
    if default is None and is_tyro and _is_record(inner := _annotation(call, owner, key[-1])):
        return _filled(call, inner, given, key)
    if (typed := given.get(dotted)) is None:
        return as_default(call, default, f"--{dotted}") if default else Unknown(key[-1])
    value = _like(call.machine.current(typed), default.value if default else None)
    if any(origin.note.startswith("--") for origin in typed.origins):
        overriding(call, dotted, value, default.span if default else None)
    return call.machine.thaw(value)


def _is_record(value: Value) -> bool:
    return type(value) is Class and value.is_record and not find_member(value, "__init__")


def _annotation(call: Invocation, owner: Value, name: str) -> Value:
    if not isinstance(owner, Class | Function):
        return Unknown()
    for node in ast.walk(owner.span.node):
        own = getattr(node, "arg", None) or getattr(getattr(node, "target", None), "id", None)
        if own == name and isinstance(kind := getattr(node, "annotation", None), ast.Name):
            module = imports.load_module(call.machine, owner.span.file.path)
            return force(imports.global_name(call.machine, module, kind.id))
    return Unknown()


@builtin(*(f"{parser}.__init__" for parser in _HF_PARSERS), signature="dataclass_types")
def _hf_parser(call: Invocation) -> Value:
    types = collections.content_of(call.value("dataclass_types"))
    call.store(_TYPES, types if type(types) is Sequence else Sequence.of([types]))
    return NONE


@builtin(
    *(f"{parser}.parse_{way}" for parser in _HF_PARSERS for way in _HF_WAYS), signature="source"
)
def _hf_parse(call: Invocation) -> Value:
    types, given = call.instance.attributes.get(_TYPES), _flags(call)
    names = ("source", "json_file", "yaml_file", "args")
    source = next((call.value(name) for name in names if call.given(name)), NONE)
    if "_args_" not in call.word:
        given, tree = {}, call.machine.current(source)
        tree = tree if type(tree) is Mapping else load_config(call, source)
    elif call.word.endswith("config") and "config" in given:
        tree = load_config(call, given["config"])
    else:
        tree = Mapping({}) if is_none(source) else Unknown()
    if type(types) is not Sequence or type(tree) is not Mapping or not tree.complete:
        return Unknown()
    announce(call, tree)
    given = {str(name): value for name, value in tree.entries.items()} | given
    filled = [_filled(call, kind, given, ()) for kind in types.items]
    # The parser's own options and the remaining strings may follow.
    return Sequence("tuple", (*filled,), Unknown(), Number.unknown(low=len(filled)))


def _parameter_defaults(call: Invocation, function: Function) -> dict[str, Operand | None]:
    machine, signature = call.machine, function.node.args
    nodes = [None] * (len(signature.args) - len(signature.defaults)) + [*signature.defaults]
    caller, machine.frame = machine.frame, function.scope
    defaults = {
        p.arg: machine.operand(n) if n else None
        for p, n in zip(signature.args, nodes, strict=False)
    }
    machine.frame = caller
    return defaults

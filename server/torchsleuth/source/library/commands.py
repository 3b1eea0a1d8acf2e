"""Libraries that make a command line of a function or a dataclass: click, fire, tyro, hydra."""

from __future__ import annotations

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.instances import field_default
from torchsleuth.source.library.arguments import as_default
from torchsleuth.source.library.configs import load_config
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    FALSE,
    Bound,
    Class,
    Function,
    Instance,
    Library,
    Text,
    Unknown,
    Value,
    is_none,
)


def _decorator(call: Invocation, *positional: Value, **keywords: Value) -> Value:
    """One that gives its function these arguments."""
    given = Arguments.of(call.span, *positional, **keywords)
    return Bound(Library("torchsleuth.bind"), tuple(given.positional), given.keywords)


@builtin("torchsleuth.bind")
def _bind(call: Invocation) -> Value:
    if not call.positional:
        return Unknown()
    *given, function = call.positional
    return Bound(function.value, tuple(given), call.arguments.keywords)


@builtin("hydra.main", signature="config_path, config_name")
def _hydra(call: Invocation) -> Value:
    folder, name = call.text("config_path") or ".", call.text("config_name") or ""
    path = Text(f"{folder}/{name.removesuffix('.yaml')}.yaml")
    config = load_config(call.machine, path, numbers_as_json=True)
    is_composed = "defaults" in getattr(call.machine.current(config), "entries", ())
    return _decorator(call, Unknown() if is_composed else config)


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
    return _decorator(
        call, **{name: as_default(call, default, flag) if is_plain else Unknown(name)}
    )


@builtin("fire.Fire", "typer.run", "tyro.cli", "simple_parsing.parse", signature="target")
def _from_signature(call: Invocation) -> Value:
    target, arguments = call.value("target"), Arguments(call.span)
    defaults: dict[str, Operand | None] = {}
    if type(target) is Function:
        defaults = _parameter_defaults(call, target)
    elif type(target) is Class and target.is_record and not find_member(target, "__init__"):
        for name in target.fields:
            value = field_default(call.machine, target, name, arguments)
            span = value.origins[0].span if value and value.origins else call.span
            defaults[name] = Operand(value, span) if value else None
    else:
        return Unknown()
    for name, default in defaults.items():
        is_plain = default is not None and type(default.value) is not Instance
        value = as_default(call, default, f"--{name}") if default and is_plain else Unknown(name)
        arguments.keywords[name] = Operand(value, call.span)
    return call.machine.call(target, arguments)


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

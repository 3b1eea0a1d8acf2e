"""Models argparse. An option takes its value from the command, or else from its default."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from torchsleuth.source.interpreter import collections
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.conditions import with_origins
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.library.command_line import Word, flags_in, overriding, words_given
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
_OPTION, _DECLARED = "<option>", "<declared>"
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
    declared = call.new("argparse.Action")
    declared.attributes.update(dest=Text(name), flags=Sequence.of(map(Text, names)))
    call.store(_DECLARED + flag, declared)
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
    is_own = type(given) is Sequence and not any(
        origin.note == "argv" for item in given.items for origin in item.origins
    )
    overridden = call.given("namespace") or (is_own and bool(getattr(given, "items", ())))
    for key, value in call.instance.attributes.items():
        name = key.removeprefix(_OPTION)
        if name != key or key == OPAQUE:
            machine.store(namespace.attributes, name, Unknown(name) if overridden else value)
    for name, value in () if is_own else _typed(call, words_given(call) or []):
        machine.store(namespace.attributes, name, value)
    return namespace if call.word == "parse_args" else Sequence.of([namespace, Unknown()])


def _typed(call: Invocation, words: list[Word]) -> Iterator[tuple[str, Value]]:
    """Yields the destination and value of each option that the command line sets."""
    options = {
        getattr(flag, "value", ""): option
        for key, option in call.instance.attributes.items()
        if key.startswith(_DECLARED) and type(option) is Instance
        for flag in getattr(option.attributes["flags"], "items", ())
    }
    leading = takewhile(lambda word: not word.text.startswith("-"), words)
    plain = takewhile(
        lambda o: "nargs" not in o.arguments, (options[n] for n in options if n[:1] != "-")
    )
    given: list[tuple[Instance, tuple[Word, ...]]] = []
    given += ((option, (word,)) for option, word in zip(plain, leading, strict=False))
    for flag in flags_in(words):
        spelled = flag.word.text
        if spelled in options:
            given.append((options[spelled], flag.values))
            continue
        # The flag may be an option abbreviated, negated or joined to its value, so make each option
        # that it could be unknown.
        for name, option in options.items():
            is_short = len(name) == 2 and spelled[1] != "-" and name[1] in spelled
            if is_short or name.startswith(spelled) or spelled == f"--no-{name[2:]}":
                yield getattr(option.attributes["dest"], "value", ""), Unknown()
    for option, values in given:
        name = getattr(option.attributes["dest"], "value", "")
        declared = (
            option.arguments["default"].span if "default" in option.arguments else option.span
        )
        yield (
            name,
            call.machine.thaw(overriding(call, name, _converted(call, option, values), declared)),
        )


def _converted(call: Invocation, option: Instance, words: tuple[Word, ...]) -> Value:
    settings = {name: operand.value for name, operand in option.arguments.items()}
    name, action = (getattr(settings.get(key), "value", "") for key in ("0", "action"))
    if action in _FLAG_DEFAULTS:
        return Number(not _FLAG_DEFAULTS[action])
    count = settings.get("nargs")
    is_list = count is not None and getattr(count, "value", "") in ("+", "*")
    if "action" in settings or not words or not (is_list or count is None):
        return Unknown(name)
    values = []
    for text in (word.as_text(name) for word in (words if is_list else words[:1])):
        value = (
            call.machine.invoke(settings["type"], call.span, text) if "type" in settings else text
        )
        values.append(with_origins(value, text.origins))
    return Sequence.of(values, "list") if is_list else values[0]


@builtin("Namespace.__init__")
def _namespace(call: Invocation) -> Value:
    for name, operand in call.arguments.keywords.items():
        call.store(name, operand.value)
    if call.arguments.open:
        call.store(OPAQUE, TRUE)
    return NONE

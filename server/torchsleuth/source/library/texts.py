"""Models strings and paths. A path is represented as a string."""

from __future__ import annotations

import posixpath
import string

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.comparisons import NO_KEY, key_of, value_of
from torchsleuth.source.interpreter.conditions import boolean, with_origins
from torchsleuth.source.interpreter.expressions import (
    MAX_TEXT,
    as_path,
    concatenate_text,
    formatted,
)
from torchsleuth.source.values import Number, Sequence, Text, Unknown, Value
from torchsleuth.source.values.containers import MAX_ENTRIES

_ALPHABETS = ("ascii_lowercase", "ascii_uppercase", "ascii_letters", "digits", "punctuation")
_TO_TEXT = (
    "lower upper strip lstrip rstrip title capitalize removeprefix removesuffix replace casefold"
)
_TO_BOOL = "startswith endswith isdigit isalpha isidentifier isnumeric islower isupper"
_TO_LIST = "split rsplit splitlines partition rpartition"


def _text(call: Invocation) -> str | None:
    return call.receiver.value if type(call.receiver) is Text else None


@builtin(*(f"str.{name}" for name in f"{_TO_TEXT} {_TO_BOOL} {_TO_LIST}".split()))
def _method(call: Invocation) -> Value:
    text, keys = _text(call), [key_of(value) for value in call.arguments.values]
    small = text is not None and len(text) * (1 + len(str(keys))) < MAX_TEXT * 50
    if small and NO_KEY not in keys and not call.arguments.keywords and not call.arguments.open:
        try:
            result = getattr(text, call.word)(*keys)
        except (TypeError, ValueError):
            return Unknown()
        if not isinstance(result, list):
            return with_origins(value_of(result), call.receiver.origins)
        if len(result) <= MAX_ENTRIES:
            parts = (Text(part, call.receiver.origins) for part in result)
            return call.machine.allocate(Sequence.of(parts, "list", call.receiver.origins))
    if call.word in _TO_LIST.split():
        return call.machine.allocate(Sequence.repeating(Text(), kind="list"))
    return boolean(None) if call.word in _TO_BOOL.split() else Text()


@builtin(*(f"string.{name}" for name in _ALPHABETS), attribute=True)
def _alphabet(call: Invocation) -> Value:
    return Text(getattr(string, call.word), (call.origin,))


@builtin("builtins.ord", signature="character")
def _ord(call: Invocation) -> Value:
    text = call.text("character")
    if text is None or len(text) != 1:
        return Number.unknown(low=0, origins=(call.origin,))
    return Number(ord(text), (call.origin,))


@builtin("str.index", "str.find", signature="part")
def _index(call: Invocation) -> Value:
    text, part = _text(call), call.text("part")
    if text is None or len(call.operands) > 1:
        return Number.unknown(low=-(call.word == "find"))
    if part is not None and (part in text or call.word == "find"):
        return Number(text.find(part), (*call.receiver.origins, call.origin))
    return Number.unknown(low=-(call.word == "find"), high=len(text) - 1)


@builtin("str.count", signature="part")
def _count(call: Invocation) -> Value:
    text, part = _text(call), call.text("part")
    if text is None or part is None or len(call.operands) > 1:
        return Number.unknown(low=0)
    return Number(text.count(part), call.receiver.origins)


@builtin("builtins.chr", signature="code")
def _chr(call: Invocation) -> Value:
    code = call.number("code").integer
    return Text(chr(code) if code is not None and 0 <= code < 128 else None)


@builtin("str.join", signature="parts")
def _join(call: Invocation) -> Value:
    parts = call.sequence("parts")
    if not parts.complete:
        return Text()
    pieces = [piece for part in parts.items for piece in (call.receiver, part)]
    return concatenate_text(call.machine, pieces[1:])


@builtin("str.format")
def _format(call: Invocation) -> Value:
    try:
        fields = list(string.Formatter().parse(_text(call) or "{?}"))
    except ValueError:
        return Text()
    parts: list[Value] = []
    for position, (literal, name, specification, conversion) in enumerate(fields):
        parts.append(Text(literal))
        if name is not None:
            operand = call.operands.get(name or str(position))
            if operand is None or conversion:
                return Text()
            parts.append(formatted(operand.value, specification))
    return concatenate_text(call.machine, parts)


@builtin("builtins.str", "os.fspath", "os.path.abspath", "os.path.realpath", signature="value")
@builtin("os.path.expanduser", "os.path.normpath", signature="value")
def _str(call: Invocation) -> Value:
    value = call.value("value")
    return as_path(value, False) if type(value) is Text else concatenate_text(call.machine, [value])


@builtin("os.path.join", "pathlib.Path", "pathlib.PurePath", "str.joinpath")
def _join_path(call: Invocation) -> Value:
    parts = [call.receiver] * (call.word == "joinpath") + call.arguments.values
    if call.arguments.open:
        return Text()
    is_path = call.word != "join"
    if len(parts) == 1 and type(parts[0]) is Text:
        return as_path(parts[0], is_path)
    pieces = [piece for part in parts for piece in (Text("/"), part)]
    return as_path(concatenate_text(call.machine, pieces[1:]), is_path)


@builtin("str.resolve", "str.absolute", "str.expanduser", "str.as_posix")
def _same_path(call: Invocation) -> Value:
    is_spelled = call.word == "as_posix" and type(call.receiver) is Text
    return Text(_text(call), call.receiver.origins) if is_spelled else call.receiver


@builtin("str.parent", attribute=True)
@builtin("os.path.dirname", signature="path")
def _parent(call: Invocation) -> Value:
    path = _text(call) if call.word == "parent" else call.text("path")
    parent = Text(None if path is None else posixpath.dirname(path) or ".")
    return as_path(parent, call.word == "parent")


@builtin("str.with_name", "str.with_suffix", signature="part")
def _sibling(call: Invocation) -> Value:
    path, part = _text(call), call.text("part")
    if path is None or part is None:
        return Text(is_path=True)
    if call.word == "with_suffix":
        return Text(posixpath.splitext(path)[0] + part, is_path=True)
    return Text(posixpath.join(posixpath.dirname(path), part), is_path=True)


@builtin("str.parents", attribute=True)
def _parents(call: Invocation) -> Value:
    """Lists the parents that the path spells out. Those above the project's folder are unknown."""
    path, parents = _text(call) or "", []
    while (path := posixpath.dirname(path)).strip("/"):
        parents.append(Text(path, is_path=True))
    return Sequence("tuple", tuple(parents), Text(is_path=True), Number.unknown(low=len(parents)))


@builtin("os.getenv", "os.environ.get", signature="key, default")
def _environment_variable(call: Invocation) -> Value:
    default = call.operand("default")
    if type(default.value) not in (Text, Number) or not call.machine.is_script:
        return Unknown()
    note = f"${call.text('key') or '?'}"
    return with_origins(
        default.value, (call.origin._replace(span=default.span, role="default", note=note),)
    )

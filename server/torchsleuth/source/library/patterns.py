"""Runs regular expressions on known strings, as model architectures are often parsed so."""

from __future__ import annotations

import re
import warnings

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.comparisons import NO_KEY, key_of, value_of
from torchsleuth.source.interpreter.conditions import with_origins
from torchsleuth.source.values import NONE, Origins, Sequence, Text, Value

_FUNCTIONS = ("match", "fullmatch", "search", "split", "findall", "sub")
_MAX_LENGTH = 200
_MAX_TRIES = 5_000_000
# A repeated group may take exponential time, and a counted one any amount of memory.
_UNBOUNDED = re.compile(r"\)[*+{]|\{\d{3}|\\\d|\(\?(?!P<|:)")


def _is_cheap(pattern: str, text: str) -> bool:
    """Whether matching is sure to be fast.

    Each repetition multiplies the ways to match by the text's length, and each choice by two.
    """
    if max(len(pattern), len(text)) > _MAX_LENGTH or _UNBOUNDED.search(pattern):
        return False
    repeats, choices = sum(map(pattern.count, "*+{")), sum(map(pattern.count, "?|"))
    return bool((len(text) + 1) ** (repeats + 1) * 2**choices <= _MAX_TRIES)


def _held(call: Invocation, result: object, origins: Origins) -> Value:
    if isinstance(result, list | tuple):
        kind = "list" if isinstance(result, list) else "tuple"
        parts = Sequence.of((_held(call, part, origins) for part in result), kind, origins)
        return call.machine.thaw(parts)
    return NONE if result is None else with_origins(value_of(result), origins)


@builtin("re.compile", signature="pattern")
def _compile(call: Invocation) -> Value | None:
    is_plain = len(call.operands) == 1 and call.text("pattern") is not None
    return call.new("re.Pattern") if is_plain and not call.arguments.open else None


@builtin(*(f"{owner}.{name}" for owner in ("re", "re.Pattern") for name in _FUNCTIONS))
def _apply(call: Invocation) -> Value | None:
    values = call.arguments.values
    if call.name.startswith("re.Pattern"):
        values.insert(0, call.instance.arguments["pattern"].value)
    texts = [value.value for value in values if type(value) is Text and value.value is not None]
    is_plain = not call.arguments.keywords and not call.arguments.open
    if not is_plain or not len(texts) == len(values) == 2 + (call.word == "sub"):
        return None
    if not _is_cheap(texts[0], texts[-1]) or len(texts[1]) > _MAX_LENGTH:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = getattr(re, call.word)(*texts)
    except (re.error, IndexError):
        return None
    origins = values[-1].origins
    if not isinstance(result, re.Match):
        return _held(call, result, origins)
    match = call.new("re.Match")
    match.attributes["<groups>"] = _held(call, (result[0], *result.groups()), origins)
    match.attributes["<names>"] = Sequence.of(map(value_of, result.re.groupindex.items()))
    return match


@builtin("re.Match.group", "re.Match.__getitem__", "re.Match.groups")
def _group(call: Invocation) -> Value | None:
    groups, names = call.instance.attributes["<groups>"], call.instance.attributes["<names>"]
    keys, pairs = [key_of(value) for value in call.arguments.values], key_of(names)
    if type(groups) is not Sequence or not isinstance(pairs, tuple) or NO_KEY in keys:
        return None
    if call.word == "groups":
        return None if keys else Sequence.of(groups.items[1:])
    by_key: dict[object, Value] = dict(enumerate(groups.items))
    by_key |= {name: groups.items[index] for name, index in pairs}
    found = [by_key[key] for key in keys or [0] if key in by_key]
    return None if len(found) < len(keys) else Sequence.of(found) if len(found) > 1 else found[0]

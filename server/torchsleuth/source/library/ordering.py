"""Sorting, and picking the least or the greatest by a key."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torchsleuth.source.interpreter import collections
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.comparisons import NO_KEY, key_of
from torchsleuth.source.values import NONE, Sequence, Value, unwrapped
from torchsleuth.source.values.containers import MAX_ITEMS


def in_order(call: Invocation, found: Sequence, *, reverse: bool | None) -> Sequence | None:
    """Sorted by the call's `key`; None unless every key is known."""
    if (
        not found.complete
        or reverse is None
        or (call.given("key") and len(found.items) > MAX_ITEMS)
    ):
        return None
    keys: list[Any] = []
    for item in found.items:
        ranked = (
            call.machine.invoke(call.value("key"), call.span, item) if call.given("key") else item
        )
        keys.append(key_of(unwrapped(call.machine.current(ranked)) or ranked))
        if keys[-1] is NO_KEY:
            return None
    try:
        order = sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)
    except TypeError:
        return None
    return replace(found, items=tuple(found.items[index] for index in order), fields=())


def _sorted_list(call: Invocation, found: Sequence) -> Sequence:
    ordered = in_order(call, found, reverse=call.flag("reverse", False))
    return replace(ordered or collections.summarized(found), kind="list")


@builtin("builtins.sorted", signature="iterable")
def _sorted(call: Invocation) -> Value:
    return call.machine.allocate(_sorted_list(call, call.sequence("iterable")))


@builtin("list.sort")
def _sort(call: Invocation) -> Value:
    content = collections.content_of(call.receiver)
    if type(content) is Sequence:
        call.replace_content(_sorted_list(call, content))
    return NONE

"""Building lists, tuples and sets, and their methods."""

from __future__ import annotations

import ast
from dataclasses import replace

from torchsleuth.source.interpreter import collections
from torchsleuth.source.interpreter.assignment import note_accumulation
from torchsleuth.source.interpreter.attribute_views import set_content
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.comparisons import NO_KEY, decide, key_of
from torchsleuth.source.interpreter.conditions import boolean
from torchsleuth.source.interpreter.forgetting import one_of
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    ZERO,
    Mutable,
    Number,
    Sequence,
    Slice,
    Text,
    Value,
    at_most,
    maximum,
    minimum,
)

_CAPACITY = "<capacity>"


def _content(call: Invocation) -> Sequence:
    content = collections.content_of(call.receiver)
    return content if type(content) is Sequence else collections.unknown_sequence()


@builtin("builtins.list", "builtins.tuple", "collections.deque", signature="iterable, maxlen")
def _build(call: Invocation) -> Value:
    kind = "tuple" if call.word == "tuple" else "list"
    found = call.sequence("iterable") if call.given("iterable") else Sequence.of(())
    found = collections.as_iterated(found)
    if found.kind == "range" and not found.complete:
        found = collections.spelled_out(found)
        found = found if found.complete else collections.summarized(found)
    content = replace(found, kind=kind, fields=(), origins=found.origins or (call.origin,))
    if kind == "tuple":
        return content
    container = call.machine.allocate(content)
    if call.given("maxlen"):
        container.slots[_CAPACITY] = call.number("maxlen")
        _grow(call, container, content)
    return container


def _grow(call: Invocation, container: Value, content: Sequence) -> None:
    if type(container) is not Mutable:
        return
    capacity = container.slots.get(_CAPACITY)
    if type(capacity) is Number and not at_most(content.length, capacity):
        content = collections.summarized(content, minimum(content.length, capacity))
    set_content(
        call.machine, container, collections.distinct(content) if content.kind == "set" else content
    )


@builtin("builtins.set", "builtins.frozenset", signature="iterable")
def _set(call: Invocation) -> Value:
    if text := call.text("iterable"):
        found = Sequence.of(map(Text, dict.fromkeys(text)), "set", (call.origin,))
    else:
        found = call.sequence("iterable") if call.given("iterable") else Sequence.of(())
    return call.machine.allocate(collections.distinct(found))


def reversed_sequence(found: Sequence) -> Sequence:
    if found.complete:
        return replace(found, items=found.items[::-1], fields=())
    return collections.summarized(found)


@builtin("list.union", "list.intersection", "list.difference", signature="other")
def _combined(call: Invocation) -> Value | None:
    name = {"union": "or", "intersection": "and", "difference": "sub"}[call.word]
    both = collections.combined_sets(name, _content(call), call.sequence("other"))
    return call.machine.allocate(both) if both and len(call.operands) == 1 else None


@builtin("list.issubset", "list.issuperset", signature="other")
def _includes(call: Invocation) -> Value:
    operator = ast.LtE if call.word == "issubset" else ast.GtE
    other = collections.distinct(call.sequence("other"))
    return boolean(decide(call.machine, operator, _content(call), other))


@builtin("list.__getitem__", "dict.__getitem__", signature="index")
def _item(call: Invocation) -> Value:
    return call.machine.item(Operand(call.receiver, call.span), call.operand("index"), call.span)


@builtin("list.__setitem__", "dict.__setitem__", signature="index, item")
def _set_item(call: Invocation) -> Value:
    owner = Operand(call.receiver, call.span)
    call.machine.set_item(owner, call.operand("index"), call.operand("item"), call.span)
    return NONE


@builtin("list.__len__", "dict.__len__")
def _length(call: Invocation) -> Value:
    return call.machine.length(Operand(call.receiver, call.span))


@builtin("list.reverse")
def _reverse(call: Invocation) -> Value:
    call.replace_content(reversed_sequence(_content(call)))
    return NONE


@builtin("list.append", "list.add", signature="item")
def _append(call: Invocation) -> Value:
    item, before = call.operand("item"), _content(call)
    owner = getattr(getattr(call.span.node, "func", None), "value", call.span.node)
    target = Operand(call.receiver, call.machine.span(owner))
    note_accumulation(call.machine, target, item, call.span.node)
    after = collections.concatenate(before, Sequence.of([item.value]))
    _grow(call, call.receiver, after)
    return NONE


@builtin("list.extend", "list.update", signature="items")
def _extend(call: Invocation) -> Value:
    before = _content(call)
    after = collections.concatenate(before, call.sequence("items"))
    _grow(call, call.receiver, after)
    return NONE


@builtin("list.insert", signature="index, item")
@builtin("list.appendleft", signature="item")
def _insert(call: Invocation) -> Value:
    before, index = _content(call), call.number("index", 0)
    new = Sequence.of([call.value("item")], before.kind)
    if index.integer == 0:
        after = collections.concatenate(new, before)
    elif before.complete and index.integer is not None:
        head, tail = before.items[: index.integer], before.items[index.integer :]
        after = Sequence.of((*head, *new.items, *tail), before.kind, before.origins)
    else:
        after = collections.summarized(collections.concatenate(before, new))
    _grow(call, call.receiver, after)
    return NONE


@builtin("list.pop", "list.popleft", signature="index")
def _pop(call: Invocation) -> Value:
    before = _content(call)
    if type(part := call.value("index")) is Slice:
        call.replace_content(collections.with_slice(before, part, Sequence.of(())))
        return NONE
    index = ZERO if call.word == "popleft" else call.number("index", -1)
    position, items = index.integer, list(before.items)
    if before.complete and position is not None and -len(items) <= position < len(items):
        item = items.pop(position)
        call.replace_content(Sequence.of(items, before.kind, before.origins))
        return item
    call.replace_content(collections.summarized(before, maximum(before.length - 1, ZERO)))
    return one_of(collections.element_at(before, index))


@builtin("list.remove", "list.discard", signature="item")
def _remove(call: Invocation) -> Value:
    before = _content(call)
    keys, key = [key_of(item) for item in before.items], key_of(call.value("item"))
    if before.complete and NO_KEY not in (*keys, key):
        at = keys.index(key) if key in keys else len(keys)
        kept = before.items[:at] + before.items[at + 1 :]
        call.replace_content(Sequence.of(kept, before.kind, before.origins))
        return NONE
    length = maximum(before.length - 1, ZERO) if call.word == "remove" else None
    after = Sequence.repeating(collections.unmarked(before), length, before.kind, before.origins)
    call.replace_content(after)
    return NONE


@builtin("list.clear")
def _clear(call: Invocation) -> Value:
    call.replace_content(Sequence.of((), _content(call).kind))
    return NONE


@builtin("list.copy")
def _copy(call: Invocation) -> Value:
    return call.machine.allocate(_content(call))


@builtin("list.index", signature="item")
def _index(call: Invocation) -> Value:
    content = _content(call)
    for position, item in enumerate(content.items):
        verdict = decide(call.machine, ast.Eq, item, call.value("item"))
        if verdict:
            return Number(position, content.origins)
        if verdict is None:
            break
    return collections.some_index(content.length, (*content.origins, call.origin))


@builtin("list.count", signature="item")
def _count(call: Invocation) -> Value:
    content = _content(call)
    verdicts = [decide(call.machine, ast.Eq, item, call.value("item")) for item in content.items]
    is_known = content.complete and None not in verdicts
    return Number(verdicts.count(True), content.origins) if is_known else Number.unknown(low=0)


@builtin("list.numel")
def _numel(call: Invocation) -> Value | None:
    content, total = _content(call), Number(1)
    for item in content.items:
        total *= item if type(item) is Number else Number.unknown(low=0)
    return total if content.complete else None

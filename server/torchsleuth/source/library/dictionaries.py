"""Building dictionaries, and their methods."""

from __future__ import annotations

from dataclasses import replace

from torchsleuth.source.interpreter import collections
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.comparisons import NO_KEY, entry_key
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.interpreter.indexing import FACTORY
from torchsleuth.source.values import (
    NONE,
    Instance,
    Mapping,
    Number,
    Sequence,
    Text,
    Unknown,
    Value,
)
from torchsleuth.source.values.modules import ITEMS


def _content(call: Invocation) -> Mapping:
    return collections.as_mapping(call.receiver)


def updated(call: Invocation, start: Mapping) -> Mapping:
    """Returns `start` updated with the call's arguments, as `dict.update` would."""
    builder = collections.MappingBuilder(start)
    for operand in call.positional[:1]:
        content = collections.content_of(force(operand.value))
        if type(content) is Instance:
            content = content.attributes.get(ITEMS, content)
        if type(content) is Sequence:
            builder.add_pairs(content)
        else:
            builder.update(collections.as_mapping(content))
    for name, operand in call.arguments.keywords.items():
        builder.set(Text(name), operand.value)
    if call.arguments.open:
        builder.set(Text(), Unknown())
    return builder.mapping


@builtin("builtins.dict", "collections.OrderedDict", "easydict.EasyDict", "munch.Munch")
@builtin("omegaconf.OmegaConf.create", "omegaconf.DictConfig", "ml_collections.ConfigDict")
def _build(call: Invocation) -> Value:
    return call.machine.allocate(updated(call, Mapping({}, origins=(call.origin,))))


@builtin("builtins.dict.__init__", "collections.OrderedDict.__init__")
def _initialize_subclass(call: Invocation) -> Value:
    call.store(ITEMS, updated(call, Mapping({}, origins=(call.origin,))))
    return NONE


@builtin(*(f"builtins.dict.{name}" for name in ("items", "keys", "values")), signature="owner")
def _view_of_subclass(call: Invocation) -> Value:
    owner = call.receiver if type(call.receiver) is Instance else call.value("owner")
    return replace(collections.mapping_view(collections.as_mapping(owner), call.word), kind="view")


@builtin("collections.defaultdict", signature="factory")
def _with_factory(call: Invocation) -> Value | None:
    if len(call.operands) != 1:
        return None
    table = call.machine.allocate(Mapping({}, origins=(call.origin,)))
    table.slots[FACTORY] = call.value("factory")
    return table


@builtin("collections.Counter", signature="iterable")
def _counter(call: Invocation) -> Value:
    found = collections.distinct(call.sequence("iterable")) if call.positional else Sequence.of(())
    builder = collections.MappingBuilder(Mapping({}, origins=(call.origin,)))
    for key in found.elements:
        builder.set(key if found.complete else Unknown(), Number.unknown(low=1))
    return call.machine.allocate(builder.mapping) if call.positional else Unknown()


@builtin("builtins.dict.fromkeys", signature="keys, value")
def _from_keys(call: Invocation) -> Value | None:
    keys, builder = call.sequence("keys"), collections.MappingBuilder(Mapping({}))
    for key in keys.items:
        builder.set(key, call.value("value"))
    return call.machine.allocate(builder.mapping) if keys.complete else None


@builtin("dict.update")
def _update(call: Invocation) -> Value:
    call.replace_content(updated(call, _content(call)))
    return NONE


@builtin("dict.keys", "dict.values", "dict.items")
def _view(call: Invocation) -> Value:
    return replace(collections.mapping_view(_content(call), call.word), kind="view")


@builtin("dict.get", signature="key, default")
def _get(call: Invocation) -> Value:
    return collections.look_up(_content(call), call.value("key"), call.value("default"))


@builtin("dict.setdefault", signature="key, default")
def _setdefault(call: Invocation) -> Value:
    builder, value = collections.MappingBuilder(_content(call)), _get(call) or Unknown()
    builder.set(call.value("key"), value)
    call.replace_content(builder.mapping)
    return value


@builtin("dict.pop", "dict.popitem", signature="key, default")
def _pop(call: Invocation) -> Value:
    before = _content(call)
    key = entry_key(call.value("key")) if call.word == "pop" else NO_KEY
    after = collections.MappingBuilder(before).mapping
    after.entries.pop(key, None)
    after.optional = frozenset(after.entries) if key is NO_KEY else after.optional - {key}
    call.replace_content(after)
    default = call.value("default") if "default" in call.operands else None
    return (
        collections.look_up(before, call.value("key"), default) if call.word == "pop" else Unknown()
    )


@builtin("dict.copy")
def _copy(call: Invocation) -> Value:
    return call.machine.allocate(_content(call))


@builtin("dict.clear")
def _clear(call: Invocation) -> Value:
    call.replace_content(Mapping({}))
    return NONE

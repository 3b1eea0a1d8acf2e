"""OmegaConf's own functions."""

from __future__ import annotations

from functools import reduce

from torchsleuth.source.interpreter import forgetting
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.library.arguments import as_default
from torchsleuth.source.library.command_line import assignments_in, overriding, words_given
from torchsleuth.source.library.config_trees import (
    Key,
    leaves,
    merged,
    parts_of,
    resolved,
    select,
    unresolved,
    updated,
)
from torchsleuth.source.library.configs import ConfigFile, announce, load_config, path_of
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import NONE, Class, Instance, Mapping, Text, Unknown, Value

_OMEGACONF = "omegaconf.OmegaConf"
_DEEPEST_RECORD = 5


@builtin(f"{_OMEGACONF}.load", signature="file_")
def _load(call: Invocation) -> Value:
    tree = load_config(call, path_of(call.value("file_")), numbers_as_json=True)
    return announce(call, resolved(call, tree, is_final=False))


@builtin(f"{_OMEGACONF}.from_cli", signature="args_list")
def _from_cli(call: Invocation) -> Value:
    """Reads the command's `key=value` words. An unknown command is assumed to set nothing."""
    tree: Value = Unknown() if call.given("args_list") else Mapping({})
    for key, word in assignments_in(words_given(call) or []) if type(tree) is Mapping else ():
        value = overriding(call, key.text, word.as_value(key.text), None)
        tree = updated(tree, parts_of(key.text), value)
    return call.machine.thaw(tree)


@builtin(f"{_OMEGACONF}.merge", f"{_OMEGACONF}.unsafe_merge")
def _merge(call: Invocation) -> Value:
    trees = [as_tree(call, operand.value) for operand in call.positional]
    if call.arguments.open or not trees or any(type(tree) is not Mapping for tree in trees):
        return Unknown()
    earlier = reduce(merged, trees[:-1]) if len(trees) > 1 else None
    typed = {op.result for op in call.machine.trace.operations if op.name == "config.override"}
    for key, value in leaves(trees[-1]):
        old = select(earlier, key) if value in typed else None
        if old is not None and old.origins:
            overriding(call, ".".join(key), value, old.origins[-1].span)
    return announce(call, resolved(call, reduce(merged, trees), is_final=False))


@builtin(f"{_OMEGACONF}.structured", signature="obj")
def _structured(call: Invocation) -> Value:
    return call.machine.thaw(as_tree(call, call.value("obj")))


def as_tree(call: Invocation, config: Value, key: Key = ()) -> Value:
    """Converts a config to a tree. A dataclass counts too, with its fields marked as defaults."""
    if type(config) is Class and config.is_record:
        config = call.machine.invoke(config, call.span)
    cls = config.cls if type(config) is Instance else None
    if type(config) is Instance and cls and cls.is_record and len(key) < _DEEPEST_RECORD:
        fields = ((name, config.attributes.get(name) or Unknown(name)) for name in cls.fields)
        return Mapping({name: as_tree(call, value, (*key, name)) for name, value in fields})
    if type(config) is Text and "${" in (config.value or ""):
        return Unknown()
    if key and config.origins and type(config.origins[0].span.file) is not ConfigFile:
        config = as_default(call, Operand(config, config.origins[0].span), ".".join(key))
    return unresolved(call, config)


@builtin(f"{_OMEGACONF}.to_container", signature="cfg")
def _to_container(call: Invocation) -> Value:
    return call.machine.thaw(call.machine.current(call.value("cfg")))


@builtin(f"{_OMEGACONF}.select", signature="cfg, key")
def _select(call: Invocation) -> Value:
    key = call.text("key")
    found = select(call.machine.current(call.value("cfg")), parts_of(key)) if key else None
    return call.machine.thaw(found or Unknown())


@builtin(f"{_OMEGACONF}.update", signature="cfg")
def _update(call: Invocation) -> Value:
    forgetting.forget(call.machine, call.value("cfg"))
    return NONE

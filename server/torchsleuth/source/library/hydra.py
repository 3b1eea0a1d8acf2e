"""Hydra's entry points, and `instantiate`."""

from __future__ import annotations

import posixpath

from torchsleuth.source.interpreter import collections, imports
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.library.command_line import assignments_in, flags_in, words_given
from torchsleuth.source.library.config_trees import DANGLING, merged
from torchsleuth.source.library.configs import announce, refuse
from torchsleuth.source.library.hydra_defaults import STORE, Composer
from torchsleuth.source.library.omegaconf import as_tree
from torchsleuth.source.library.targets import accepts, locate
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    Bound,
    Library,
    Mapping,
    Sequence,
    Text,
    Unknown,
    Value,
    is_none,
)

_CONFIG_STORE = "hydra.core.config_store.ConfigStore.instance"
_RESERVED = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_")
_DEEPEST = 8


def _folder(call: Invocation, path: Value) -> Value:
    """Makes a config folder relative to the root. A relative `path` starts at the calling file."""
    name = "." if is_none(path) else path.value if type(path) is Text else None
    if name is None:
        return Unknown()
    if name.startswith(imports.VIRTUAL_ROOT):
        return Text(name.removeprefix(imports.VIRTUAL_ROOT).lstrip("/"))
    return Text(posixpath.join(posixpath.dirname(call.span.file.path), name))


@builtin("hydra.main", signature="config_path, config_name")
def _main(call: Invocation) -> Value:
    given = Arguments.of(call.span, _folder(call, call.value("config_path")))
    return Bound(Library("hydra.decorate"), (*given.positional, call.operand("config_name")))


@builtin("hydra.decorate")
def _decorate(call: Invocation) -> Value:
    return Bound(Library("hydra.run"), tuple(call.positional))


@builtin("hydra.run", signature="folder, name, task, passed")
def _run(call: Invocation) -> Value:
    if call.given("passed"):
        return call.machine.invoke(call.value("task"), call.span, call.value("passed"))
    folder, name, words = call.text("folder"), call.text("name"), words_given(call) or []
    flags = {flag.name: flag.values[0].text for flag in flags_in(words) if flag.values}
    name = flags.get("config_name") or flags.get("cn") or name
    if path := flags.get("config_path") or flags.get("cp"):
        folder = posixpath.join(call.machine.script_folder, path)
    tree: Value = Unknown()
    if folder is not None and name:
        composer = Composer(call, folder, is_open=bool({"config_dir", "cd"} & flags.keys()))
        tree = composer.compose(name, [*assignments_in(words)])
    return call.machine.invoke(call.value("task"), call.span, announce(call, tree))


@builtin("hydra.initialize", "hydra.initialize_config_dir", signature="config_path")
def _initialize(call: Invocation) -> Value:
    path = call.value("config_dir" if call.given("config_dir") else "config_path")
    call.machine.memory["configs"]["hydra folder"] = _folder(call, path)
    return Unknown()


@builtin("hydra.compose", signature="config_name, overrides")
def _compose(call: Invocation) -> Value:
    folder, name = call.machine.memory["configs"].get("hydra folder"), call.text("config_name")
    is_plain = not call.given("overrides") or call.flag("overrides", False) is False
    if type(folder) is not Text or not (name and is_plain):
        return Unknown()
    return announce(call, Composer(call, folder.value or "", is_open=False).compose(name, []))


@builtin(f"{_CONFIG_STORE}.__init__")
def _config_store(call: Invocation) -> Value:
    return NONE


@builtin(f"{_CONFIG_STORE}.store", signature="name, node, group, package")
def _store(call: Invocation) -> Value:
    name = posixpath.join(call.text("group") or "", call.text("name") or "")
    stored = call.machine.memory[STORE]
    stored[name], stored[name, "package"] = as_tree(call, call.value("node")), call.value("package")
    return NONE


@builtin("hydra.utils.get_class", "hydra.utils.get_method", signature="path")
def _get_class(call: Invocation) -> Value:
    return locate(call, call.value("path"))


@builtin("hydra.utils.instantiate", "hydra.utils.call", signature="config")
def _instantiate(call: Invocation) -> Value | None:
    config = collections.content_of(call.value("config"))
    if type(config) is not Mapping or not config.complete or call.arguments.open:
        return None
    entries = dict(config.entries)
    for name, operand in call.arguments.keywords.items():
        if operand is call.operand("config"):
            continue
        old = call.machine.current(entries.get(name, NONE))
        is_merged = type(old) is Mapping
        new = merged(old, call.machine.current(operand.value)) if is_merged else operand.value
        entries[name] = call.machine.thaw(new)
    return _built(call, Mapping(entries), call.positional[1:], 0)


def _built(call: Invocation, config: Value, given: list[Operand], depth: int) -> Value:
    machine, content = call.machine, collections.content_of(config)
    if type(content) is Unknown and type(why := content.views.get(DANGLING)) is Sequence:
        message, name, meant = (getattr(text, "value", "") for text in why.items)
        # If no existing key is similar, the missing one may well be added by each run.
        refuse(call, content.origins[-1].span, message, name, meant, sure=bool(meant))
    if type(content) not in (Mapping, Sequence) or not _has_target(content, depth):
        return config
    if type(content) is Sequence:
        items = (_built(call, item, [], depth + 1) for item in content.items)
        return machine.allocate(Sequence.of(items, "list"))
    assert type(content) is Mapping
    entries = content.entries
    recurses = machine.truth(entries["_recursive_"]) if "_recursive_" in entries else True
    is_partial = machine.truth(entries["_partial_"]) if "_partial_" in entries else False
    if recurses is None or is_partial is None or not content.complete:
        return Unknown()
    values = {
        name: _built(call, value, [], depth + 1) if recurses else value
        for name, value in entries.items()
    }
    if "_target_" not in entries:
        return machine.allocate(Mapping(values))
    target = locate(call, entries["_target_"])
    own = {str(name): value for name, value in values.items() if name not in _RESERVED}
    if not accepts(call, target, {name: entries[name] for name in own}):
        return Unknown()
    listed = getattr(collections.content_of(values.get("_args_", NONE)), "items", ())
    arguments = Arguments.of(call.span, *listed)
    arguments.positional = given or arguments.positional
    arguments.keywords = {name: Operand(value, call.span) for name, value in own.items()}
    if is_partial:
        return Bound(target, tuple(arguments.positional), arguments.keywords)
    return machine.call(target, arguments)


def _has_target(value: Value, depth: int) -> bool:
    content = collections.content_of(value)
    if depth > _DEEPEST:
        return False
    if type(content) is Sequence:
        return content.complete and any(_has_target(item, depth + 1) for item in content.items)
    entries = content.entries if type(content) is Mapping else {}
    return "_target_" in entries or any(_has_target(v, depth + 1) for v in entries.values())

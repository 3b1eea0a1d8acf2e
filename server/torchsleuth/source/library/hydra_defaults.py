"""Composes a Hydra config from its defaults lists and the command's overrides."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torchsleuth.source.interpreter.builtin import Invocation
from torchsleuth.source.library.command_line import Word, overriding
from torchsleuth.source.library.config_trees import (
    Key,
    closest,
    merged,
    nested,
    parts_of,
    resolved,
    select,
    template_of,
    updated,
)
from torchsleuth.source.library.configs import MISSING, ConfigFile, refuse, tree_of
from torchsleuth.source.values import NONE, Mapping, Sequence, Text, Unknown, Value, is_none
from torchsleuth.source.workspace import Workspace

STORE = "hydra store"
# Hydra ignores a header that follows another comment.
_HEADER = re.compile(r"\s*# *@package +(\S+)")
# If the project mentions one of these, a config may come from outside the config folder.
_OTHER_SOURCES = ("ConfigStore", "SearchPathPlugin", "hydra_zen")
_MOST_FILES = 80


@dataclass(frozen=True)
class _Default:
    """An entry of a defaults list: a `choice` in a group or, without `is_group`, one config."""

    group: str
    choice: Value
    package: str | None = None
    is_group: bool = True
    is_optional: bool = False
    is_override: bool = False


class Composer:
    """Composes a config from `folder`. With `is_open`, Hydra may search other places too."""

    def __init__(self, call: Invocation, folder: str, *, is_open: bool) -> None:
        self._call, self._folder, self._is_open = call, folder, is_open
        self._ask = call.machine.reader.ask
        self._choices: dict[str, Value] = {}
        self._chosen: dict[str, Value] = {}
        self._appended: list[_Default] = []
        self._loaded = 0
        self._has_failed = False

    def compose(self, name: str, overrides: list[tuple[Word, Word]]) -> Value:
        if self._load(name) is None:
            return Unknown()
        settings = [(key, word) for key, word in overrides if not self._appends(key, word)]
        for key, word in settings:
            is_dropped = key.text.startswith("~")
            self._choices[key.text.lstrip("~")] = NONE if is_dropped else word.as_value(key.text)
        primary = _Default("", Text(name), is_group=False)
        tree: Value = Mapping({})
        for piece in reversed([*self._pieces(primary, "", (), is_primary=True)]):
            tree = merged(tree, piece)
        if self._has_failed:
            return Unknown()
        for key, word in settings:
            if key.text.lstrip("~") not in self._chosen and not re.match(r"\+*hydra\b", key.text):
                tree = self._overridden(tree, key, word)
        return resolved(self._call, updated(tree, ("hydra",), None), is_final=True)

    def _appends(self, key: Word, word: Word) -> bool:
        group, _, package = key.text.removeprefix("+").partition("@")
        choice = word.as_value(group)
        first = choice.items[0] if type(choice) is Sequence and choice.items else choice
        is_group = type(first) is Text and self._load(f"{group}/{first.value}") is not None
        if is_group and key.text.startswith("+"):
            self._appended.append(_Default(group, choice, package or None))
        return is_group and key.text.startswith("+")

    def _overridden(self, tree: Value, word: Word, given: Word) -> Value:
        dotted = word.text.lstrip("+~")
        key = parts_of(dotted)
        old = select(tree, key)
        if word.text.startswith("~"):
            return updated(tree, key, None)
        if old is None and not word.text.startswith("+"):
            at = next(n for n in range(len(key)) if select(tree, key[: n + 1]) is None)
            meant = closest(key[at], getattr(select(tree, key[:at]), "entries", ()))
            right = meant and ".".join((*key[:at], meant, *key[at + 1 :]))
            message = f"the config has no `{dotted}` to override"
            refuse(self._call, word.span, message, dotted, right, sure=not self._is_open)
            return Unknown()
        declared = old.origins[-1].span if old and old.origins else None
        return updated(tree, key, overriding(self._call, dotted, given.as_value(dotted), declared))

    def _load(self, name: str) -> tuple[Value, str | None] | None:
        """Returns a config's content and the package in its header, or None if it is missing."""
        name = name.removesuffix(".yaml")
        path = posixpath.normpath(posixpath.join(self._folder, f"{name}.yaml"))
        if path.startswith(("/", "..")) or {":", "\\", "\0"} & set(path):
            return Unknown(), None
        if (text := self._ask(Workspace.small_text, path)) is not None:
            header = _HEADER.match(text)
            return tree_of(self._call, ConfigFile(path, text)), header[1] if header else None
        if self._ask(Workspace.exists, path):
            return Unknown(), None
        stored = self._call.machine.memory[STORE]
        package = stored.get((name, "package"))
        return (stored[name], getattr(package, "value", None)) if name in stored else None

    def _pieces(
        self, default: _Default, base: str, outer: Key, *, is_primary: bool = False
    ) -> Iterator[Value]:
        """Yields the trees to merge, last first as in Hydra, so that the latest `override` wins."""
        if default.is_group:
            default = replace(default, choice=self._choose(default, base, outer))
        choice = default.choice
        for option in reversed(choice.items) if type(choice) is Sequence else [choice]:
            if is_none(option):
                continue
            own = default if default.is_group else _with_group(default, option)
            group, name = _group_path(own, base), _name_of(option)
            name = name if default.is_group else posixpath.basename(name)
            found = self._load(posixpath.join(group, name)) if name else None
            self._loaded += 1
            if found and self._loaded <= _MOST_FILES:
                package = _package(own, outer, found[1])
                yield from self._contents(found[0], group, package, is_primary)
            elif not (default.is_optional or f"{group}/".startswith("hydra/")):
                if name and not found:
                    self._miss(option, group, name)
                yield nested(_package(own, outer, None), Unknown())

    def _choose(self, default: _Default, base: str, outer: Key) -> Value:
        key = _override_key(default, base, outer)
        return self._chosen.setdefault(key, self._choices.get(key, default.choice))

    def _contents(self, tree: Value, group: str, package: Key, is_primary: bool) -> Iterator[Value]:
        if type(tree) is not Mapping:
            self._has_failed |= type(tree) is Unknown
            yield nested(package, tree)
            return
        self._is_open |= is_primary and select(tree, ("hydra", "searchpath")) is not None
        listed = tree.entries.get("defaults")
        defaults = [*map(_default_of, listed.items)] if type(listed) is Sequence else []
        defaults += [None] * (None not in defaults)
        defaults += self._appended if is_primary else []
        for default in defaults:
            if default and default.is_override:
                self._choices.setdefault(_override_key(default, group, package), default.choice)
        for default in reversed(defaults):
            if default is None:
                yield nested(package, updated(tree, ("defaults",), None))
            elif not default.is_override:
                yield from self._pieces(default, group, package)

    def _miss(self, option: Value, group: str, name: str) -> None:
        is_open = self._is_open or any(self._ask(Workspace.mentioning, w) for w in _OTHER_SOURCES)
        path = posixpath.normpath(posixpath.join(self._folder, group, name))
        self._has_failed |= not is_open
        if option.origins:
            message = f"there is no {path.removesuffix('.yaml')}.yaml for `{name}`"
            folder = posixpath.dirname(path)
            meant = closest(name, self._ask(Workspace.configs_in, folder))
            refuse(self._call, option.origins[0].span, message, name, meant, sure=not is_open)


def _name_of(option: Value) -> str:
    """The name of a chosen config, or an empty string if it is unknown."""
    if type(option) is not Text and template_of(option) in ("", MISSING) and option.origins:
        return option.origins[0].span.text if type(option) is not Unknown else ""
    return (option.value or "") if type(option) is Text else ""


def _default_of(entry: Value) -> _Default | None:
    """Parses an entry of a defaults list. Returns None for `_self_`."""
    if type(entry) is Text and entry.value:
        path, _, package = entry.value.partition("@")
        default = _Default("", Text(path, entry.origins), package or None, is_group=False)
        return None if path == "_self_" else default
    if type(entry) is not Mapping or len(entry.entries) != 1:
        return _Default("", Unknown(), is_group=False)
    ((key, choice),) = entry.entries.items()
    *words, last = str(key).split() or [""]
    group, _, package = last.partition("@")
    return _Default(group, choice, package or None, True, "optional" in words, "override" in words)


def _with_group(default: _Default, path: Value) -> _Default:
    return replace(default, group=posixpath.dirname(_name_of(path)))


def _group_path(default: _Default, base: str) -> str:
    return posixpath.join(base, default.group).strip("/")


def _package(default: _Default, outer: Key, header: str | None) -> Key:
    if default.package is None and header not in (None, "_group_"):
        parts = ("_global_", *parts_of(header or ""))
    else:
        own = default.group.replace("/", ".") if default.package is None else default.package
        parts = (*outer, *(part for part in parts_of(own) if part != "_here_"))
    while "_global_" in parts:
        parts = parts[1:]
    return parts


def _override_key(default: _Default, base: str, outer: Key) -> str:
    group, package = _group_path(default, base), ".".join(_package(default, outer, None))
    return group if package == group.replace("/", ".") else f"{group}@{package or '_global_'}"

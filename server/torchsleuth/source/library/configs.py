"""YAML and JSON files of the project, read so that each value knows its line."""

from __future__ import annotations

import ast
import json
import posixpath
import re
from collections.abc import Callable
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.comparisons import NO_KEY, key_of, value_of
from torchsleuth.source.interpreter.conditions import with_origins
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.interpreter.imports import VIRTUAL_ROOT
from torchsleuth.source.syntax import TextFile
from torchsleuth.source.values import (
    Instance,
    Mapping,
    Origin,
    Origins,
    Sequence,
    Text,
    Unknown,
    Value,
)
from torchsleuth.source.values.containers import MAX_ENTRIES
from torchsleuth.source.workspace import Workspace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

MAX_VALUES = 4000
_MAX_DEPTH = 12
_MAX_OPEN_BRACKETS = 40
_BRACKET = re.compile(r"[][{}]")
# YAML also ends lines at these, so its places would not be the editor's.
_ODD_LINE_END = re.compile("[\x85\u2028\u2029]")
_SUFFIXES = (".json", ".yaml", ".yml")


class ConfigFile(TextFile):
    """Its nodes count columns in characters."""

    def __init__(self, path: str, text: str) -> None:
        super().__init__(path, text)
        self._is_ascii = True

    def origins(self, key: str, start: tuple[int, int], end: tuple[int, int]) -> Origins:
        """For the value between two places, each a line from 1 and a column from 0."""
        place = ast.Constant(None, lineno=start[0], col_offset=start[1])
        place.end_lineno, place.end_col_offset = end
        return (Origin(self.span(place), "config", key),)


class _YamlReader:
    """JSON is read as YAML, which tells where each value is."""

    def __init__(self, file: ConfigFile, *, numbers_as_json: bool) -> None:
        self._file = file
        self._numbers_as_json = numbers_as_json
        self._count = 0

    def read(self) -> Value:
        import yaml

        text = self._file.text.replace("\t", " ") if self._numbers_as_json else self._file.text
        # PyYAML's work for each token grows with the brackets that are open around it.
        steps = (1 if bracket in "[{" else -1 for bracket in _BRACKET.findall(text))
        depths = accumulate(steps, lambda depth, step: max(depth + step, 0))
        if max(depths, default=0) > _MAX_OPEN_BRACKETS:
            return Unknown()
        try:
            loader = yaml.SafeLoader(_ODD_LINE_END.sub(" ", text))
            return self._value(loader, loader.get_single_node(), "", 0)
        except (yaml.YAMLError, RecursionError):
            return Unknown()

    def _value(self, loader: Any, node: Any, key: str, depth: int) -> Value:
        self._count += 1
        if node is None or depth > _MAX_DEPTH or self._count > MAX_VALUES:
            return Unknown()
        start, end = node.start_mark, node.end_mark
        origins = self._file.origins(
            key, (start.line + 1, start.column), (end.line + 1, end.column)
        )
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            return Unknown()
        if node.id == "scalar":
            return with_origins(self._scalar(loader, node), origins)
        if len(node.value) > MAX_ENTRIES:
            return Unknown()
        if node.id == "sequence":
            items = [self._value(loader, item, key, depth + 1) for item in node.value]
            return Sequence.of(items, "list", origins)
        if any(name.value == "<<" for name, _ in node.value):
            return Unknown()
        entries = {
            key_of(self._scalar(loader, name)): self._value(loader, item, name.value, depth + 1)
            for name, item in node.value
            if name.id == "scalar"
        }
        return Unknown() if NO_KEY in entries else Mapping(entries, origins=origins)

    def _scalar(self, loader: Any, node: Any) -> Value:
        try:
            plain = loader.construct_object(node)
        except (ValueError, LookupError, AttributeError, OverflowError):  # As in `!!bool 7`.
            return Unknown()
        if isinstance(plain, str) and not node.style and self._numbers_as_json:
            try:
                plain = json.loads(plain)
            except ValueError:
                plain = node.value
        if isinstance(plain, str) and ("${" in plain or plain == "???"):
            return Unknown()
        return value_of(plain) if isinstance(plain, str | int | float | None) else Unknown()


def find_config(machine: Machine, path: Value, suffixes: tuple[str, ...]) -> ConfigFile | None:
    """A relative path is tried from the script's folder, and from the project's."""
    name = path.value if type(path) is Text else None
    if name is None or not name.endswith(suffixes) or "\0" in name:
        return None
    if name.startswith(VIRTUAL_ROOT):
        candidates = [name.removeprefix(VIRTUAL_ROOT).lstrip("/")]
    else:
        candidates = [posixpath.join(machine.script_folder, name), name]
    for candidate in map(posixpath.normpath, candidates):
        is_inside = not candidate.startswith(("/", "..")) and not {":", "\\"} & set(candidate)
        text = machine.reader.ask(Workspace.small_text, candidate) if is_inside else None
        if text is not None:
            return ConfigFile(candidate, text)
    return None


def load_config(machine: Machine, path: Value, *, numbers_as_json: bool = False) -> Value:
    file = find_config(machine, path, _SUFFIXES)
    if file is None:
        return Unknown()
    as_json = numbers_as_json or file.path.endswith(".json")
    return machine.thaw(read_once(machine, file, _json if as_json else _yaml))


def read_once(machine: Machine, file: ConfigFile, read: Callable[[ConfigFile], Value]) -> Value:
    """Reading takes far longer than the one step that it counts as, and may stand in a loop."""
    loaded = machine.memory["configs"]
    if (file.path, read) not in loaded:
        loaded[file.path, read] = read(file)
    return loaded[file.path, read]


def _json(file: ConfigFile) -> Value:
    return _YamlReader(file, numbers_as_json=True).read()


def _yaml(file: ConfigFile) -> Value:
    return _YamlReader(file, numbers_as_json=False).read()


@builtin("builtins.open", "io.open", "codecs.open", signature="path")
@builtin("str.open", "str.read_text")
def _open(call: Invocation) -> Value:
    file = call.new("File")
    path = call.receiver if call.name.startswith("str.") else call.value("path")
    call.machine.store(file.attributes, "name", path)
    return call.machine.invoke_method(file, "read", call.span) if "read" in call.word else file


@builtin("File.read")
def _read(call: Invocation) -> Value:
    # Stands for its own content, which only the loaders below look into.
    content = Unknown()
    content.views["<file>"] = call.receiver
    return content


@builtin("File.__iter__", "File.readlines")
def _lines(call: Invocation) -> Value:
    return call.machine.thaw(Sequence.repeating(Text(), kind="list"))


def path_of(file: Value) -> Value:
    """The path behind an open file or its content; any other value as it is."""
    file = file.views.get("<file>", file) if type(file) is Unknown else file
    return file.attributes["name"] if type(file) is Instance and "File" in file.kinds else file


@builtin("json.load", "json.loads", "omegaconf.OmegaConf.load", signature="file")
@builtin(*(f"yaml.{name}load" for name in ("", "safe_", "full_", "unsafe_")), signature="file")
def _load(call: Invocation) -> Value:
    path, is_omegaconf = path_of(call.value("file")), "OmegaConf" in call.name
    if type(path) is not Text or (path is call.value("file") and not is_omegaconf):
        return Unknown()
    config = load_config(call.machine, path, numbers_as_json=is_omegaconf)
    return _hooked(call, call.machine.current(config)) if call.given("object_hook") else config


def _hooked(call: Invocation, value: Value) -> Value:
    value = map_elements(value, lambda element: _hooked(call, element))
    if type(value) is Mapping:
        return call.machine.invoke(call.value("object_hook"), call.span, value)
    return call.machine.thaw(value)

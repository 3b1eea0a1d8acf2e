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
from torchsleuth.source.interpreter.failures import gives_up
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.interpreter.imports import VIRTUAL_ROOT
from torchsleuth.source.syntax import TextFile
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    Instance,
    Mapping,
    Origin,
    Origins,
    Sequence,
    Span,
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
# YAML treats these as line ends too, which would make its positions differ from the editor's.
_ODD_LINE_END = re.compile("[\x85\u2028\u2029]")
_ANCHOR = re.compile(r"&\S+ +(?=[^\s#])")
SUFFIXES = (".json", ".yaml", ".yml")
MISSING = "???"
# Keys of `Unknown.views`: the text of an unresolved `${...}` or `???`, and the reason that a file
# cannot be parsed.
TEMPLATE, _BROKEN = "<template>", "<broken>"


class ConfigFile(TextFile):
    """A config file. Columns count characters; `keys` maps a value's node to its key's span."""

    def __init__(self, path: str, text: str) -> None:
        super().__init__(path, text)
        self._is_ascii = True
        self.keys: dict[ast.AST, Span] = {}

    def origins(self, key: str, start: tuple[int, int], end: tuple[int, int]) -> Origins:
        """The origins of a value between two positions. Lines count from 1, columns from 0."""
        place = ast.Constant(None, lineno=start[0], col_offset=start[1])
        place.end_lineno, place.end_col_offset = end
        return (Origin(self.span(place), "config", key),)


class _YamlReader:
    """Reads YAML with the position of each value. JSON is read as YAML to get positions too.

    `text` is the part of the file that begins at `start`. Lines count from 1, columns from 0.
    """

    def __init__(
        self, file: ConfigFile, text: str, start: tuple[int, int], *, numbers_as_json: bool
    ) -> None:
        self._file, self._text, self._start = file, text, start
        self._numbers_as_json = numbers_as_json
        self._count = 0

    def read(self, key: str = "") -> Value:
        import yaml

        is_json = self._file.path.endswith(".json")
        text = self._text.replace("\t", " ") if is_json else self._text
        # PyYAML's work for each token grows with the brackets that are open around it.
        steps = (1 if bracket in "[{" else -1 for bracket in _BRACKET.findall(text))
        depths = accumulate(steps, lambda depth, step: max(depth + step, 0))
        if max(depths, default=0) > _MAX_OPEN_BRACKETS:
            return Unknown()
        try:
            loader = yaml.SafeLoader(_ODD_LINE_END.sub(" ", text))
            node = loader.get_single_node()
            return Mapping({}) if node is None else self._value(loader, node, key, 0)
        except yaml.MarkedYAMLError as error:
            return Unknown() if is_json else self._broken(error)
        except (yaml.YAMLError, RecursionError):
            return Unknown()

    def _broken(self, error: Any) -> Value:
        """Describes a syntax error. An unclosed bracket or quote is blamed where it opens."""
        is_open = re.search("flow|quoted|simple key", error.context or "")
        mark = (is_open and error.context_mark) or error.problem_mark
        return _unreadable(self._file, mark.line + 1, mark.column, error.problem)

    def _origins(self, node: Any, key: str) -> Origins:
        line, column = self._start
        start, end = ((line + m.line, column + m.column) for m in (node.start_mark, node.end_mark))
        if anchor := _ANCHOR.match(self._text, node.start_mark.index):
            start = (start[0], start[1] + len(anchor[0]))
        return self._file.origins(key, start, end)

    def _value(self, loader: Any, node: Any, key: str, depth: int) -> Value:
        self._count += 1
        if depth > _MAX_DEPTH or self._count > MAX_VALUES:
            return Unknown()
        origins = self._origins(node, key)
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            return Unknown()
        if node.id == "scalar" and ("${" in node.value or node.value == MISSING):
            pending = Unknown(key, origins)
            pending.views[TEMPLATE] = Text(node.value, origins)
            return pending
        if node.id == "scalar":
            return with_origins(self._scalar(loader, node), origins)
        if len(node.value) > MAX_ENTRIES:
            return Unknown()
        if node.id == "sequence":
            items = [self._value(loader, item, key, depth + 1) for item in node.value]
            return Sequence.of(items, "list", origins)
        entries = self._entries(loader, node, depth)
        return Unknown() if NO_KEY in entries else Mapping(entries, origins=origins)

    def _entries(self, loader: Any, node: Any, depth: int) -> dict[object, Value]:
        entries: dict[object, Value] = {}
        for name, item in node.value:
            if name.id != "scalar":
                continue
            value = self._value(loader, item, name.value, depth + 1)
            if name.value != "<<":
                key = key_of(self._scalar(loader, name))
                entries[key] = value
                for origin in value.origins:
                    self._file.keys[origin.span.node] = self._origins(name, name.value)[0].span
                continue
            for base in value.items if type(value) is Sequence else [value]:
                entries = (base.entries if type(base) is Mapping else {NO_KEY: base}) | entries
        return entries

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
        return value_of(plain) if isinstance(plain, str | int | float | None) else Unknown()


def _unreadable(file: ConfigFile, line: int, column: int, problem: str) -> Value:
    line = min(line, len(file.lines))
    end = len(file.lines[line - 1].rstrip())
    origins = file.origins("", (line, min(column, max(end - 1, 0))), (line, end))
    kind = "JSON" if file.path.endswith(".json") else "YAML"
    broken = Unknown()
    broken.views[_BROKEN] = Text(f"{file.path} is not valid {kind}: {problem}", origins)
    return broken


def read_part(file: ConfigFile, text: str, start: tuple[int, int], key: str) -> Value:
    """Parses YAML text that begins at position `start` in the file."""
    return _YamlReader(file, text, start, numbers_as_json=True).read(key)


def refuse(
    call: Invocation, span: Span, message: str, name: str = "", meant: str = "", sure: bool = True
) -> None:
    """Records a config error at `span`. `name` is the wrong key, and `meant` a likely fix."""
    texts = {"message": message, "name": name, "meant": meant}
    operands = {key: Operand(Text(text), span) for key, text in texts.items()}
    attempts = (scope.span.node for scope in call.machine.context.within("try"))
    handlers = (handler for node in attempts for handler in getattr(node, "handlers", ()))
    is_sure = sure and all(gives_up(handler.body[-1]) for handler in handlers)
    call.machine.record("config.error" if is_sure else "config.doubt", call.span, operands)


def announce(call: Invocation, tree: Value) -> Value:
    """Records that the program has read a config, and returns it in mutable form."""
    if type(tree) is Mapping:
        call.machine.record("config.read", call.span, {}, tree)
    return call.machine.thaw(tree)


def find_config(machine: Machine, path: Value, suffixes: tuple[str, ...]) -> ConfigFile | None:
    """Finds a config file. A relative path is tried from the script's folder, then the root."""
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


def load_config(call: Invocation, path: Value, *, numbers_as_json: bool = False) -> Value:
    file = find_config(call.machine, path, SUFFIXES)
    return tree_of(call, file, numbers_as_json=numbers_as_json) if file else Unknown()


def tree_of(call: Invocation, file: ConfigFile, *, numbers_as_json: bool = True) -> Value:
    as_json = numbers_as_json or file.path.endswith(".json")
    tree = read_once(call.machine, file, read_tree if as_json else _yaml)
    # A `.json` file that is invalid JSON may still load with a YAML parser.
    is_lenient = file.path.endswith(".json") and "json" not in call.name
    if type(tree) is Unknown and not is_lenient and type(why := tree.views.get(_BROKEN)) is Text:
        refuse(call, why.origins[0].span, why.value or "")
    return tree


def read_once(machine: Machine, file: ConfigFile, read: Callable[[ConfigFile], Value]) -> Value:
    """Caches a parse, which is slow but costs one step of the budget and may be in a loop."""
    loaded = machine.memory["configs"]
    if (file.path, read) not in loaded:
        loaded[file.path, read] = read(file)
    return loaded[file.path, read]


def read_tree(file: ConfigFile) -> Value:
    """Parses a file as OmegaConf and JSON do, where `1e-3` is a number and not a string."""
    try:
        if file.path.endswith(".json") and file.text.strip():
            json.loads(file.text)
    except json.JSONDecodeError as error:
        return _unreadable(file, error.lineno, error.colno - 1, error.msg.lower())
    except (ValueError, RecursionError):
        return Unknown()
    return read_part(file, file.text, (1, 0), "")


def _yaml(file: ConfigFile) -> Value:
    return _YamlReader(file, file.text, (1, 0), numbers_as_json=False).read()


@builtin("builtins.open", "io.open", "codecs.open", signature="path")
@builtin("str.open", "str.read_text")
def _open(call: Invocation) -> Value:
    file = call.new("File")
    path = call.receiver if call.name.startswith("str.") else call.value("path")
    call.machine.store(file.attributes, "name", path)
    return call.machine.invoke_method(file, "read", call.span) if "read" in call.word else file


@builtin("File.read")
def _read(call: Invocation) -> Value:
    # The content is a placeholder that points to its file. Only the loaders below follow it.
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


@builtin("json.load", "json.loads", signature="file")
@builtin(*(f"yaml.{name}load" for name in ("", "safe_", "full_", "unsafe_")), signature="file")
def _load(call: Invocation) -> Value:
    path = path_of(call.value("file"))
    if type(path) is not Text or path is call.value("file"):
        return Unknown()
    tree = load_config(call, path)
    if type(tree) is Mapping and not tree.origins:
        return Unknown()  # The file is empty, and may be filled by the time that it is read.
    config = announce(call, tree)
    return _hooked(call, call.machine.current(config)) if call.given("object_hook") else config


def _hooked(call: Invocation, value: Value) -> Value:
    value = map_elements(value, lambda element: _hooked(call, element))
    if type(value) is Mapping:
        return call.machine.invoke(call.value("object_hook"), call.span, value)
    return call.machine.thaw(value)

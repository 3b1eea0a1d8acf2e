"""TOML and INI files. Their parsers keep no positions, so a value is placed by finding its key."""

from __future__ import annotations

import configparser
import re
from functools import lru_cache

from torchsleuth.findings import InputError, split_lines
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.collections import as_mapping, look_up
from torchsleuth.source.interpreter.comparisons import value_of
from torchsleuth.source.interpreter.conditions import with_origins
from torchsleuth.source.library.configs import (
    MAX_VALUES,
    ConfigFile,
    find_config,
    path_of,
    read_once,
)
from torchsleuth.source.parsing.lexing import with_line_feeds
from torchsleuth.source.toml_files import parse_toml
from torchsleuth.source.values import NONE, Library, Mapping, Origins, Sequence, Unknown, Value
from torchsleuth.source.values.containers import MAX_ENTRIES
from torchsleuth.source.values.modules import ITEMS

_ASSIGNMENT = re.compile(r"([^=:]*)[=:]([^#]*)")
_PARSER = "configparser.ConfigParser"
_CONVERSIONS = {"get": "str", "getint": "int", "getfloat": "float"}


@lru_cache(maxsize=8)
def _places(text: str) -> dict[tuple[str, str], tuple[int, int, int]]:
    """The line and the columns of each value, by its section and its key in lower case."""
    places: dict[tuple[str, str], tuple[int, int, int]] = {}
    section = ""
    for number, line in enumerate(split_lines(text), 1):
        if line.startswith("["):
            section = line.partition("]")[0].lstrip("[")
        elif (match := _ASSIGNMENT.match(line)) and (value := match[2].strip()):
            start = line.index(value, match.start(2))
            key = match[1].strip().lower()
            places.setdefault((section, key), (number, start, start + len(value)))
    return places


def _origins(file: ConfigFile, section: str, key: str) -> Origins:
    if (place := _places(file.text).get((section, key.lower()))) is None:
        return ()
    line, start, end = place
    return file.origins(key, (line, start), (line, end))


def _converted(file: ConfigFile, plain: object, section: str = "", key: str = "") -> Value:
    if isinstance(plain, dict | list) and len(plain) > MAX_ENTRIES:
        return Unknown()
    if isinstance(plain, dict):
        inner = f"{section}.{key}".strip(".")
        return Mapping({name: _converted(file, item, inner, name) for name, item in plain.items()})
    origins = _origins(file, section, key)
    if isinstance(plain, list) and origins:
        return Sequence.of(
            (_converted(file, item, section, key) for item in plain), "list", origins
        )
    is_simple = isinstance(plain, int | float) or (isinstance(plain, str) and "%(" not in plain)
    return with_origins(value_of(plain), origins) if is_simple and origins else Unknown()


@builtin(
    *(f"{name}.load{s}" for name in ("tomllib", "tomli", "toml") for s in ("", "s")),
    signature="file",
)
def _load_toml(call: Invocation) -> Value:
    file = find_config(call.machine, path_of(call.value("file")), (".toml",))
    return call.machine.thaw(read_once(call.machine, file, _toml)) if file else Unknown()


def _toml(file: ConfigFile) -> Value:
    try:
        return _converted(file, parse_toml(file.text))
    except (InputError, RecursionError):
        return Unknown()


@builtin(f"{_PARSER}.__init__")
def _parser(call: Invocation) -> Value:
    return NONE


@builtin(f"{_PARSER}.read", signature="file")
def _read_ini(call: Invocation) -> Value:
    file = find_config(call.machine, call.value("file"), (".ini", ".cfg", ".conf"))
    is_first = ITEMS not in call.instance.attributes
    sections = read_once(call.machine, file, _ini) if file and is_first else Unknown()
    call.store(ITEMS, as_mapping(sections))
    return Unknown()


def _ini(file: ConfigFile) -> Value:
    parser = configparser.RawConfigParser()
    try:
        # Shorten long runs of spaces, on which configparser's regex takes quadratic time.
        parser.read_string(re.sub(r"[^\S\n]{80,}", " " * 80, with_line_feeds(file.text)))
    except configparser.Error:
        return Unknown()
    if len(parser.sections()) * (1 + len(parser.defaults())) > MAX_VALUES:
        return Unknown()
    return _converted(file, {name: dict(section) for name, section in parser.items()})


@builtin(*(f"{_PARSER}.{name}" for name in _CONVERSIONS), signature="section, key")
def _get(call: Invocation) -> Value:
    section = look_up(as_mapping(call.receiver), call.value("section"))
    text = look_up(as_mapping(section), call.value("key"))
    return call.machine.invoke(Library(f"builtins.{_CONVERSIONS[call.word]}"), call.span, text)


@builtin(f"{_PARSER}.set")
def _set(call: Invocation) -> Value:
    call.store(ITEMS, as_mapping(Unknown()))
    return NONE

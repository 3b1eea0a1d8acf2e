"""The pieces that a project is analysed in. They are plain data, so they can be sent and stored."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from torchsleuth.source.syntax import Syntax
from torchsleuth.source.trace import Trace

Reached = Mapping[str, frozenset[str]]


class Unit(NamedTuple):
    """A file run as a script, or else those of its functions that no script has `covered`.

    `called` are the functions that other files' functions are known to call. Functions go by
    their `Syntax.function_keys`.
    """

    path: str
    is_script: bool
    covered: frozenset[str] = frozenset()
    called: frozenset[str] = frozenset()


def reached_in(traces: Iterable[Trace], files: Mapping[str, Syntax]) -> dict[str, frozenset[str]]:
    """The functions that were entered, by file."""
    entered = defaultdict(list)
    for trace in traces:
        for definition, path in trace.reached.items():
            entered[path].append(definition)
    return {
        path: frozenset(filter(None, map(files[path].function_keys.get, definitions)))
        for path, definitions in entered.items()
    }


def merged(reaches: Iterable[Reached]) -> defaultdict[str, frozenset[str]]:
    whole: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    for reached in reaches:
        for path, keys in reached.items():
            if not keys <= whole[path]:
                whole[path] |= keys
    return whole


def function_units(paths: Sequence[str], by_scripts: Iterable[Reached]) -> list[Unit]:
    covered = merged(by_scripts)
    return [Unit(path, is_script=False, covered=covered[path]) for path in paths]

"""What one passage may lead to, as far as its own text tells."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from torchsleuth.engine.liveness.passages import Kind, Passage
from torchsleuth.source.syntax import WORD

_ALIAS = re.compile(r"\b(\w+) +as +(\w+)")
_STAR = re.compile(r"\b(\w+) +import +\*")
_BASES = re.compile(r"^class +\w+\(([^:]*)", re.M)

# The ways to get at a definition without spelling its name.
_LOOKUP = re.compile(
    r"\b(?:getattr|vars|getmembers)\(\s*(?:\w+\.)*(\w+)\s*(?:\)|,(?!\s*[\"']\w+[\"']\s*[,)]))"
    r"|\b(\w+)\.__dict__"
)
_LOOKS_UP = frozenset(("getattr", "vars", "getmembers", "__dict__"))
_MAY_READ_OWN_NAMES = frozenset(("globals", "locals", "eval", "exec", "modules", "vars", "Fire"))
_OWN_NAMES = re.compile(
    r"(?<![.\w])(?:(?:globals|locals|eval|exec)\(|vars\(\))|modules\[__name__"
    r"|\bFire\(\s*(?:\)|\w+\s*=)"
)
# A dotted name that is neither called nor assigned.
_VALUE = re.compile(r"(?<![\w.])(\w+)(?:\.(\w+))*(?![\w.(]| *=[^=])")
_SOURCE_OF_IMPORT = re.compile(r"\bfrom +[\w.]+")
_UNSPELLED_IMPORT = re.compile(r"\b(?:import_module|__import__)\((?!\s*f?[\"'][\w.])")
_IMPORTS_BY_NAME = frozenset(("import_module", "__import__", "spec_from_file_location", "runpy"))
_MODULE_NAME = re.compile(r"[\"']([\w./{}%]+)[\"']|\b(\w+)\.__(?:name|path)__")
_NEARBY = re.compile(r"(?<!\.)\b__(?:name|package|file|path)__")
_KNOWS_HEIRS = frozenset(("__subclasses__", "__init_subclass__", "metaclass"))
_HEIRS_OF = re.compile(r"\b(\w+)\.__subclasses__")
_FUNCTION = re.compile(r"\bdef +(\w+)")
_METHOD_START = re.compile(r"\n(?=[ \t]+def )")
_QUALIFIED = re.compile(r"""[.:'"](\w+)""")
_PARSERS = frozenset(("argparse", "argv", "parse_args", "click", "typer", "fire", "absl", "tyro"))
_PROGRAM_WORDS = _PARSERS | {"hydra", "LightningCLI", "Trainer"}


class Traits(NamedTuple):
    """The leads that count whatever the rest of the project defines."""

    kind: Kind
    name: str
    functions: tuple[str, ...]
    bases: tuple[str, ...]
    imported: tuple[str, ...]  # Every word of its import statements.
    bound: tuple[str, ...]  # The names that those statements may bind.
    aliases: tuple[tuple[str, str], ...]
    starred: tuple[str, ...]
    searched: tuple[str, ...]  # Modules in which it may look up a computed name.
    ancestors: tuple[str, ...]  # Classes whose subclasses it may get at.
    searches_own_file: bool
    searches_own_folder: bool
    imports_by_name: bool
    imports_anything: bool
    is_like_a_program: bool
    calls: bool


class Leads(NamedTuple):
    """`qualified` words follow a dot or start a string, and `unquoted` ones are in its code.

    `values` has the first and last part of each dotted name that is neither called nor assigned.
    """

    traits: Traits
    words: tuple[str, ...]
    qualified: tuple[str, ...]
    unquoted: tuple[str, ...]
    values: tuple[tuple[str, str], ...]

    def within(self, vocabulary: frozenset[str]) -> tuple[object, ...]:
        """The leads in a fixed order, without the words that are not in `vocabulary`."""
        sets = (self.words, self.qualified, self.unquoted)
        values = (pair for pair in self.values if pair[0] in vocabulary and pair[1] in vocabulary)
        return (
            self.traits,
            *(sorted(vocabulary.intersection(words)) for words in sets),
            sorted(values),
        )


def leads_of(passage: Passage) -> Leads:
    text, code = passage.text, passage.code
    words = frozenset(_found(WORD, text))
    spelled = _kept(words)
    unquoted = spelled if code == text else _kept(_found(WORD, code))
    values = {(intern(first), intern(last or first)) for first, last in _found(_VALUE, code)}
    qualified = _kept(_found(_QUALIFIED, text))
    return Leads(_traits_of(passage, words), spelled, qualified, unquoted, tuple(values))


def _found(pattern: re.Pattern[str], text: str) -> set[Any]:
    """Finds all matches, cached per method so that an edit rescans only one method."""
    return set().union(*(_found_in_method(pattern, part) for part in _METHOD_START.split(text)))


@lru_cache(maxsize=512)
def _found_in_method(pattern: re.Pattern[str], text: str) -> frozenset[Any]:
    return frozenset(pattern.findall(text))


def _kept(words: Iterable[str]) -> tuple[str, ...]:
    """Stores words as a tuple of interned strings, a tenth of the memory of a set."""
    return tuple(map(intern, set(words)))


def _traits_of(passage: Passage, words: frozenset[str]) -> Traits:
    text, kind, imports = passage.text, passage.kind, passage.imports
    bases = _BASES.search(text) if passage.name and "class" in words else None
    by_name = kind != "import" and not words.isdisjoint(_IMPORTS_BY_NAME)
    searched = _words_in(_LOOKUP.findall(text)) if words & _LOOKS_UP else ()
    return Traits(
        kind,
        passage.name,
        functions=tuple(_FUNCTION.findall(text)) if "def" in words else (),
        bases=tuple(WORD.findall(bases[1])) if bases else (),
        imported=tuple(WORD.findall(imports)),
        bound=tuple(WORD.findall(_SOURCE_OF_IMPORT.sub("", imports))),
        aliases=tuple(_ALIAS.findall(imports)),
        starred=tuple(_STAR.findall(text)) if kind == "import" else (),
        searched=searched + (_words_in(_MODULE_NAME.findall(text)) if by_name else ()),
        ancestors=(passage.name, *_HEIRS_OF.findall(text)) if words & _KNOWS_HEIRS else (),
        searches_own_file=bool(words & _MAY_READ_OWN_NAMES and _OWN_NAMES.search(text)),
        searches_own_folder=by_name and bool(_NEARBY.search(text)),
        imports_by_name=by_name,
        imports_anything=by_name and bool(_UNSPELLED_IMPORT.search(text)),
        is_like_a_program=bool(words & _PROGRAM_WORDS) or ".step()" in text or ".fit(" in text,
        calls="(" in text,
    )


def _words_in(matches: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(word for groups in matches for word in WORD.findall(" ".join(groups)))

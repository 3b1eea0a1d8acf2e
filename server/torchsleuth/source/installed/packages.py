"""Resolves a name in an installed package to a known library's name, or a class's bases."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from torchsleuth.findings import InputError
from torchsleuth.source.installed.folders import import_folders, stamp_of, torch_package
from torchsleuth.source.lookup import Place, forget_files, places
from torchsleuth.source.names import LIBRARIES, canonical
from torchsleuth.source.outline import Outline
from torchsleuth.source.parsing import parse
from torchsleuth.source.reading import read_file
from torchsleuth.source.syntax import IMPORTS

# Packages that are not read: they have their own models, or are irrelevant to networks.
UNFOLLOWED = LIBRARIES | {"einops", "peft", "trl", "datasets", "safetensors", "gymnasium"}
_DEEPEST = 40

Stamp = tuple[int, int] | None


class Meaning(NamedTuple):
    """What a name resolves to. `alias` and `bases` are names in libraries that are not followed.

    `classes` are the definitions on the way to those bases, nearest first. `packages` are all the
    packages that were consulted.
    """

    alias: str = ""
    bases: tuple[str, ...] = ()
    classes: tuple[ast.ClassDef, ...] = ()
    packages: frozenset[str] = frozenset()


# A cache that outlives project snapshots. Each entry has the stamps of the packages it used.
_KNOWN: dict[tuple[tuple[str, ...], str], tuple[Meaning, dict[str, Stamp]]] = {}
_LATEST_STAMPS: dict[Path | None, Stamp] = {}


class Packages:
    """One snapshot of the packages in the user's environment that are built on torch."""

    def __init__(self, site_packages: Iterable[Path]) -> None:
        self._folders = import_folders(site_packages)
        self._stamps: dict[str, Stamp] = {}

    def stamp(self, package: str) -> Stamp:
        """A value that changes with the package's source, or None if it is not followed."""
        if package not in self._stamps:
            home = None if package in UNFOLLOWED else torch_package(self._folders, package)
            stamp = self._stamps[package] = stamp_of(home) if home else None
            if _LATEST_STAMPS.get(home, stamp) != stamp:
                forget_files()
            _LATEST_STAMPS[home] = stamp
        return self._stamps[package]

    def meaning(self, dotted: str) -> Meaning:
        meaning, stamps = _KNOWN.get((self._folders, dotted), (None, {}))
        if meaning is None or any(self.stamp(name) != old for name, old in stamps.items()):
            top, *words = dotted.split(".")
            meaning = self._member(top, words, ())
            stamps = {name: self.stamp(name) for name in meaning.packages}
            _KNOWN[self._folders, dotted] = meaning, stamps
        return meaning

    def _member(self, module: str, words: list[str], trail: tuple[Place, ...]) -> Meaning:
        """Resolves `module.word.word`. Conflicting definitions give an empty result."""
        top = module.partition(".")[0]
        if top in UNFOLLOWED:
            return Meaning(alias=canonical(".".join((module, *words))))
        found = []
        if words and self.stamp(top) and len(trail) < _DEEPEST:
            ends = places(f"from {module} import {words[0]}", self._folders, skipped=UNFOLLOWED)
            found = [self._at(place, words[1:], trail) for place in ends]
        agreed = found[0] if len({each[:2] for each in found}) == 1 else Meaning()
        return agreed._replace(packages=frozenset([top]).union(*(each.packages for each in found)))

    def _at(self, place: Place, rest: list[str], trail: tuple[Place, ...]) -> Meaning:
        module = self._module_of(place.file)
        if not module or (place in trail and not place.is_module):
            return Meaning()
        trail = (*trail, place)
        if place.is_module:
            return self._member(module, rest, trail)
        top = module.partition(".")[0]
        outline = _outline(place.file, self.stamp(top))
        binders = outline.binders.get(place.name, []) if outline else []
        statement = next((each for each in binders[::-1] if each.lineno <= place.line), None)
        meaning = Meaning()
        if source := _imported_as(place.name, statement):
            meaning = self._member(source[0], [*source[1:], *rest], trail)
        elif outline and isinstance(statement, ast.ClassDef) and not rest:
            meaning = self._class(module, outline, statement, trail)
        return meaning._replace(packages=meaning.packages | {top})

    def _class(
        self, module: str, outline: Outline, node: ast.ClassDef, trail: tuple[Place, ...]
    ) -> Meaning:
        bases = []
        for base in node.bases:
            words = ast.unparse(base.value if isinstance(base, ast.Subscript) else base).split(".")
            if not all(map(str.isidentifier, words)):
                continue
            if source := _imported_as(words[0], outline.declarations.get(words[0])):
                bases.append(self._member(source[0], [*source[1:], *words[1:]], trail))
            elif words[0] in outline.binders or outline.stars:
                bases.append(self._member(module, words, trail))
        return Meaning(
            bases=tuple(name for base in bases for name in (base.alias, *base.bases) if name),
            classes=(node, *(cls for base in bases for cls in base.classes)),
            packages=frozenset().union(*(base.packages for base in bases)),
        )

    def _module_of(self, file: Path) -> str:
        """The dotted name of a file. It is empty for one of jedi's own stubs."""
        paths = (file.relative_to(top) for top in self._folders if file.is_relative_to(top))
        parts = min((path.with_suffix("").parts for path in paths), key=len, default=())
        is_stub = parts[:1] == ("jedi",)
        return "" if is_stub else ".".join(parts).removesuffix(".__init__")


def _imported_as(name: str, statement: ast.stmt | None) -> list[str]:
    """The dotted words of what an absolute import binds to the name."""
    if not isinstance(statement, IMPORTS) or getattr(statement, "level", None):
        return []
    alias = next(a for a in statement.names if (a.asname or a.name.partition(".")[0]) == name)
    if isinstance(statement, ast.ImportFrom):
        return f"{statement.module}.{alias.name}".split(".")
    return alias.name.split(".") if alias.asname else [name]


@lru_cache(maxsize=32)
def _outline(file: Path, stamp: Stamp) -> Outline | None:
    """`stamp` is part of the key, so that an edited file is read again."""
    try:
        return Outline(parse(file.name, str(read_file(file)))[0])
    except InputError:
        return None

"""Finds, without parsing, the files that may import given ones."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from torchsleuth.findings import InputError
from torchsleuth.source.project import Project

_IMPORT = re.compile(
    r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^()]{0,9999}\)|.*)|import[ \t]+(.*))", re.M
)
_WORD = re.compile(r"\w+")


def with_importers(paths: Iterable[str], project: Project) -> set[str]:
    """The paths and the files that may import them, even indirectly. May include too many."""
    own = {part for path in project.paths for part in PurePosixPath(path).with_suffix("").parts}
    own.add(project.root.name)
    importers = defaultdict(set)
    for path in project.paths:
        for name in _imported_names(project, path, own):
            importers[name].add(path)
    found = set(paths)
    pending = list(found)
    while pending:
        file = PurePosixPath(pending.pop())
        fresh = importers.pop(file.parent.name if file.stem == "__init__" else file.stem, set())
        pending += fresh - found
        found |= fresh
    return found


def _imported_names(project: Project, path: str, own: set[str]) -> Iterator[str]:
    """Every word of the imports that are relative, or start with a name in the project."""
    try:
        text = project.text(path)
    except InputError:
        return
    for module, names, plain in _IMPORT.findall(text):
        for dotted in [module] if module else plain.split(","):
            words = _WORD.findall(f"{dotted} {names}")
            if dotted.startswith(".") or (words and words[0] in own):
                yield from words

"""The project's files as rules see them: parsed when first needed, with each use recorded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from torchsleuth.source.discovery import SOURCE_SUFFIXES
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.workspace import Reader, Workspace


class Files(Mapping[str, Syntax]):
    """The parsed files by path. Iterating parses the whole project, so prefer `mentioning`."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __getitem__(self, path: str) -> Syntax:
        is_source = path.endswith(SOURCE_SUFFIXES)
        parsed = self._reader.ask(Workspace.parsed, path) if is_source else None
        if parsed is None:
            raise KeyError(path)
        return parsed.syntax

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader.ask(Workspace.mentioning, ""))

    def __len__(self) -> int:
        return len(self._reader.ask(Workspace.mentioning, ""))

    def mentions(self, word: str) -> bool:
        return bool(self._reader.ask(Workspace.mentioning, word))

    def mentioning(self, words: Iterable[str]) -> Iterator[Syntax]:
        paths = {path for word in words for path in self._reader.ask(Workspace.mentioning, word)}
        return (self[path] for path in sorted(paths))


class WatchedProject(Project):
    """A view of the project that records each access in the reader."""

    def __init__(self, reader: Reader) -> None:
        vars(self).update(vars(reader.workspace.project))
        self._reader = reader

    @property
    def paths(self) -> tuple[str, ...]:
        return self._reader.ask(Workspace.paths)

    def exists(self, path: str) -> bool:
        return self._reader.ask(Workspace.exists, path)

    def content(self, path: str) -> Content:
        self._reader.ask(Workspace.text, path)
        return super().content(path)

    def lines(self, path: str) -> list[str]:
        self._reader.ask(Workspace.text, path)
        return super().lines(path)

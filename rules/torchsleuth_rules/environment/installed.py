"""The installed packages that a traceback passes through, read from their metadata alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

_UNDER_PACKAGES = re.compile(r"(?:site|dist)-packages/(\w+)")
_DEEPEST_MODULE = 8


class Package(NamedTuple):
    """An installed package. `requires` omits extras and platform-specific requirements."""

    name: str
    version: Version
    folder: Path
    requires: tuple[Requirement, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def requirement_on(self, other: Package) -> Requirement | None:
        """This package's requirement that limits the version of `other`, if any."""
        limits = (wanted for wanted in self.requires if wanted.specifier)
        return next((r for r in limits if canonicalize_name(r.name) == other.name), None)

    def meets(self, wanted: Requirement) -> bool:
        return wanted.specifier.contains(self.version, prereleases=True)


class Installed:
    """The packages installed beside the given files. A log from another machine has none."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._homes = {path: _home_of(path) for path in paths}

    def module_at(self, path: str) -> str:
        """The top-level module that a file belongs to; nothing if it is not installed."""
        if found := _UNDER_PACKAGES.search(path.replace("\\", "/")):
            return found[1]
        home = self._homes.get(path)
        top = Path(path).relative_to(home).parts[0].partition(".")[0] if home else ""
        return top if home and self.providing(top) else ""

    def providing(self, module: str) -> Package | None:
        """Finds a package by its own name, or by the name that it is imported under."""
        wanted = canonicalize_name(module)
        named = (e for e in self._entries if canonicalize_name(e.name.partition("-")[0]) == wanted)
        listed = re.compile(rf"^{re.escape(module)}[/.]", re.MULTILINE)
        holding = (entry for entry in self._entries if listed.search(_text(entry, "RECORD")))
        entry = next(named, None) or next(holding, None)
        return _read(entry) if entry else None

    @cached_property
    def _entries(self) -> list[Path]:
        homes = filter(None, dict.fromkeys(self._homes.values()))
        return [entry for home in homes for entry in sorted(home.glob("*.dist-info"))]


def _home_of(path: str) -> Path | None:
    """Finds the folder of installed packages that holds a file.

    Network paths are refused: looking into `//host/share` would contact a machine that a log names.
    """
    if re.match(r"[/\\]{2}", path):
        return None
    with suppress(OSError, ValueError):
        if Path(path).is_absolute() and Path(path).is_file():
            folders = Path(path).parents[:_DEEPEST_MODULE]
            return next((folder for folder in folders if any(folder.glob("*.dist-info"))), None)
    return None


def _text(entry: Path, name: str) -> str:
    try:
        return (entry / name).read_text("utf-8", "replace")
    except OSError:
        return ""


def _read(entry: Path) -> Package | None:
    name, _, version = entry.stem.partition("-")
    try:
        requires = tuple(_requirements(PathDistribution(entry).requires or ()))
        return Package(canonicalize_name(name), Version(version), entry.parent, requires)
    except (OSError, UnicodeError, InvalidVersion):
        return None


def _requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(InvalidRequirement):
            if (wanted := Requirement(line)).marker is None:
                yield wanted

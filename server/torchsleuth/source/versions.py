"""Installed and pinned versions of libraries, read from files: nothing is imported or run."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import packaging.version

from torchsleuth.findings import Location
from torchsleuth.source.installed.packages import Packages
from torchsleuth.source.project import Project

Version = tuple[int, ...]

_REQUIREMENT_FILES = (
    "requirements*.txt",
    "requirements/*.txt",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "environment*.y*ml",
    "Pipfile",
)
_PROJECT_ENVIRONMENTS = (".venv", "venv", "env", ".env")
# The numbers only: conda and Poetry allow endings, such as `1.4*`, that are no version.
_CLAUSE = r"([=<>~!^]*)\s*(\d+(?:\.\d+)*)[\w.+*]*"
_CONDA_NAMES = {"torch": "(?:py)?torch"}


class Pin(NamedTuple):
    """A requirement such as `torch==1.4.0`. `operator` is `==`, `>=`, `<`, `~=` and so on."""

    operator: str
    version: Version
    location: Location

    def __str__(self) -> str:
        return self.operator + format_version(self.version)


def parse_version(text: str) -> Version:
    """`(2, 13, 0)` for `2.13.0+cpu` and for its nightly builds, and `()` for what is no version."""
    try:
        return packaging.version.parse(text).release
    except ValueError:
        return ()


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


class Versions:
    """Libraries are named as distributions are: `torch`, `transformers`, `numpy`."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._installed: dict[str, Version | None] = {}
        self._pins: dict[str, tuple[Pin, ...]] = {}

    def installed(self, name: str) -> Version | None:
        if name not in self._installed:
            stem = re.sub(r"[-.]", "_", name)
            found = (
                parse_version(entry.stem.split("-")[1])
                for folder in self.package_folders
                for entry in sorted(folder.glob(f"{stem}-[0-9]*-info"))
            )
            self._installed[name] = next(found, None)
        return self._installed[name]

    def pins(self, name: str) -> tuple[Pin, ...]:
        if name not in self._pins:
            self._pins[name] = tuple(self._read_pins(name))
        return self._pins[name]

    def pinned(self, name: str) -> Pin | None:
        """The requirement that holds the library at or below some version, if there is one."""
        return next((pin for pin in self.pins(name) if pin.operator[0] not in ">!"), None)

    def effective(self, name: str) -> Version | None:
        """The version that a run would use: the installed one, else the one pinned exactly."""
        pin = self.pinned(name)
        exact = pin.version if pin and pin.operator in ("==", "~=") else None
        return self.installed(name) or exact

    def oldest(self, name: str) -> Version | None:
        """The earliest of the version that a run would use and the one that is pinned."""
        pin = self.pinned(name)
        return min(filter(None, [self.effective(name), pin and pin.version]), default=None)

    def lacks(self, module: str) -> bool:
        """Whether the user's environment is known, and holds no such top-level module."""
        names = (module, f"{module}.*", f"__editable__*{module}*")
        found = (
            entry for top in self.package_folders for name in names for entry in top.glob(name)
        )
        return self.installed("torch") is not None and next(found, None) is None

    @cached_property
    def package_folders(self) -> tuple[Path, ...]:
        """The site-packages of the user's environment: the first candidate that has torch."""
        candidates = [folders for prefix in self._prefixes() if (folders := _packages(prefix))]
        with_torch = (c for c in candidates if any((folder / "torch").is_dir() for folder in c))
        return next(with_torch, candidates[0] if candidates else ())

    @cached_property
    def packages(self) -> Packages:
        return Packages(self.package_folders)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """All that any version is read from, so that a change of one can be noticed."""
        installed = (entry for folder in self.package_folders for entry in folder.glob("*-info"))
        pinned = (f"{path}: {self._project.lines(path)}" for path in self._requirement_files)
        return (*sorted(map(str, installed)), *pinned)

    @cached_property
    def _requirement_files(self) -> list[str]:
        root = self._project.root
        files = (file for pattern in _REQUIREMENT_FILES for file in sorted(root.glob(pattern)))
        return [file.relative_to(root).as_posix() for file in files]

    def _prefixes(self) -> Iterator[Path]:
        if self._project.python:
            yield from _prefixes_of(shutil.which(self._project.python) or self._project.python)
            return
        for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
            if os.environ.get(variable):
                yield Path(os.environ[variable])
        yield from (self._project.root / name for name in _PROJECT_ENVIRONMENTS)
        for command in ("python", "python3"):
            if found := shutil.which(command):
                yield from _prefixes_of(found)

    def _read_pins(self, name: str) -> Iterator[Pin]:
        spelled = _CONDA_NAMES.get(name) or re.escape(name)
        requirement = re.compile(
            rf"""(?:^|[\s"'\[,]){spelled}(?:\[[\w, -]*\])?\s*(?:=\s*["'])?"""
            r"((?:[=<>~!^]{0,3}\s*\d[\w.+*]*\s*,?\s*){1,4})",
            re.IGNORECASE,
        )
        for path in self._requirement_files:
            for number, line in enumerate(self._project.lines(path), 1):
                match = requirement.search(line[:1000].partition("#")[0])
                clauses = re.findall(_CLAUSE, match[1]) if match else []
                for operator, version in clauses:
                    operator = {"": "==", "=": "==", "===": "==", "^": ">="}.get(operator, operator)
                    yield Pin(operator, parse_version(version), Location(path, number))


def _prefixes_of(python: str) -> tuple[Path, Path]:
    # Links are not followed: a virtual environment's interpreter is one.
    folder = Path(python).absolute().parent
    return folder.parent, folder


def _packages(prefix: Path) -> tuple[Path, ...]:
    patterns = ("lib/python*/*-packages", "Lib/site-packages", "local/lib/python*/*-packages")
    return tuple(folder for pattern in patterns for folder in sorted(prefix.glob(pattern)))

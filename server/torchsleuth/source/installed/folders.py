"""Finds a top-level package in the user's environment, also one that is installed as editable."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from torchsleuth.findings import InputError
from torchsleuth.source.reading import read_bytes

_MAPPING = re.compile(r"^MAPPING\b[^=\n]*= (\{.*\})$", re.MULTILINE)
# Matches top-level imports only, as an indented one is optional.
_IMPORTS_TORCH = re.compile(rb"^(?:import|from) (?:torch|lightning|pytorch_lightning)", re.M)
_SAMPLED_FILES = 200
_HEAD_BYTES = 4096


def import_folders(site_packages: Iterable[Path]) -> tuple[str, ...]:
    """What `sys.path` would gain from these folders, and the homes of editable packages."""
    found = (place for folder in site_packages for place in (folder, *_linked_from(folder)))
    return tuple(dict.fromkeys(map(os.path.abspath, found)))


def _linked_from(folder: Path) -> Iterator[Path]:
    for file in sorted(folder.glob("*.pth")):
        for line in _text(file).splitlines():
            if line.strip() and os.path.isdir(linked := folder / line.rstrip()):
                yield linked
    # setuptools writes an import hook, with a table of each package's folder.
    for file in sorted(folder.glob("__editable___*_finder.py")):
        if table := _MAPPING.search(_text(file)):
            with suppress(ValueError, SyntaxError, TypeError, AttributeError):
                yield from (Path(home).parent for home in ast.literal_eval(table[1]).values())


def _text(file: Path) -> str:
    with suppress(InputError):
        return read_bytes(file).decode("utf-8-sig", "replace")
    return ""


def torch_package(folders: Iterable[str], name: str) -> Path | None:
    """The folder or the one file of a package, if it is built on torch."""
    homes = (Path(folder, entry) for folder in folders for entry in (name, f"{name}.py"))
    home = next(filter(os.path.exists, homes), None)
    if home is None:
        return None
    files = chain([home], home.glob("*.py"), home.glob("*/*.py"))
    return home if any(map(_imports_torch, islice(files, _SAMPLED_FILES))) else None


def _imports_torch(file: Path) -> bool:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return bool(_IMPORTS_TORCH.search(opened.read(_HEAD_BYTES)))
    return False


def stamp_of(home: Path) -> tuple[int, int]:
    """A value that changes when any of the package's source files does."""
    below = (os.path.join(folder, name) for folder, _, names in os.walk(home) for name in names)
    size = modified = 0
    for file in (str(home), *below):
        if file.endswith((".py", ".pyi")):
            with suppress(OSError):
                status = os.stat(file)
                size, modified = size + status.st_size, modified + status.st_mtime_ns
    return size, modified

"""Tracks which of the files that a process opens may hold its samples."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Callable

from ..interception import Patches, after_import

_TABLES = (".csv", ".tsv", ".txt", ".data", ".dat", ".json", ".jsonl", ".ndjson", ".parquet")
_ARRAYS = (".npy", ".npz", ".pt", ".pkl", ".pickle", ".mat", ".h5", ".hdf5")
_MOST_TABLES = 5000
_MODEL_CACHE = f"{os.sep}models--"
_OWN_FOLDER = f"{os.sep}.torchsleuth{os.sep}"


def suffix_of(path: str) -> str:
    name = path.lower()
    return os.path.splitext(name[:-3] if name.endswith(".gz") else name)[1]


class DataFiles:
    """`tables` are the tabular files read, in order, and `written` those that were written."""

    def __init__(self) -> None:
        self.tables: dict[str, None] = {}
        self.written: set[str] = set()
        self.has_read_arrays = False
        self._opened: list[str] | None = None

    def note(self, path: str, writes: bool) -> None:
        if self._opened is not None and not writes:
            self._opened.append(path)
        elif suffix_of(path) in _TABLES and _MODEL_CACHE not in path:
            if writes and len(self.written) < _MOST_TABLES:
                self.written.add(path)
            elif not writes and len(self.tables) < _MOST_TABLES:
                self.tables[path] = None
        elif not writes and suffix_of(path) in _ARRAYS and _MODEL_CACHE not in path:
            self.has_read_arrays |= _OWN_FOLDER not in path

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[str]]:
        """Collects the paths of all files, of any type, that are read inside the block."""
        self._opened = []
        try:
            yield self._opened
        finally:
            self._opened = None


def watch_datasets(on_read: Callable[[str], None]) -> None:
    """Reports the source files of Hugging Face `datasets`, which it does not open once cached."""

    def build(original: Any, builder: Any, *args: Any, **kwargs: Any) -> None:
        original(builder, *args, **kwargs)
        with contextlib.suppress(AttributeError, TypeError):
            for files in builder.config.data_files.values():
                for file in files[:_MOST_TABLES]:
                    on_read(file)

    def hook(module: Any) -> None:
        Patches().wrap(getattr(module, "DatasetBuilder", None), "__init__", build)

    after_import("datasets.builder", hook)


DATA_FILES = DataFiles()

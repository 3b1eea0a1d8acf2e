"""Traces rows of Hugging Face `datasets` back past `map`, and repeats a `map` that failed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..interception import Patches, after_import
from ..interception.tensors import ObjectNotes

# These methods leave the stored rows where they are, and at most change which are read.
_IN_PLACE = (
    *("_select_with_indices_mapping", "filter", "remove_columns", "select_columns", "flatten"),
    *("rename_column", "rename_columns", "with_format", "with_transform", "cast_column"),
)
_REWRITING = ("map", "add_column")


class _Parent(NamedTuple):
    """Row `i` comes from row `i + offset` of `dataset`: by stored position if `is_stored`."""

    dataset: Any
    is_stored: bool
    offset: int = 0


class Mapped:
    """A dataset that applies the function of a `map` or `filter` to one row at a time."""

    def __init__(self, dataset: Any, given: Mapping[str, Any]) -> None:
        self._dataset, self._given = dataset, given
        is_plain = not (given.get("with_indices") or given.get("with_rank"))
        self.is_repeatable = is_plain and callable(given.get("function"))

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        given, row = self._given, self._dataset[index]
        row = self._dataset[index : index + 1] if given.get("batched") else row
        columns = given.get("input_columns") or ()
        inputs = [row[name] for name in ([columns] if isinstance(columns, str) else columns)]
        return given["function"](*inputs or [row], **given.get("fn_kwargs") or {})


class Lineage:
    def __init__(self) -> None:
        self._parents: ObjectNotes[_Parent] = ObjectNotes()
        self._failed: tuple[int, Mapped | None] = (0, None)

    def hook(self, patches: Patches) -> None:
        def wrap(module: Any) -> None:
            for name in (*_IN_PLACE, *_REWRITING, "_select_contiguous"):
                patches.wrap(module.Dataset, name, functools.partial(self._derive, name))

        after_import("datasets.arrow_dataset", wrap)

    def _derive(self, method: str, original: Any, parent: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            child = original(parent, *args, **kwargs)
        except Exception as error:
            with contextlib.suppress(TypeError):
                given = inspect.signature(original).bind(parent, *args, **kwargs).arguments
                self._failed = (id(error), Mapped(parent, given))
            raise
        if child is parent or type(child) is not type(parent) or self._parents.get(child):
            return child
        if method in _REWRITING:
            if len(child.data) == len(parent):
                self._parents.set(child, _Parent(parent, is_stored=False))
        elif len(child.data) == len(parent.data):
            self._parents.set(child, _Parent(parent, is_stored=True))
        elif method == "_select_contiguous":
            start = inspect.signature(original).bind(parent, *args, **kwargs).arguments["start"]
            self._parents.set(child, _Parent(parent, is_stored=True, offset=int(start)))
        return child

    def failed_mapping(self, error: BaseException) -> tuple[Mapped, list[int]] | None:
        """If a `map` or `filter` raised the error, returns its `Mapped` and the failing rows."""
        identity, mapped = self._failed
        if identity != id(error) or mapped is None or not mapped.is_repeatable:
            return None
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        applying = (frame for frame in frames if frame.f_code.co_name == "apply_function")
        rows: Any = next((frame.f_locals.get("indices", []) for frame in applying), [])
        return mapped, [rows] if isinstance(rows, int) else list(rows)

    def first_record(self, dataset: Any, index: Any) -> Any:
        """Returns the row as it was first loaded, or None if this is no `datasets.Dataset`."""
        kind = getattr(sys.modules.get("datasets.arrow_dataset"), "Dataset", ())
        if not isinstance(dataset, kind) or not hasattr(index, "__index__"):
            return None
        row, parent = _stored(dataset, int(index)), self._parents.get(dataset)
        while parent is not None:
            dataset = parent.dataset
            row = row + parent.offset if parent.is_stored else _stored(dataset, row)
            parent = self._parents.get(dataset)
        return dataset.data.table.slice(row, 1).to_pylist()[0]


def _stored(dataset: Any, index: int) -> int:
    indices = dataset._indices
    return index if indices is None else int(indices.column(0)[index].as_py())

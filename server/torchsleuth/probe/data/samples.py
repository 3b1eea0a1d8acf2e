"""Fetches single samples again, and notes what each is made from."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import sys
from types import FrameType
from typing import Any, Callable, NamedTuple

import torch

from ..inspection.summaries import leaves
from ..interception import Patches
from ..recording.data_files import DATA_FILES
from .lineage import Lineage
from .matching import Clues
from .values import parts

_MOST_CLUES, _MOST_PARTS = 600, 48
_LONGEST_PATH = 1000


class Samples:
    """A dataset, with the function that makes a batch of a list of its items, if there is one."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any] | None = None) -> None:
        self.dataset, self.collate = dataset, collate
        self.is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
        self._stream: Any = None
        self._position = 0

    @property
    def size(self) -> int | None:
        return None if self.is_stream else len(self.dataset)

    def fetch(self, key: int) -> Any:
        """A stream raises `StopIteration` at its end."""
        self.approach(key)
        self._position = key + 1
        return next(self._stream) if self.is_stream else self.dataset[key]

    def approach(self, key: int) -> None:
        if self.is_stream:
            if self._stream is None or key < self._position:
                self._stream, self._position = iter(self.dataset), 0
            for _ in itertools.islice(self._stream, key - self._position):
                pass
            self._position = key

    def field(self, item: Any, name: str) -> Any:
        """Returns the item's field as the model would get it, in a batch of one."""
        return dict(leaves(self.collate([item]) if self.collate else item))[name]

    def innermost(self, key: int) -> tuple[Samples, int]:
        """Unwraps `Subset` and `ConcatDataset` to the dataset that holds the item, and its key."""
        dataset, data = self.dataset, torch.utils.data
        while type(dataset) in (data.Subset, data.ConcatDataset):
            if type(dataset) is data.Subset:
                dataset, key = dataset.dataset, int(dataset.indices[key])
            else:
                part = bisect.bisect_right(dataset.cumulative_sizes, key)
                dataset, key = dataset.datasets[part], key - [0, *dataset.cumulative_sizes][part]
        return Samples(dataset, self.collate), key


class Columns:
    """Presents tensors of equal length as a dataset, for programs that slice batches by hand."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {name: column[index] for name, column in self._columns.items()}


class Fetched(NamedTuple):
    """`item` is the exception, if fetching raised one. `files` were opened or named meanwhile."""

    item: Any
    clues: Clues
    files: list[str]


class Witness:
    """Collects the values in the user's functions, and in their library calls, during a fetch."""

    def __init__(self, is_user: Callable[[FrameType], bool], lineage: Lineage) -> None:
        self._is_user, self._lineage = is_user, lineage
        self._clues: Clues = {}
        self._named: list[str] = []

    def fetch(self, samples: Samples, key: int) -> Fetched:
        self._clues, self._named, patches = {}, [], Patches()
        samples.approach(key)
        patches.wrap(sys.modules.get("cv2"), "imread", self._read_natively)
        with DATA_FILES.collecting() as opened:
            before = sys.getprofile()
            sys.setprofile(self._on_event)
            try:
                item = samples.fetch(key)
            except Exception as error:
                item = error
            finally:
                sys.setprofile(before)
                patches.undo()
        clues = {**dict(itertools.islice(parts(item, "", _MOST_PARTS), _MOST_CLUES)), **self._clues}
        files = dict.fromkeys(map(os.path.abspath, [*self._named, *opened]))
        return Fetched(item, clues, [file for file in files if not file.endswith((".py", ".pyc"))])

    def _read_natively(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._keep("imread", dict(enumerate(args[:1])))
        return original(*args, **kwargs)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        # An error in a profile hook would abort the fetch.
        with contextlib.suppress(Exception):
            name = frame.f_code.co_name
            if event == "call" and name == "__getitem__":
                given = [frame.f_locals.get(own) for own in frame.f_code.co_varnames[:2]]
                record = self._lineage.first_record(*given)
                self._keep("loaded", {} if record is None else {"record": record})
            if event == "return" and self._is_user(frame):
                self._keep(name, frame.f_locals)
            elif event == "call" and frame.f_back and self._is_user(frame.f_back):
                self._keep(f"{name}:{frame.f_back.f_lineno}", frame.f_locals)

    def _keep(self, scope: str, variables: Any) -> None:
        for name, value in list(variables.items()):
            path = os.fspath(value) if isinstance(value, (str, os.PathLike)) else ""
            if 0 < len(path) < _LONGEST_PATH and os.path.isfile(path):
                self._named.append(path)
            room = max(0, _MOST_CLUES - len(self._clues))
            for clue, part in itertools.islice(parts(value, f"{scope}.{name}", _MOST_PARTS), room):
                self._clues.setdefault(clue, part)

"""Finds the iterators that feed a loop, and advances them without producing their items."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import operator
import time
import warnings
import weakref
from collections import deque
from collections.abc import Iterator
from itertools import chain, count, cycle, islice
from threading import get_ident
from types import FrameType, GeneratorType
from typing import Any, NamedTuple

from ... import peeking
from ...interception import Patches

_TRANSPARENT = (enumerate, zip, map, islice)
_OPAQUE = (GeneratorType, cycle, chain, filter)
_LISTED = {"range_iterator", "list_iterator", "tuple_iterator", "list_reverseiterator"}
_LISTED |= {"dict_keyiterator", "dict_valueiterator", "dict_itemiterator", "iterator"}
_DEEPEST = 8
_LONGEST_DRAIN = 50_000_000


class DataSource(NamedTuple):
    """`place` grows with each draw. `left` is None where unknown.

    The loop is sure to end when a source that `is_decisive` runs out. With any other, it may.
    """

    key: str
    iterator: Any
    place: int
    left: int | None
    is_decisive: bool


class LoaderIterators:
    """The loaders' iterators that have been drawn from, however they are wrapped."""

    def __init__(self) -> None:
        self._live: Any = weakref.WeakValueDictionary()
        self._dried: Any = weakref.WeakSet()
        self._last: Any = weakref.WeakKeyDictionary()
        self.kind: Any = ()
        self.draws = 0
        self._thread = get_ident()

    def install(self, torch: Any) -> None:
        self.kind = torch.utils.data.dataloader._BaseDataLoaderIter
        Patches().wrap(self.kind, "__next__", self._next)

    def _next(self, original: Any, iterator: Any) -> Any:
        if iterator in self._dried:
            self._dried.discard(iterator)
            raise StopIteration
        if get_ident() == self._thread:
            self.draws += 1
            self._live[id(iterator)] = iterator
        if iterator in self._last:
            iterator._num_yielded += 1
            return self._last.pop(iterator)
        return original(iterator)

    def drain(self, iterator: Any, seconds: float) -> int:
        """Skips to a stream's last batch, and returns how many were left, or 0 if unknown."""
        deadline, rest, batch = time.monotonic() + seconds, 0, None
        while time.monotonic() < deadline:
            try:
                batch = iterator._next_data()
            except StopIteration:
                if rest:
                    self._last[iterator] = batch
                return rest
            except Exception:
                break
            rest += 1
        return 0

    def dry(self, iterator: Any) -> None:
        """Makes the iterator end at its next draw."""
        self._dried.add(iterator)

    def sources(self, iterator: Any) -> list[DataSource]:
        """Returns the sources of a loop over `iterator`, which is None for a `while` loop."""
        found = {id(part): (key, part, sure) for key, part, sure in _parts(iterator, "", True, 0)}
        for loader in list(self._live.values()):
            found.setdefault(id(loader), ("", loader, False))
        sources = []
        counts: tuple[int, int | None] | None
        for key, part, is_decisive in found.values():
            with contextlib.suppress(Exception):
                if isinstance(part, self.kind):
                    if part._num_yielded and id(part) not in self._live:
                        # Another thread draws from it.
                        continue
                    key, counts = f"loader {id(part._dataset)}{key}", _count_loader(part)
                else:
                    counts = _count(part)
                sources += [DataSource(key, part, *counts, is_decisive)] if counts else []
        return sources

    def advance(self, source: DataSource, draws: int) -> None:
        iterator = source.iterator
        if source.left is not None:
            draws = min(draws, source.left)
        if isinstance(iterator, self.kind):
            _advance_loader(iterator, draws)
        elif type(iterator) is enumerate:
            # Writes the C counter directly: it has no setter, and drawing would produce items.
            index = ctypes.c_ssize_t.from_address(id(iterator) + object.__basicsize__)
            index.value += draws * (index.value == source.place)
        elif type(iterator) is islice:
            iterator.__setstate__(source.place + draws)  # type: ignore[attr-defined]
        elif type(iterator).__name__ == "range_iterator":
            iterator.__setstate__((iterator.__reduce__()[2] or 0) + draws)
        elif draws <= _LONGEST_DRAIN:
            deque(islice(iterator, draws), maxlen=0)

    def is_stream(self, source: DataSource) -> bool:
        return isinstance(source.iterator, self.kind) and bool(source.iterator._dataset_kind)


def _parts(value: Any, key: str, is_decisive: bool, depth: int) -> Iterator[tuple[str, Any, bool]]:
    kind = type(value)
    if depth > _DEEPEST or not hasattr(kind, "__next__"):
        return
    yield key, value, is_decisive
    if kind in _TRANSPARENT or kind in _OPAQUE:
        held = gc.get_referents(value)
        # Before Python 3.11, a generator's values are its frame's.
        held += [v for part in held if type(part) is FrameType for v in gc.get_referents(part)]
        held += [v for part in held if type(part) is tuple and kind in (zip, map) for v in part]
        is_decisive &= kind in _TRANSPARENT or _is_progress_bar(value)
    elif not peeking.is_built_in(kind) and not hasattr(value, "_sampler_iter"):
        held, is_decisive = list(peeking.instance_dict(value).values()), False
    else:
        return
    for position, part in enumerate([part for part in held if hasattr(type(part), "__next__")]):
        yield from _parts(part, f"{key}/{position}", is_decisive, depth + 1)


def _is_progress_bar(value: Any) -> bool:
    frame = getattr(value, "gi_frame", None)
    return frame is not None and frame.f_globals.get("__name__", "").startswith("tqdm.")


def _count(iterator: Any) -> tuple[int, int | None] | None:
    kind = type(iterator)
    if kind.__name__ in _LISTED and peeking.is_built_in(kind):
        # A plain `iterator` is counted only over a tensor or array. A data set would load items.
        held = gc.get_referents(iterator)[:1] if kind.__name__ == "iterator" else []
        if any(peeking.class_name(type(part))[1] not in ("Tensor", "ndarray") for part in held):
            return None
        left = operator.length_hint(iterator)
        return -left, left
    if kind is count:
        start, _, step = repr(iterator)[len("count(") : -1].partition(",")
        return int(start) // int(step or 1), None
    if kind not in (enumerate, islice):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        state = iterator.__reduce__()
    if kind is enumerate:
        return state[1][1], None
    stop = state[1][2]
    return state[2], None if stop is None else stop - state[2]


def _count_loader(iterator: Any) -> tuple[int, int | None]:
    drawn, length = iterator._num_yielded, iterator._IterableDataset_len_called
    if not iterator._dataset_kind:
        with contextlib.suppress(TypeError):
            length = len(iterator._index_sampler)
    return drawn, None if length is None or length < drawn else length - drawn


def _advance_loader(iterator: Any, draws: int) -> None:
    """Advances the sampler, dropping batches already sent to workers. A stream is only counted."""
    if not iterator._dataset_kind:
        sent = getattr(iterator, "_send_idx", 0) - getattr(iterator, "_rcvd_idx", 0)
        dropped = min(draws, sent)
        deque(islice(iterator._sampler_iter, draws - dropped), maxlen=0)
        for _ in range(dropped):
            with contextlib.suppress(Exception):
                iterator._next_data()
    iterator._num_yielded += draws

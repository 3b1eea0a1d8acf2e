"""Follows samples through a `DataLoader`'s collating, and out of its worker processes."""

from __future__ import annotations

import ast
import collections
import functools
import operator
import sys
from typing import Any, Callable, NamedTuple

import torch

from ..interception import Patches, calls, transport
from ..interception.tensors import ObjectNotes
from . import pausing
from .describing import FROM_WORKER
from .evaluation import as_number, members_of
from .history import version_of
from .sites import USER, Place, Site, Sites
from .steps import Fault, Step, portable
from .summaries import leaves, setting, summarize
from .syntax import FUNCTIONS, Json, Sources
from .tracker import OperationTracker

FAILED_BATCH = "_torchsleuth_batch"
# An attribute set on exceptions: the `Draw`, whether collating failed, and the error's name.
FAILED_DRAW = "_torchsleuth_draw"

_LOADER_SETTINGS = ("batch_size", "drop_last", "num_workers", "pin_memory")
_SAMPLES_PER_FORM = 3
_MOST_INDICES = 256
_MOST_SOURCES = 8
_MOST_FIELDS = 16


class Draw(NamedTuple):
    """Identifies a batch. `keys` is empty for a stream, and None if the keys are not integers."""

    dataset: int
    keys: tuple[int, ...] | None


def _draw(dataset: Any, indices: Any) -> Draw:
    if isinstance(dataset, torch.utils.data.IterableDataset):
        return Draw(id(dataset), ())
    try:
        return Draw(id(dataset), tuple(map(operator.index, indices)))
    except TypeError:
        return Draw(id(dataset), None)


class FailedBatch(NamedTuple):
    """A batch that could not be collated. `samples` pairs each `Sample` with the dataset's item."""

    described: Json
    samples: list[tuple[Json, Any]]

    def __reduce__(self) -> Any:
        return (tuple, ())

    def distinct_samples(self) -> list[tuple[Json, Any]]:
        forms = collections.defaultdict(list)
        for sample in self.samples:
            form = [_form(leaf) for _, leaf in leaves(sample[1])]
            forms[str(form)].append(sample)
        return [sample for alike in forms.values() for sample in alike[:_SAMPLES_PER_FORM]][:24]


def _form(leaf: Any) -> Any:
    return getattr(leaf, "shape", len(leaf) if type(leaf) is list else type(leaf).__name__)


class Loaders:
    """`latest_fields` are the steps of the last few tensors that loaders gave, newest first."""

    def __init__(
        self,
        tracker: OperationTracker,
        sites: Sites,
        sources: Sources,
        describe: Callable[[Any], Any],
    ) -> None:
        self._tracker = tracker
        self._sites = sites
        self._sources = sources
        self._describe = describe
        self._built: ObjectNotes[Json] = ObjectNotes()
        self._by_dataset: dict[int, Json] = {}
        self._in_use: dict[int, tuple[Any, Any]] = {}
        self.latest_fields: collections.deque[Step] = collections.deque(maxlen=_MOST_FIELDS)
        self._returning_site: Any = functools.lru_cache(maxsize=None)(self._find_returning_site)

    def hook(self, patches: Patches) -> None:
        data, history = torch.utils.data, self._tracker.history
        patches.wrap(data.DataLoader, "__init__", self._build)
        patches.wrap(data.DataLoader, "__iter__", self._begin)
        for kind in (
            data._utils.fetch._MapDatasetFetcher,
            data._utils.fetch._IterableDatasetFetcher,
        ):
            patches.wrap(kind, "fetch", self._fetch)
        patches.wrap(torch._utils.ExceptionWrapper, "__init__", self._pack_failure)
        patches.wrap(torch._utils.ExceptionWrapper, "reraise", self._unpack_failure)

        def pack(tensor: Any) -> Step | None:
            step = history.steps.get(tensor)
            return step and portable(step)

        def unpack(tensor: Any, step: Step) -> None:
            history.steps.set(tensor, step.altered(version=version_of(tensor), era=history.era))
            self.latest_fields.appendleft(step)

        transport.carry("history", pack, unpack)

    def _build(self, original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        settings = (setting(name, members_of(loader).get(name)) for name in _LOADER_SETTINGS)
        stack = self._sites.here().stack
        self._built.set(loader, {"site": stack[:1], "settings": list(filter(None, settings))})

    def _begin(self, original: Any, loader: Any) -> Any:
        # Keyed by dataset, because a fetcher does not know its loader.
        self._by_dataset[id(loader.dataset)] = self._built.get(loader) or {}
        collate = None if loader.batch_sampler is None else loader.collate_fn
        earlier = [pair for pair in self._in_use.items() if pair[0] != id(loader.dataset)]
        self._in_use = dict(earlier[-_MOST_SOURCES:])
        self._in_use[id(loader.dataset)] = (loader.dataset, collate)
        return original(loader)

    def source_of(self, draw: Draw) -> tuple[Any, Any] | None:
        """Returns the dataset and collate function. A spawned worker's copy maps to the latest."""
        if draw.keys is None or not self._in_use:
            return None
        return self._in_use.get(draw.dataset) or list(self._in_use.values())[-1]

    def _fetch(self, original: Any, fetcher: Any, indices: Any) -> Any:
        # A worker is always inspected, as it runs ahead of the step that the main process is at.
        if torch.utils.data.get_worker_info() is not None:
            self._tracker.switch(on=True)
        collate = fetcher.collate_fn
        fetcher.collate_fn = functools.partial(self._collate, collate, fetcher, indices)
        try:
            return original(fetcher, indices)
        except StopIteration:
            raise
        except Exception as error:
            draw = _draw(fetcher.dataset, indices if fetcher.auto_collation else [indices])
            vars(error)[FAILED_DRAW] = (draw, FAILED_BATCH in vars(error), type(error).__name__)
            raise
        finally:
            fetcher.collate_fn = collate

    def _collate(self, collate: Any, fetcher: Any, indices: Any, data: Any) -> Any:
        tracker = self._tracker
        if not fetcher.auto_collation:
            indices, items = [indices], [data]
        else:
            items = list(data) if type(data) is list else []
        is_on, fields = tracker.is_on and not pausing.local.paused, None
        if is_on:
            with calls.unobserved():
                fields = tracker.guarded(self._note_samples, fetcher.dataset, indices, items)
        try:
            batch = collate(data)
        except Exception as error:
            samples = tracker.guarded(self._samples, fetcher.dataset, indices, items) or []
            failed = FailedBatch(self._batch(fetcher.dataset, indices), list(zip(samples, items)))
            vars(error)[FAILED_BATCH] = failed
            raise
        if fields is not None:
            with calls.unobserved():
                tracker.guarded(self._note_batch, fetcher.dataset, indices, batch, fields)
        return batch

    def _samples(self, dataset: Any, indices: Any, items: list[Any]) -> list[Json]:
        keys = list(indices) if isinstance(indices, (list, tuple)) else [None] * len(items)
        while isinstance(dataset, torch.utils.data.Subset) and None not in keys:
            dataset, keys = dataset.dataset, [dataset.indices[key] for key in keys]
        described = {"dataset": type(dataset).__name__, "site": self._returning_site(type(dataset))}
        return [
            {**described, "index": _key_text(key), "position": position}
            for position, key in enumerate(keys[: len(items)])
        ]

    def _find_returning_site(self, kind: type) -> Site | None:
        """The last `return` or `yield` of the method that makes a dataset's samples."""
        for name in ("__getitem__", "__iter__"):
            code = getattr(getattr(kind, name, None), "__code__", None)
            if code is not None and self._sites.kinds[code.co_filename] == USER:
                file = self._sites.at(code, -1, code.co_firstlineno).file
                source = self._sources.of(file)
                method = source.enclosing(source.statement_on(code.co_firstlineno), FUNCTIONS)
                parts = ast.walk(method) if method else ()
                ends = [part.lineno for part in parts if isinstance(part, (ast.Return, ast.Yield))]
                return Site(file, max(ends, default=code.co_firstlineno))
        return None

    def _note_samples(self, dataset: Any, indices: Any, items: list[Any]) -> dict[str, list[Step]]:
        history = self._tracker.history
        fields = collections.defaultdict(list)
        for sample, item in zip(self._samples(dataset, indices, items), items):
            place = Place((sample["site"],) if sample["site"] else (), True, None, False)
            for name, leaf in leaves(item):
                if isinstance(leaf, torch.Tensor):
                    earlier = history.step_of(leaf, place)
                    step = earlier.altered(operation="sample", stack=place.stack, arguments=())
                    is_known = earlier.operation not in ("unknown", "sample")
                    step.parents = (earlier,) if is_known else earlier.parents
                    step.stack = place.stack or earlier.stack
                    history.steps.set(leaf, step)
                else:
                    step = _plain_sample(leaf, place)
                step.sample, step.field_name = sample, name
                fields[name].append(step)
        return fields

    def _batch(self, dataset: Any, indices: Any) -> Json:
        built, worker = self._by_dataset.get(id(dataset), {}), torch.utils.data.get_worker_info()
        keys = indices if isinstance(indices, (list, tuple)) else []
        return {
            "size": len(keys) or None,
            "indices": [_key_text(key) for key in keys[:_MOST_INDICES] if key is not None],
            "site": next(iter(built.get("site", ())), None),
            "settings": built.get("settings", []),
            "worker": worker and worker.id,
        }

    def _note_batch(self, dataset: Any, indices: Any, batch: Any, fields: Any) -> None:
        history, described = self._tracker.history, self._batch(dataset, indices)
        place = Place((described["site"],) if described["site"] else (), False, None, False)
        tensors = [(name, leaf) for name, leaf in leaves(batch) if isinstance(leaf, torch.Tensor)]
        described["fields"] = [{**summarize(leaf), "name": name} for name, leaf in tensors]
        draw = _draw(dataset, indices)
        for name, tensor in tensors:
            made = history.step_of(tensor, place)
            step = made.altered(operation="collate", field_name=name, batch=described, draw=draw)
            step.arguments = ()
            if made.direct and made.stack:
                step.parents = (made,)
            else:
                step.stack, step.direct = place.stack, False
                step.parents = tuple(fields.get(name, made.parents))
                culprit = next((parent.fault for parent in step.parents if parent.fault), None)
                step.fault = culprit or step.fault
            history.steps.set(tensor, step)
            self.latest_fields.appendleft(step.altered(parents=(), held=()))

    def _pack_failure(self, original: Any, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        error = sys.exc_info()[1]
        if error is not None:
            setattr(wrapper, FROM_WORKER, self._describe(error))
            setattr(wrapper, FAILED_DRAW, vars(error).get(FAILED_DRAW))

    def _unpack_failure(self, original: Any, wrapper: Any) -> None:
        try:
            original(wrapper)
        except Exception as error:
            vars(error).update({n: getattr(wrapper, n, None) for n in (FROM_WORKER, FAILED_DRAW)})
            raise


def _key_text(key: Any) -> str:
    if isinstance(key, torch.Tensor):
        key = key.tolist()
    number = as_number(key)
    return "" if key is None else str(key if number is None else number)[:80]


def _plain_sample(leaf: Any, place: Place) -> Step:
    """The step for a number, list or array that a dataset returned."""
    summary = summarize(leaf)
    numbers = [as_number(item) for item in (leaf if type(leaf) is list else [leaf])]
    numbers = [] if None in numbers else numbers
    step = Step(
        operation="sample",
        stack=place.stack,
        shape=tuple(summary.get("shape", [len(leaf)] if type(leaf) is list else [])),
        dtype=summary.get(
            "dtype", {"int": "int64", "float": "float64"}.get(summary["type"], summary["type"])
        ),
        device="cpu",
        minimum=min(numbers) + 0 if numbers else summary.get("minimum"),
        maximum=max(numbers) + 0 if numbers else summary.get("maximum"),
    )
    if summary.get("nan_count") or any(number != number for number in numbers):
        step.minimum = step.maximum = float("nan")
        step.fault = Fault(step, "data", "nan")
    return step

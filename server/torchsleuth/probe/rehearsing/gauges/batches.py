"""Finds repeated batches: across a loader's workers, from step to step, or on another rank."""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from collections import Counter
from typing import TYPE_CHECKING, Any

from ... import peeking
from ...inspection.pausing import plain_torch
from ...interception import Patches, after_import
from .. import fingerprints
from ..gauge import Gauge, ModuleCall
from ..targets import ClassLoss, hear_class_losses
from ..worker_draws import WorkerDraws

if TYPE_CHECKING:
    from ...tracking.loops import Loop
    from ..cast import Stack

_MOST_DRAWS = 64
_MOST_STEPS = 128
_MOST_CALLS = 8
_MOST_LOADERS = 16
_MOST_SAMPLES = 1024
_REPLICATING = ("DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule")


class _Loader:
    """The first pass of a loader that was trained on, and how its later ones began."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self.facts = facts
        self.first: _Pass | None = None
        self.latest: _Pass | None = None
        self.restarts = 0

    @property
    def lacks_first(self) -> bool:
        """Also true after a peek at a batch or two, which a longer pass then replaces."""
        return self.first is None or len(self.first.batches) <= 2


class _Pass:
    def __init__(self, loader: _Loader, stack: Stack, passes: int) -> None:
        self.loader, self.stack, self.passes_before = loader, stack, passes
        self.batches: list[int | None] = []
        self.rows: list[list[int]] = []
        self.draws: WorkerDraws | None = None
        self.is_cut = self.has_ended = False


class Batches(Gauge):
    name = "batches"

    def install(self, torch: Any) -> None:
        self._torch, self._process = torch, os.getpid()
        self._made: Any = weakref.WeakKeyDictionary()
        self._passes: Any = weakref.WeakKeyDictionary()
        self._loaders: dict[str, _Loader] = {}
        self._starting: _Pass | None = None
        self._drawn: list[_Pass] = []
        self._called: list[_Pass] = []
        self._given: list[int | None] = []
        self._steps: list[int] = []
        self._seeds: dict[str, dict[str, Any]] = {}
        self._facts: dict[str, Any] = {}
        data, patches = torch.utils.data, Patches()
        patches.wrap(data.DataLoader, "__init__", self._make)
        patches.wrap(data.distributed.DistributedSampler, "__init__", self._make)
        patches.wrap(data.DataLoader, "__iter__", self._start)
        patches.wrap(data.dataloader._BaseDataLoaderIter, "__next__", self._draw)
        patches.wrap(data._utils.fetch._MapDatasetFetcher, "fetch", self._fetch)
        patches.wrap(torch, "manual_seed", self._seed)
        for name in ("random", "numpy.random"):
            after_import(name, lambda module: patches.wrap(module, "seed", self._seed))
        hear_class_losses(self, torch, self._hear)

    def _make(self, original: Any, made: Any, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        if self.may_measure:
            with self.stage.measuring(self):
                # A library may rebuild the user's loader around the same dataset.
                same = [
                    stack
                    for other, stack in self._made.items()
                    if isinstance(other, self._torch.utils.data.DataLoader)
                    if other.dataset is vars(made).get("dataset")
                ]
                is_own = self.stage.project.relative(sys._getframe(2).f_code.co_filename)
                self._made[made] = same[-1] if same and not is_own else self.stage.cast.stack()

    def _start(self, original: Any, loader: Any) -> Any:
        begun = None
        if self.may_measure:
            with self.stage.measuring(self):
                begun = self._begin(loader)
        self._starting = begun
        try:
            iterator = original(loader)
        finally:
            self._starting = None
        if begun:
            with self.stage.measuring(self):
                self._passes[iterator] = begun
        return iterator

    def _begin(self, loader: Any) -> _Pass | None:
        # Keyed by where it was made, as a loop may make a new loader for every batch.
        made = self._made.get(loader, [])
        key = repr((made, type(loader.dataset)))
        if key not in self._loaders:
            if len(self._loaders) >= _MOST_LOADERS:
                return None
            self._loaders[key] = _Loader({"made": made, **self._describe(loader)})
        known, passes = self._loaders[key], self.stage.tracker.all_passes
        begun = _Pass(known, self.stage.cast.stack(), passes)
        if loader.num_workers > 1 and known.lacks_first:
            begun.draws = WorkerDraws()
        return begun

    def _describe(self, loader: Any) -> dict[str, Any]:
        data, dataset = self._torch.utils.data, loader.dataset
        streams = isinstance(dataset, data.IterableDataset)
        method = self._own_method(dataset, "__iter__" if streams else "__getitem__")
        samplers: Any = (loader.sampler, getattr(loader.batch_sampler, "sampler", None))
        splitting = [s for s in samplers if isinstance(s, data.distributed.DistributedSampler)]
        return {
            "dataset": peeking.class_name(type(dataset))[1],
            "workers": int(loader.num_workers),
            "streams": streams,
            "is_shuffled": any(
                type(s) is data.RandomSampler and not s.replacement for s in samplers
            ),
            "method": method,
            "initializer": self._place_of(loader.worker_init_fn),
            "sampler": self._made.get(splitting[0], []) if splitting else [],
        }

    def _own_method(self, dataset: Any, name: str) -> Stack:
        """Locates the method of the user's dataset, looking through wrappers such as `Subset`."""
        for _ in range(4):
            found = self._place_of(peeking.inherited(type(dataset), name))
            if found:
                return found
            dataset = peeking.instance_dict(dataset).get("dataset")
        return []

    def _place_of(self, function: Any) -> Stack:
        code = function.__code__ if inspect.isfunction(function) else None
        path = code and self.stage.project.relative(code.co_filename)
        return [{"path": path, "line": code.co_firstlineno}] if code and path else []

    def _fetch(self, original: Any, fetcher: Any, indices: Any) -> Any:
        draws = self._starting and self._starting.draws
        worker = self._torch.utils.data.get_worker_info() if draws else None
        if not draws or worker is None or os.getpid() == self._process:
            return original(fetcher, indices)
        return draws.fetch(worker.id, fetcher.dataset, lambda: original(fetcher, indices))

    def _draw(self, original: Any, iterator: Any) -> Any:
        current = self._passes.get(iterator)
        try:
            batch = original(iterator)
        except StopIteration:
            if current:
                current.has_ended = True
            raise
        if current and self.may_measure and len(current.batches) < _MOST_DRAWS:
            with self.stage.measuring(self), plain_torch():
                self._note_draw(current, batch, iterator)
        return batch

    def _note_draw(self, current: _Pass, batch: Any, iterator: Any) -> None:
        loader = current.loader
        is_kept = loader.lacks_first or loader.first is current
        if current.is_cut or (not is_kept and len(current.batches) > 2):
            return
        tensors = list(fingerprints.tensors_of(batch))
        current.batches.append(fingerprints.of_batch(tensors))
        if is_kept:
            current.rows.append(fingerprints.of_rows(tensors))
        if "length" not in loader.facts and not loader.facts["streams"]:
            sampler: Any = getattr(iterator, "_index_sampler", None)
            is_torchs = peeking.class_name(type(sampler))[0].startswith("torch.")
            inner = getattr(sampler, "sampler", sampler)
            if is_torchs and peeking.inherited(type(inner), "__len__"):
                loader.facts["length"] = len(sampler)
        if current not in self._drawn:
            self._drawn = [*self._drawn[-3:], current]

    def _seed(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self.may_measure and len(self._seeds) < 64:
            with self.stage.measuring(self):
                seed, stack = (*args, *kwargs.values(), None)[0], self.stage.cast.stack()
                if type(seed) is int and stack:
                    entry: dict[str, Any] = {"stack": stack, "seed": str(seed), "times": 0}
                    entry = self._seeds.setdefault(repr((stack, seed)), entry)
                    step = self.stage.tracker.all_passes
                    entry["times"] += entry.get("step") != step
                    entry["step"] = step
        return original(*args, **kwargs)

    def before_call(self, call: ModuleCall) -> None:
        if call.parent is not None:
            return
        if not self._torch.is_grad_enabled():
            # Without gradients the batch is for validation, unless this is a frozen encoder.
            if self._drawn and any(weight.requires_grad for weight in call.module.parameters()):
                self._drawn = self._drawn[:-1]
            return
        self._called, self._drawn = [*self._called[-3:], *self._drawn], []
        if len(self._steps) >= _MOST_STEPS or len(self._given) >= _MOST_CALLS:
            return
        with plain_torch():
            tensors = fingerprints.tensors_of([call.args, call.kwargs], 4)
            data = [tensor for tensor in tensors if tensor.grad_fn is None]
            self._given.append(fingerprints.of_batch(data))
        if len(self._given) == 1:
            self._note_model(call.module)

    def _note_model(self, model: Any) -> None:
        if "stack" not in self._facts or len(self._steps) == 1:
            self._facts["stack"] = self.stage.cast.stack()
            kinds = {kind.__name__ for kind in peeking.ancestors(type(model))}
            self._facts["is_replicated"] = not kinds.isdisjoint(_REPLICATING)

    def _hear(self, loss: ClassLoss) -> None:
        if len(self._steps) < _MOST_STEPS and 0 < len(self._given) < 2 * _MOST_CALLS:
            with plain_torch():
                self._given.append(fingerprints.of_batch([loss.targets]))

    def after_backward(self, losses: list[Any]) -> None:
        for current in self._called:
            loader, before = current.loader, current.loader.latest
            if before and before is not current and self._is_restart(before, current):
                loader.restarts += 1
            loader.first, loader.latest = current if loader.lacks_first else loader.first, current
        self._called = []

    def _is_restart(self, before: _Pass, current: _Pass) -> bool:
        """Whether a pass began again after one batch, or two if a library prefetches."""
        is_left = len(before.batches) <= 2 and not before.is_cut and not before.has_ended
        has_more = before.loader.facts.get("length", 3) > len(before.batches)
        is_next = current.passes_before - before.passes_before <= 2
        is_same = before.batches[0] is not None and before.batches[0] == current.batches[0]
        return is_left and has_more and is_next and is_same

    def on_step(self) -> None:
        known = tuple(given for given in self._given if given is not None)
        if known:
            self._steps.append(hash(known))
        self._given = []

    def on_skip(self, loop: Loop) -> None:
        for current in list(self._passes.values()):
            current.is_cut = True
        for loader in self._loaders.values():
            if loader.latest:
                loader.latest.is_cut = True

    def reading(self) -> dict[str, Any] | None:
        loaders = [
            _summary(loader, loader.first) for loader in self._loaders.values() if loader.first
        ]
        if not self._steps and not loaders:
            return None
        seeds = list(self._seeds.values())
        return {**self._facts, "steps": self._steps, "loaders": loaders, "seeds": seeds}


def _summary(loader: _Loader, first: _Pass) -> dict[str, Any]:
    """Workers deliver in turn, so a batch's index tells which worker made it."""
    workers = max(1, loader.facts["workers"])
    seen: list[Counter[int]] = [Counter() for _ in range(workers)]
    for place, rows in enumerate(first.rows):
        seen[place % workers].update(rows)
    return {
        **loader.facts,
        "started": first.stack,
        "restarts": loader.restarts,
        "batches": [batch for batch in first.batches if batch is not None],
        "rows": sum(map(len, first.rows)),
        "samples": [row for rows in first.rows for row in rows][:_MOST_SAMPLES],
        "distinct_rows": len(set().union(*seen)),
        "distinct_by_worker": sum(map(len, seen)),
        "shared_generator": first.draws.shared() if first.draws else "",
    }

"""Enters each new storage in the ledger: its size, its line, and whether it is on the GPU."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ... import devices
from ...devices.moves import Moves
from ...devices.placement import CPU, Placement, is_cuda
from ...inspection import pausing
from ...interception import Patches, calls, is_own_file
from ...interception.tensors import storage_of, tensors_in
from . import operations
from .growth import Growths
from .kernels import Kernels, Region
from .ledger import ACTIVATIONS, OTHER, WEIGHTS, Allocation, AllocationLedger, Site
from .shapes import Shapes

if TYPE_CHECKING:
    from ..gauge import Gauge

_aten = torch.ops.aten
_CAST, _EMPTY_LIKE = _aten._to_copy.default, _aten.empty_like.default
_DRAW_MASK, _DETACH = _aten.bernoulli_.float, _aten.detach.default
_COPY = _aten.copy_.default
_POINTWISE = torch.Tag.pointwise
_HALVES = (torch.float16, torch.bfloat16)
_MOST_NODES = 200_000
# A result is a blow-up if it has this many times the elements of its largest operand.
_BLOW_UP, _LEAST_BLOW_UP = 8, 2**18


class Forward:
    """One call of a model on `rows` rows. `is_used` is set once a backward pass goes through it."""

    __slots__ = ("is_used", "loader", "rows", "site")

    def __init__(self, site: Site, rows: int, loader: Any) -> None:
        self.site, self.rows, self.loader = site, rows, loader
        self.is_used = False


class BlowUp(NamedTuple):
    site: Site
    shape: tuple[int, ...]
    operands: list[list[int]]


class _Node(NamedTuple):
    """What an autograd node's backward operations inherit from the forward one that made it."""

    site: Site
    region: Region | None
    forward: Forward | None


class Accountant:
    """Until the program asks for CUDA, `is_supposed` is true: all that models touch is counted.

    `blow_ups` are keyed by their number of elements, which tensors computed from them share.
    """

    def __init__(self, gauge: Gauge) -> None:
        self._gauge, self._stage = gauge, gauge.stage
        self.growths = Growths(gauge.stage)
        self.ledger = AllocationLedger(_users_of)
        self.is_supposed = True
        self.is_real = False
        self.forward: Forward | None = None
        self.blow_ups: dict[int, BlowUp] = {}
        self.hollow_since: int | None = None
        self.card: int | None = self._stage.options.get("gpu_memory")
        self._shapes = Shapes(self.ledger, self.card, self._on_hollow)
        self._kernels = Kernels()
        self._is_simulated = devices.is_simulated()
        self._nodes: dict[int, _Node] = {}
        self._paths: dict[str, str | None] = {}
        self._last_empty: Allocation | None = None

    def install(self) -> None:
        patches = Patches()
        if self._is_simulated:
            self._kernels.install()
            patches.wrap(Placement, "put_storage", self._put)
        patches.wrap(Moves, "_arrive", self._arrive)
        patches.wrap(Moves, "note_wanted_on_host", self._take_home)
        patches.wrap(torch.UntypedStorage, "resize_", self._resize)
        operations.watch(self._handle)

    def site(self) -> Site:
        found, paths, route = [], self._paths, 0
        frame: Any = sys._getframe(1)
        while frame is not None:
            name = frame.f_code.co_filename
            if name not in paths:
                paths[name] = (
                    None if is_own_file(name) else self._stage.project.relative(name) or ""
                )
            path = paths[name]
            if path:
                found.append((path, frame.f_lineno))
            elif path is not None:
                route += frame.f_lineno or 0
            frame = frame.f_back
        return (*found, ("", route))

    def entry_of(self, tensor: Any) -> Allocation | None:
        storage = storage_of(getattr(tensor, "_local_tensor", tensor))
        return None if storage is None else self.ledger.entries.get(storage._cdata)

    @property
    def _is_programs(self) -> bool:
        return not (self._stage.is_measuring or pausing.local.paused)

    def _handle(self, operation: Any, args: Any, kwargs: Any) -> Any:
        effect, shapes = operations.effect_of(operation), self._shapes
        if effect is operations.VIEWS:
            result = operation(*args, **kwargs)
            if operation is _DETACH and self._stage.is_measuring:
                storage = storage_of(result)
                self.ledger.lend(0 if storage is None else storage._cdata, result)
            return result
        operands = tensors_in(args) + tensors_in(kwargs.values())
        if effect is operations.MAKES and not self.is_real:
            result = shapes.run(operation, args, kwargs, operands)
        elif shapes.is_hollow:
            result = shapes.write(operation, args, kwargs, operands)
        else:
            result = operation(*args, **kwargs)
        if self._is_programs and self._gauge.name not in self._stage.faults:
            try:
                self._account(operation, operands, tensors_in([result]), effect)
            except Exception:
                with self._stage.measuring(self._gauge):
                    raise
        shapes.hollow_sizes.clear()
        return result

    def _account(
        self, operation: Any, operands: list[Any], results: list[Any], effect: str
    ) -> None:
        if effect is operations.WRITES:
            self._note_write(operation, operands, results)
            return
        self.growths.follow(self, torch._C._autograd._get_sequence_nr())
        sources = [self.entry_of(tensor) for tensor in operands]
        is_backward = torch._C._current_graph_task_id() != -1
        has_graph = any(tensor.requires_grad for tensor in operands)
        is_recorded = has_graph and torch.is_grad_enabled()
        forward = self.forward or next((s.forward for s in sources if s and s.forward), None)
        node = self._node(is_backward, is_recorded, forward)
        in_model = is_backward or self._stage.call is not None
        is_on_card = any(source and source.spreads for source in sources) or is_backward
        if self.is_supposed and (is_on_card or has_graph or in_model):
            is_on_card = True
            self._touch(operands, sources, node.site)
        follows = any(source and source.kind is ACTIVATIONS for source in sources)
        kind = ACTIVATIONS if in_model or is_recorded or follows else OTHER
        for tensor in results:
            storage = storage_of(tensor)
            if storage is None or storage._cdata in self.ledger.entries or tensor.is_meta:
                continue
            hollow = self._shapes.hollow_sizes.get(storage._cdata)
            size = hollow or storage.nbytes()
            entry = self._same_as(operation, operands, sources, tensor, node.region)
            if entry is None:
                entry = Allocation(
                    node.region.size_of(tensor, size) if node.region else size, node.site
                )
                entry.kind, entry.recorded, entry.forward = kind, is_recorded, node.forward
                entry.shape, entry.dtype = () if tensor.is_nested else tensor.shape, tensor.dtype
                if tensor.is_cuda:
                    self.is_real = True
                    self._end_supposing()
                if tensor.is_cuda or (is_on_card and not self.is_real):
                    self._place(entry)
                if operation is _CAST and sources[0]:
                    sources[0].cast = entry
                    entry.kind = WEIGHTS if sources[0].kind is WEIGHTS else kind
                if entry.size >= _LEAST_BLOW_UP and entry.counted and not is_backward:
                    self._note_blow_up(operation, entry, operands, sources)
            self.ledger.add(storage, entry, 0 if hollow or tensor.is_cuda else size)
            self._last_empty = entry if operation is _EMPTY_LIKE else None

    def _node(self, is_backward: bool, is_recorded: bool, forward: Forward | None) -> _Node:
        """Attributes a backward pass's allocations to the forward line being differentiated."""
        running = torch._C._current_autograd_node() if is_backward else None
        earlier = self._nodes.get(running._sequence_nr()) if running is not None else None
        if earlier and running is not None:
            self.growths.note_backward(torch._C._current_graph_task_id(), running._sequence_nr())
            if earlier.forward:
                earlier.forward.is_used = True
        if earlier and not torch.is_grad_enabled():
            return earlier
        node = _Node(self.site(), self._kernels.region, earlier.forward if earlier else forward)
        if is_recorded:
            if len(self._nodes) > _MOST_NODES:
                self._nodes = dict(list(self._nodes.items())[_MOST_NODES // 2 :])
            self._nodes.setdefault(torch._C._autograd._get_sequence_nr() - 1, node)
        return node

    def _same_as(
        self, operation: Any, operands: list[Any], sources: list[Any], result: Any, region: Any
    ) -> Allocation | None:
        """The allocation that a GPU would use in place of a new one."""
        source: Allocation | None = sources[0] if sources else None
        if source and region and region.is_copy(operation):
            return source
        if source and operation is _CAST and self._is_simulated and result.dtype in _HALVES:
            # Autocast casts each weight once.
            weight, cast = operands[0], source.cast
            if weight.requires_grad and weight.is_leaf and cast and cast.storages:
                return cast if cast.shape == result.shape and cast.dtype == result.dtype else None
        return None

    def _note_write(self, operation: Any, operands: list[Any], results: list[Any]) -> None:
        entry = self.entry_of(results[0]) if results else None
        if entry is None:
            return
        if not entry.spreads:
            # Only a copy crosses devices, so a buffer that DDP computes into is on the GPU too.
            may_follow = operation is not _COPY and not (self.is_supposed or self.is_real)
            if may_follow and any(e and e.spreads for e in map(self.entry_of, operands)):
                self._place(entry)
        elif operation is _DRAW_MASK and entry is self._last_empty and self._is_simulated:
            # Dropout keeps a mask of bytes on a GPU, and one of floats on the CPU.
            entry.size = min(entry.size, results[0].numel())
            self._place(entry)
        elif not entry.size and not self._kernels.region and 0 in entry.shape:
            entry.size, entry.shape = storage_of(results[0]).nbytes(), results[0].shape
            self._place(entry)

    def _note_blow_up(
        self, operation: Any, entry: Allocation, operands: list[Any], sources: Any
    ) -> None:
        """Notes a result far larger than its operands, unless a layer's weights widened it."""
        has_weights = any(source and source.kind is WEIGHTS for source in sources)
        if not (operands and entry.shape) or (has_weights and _POINTWISE not in operation.tags):
            return
        if entry.shape.numel() >= _BLOW_UP * max(map(_distinct, operands)) > _BLOW_UP:
            shapes = [list(tensor.shape) for tensor in operands if tensor.dim()][:2]
            self.blow_ups.setdefault(entry.shape.numel(), BlowUp(entry.site, entry.shape, shapes))

    def _place(self, entry: Allocation) -> None:
        entry.spreads = True
        self.ledger.count(entry, entry.size)

    def _touch(self, operands: list[Any], sources: list[Any], site: Site) -> None:
        """Counts the operands as on the GPU. Of a dataset, only the slice in use is counted."""
        for tensor, source in zip(operands, sources):
            storage = None if source or tensor.is_meta else storage_of(tensor)
            source = source or (None if storage is None else self._adopt(storage, site))
            if source and not source.spreads and not tensor.is_nested:
                size = min(source.size, tensor.numel() * tensor.element_size())
                self.ledger.count(source, max(source.counted, size))

    def _adopt(self, storage: Any, site: Site) -> Allocation:
        """Enters a storage that no observed operation made, such as a checkpoint's or array's."""
        entry = self.ledger.entries.get(storage._cdata)
        if entry is None:
            entry = Allocation(storage.nbytes(), site)
            self.ledger.add(storage, entry, 0)
        return entry

    def _end_supposing(self) -> None:
        if self.is_supposed:
            self.is_supposed = False
            self.ledger.empty_card()
            self.growths = Growths(self._stage)

    def _put(self, original: Any, placement: Any, storage: Any, device: str | None) -> None:
        original(placement, storage, device)
        if storage is not None and is_cuda(device) and self._is_programs:
            self._end_supposing()
            entry = self.ledger.entries.get(storage._cdata) or self._adopt(storage, self.site())
            if not entry.spreads:
                self._place(entry)

    def _arrive(self, original: Any, moves: Any, source: Any, result: Any, device: str) -> Any:
        result = original(moves, source, result, device)
        if device == CPU and not self.is_supposed:
            self._remove(result)
        return result

    def _take_home(self, original: Any, moves: Any, tensor: Any) -> None:
        """Without CUDA, `cpu()` copies nothing, but shows that the tensor would leave the GPU."""
        if self.is_supposed and self._stage.call is None:
            self._remove(tensor)

    def _remove(self, tensor: Any) -> None:
        with calls.unobserved():
            entry = self.entry_of(tensor) if self._is_programs else None
        if entry and not (self.is_supposed and entry.kind is WEIGHTS):
            entry.spreads = False
            self.ledger.count(entry, 0)

    def _resize(self, original: Any, storage: Any, size: int) -> Any:
        """Follows `resize_`, by which FSDP frees and reallocates a layer's weights."""
        result = original(storage, size)
        entry = self.ledger.entries.get(storage._cdata)
        if entry and entry.spreads:
            self.ledger.settle()
            entry.size = size
            self._place(entry)
        return result

    def _on_hollow(self) -> None:
        self.hollow_since = self._stage.tracker.step
        self._stage.lose_values(self._gauge)


def _users_of(tensor: Any) -> int:
    with calls.unobserved():
        storage = storage_of(tensor)
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1  # Not counting `storage` itself.


def _distinct(tensor: Any) -> int:
    """Counts the elements in memory, which are fewer than `numel` for an expanded tensor."""
    count = 1
    if tensor.layout != torch.strided or tensor.is_nested:
        return int(tensor.numel())
    for size, stride in zip(tensor.shape, tensor.stride()):
        count *= size if stride else 1
    return count

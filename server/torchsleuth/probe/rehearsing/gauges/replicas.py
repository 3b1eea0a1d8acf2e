"""Digests a rank's weights and gradients at each backward pass, to compare with other ranks."""

from __future__ import annotations

import sys
import weakref
import zlib
from typing import Any, NamedTuple

from ...collectives import calls
from ...interception import Patches
from ...recording.ranks import current_rank
from ..cast import Stack
from ..gauge import Gauge, ModuleCall

_MOST_WEIGHTS = 48
_MOST_PASSES = 160
_SAMPLE = 2048
_SHOWN = 8
_NUMBER_BYTES = 8


class _Wrapping(NamedTuple):
    """`parts` has the model's modules and weights by `id`, and `frozen` the frozen weights' ids."""

    wrapper: Any
    stack: Stack
    ranks: list[int]
    parts: Any
    frozen: set[int]


class Replicas(Gauge):
    """Makes no collective call. A weight has the same index in `_weights` and in each digest."""

    name = "replicas"

    def install(self, torch: Any) -> None:
        self._torch = torch
        self._rank: int | None = None
        self._wrapper: type = torch.nn.parallel.DistributedDataParallel
        self._weights: list[tuple[Any, dict[str, Any]]] = []
        self._passes: list[dict[str, Any]] = []
        self._seen: Any = weakref.WeakValueDictionary()
        self._copies: dict[str, int] = {}
        self._wrappings: list[_Wrapping] = []
        self._shared_sizes: set[int | None] = set()
        self._calls: dict[int, dict[str, Any]] = {}
        self._stacks: dict[str, Stack] = {"no_sync": [], "sampler": [], "load": [], "save": []}
        self._is_split = False
        Patches().wrap(self._wrapper, "__init__", self._wrap)
        self._note(self._wrapper, "no_sync", "no_sync")
        self._note(torch.utils.data.DistributedSampler, "__iter__", "sampler")
        self._note(torch.nn.Module, "load_state_dict", "load")
        self._note(torch.optim.Optimizer, "load_state_dict", "load")
        self._note(torch, "save", "save")
        calls.listeners.append(self._hear)

    def _note(self, owner: Any, name: str, event: str) -> None:
        def noting(original: Any, *args: Any, **kwargs: Any) -> Any:
            is_whole = event == "sampler" and getattr(args[0], "num_replicas", 1) < 2
            if self.stage.is_programs_turn and not is_whole:
                self._stacks[event] = self.stage.cast.stack()
            return original(*args, **kwargs)

        Patches().wrap(owner, name, noting)

    def _wrap(self, original: Any, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        with self.stage.measuring(self):
            ignored = getattr(wrapper, "parameters_to_ignore", ())
            named = list(wrapper.module.named_parameters())
            self._seen.update({id(weight): weight for name, weight in named if name in ignored})
            ranks_of = getattr(self._torch.distributed, "get_process_group_ranks", None)
            ranks = ranks_of(wrapper.process_group) if ranks_of else []
            members = (*wrapper.module.modules(), *wrapper.module.parameters())
            parts = weakref.WeakValueDictionary({id(member): member for member in members})
            frozen = {id(weight) for _, weight in named if not weight.requires_grad}
            stack = self.stage.cast.stack()
            self._wrappings.insert(0, _Wrapping(weakref.ref(wrapper), stack, ranks, parts, frozen))

    def _hear(self, collective: calls.Collective) -> None:
        """A collective inside a layer means that each rank holds only a part of the model."""
        if collective.operation in ("broadcast", "all_reduce") and len(self._shared_sizes) < 1024:
            self._shared_sizes.add(collective.size)
        call = self.stage.call
        is_shared = call and isinstance(call.module, (self._wrapper, self._torch.nn.SyncBatchNorm))
        is_direct = collective.is_between_two or collective.operation == "all_to_all"
        self._is_split |= is_direct or (call is not None and not is_shared)
        is_summed = collective.operation in ("all_reduce", "all_gather", "reduce")
        if is_summed and self._is_measuring and self.stage.is_programs_turn and not self._wrappings:
            with self.stage.measuring(self):
                self._note_reduction(collective.size or 0)

    def _note_reduction(self, size: int) -> None:
        latest = self._passes[-1]
        made = {"stack": self.stage.cast.stack(), "is_late": bool(latest["updates"])}
        known = latest.setdefault("reductions", [])
        if size > _NUMBER_BYTES and made not in known and len(known) < _SHOWN:
            known.append(made)

    def before_call(self, call: ModuleCall) -> None:
        is_wrapper = isinstance(call.module, self._wrapper)
        if not (self._wrappings and (is_wrapper or call.parent is None)):
            return
        if self._torch.is_grad_enabled() and len(self._calls) < _MOST_WEIGHTS:
            syncs = is_wrapper and call.module.require_backward_grad_sync
            route = "synced" if syncs else "unsynced" if is_wrapper else "around"
            self._calls[id(call.module)] = {"route": route, "stack": self._outside_models()}

    def _outside_models(self) -> Stack:
        """Returns the user's stack, down to the first method of a wrapped model."""
        frames, stack = self.stage.cast.frames(), self.stage.cast.stack()
        for depth, frame in enumerate(frames):
            is_method = depth and frame.f_code.co_varnames[:1] == ("self",)
            if is_method and any(
                id(frame.f_locals.get("self")) in w.parts for w in self._wrappings
            ):
                return stack[:depth]
        return stack

    def before_backward(self, losses: list[Any]) -> None:
        if not self._passes:
            self._rank = current_rank()
        if self._rank is None or len(self._passes) >= _MOST_PASSES:
            self._passes = self._passes or [{}]
            return
        digests = [self._digest(weight()) for weight, _ in self._weights]
        self._passes.append({"weights": digests, "stack": self.stage.cast.stack(), "updates": []})

    def after_backward(self, losses: list[Any]) -> None:
        calls_made, self._calls = self._calls, {}
        if not self._is_measuring:
            return
        latest = self._passes[-1]
        self._choose()
        latest["weights"] += [self._digest(w()) for w, _ in self._weights[len(latest["weights"]) :]]
        latest["gradients"] = self._gradients()
        latest["calls"] = [
            {**made, "weights": self._places(module.parameters())}
            for module in (self.stage.cast.modules if calls_made else ())
            for made in filter(None, [calls_made.get(id(module))])
        ]

    def before_update(self, optimizer: Any) -> None:
        if self._is_measuring:
            self._passes[-1]["updates"] += [
                {
                    "stack": self.stage.cast.stack(),
                    "made": self.stage.cast.made_at(optimizer),
                    "rate": float(group.get("lr") or 0.0),
                    "weights": places,
                    "gradients": self._gradients(),
                }
                for group in optimizer.param_groups
                for places in filter(None, [self._places(group["params"])])
            ][:_SHOWN]

    @property
    def _is_measuring(self) -> bool:
        return self._rank is not None and 0 < len(self._passes) < _MOST_PASSES

    def _places(self, weights: Any) -> list[int]:
        wanted = set(map(id, weights))
        return [place for place, (ref, _) in enumerate(self._weights) if id(ref()) in wanted]

    def _gradients(self) -> list[str]:
        return [self._digest(getattr(weight(), "grad", None)) for weight, _ in self._weights]

    def _choose(self) -> None:
        """Adds a sample of the weights that have a gradient, both inside and outside DDP."""
        cast, found = self.stage.cast, []
        for module in cast.modules:
            for name, weight in vars(module).get("_parameters", {}).items():
                is_plain = type(weight) is self._torch.nn.Parameter and weight.is_leaf
                if is_plain and id(weight) not in self._seen and weight.grad is not None:
                    self._seen[id(weight)] = weight
                    found.append((weight, self._describe(module, name, weight)))
        names = cast.names() if found else {}
        for is_wrapped in (True, False):
            kind = [pair for pair in found if pair[1]["is_wrapped"] == is_wrapped]
            stride = -(-2 * len(kind) // _MOST_WEIGHTS) or 1
            for weight, facts in kind[::stride] if len(self._weights) < 2 * _MOST_WEIGHTS else ():
                facts["name"] = names.get(id(weight), "a weight")
                self._weights.append((weakref.ref(weight), facts))

    def _describe(self, module: Any, name: str, weight: Any) -> dict[str, Any]:
        made = self.stage.cast.made_at(module)
        key = f"{[(f['path'], f['line']) for f in made]} {name} {tuple(weight.shape)}"
        self._copies[key] = self._copies.get(key, 0) + 1
        own = next((w for w in self._wrappings if id(weight) in w.parts), None)
        # For an unwrapped weight, any live wrapper still gives the group's ranks.
        wrapping = own or next((w for w in self._wrappings if w.wrapper()), None)
        was_frozen = own is not None and id(weight) in own.frozen
        size = weight.numel() * weight.element_size()
        return {
            "key": f"{_short(key)}-{self._copies[key]}",
            "made": made,
            "is_wrapped": own is not None and not was_frozen,
            "was_frozen": was_frozen,
            "was_sent": weight.numel() > 1 and size in self._shared_sizes,
            "wrapper": wrapping.stack if wrapping else [],
            "ranks": wrapping.ranks if wrapping else [],
            "has_own_hook": bool(own and getattr(own.wrapper(), "_comm_hooks", None)),
        }

    def _sample(self, tensor: Any, count: int) -> Any:
        if tensor is None or tensor.is_sparse or tensor.is_meta or not tensor.is_floating_point():
            return None
        if not tensor.numel() or not tensor.data_ptr():
            return None
        flat = tensor.detach().reshape(-1)
        return flat[:: max(1, len(flat) // count) | 1][:count].double().cpu()

    def _digest(self, tensor: Any) -> str:
        """Returns "" for a missing or all-zero tensor, on which any two ranks would agree."""
        sample = self._sample(tensor, _SAMPLE)
        size = 0.0 if sample is None else float(sample.norm())
        return _short(f"{size!r} {float(sample.sum())!r}") if 0 < size < float("inf") else ""

    def after_update(self, optimizer: Any) -> None:
        if self._is_measuring:
            for weight, facts in self._weights:
                sample = self._sample(weight(), _SHOWN)
                facts["values"] = (
                    [] if sample is None else sample.masked_fill(~sample.isfinite(), 0).tolist()
                )

    def reading(self) -> dict[str, Any] | None:
        if self._rank is None or not self._weights:
            return None
        return {
            **self._stacks,
            "rank": self._rank,
            "is_split": self._is_split or self._is_sharded(),
            "weights": [{**facts, "last": self._digest(w())} for w, facts in self._weights],
            "passes": self._passes,
        }

    def _is_sharded(self) -> bool:
        fsdp: Any = sys.modules.get("torch.distributed.fsdp")
        kind = getattr(fsdp, "FullyShardedDataParallel", ())
        return any(isinstance(module, kind) for module in self.stage.cast.modules)


def _short(text: str) -> str:
    """Hashes to decimal digits, since hex would be removed from the report as a secret."""
    return str(zlib.crc32(text.encode(errors="replace")))

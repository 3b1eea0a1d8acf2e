"""The order in which gradients are made, read, clipped, used and cleared.

What happened is taken from the gradients themselves, so clearing by hand counts like `zero_grad`.
"""

from __future__ import annotations

import sys
import weakref
from types import GeneratorType
from typing import Any

from ...interception import Patches, is_own_file, wrapping
from ...recording import health
from ...tracking.loops import Loop
from ..cycle.hearing import Places, around, heard, scaler_class
from ..cycle.marks import SPOILED, mark
from ..cycle.watched import WatchedWeights, weights_of
from ..gauge import Gauge
from ..stage import Stage

_MOST_EVENTS = 1200


class Timeline(Gauge):
    name = "timeline"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._events: list[dict[str, Any]] = []
        self._places, self._watched = Places(self), WatchedWeights()
        self._optimizers: Any = weakref.WeakKeyDictionary()
        self._optimizer_names: list[str] = []
        self._weight_names: dict[int, str] = {}
        self._has_other_use: dict[int, bool] = {}
        self._values: dict[int, float] = {}
        # Whose gradients the program has read since the last look, and where it last touched one.
        self._read: set[int] = set()
        self._touched_at: int | None = None
        self._is_updating = False
        self._updates_before = 0
        self._before_own_step: list[float] = []

    @property
    def _is_open(self) -> bool:
        return len(self._events) < _MOST_EVENTS

    def install(self, torch: Any) -> None:
        self._torch = torch
        for owner in (torch.optim.Optimizer, torch.nn.Module):
            around(self, owner, "zero_grad", self._before_clearing, self._after_clearing)
        for owner in (torch.nn.utils, torch.nn.utils.clip_grad):
            for name in ("clip_grad_norm_", "clip_grad_value_"):
                Patches().wrap(owner, name, self._clip)
        scaler = scaler_class(torch)
        around(self, scaler, "unscale_", self._before_unscaling, self._after_unscaling)
        around(self, scaler, "step", self._before_scaled_step, self._after_scaled_step)
        self._hear_access(torch)

    def _hear_access(self, torch: Any) -> None:
        def read(original: Any, weight: Any) -> Any:
            if id(weight) in self._watched.numbers:
                self._touch(weight, is_read=True)
            return original(weight)

        def write(original: Any, weight: Any, value: Any) -> None:
            if id(weight) in self._watched.numbers:
                self._touch(weight, is_read=False)
            original(weight, value)

        plain = torch.Tensor.grad
        accessors = wrapping(plain.__get__, read), wrapping(plain.__set__, write), plain.__delete__
        Patches().set(torch.nn.Parameter, "grad", property(*accessors))

    def _touch(self, weight: Any, is_read: bool) -> None:
        if self.stage.is_measuring or self._is_updating or not self._is_open:
            return
        caller = sys._getframe(3)
        is_torch = str(caller.f_globals.get("__name__")).startswith("torch.")
        number = self._watched.numbers[id(weight)]
        if not is_torch and not is_own_file(caller.f_code.co_filename):
            self._read.update([number] if is_read else [])
            self._touched_at = heard(self, self._places.here)

    def _holders(self) -> list[Any]:
        cast = self.stage.cast
        return [each for each in cast.optimizers if hasattr(each, "param_groups")] or cast.models

    def _add(self, kind: str, weights: Any = (), **details: Any) -> None:
        if self._is_open:
            place = details.pop("place") if "place" in details else self._places.here()
            step = self.stage.tracker.step
            self._events.append(
                {"kind": kind, "place": place, "step": step, "weights": sorted(weights), **details}
            )

    def _look(self) -> None:
        """Adds events for what the program has done to the gradients by hand."""
        if not self._is_open:
            return
        cleared, changed = self._watched.changes(self._holders())
        place = -1 if self._touched_at is None else self._touched_at
        self._look_for_update_by_hand(place)
        for kind, weights in (("read", self._read), ("clear", cleared), ("change", changed)):
            if weights:
                self._add(kind, weights, place=place)
        self._read, self._touched_at = set(), None

    def _look_for_update_by_hand(self, place: int) -> None:
        if self.stage.cast.optimizers:
            return
        values = {n: mark(weight) for n, weight in self._watched.find(self._holders()).items()}
        moved = [n for n in self._read if values.get(n) != self._values.get(n, values.get(n))]
        self._values = values
        if moved:
            self._add("update", moved, place=place)

    def _changes(self) -> tuple[list[int], list[int]]:
        return self._watched.changes(self._holders()) if self._is_open else ([], [])

    def before_backward(self, losses: list[Any]) -> None:
        self._look()
        place = self._places.here()
        if self._is_open and place not in self._has_other_use:
            self._has_other_use[place] = self._serves_more_than_weights(losses)

    def _serves_more_than_weights(self, losses: list[Any]) -> bool:
        """Whether the pass also serves inputs or hooks, as for an attack or a saliency map."""
        nodes = health.graph(loss for loss in losses if hasattr(loss, "grad_fn"))
        leaves = [node.variable for node in nodes if hasattr(type(node), "variable")]
        return any(
            self._torch.nn.Parameter not in type(leaf).__mro__ or leaf._backward_hooks
            for leaf in leaves
        ) or any(vars(module).get("_backward_hooks") for module in self.stage.cast.modules)

    def after_backward(self, losses: list[Any]) -> None:
        if not self._is_open:
            return
        _, reached = self._changes()
        self._read, self._touched_at = set(), None
        # An optimizer that runs its closure again reads those gradients itself.
        has_other_use = self._is_updating or self._has_other_use.get(self._places.here())
        updates = (event for event in reversed(self._events) if event["kind"] == "update")
        update = next(updates, None) if self._is_updating else None
        if update and not update["weights"]:
            # An optimizer with a closure computes its own gradients, and needs none before.
            update["kind"] = "gap"
        self._add("backward", reached, has_other_use=has_other_use)
        if SPOILED in self._watched.marks:
            self._add("gap")
        if not self._weight_names.keys() >= set(reached):
            self._name_weights()

    def _name_weights(self) -> None:
        names = self.stage.cast.names()
        for identity, number in self._watched.numbers.items():
            self._weight_names.setdefault(number, names.get(identity, ""))

    def _before_clearing(self, args: Any, kwargs: Any) -> None:
        if self._touched_at is not None:
            self._look()

    def _after_clearing(self, args: Any, kwargs: Any) -> None:
        if self._is_open:
            cleared, changed = self._changes()
            if changed:
                # Gradients set by hand on plain tensors, such as master copies, are not hooked.
                self._add("change", changed, place=-1)
            self._add("clear", cleared, optimizer=self._number(args[0]))
            self._read, self._touched_at = set(), None

    def _number(self, optimizer: Any) -> int:
        if not isinstance(optimizer, self._torch.optim.Optimizer):
            return -1
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = len(self._optimizer_names)
            names = self.stage.cast.names() if len(self._optimizer_names) < 8 else {}
            self._optimizer_names.append(names.get(id(optimizer), type(optimizer).__name__))
        return int(self._optimizers[optimizer])

    def before_update(self, optimizer: Any) -> None:
        self._look()
        if self._is_open:
            weights = weights_of(optimizer)
            served = [n for n in self._watched.among(weights) if self._watched.marks[n]]
            if not served:
                served = self._adopt(weights)
            held = self._watched.among(weights)
            self._add("update", served, held=held, optimizer=self._number(optimizer))
            self._before_own_step = self._marks_if_own(optimizer)
        self._is_updating = True

    def _marks_if_own(self, optimizer: Any) -> list[float]:
        """Marks a custom optimizer's weights, to see if its `step` only accumulates."""
        is_own = not type(optimizer).__module__.startswith("torch.")
        return list(map(mark, self._watched.find([optimizer]).values())) if is_own else []

    def _adopt(self, weights: list[Any]) -> list[int]:
        """Starts watching a weight that has a gradient, since the watched ones have none."""
        found = next((weight for weight in weights if mark(weight.grad)), None)
        if found is None:
            return []
        self._watched.add(found)
        self._add("gap")
        return self._watched.among([found])

    def after_update(self, optimizer: Any) -> None:
        self._is_updating = False
        before, self._before_own_step = self._before_own_step, []
        last = self._events[-1] if before else {}
        was_served = last.get("kind") == "update" and last["weights"]
        if was_served and before == self._marks_if_own(optimizer):
            last["kind"] = "gap"
        cleared, _ = self._changes()
        if cleared:
            self._add("clear", cleared)

    def _clip(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        # Clipping inside an optimizer's `step`, as in BertAdam, still comes before the update.
        if self._is_updating or not self.stage.is_programs_turn or not self._is_open:
            return original(*args, **kwargs)
        given: Any = args[0] if args else kwargs.get("parameters")
        if isinstance(given, self._torch.Tensor):
            weights = [given]
        elif hasattr(given, "__iter__"):
            # torch warns about an empty generator, so it is passed a generator again.
            weights = list(given)
            given = (w for w in weights) if isinstance(given, GeneratorType) else weights
            args, kwargs = (
                ((given, *args[1:]), kwargs) if args else (args, {**kwargs, "parameters": given})
            )
        else:
            return original(*args, **kwargs)
        heard(self, self._look)
        norm = original(*args, **kwargs)
        limit = args[1] if len(args) > 1 else kwargs.get("max_norm", kwargs.get("clip_value"))
        heard(self, self._after_clipping, weights, limit, norm)
        return norm

    def _after_clipping(self, weights: list[Any], limit: Any, norm: Any) -> None:
        self._changes()
        limit = float(limit)
        if not limit < 1e30:
            # With an infinite limit, the call only measures the norm.
            self._add("read", self._watched.among(weights))
            return
        watched = self._watched.among(weights)
        if not any(self._watched.marks[number] for number in watched) and self._adopt(weights):
            return
        held = {id(weight) for holder in self._holders() for weight in weights_of(holder)}
        if weights and held.isdisjoint(map(id, weights)) and any(mark(w.grad) for w in weights):
            return
        size = mark(norm) if isinstance(norm, self._torch.Tensor) else 0.0
        self._add("clip", watched, given=len(weights), limit=limit, norm=min(size, 1e30))

    def _before_unscaling(self, args: Any, kwargs: Any) -> None:
        self._look()
        scaler, optimizer = args[0], args[1] if len(args) > 1 else kwargs["optimizer"]
        if scaler.is_enabled() and self._is_open:
            weights = self._watched.among(weights_of(optimizer))
            self._add("unscale", weights, scale=min(float(scaler.get_scale()), 1e30))

    def _after_unscaling(self, args: Any, kwargs: Any) -> None:
        self._changes()

    def _before_scaled_step(self, args: Any, kwargs: Any) -> None:
        # A fused optimizer unscales by itself.
        self._before_unscaling(args, kwargs)
        self._updates_before = self.stage.updates

    def _after_scaled_step(self, args: Any, kwargs: Any) -> None:
        if self._updates_before == self.stage.updates:
            self._add("gap")

    def on_skip(self, loop: Loop) -> None:
        self._look()
        self._add("gap")

    def reading(self) -> dict[str, Any] | None:
        if not self._has_other_use:
            return None
        return {
            "events": self._events,
            "places": self._places.stacks,
            "optimizers": self._optimizer_names,
            "weights": [self._weight_names.get(n, "") for n in range(len(self._watched.marks))],
        }

"""Tells the gauges what the program's models and optimizers do."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterable, Iterator
from threading import get_ident
from typing import Any

from .. import inspection
from ..interception import Patches
from ..interception.capture import is_capturing_graph
from ..project import Project
from ..tracking import hooks
from ..tracking.loops import LoopTracker
from .cast import Cast
from .gauge import Gauge, ModuleCall
from .real import RealRun


class Stage:
    """`options` are the rehearsal's. `call` is the innermost call of a module that is running.

    `updates` counts the optimizers' steps, and `faults` says why each dropped gauge was.

    `tracker.step` counts what ran. A loop's `index` counts as the real run would, and so do
    `real.step`, `real.turn(loop)`, `real.turns(loop)`, `real.epoch_steps` and `real.total_steps`.
    The last two are best read at the end. A skip also moves the program's counters, its lists
    (with repeats) and its schedulers' `last_epoch`, so the rate may jump at the next step.
    """

    def __init__(self, project: Project, tracker: LoopTracker, options: dict[str, Any]) -> None:
        self.project, self.tracker, self.options = project, tracker, options
        self.cast = Cast(project)
        self.real = RealRun(tracker)
        self.gauges: list[Gauge] = []
        self.faults: dict[str, str] = {}
        self.call: ModuleCall | None = None
        self.updates = 0
        self.has_values = True
        self.is_measuring = False
        self.is_in_backward = False
        self._updating: Any = None
        self._wrapped: set[type] = set()
        self._hearers: dict[str, list[Gauge]] = {}

    def install(self, torch: Any, kinds: Iterable[type[Gauge]]) -> None:
        self.cast.install(torch)
        Patches().wrap(torch.nn.Module, "__call__", self._call)
        Patches().wrap(torch.autograd, "backward", self._backward)
        Patches().wrap(torch.optim.Optimizer, "__init__", self._make_optimizer)
        self.gauges = [kind(self) for kind in kinds]
        self.tell("install", torch)

    @property
    def is_programs_turn(self) -> bool:
        """Whether this is the program's own work, on its main thread, and safe to measure."""
        is_main = get_ident() == self.tracker.feeds.thread
        return is_main and not self.is_measuring and not is_capturing_graph()

    @contextlib.contextmanager
    def measuring(self, gauge: Gauge) -> Iterator[None]:
        """Runs a gauge's work unobserved. An exception in it drops only that gauge."""
        before, self.is_measuring = self.is_measuring, True
        try:
            with inspection.paused(), hooks.suspended():
                yield
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[1:][:1]
            where = "".join(f" in {entry.name}, line {entry.lineno}" for entry in frame)
            self.faults.setdefault(gauge.name, f"{error!r}{where}"[:300])
        finally:
            self.is_measuring = before

    def tell(self, event: str, *details: Any) -> None:
        if event not in self._hearers:
            silent = getattr(Gauge, event)
            self._hearers[event] = [g for g in self.gauges if getattr(type(g), event) is not silent]
        for gauge in self._hearers[event]:
            if gauge.name not in self.faults:
                with self.measuring(gauge):
                    getattr(gauge, event)(*details)

    @property
    def wants_steps(self) -> bool:
        return any(gauge.wants_steps for gauge in self.gauges if gauge.name not in self.faults)

    def lose_values(self, counter: Gauge) -> None:
        """Drops all gauges but `counter`, since tensors have no real values from here on."""
        self.has_values, self.gauges, self._hearers = False, [counter], {}

    def readings(self) -> dict[str, Any]:
        found = {}
        for gauge in self.gauges:
            if gauge.name not in self.faults:
                with self.measuring(gauge):
                    found[gauge.name] = gauge.reading()
        return {name: reading for name, reading in found.items() if reading is not None}

    def _call(*given: Any, **kwargs: Any) -> Any:
        # Takes no named parameters, as a model may have arguments called `module` or `original`.
        self, original, module, args = given[0], given[1], given[2], given[3:]
        if not self.is_programs_turn:
            return original(module, *args, **kwargs)
        call = ModuleCall(module, args, kwargs, self.call)
        self.tell("before_call", call)
        self.call = call
        try:
            call.output = original(module, *args, **kwargs)
        finally:
            self.call = call.parent
        self.tell("after_call", call)
        return call.output

    def _backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_in_backward or not self.is_programs_turn:
            return original(tensors, *args, **kwargs)
        losses = list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]
        self.tell("before_backward", losses)
        self.is_in_backward = True
        try:
            result = original(tensors, *args, **kwargs)
        finally:
            self.is_in_backward = False
        self.tell("after_backward", losses)
        return result

    def _make_optimizer(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        kind = type(optimizer)
        if kind not in self._wrapped:
            self._wrapped.add(kind)
            marks = dict(getattr(kind.step, "__dict__", {}))
            Patches().wrap(kind, "step", self._update)
            # Keeps torch's marker attribute, or it would wrap `step` again for each new optimizer.
            vars(kind.step).update({**marks, **vars(kind.step)})
        if self.is_programs_turn:
            self.cast.add_optimizer(optimizer)

    def _update(*given: Any, **kwargs: Any) -> Any:
        self, original, optimizer, args = given[0], given[1], given[2], given[3:]
        if self._updating is not None or not self.is_programs_turn:
            return original(optimizer, *args, **kwargs)
        closure: Any = kwargs.get("closure", args[0] if args else None)
        has_begun: list[bool] = []

        def begin() -> None:
            if not has_begun:
                has_begun.append(True)
                self.tell("before_update", optimizer)

        def closure_then_begin(*inner_args: Any, **inner_kwargs: Any) -> Any:
            loss = closure(*inner_args, **inner_kwargs)
            begin()
            return loss

        # A hand-written `step` may take the model as its argument, which must not be wrapped.
        if not callable(closure) or isinstance(closure, sys.modules["torch"].nn.Module):
            begin()
        elif "closure" in kwargs:
            kwargs["closure"] = closure_then_begin
        else:
            args = (closure_then_begin, *args[1:])
        self._updating = optimizer
        try:
            result = original(optimizer, *args, **kwargs)
        finally:
            self._updating = None
        if has_begun:
            self.updates += 1
            self.tell("after_update", optimizer)
        return result

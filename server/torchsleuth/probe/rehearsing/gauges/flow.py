"""Tapes a step, and checks it for mixed samples, a leak from the future and a broadcast loss."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from ...interception import Patches, calls
from ..flow.leaking import Leaking, tasks_of
from ..flow.mixing import Mixing, SampleLayout
from ..flow.orders import misorder_in
from ..flow.rerun import Unrepeatable
from ..flow.squares import square_in
from ..flow.step import TapedStep
from ..flow.tape import UNTAPED, Tape
from ..gauge import Gauge, ModuleCall
from ..stage import Stage

_MOST_TAPES = 3
_MOST_OPERATIONS = 50_000
# Steps between tapes: a zero-initialised layer blocks the flow for a step or two.
_STEPS_BETWEEN = 3


class FlowGauge(Gauge):
    """The second step is taped, and a later one if that showed nothing or another model trains."""

    name = "flow"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._tape: Tape | None = None
        self._tapes = self._wait = 0
        self._is_due, self._is_updating = True, False
        self._models: set[int] = set()
        # The sizes that the taped step's batches may have, and whether they were shuffled.
        self._sizes: dict[int, bool] = {}
        self._found: dict[str, Any] = {}

    def install(self, torch: Any) -> None:
        loader = torch.utils.data.dataloader
        Patches().wrap(loader._BaseDataLoaderIter, "__next__", self._draw)

    def _draw(self, original: Any, iterator: Any) -> Any:
        sampler = getattr(iterator, "_index_sampler", None)
        sampler = getattr(sampler, "batch_sampler", sampler)
        size, order = getattr(sampler, "batch_size", None), getattr(sampler, "sampler", None)
        if self._tape is not None and isinstance(size, int):
            is_shuffled = "Random" in type(order).__name__ or getattr(order, "shuffle", False)
            self._sizes[size] = is_shuffled is True
            with contextlib.suppress(TypeError, NotImplementedError):
                self._sizes.setdefault(len(order or ()) % size, False)
        return original(iterator)

    def after_call(self, call: ModuleCall) -> None:
        if call.parent is not None or next(call.module.parameters(), None) is None:
            return
        if self._tape is not None:
            self._tape.add_outputs(_tensors(call.output))
        if id(call.module) not in self._models and torch.is_grad_enabled():
            self._models.add(id(call.module))
            self._is_due = self._is_due or self._tape is None

    def before_backward(self, losses: list[Any]) -> None:
        if self._tape is not None:
            self._tape.losses += filter(None, map(self._tape.known, _tensors(losses)))

    def before_update(self, optimizer: Any) -> None:
        """Pauses taping, which would keep each gradient and the update's temporaries alive."""
        self._is_updating = True

    def after_update(self, optimizer: Any) -> None:
        self._is_updating = False

    def on_step(self) -> None:
        tape, self._wait = self._stop(), self._wait - 1
        if tape is not None:
            with calls.unobserved(), torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._is_due = not self._measure(TapedStep(tape, self.stage))
            self._wait = _STEPS_BETWEEN
        elif self._is_due and self._wait <= 0 and self._tapes < _MOST_TAPES:
            self._tapes += 1
            self._tape, self._sizes = Tape(self.stage), {}
            calls.set_taper(self._tape_call)

    def _stop(self) -> Tape | None:
        tape, self._tape = self._tape, None
        if tape is not None:
            calls.set_taper(None)
            tape.close()
        return tape

    def _tape_call(self, proceed: Any, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        tape, stage, op = self._tape, self.stage, None
        is_on = tape and tape.length < _MOST_OPERATIONS and name not in UNTAPED
        is_on = is_on and not self._is_updating
        if tape and is_on and stage.is_programs_turn and not stage.is_in_backward:
            with stage.measuring(self):
                op = tape.before(name, function, args, kwargs)
        if self.name in stage.faults:
            self._tape = None
        result = proceed(name, function, args, kwargs)
        if tape and op:
            with stage.measuring(self):
                tape.after(op, args, kwargs, result)
        return result

    def _measure(self, step: TapedStep) -> bool:
        """Whether a change of the input could be followed to a prediction."""
        if not any(value.op for value in step.values):
            return False
        self._note("losses", True, "square", square_in(step))
        tasks = tasks_of(step)
        rows = {task.source: task.shift.input_axes[0] for task in tasks if task.shift.distance}
        shuffled = {size for size, is_shuffled in self._sizes.items() if is_shuffled}
        axes = {source: axis for source, axis in rows.items() if axis < len(source.shape)}
        mixing, leaking = (
            Mixing(step, SampleLayout(set(self._sizes), shuffled, axes)),
            Leaking(step),
        )
        with contextlib.suppress(Unrepeatable):
            # Skipped for a single sequence, which has no samples to mix.
            fault = mixing.fault() if len(axes) == len(rows) else None
            self._note("samples", mixing.is_decided, "mix", fault)
            self._found.update({"reached_samples": True} if mixing.has_reached else {})
        self._note("samples", False, "mix", misorder_in(step))
        self._found.update({"has_future": True} if any(t.shift.distance for t in tasks) else {})
        with contextlib.suppress(Unrepeatable):
            fault = leaking.fault(tasks)
            self._note("future", leaking.has_measured, "leak", fault)
        return mixing.has_reached or leaking.has_measured

    def _note(self, subject: str, has_measured: bool, name: str, fault: Any) -> None:
        if has_measured:
            self._found[f"checked_{subject}"] = True
        if fault:
            self._found.setdefault(name, fault)

    def reading(self) -> dict[str, Any] | None:
        return self._found or None


def _tensors(output: Any) -> list[Any]:
    if isinstance(output, torch.Tensor):
        return [output]
    if isinstance(output, Mapping):
        output = list(output.values())
    parts = output if isinstance(output, (list, tuple)) else ()
    return [tensor for part in parts for tensor in _tensors(part)]

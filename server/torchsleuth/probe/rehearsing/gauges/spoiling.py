"""Finds gradients that stay NaN or infinite while a scaler or a guard keeps the loss finite."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...recording import health
from ..cycle.hearing import around, heard, scaler_class
from ..cycle.marks import SPOILED, mark, spread
from ..cycle.watched import weights_of
from ..gauge import Gauge, ModuleCall
from ..stage import Stage

_WATCHED = 6
# The bad pass that is traced. By then a scaler has usually lowered its scale enough.
_TRACED_PASS = 10
_NOTE = "torchsleuth"


class Spoiling(Gauge):
    name = "spoiling"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._passes = self._in_a_row = 0
        self._scale = 1.0
        self._is_tracing = False
        self._facts: dict[str, Any] = {}

    def install(self, torch: Any) -> None:
        from ...interception import calls, tensors

        self._calls, self._tensors_in = calls, tensors.tensors_in
        around(self, scaler_class(torch), "update", after=self._on_new_scale)

    def _on_new_scale(self, args: Any, kwargs: Any) -> None:
        self._scale = float(args[0].get_scale())

    def before_call(self, call: ModuleCall) -> None:
        is_wanted = self._in_a_row in (_TRACED_PASS, 2 * _TRACED_PASS)
        if is_wanted != self._is_tracing and call.parent is None and not self.stage.is_in_backward:
            self._is_tracing = is_wanted
            self._calls.set_listening(self._hear, is_wanted)

    def _hear(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        if not self.stage.is_in_backward:
            heard(self, self._note_place, result)

    def _note_place(self, result: Any) -> None:
        for tensor in self._tensors_in([result]):
            if tensor.grad_fn is not None:
                tensor.grad_fn.metadata.setdefault(_NOTE, self.stage.cast.stack())

    def before_backward(self, losses: list[Any]) -> None:
        if not self._is_tracing:
            return
        self._facts.pop("origin", None)
        for node in health.graph(losses):
            stack = node.metadata.get(_NOTE, [])
            # A call's inner autograd nodes inherit its line.
            for inner in filter(None, (inner for inner, _ in node.next_functions)):
                inner.metadata.setdefault(_NOTE, stack)
            if not hasattr(type(node), "variable"):
                node.register_hook(partial(self._on_node, type(node).__name__, stack))

    def _on_node(self, name: str, stack: Any, made: Any, given: Any) -> None:
        with self.stage.measuring(self):
            if "origin" not in self._facts and _is_spoiled(made) and not _is_spoiled(given):
                self._facts.update(origin=stack, node=name)

    def after_backward(self, losses: list[Any]) -> None:
        held = [spread(weights_of(each), _WATCHED) for each in self.stage.cast.optimizers[-4:]]
        self._passes += 1
        if _is_spoiled(weight.grad for weights in held for weight in weights):
            self._in_a_row += 1
            self._facts["backward"] = self.stage.cast.stack()
        else:
            self._in_a_row = 0
        self.wants_steps = self._in_a_row > 0

    def reading(self) -> dict[str, Any] | None:
        if not self._passes:
            return None
        counts = {"passes": self._passes, "in_a_row": self._in_a_row}
        return {**self._facts, **counts, "scale": min(self._scale, 1e30)}


def _is_spoiled(tensors: Any) -> bool:
    return any(mark(tensor) == SPOILED for tensor in tensors)

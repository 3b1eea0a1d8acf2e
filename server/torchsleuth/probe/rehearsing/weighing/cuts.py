"""Follows some weights' values through a forward pass, also past where their gradient stops.

A weight whose value reaches a loss, while no gradient comes back, has been cut off. One whose
value goes nowhere, such as that of a head which is only logged, has not.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...interception.names import writes_in_place
from ...interception.tensors import ObjectNotes, StorageNotes, storage_of, tensors_in
from ...project import callers
from ..stage import Stage

# These have a gradient, but it is zero everywhere.
_FLAT = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn"}
_TO_PYTHON = {"item", "tolist", "numpy", "__array__", "__float__"}
_FROM_PYTHON = {"tensor", "as_tensor", "asarray", "from_numpy", "new_tensor"}
_TAKE_NO_VALUES = ("_like", "new_zeros", "new_ones", "new_full", "new_empty", "new_tensor", "grad")
_TAKE_THE_FIRST = {"to", "type_as", "view_as", "reshape_as", "expand_as"}
# The targets of these losses are ignored, as they are detached on purpose.
_LOSSES = {
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div", "cross_entropy"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
}
_ARITHMETIC = {"add", "add_", "sub", "sub_", "mul", "mul_", "div", "div_"}
_MOST_CUTS = 4096
_MOST_ESCAPES = 64


class Note(NamedTuple):
    """Bit sets: the weights that a gradient would reach from a tensor, and the cuts before it."""

    live: int
    cuts: int
    has_graph: bool


class Cut(NamedTuple):
    weights: int
    facts: dict[str, Any]


class Escape(NamedTuple):
    """A value that has left torch, as a number, a list or an array."""

    cuts: int
    number: float | None
    place: Any


class CutTracer:
    """`weights` has the `id` of each one to follow. It holds no tensor."""

    def __init__(self, stage: Stage, weights: list[int]) -> None:
        self._stage, self._weights = stage, weights
        self._torch: Any = sys.modules["torch"]
        self._sources = {key: Note(1 << bit, 0, False) for bit, key in enumerate(weights)}
        self._notes: ObjectNotes[Note] = ObjectNotes()
        self._shared: StorageNotes[Note] = StorageNotes()
        self._cuts: list[Cut] = []
        self._in_functions = 0
        self._escapes: list[Escape] = []

    def hear(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        outputs = tensors_in(args[:1] if name in ("setitem", ".data=") else [result])
        if not outputs and name not in _TO_PYTHON:
            return
        has_target = name in _LOSSES and args and getattr(args[0], "requires_grad", False)
        given = args[:1] if has_target or name in _TAKE_THE_FIRST else (*args, *kwargs.values())
        if name.endswith(_TAKE_NO_VALUES):
            given = given[1:] if name == "new_tensor" else ()
        inputs, live, cuts = tensors_in(given), 0, 0
        for tensor in inputs:
            note = self._note(tensor)
            live, cuts = live | note.live, cuts | note.cuts
        if self._escapes:
            cuts |= self._returning(name, given, inputs)
        if not (live or cuts):
            return
        if not outputs:
            number = result if type(result) is float else None
            cuts |= self._cut(live, name, "value")
            self._escapes.append(Escape(cuts, number, self._stage.cast.stack()[-1:]))
            del self._escapes[:-_MOST_ESCAPES]
        for output in outputs:
            kind = self._kind_of_cut(name, output, inputs) if live else None
            note = Note(0 if kind else live, cuts, output.grad_fn is not None)
            self._keep(output, note._replace(cuts=cuts | self._cut(live, name, kind)), name)

    def _kind_of_cut(self, name: str, output: Any, inputs: list[Any]) -> str | None:
        if not (output.is_floating_point() or output.is_complex()):
            return "discrete"
        if not output.requires_grad:
            return "value" if self._torch.is_grad_enabled() else "switched-off"
        if output.grad_fn is None and name in (*_FROM_PYTHON, "Parameter"):
            return "value"
        return "flat" if name.rstrip("_") in _FLAT else None

    def _keep(self, tensor: Any, note: Note, name: str) -> None:
        self._notes.set(tensor, note)
        if note.cuts:
            # `Variable(x)` and the like make a tensor on the same memory, with no intercepted call.
            self._shared.set(storage_of(tensor), Note(0, note.cuts, True))
        base = tensor._base if writes_in_place(name) else None
        if base is not None:
            live, cuts, _ = self._note(base)
            self._notes.set(base, Note(live | note.live, cuts | note.cuts, note.has_graph))

    def _note(self, tensor: Any) -> Note:
        note = self._sources.get(id(tensor)) or self._notes.get(tensor)
        if note is None:
            return (self._cuts and self._shared.get(storage_of(tensor))) or Note(0, 0, True)
        joined = note.cuts & self._in_functions
        if not joined or note.has_graph or tensor.grad_fn is None:
            return note
        # An `autograd.Function` runs without gradients and then reattaches its result: no cut.
        live = note.live
        for index in _bits(joined):
            live |= self._cuts[index].weights
        note = Note(live, note.cuts & ~joined, True)
        self._notes.set(tensor, note)
        return note

    def _returning(self, name: str, given: Any, inputs: list[Any]) -> int:
        """Returns the cuts behind Python values that may be re-entering torch in this call."""
        is_made = name in _FROM_PYTHON and not inputs and not _is_written(next(iter(given), None))
        numbers = [value for value in given if type(value) is float] if name in _ARITHMETIC else []
        here, cuts = self._stage.cast.stack()[-1:] if numbers else None, 0
        for escape in self._escapes:
            is_same = any(_is_scaled(escape.number, number) for number in numbers)
            if is_made or is_same or escape.place == here:
                cuts |= escape.cuts
        return cuts

    def _cut(self, weights: int, operation: str, kind: str | None) -> int:
        if not kind or not weights or len(self._cuts) >= _MOST_CUTS:
            return 0
        bit, relative = 1 << len(self._cuts), self._stage.project.relative
        codes = [frame.f_code for frame in callers(sys._getframe())]
        own = [index for index, code in enumerate(codes) if relative(code.co_filename)]
        files = [code.co_filename.replace("\\", "/") for code in codes]
        if kind == "switched-off" and any(f.endswith("utils/checkpoint.py") for f in files):
            kind = "checkpoint"
        if kind == "checkpoint" or any(f.endswith("autograd/function.py") for f in files):
            self._in_functions |= bit
        below = [code.co_name for code in codes[own[-1] + 1 :]] if own else []
        facts: dict[str, Any] = {
            "kind": kind,
            "operation": operation.strip("._"),
            "through": below[:1],
        }
        facts.update(stack=self._stage.cast.stack(), is_in_layer="_call_impl" in below)
        self._cuts.append(Cut(weights, facts))
        return bit

    def reaching(self, losses: list[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each weight's `id` with each cut between it and these losses, the earliest first."""
        cuts = 0
        for loss in tensors_in(losses):
            cuts |= self._note(loss).cuts
        for index in _bits(cuts):
            cut = self._cuts[index]
            yield from ((self._weights[bit], cut.facts) for bit in _bits(cut.weights))

    def end_step(self) -> None:
        """Forgets escaped values, so that a logged loss is not linked to the next batch."""
        self._escapes = []


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _is_written(value: Any) -> bool:
    """Whether it looks like a literal: a number with few digits, or a list of those."""
    if type(value) in (list, tuple):
        return len(value) <= _MOST_ESCAPES and all(map(_is_written, value))
    return type(value) in (int, float) and float(f"{value:.4g}") == value


def _is_scaled(escaped: float | None, number: float) -> bool:
    """Whether `number` is `escaped` multiplied or divided by a factor with few digits."""
    if not escaped or not number or _is_written(escaped):
        return False
    ratios = (number / escaped, escaped / number)
    return any(abs(float(f"{ratio:.3g}") / ratio - 1) < 1e-12 for ratio in ratios if ratio)

"""The handler that sees every torch call while the inspector is on."""

from __future__ import annotations

import traceback
from hashlib import sha256
from typing import Any, Callable, NamedTuple

import torch

from ..interception import Patches, calls
from ..interception.names import writes_in_place
from ..interception.tensors import storage_of, tensors_in
from . import parameters, pausing, ranges
from .backward import STEP_KEY, BackwardPasses
from .history import History, version_of
from .layers import Layers
from .sites import Place, Sites
from .steps import Fault, Step
from .successes import Successes
from .syntax import Sources

FAILED_CALL = "_torchsleuth_call"

_TENSOR_ATTRIBUTES = {".data", ".T", ".mT", ".real"}
_QUESTIONS = {
    *("size", "dim", "numel", "len", "stride", "is_contiguous", "is_floating_point", "hash"),
    *("is_complex", "element_size", "data_ptr", "untyped_storage", "storage", "_parse_to"),
    *("_set_grad_enabled", "_has_compatible_shallow_copy_type", "device", "repr", "format"),
    *("_record_function_enter_new", "_record_function_exit", "register_hook", "reduce_ex"),
}
_READING = {"item", "__float__", "isnan", "isfinite", "isinf", "tolist"}
_PLAIN = (bool, int, float, str, torch.dtype, torch.device)
_ERA_LENGTH = 50_000
_MOST_HASHED = 1 << 16

Listener = Callable[["OperationCall", bool], None]


class OperationCall(NamedTuple):
    """An operation with its arguments. A failed one is stored on its exception."""

    name: str
    function: Any
    args: Any
    kwargs: Any
    place: Place

    def __reduce__(self) -> Any:
        return (tuple, ())  # An exception may be pickled, and must not take the operands along.

    def arguments(self) -> list[tuple[str, Any]]:
        return list(parameters.bind(self.name, self.function, self.args, self.kwargs))

    def fingerprint(self) -> str:
        """Hashes the inputs' shapes and integer values. Weights and floats may differ by run."""
        shapes, integers = sha256(), sha256()
        for _, value in parameters.flatten(iter(self.arguments())):
            if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
                shapes.update(str(list(value.shape)).encode())
                if not value.is_floating_point() and value.layout == torch.strided:
                    integers.update(str(value.flatten()[:_MOST_HASHED].tolist()).encode())
            elif type(value) is int:
                integers.update(str(value).encode())
        return f"{shapes.hexdigest()[:12]}-{integers.hexdigest()[:12]}"


class OperationTracker:
    """`listeners` are told of each operation and whether it completed.

    `first_bad_loss` is the first call of `backward` on a NaN or infinity, and `last_bad_value` the
    fault behind the latest such tensor that the program read. `troubles` lists the inspector's own
    errors.
    """

    def __init__(self, sites: Sites, sources: Sources, listeners: list[Listener]) -> None:
        self.layers = Layers(sites, sources)
        self.history = History(self.layers)
        self.backward = BackwardPasses(self.history, sites, sources)
        self.first_bad_loss: tuple[Place, Step] | None = None
        self.last_bad_value: Fault | None = None
        self.successes = Successes()
        self.troubles: set[str] = set()
        self.checks_cpu_operands = False
        self.is_on = False
        self._sites = sites
        self._listeners = listeners
        self._patches = Patches()
        self._count = 0

    def switch(self, on: bool) -> None:
        if on == self.is_on:
            return
        self.is_on = on
        if on:
            calls.set_inspector(self._handle)
            self._patches.wrap(torch, "from_numpy", self._from_numpy)
        else:
            self._patches.undo()
            calls.set_inspector(None)

    def _from_numpy(self, original: Any, array: Any) -> Any:
        # Function modes do not see `from_numpy`, so it is wrapped by hand.
        with calls.unobserved():
            return self._handle("from_numpy", original, (array,), {})

    def guarded(self, action: Callable[..., Any], *args: Any) -> Any:
        """Runs `action` and only notes any error, which must not affect the program."""
        try:
            return action(*args)
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1].name
            self.troubles.add(f"The inspector skipped something in `{where}`: {error!r}"[:200])
            return None

    def _handle(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        is_question = name in _QUESTIONS or (name[:1] == "." and name not in _TENSOR_ATTRIBUTES)
        if is_question or pausing.local.paused or torch._C._get_tracing_state():
            return calls.proceed(name, function, args, kwargs)
        call = OperationCall(name, function, args, kwargs, self._sites.here(with_sizes=True))
        operands = tensors_in(args) + tensors_in(kwargs.values())
        if call.place.in_optimizer:
            result = self._run(call, operands)
            self.guarded(self._note_update, call)
        elif name in ("backward", "grad"):
            result = self._run_backward(call)
        else:
            before = self.guarded(self._look_at, operands, call.place)
            result = self._run(call, operands)
            if before is not None:
                self.guarded(self._record, call, operands, before, result)
        return result

    def _run(self, call: OperationCall, operands: list[Any]) -> Any:
        try:
            if call.name in ranges.LIMITS and self._needs_checking(operands):
                limit = ranges.broken_limit(call.name, dict(call.arguments()))
                if limit is not None:
                    raise limit.exception()
            result = calls.proceed(call.name, call.function, call.args, call.kwargs)
        except Exception as error:
            vars(error).setdefault(FAILED_CALL, call)
            for listener in self._listeners:
                self.guarded(listener, call, False)
            raise
        for listener in self._listeners:
            self.guarded(listener, call, True)
        return result

    def _needs_checking(self, operands: list[Any]) -> bool:
        """Not on the CPU, which raises by itself, nor on mixed devices, which fail earlier."""
        kinds = [tensor.device.type for tensor in operands]
        if kinds and kinds[0] == "cpu":
            return self.checks_cpu_operands and len(set(kinds)) == 1
        return bool(kinds) and kinds[0] != "meta"

    def _run_backward(self, call: OperationCall) -> Any:
        roots = tensors_in(call.args[:1])
        hooks = self.guarded(self._before_backward, roots, call.place) or ()
        try:
            result = self._run(call, roots)
        finally:
            for hook in hooks:
                hook.remove()
        self.guarded(self._after_backward, call, roots, result)
        return result

    def _before_backward(self, roots: list[Any], place: Place) -> list[Any]:
        for root in roots:
            step = self.history.step_of(root, place)
            if not step.is_finite and self.first_bad_loss is None:
                self.first_bad_loss = (place, step)
        return self.backward.prepare(roots)

    def _after_backward(self, call: OperationCall, roots: list[Any], gradients: Any) -> None:
        parents = tuple(self.history.step_of(root, call.place) for root in roots)
        for gradient in tensors_in([gradients]):
            step = self.history.outline(gradient, call.name, call.place, parents=parents)
            step.is_leaf = gradient.is_leaf
            self.history.record(gradient, step, [])
            step.fault = step.fault and (self.backward.current_fault or step.fault)
        options = dict(call.arguments())
        frees = not (options.get("retain_graph") or options.get("create_graph"))
        root = self.history.steps.get(roots[0]) if roots else None
        self.backward.finish(call.place.stack[0] if call.place.stack else None, root, frees)
        self._count = 0

    def _note_update(self, call: OperationCall) -> None:
        if writes_in_place(call.name):
            for weight in tensors_in(call.args[:1]):
                if weight.requires_grad:
                    step = self.history.outline(weight, call.name, call.place)
                    self.history.note_write(weight, step)
                    self.history.check_update(weight, step)

    def _look_at(self, operands: list[Any], place: Place) -> list[tuple[Step, int]]:
        return [(self.history.step_of(tensor, place), version_of(tensor)) for tensor in operands]

    def _record(
        self, call: OperationCall, operands: list[Any], before: list[tuple[Step, int]], result: Any
    ) -> None:
        name, history = call.name, self.history
        parents = tuple(step for step, _ in before)
        if name in _READING and parents and parents[0].fault and parents[0].fault.step:
            self.last_bad_value = parents[0].fault
        in_place = bool(operands) and version_of(operands[0]) != before[0][1]
        made = [operands[0]] if in_place and result is None else tensors_in([result])
        details = {
            "parents": parents,
            "arguments": tuple(filter(_is_plain, call.arguments())) if made else (),
            "layer": self.layers.of(call.place.module),
            "grad_enabled": torch.is_grad_enabled(),
        }
        for tensor in made:
            is_operand = any(tensor is operand for operand in operands)
            if is_operand and not in_place and not writes_in_place(name):
                continue
            step = history.outline(tensor, name, call.place, **details)
            self.successes.note(step)
            if in_place:
                history.note_write(tensor, step.altered(parents=parents[1:]))
            if not isinstance(tensor, torch.nn.Parameter):
                history.record(tensor, step, operands)
            if step.grad_enabled and step.requires_grad and tensor.grad_fn is not None:
                self._join_graph(tensor, step, operands, before)
        self._count += 1
        if self._count > _ERA_LENGTH:
            history.era, self._count = history.era + 1, 0

    def _join_graph(
        self, tensor: Any, step: Step, operands: list[Any], before: list[tuple[Step, int]]
    ) -> None:
        step.is_leaf = False
        tensor.grad_fn.metadata.setdefault(STEP_KEY, step)
        held: list[tuple[int, int, Step | None]] = [(_address(tensor), step.version, None)]
        for operand, parent, (_, version) in zip(operands, step.parents, before):
            held.append((_address(operand), version, parent))
            if parent.era != step.era and not parent.is_leaf and step.kept is None:
                step.kept = self.backward.keeper_of(operand, step.stack)
        step.held = tuple(held)


def _address(tensor: Any) -> int:
    storage = storage_of(tensor)
    return 0 if storage is None else int(storage._cdata)


def _is_plain(argument: tuple[str, Any]) -> bool:
    value = argument[1]
    if isinstance(value, (tuple, list)):
        return 0 < len(value) <= 8 and all(isinstance(item, _PLAIN) for item in value)
    return isinstance(value, _PLAIN)

"""The torch operations of one step, as a graph that can be run again.

Weights and data are kept, but tensors computed from weights are not. Each value refers only to
earlier ones, so whatever never reaches a loss is freed with its tensor.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable

import torch

from ...interception.names import writes_in_place
from ...interception.tensors import ObjectNotes, storage_of, tensors_in
from ..stage import Stage

RESHAPES = {"view", "reshape", "view_as", "reshape_as", "flatten", "unflatten"}
TRANSPOSITIONS = {"permute", "transpose", "t", ".T", ".mT", "movedim", "swapaxes"}
COPIES = {"to", "cuda", "cpu", "float", "long", "type", "type_as", "contiguous", "clone", "detach"}
MOVES = {*RESHAPES, *TRANSPOSITIONS, *COPIES, "squeeze", "unsqueeze"}

# The results of these take their elements from the first operand only.
_OF_THE_FIRST = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
_PLACING = {"to", "cuda", "cpu", "type"}
_CONSTANTS = {"arange", "linspace", "ones", "zeros", "full", "empty", "eye"}
UNTAPED = {
    *("backward", "grad", ".grad", ".grad=", "requires_grad_", "pin_memory", "._base"),
    *("size", "dim", "numel", "len", "item", ".shape", ".dtype", ".device", ".requires_grad"),
}
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_MOST_HISTORY = 1 << 22
_LONGEST_LIST = 4096


class TapedValue:
    """One tensor at one time. `held` has its elements, unless it takes weights to compute them.

    `is_learned` says that it depends on weights, and `is_data` that it depends on the batch.
    """

    __slots__ = (
        *("op", "index", "shape", "version", "held", "history", "attribute"),
        *("is_learned", "is_data", "is_float", "needs_grad"),
    )

    def __init__(self, tensor: Any, op: Op | None = None, index: int = 0) -> None:
        self.op, self.index = op, index
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.version = _version(tensor)
        self.is_float: bool = tensor.is_floating_point() or tensor.is_complex()
        self.needs_grad: bool = tensor.requires_grad
        self.held: Any = None
        self.is_learned = self.is_data = False
        # `history` counts the elements kept to recompute it. `attribute` is its name in a module.
        self.history = 0
        self.attribute = ""

    @property
    def is_activation(self) -> bool:
        return self.is_learned and self.is_data

    @property
    def is_weight(self) -> bool:
        return self.is_learned and self.op is None


class Op:
    """Its arguments hold `TapedValue`s for tensors. `frames` are the user's, outermost first."""

    __slots__ = (
        *("name", "function", "args", "kwargs", "operands", "written", "order"),
        *("frames", "module"),
    )

    def __init__(self, name: str, function: Any, order: int, module: Any) -> None:
        self.name, self.function, self.order, self.module = name, function, order, module
        self.args: Any = ()
        self.kwargs: dict[str, Any] = {}
        self.operands: list[TapedValue] = []
        self.written: list[TapedValue] = []
        self.frames: list[tuple[Any, int, int]] = []

    def argument(self, position: int, name: str) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)


class Tape:
    """`outputs` are what whole models returned, and `losses` what was differentiated."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._values: ObjectNotes[TapedValue] = ObjectNotes()
        self._attributes = {
            id(member): name
            for module in stage.cast.modules
            for name, member in (*vars(module).items(), *vars(module).get("_buffers", {}).items())
            if isinstance(member, torch.Tensor)
        }
        self.length = 0
        self.outputs: set[tuple[int, int]] = set()
        self.losses: list[TapedValue] = []

    def known(self, tensor: Any) -> TapedValue | None:
        """Returns the tensor's value, or None if unknown or since written through another view."""
        value = self._values.get(tensor)
        return value if value and value.version == _version(tensor) else None

    def close(self) -> None:
        """Frees the tensors now. The notes form cycles, which would wait for the collector."""
        self._values.clear()

    def add_outputs(self, tensors: Iterable[Any]) -> None:
        values = (self.known(tensor) for tensor in tensors)
        self.outputs.update((v.op.order, v.index) for v in values if v and v.op and v.shape)

    def is_output(self, value: TapedValue) -> bool:
        return value.op is not None and (value.op.order, value.index) in self.outputs

    def before(self, name: str, function: Any, args: Any, kwargs: Any) -> Op | None:
        tensors = tensors_in(args) + tensors_in(kwargs.values())
        if _is_foreign(function) or not all(map(_is_plain, tensors)):
            return None
        call = self._stage.call
        self.length += 1
        op = Op(name, function, self.length, call and call.module)
        values = {id(tensor): self.known(tensor) or self._enter(tensor) for tensor in tensors}
        op.operands = [values[id(tensor)] for tensor in tensors]
        op.args = mapped(args, torch.Tensor, lambda tensor: values[id(tensor)])
        op.kwargs = {
            key: mapped(given, torch.Tensor, lambda tensor: values[id(tensor)])
            for key, given in kwargs.items()
            if key != "generator"
        }
        return op

    def after(self, op: Op, args: Any, kwargs: Any, result: Any) -> None:
        tensors = tensors_in(args) + tensors_in(kwargs.values())
        op.written = [v for v, t in zip(op.operands, tensors) if v.version != _version(t)]
        if writes_in_place(op.name):
            op.written += op.operands[:1]
        made = results_of(op, args, result)
        is_update = op.name.startswith(("_foreach_", "_fused_"))
        if not made or is_update or kwargs.get("out") is not None:
            return
        # A rerun has no simulated devices, so the real device is recorded.
        if op.name in _PLACING:
            op.function, op.args = _placed, (op.operands[0], made[0].device, made[0].dtype)
            op.kwargs = {}
        elif op.kwargs.get("device") is not None:
            op.kwargs["device"] = made[0].device
        op.frames = [(f.f_code, f.f_lasti, f.f_lineno) for f in self._stage.cast.frames()]
        for value in op.written:
            if value.op and value.op.name == ".data":
                value.op.operands[0].version = -1
        for index, tensor in enumerate(made):
            is_untouched = not op.written and any(tensor is given for given in tensors)
            if _is_plain(tensor) and not is_untouched:
                self._values.set(tensor, _result(tensor, op, index))

    def _enter(self, tensor: Any) -> TapedValue:
        value = TapedValue(tensor)
        value.held = tensor.detach()
        value.attribute = self._attributes.get(id(tensor), "")
        value.is_learned = isinstance(tensor, torch.nn.Parameter)
        # Asking a view for its `grad_fn` may rebuild it, which can deadlock under a mode.
        is_computed = tensor.requires_grad and (tensor._base is not None or tensor.grad_fn)
        value.is_data = not (value.is_learned or value.attribute or is_computed)
        self._values.set(tensor, value)
        return value


def _result(tensor: Any, op: Op, index: int) -> TapedValue:
    value, name = TapedValue(tensor, op, index), op.name
    sources = op.operands[:1] if name in _OF_THE_FIRST else op.operands
    if name.endswith("_like") or name.startswith("new_"):
        sources = []
    value.is_data = any(source.is_data for source in sources) or (
        not sources and _CONSTANTS.isdisjoint(name.split("_"))
    )
    is_learned = any(source.is_learned for source in sources)
    if is_learned and value.is_float:
        value.is_learned = True
        return value
    # A model's discrete choice, such as an expert, is kept like data, so reruns reuse it.
    value.held = tensor.detach()
    value.history = tensor.numel() + max((source.history for source in sources), default=0)
    if is_learned or value.history > _MOST_HISTORY + tensor.numel():
        value.op, value.history = None, tensor.numel()
    return value


def _placed(tensor: Any, device: Any, dtype: Any) -> Any:
    return tensor.to(device, dtype)


def results_of(op: Op, args: Any, result: Any) -> list[Any]:
    return [args[0]] if op.name == "setitem" else tensors_in([result])


def mapped(given: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to each of that kind, also in lists and tuples."""
    if isinstance(given, kind):
        return change(given)
    if type(given) in (list, tuple) and len(given) <= _LONGEST_LIST:
        return type(given)([mapped(item, kind, change) for item in given])
    return given


def lineage(
    ends: Iterable[TapedValue], through: Callable[[TapedValue], bool] | None = None
) -> list[TapedValue]:
    """The values and all that they were computed from, earliest first."""
    found: dict[TapedValue, None] = {}
    pending = list(ends)
    while pending:
        value = pending.pop()
        if value not in found:
            found[value] = None
            if value.op and (through is None or through(value)):
                pending += value.op.operands
    return sorted(found, key=lambda value: value.op.order if value.op else 0)


def _version(tensor: Any) -> int:
    try:
        return int(tensor._version)
    except RuntimeError:  # Tensors made in inference mode have no version counter.
        return 0


def _is_plain(tensor: Any) -> bool:
    if type(tensor) not in _PLAIN or getattr(tensor, "is_nested", False):
        return False
    functorch = getattr(torch._C, "_functorch", None)
    is_wrapped = functorch and functorch.is_functorch_wrapped_tensor(tensor)
    return not is_wrapped and tensor.device.type != "meta"


def is_readable(tensor: Any) -> bool:
    """False if its memory is freed, as FSDP does with weights that it has finished with."""
    storage = storage_of(tensor)
    return storage is not None and (storage.size() > 0 or not tensor.numel())


def _is_foreign(function: Any) -> bool:
    """Whether it is a collective or another library's kernel, which is unsafe to run again."""
    module = getattr(function, "__module__", None) or "torch"
    return module.partition(".")[0] != "torch" or module.startswith(
        ("torch._ops", "torch.distributed")
    )

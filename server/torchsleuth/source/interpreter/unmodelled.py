"""Calls that cannot be followed. They are recorded, and what they may change is forgotten."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import forgetting, misuses
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.heap import is_iterator
from torchsleuth.source.names import DATASET, INSTALLED
from torchsleuth.source.outline import MUTATORS
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    TRUE,
    Instance,
    Mutable,
    Origin,
    Tensor,
    Unknown,
    Value,
)

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

# In `Unknown.views`: an unknown library made it from a tensor, so it may be about the tensor's
# shape.
ABOUT_TENSOR = "<about a tensor>"
# Methods that, judging by their names, do not change their arguments.
_READERS = frozenset(
    [
        "info",
        "debug",
        "warning",
        "warn",
        "error",
        "exception",
        "critical",
        "log",
        "write",
        "format",
        "print",
        "dump",
        "dumps",
        "join",
        "add_scalar",
        "add_scalars",
        "add_text",
        "add_image",
        "add_histogram",
        "add_graph",
        "add_hparams",
        "log_dict",
        "log_metrics",
        "log_params",
        "log_hyperparams",
        "set_postfix",
        "set_description",
        "watch",
        "get",
        "append",
        "extend",
        "add",
        "update",
        "put",
        "push",
        "index",
        "count",
        "encode",
        "decode",
        "convert_tokens_to_ids",
        "convert_ids_to_tokens",
        "tokenize",
        "startswith",
        "endswith",
        "isin",
        "plot",
        "save_hyperparameters",
        "forward",
    ]
)
_TRACKED_LIBRARIES = ("torch.", "numpy.", "Tensor.", "ndarray.", "transformers.", "safetensors.")
_READING_LIBRARIES = (
    *("builtins.", "logging.", "json.", "pprint.", "pickle.", "yaml.", "wandb.", "os."),
    *("torch.nn.init.", "torch.nn.utils.clip", "torch.save", "torch.onnx.", "torch.jit."),
)
_CALL_LATER = ("threading.", "_thread.", "asyncio.", "weakref.finalize")
_CHANGE_FIRST_ARGUMENT = (
    *("heapq.", "bisect.insort", "torch.distributed.", "numpy.put", "numpy.place"),
    *("numpy.copyto", "numpy.fill_diagonal", "numpy.nan_to_num"),
    *(f"ndarray.{name}" for name in ("put", "itemset", "setfield", "byteswap", "view")),
)


def call_unknown(machine: Machine, receiver: Operand, name: str, arguments: Arguments) -> Value:
    """A call of an unknown, or of the method `name` that its owner is not known to have."""
    owner, result = receiver.value, Unknown()
    layer = owner if type(owner) is Instance else None
    if type(owner) is not Unknown:
        misuses.check_absent(machine, receiver, name, arguments.span)
    operands = {"self": receiver, **arguments.named()}
    machine.record(f"?.{name}" if name else "?", arguments.span, operands, result, layer)
    if name in MUTATORS:
        forgetting.forget_rows(machine, receiver)
    if name == "start" and layer is not None:  # As a thread does.
        forgetting.hand_over_method(machine, layer, "run")
    is_foreign_pass = name == "forward" and layer is not None and INSTALLED in layer.kinds
    if name in _READERS and type(owner) is not Mutable and not is_foreign_pass:
        for value in arguments.values:
            if type(value) in forgetting.CALLBACKS or is_iterator(value):
                forgetting.forget(machine, value)
        return result
    forgetting.forget_arguments(machine, arguments.values)
    if type(owner) is Mutable:
        forgetting.forget(machine, owner)
    return result


def call_library(machine: Machine, name: str, arguments: Arguments) -> Value:
    """Handles a library call that has no model.

    Its arguments are assumed unchanged, except for those that it can call and the known exceptions.
    """
    values = arguments.values
    result = Unknown(origins=(Origin(arguments.span, "operation", name),))
    if name.startswith(_TRACKED_LIBRARIES) or any(type(v) in (Tensor, Instance) for v in values):
        machine.record(name, arguments.span, arguments.named(), result)
    if not name.startswith(_TRACKED_LIBRARIES) and any(type(v) is Tensor for v in values):
        result.views[ABOUT_TENSOR] = TRUE
    in_place = name.endswith("_") and not name.endswith("__")
    if values and (in_place or name.startswith(_CHANGE_FIRST_ARGUMENT) or name.endswith(".at")):
        forgetting.forget(machine, values[0])
        return values[0] if in_place and name.startswith("Tensor.") else result
    if "out" in arguments.keywords:
        forgetting.forget(machine, arguments.keywords["out"].value)
    for value in filter(is_iterator, values):
        forgetting.forget(machine, value)
    if not name.startswith(_READING_LIBRARIES):
        _hand_over(machine, name, arguments)
    return result


def _hand_over(machine: Machine, name: str, arguments: Arguments) -> None:
    """Forgets what the library's callbacks may change, and the arguments kept for them."""
    values = arguments.values
    for value in values:
        if type(value) in forgetting.CALLBACKS or (type(value) is Instance and _may_change(value)):
            forgetting.forget(machine, value)
    if name.startswith(_CALL_LATER):
        for value in values:
            forgetting.share_parts(machine, value)
            forgetting.share(machine, value)
    elif any(type(value) in forgetting.CALLBACKS for value in values):
        for key in ("args", "kwargs"):
            if key in arguments.keywords:
                forgetting.share_parts(machine, arguments.keywords[key].value)


def _may_change(instance: Instance) -> bool:
    """Whether a library could change the object by calling its methods.

    Settings and datasets are assumed to have no such methods.
    """
    if instance.is_module:
        return True
    return not (instance.cls is None or instance.cls.is_record or DATASET in instance.kinds)

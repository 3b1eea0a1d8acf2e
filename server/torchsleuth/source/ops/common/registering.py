"""Short ways to register a model under the names that torch and NumPy give an operation."""

from __future__ import annotations

import re
from collections.abc import Callable

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.literals import array_like
from torchsleuth.source.values import (
    ANY_GRAD,
    ANY_RANGE,
    ANY_SHAPE,
    NONE,
    Mapping,
    Number,
    Sequence,
    Tensor,
    Unknown,
    Value,
    is_none,
)

TensorModel = Callable[[Call, Tensor], Value]

WRONG_TYPE = "not-a-tensor"
_TAKES_OTHERS = re.compile("Identity|atleast|isin|bucketize|Variable|special|from_numpy|_like")
FUNCTIONAL = "torch.nn.functional."
_IN_PLACE_OPERATORS = frozenset(
    f"operator.i{name}"
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
)


def in_torch(*words: str) -> tuple[str, ...]:
    """The names `torch.word` and `Tensor.word` for each word."""
    return tuple(f"{owner}.{word}" for word in words for owner in ("torch", "Tensor"))


def in_numpy(*words: str) -> tuple[str, ...]:
    return tuple(f"{owner}.{word}" for word in words for owner in ("numpy", "ndarray"))


def with_layers(function: str, *layers: str) -> tuple[str, ...]:
    """A function of `torch.nn.functional`, and the layers whose `forward` it is."""
    return (FUNCTIONAL + function, *(f"torch.nn.{layer}.forward" for layer in layers))


def on_tensor(
    *names: str, signature: str = "", attribute: bool = False
) -> Callable[[TensorModel], TensorModel]:
    """Registers a model whose first operand, `input`, is a tensor. `signature` lists the rest."""

    def register(model: TensorModel) -> TensorModel:
        def run(call: Call) -> Value:
            if call.name.startswith("numpy."):
                tensor = array_like(call, call.value("input"))
            else:
                tensor = call.tensor("input")
            if tensor is None:
                refuse_other(call, "input")
            if tensor is None or forgets_output(call):
                return Unknown()
            return model(call, tensor)

        operation(*names, signature=f"input, {signature}", attribute=attribute)(run)
        return model

    return register


def refuse_other(call: Call, name: str) -> None:
    """Reports an operand that is not a tensor, such as the pair that `max` or `LSTM` returns."""
    given = call.operands[name].value if name in call.operands else None
    is_number = type(given) is Number and given.constant is not None and name == "input"
    if not (is_number or is_none(given) or type(given) in (Sequence, Mapping)):
        return
    if call.name.startswith(("torch.", "Tensor.")) and not _TAKES_OTHERS.search(call.name):
        sort = "a number" if is_number else "None" if is_none(given) else "a container"
        call.conflict(WRONG_TYPE, f"a tensor is needed, not {sort}", name, found=given)


def forgets_output(call: Call) -> bool:
    """Forgets what is known of the call's `out=` tensor. Returns whether there is one."""
    target = call.tensor("out") if "out" in call.operands else None
    if target is not None:
        blank = {"shape": ANY_SHAPE, "values": ANY_RANGE, "activation": None, "grad": ANY_GRAD}
        if target.view is not None:  # A view of another tensor is assumed not to be resized.
            del blank["shape"]
        call.update(target, target.updated(**blank))
    return target is not None


def is_in_place(call: Call) -> bool:
    name = call.name
    if name.startswith("operator."):
        return name in _IN_PLACE_OPERATORS
    return name.endswith("_") or (call.given("inplace") and call.flag("inplace", False) is True)


def plain_layer(name: str, signature: str = "") -> None:
    """Registers the constructor of a layer that only keeps its arguments."""
    operation(f"torch.nn.{name}.__init__", signature=signature)(lambda call: NONE)

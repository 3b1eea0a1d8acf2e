"""Finds settings that a layer refuses, and mix-ups of arrays, tensors and paths."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Number, Sequence, Tensor, Text, Value
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.pytorch.calls import (
    constant,
    faults,
    is_decided,
    is_left_out,
    unprotected,
)
from torchsleuth_rules.support.arguments import remove_argument
from torchsleuth_rules.support.edits import append_call, make_fix, wrap
from torchsleuth_rules.support.wording import code

_WEIGHTED = [f"torch.nn.{name}Loss.__init__" for name in ("CrossEntropy", "BCEWithLogits", "NLL")]
_CONVOLUTIONS = [f"torch.nn.Conv{rank}d.__init__" for rank in (1, 2, 3)]
_OF_TENSORS = [f"ndarray.{name}" for name in ("to", "cuda", "cpu", "numpy", "detach")]
_OF_ARRAYS = {"Tensor.astype": "to", "Tensor.copy": "clone"}


def _decided(facts: Facts, *names: str) -> Iterator[Operation]:
    return filter(is_decided, unprotected(facts, *names))


def _text(call: Operation, name: str, default: str = "") -> str | None:
    return default if is_left_out(call, name) else getattr(call.value(name), "value", None)


def _is_torchs(value: Value | None) -> bool:
    return isinstance(value, Tensor) and value.library == "torch" and not value.presumed


def _settings(facts: Facts) -> Iterator[Fault]:
    for call in _decided(facts, "torch.nn.Dropout.__init__"):
        if (share := constant(call, "p")) is not None and not 0 <= share <= 1:
            message = f"dropout takes a share from 0 to 1, not {share:g}"
            yield from faults(call, message, values=(call.value("p"),))
    for call in _decided(facts, *_CONVOLUTIONS):
        if _text(call, "padding") == "same" and (constant(call, "stride") or 1) > 1:
            yield from faults(call, "a convolution with a stride cannot have `padding='same'`")
    for call in _decided(facts, "torch.nn.Embedding.__init__"):
        rows, padding = constant(call, "num_embeddings"), constant(call, "padding_idx")
        if rows and padding is not None and not -rows <= padding < rows:
            message = f"`padding_idx` is {padding}, but the table has only {rows} rows"
            yield from faults(call, message, values=(call.value("num_embeddings"),))
    for call in _decided(facts, "torch.nn.functional.interpolate"):
        mode = _text(call, "mode", "nearest")
        is_own = call.layer is None and constant(call, "align_corners") is not None
        if is_own and mode in ("nearest", "nearest-exact", "area"):
            removal = remove_argument(call.span, "align_corners")
            fix = make_fix("Remove `align_corners`", removal, assumption=f"`{mode}` is meant")
            message = f"the mode `{mode}` takes no `align_corners`"
            yield from faults(call, message, fix, values=(call.value("mode"),))


def _plain_weights(facts: Facts) -> Iterator[Fault]:
    for call in _decided(facts, *_WEIGHTED):
        for name in ("weight", "pos_weight"):
            value = call.value(name)
            is_array = isinstance(value, Tensor) and value.library == "numpy"
            is_number = isinstance(value, Number) and value.constant is not None
            if is_array or is_number or (isinstance(value, Sequence) and value.complete):
                given = call.operands[name].span
                made = wrap(given, "{torch.tensor}({}).float()")
                fix = make_fix("Make it a tensor", made, assumption="the loss is on the CPU")
                yield from faults(call, f"`{name}` must be a tensor, unlike {code(given)}", fix)


def _confusions(facts: Facts) -> Iterator[Fault]:
    for call in _decided(facts, "torch.from_numpy"):
        if _is_torchs(call.value("input")):
            yield from faults(call, f"{code(call.operands['input'].span)} is a tensor already")
    for call in _decided(facts, *_OF_TENSORS):
        if (array := call.tensor("0")) and array.rank and not array.presumed:
            given, method = call.operands["0"].span, call.name.rpartition(".")[2]
            yield from faults(call, f"{code(given)} is an array, which has no `{method}`")
    for call in _decided(facts, "ndarray.astype", "Tensor.copy"):
        owner = next(iter(call.operands.values()), None)
        if owner and call.spelling in _OF_ARRAYS and _is_torchs(owner.value):
            message = f"{code(owner.span)} is a tensor; its method is `{_OF_ARRAYS[call.spelling]}`"
            yield from faults(call, message)


def _states(facts: Facts) -> Iterator[Fault]:
    for call in _decided(facts, "Module.load_state_dict"):
        given = call.operands.get("state_dict")
        if given and isinstance(given.value, Text):
            fix = make_fix("Load it", wrap(given.span, "{torch.load}({})"), assumption="it is one")
            yield from faults(call, f"{code(given.span)} is a path, not a state dictionary", fix)
        elif given and isinstance(given.value, Instance) and given.value.is_module:
            taken = append_call(given.span, "state_dict()")
            fix = make_fix("Take its state", taken, assumption="the two are built alike")
            yield from faults(call, f"{code(given.span)} is a module, not a state dictionary", fix)


CONTRACTS = (
    Contract(
        "invalid-argument",
        (
            r"dropout probability has to be between|Padding_idx must be within",
            r"padding='same' is not supported for strided|align_corners option can only be set",
        ),
        in_traces=_settings,
    ),
    *(
        Contract("invalid-argument", (), in_traces=f)
        for f in (_plain_weights, _confusions, _states)
    ),
)

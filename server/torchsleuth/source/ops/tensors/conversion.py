"""Conversions to another dtype, device or library, and to Python data."""

from __future__ import annotations

import ast
import re
from functools import partial

from torchsleuth.source.arrays import asks_for_other_elements
from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import host, items_of
from torchsleuth.source.ops.common.dtypes import as_dtype, chosen, is_named, is_whole
from torchsleuth.source.ops.common.layout import kept_order
from torchsleuth.source.ops.common.ranges import as_elements, element, sole_element
from torchsleuth.source.ops.common.registering import in_numpy, in_torch, on_tensor
from torchsleuth.source.ops.common.results import result
from torchsleuth.source.ops.common.sizes import require
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import (
    ANY_GRAD,
    ANY_RANGE,
    NO_GRAD,
    ONE,
    Autograd,
    Device,
    DType,
    Library,
    Number,
    Sequence,
    Shape,
    Span,
    Tensor,
    Text,
    Unknown,
    Value,
    View,
    new_identity,
)

_CASTS = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "bool": "bool",
}


def converted(call: Call, tensor: Tensor, dtype: DType | None, device: Device | None) -> Tensor:
    """Converts a tensor. Returns it unchanged if the dtype and device surely match already.

    Otherwise the result is a copy or, where that is uncertain, may be either.
    """
    same_dtype = dtype is tensor.dtype or (dtype is not None and is_named(tensor.dtype, dtype.name))
    old = tensor.device
    same_device = device is old or (
        device is not None and old is not None and device.kind == old.kind == "cpu"
    )
    if same_dtype and same_device and dtype and device:
        return tensor
    values = as_elements(tensor.values, dtype)
    if dtype is None and not same_dtype:
        values = values if is_whole(tensor.dtype) else ANY_RANGE
    made = result(
        call,
        (tensor,),
        tensor.shape,
        tensor.dtype if same_dtype else dtype,
        values,
        activation=None if is_whole(dtype) else tensor.activation,
        contiguous=kept_order(tensor),
    )
    is_copy = (not same_dtype and dtype and tensor.dtype) or (
        device and old and device.differs(old)
    )
    grad = made.grad
    if not is_whole(dtype) and tensor.grad.requires is not False:
        if dtype is None and not same_dtype:
            grad = grad._replace(requires=grad.requires and None)
        if not is_copy:
            grad = grad._replace(leaf=None) if call.grad_enabled else ANY_GRAD
    return made.updated(device=device, grad=grad)


def _cast(name: str, call: Call, tensor: Tensor) -> Value:
    return converted(call, tensor, chosen(call, name), tensor.device)


for _word, _name in _CASTS.items():
    on_tensor(f"Tensor.{_word}")(partial(_cast, _name))

_ROLES = {
    "dtype": "dtype",
    **dict.fromkeys(("device", "device_ids", "map_location", "set_device", "cuda"), "device"),
}


@on_tensor("Tensor.to", signature="*targets")
def to(call: Call, tensor: Tensor) -> Value:
    dtype, device = tensor.dtype, tensor.device
    targets = items_of(call.value("targets")) if "targets" in call.operands else ()
    if targets is None or call.open:
        return converted(call, tensor, None, None)
    for position, target in enumerate(targets[:2]):
        if type(target) is Tensor:
            dtype, device = target.dtype, target.device
        elif type(target) in (DType, Library):
            dtype = as_dtype(call, target)
        elif position == 0:
            dtype, device = _unknown_target(call, tensor, target)
        elif type(target) is not Number:
            dtype = None
    if "dtype" in call.operands and call.given("dtype"):
        dtype = as_dtype(call, call.value("dtype"))
    if "device" in call.operands and call.given("device"):
        device = call.device(call.value("device"))
    made = converted(call, tensor, dtype, device)
    if "memory_format" in call.operands or "copy" in call.operands:
        return made.derive(contiguous=None, grad=call.track(made))
    return made


def _unknown_target(
    call: Call, tensor: Tensor, target: Value
) -> tuple[DType | None, Device | None]:
    """The dtype and device after `to(target)`, where `target` may be a device, dtype or tensor.

    If its value is unknown, its other uses in the file often show which it is.
    """
    if type(target) in (Device, Text, Number):
        return tensor.dtype, call.device(target)
    role = _role_of_argument(call.operation.span)
    if role == "device":
        return tensor.dtype, call.device(target)
    return None, tensor.device if role == "dtype" else None


def _role_of_argument(call: Span) -> str:
    """Infers whether the argument of `to` is a "dtype" or a "device", from torch's own names.

    The evidence is the attribute that it reads (`x.device`) or another use in the file
    (`device=arg`).
    """
    given = next(iter(getattr(call.node, "args", ())), None)
    if given is None or not isinstance(call.file, Syntax):
        return ""
    if isinstance(given, ast.Attribute) and given.attr in _ROLES:
        return _ROLES[given.attr]
    text = re.escape(call.file.text_of(given))
    use = re.search(rf"\b({'|'.join(_ROLES)}) ?[=(] ?\[?{text}\]? ?[,)]", call.file.text)
    return _ROLES[use[1]] if use else ""


@on_tensor("Tensor.cuda", signature="device")
def cuda(call: Call, tensor: Tensor) -> Value:
    return converted(call, tensor, tensor.dtype, call.device(Text("cuda")))


@on_tensor("Tensor.cpu")
def cpu(call: Call, tensor: Tensor) -> Value:
    return converted(call, tensor, tensor.dtype, host(call))


@on_tensor("Tensor.type_as", signature="other")
def type_as(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other")
    return converted(call, tensor, other.dtype, other.device) if other else Unknown()


@on_tensor("Tensor.type", signature="dtype")
def type_(call: Call, tensor: Tensor) -> Value:
    target = call.value("dtype")
    if target is None or tensor.presumed:
        return Unknown()
    spelled = target.name if type(target) is Library else call.text("dtype")
    device = tensor.device if type(target) is DType else None
    if spelled and spelled.endswith("Tensor"):
        device = call.device(Text("cuda" if ".cuda." in spelled else "cpu"))
    return converted(call, tensor, as_dtype(call, target), device)


@on_tensor("ndarray.astype", "Tensor.astype", signature="dtype, *, copy, order")
def astype(call: Call, tensor: Tensor) -> Value:
    if asks_for_other_elements(call.operands):
        return Unknown()
    dtype = as_dtype(call, call.value("dtype"))
    values = as_elements(tensor.values, dtype) if dtype else ANY_RANGE
    made = result(call, (tensor,), tensor.shape, dtype, values)
    return made.updated(library="numpy", grad=NO_GRAD)


@on_tensor(*in_torch("clone"))
@on_tensor(*in_numpy("copy"), signature="order")
@on_tensor("Tensor.pin_memory", "Tensor.to_dense")
def clone(call: Call, tensor: Tensor) -> Value:
    return result(
        call,
        (tensor,),
        tensor.shape,
        tensor.dtype,
        tensor.values,
        activation=tensor.activation,
        contiguous=None if "memory_format" in call.operands else kept_order(tensor),
    )


@on_tensor("Tensor.to_sparse", "Tensor.to_sparse_coo", "Tensor.to_sparse_csr", "Tensor.coalesce")
def sparse(call: Call, tensor: Tensor) -> Value:
    if tensor.presumed and tensor.rank is None:
        return Unknown()
    return result(call, (tensor,), Shape(*tensor.shape), tensor.dtype, tensor.values.unlisted())


@on_tensor("Tensor.contiguous")
def contiguous(call: Call, tensor: Tensor) -> Value:
    is_plain = "memory_format" not in call.operands
    if tensor.contiguous and is_plain:
        return tensor
    shape, dtype, values = Shape(*tensor.shape), tensor.dtype, tensor.values
    made = result(call, (tensor,), shape, dtype, values, activation=tensor.activation)
    return made.updated(contiguous=is_plain or None)


@on_tensor("Tensor.detach", "torch.detach")
@on_tensor("Tensor.data", attribute=True)
def detach(call: Call, tensor: Tensor) -> Value:
    if call.name != "Tensor.data":
        return _alias(call, tensor, grad=call.cut(tensor))
    if tensor.presumed and tensor.rank is None:
        return Unknown()
    return _alias(call, tensor, grad=call.cut(tensor), view=View(tensor, call.origin))


def _alias(call: Call, tensor: Tensor, **changes: object) -> Tensor:
    """A new tensor object on the same memory, which autograd does not treat as a view."""
    fresh = {"identity": new_identity(), "view": None, "role": None, "presumed": False}
    return tensor.updated(origins=call.origins(tensor), **fresh | changes)


@on_tensor("Tensor.detach_")
def detach_in_place(call: Call, tensor: Tensor) -> Value:
    return call.update(tensor, tensor.updated(grad=call.cut(tensor)))


@on_tensor("Tensor.requires_grad_", signature="requires_grad")
def set_requires_grad(call: Call, tensor: Tensor) -> Value:
    wanted = call.flag("requires_grad", True)
    if wanted and tensor.grad.requires:
        return tensor
    grad = Autograd(wanted, True if tensor.grad.requires is False else tensor.grad.leaf)
    values = tensor.values if wanted is False else ANY_RANGE
    return call.update(tensor, tensor.updated(grad=grad, values=values))


def require_convertible(call: Call, tensor: Tensor) -> None:
    """Reports a tensor that NumPy cannot read."""
    if tensor.device is not None and tensor.device.kind not in ("cpu", "symbolic", "meta"):
        variant, message = "device", f"the tensor is on {tensor.device.kind}"
    elif tensor.grad.requires and call.grad_enabled:
        variant, message = "grad", "the tensor requires grad"
    elif is_named(tensor.dtype, "bfloat16"):
        variant, message = "bfloat16", "NumPy has no bfloat16"
    else:
        return
    call.conflict("numpy-conversion", message, "input", found=tensor, variant=variant)


@on_tensor("Tensor.numpy")
def to_numpy(call: Call, tensor: Tensor) -> Value:
    if call.flag("force", False) is False:
        require_convertible(call, tensor)
    return _alias(call, tensor, library="numpy", device=host(call), grad=call.cut(tensor))


@on_tensor("torch.from_numpy")
def from_numpy(call: Call, tensor: Tensor) -> Value:
    grad = Autograd(False, True, None, tensor.grad.cut)
    return _alias(call, tensor, library="torch", device=host(call), grad=grad, contiguous=None)


@on_tensor("Tensor.item", signature="*position")
@on_tensor("ndarray.item", signature="*position")
def item(call: Call, tensor: Tensor) -> Value:
    count = tensor.shape.numel
    if count is not None and not items_of(call.value("position")):
        require(call, "non-scalar-conversion", count, ONE, "input")
    return (
        sole_element(call, tensor)
        if tensor.rank == 0 or len(tensor.elements or ()) == 1
        else element(call, tensor)
    )


@on_tensor("Tensor.tolist", "ndarray.tolist")
def to_list(call: Call, tensor: Tensor) -> Value:
    if tensor.shape.open:
        return Unknown()
    if elements := tensor.elements:
        rows: list[Value] = [number.with_origins((call.origin,)) for number in elements]
        for size in reversed(tensor.shape.dims):
            width = size.integer or 1
            starts = range(0, len(rows), width)
            rows = [Sequence.of(rows[at : at + width], "list", (call.origin,)) for at in starts]
        return rows[0]
    nested: Value = element(call, tensor)
    for size in reversed(tensor.shape.dims):
        nested = Sequence.repeating(nested, size, "list", (call.origin,))
    return nested


@operation("torch.is_tensor", signature="input")
def is_tensor(call: Call) -> Value:
    value = call.value("input")
    if type(value) is Unknown or (type(value) is Tensor and value.presumed):
        return Number.unknown(low=0, high=1, kind="bool")
    return Number(type(value) is Tensor and value.library == "torch")

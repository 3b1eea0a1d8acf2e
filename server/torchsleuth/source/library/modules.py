"""What every `nn.Module` can do: register, move, change mode and list its parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from torchsleuth.source.calls import Call
from torchsleuth.source.interpreter import forgetting, module_tree
from torchsleuth.source.interpreter.attribute_views import attribute_view
from torchsleuth.source.interpreter.builtin import Handler, Invocation, builtin
from torchsleuth.source.interpreter.conditions import boolean
from torchsleuth.source.interpreter.indexing import with_item, with_named_item
from torchsleuth.source.interpreter.instances import HOOKED, call_module
from torchsleuth.source.names import MODULE
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ANY_GRAD,
    FALSE,
    LEAF_GRAD,
    NO_GRAD,
    NONE,
    TRUE,
    Bound,
    Device,
    DType,
    Function,
    Instance,
    Mapping,
    Number,
    Sequence,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    as_tensor,
    join_all,
    new_identity,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE, children, descendants, members

_CASTS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}


def method(
    *names: str, signature: str = "", attribute: bool = False
) -> Callable[[Handler], Handler]:
    return builtin(
        *(f"{MODULE}.{name}" for name in names), signature=signature, attribute=attribute
    )


@method("__call__")
def _call(call: Invocation) -> Value:
    return call_module(call.machine, call.instance, call.arguments)


@method(
    "register_buffer",
    "register_parameter",
    "add_module",
    "register_module",
    signature="name, value",
)
def _register(call: Invocation) -> Value:
    name, value, module = call.text("name"), call.value("value"), call.instance
    if call.word == "register_buffer":
        if "tensor" in call.operands:
            value = call.value("tensor")
        if tensor := as_tensor(call.machine.current(value)):
            # A checkpoint may be loaded into it.
            value = tensor.updated(role="buffer", values=tensor.values.without_marks())
        if call.flag("persistent", True) is not True or len(call.positional) > 2:
            call.store(f"<volatile>{name}", TRUE)
    value = call.operands.get("module", call.operands.get("param", (value,)))[0]
    items = module.attributes.get(ITEMS)
    if type(items) is Sequence and call.word.endswith("module"):
        call.store(ITEMS, with_named_item(items, name, value))
    elif type(items) is Mapping and call.word.endswith("module"):
        call.store(ITEMS, with_item(items, call.value("name"), value))
    elif name is None:
        call.store(OPAQUE, TRUE)
        call.store(f"?{len(module.attributes)}", value)
    else:
        call.store(name, value)
    return NONE


@method("register_forward_pre_hook", "register_forward_hook")
def _hook(call: Invocation) -> Value:
    hook = call.value("0") if call.positional else call.value("hook")
    forgetting.forget(call.machine, hook)
    function = hook.function if type(hook) is Bound else hook
    if type(function) is not Function or "return " in function.span.text or "pre" in call.word:
        call.store(HOOKED, TRUE)
    return Unknown()


@method("train", "eval", signature="mode")
def _set_mode(call: Invocation) -> Value:
    mode = call.flag("mode", True) if call.word == "train" else False
    call.record(f"Module.{call.word}", call.receiver)
    training = TRUE if mode else FALSE if mode is False else boolean(None)
    module_tree.set_mode(call.machine, call.instance, training)
    return call.receiver


@method("zero_grad")
def _zero_grad(call: Invocation) -> Value:
    call.record("Module.zero_grad")
    return NONE


@method("to", "cuda", "cpu", "type", *_CASTS)
def _move(call: Invocation) -> Value:
    operands, word = call.operands, call.word
    for key in ("0", "1"):
        if key in operands and word == "to":
            is_dtype = type(operands[key].value) is DType or key == "1"
            operands["dtype" if is_dtype else "device"] = operands.pop(key)
    if word in ("cuda", "cpu"):
        operands["device"] = Operand(Text(word), call.span)
    elif word in _CASTS:
        operands["dtype"] = Operand(DType(_CASTS[word], (call.origin,)), call.span)
    model = Call(call.record("Module.to", call.receiver), call.machine, call.arguments.open)
    target, dtype = model.value("device"), model.value("dtype")
    changes: dict[str, Value | None] = {}
    if target is not None or word == "type":
        device = target.device if type(target) is Tensor else model.device(target)
        changes["device"] = device or Device("symbolic", new_identity())
    if dtype is not None or word == "type" or type(target) is Tensor:
        changes["dtype"] = dtype if type(dtype) is DType else None

    def moved(tensor: Tensor) -> Tensor:
        keeps_type = tensor.dtype is not None and "float" not in tensor.dtype.name
        return tensor.updated(**changes | ({"dtype": tensor.dtype} if keeps_type else {}))

    module_tree.change_tensors(call.machine, call.instance, moved)
    return call.receiver


@method("requires_grad_", signature="requires_grad")
def _requires_grad(call: Invocation) -> Value:
    requires = call.flag("requires_grad", True)
    grad = ANY_GRAD if requires is None else LEAF_GRAD if requires else NO_GRAD
    call.record("Module.requires_grad_", call.receiver)
    module_tree.change_tensors(
        call.machine,
        call.instance,
        lambda tensor: tensor.updated(grad=grad) if tensor.role == "parameter" else tensor,
    )
    return call.receiver


def is_complete(module: Instance) -> bool:
    """Whether all of its parts are known."""
    for _, part in descendants(module):
        items = part.attributes.get(ITEMS)
        if OPAQUE in part.attributes or not getattr(items, "complete", items is None):
            return False
        if any(_may_hide_parts(part, name, value) for name, value in members(part)):
            return False
    return True


def _may_hide_parts(module: Instance, name: str, value: Value) -> bool:
    if module.cls is None and ITEMS not in module.attributes:
        return False
    return type(value) in (Unknown, Union) or name.startswith("?")


def named_tensors(module: Instance, *roles: str) -> list[tuple[str, Tensor]]:
    return [
        (prefix + name, value)
        for prefix, part in descendants(module)
        for name, value in members(part)
        if type(value) is Tensor and value.role in roles
        if f"<volatile>{name}" not in part.attributes
    ]


@method("parameters", "named_parameters", "buffers", "named_buffers")
@method("modules", "named_modules", "children", "named_children")
def _parts(call: Invocation) -> Value:
    module, noun = call.instance, call.word.removeprefix("named_")
    pairs: list[tuple[str, Value]]
    if noun == "children":
        pairs = list(children(module))
    elif noun == "modules":
        pairs = [(prefix[:-1], part) for prefix, part in descendants(module)]
    else:
        pairs = list(named_tensors(module, noun[:-1]))
    named = noun != call.word
    items = [Sequence.of([Text(name), value]) if named else value for name, value in pairs]
    found = Sequence.of(items, "iterator", (call.origin,))
    if not is_complete(module):
        other: Value = Tensor(role="parameter") if noun == "parameters" else Unknown()
        other = Sequence.of([Text(), other]) if named else other
        found = replace(found, rest=other, length=Number.unknown(low=len(items)))
    found.source = module
    return found


@method("get_submodule", "get_parameter", "get_buffer", signature="target")
def _by_dotted_name(call: Invocation) -> Value | None:
    target, found = call.text("target"), call.receiver
    for name in filter(None, (target or "").split(".")):
        found = call.machine.attribute(Operand(found, call.span), name, call.span)
    return None if target is None else found


@method("_modules", attribute=True)
def _children_by_name(call: Invocation) -> Value:
    if type(call.receiver) is not Instance:  # It was reached through the class.
        return Unknown()
    more = None if is_complete(call.instance) else Unknown()
    content = Mapping(dict(children(call.instance)), more, more and Text())
    return attribute_view(call.machine, call.instance, content)


@method("apply", signature="function")
def _apply(call: Invocation) -> Value:
    """It is almost always an initializer, which changes values that are not tracked."""
    function = call.value("function")
    text = function.span.text if type(function) is Function else ""
    if any(
        sign in text for sign in (".eval(", ".train(", ".half(", ".float(", ".to(", "requires_grad")
    ):
        module_tree.forget_placement(call.machine, call.instance)
    return call.receiver


@builtin("lightning.LightningModule.device", "transformers.Model.device", attribute=True)
def _device(call: Invocation) -> Value:
    if type(call.receiver) is not Instance:  # It was reached through the class.
        return Unknown()
    devices = [
        tensor.device or Unknown() for _, tensor in named_tensors(call.instance, "parameter")
    ]
    return join_all(devices[:1])


@builtin(
    *(f"torch.nn.utils.{name}" for name in ("weight_norm", "spectral_norm")), signature="module"
)
@builtin("torch.nn.utils.parametrizations.weight_norm", signature="module")
@builtin("torch.nn.utils.parametrizations.spectral_norm", signature="module")
def _reparametrized(call: Invocation) -> Value:
    module = call.value("module")
    if type(module) is Instance:
        call.machine.store(module.attributes, OPAQUE, TRUE)
    return module

"""What every `nn.Module` can do: register, move, change mode and list its parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from torchsleuth.source.calls import Call
from torchsleuth.source.interpreter import forgetting, freezing, module_tree
from torchsleuth.source.interpreter.attribute_views import attribute_view
from torchsleuth.source.interpreter.autograd import without_grad
from torchsleuth.source.interpreter.builtin import Handler, Invocation, builtin
from torchsleuth.source.interpreter.classes import find_member, has_method
from torchsleuth.source.interpreter.conditions import boolean
from torchsleuth.source.interpreter.effects import returns_nothing
from torchsleuth.source.interpreter.indexing import with_item, with_named_item
from torchsleuth.source.interpreter.instances import HOOKED, PRE_HOOKS, call_module
from torchsleuth.source.names import MODULE
from torchsleuth.source.ops.common.sizes import product
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ANY_GRAD,
    FALSE,
    LEAF_GRAD,
    NO_GRAD,
    NONE,
    TRUE,
    Autograd,
    Bound,
    Device,
    DType,
    Function,
    Instance,
    Library,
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
            # Drop the marked values, as a checkpoint may be loaded into the buffer.
            value = tensor.updated(role="buffer", values=tensor.values.without_marks())
        else:
            value = module_tree.as_buffer(value)
            call.store(f"{module_tree.BUFFER}{name}", TRUE)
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
    function = hook.function if type(hook) is Bound else hook
    if type(hook) is Instance and hook.cls and not hook.is_module:
        function = find_member(hook.cls, "__call__") or hook
    is_silent = type(function) is Function and returns_nothing(function)
    if is_silent and "pre" in call.word and len(call.operands) == 1:
        earlier = getattr(call.instance.attributes.get(PRE_HOOKS), "items", ())
        call.store(PRE_HOOKS, Sequence.of((*earlier, hook)))
        return Unknown()
    forgetting.forget(call.machine, hook)
    if not is_silent or "pre" in call.word:
        call.store(HOOKED, TRUE)
    return Unknown()


@method("train", "eval", signature="mode")
def _set_mode(call: Invocation) -> Value:
    mode = call.flag("mode", True) if call.word == "train" else False
    call.record(f"Module.{call.word}", call.receiver)
    training = TRUE if mode else FALSE if mode is False else boolean(None)
    module_tree.set_mode(call.machine, call.instance, training)
    _pass_on_mode(call, training)
    return call.receiver


def _pass_on_mode(call: Invocation, training: Value) -> None:
    """Runs the project's overrides of `train`, on the module or on its nearest descendants."""
    root = call.instance
    pending, seen = [root], {root}
    while pending and call.machine.is_script:
        module = pending.pop()
        own = find_member(module.cls, "train") if module.cls else None
        is_due = module is not root or call.word == "eval"
        if type(own) is Function and is_due and _sets_mode(own):
            call.machine.invoke(own, call.span, module, training)
        else:
            below = [child for _, child in children(module) if child not in seen]
            seen.update(below)
            pending += below


def _sets_mode(method: Function) -> bool:
    """Whether a `train` method overrides `Module.train`, rather than being a training loop."""
    return [parameter.arg for parameter in method.node.args.args][1:] == ["mode"]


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
    _switch_gradients(call, grad)
    return call.receiver


def _switch_gradients(call: Invocation, grad: Autograd) -> None:
    def switched(tensor: Tensor) -> Tensor:
        if tensor.role != "parameter":
            return tensor
        return freezing.remember(call.machine, tensor.updated(grad=grad))

    module_tree.change_tensors(call.machine, call.instance, switched)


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
    if type(call.receiver) is not Instance:  # Accessed on the class, not on an instance.
        return Unknown()
    more = None if is_complete(call.instance) else Unknown()
    content = Mapping(dict(children(call.instance)), more, more and Text())
    return attribute_view(call.machine, call.instance, content)


@builtin("torch.nn.init._calculate_fan_in_and_fan_out", signature="tensor")
@builtin("torch.nn.init._calculate_correct_fan", signature="tensor, mode")
def _fans(call: Invocation) -> Value | None:
    weight = call.value("tensor")
    if type(weight) is not Tensor or (weight.rank or 0) < 2:
        return None
    outputs, inputs, *kernel = weight.shape.dims
    fans = {"fan_in": product((inputs, *kernel)), "fan_out": product((outputs, *kernel))}
    return fans.get(call.text("mode") or "") if call.given("mode") else Sequence.of(fans.values())


@builtin("torch.nn.Embedding.from_pretrained", signature="embeddings, freeze")
def _with_table(call: Invocation) -> Value | None:
    machine, table = call.machine, call.machine.current(call.value("embeddings"))
    if type(table) is not Tensor or table.rank != 2 or type(call.receiver) is not Library:
        return None
    layer, is_frozen = (
        machine.invoke(call.receiver, call.span, *table.shape.dims),
        call.flag("freeze", True),
    )
    learns = boolean(None if is_frozen is None else not is_frozen)
    weight = machine.invoke(Library("torch.nn.Parameter"), call.span, table, learns)
    machine.set_attribute(layer, "weight", Operand(weight, call.span), call.span)
    return layer


@builtin("torch.nn._Loss.__init__", signature="size_average, reduce, reduction")
@builtin("torch.nn._WeightedLoss.__init__", signature="weight, size_average, reduce, reduction")
def _loss_base(call: Invocation) -> Value | None:
    if call.given("size_average") or call.given("reduce"):
        return None
    call.store("reduction", call.value("reduction") if call.given("reduction") else Text("mean"))
    if "Weighted" in call.name:
        weight = call.value("weight")
        call.store("weight", module_tree.as_buffer(weight))
    return NONE


@builtin(
    "torch.nn.utils.parametrize.register_parametrization", signature="module, name, parametrization"
)
def _parametrized(call: Invocation) -> Value:
    """Runs the parametrization once, to learn the shape of the weight that it computes."""
    module, name = call.operand("module"), call.text("name")
    if type(module.value) is Instance and name:
        weight, maker = (
            call.machine.attribute(module, name, call.span),
            call.value("parametrization"),
        )
        if type(maker) is Instance and has_method(maker, "right_inverse"):
            with without_grad(call.machine):
                weight = call.machine.invoke_method(maker, "right_inverse", call.span, weight)
        given = weight.items if type(weight) is Sequence and weight.complete else (weight,)
        made = call.machine.invoke(maker, call.span, *given)
        call.machine.store(module.value.attributes, OPAQUE, TRUE)
        call.machine.store(module.value.attributes, f"?{name}", maker)
        if type(made) is Tensor and made.rank is not None:
            made = made.derive(grad=ANY_GRAD, role="buffer")
            call.machine.store(module.value.attributes, name, made)
    return module.value


@method("apply", signature="fn")
def _apply(call: Invocation) -> Value:
    """Models `Module.apply` without running the function.

    It is almost always an initialiser, which changes only values that are not tracked.
    """
    function = call.value("fn")
    forgetting.forget(call.machine, function)
    text = function.span.text if type(function) is Function else ""
    if any(sign in text for sign in (".eval(", ".train(", ".half(", ".float(", ".to(")):
        module_tree.forget_placement(call.machine, call.instance)
    if "requires_grad" in text:
        _switch_gradients(call, ANY_GRAD)
    return call.receiver


@builtin("lightning.LightningModule.device", "transformers.Model.device", attribute=True)
def _device(call: Invocation) -> Value:
    if type(call.receiver) is not Instance:  # Accessed on the class, not on an instance.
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

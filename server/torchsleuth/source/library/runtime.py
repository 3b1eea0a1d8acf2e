"""torch's dtypes, devices, grad modes and `backward`."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.interpreter import freezing, managers
from torchsleuth.source.interpreter.autograd import run_backward
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.conditions import boolean
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.trace import Operation
from torchsleuth.source.values import (
    ANY_GRAD,
    ANY_RANGE,
    FALSE,
    LEAF_GRAD,
    NO_GRAD,
    NONE,
    TRUE,
    Autograd,
    Device,
    DType,
    Number,
    Origin,
    Sequence,
    Tensor,
    Unknown,
    Value,
    as_tensor,
    new_identity,
)

_DTYPES = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"]
_TORCH_DTYPES = {name: name for name in (*_DTYPES, "bfloat16", "bool")} | {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}
_NUMPY_DTYPES = {name: name for name in _DTYPES} | {"bool_": "bool", "double": "float64"}


@builtin(*(f"torch.{name}" for name in _TORCH_DTYPES), attribute=True)
@builtin(*(f"numpy.{name}" for name in _NUMPY_DTYPES), attribute=True)
def _dtype(call: Invocation) -> Value:
    names = _TORCH_DTYPES if call.name.startswith("torch") else _NUMPY_DTYPES
    return DType(names[call.word], (Origin(call.span, "literal"),))


@builtin("numpy.newaxis", attribute=True)
def _new_axis(call: Invocation) -> Value:
    return NONE


@builtin("typing.TYPE_CHECKING", attribute=True)
@builtin("torch.jit.is_scripting", "torch.jit.is_tracing", "torch.onnx.is_in_onnx_export")
@builtin("torch._C._is_tracing")
@builtin("torch.compiler.is_compiling", "torch._dynamo.is_compiling", "torch._C._get_tracing_state")
@builtin(*(f"torch.overrides.has_torch_function{end}" for end in ("", "_unary", "_variadic")))
def _false(call: Invocation) -> Value:
    return FALSE


@builtin("torch.device", signature="type")
def _device(call: Invocation) -> Value:
    model = Call(call.record("torch.device"), call.machine)
    device = model.device(model.value("type")) or Device("symbolic", new_identity(), (call.origin,))
    model.operation.result = device
    return device


@builtin("torch.cuda.is_available", "torch.backends.mps.is_available", "torch.mps.is_available")
def _is_available(call: Invocation) -> Value:
    return Number("cuda" in call.name, (Origin(call.span, "environment", f"{call.name}()"),))


@builtin("torch.cuda.device_count", "torch.distributed.get_world_size")
def _device_count(call: Invocation) -> Value:
    return Number.unknown(call.word.removeprefix("get_"), low=1)


@builtin(*(f"torch.set_default_{name}" for name in ("dtype", "device", "tensor_type")))
def _set_default(call: Invocation) -> Value:
    name = call.word.removeprefix("set_default_")
    call.machine.changed_defaults.update(("dtype", "device") if name == "tensor_type" else (name,))
    call.record(call.name)
    return NONE


@builtin("torch.is_grad_enabled")
def _is_grad_enabled(call: Invocation) -> Value:
    return boolean(call.machine.context.grad_enabled)


@builtin("torch.is_autocast_enabled")
def _is_autocast_enabled(call: Invocation) -> Value:
    return boolean(False if call.machine.context.autocast is False else None)


@builtin("torch.no_grad", "torch.enable_grad")
@builtin("torch.inference_mode", "torch.set_grad_enabled", signature="mode")
def _grad_mode(call: Invocation) -> Value:
    mode = call.flag("mode", True)
    if mode is not None and call.word in ("no_grad", "inference_mode"):
        mode = not mode
    manager = call.new(call.name, managers.GRAD_MODE)
    manager.attributes[managers.ENABLED] = boolean(mode)
    call.record(call.name, manager)
    if call.word == "set_grad_enabled" and call.span.node is call.machine.statement_call:
        managers.apply_mode(call.machine, manager)
    return manager


@builtin("torch.autocast")
def _autocast(call: Invocation) -> Value:
    manager = call.new(call.name, managers.AUTOCAST)
    manager.attributes[managers.ENABLED] = call.operands.get("enabled", (TRUE,))[0]
    call.record(call.name, manager)
    return manager


@builtin("contextlib.nullcontext")
def _no_manager(call: Invocation) -> Value:
    return call.new(call.name)


@builtin("torch.nn.Parameter", "torch.nn.Buffer", signature="data, requires_grad")
def _parameter(call: Invocation) -> Value:
    data = as_tensor(call.machine.current(as_tensor(call.value("data")) or Unknown())) or Tensor()
    origins = (*data.origins, call.origin)
    if call.word == "Buffer":
        return data.derive(role="buffer", origins=origins)
    requires = call.flag("requires_grad", True)
    grad = ANY_GRAD if requires is None else LEAF_GRAD if requires else NO_GRAD
    changes = {"values": ANY_RANGE, "activation": None, "presumed": False, "library": "torch"}
    parameter = data.derive(role="parameter", grad=grad, origins=origins, **changes)
    call.record(call.name, parameter)
    return freezing.remember(call.machine, parameter)


@builtin("Tensor.backward", signature="input, gradient, retain_graph, create_graph")
@builtin("torch.autograd.backward", signature="input, gradient, retain_graph, create_graph")
def _backward(call: Invocation) -> Value:
    _run_backward(call, "Tensor.backward")
    return NONE


def _run_backward(call: Invocation, name: str) -> Operation:
    if "grad_tensors" in call.operands or call.arguments.open:
        call.operands["gradient"] = call.operand("grad_tensors")
    if not call.given("gradient"):
        call.operands.pop("gradient", None)
    keeps = "retain_graph" if call.given("retain_graph") else "create_graph"
    operation = call.record(name)
    run_backward(call.machine, operation, retains=call.flag(keeps, False))
    return operation


@builtin("torch.autograd.grad", signature="input, inputs, gradient, retain_graph, create_graph")
def _gradients(call: Invocation) -> Value:
    if "outputs" in call.operands:
        call.operands["input"] = call.operands.pop("outputs")
    if "grad_outputs" in call.operands:
        call.operands["gradient"] = call.operands.pop("grad_outputs")
    operation = _run_backward(call, call.name)
    model, creates = Call(operation, call.machine), call.flag("create_graph", False)
    inputs = operation.value("inputs") or Unknown()

    def gradient(value: Value) -> Value:
        if type(value) is not Tensor:
            return Unknown()
        grad = Autograd(False, True, None, model.origin) if creates is False else ANY_GRAD
        return value.derive(values=ANY_RANGE, activation=None, grad=grad, origins=(model.origin,))

    wanted = inputs if type(inputs) is Sequence else Sequence.of([inputs])
    operation.result = Unknown() if type(inputs) is Unknown else map_elements(wanted, gradient)
    return operation.result


@builtin("torch.compile", "torch.jit.script", "torch.jit.trace", signature="model")
@builtin("torch.nn.SyncBatchNorm.convert_sync_batchnorm", signature="model")
def _same_model(call: Invocation) -> Value | None:
    if not call.given("model"):
        return None
    call.record(call.name, call.value("model"))
    return call.value("model")

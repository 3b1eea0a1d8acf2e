"""Subclasses of `torch.autograd.Function`: their `forward`, and later their `backward`."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.interpreter.autograd import CUSTOM_BACKWARDS, without_grad
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.ops.common.dtypes import is_whole
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ANY_GRAD,
    ANY_RANGE,
    NO_GRAD,
    NONE,
    Bound,
    Class,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
)

_CONTEXT = "torch.autograd.FunctionCtx"
_NOT_DIFFERENTIABLE = "<not differentiable>"


@builtin("torch.autograd.Function.apply")
def _apply(call: Invocation) -> Value | None:
    cls, machine = call.receiver, call.machine
    forward, set_up, backward = (
        machine.attribute(Operand(cls, call.span), name, call.span)
        if type(cls) is Class and find_member(cls, name)
        else None
        for name in ("forward", "setup_context", "backward")
    )
    if forward is None:
        return None
    context = call.new(_CONTEXT)
    arguments = call.arguments if set_up else call.arguments.after(Operand(context, call.span))
    with without_grad(machine):
        outputs = machine.current(machine.call(forward, arguments))
        if set_up:
            machine.invoke(set_up, call.span, context, call.arguments.from_position(0), outputs)
    model = Call(call.record(call.name), machine)
    given = [operand.value for operand in model.operands.values()]
    model.operands["class"] = Operand(cls, call.span)
    grad = model.track(*(value for value in given if type(value) is Tensor))
    is_vague = call.arguments.open or any(type(value) is Unknown for value in given)
    if (is_vague and not grad.requires) or _NOT_DIFFERENTIABLE in context.attributes:
        grad = ANY_GRAD

    def joined(value: Value) -> Value:
        if type(value) is not Tensor:
            return value
        state = NO_GRAD if is_whole(value.dtype) else grad if value.dtype else ANY_GRAD
        return value.derive(grad=state, origins=model.origins(value))

    result = model.operation.result = map_elements(joined(outputs), joined)
    if backward is not None and grad.requires:
        parts = result.items if type(result) is Sequence else (result,)
        operands = (Operand(value, call.span) for value in (context, *map(_gradient, parts)))
        machine.memory[CUSTOM_BACKWARDS][grad.node] = Bound(backward, tuple(operands))
    return result


def _gradient(output: Value) -> Value:
    if type(output) is not Tensor or not output.grad.requires:
        return Unknown()
    blank = {"values": ANY_RANGE, "activation": None, "contiguous": None}
    return output.derive(shape=Shape(*output.shape), grad=NO_GRAD, **blank)


@builtin(f"{_CONTEXT}.save_for_backward")
def _save(call: Invocation) -> Value:
    def saved(value: Value) -> Value:
        # If `forward` also returns a saved tensor, it is part of the graph in `backward`.
        return (
            value.derive(grad=ANY_GRAD)
            if type(value) is Tensor and not value.grad.requires and not is_whole(value.dtype)
            else value
        )

    call.store("saved_tensors", map_elements(call.arguments.from_position(0), saved))
    return NONE


@builtin(f"{_CONTEXT}.mark_non_differentiable")
def _mark(call: Invocation) -> Value:
    call.store(_NOT_DIFFERENTIABLE, NONE)
    return NONE

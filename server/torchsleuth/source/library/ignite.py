"""ignite's `Engine`, which calls a function on each batch, and its handlers."""

from __future__ import annotations

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.library.frameworks import for_each, start_runner
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    Bound,
    Function,
    Library,
    Method,
    Sequence,
    Unknown,
    Value,
)

_ENGINE = "ignite.engine.Engine"
_HANDLERS = "<handlers>"


@builtin(f"{_ENGINE}.run", signature="data")
def _run_engine(call: Invocation) -> Value:
    engine, function = call.instance, call.instance.arguments.get("process_function")
    call.record(call.name)
    if function is not None:
        for_each(
            call,
            call.value("data"),
            lambda batch: call.machine.invoke(function.value, call.span, engine, batch),
        )
    # Run each handler once, as handlers are what starts an evaluator.
    handlers = engine.attributes.get(_HANDLERS)
    call.store(_HANDLERS, NONE)
    for handler in handlers.items if type(handlers) is Sequence else ():
        if type(handler) is Function and not handler.node.args.args[1:]:
            arguments = [engine][: len(handler.node.args.args)]
            with call.machine.scope("branch", handler.span):
                call.machine.invoke(handler, call.span, *arguments)
    return Unknown()


@builtin("ignite.engine.create_supervised_trainer", signature="model, optimizer, loss_fn, device")
@builtin("ignite.engine.create_supervised_evaluator", signature="model, metrics, device")
def _supervised_engine(call: Invocation) -> Value | None:
    if call.arguments.open or not call.operands.keys() <= {
        "model",
        "optimizer",
        "loss_fn",
        "metrics",
        "device",
    }:
        return None
    step = Bound(Library("ignite.supervised_step"), (), call.operands)
    return call.machine.invoke(Library(_ENGINE), call.span, step)


@builtin("ignite.supervised_step", signature="engine, batch")
def _supervised_step(call: Invocation) -> Value:
    machine, span, model = call.machine, call.span, call.value("model")
    pair, trains, outside = call.sequence("batch").items, call.given("optimizer"), machine.context
    if len(pair) != 2:
        return Unknown()
    if call.given("device"):
        pair = tuple(machine.invoke_method(part, "to", span, call.value("device")) for part in pair)
    machine.invoke_method(model, "train" if trains else "eval", span)
    machine.context = outside._replace(grad_enabled=trains)
    output = machine.invoke(model, span, pair[0])
    if trains:
        machine.invoke_method(call.value("optimizer"), "zero_grad", span)
        loss = machine.invoke(call.value("loss_fn"), span, output, pair[1])
        machine.invoke_method(loss, "backward", span)
        machine.invoke_method(call.value("optimizer"), "step", span)
    machine.context = outside
    return Unknown()


@builtin(f"{_ENGINE}.add_event_handler", signature="event, handler")
def _add_handler(call: Invocation) -> Value:
    handlers = call.instance.attributes.get(_HANDLERS)
    earlier = handlers.items if type(handlers) is Sequence else ()
    call.store(_HANDLERS, Sequence.of((*earlier, call.value("handler"))))
    return call.value("handler")


@builtin(f"{_ENGINE}.on", signature="event")
def _on_event(call: Invocation) -> Value:
    register = Method(Operand(call.receiver, call.span), "add", f"{_ENGINE}.add_event_handler")
    return Bound(register, (call.operand("event"),))


builtin(f"{_ENGINE}.__init__", signature="process_function")(start_runner)

"""Shared parts of libraries that run the training loop, plus accelerate and transformers.

Also models the spawning of processes.
"""

from __future__ import annotations

from collections.abc import Callable

from torchsleuth.source.interpreter import module_tree
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.loops import Loop
from torchsleuth.source.library.loaders import LOADER, placed
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    FALSE,
    NONE,
    TRUE,
    Device,
    Function,
    Instance,
    Library,
    Mapping,
    Number,
    Sequence,
    Tensor,
    Unknown,
    Value,
    new_identity,
)
from torchsleuth.source.values.modules import OPAQUE

_ACCELERATORS = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda"}


def for_each(call: Invocation, loader: Value, step: Callable[[Value], object]) -> None:
    batches = call.machine.iterate(Operand(loader, call.span))

    def body(batch: Value) -> bool:
        step(batch)
        return True

    loop = Loop(call.machine, call.span, body, loader)
    loop.finish(loop.run(batches))


def call_hook(call: Invocation, owner: Value, name: str, *values: Value) -> Value | None:
    """Calls the method if the project defines it."""
    hook = find_member(owner.cls, name) if type(owner) is Instance and owner.cls else None
    if type(hook) is not Function:
        return None
    count = len(hook.node.args.args) - 1
    return call.machine.invoke_method(owner, name, call.span, *values[:count])


@builtin("accelerate.Accelerator.__init__")
@builtin("transformers.Trainer.__init__", signature="model, args, data_collator, train_dataset")
def start_runner(call: Invocation) -> Value:
    call.instance.arguments = dict(call.operands)
    asked = call.text("accelerator")
    kind = _ACCELERATORS.get(asked or "", "symbolic")
    origins = (*call.value("accelerator").origins, call.origin)
    call.store("device", Device(kind, new_identity() if kind == "symbolic" else None, origins))
    call.store(OPAQUE, TRUE)
    call.record(call.name, call.receiver)
    return NONE


def take_over(call: Invocation, model: Value) -> Device:
    """Moves the model to the trainer's or accelerator's device, and returns that device."""
    device = call.instance.attributes.get("device")
    device = device if type(device) is Device else Device("symbolic", new_identity())
    if type(model) is Instance and model.is_module:
        changes: dict[str, object] = {"device": device}
        if any("precision" in name for name in call.instance.arguments):
            changes["dtype"] = None
        module_tree.change_tensors(call.machine, model, lambda tensor: tensor.updated(**changes))
    return device


@builtin("transformers.Trainer.train")
def _train(call: Invocation) -> Value:
    machine, given = call.machine, call.instance.arguments
    call.record(call.name)
    model = given["model"].value if "model" in given else Unknown()
    device = take_over(call, model)
    if type(model) is not Instance or "train_dataset" not in given:
        return Unknown()
    module_tree.set_mode(machine, model, TRUE)
    # TRL's trainers tokenize the data themselves.
    is_of_trl = call.instance.kinds[0].startswith("trl.")
    pads = "tokenizer" in given or "processing_class" in given or is_of_trl
    collator = (
        given["data_collator"].value if "data_collator" in given else Unknown() if pads else NONE
    )
    dataset, size = given["train_dataset"].value, Number.unknown("batch", low=1)
    loader = machine.invoke(Library(LOADER), call.span, dataset, size, collate_fn=collator)

    def step(batch: Value) -> None:
        batch = machine.thaw(placed(machine.current(batch), device))
        loss = call_hook(call, call.receiver, "compute_loss", model, batch, FALSE, Unknown())
        if type(loss) is Tensor:
            machine.call_method(Operand(loss, call.span), "backward", Arguments(call.span))
        elif loss is None:
            inputs = machine.current(batch)
            named = inputs.entries.items() if type(inputs) is Mapping else ()
            arguments = Arguments(call.span)
            for key, value in named:
                # The default collator renames `label` to `labels`, and makes 32-bit floats.
                is_double = type(value) is Tensor and value.dtype and value.dtype.name == "float64"
                value = Unknown() if is_double else value
                arguments.keywords["labels" if key == "label" else str(key)] = Operand(
                    value, call.span
                )
            arguments.more_keywords = not getattr(inputs, "complete", False)
            machine.call(model, arguments)

    for_each(call, loader, step)
    module_tree.forget_placement(machine, model)
    return Unknown()


@builtin("accelerate.Accelerator.prepare")
def _prepare(call: Invocation) -> Value:
    call.record(call.name)
    prepared = []
    for value in call.arguments.values:
        device = take_over(call, value)
        if type(value) is Instance and LOADER in value.kinds:
            call.machine.store(value.attributes, "<device>", device)
            call.machine.store(value.attributes, "sampler", Unknown())
        prepared.append(value)
    if call.arguments.open:
        return Unknown()
    return prepared[0] if len(prepared) == 1 else Sequence.of(prepared)


@builtin("accelerate.Accelerator.backward", signature="loss")
@builtin("lightning.LightningModule.manual_backward", signature="loss")
def _backward(call: Invocation) -> Value:
    loss = call.operand("loss")
    arguments = call.arguments.with_positional([])
    arguments.keywords = {k: v for k, v in arguments.keywords.items() if k != "loss"}
    return call.machine.call_method(loss, "backward", arguments)


@builtin(
    "torch.multiprocessing.spawn", "torch.multiprocessing.start_processes", signature="fn, args"
)
def _spawn(call: Invocation) -> Value:
    given = call.sequence("args") if call.given("args") else Sequence.of(())
    call.record(call.name)
    arguments = Arguments.of(call.span, Number.unknown("rank", low=0), *given.items)
    arguments.more_positional = given.rest
    call.machine.call(call.value("fn"), arguments)
    return Unknown()


@builtin("multiprocessing.Process", "torch.multiprocessing.Process")
def _worker(call: Invocation) -> Value | None:
    """Runs the target, then undoes its changes, as they stay in the other process."""
    given = call.sequence("args") if call.given("args") else Sequence.of(())
    if given.complete and not call.given("kwargs"):
        mark = len(call.machine.trail)
        with call.machine.scope("branch", call.span):
            call.machine.invoke(call.value("target"), call.span, *given.items)
        call.machine.undo(mark)
    return None

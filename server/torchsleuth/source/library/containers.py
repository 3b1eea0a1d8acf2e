"""Modules that hold other modules: `Sequential`, the lists and dictionaries, and wrappers."""

from __future__ import annotations

from dataclasses import replace

from torchsleuth.source.interpreter import collections, instances, misuses
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.loops import general_element
from torchsleuth.source.library.dictionaries import updated
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    Mapping,
    Sequence,
    Slice,
    Unknown,
    Value,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE

_FREE_DEPTH = 4


@builtin("torch.nn.Sequential.__init__")
def _sequential(call: Invocation) -> Value:
    misuses.check_layers(call.machine, call.arguments)
    items = replace(call.arguments.from_position(0), kind="list", origins=(call.origin,))
    only = (
        collections.content_of(items.items[0])
        if len(items.elements) == len(items.items) == 1
        else None
    )
    if type(only) is Mapping and only.complete:
        items = Sequence.of(only.entries.values(), "list", fields=tuple(map(str, only.entries)))
    elif type(only) is Mapping:
        items = collections.mapping_view(only, "values")
    call.instance.arguments = call.operands
    call.store(ITEMS, items)
    return NONE


@builtin("torch.nn.Sequential.forward", signature="input")
def _forward(call: Invocation) -> Value:
    """Runs a `Sequential`. Deep nesting is charged to the budget.

    Containers may hold themselves, or one another many times over.
    """
    if len(call.positional) > 1:
        misuses.note(call.machine, "several-inputs", call.span, Operand(call.receiver, call.span))
    running, budget = call.machine.memory["running containers"], call.machine.budget
    is_deep = len(running) >= _FREE_DEPTH
    budget.spent += is_deep
    if call.receiver in running or (is_deep and not budget.has_spare):
        return Unknown()
    running[call.receiver] = NONE
    try:
        return _through_layers(call)
    finally:
        del running[call.receiver]


def _through_layers(call: Invocation) -> Value:
    machine, operand = call.machine, call.operand("input")
    items = call.instance.attributes.get(ITEMS)
    if type(items) is not Sequence:
        return Unknown()
    for layer in items.items:
        operand = Operand(machine.call(layer, Arguments(call.span, [operand])), call.span)
    if items.rest is None:
        return operand.value
    # How many more layers there are, and in which order, is not known.
    machine.invoke(items.rest, call.span, Unknown())
    return Unknown()


@builtin("torch.nn.Sequential.__getitem__", "torch.nn.ModuleList.__getitem__", signature="index")
def _item(call: Invocation) -> Value:
    items, index = call.instance.attributes.get(ITEMS), call.value("index")
    if type(items) is not Sequence:
        return Unknown()
    if type(index) is not Slice:
        position, count = getattr(index, "integer", None), len(items.items)
        is_whole = items.complete and OPAQUE not in call.instance.attributes
        if position is not None and is_whole and not -count <= position < count:
            return call.machine.item(Operand(items, call.span), call.operand("index"), call.span)
        return collections.element_at(items, index) if position is not None else _any_layer(items)
    part = instances.blank(call.machine, None, call.instance.kinds, call.arguments)
    call.machine.store(part.attributes, ITEMS, collections.sliced(items, index))
    return part


def _any_layer(items: Sequence) -> Value:
    return general_element(items.elements) if items.elements else Unknown()


@builtin("torch.nn.ModuleList.__init__", signature="modules")
@builtin("torch.nn.ParameterList.__init__", signature="modules")
def _module_list(call: Invocation) -> Value:
    items = call.sequence("modules") if call.given("modules") else Sequence.of(())
    call.store(ITEMS, replace(items, kind="list", source=None))
    return NONE


@builtin("torch.nn.ModuleDict.__init__", "torch.nn.ParameterDict.__init__")
def _module_dict(call: Invocation) -> Value:
    call.store(ITEMS, updated(call, Mapping({})))
    return NONE

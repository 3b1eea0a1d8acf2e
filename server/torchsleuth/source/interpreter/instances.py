"""Building objects, and calling modules."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import enumerations, forgetting, misuses, module_tree
from torchsleuth.source.interpreter.classes import (
    CONSTRUCTOR,
    find_member,
    has_method,
    library_method,
)
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.modelled import call_library, remember_arguments
from torchsleuth.source.names import DATASET, MODULE, kinds_of
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    TRUE,
    Class,
    Function,
    Instance,
    Library,
    Origin,
    Sequence,
    Unknown,
    Value,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

HOOKED = "<hooked>"
PRE_HOOKS = "<hooks before forward>"
# Bases that bring no state of their own.
_TRANSPARENT = {MODULE, DATASET, "torch.utils.data.IterableDataset", "typing.NamedTuple"}
_TRANSPARENT |= {"lightning.LightningModule", "lightning.LightningDataModule"}


def blank(
    machine: Machine, cls: Class | None, kinds: tuple[str, ...], arguments: Arguments
) -> Instance:
    name = cls.name if cls else kinds[0]
    origins = (Origin(arguments.span, "operation", name),)
    instance = Instance(cls, kinds, arguments.span, {}, {}, origins)
    if MODULE in kinds:
        machine.store(instance.attributes, "training", TRUE)
        machine.budget.meet_layer(machine.context)
    if cls is not None and cls.opaque:
        machine.store(instance.attributes, OPAQUE, TRUE)
    return instance


def allocate(machine: Machine, arguments: Arguments) -> Value:
    """Models `object.__new__`. Tuples and tensors get their content here, so are unknown."""
    cls = arguments.positional[0].value if len(arguments.positional) == 1 else None
    if type(cls) is not Class or cls.is_record or not _TRANSPARENT.issuperset(cls.libraries):
        return Unknown()
    return blank(machine, cls, cls.libraries, arguments)


def instantiate(machine: Machine, cls: Class, arguments: Arguments) -> Value:
    if enumerations.is_enumeration(cls):
        return enumerations.member_for(cls, arguments.values)
    if not _takes_arguments(cls) and misuses.is_given_data(machine, cls, arguments):
        return Unknown()
    instance: Value
    if maker := find_member(cls, "__new__"):
        instance = machine.call(maker, arguments.after(Operand(cls, arguments.span)))
        if type(instance) is not Instance or instance.cls is not cls:
            return Unknown()
        instance.span = arguments.span
    else:
        instance = blank(machine, cls, cls.libraries, arguments)
    initializer = find_member(cls, "__init__")
    if _has_generated_initializer(cls.order):
        _initialize_record(machine, cls, instance, arguments)
    elif initializer is not None:
        machine.call(initializer, arguments.after(Operand(instance, arguments.span)))
    else:
        initialize_library_part(machine, instance, arguments)
    return instance


def _takes_arguments(cls: Class) -> bool:
    initializer = find_member(cls, "__init__")
    if type(initializer) is not Function:
        return initializer is not None or cls.opaque or cls.is_record or cls.libraries != (MODULE,)
    signature = initializer.node.args
    return bool(signature.vararg) or len(signature.posonlyargs) + len(signature.args) > 1


def _has_generated_initializer(order: tuple[Class, ...]) -> bool:
    """Whether a dataclass or named tuple precedes every class with a written `__init__`."""
    first = next((cls for cls in order if cls.is_record or "__init__" in cls.attributes), None)
    return first is not None and "__init__" not in first.attributes


def _initialize_record(
    machine: Machine, cls: Class, instance: Instance, arguments: Arguments
) -> None:
    given = arguments.named(*cls.fields)
    values = []
    for name in cls.fields:
        value = given[name].value if name in given else None
        if value is None and not arguments.open:
            value = field_default(machine, cls, name, arguments)
        values.append(value or Unknown(name))
        machine.store(instance.attributes, name, values[-1])
    if "typing.NamedTuple" in cls.libraries:
        machine.store(instance.attributes, ITEMS, Sequence.of(values, fields=cls.fields))
    if find_member(cls, "__post_init__"):
        machine.invoke_method(instance, "__post_init__", arguments.span)


def field_default(machine: Machine, cls: Class, name: str, arguments: Arguments) -> Value | None:
    default = find_member(cls, name)
    constructor = find_member(cls, CONSTRUCTOR) if default is None else None
    defaults = constructor.views.get("__defaults__") if type(constructor) is Unknown else None
    if type(defaults) is Sequence and defaults.complete:
        return dict(zip(cls.fields[::-1], defaults.items[::-1], strict=False)).get(name)
    if type(default) is not Instance or "dataclasses.Field" not in default.kinds:
        return default
    factory = default.arguments.get("default_factory")
    if factory is not None:
        return machine.invoke(factory.value, arguments.span)
    return default.arguments["default"].value if "default" in default.arguments else None


def construct(machine: Machine, name: str, arguments: Arguments) -> Value | None:
    """An instance of a library's class, if anything is known about the class."""
    kinds = kinds_of(name)
    if len(kinds) == 1 and name != MODULE and library_method(kinds, "__init__") is None:
        return None
    if misuses.is_given_data(machine, Library(name), arguments):
        return Unknown()
    instance = blank(machine, None, kinds, arguments)
    initialize_library_part(machine, instance, arguments)
    return instance


def initialize_library_part(machine: Machine, instance: Instance, arguments: Arguments) -> Value:
    record = next((c for c in instance.cls.order if c.is_record), None) if instance.cls else None
    if record is not None and not instance.kinds and "__init__" not in record.attributes:
        _initialize_record(machine, record, instance, arguments)  # Reached through `super()`.
        return NONE
    model = library_method(instance.kinds, "__init__")
    if model is not None and call_library(machine, model, arguments, instance) is not None:
        return NONE
    if not _TRANSPARENT.issuperset(instance.kinds) or OPAQUE in instance.attributes:
        operands = machine.record(
            f"{instance.kinds[0] if instance.kinds else '?'}.__init__",
            arguments.span,
            arguments.named(),
            layer=instance,
        ).operands
        remember_arguments(machine, instance, operands, arguments)
        machine.store(instance.attributes, OPAQUE, TRUE)
        for value in arguments.values:
            if type(value) is Instance and value.is_module:
                module_tree.forget_placement(machine, value)
    return NONE


def call_module(machine: Machine, module: Instance, arguments: Arguments) -> Value:
    receiver = Operand(module, arguments.span)
    machine.budget.meet_layer(machine.context, module)
    if HOOKED in module.attributes:
        # A hook may replace the input, the output or the weights.
        for value in arguments.values:
            forgetting.forget(machine, value)
        arguments = Arguments(arguments.span, more_positional=Unknown(), more_keywords=True)
    for hook in getattr(module.attributes.get(PRE_HOOKS), "elements", ()):
        machine.invoke(hook, arguments.span, module, arguments.from_position(0))
    record = None
    if module.cls is not None or not has_method(module, "forward") or ITEMS in module.attributes:
        record = machine.record("Module.__call__", arguments.span, arguments.named(), layer=module)
    result = machine.call_method(receiver, "forward", arguments)
    if record is not None:
        record.result = machine.current(result)
    return Unknown() if HOOKED in module.attributes else result

"""Two devices that meet in one operation, as the source shows them."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import permutations

from torchsleuth.findings import Location
from torchsleuth.source.facts import Conflict, Facts, Operand, Operation
from torchsleuth.source.interpreter.module_tree import descendants, members
from torchsleuth.source.values import Device, Instance, Span, Tensor, Unknown, Value
from torchsleuth_rules.support.lineage import earlier_operations, tensors_in
from torchsleuth_rules.support.names import LOADER, MODULE_CALL
from torchsleuth_rules.support.places import child, function_name, is_part_of, parent

MOVES = ("Tensor.to", "Tensor.cuda")
_DEFAULT_CHANGERS = ("torch.set_default_device", "torch.set_default_tensor_type")


@dataclass(frozen=True)
class Mismatch:
    """A tensor that stayed on the CPU meets one on `device` at `site`.

    `stray` and `anchor` are the user's expressions for the two, where there are any. `made` is
    the call that put the stray on the CPU, and `placed` the one that chose `device`. The stray is
    a weight of the model built at `model`, or a module's plain `attribute`, or part of a batch.
    `is_hard_coded` says that `device` is used whatever the machine and the flags.
    """

    site: Span
    callers: tuple[Span, ...]
    device: str
    stray: Span | None = None
    anchor: Span | None = None
    made: Span | None = None
    placed: Location | None = None
    model: Span | None = None
    attribute: Span | None = None
    is_batch: bool = False
    is_hard_coded: bool = False


@dataclass(frozen=True)
class DeviceClash:
    """A conflict of the source, with its side on the CPU told from the other."""

    conflict: Conflict
    stray: Operand | None
    anchor: Operand | None
    tensor: Tensor | None
    cpu: Device
    other: Device

    @property
    def operation(self) -> Operation:
        return self.conflict.operation

    def shares_placement(self, tensor: Tensor | None) -> bool:
        """Whether a tensor is on the CPU for the same reason as the stray."""
        return bool(tensor and tensor.device and tensor.device.origins == self.cpu.origins)


def clashes(facts: Facts) -> Iterator[DeviceClash]:
    """Each conflict, but for those that only follow from an earlier one."""
    conflicts = facts.conflicts("device-mismatch")
    if not conflicts or any(facts.references(_DEFAULT_CHANGERS)):
        return
    earlier: list[Operation] = []
    for conflict in sorted(conflicts, key=lambda c: c.operation.order):
        clash, operation = _clash(conflict), conflict.operation
        spoiled = {before.span for before in earlier if before.trace is operation.trace}
        earlier.append(operation)
        origins = clash.tensor.origins if clash and clash.tensor else ()
        is_fallout = any(origin.span in spoiled for origin in origins)
        if clash and not is_fallout and not _is_moved_by_hand(clash):
            yield clash


def _is_moved_by_hand(clash: DeviceClash) -> bool:
    """Whether a module that holds the stray overrides `_apply`, which every move goes through."""
    return any(
        clash.shares_placement(store.tensor("value"))
        for store in earlier_operations(clash.operation)
        if store.name == "python.setattr" and store.layer and store.layer.cls
        if any("_apply" in base.attributes for base in store.layer.cls.order)
    )


def _clash(conflict: Conflict) -> DeviceClash | None:
    first, second = conflict.found, conflict.expected
    if not isinstance(first, Device) or not isinstance(second, Device):
        return None
    operands = [conflict.operation.operand(name) for name in (*conflict.operands, "", "")[:2]]
    if second.kind == "cpu":
        first, second, operands = second, first, operands[::-1]
    if first.kind != "cpu":
        return None
    given = tensors_in(operands[0].value) if operands[0] else []
    tensor = next((t for t in given if t.device and t.device.kind == "cpu"), None)
    return DeviceClash(conflict, operands[0], operands[1], tensor, first, second)


def suspected_clash(operations: Iterable[Operation]) -> DeviceClash | None:
    """A run has shown that devices differ on this line, so one known side is enough."""
    pairs = [
        (operation, stray, anchor)
        for operation in operations
        if not operation.name.startswith(("?", "operator.", "Module.", "python.", *MOVES))
        for stray, anchor in permutations(operation.operands, 2)
    ]
    for wanted in (("cpu", "placed"), ("unknown", "placed"), ("cpu", "unknown")):
        found = [
            (operation, names)
            for operation, *names in pairs
            if tuple(_whereabouts(operation.operands[name].value) for name in names) == wanted
        ]
        if len({operation.span for operation, _ in found}) == 1:
            operation, names = found[0]
            stray, anchor = (operation.tensor(name) for name in names)
            cpu = stray.device if stray and wanted[0] == "cpu" else Device("cpu")
            other = Device("cuda", None, anchor.device.origins if anchor and anchor.device else ())
            return _clash(
                Conflict("device-mismatch", operation, "", tuple(names), cpu, other, certain=False)
            )
    return None


def _whereabouts(value: Value) -> str:
    if not isinstance(value, Tensor):
        return "unknown" if isinstance(value, Unknown) else ""
    if value.device is None:
        return "unknown"
    return "placed" if value.device.kind != "cpu" else "cpu" if value.rank != 0 else ""


def discarded_move(clash: DeviceClash) -> Operation | None:
    """A move of the stray, or of what it was made from, whose result was thrown away."""
    moves = [
        operation
        for operation in earlier_operations(clash.operation)
        if operation.discarded and operation.name in MOVES
        if clash.shares_placement(operation.tensor("input"))
    ]

    def feeds(move: Operation) -> bool:
        moved, stray = move.tensor("input"), clash.tensor
        return bool(moved and stray and set(moved.origins) <= set(stray.origins))

    return next(filter(feeds, moves), None)


def owns(module: Instance, clash: DeviceClash) -> bool:
    """Whether the stray is, or comes from, a registered tensor of the module."""
    return any(map(clash.shares_placement, _registered(module)))


def _registered(module: Instance) -> list[Tensor]:
    values = (value for _, part in descendants(module) for _, value in members(part))
    return [value for value in values if isinstance(value, Tensor) and value.role is not None]


def _is_all_on_cpu(module: Instance) -> bool:
    return all(tensor.device and tensor.device.kind == "cpu" for tensor in _registered(module))


def from_source(clash: DeviceClash) -> Mismatch:
    operation = clash.operation
    made = next((o.span for o in reversed(clash.cpu.origins) if o.role == "operation"), None)
    notes = {origin.note for origin in clash.tensor.origins} if clash.tensor else set()
    maker = next((o for o in earlier_operations(operation) if o.span == made), None)
    is_sliced = "operator.getitem" in notes and maker is not None and not maker.context.loops
    model = _unmoved_model(clash)
    return Mismatch(
        operation.span,
        operation.context.stack,
        clash.other.kind,
        stray=None if model else _written(clash.stray, operation),
        anchor=_written(clash.anchor, operation),
        made=made,
        placed=clash.other.origins[-1].location if clash.other.origins else None,
        model=model,
        is_hard_coded=clash.conflict.proven,
        attribute=None if model else _plain_attribute(clash),
        is_batch=LOADER in notes or (is_sliced and bool(operation.context.loops)),
    )


def _written(operand: Operand | None, operation: Operation) -> Span | None:
    """The operand's expression, if it is one of the operation's own."""
    if operand is None or not is_part_of(operand.span, operation.span):
        return None
    return operand.span if isinstance(operand.value, Tensor | Unknown) else None


def _unmoved_model(clash: DeviceClash) -> Span | None:
    """Where the outermost module was built that stayed behind with the stray among its weights."""
    layer = clash.operation.layer
    given = [argument.value for argument in layer.arguments.values()] if layer else []
    is_given = any(isinstance(value, Tensor) and clash.shares_placement(value) for value in given)
    if is_given or (clash.tensor is not None and clash.tensor.role is None):
        return None
    calls = [o for o in earlier_operations(clash.operation) if o.name == MODULE_CALL]
    running = [
        next((c for c in calls if c.span == span), None) for span in clash.operation.context.stack
    ]
    modules = [call.layer for call in (*running, clash.operation) if call and call.layer]
    built = [(module, module.span) for module in modules] + list(_assigned_models(clash.operation))
    return next((span for m, span in built if owns(m, clash) and _is_all_on_cpu(m)), None)


def _assigned_models(operation: Operation) -> Iterator[tuple[Instance, Span]]:
    """The models that variables of the operation's file hold, each with what was assigned."""
    for node, value in operation.trace.bindings.get(operation.span.file.path, ()):
        is_stored = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        if is_stored and isinstance(value, Instance) and value.is_module:
            assignment = parent(child(operation.span, node))
            if isinstance(assignment, ast.Assign):
                yield value, child(operation.span, assignment.value)


def _plain_attribute(clash: DeviceClash) -> Span | None:
    stray_origins = set(clash.tensor.origins) if clash.tensor else set()
    earlier = list(earlier_operations(clash.operation))
    moves = (operation.layer for operation in earlier if operation.name == "Module.to")
    moved = {part for model in moves if model for _, part in descendants(model)}
    for operation in (operation for operation in earlier if operation.layer in moved):
        value = operation.tensor("value") if operation.name == "python.setattr" else None
        if value and value.role is None and clash.shares_placement(value):
            is_source = not value.origins or value.origins[-1] in stray_origins
            if is_source and is_in_constructor(operation.span):
                return operation.span
    return None


def is_in_constructor(span: Span) -> bool:
    return function_name(span) == "__init__"

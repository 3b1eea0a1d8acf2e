"""Finds operations in the source that are given tensors on two devices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.source.facts import Conflict, Facts, Operand, Operation
from torchsleuth.source.values import Device, Instance, Tensor, tensors_in
from torchsleuth.source.values.modules import descendants, members
from torchsleuth_rules.support.lineage import earlier_operations

MOVES = ("Tensor.to", "Tensor.cuda")
DEFAULT_CHANGERS = ("torch.set_default_device", "torch.set_default_tensor_type")


@dataclass(frozen=True)
class DeviceClash:
    """A device conflict in the source. `stray` is its CPU operand, and `anchor` the other."""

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
    """Yields each device conflict, except those that only follow from an earlier one."""
    conflicts = facts.conflicts("device-mismatch")
    if not conflicts or any(facts.references(DEFAULT_CHANGERS)):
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


def discarded_move(clash: DeviceClash) -> Operation | None:
    """Finds a move of the stray, or of its source, whose result was thrown away."""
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

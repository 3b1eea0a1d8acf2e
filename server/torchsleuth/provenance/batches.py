"""Finds out whether the failing step was given a loader's short last batch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.provenance.graph import LastBatch
from torchsleuth.source.trace import Conflict, Operation
from torchsleuth.source.values import Number, Value

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Batch


def inferred_batch(failing: Operation, conflict: Conflict | None) -> LastBatch | None:
    """A certain conflict already fails on the first batch, so the last one is not its cause."""
    if conflict is not None and conflict.certain:
        return None
    earlier = reversed(failing.trace.operations[: failing.order])
    reading = next((other for other in earlier if other.name == "DataLoader.__iter__"), None)
    if reading is None or reading.layer is None:
        return None
    settings = reading.layer.attributes
    full, samples = _integer(settings.get("batch_size")), _integer(reading.value("samples"))
    size = samples % full if samples and full else None
    if _integer(settings.get("drop_last")) or full == 1 or size == 0:
        return None
    return LastBatch(reading.layer.span.location, full, size)


def measured_batch(batch: Batch) -> LastBatch | None:
    full = next((s.value for s in batch.settings if s.name == "batch_size"), None)
    if batch.loader is None or not isinstance(full, int) or full <= (batch.size or 0):
        return None
    return LastBatch(batch.loader, full, batch.size)


def _integer(value: Value | None) -> int | None:
    return value.integer if isinstance(value, Number) else None

"""Walks back from the line where CUDA reported an error to the operations that may have failed."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set

from torchsleuth.findings import Location
from torchsleuth.logs import Incident
from torchsleuth.source import values
from torchsleuth.source.facts import Facts, Operation

_MOST_CANDIDATES = 6
_ASYNCHRONOUS = re.compile(r"device.?side assert|asynchronously reported", re.IGNORECASE)
_WAITS_FOR_KERNELS = {"item", "tolist", "cpu"}
_SUBSCRIPTS = {"getitem", "setitem"}
_RUNS_INSIDE = {"transformers.forward": {"embedding", "cross_entropy"}}


def is_reported_late(incident: Incident) -> bool:
    return bool(incident.kernel_assertions or _ASYNCHRONOUS.search(incident.message))


def operations_before(stack: Sequence[Location], facts: Facts) -> list[Operation]:
    """What ran up to the innermost frame, newest first, since the GPU was last waited for."""
    if not stack:
        return []
    site = stack[-1]
    arrivals = facts.operations_at(site.path, site.line) or facts.operations_under(
        site.path, site.line
    )
    if not arrivals:
        return []
    last = max(arrivals, key=lambda arrival: (_shared_frames(arrival, stack), arrival.order))
    earlier = []
    for operation in reversed(last.trace.operations[: last.order + 1]):
        if operation.context.excludes(last.context):
            continue
        waited = _waits(operation) and last.context.implies(operation.context)
        if waited and not operation.location.touches(site):
            break
        earlier.append(operation)
    return earlier


def candidates_among(earlier: Sequence[Operation], names: Set[str]) -> tuple[Location, ...]:
    places = (operation.location for operation in earlier if _could_fail_as(operation, names))
    return tuple(dict.fromkeys(places))[:_MOST_CANDIDATES]


def _shared_frames(operation: Operation, stack: Sequence[Location]) -> int:
    callers = [span.location for span in operation.context.stack]
    return sum(any(frame.touches(caller) for caller in callers) for frame in stack)


def _short_name(operation: Operation) -> str:
    """The name as signatures spell it, without its module or an in-place underscore."""
    return operation.name.rpartition(".")[2].rstrip("_")


def _waits(operation: Operation) -> bool:
    if _short_name(operation) not in _WAITS_FOR_KERNELS:
        return False
    tensor = operation.tensor("input")
    return bool(tensor and tensor.device and tensor.device.kind == "cuda")


def _could_fail_as(operation: Operation, names: Set[str]) -> bool:
    name = _short_name(operation)
    if name not in _SUBSCRIPTS:
        return bool(names & _RUNS_INSIDE.get(operation.name, {name}))
    # Integers and slices are checked on the host, at once; only a tensor index reaches a kernel.
    indexed, index = [operand.value for operand in operation.operands.values()][:2]
    on_host = isinstance(indexed, values.Tensor) and indexed.library == "numpy"
    parts = index.elements if isinstance(index, values.Sequence) else (index,)
    by_tensor = any(isinstance(part, values.Tensor) for part in parts)
    return name in names and by_tensor and not on_host

"""Amounts of memory, as allocators print them and as a replay measured them."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchsleuth.findings import Evidence, Related
from torchsleuth.findings.phrases import counted, size_text
from torchsleuth.source.values import Span, Tensor
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.observed import seen
from torchsleuth_rules.support.places import ancestors
from torchsleuth_rules.support.wording import code, shape_text

if TYPE_CHECKING:
    from torchsleuth.engine.rule import Failure
    from torchsleuth.replay.observations import Allocation, Observation

SIZE = r"(\d{1,20}(?:\.\d{1,9})?) ?(bytes|[KMGTPE]i?B)"
_PREFIXES = "KMGTPE"
_MOST_ALLOCATIONS = 3


def size_in(pattern: str, message: str) -> float | None:
    """Reads the size, in bytes, that the message has where `pattern` has `{}`."""
    found = re.search(pattern.replace("{}", SIZE), message, re.IGNORECASE)
    if found is None:
        return None
    return float(found[1]) * 2.0 ** (10 * (_PREFIXES.find(found[2][0].upper()) + 1))


@dataclass(frozen=True)
class GpuMemory:
    """What an out-of-memory message says, in bytes.

    `spare` is what torch has reserved but not allocated, and `elsewhere` what it does not hold.
    """

    requested: float
    capacity: float
    free: float
    allocated: float
    spare: float
    elsewhere: float

    @classmethod
    def read(cls, message: str) -> GpuMemory | None:
        def size(*patterns: str) -> float | None:
            return next((s for p in patterns if (s := size_in(p, message)) is not None), None)

        requested = size("Tried to allocate {}")
        capacity = size("{} total capacity", "total capaci?ty of {}", "max allowed: {}")
        allocated = size("{} already allocated", "{} is allocated by PyTorch", "MPS allocated: {}")
        if requested is None or not capacity or allocated is None:
            return None
        reserved = size("{} reserved in total")
        spare = size("{} is reserved by PyTorch but unallocated", "{} cached") or 0
        spare = spare if reserved is None else max(reserved - allocated, 0)
        free = size("{} (?:is )?free")
        if free is None:  # MPS reports what others hold instead of what is free.
            free = max(capacity - allocated - (size("other allocations: {}") or 0), 0)
        elsewhere = max(capacity - free - allocated - spare, 0)
        return cls(requested, capacity, free, allocated, spare, elsewhere)

    def __str__(self) -> str:
        return (
            f"of {size_text(self.capacity)}, tensors hold {size_text(self.allocated)}, "
            f"{size_text(self.spare)} is reserved but unused, {size_text(self.elsewhere)} is held "
            f"outside torch's allocator and {size_text(self.free)} is free"
        )


def refused_tensor(failure: Failure, requested: float) -> tuple[str, list[Related]]:
    """Finds the failing line's shape of `requested` bytes, and where its largest size is set."""
    site, facts = failure.site, failure.facts
    for operation in facts.operations_at(site.path, site.line) if facts and site else ():
        dims = operation.result.shape.dims if isinstance(operation.result, Tensor) else ()
        shape = [size.integer or 0 for size in dims]
        # The message rounds the size, and the source does not always show the dtype.
        if any(math.isclose(math.prod(shape) * n, requested, rel_tol=0.01) for n in (1, 2, 4, 8)):
            largest = max(dims, key=lambda size: size.integer or 0, default=None)
            origin = written_at(largest)
            if largest and origin:
                name = _name_given_to(origin.span)
                said = f"{code(name)} is" if name else "one size is"
                text = f"{shape_text(shape)}, where {said} {largest.integer:,}"
                return text, [Related(origin.location, "the largest size is set here")]
            return shape_text(shape), []
    return "", []


def _name_given_to(value: Span) -> str:
    around = ancestors(value)[:2]
    match around:
        case [ast.Assign(targets=[target]) | ast.AnnAssign(target=target), *_]:
            return last_name(target)
        case [ast.Tuple(elts=values), ast.Assign(targets=[ast.Tuple(elts=names)])]:
            named = zip(names, values, strict=False)
            return next((last_name(name) for name, node in named if node is value.node), "")
    return ""


def allocation_evidence(observation: Observation | None) -> list[Evidence]:
    return [
        seen(
            f"{size_text(held.size)} is alive from {held.location or 'library code'}: {_what(held)}"
        )
        for held in _largest(observation)
    ]


def related_allocations(observation: Observation | None) -> list[Related]:
    return [
        Related(held.location, f"{size_text(held.size)} of live tensors were made here")
        for held in _largest(observation)
        if held.location
    ]


def _largest(observation: Observation | None) -> list[Allocation]:
    allocations = observation.memory if observation else ()
    return sorted(allocations, key=lambda held: -held.size)[:_MOST_ALLOCATIONS]


def _what(held: Allocation) -> str:
    graph = ", with its graph" if held.requires_grad else ""
    largest = f"{held.dtype} {shape_text(held.shape)}{graph}"
    return f"{counted(held.count, 'tensor')}, the largest {largest}" if held.count > 1 else largest

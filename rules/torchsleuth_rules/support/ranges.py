"""Labels and ids outside the range that an operation accepts, as source and run show them."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable
from dataclasses import replace

from torchsleuth.blame.breach import Breach
from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import ZERO, Number, Origin, Span, Tensor, describe_size, equal, less
from torchsleuth_rules.support.blame import if_unplaced, report
from torchsleuth_rules.support.dataflow import last_name

_REACHING = (
    *("arange", "randint", "randperm", "integers", "randrange", "permutation", "choice"),
    *("full", "full_like", "new_full", "fill_", "pad", "pad_sequence", "where", "masked_fill"),
)


class RangeRule(Rule):
    """A rule whose violation is a `Breach`."""

    concerns = "values"

    def disagreement(self, failure: Failure) -> None:
        """Always None, because the breach already holds the sizes."""

    def stated(self, breach: Breach, message: str, failure: Failure | None = None) -> Finding:
        """Builds the finding at the operation that raises.

        The failure counts as certain only if no element is valid.
        """
        operation, bound = breach.operation, breach.bound
        if operation is None or breach.mark is None:
            place = operation.location if operation else failure.site if failure else None
            return self.finding(
                message + (if_unplaced(failure) if failure else ""),
                place,
                raised_at=place,
                certainty="likely" if operation or breach.is_measured else "unknown",
            )
        tensor = tensor_of(breach)
        low, high = (tensor.values.low, tensor.values.high) if tensor else breach.mark.bounds
        certain = high < 0 or bool(bound and low >= bound.high)
        expected = None if breach.is_negative else bound
        conflict = Conflict(self.name, operation, "", (), breach.mark, expected, certain)
        return report(self, conflict, message)


def tensor_of(breach: Breach) -> Tensor | None:
    return breach.operation.tensor(breach.operand) if breach.operation else None


def value_text(breach: Breach) -> str:
    """The offending value as text, or an empty string if it is not known."""
    if breach.value is not None:
        return f"{breach.value:.10g}"
    return describe_size(breach.mark).strip("?") if breach.mark else ""


def breach_of(
    operation: Operation, name: str, mark: Number | None, bound: Number | None, facts: Facts | None
) -> Breach:
    tensor, operand = operation.tensor(name), operation.operands.get(name)
    marks = tensor.values.marks if tensor else ()
    return Breach(
        name,
        operation,
        facts,
        operand.span.location if operand else None,
        value=mark.constant if mark else None,
        size=bound.integer if bound else None,
        levels=frozenset(other.constant for other in marks if other.constant is not None),
        mark=mark,
        bound=bound,
    )


def breaches(
    operation: Operation, name: str, size: Number | None, facts: Facts | None = None
) -> list[Breach]:
    """The operand's out-of-range values, highest first.

    With an unknown size, only negative values are known to be wrong.
    """
    tensor = operation.tensor(name)
    if tensor is None or name not in operation.operands:
        return []
    if tensor.dtype and not tensor.dtype.name.startswith(("int", "uint")):
        return []
    if _is_tested(operation, operation.operands[name].span):
        return []
    kept = (mark for mark in tensor.values.marks if not _is_sliced_off(mark, tensor))
    return [
        breach_of(operation, name, mark, size, facts)
        for mark in sorted(kept, key=lambda mark: mark.constant or 0, reverse=True)
        if less(mark, ZERO) or (size and less(mark, size) is False and _is_expected(mark))
    ]


def is_within(tensor: Tensor | None, size: Number | None) -> bool:
    """Whether every element is sure to be from 0 to `size - 1`."""
    return bool(tensor and size and tensor.values.within(0, size.low - 1))


def as_run(failure: Failure, in_source: Iterable[Breach], otherwise: Breach) -> Breach:
    """The breach that the run showed, with as much from the source as agrees with it."""
    value, size = _reported(failure)
    breach = next((b for b in in_source if _agrees(b, value, size)), otherwise)
    bound = breach.bound
    is_other = bound and size is not None and equal(bound, Number(size)) is False
    if is_other or (bound and value is not None and 0 <= value < bound.low):
        breach = replace(breach, bound=None, size=None)  # The defaults were overridden.
    breach = replace(
        breach,
        facts=failure.facts,
        value=breach.value if value is None else value,
        size=breach.size if size is None else size,
    )
    seen = failure.observation
    if seen is None or seen.violation is None:
        return breach
    operand = seen.operand(seen.violation.operand)
    levels = {level for level, _ in seen.violation.histogram}
    breach = replace(breach, seen=seen.violation.total)
    data = seen.data if seen.data and seen.data.kind == "range" else None
    # If the loop shifts the labels, the dataset's own values differ and are not used.
    if data and any(level == breach.value for level, _ in data.levels):
        levels.update(level for level, _ in data.levels)
        levels = {0, int(data.value)} if data.is_two_tone and data.value.isdecimal() else levels
        breach = replace(breach, seen=max(breach.seen, data.scanned), is_bound_right=data.is_stray)
    return replace(
        breach,
        measured_as=seen.violation.operand,
        place=(operand and operand.location) or breach.place,
        levels=frozenset(levels).union(breach.levels if breach.mark else ()),
        is_measured=True,
    )


def _reported(failure: Failure) -> tuple[float | None, int | None]:
    """The first invalid value, and how many were valid."""
    broken = failure.observation.violation if failure.observation else None
    if broken and broken.elements:
        size = int(broken.high) + 1 if math.isfinite(broken.high) else None
        return broken.elements[0].value, size
    names = ("target", "index", "size", "last")
    told = {name: int(failure.details[name]) for name in names if name in failure.details}
    size = told["last"] + 1 if "last" in told else told.get("size")
    return told.get("target", told.get("index")), size


def _agrees(breach: Breach, value: float | None, size: int | None) -> bool:
    if breach.is_negative or breach.bound is None:
        return value is None or value < 0
    if size is not None and equal(breach.bound, Number(size)) is False:
        return False
    tensor = tensor_of(breach)
    return value is None or breach.bound.low <= value <= (tensor.values.high if tensor else value)


def _is_tested(operation: Operation, operand: Span) -> bool:
    """Whether it runs under a test of these very values, such as `if labels.max() < classes`."""
    names = {node.id for node in ast.walk(operand.node) if isinstance(node, ast.Name)}
    for scope in operation.context.within("branch", "guard"):
        words = {last_name(node) for node in ast.walk(scope.span.node)}
        if words & names and words & {"max", "min", "any", "all"}:
            return True
    return False


def _is_sliced_off(mark: Number, tensor: Tensor) -> bool:
    """Whether the mark was written to `x[:, :n]` and the tensor is `x[:, n:]`, or the reverse."""
    written = [_last_slice(origin) for origin in mark.origins if origin.note.endswith("setitem")]
    taken = [_last_slice(origin) for origin in tensor.origins if origin.note.endswith("getitem")]
    return any(
        (stop and stop == other_start) or (start and start == other_stop)
        for start, stop in written
        for other_start, other_stop in taken
    )


def _last_slice(origin: Origin) -> tuple[str, str]:
    slices = [node for node in ast.walk(origin.span.node) if isinstance(node, ast.Slice)]
    bounded = [(part.lower, part.upper) for part in slices if part.lower or part.upper]
    start, stop = bounded[0] if bounded else (None, None)
    return ast.unparse(start) if start else "", ast.unparse(stop) if stop else ""


def _is_expected(mark: Number) -> bool:
    """Whether the value is expected to occur: a constant, or a symbol drawn or filled in.

    Another symbol, such as the size of a growing table, may never occur.
    """
    notes = (origin.note.rpartition(".")[2] for origin in mark.origins)
    return mark.constant is not None or any(note in _REACHING for note in notes)

"""Labels and ids outside the range that an operation accepts, and where they came in."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Location
from torchsleuth.source.facts import Conflict, Operand, Operation
from torchsleuth.source.values import ZERO, Number, Origin, Span, Tensor, Unknown, equal, less
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.edits import Edits, shift
from torchsleuth_rules.support.lineage import path_back, tensors_in
from torchsleuth_rules.support.literals import literal_at, written_origins
from torchsleuth_rules.support.marks import is_expected, is_sliced_off, is_tested
from torchsleuth_rules.support.names import short_name
from torchsleuth_rules.support.observed import first_appearance
from torchsleuth_rules.support.places import ancestors, child, parent

if TYPE_CHECKING:
    from torchsleuth.replay import observations

_NUMBERING = ("digitize", "bucketize", "searchsorted", "argmax", "gt", "ge", "lt", "le")
_PARSERS = ("int", "float")
_PARSES = re.compile(r"\b(?:int|float)\(")


@dataclass(frozen=True)
class Stray:
    """A `value` expected in the operand `name`, where only 0 to `size - 1` will do."""

    operation: Operation
    name: str
    tensor: Tensor
    value: Number
    size: Number | None

    @property
    def operand(self) -> Operand:
        return self.operation.operands[self.name]

    @property
    def is_negative(self) -> bool:
        return self.value.high < 0

    @property
    def excess(self) -> int | None:
        """By how much the size falls short."""
        return (self.value - self.size + 1).integer if self.size and not self.is_negative else None

    @property
    def counts_from_one(self) -> bool:
        return self.excess == 1 and self.tensor.values.low == 1

    @property
    def entry(self) -> Span:
        """Where the value is written, or else the expression that first gives it."""
        written = written_origins(self.value)
        return self.offset or (written[0].span if written else self.maker)

    @property
    def offset(self) -> Span | None:
        """The 1 of `enumerate(names, 1)` or `index + 1` that makes the values count from it."""
        marks = self.tensor.values.marks if self.counts_from_one else ()
        for origin in (origin for mark in marks for origin in mark.origins):
            around = [n for n in ancestors(origin.span)[:2] if not isinstance(n, ast.keyword)]
            if origin.role == "literal" and literal_at(origin.span) == 1 and around:
                is_sum = isinstance(getattr(around[0], "op", None), ast.Add)
                is_everywhere = all(origin in mark.origins for mark in marks)
                if last_name(around[0]) == "enumerate" or (is_sum and is_everywhere):
                    return origin.span
        return None

    def renumbered(self) -> Edits:
        """Edits that make values which count from 1 count from 0."""
        offset, table = self.offset, parent(self.entry)
        if offset is not None:
            around = parent(offset)
            is_sum = isinstance(around, ast.BinOp) and around.right is offset.node
            return shift(child(offset, around) if around and is_sum else offset, -1)
        numbers = (
            [child(self.entry, n) for n in table.values] if isinstance(table, ast.Dict) else []
        )
        if numbers and all(type(literal_at(number)) is int for number in numbers):
            return tuple(edit for number in numbers for edit in shift(number, -1))
        return shift(self.maker, -1)

    @property
    def maker(self) -> Span:
        """The expression that first gives the value, or its cast to labels in that function."""

        def holds(tensor: Tensor) -> bool:
            return any(mark.same(self.value) for mark in tensor.values.marks)

        path = path_back(self.operation, self.name, holds)
        steps = [step for step in reversed(path) if _is_written(step)]
        drawn = [origin.span for origin in reversed(self.value.origins) if _is_numeric(origin)]
        drawn += [origin.span for origin in reversed(self.tensor.origins) if _is_parse(origin)]
        if not steps:
            return next(iter(drawn), self.operand.span)
        own = (step for step in steps if step.context.function == steps[0].context.function)
        return next((step for step in own if step.name == "Tensor.long"), steps[0]).span

    def fits(self, value: int | None, size: Number | None) -> bool:
        """Whether a run that rejected `value`, with this size, may have met this very fault."""
        if size and self.size and equal(size, self.size) is False and not self.is_negative:
            return False
        if value is None:
            return True
        if self.is_negative or self.size is None:
            return value < 0
        return self.size.low <= value <= self.tensor.values.high

    def conflict(self, kind: str) -> Conflict:
        """Certain only if no element is valid: a rare value may never be drawn."""
        values = self.tensor.values
        certain = values.high < 0 or bool(self.size and values.low >= self.size.high)
        expected = None if self.is_negative else self.size
        return Conflict(kind, self.operation, "", (self.name,), self.value, expected, certain)


def strays(operation: Operation, name: str, size: Number | None) -> list[Stray]:
    """The highest first. With an unknown size, only negative values are known to be wrong."""
    tensor = operation.tensor(name)
    if tensor is None or name not in operation.operands:
        return []
    if tensor.dtype and not tensor.dtype.name.startswith(("int", "uint")):
        return []
    if is_tested(operation, operation.operands[name].span):
        return []
    kept = (mark for mark in tensor.values.marks if not is_sliced_off(mark, tensor))
    marks = sorted(kept, key=lambda mark: mark.constant or 0, reverse=True)
    return [
        Stray(operation, name, tensor, mark, size)
        for mark in marks
        if less(mark, ZERO) or (size and less(mark, size) is False and is_expected(mark))
    ]


def is_within(tensor: Tensor | None, size: Number | None) -> bool:
    """Whether every element is sure to be from 0 to `size - 1`."""
    return bool(tensor and size and tensor.values.within(0, size.low - 1))


def reported_value(failure: Failure, detail: str) -> int | None:
    """The first invalid value, as a replay saw it or else as the log's `detail` prints it."""
    violation = failure.observation.violation if failure.observation else None
    if violation and violation.elements:
        return int(violation.elements[0].value)
    return int(failure.details[detail]) if detail in failure.details else None


def highest_reported(failure: Failure, detail: str) -> int | None:
    """The highest value in the batch if a replay saw them all, else the invalid one."""
    violation = failure.observation.violation if failure.observation else None
    if violation and violation.histogram:
        return violation.histogram[-1][0]
    return reported_value(failure, detail)


def reported_size(failure: Failure) -> Number | None:
    """How many values were valid, as a replay saw it or the log prints it."""
    violation = failure.observation.violation if failure.observation else None
    if violation:
        return Number(int(violation.high) + 1)
    if "last" in failure.details:
        return Number(int(failure.details["last"]) + 1)
    return Number(int(failure.details["size"])) if "size" in failure.details else None


def data_entry(operation: Operation, name: str) -> Span | None:
    """Where numbers that the source cannot know come in: the line that parses or wraps them."""
    tensor = operation.tensor(name)
    made = [origin for origin in tensor.origins if origin.role == "operation"] if tensor else []
    parsed = [origin for origin in made if _is_parse(origin)]
    if parsed:
        return parsed[0].span
    path = [step for step in path_back(operation, name) if _is_written(step)]
    if made_anew := next((step for step in path if short_name(step) in _NUMBERING), None):
        return made_anew.span
    is_mixed = any(len(tensors_in(step.value("tensors"))) > 1 for step in path)
    if not path or is_mixed:
        return None
    wrapped = path[-1].operands.get("input")
    is_loaded = wrapped and isinstance(wrapped.value, Unknown)
    return (
        follow(wrapped.span, path[-1].context.stack)[-1] if wrapped and is_loaded else path[-1].span
    )


def observed_entry(
    value: observations.Value | None, holds: Callable[[observations.Origin], bool]
) -> Location | None:
    """Where a replay first saw the bad value, or the line before that which parses it."""
    first = first_appearance(value, holds)
    if first is None:
        return value.location if value else None
    parsing = (d.location for d in first.definitions if _PARSES.search(d.expression))
    return next(parsing, None) or first.location


def violation_entry(failure: Failure, value: int | None) -> Location | None:
    """Where a replay saw the invalid value come in."""
    seen = failure.observation
    if seen is None or seen.violation is None or value is None:
        return None
    operand = seen.operand(seen.violation.operand)
    return observed_entry(operand, lambda origin: origin.reaches(value))


def _is_written(step: Operation) -> bool:
    """Whether the user's own expression gives the result, and not a loader's or a module's."""
    is_spelled = any(operand.span != step.span for operand in step.operands.values())
    return is_spelled and not step.name.startswith(("DataLoader.", "Module.", "torch.utils."))


def _is_numeric(origin: Origin) -> bool:
    """Whether it draws or computes one plain number, such as a sample's label."""
    return origin.role == "operation" and origin.note.startswith(("random.", "numpy.random."))


def _is_parse(origin: Origin) -> bool:
    node = origin.span.node
    is_builtin = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    return is_builtin and last_name(node) in _PARSERS

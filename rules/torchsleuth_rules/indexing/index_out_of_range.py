from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import NONE, Number, Span, describe, describe_size
from torchsleuth_rules.indexing import lookups
from torchsleuth_rules.indexing.draws import bumped_draw, draw_behind
from torchsleuth_rules.indexing.selections import (
    counting_from_one,
    fewer_at_most,
    has_default_sizes,
    indexed_dimension,
    is_checked,
    is_traceable,
    lengths_as_indices,
    narrowed,
)
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.blame import (
    amended,
    apart_from,
    failing_operations,
    if_unplaced,
    related_source,
    report,
)
from torchsleuth_rules.support.edits import append_call, make_fix, shift
from torchsleuth_rules.support.literals import set_literal, written_at
from torchsleuth_rules.support.strays import (
    Stray,
    data_entry,
    reported_size,
    reported_value,
    violation_entry,
)
from torchsleuth_rules.support.wording import callee, code

SCATTERS = ("gather", "scatter", "scatter_add", "one_hot")
_MISSHAPEN = {
    "k": "the top {found} are asked for, but {tensor} has only {expected} to choose from",
    "rank": "the index is for {found}-dimensional tensors, but {tensor} is {expected}-dimensional",
    "size": "the index has size {found} in a dimension where {tensor} has only {expected}",
}
_SELECTING_ROWS = ("torch.index_select", "torch.gather", "operator.getitem")

_PROGRAM = """
import torch

states = torch.randn(8, 4)
others = states[1:]
picks = torch.randint(0, {bound}, (64,))
negatives = others.index_select(0, {index})
"""


class IndexOutOfRange(Rule):
    """An index is outside the tensor that it selects from.

    Indexing, `index_select`, `gather` and `scatter` need every index to be smaller than the
    size of the dimension. The usual causes are an offset added to a valid index, indices made
    for another tensor or dimension, and a last batch that is smaller than the rest.
    """

    name = "index-out-of-range"
    concerns = "values"
    advice = (
        "Compare the smallest and largest index with the size of the indexed dimension.",
        "Derive the bound from the tensor itself, not from a configured size.",
    )
    signatures = (
        Signature(
            r"index (?P<index>-?\d+) is out of bounds for (?:dimension|axis) (?P<dim>\d+) "
            r"with size (?P<size>\d+)",
            operations=("getitem", "setitem", "gather", "scatter", "scatter_add"),
        ),
        Signature(
            r"Tried to access index (?P<index>-?\d+) out of table with (?P<last>\d+) rows",
            priority=1,
            operations=("index_select",),
        ),
        Signature(
            "index out of range in self|^index out of range at ",
            operations=("index_select", "index_add"),
        ),
        Signature(
            r"INDICES element is out of DATA bounds, id=(?P<index>-?\d+) "
            r"axis_?dim=(?P<size>\d+)",
            operations=("index_select",),
        ),
        Signature(
            r"tried to access index (?P<index>-?\d+) on a tensor of (?P<size>\d+) elements",
            operations=("take",),
        ),
        Signature(
            r"invalid argument \d: out of range(?:: (?P<index>-?\d+) out of (?P<size>\d+))?",
            operations=("index_select", "take"),
        ),
        Signature("Invalid index in (?:gather|scatter)", operations=SCATTERS),
        Signature(
            "k not in range for dimension|selected (?:index|number) k out of range",
            operations=("topk", "kthvalue"),
        ),
        Signature(
            r"too many indices for (?:tensor|array)(?: of dimension (?P<rank>\d+))?",
            operations=("getitem", "setitem"),
        ),
        Signature(
            r"select\(\): index (?P<index>-?\d+) out of range", operations=("select", "getitem")
        ),
        Signature(
            r"start \(\d+\) \+ length \(\d+\) exceeds dimension size \((?P<size>\d+)\)",
            operations=("narrow",),
        ),
        Signature(
            "indices in .?edge_?index.? point to valid indices|Found indices in "
            ".?edge_?index.? that",
            operations=("index_select",),
        ),
        Signature(
            "idx_?dim >= 0 && idx_?dim < index_?size|indexValue >= 0 && indexValue < ",
            kernel=True,
            operations=SCATTERS,
        ),
        Signature(
            r"index >= -sizes\[i\]|-sizes\[i\] <= index",
            kernel=True,
            operations=("getitem", "setitem", "index_put"),
        ),
        Signature("src_?Index < src_?SelectDimSize", kernel=True, operations=("index_select",)),
        Signature(
            "ind >= ?0 && ind < ind_?dim_?size|vectorized gather kernel index out of bounds",
            kernel=True,
            priority=-1,
            operations=("index_select", "gather", "getitem"),
        ),
        Signature(
            r"dstIndex < dst\w+DimSize",
            kernel=True,
            operations=("index_add", "index_copy", "index_fill"),
        ),
        Signature(
            "index out of bounds",
            kernel=True,
            priority=-2,
            operations=("getitem", "setitem", "gather", "scatter"),
        ),
        Signature(
            "(?P<verbatim>Index tensor must have the same number of dimensions as"
            r"|expected index \[[\d, ]{0,80}\] to be (?:no larger|smaller) than self"
            "|Index is supposed to be (?:a vector|an empty tensor or a vector)"
            r"|Number of indices \(\d+\) should be equal to|start out of range \(expected"
            r"|maximum size for tensor at dimension \d+ is)"
        ),
    )
    examples = (
        Example(
            bad=_PROGRAM.format(bound="len(states)", index="picks"),
            fixed=_PROGRAM.format(bound="len(states) - 1", index="picks"),
            raises="index out of range in self",
            near_misses=(
                _PROGRAM.format(bound="len(states)", index="picks % len(others)"),
                _PROGRAM.format(bound="len(states)", index="picks[picks < 7]"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for conflict in facts.conflicts(self.name):
            if from_one := counting_from_one(conflict):
                yield self._from_one(conflict, from_one)
            elif is_traceable(conflict) and not is_checked(conflict.operation):
                yield self._from_source(conflict)
        for selection in facts.operations(*_SELECTING_ROWS):
            indices, size = selection.tensor("index"), lookups.indexed_size(selection)
            is_mask = indices and indices.dtype and indices.dtype.name == "bool"
            bumped = bumped_draw(selection, indices) if indices and not is_mask else None
            if bumped and size and bumped[0].same(size):
                yield self._stepped_over(selection, *bumped)

    def diagnose(self, failure: Failure) -> Finding | None:
        seen = failure.observation
        if failure.suspects and has_default_sizes(failure, self.name):
            finding = failure.suspects[0]
        elif "verbatim" in failure.details:
            finding = self.finding(failure.incident.headline, failure.site, certainty="unknown")
        elif lookups.likeliest(failure) not in (None, lookups.INDEX_SELECT):
            return None
        else:
            selections = [o for o in failing_operations(failure) if lookups.index_name(o)]
            finding = self._from_run(failure, lookups.open_to_doubt(selections, failure.site))
        evidence = observed.range_evidence(seen, "indices")
        return amended(finding, evidence=evidence)

    def _from_source(self, conflict: Conflict) -> Finding:
        operation, index, size = conflict.operation, conflict.found, conflict.expected
        indexed = operation.operands["input"].span
        if conflict.variant or not (isinstance(index, Number) and isinstance(size, Number)):
            return self._misshapen(conflict, indexed)
        if index.high < 0 and "gather" in operation.name:
            return self._padding_gathered(conflict, index)
        draw = draw_behind(index, operation)
        written, lengths = written_at(index), lengths_as_indices(operation, index, size)
        if written and any(origin.span == written.span for origin in size.origins):
            written = None  # Changing it would move the size along with the index.
        place = lengths or (draw.bound if draw else written.span if written else operation.span)
        along = indexed_dimension(conflict)
        dimension = f"dimension {along} of " if along else ""
        when = " in the last batch" if any(o.role == "batch" for o in size.origins) else ""
        last_step = make_fix(
            "Index the last step, which is the length minus 1",
            shift(lengths, -1),
            assumption="these are lengths, which count from 1",
        )
        return report(
            self,
            conflict,
            f"index {describe_size(index)} is out of range for {dimension}{code(indexed)}, "
            f"which has size {describe_size(size)}{when}",
            place.location,
            label=f"lets the index reach {describe_size(index)}" if draw else "",
            related=(
                Related(draw.operation.location, "the indices are made here") if draw else None,
                Related(operation.location, f"{code(indexed)} is indexed here"),
                related_source(operation.value("input"), f"{code(indexed)} gets its size here"),
            ),
            fixes=[last_step or (narrowed(draw, conflict, index, size) if draw else None)],
        )

    def _from_one(self, conflict: Conflict, stray: Stray) -> Finding:
        indexed = code(stray.operation.operands["input"].span)
        shifted = make_fix("Count from 0", stray.renumbered(), assumption="0 is not reserved")
        return report(
            self,
            conflict,
            f"indices run from 1 to {stray.value}, but those of {indexed} start at 0",
            stray.entry.location,
            related=[Related(stray.operation.location, f"{indexed} is indexed here")],
            fixes=[shifted],
        )

    def _misshapen(self, conflict: Conflict, indexed: Span) -> Finding:
        found, expected = (describe(side or NONE) for side in (conflict.found, conflict.expected))
        wording = _MISSHAPEN.get(conflict.variant, conflict.message)
        written = written_at(conflict.found) if conflict.variant == "k" else None
        # A `k` that suits the full batches is right, and only the short one needs less.
        fewer = fewer_at_most(conflict) if written and not conflict.certain else None
        written = None if fewer else written
        limit = conflict.expected.integer if isinstance(conflict.expected, Number) else None
        lowered = fewer or make_fix(
            f"Ask for {limit}",
            set_literal(written.span, limit) if written and limit else (),
            assumption=f"{code(indexed)} has the right size",
        )
        return report(
            self,
            conflict,
            wording.format(found=found, expected=expected, tensor=code(indexed)),
            written.location if written else None,
            related=(
                Related(conflict.operation.location, f"{code(indexed)} is indexed here"),
                related_source(conflict.expected),
            ),
            fixes=[lowered],
        )

    def _padding_gathered(self, conflict: Conflict, index: Number) -> Finding:
        call, indices = conflict.operation.span, conflict.operation.operands["index"].span
        clamped = make_fix(
            "Gather element 0 in place of the padding",
            append_call(indices, "clamp(min=0)"),
            assumption="the padded positions are masked out of the result afterwards",
        )
        return report(
            self,
            conflict,
            f"{code(indices)} holds {index}, but {callee(call)} takes no negative index",
            related=[related_source(index)],
            fixes=[clamped],
        )

    def _stepped_over(self, selection: Operation, highest: Number, bump: Span) -> Finding:
        indexed, draw = code(selection.operands["input"].span), draw_behind(highest, selection)
        return self.finding(
            f"indices are drawn from every row of {indexed} and then raised by 1, so they can "
            "pass its end",
            (draw.bound if draw else bump).location,
            raised_at=selection.location,
            label="must leave room for the 1 that is added",
            related=(
                Related(bump.location, "1 is added here"),
                Related(selection.location, f"{indexed} is indexed here"),
            ),
            fixes=[
                make_fix(
                    "Draw from one row fewer",
                    shift(draw.bound if draw else None, -1),
                    assumption=f"{indexed} always has at least two rows",
                )
            ],
        )

    def _from_run(self, failure: Failure, operation: Operation | None) -> Finding:
        index = reported_value(failure, "index")
        site = operation.location if operation else failure.site
        name = lookups.index_name(operation) if operation else None
        made = data_entry(operation, name) if operation and name else None
        entry = violation_entry(failure, index) or (made.location if made else None)
        # CUDA names no index, so the operation is all that the log can point at.
        location = entry if entry and not failure.late else site
        is_placed = bool(entry or (operation and failure.late))
        related = (
            observed.related_at(entry, "the indices are made here"),
            observed.related_at(site, "they are used here"),
        )
        return self.finding(
            _headline(failure, operation, index) + if_unplaced(failure),
            location,
            certainty="likely" if is_placed else "unknown",
            related=apart_from(location, related if is_placed else ()),
        )


def _headline(failure: Failure, operation: Operation | None, index: int | None) -> str:
    seen = failure.observation
    violation = seen.violation if seen else None
    bound = seen.operand(violation.bound_by) if seen and violation else None
    size = reported_size(failure)
    if operation and "input" in operation.operands:
        indexed = code(operation.operands["input"].span)
    else:
        indexed = code(bound.label) if bound else "its tensor"
    if index is not None:
        dimension = violation.dimension if violation else int(failure.details.get("dim", 0))
        along = f"dimension {dimension} of " if dimension else ""
        has = f", which has size {size}" if size else ""
        return f"index {index} is out of range for {along}{indexed}{has}"
    if re.search(r"\bk (?:out of|not in) range", failure.incident.message):
        return "`k` is larger than the number of elements to choose from"
    if not failure.late and not re.search(
        "index out of range|Invalid index", failure.incident.message
    ):
        return failure.incident.headline
    is_call = operation and isinstance(operation.span.node, ast.Call)
    by = f" given to {callee(operation.span)}" if operation and is_call else ""
    return f"an index{by} is out of range for {indexed}"

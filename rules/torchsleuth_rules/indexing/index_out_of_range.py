from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import NONE, Number, describe, describe_size
from torchsleuth_rules.indexing import lookups
from torchsleuth_rules.indexing.draws import bumped_draw, draw_behind
from torchsleuth_rules.indexing.selections import (
    fewer_at_most,
    indexed_dimension,
    is_checked,
    is_traceable,
    lengths_as_indices,
    narrowed,
)
from torchsleuth_rules.support import numbering, observed
from torchsleuth_rules.support.blame import amended, failing_operations, report
from torchsleuth_rules.support.edits import append_call, make_fix, shift
from torchsleuth_rules.support.literals import is_of_batch, written_at
from torchsleuth_rules.support.ranges import RangeRule, as_run, breach_of, tensor_of, value_text
from torchsleuth_rules.support.suspicions import SURE, at_source, stands_for, suspected
from torchsleuth_rules.support.wording import callee, code

SCATTERS = ("gather", "scatter", "scatter_add", "one_hot")
_MISSHAPEN = {
    "k": "the top {found} are asked for, but {tensor} has only {expected} to choose from",
    "rank": "the index is for {found}-dimensional tensors, but {tensor} is {expected}-dimensional",
    "size": "the index has size {found} in a dimension where {tensor} has only {expected}",
}
_OF_VALUES = re.compile(r"index -?\d|index out of range|Invalid index|indices in|DATA bounds", re.I)
_SELECTING_ROWS = ("torch.index_select", "torch.gather", "operator.getitem")

_PROGRAM = """
import torch

states = torch.randn(8, 4)
others = states[1:]
picks = torch.randint(0, {bound}, (64,))
negatives = others.index_select(0, {index})
"""


class IndexOutOfRange(RangeRule):
    """An index is outside the tensor that it selects from.

    Indexing, `index_select`, `gather` and `scatter` need every index to be smaller than the
    size of the dimension. The usual causes are an offset added to a valid index, indices made
    for another tensor or dimension, and a last batch that is smaller than the rest.
    """

    name = "index-out-of-range"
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
            breach = _breach_of(conflict)
            is_numbered = breach and numbering.offset_of(breach)
            if not (is_numbered or (is_traceable(conflict) and not is_checked(conflict.operation))):
                continue
            if breach is None:
                yield self._misshapen(conflict)
            else:
                yield report(self, conflict, _headline(breach, _indexed(conflict.operation)))
        for selection in facts.operations(*_SELECTING_ROWS):
            if _stepped_over(selection):
                yield self.finding(
                    f"indices are drawn from every row of {_indexed(selection)} and then raised "
                    "by 1, so they can pass its end",
                    selection.location,
                    raised_at=selection.location,
                )

    def breach_in(self, operation: Operation, facts: Facts) -> Breach | None:
        own = (c for c in facts.conflicts(self.name) if c.operation is operation)
        return next(filter(None, map(_breach_of, own)), None) or _stepped_over(operation)

    def breach(self, failure: Failure) -> Breach | None:
        """The out-of-range index. None if the fault is in the index's shape, or in a `k`."""
        seen, facts = failure.observation, failure.facts
        is_of_values = failure.late or _OF_VALUES.search(failure.incident.message)
        if not (is_of_values or (seen and seen.violation)):
            return None
        selections = [o for o in failing_operations(failure) if lookups.index_name(o)]
        found = (self.breach_in(selection, facts) for selection in selections if facts)
        likeliest, otherwise = lookups.open_to_doubt(selections, failure.site), Breach("index")
        if likeliest is not None:
            otherwise = breach_of(likeliest, lookups.index_name(likeliest) or "", None, None, None)
        return as_run(failure, filter(None, found), otherwise)

    def diagnose(self, failure: Failure) -> Finding | None:
        seen, breach = failure.observation, self.breach(failure)
        if failure.suspects and (breach is None or (breach.mark and not breach.is_measured)):
            finding = failure.suspects[0]
        elif breach is None:
            is_k = re.search(r"\bk (?:out of|not in) range", failure.incident.message)
            message = "`k` is larger than the number of elements to choose from" if is_k else ""
            message = message or failure.incident.headline
            finding = self.finding(message, failure.site, certainty="unknown")
        elif not breach.mark and lookups.likeliest(failure) not in (None, lookups.INDEX_SELECT):
            return None
        else:
            broken = seen.violation if seen else None
            bound = seen.operand(broken.bound_by) if seen and broken else None
            indexed = _indexed(breach.operation, code(bound.label) if bound else "its tensor")
            dimension = broken.dimension if broken else int(failure.details.get("dim", 0))
            finding = self.stated(breach, _headline(breach, indexed, dimension), failure)
        return amended(finding, evidence=observed.range_evidence(seen, "indices"))

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        breach = site.violation.breach
        if breach is None or breach.size == 0:  # With a size of 0, no index is valid.
            return
        selection, index, size = breach.operation, breach.mark, breach.bound
        if not (selection and index and size):
            breach = numbering.beyond_the_batch(site, breach)
            if breach.is_measured and numbering.first_number(breach) == 1:
                yield from numbering.renumbered(site, breach, 1, "indices", SURE)
            # A plain number that is out of range is left to blame's own edits.
            elif breach.excess == 1 and (site.reach.is_node or tensor_of(breach)):
                yield from at_source(site, breach, "index", 1)
        elif breach.is_negative and "gather" in selection.name:
            if site.is_crash:
                fix = make_fix(
                    "Gather element 0 in place of the padding",
                    append_call(selection.operands["index"].span, "clamp(min=0)"),
                    assumption="the padded positions are masked out of the result afterwards",
                )
                yield from suspected("takes no negative index", SURE, fix)
        else:
            yield from _of_index(site, breach, selection, index, size)

    def _misshapen(self, conflict: Conflict) -> Finding:
        found, expected = (describe(side or NONE) for side in (conflict.found, conflict.expected))
        wording = _MISSHAPEN.get(conflict.variant, conflict.message)
        message = wording.format(
            found=found, expected=expected, tensor=_indexed(conflict.operation)
        )
        # A `k` that suits the full batches is right, and only the short one needs less.
        is_for_batch = conflict.variant == "k" and not conflict.certain
        fixes = [fewer_at_most(conflict)] if is_for_batch else []
        return report(self, conflict, message, fixes=fixes)


def _breach_of(conflict: Conflict) -> Breach | None:
    index, size = conflict.found, conflict.expected
    if conflict.variant or not (isinstance(index, Number) and isinstance(size, Number)):
        return None
    return breach_of(conflict.operation, "index", index, size, None)


def _stepped_over(selection: Operation) -> Breach | None:
    """The breach if indices are drawn from every row, and 1 is then added to some."""
    indices = selection.tensor("index") if selection.name in _SELECTING_ROWS else None
    is_mask = indices and indices.dtype and indices.dtype.name == "bool"
    highest = bumped_draw(selection, indices) if indices and not is_mask else None
    size = lookups.indexed_size(selection) if highest else None
    is_over = highest and size and highest.same(size)
    return breach_of(selection, "index", highest, size, None) if is_over else None


def _of_index(
    site: Site, breach: Breach, selection: Operation, index: Number, size: Number
) -> Iterator[Suspicion]:
    """Yields suspicions from the origins of an index that the source shows."""
    if "made" not in site.cut.memory:
        site.cut.memory["made"] = draw_behind(index, selection)
    draw, written = site.cut.memory["made"], written_at(index)
    if lengths := lengths_as_indices(selection, index, size):
        if stands_for(site, lengths):
            title = "Index the last step, which is the length minus 1"
            fix = make_fix(title, shift(lengths, -1), assumption="these are lengths")
            yield from suspected("lengths count from 1", SURE, fix, lengths)
    elif draw is not None:
        if stands_for(site, draw.bound):
            note = f"lets the index reach {describe_size(index)}"
            yield from suspected(note, SURE, narrowed(draw, selection, breach), draw.bound)
    elif numbering.offset_of(breach):
        yield from numbering.renumbered(site, breach, 1, "indices", SURE)
    # Changing a number that also sets the size would move that along with the index.
    elif written and all(origin.span != written.span for origin in size.origins):
        yield from at_source(site, breach, "index", 1)


def _indexed(selection: Operation | None, otherwise: str = "") -> str:
    operand = selection.operands.get("input") if selection else None
    return code(operand.span) if operand else otherwise


def _headline(breach: Breach, indexed: str, dimension: int | None = None) -> str:
    selection, index = breach.operation, value_text(breach)
    is_call = selection is not None and isinstance(selection.span.node, ast.Call)
    called = callee(selection.span) if selection and is_call else ""
    if selection and breach.mark and breach.is_negative and "gather" in selection.name:
        indices = code(selection.operands["index"].span)
        return f"{indices} holds {index}, but {called} takes no negative index"
    if not index:
        return f"an index{called and f' given to {called}'} is out of range for {indexed}"
    if dimension is None and selection:
        dimension = indexed_dimension(selection)
    along = f"dimension {dimension} of " if dimension else ""
    size = describe_size(breach.bound) if breach.size is None and breach.bound else breach.size
    has = "" if size is None else f", which has size {size}"
    when = " in the last batch" if is_of_batch(breach.bound) else ""
    return f"index {index} is out of range for {along}{indexed}{has}{when}"

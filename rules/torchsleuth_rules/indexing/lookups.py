"""Tells embeddings from selections by the source, since both fail with the same words."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from torchsleuth.blame.breach import Breach
from torchsleuth.engine.late_errors import operations_before
from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Location
from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Number, tensors_in
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.limits import given_size
from torchsleuth_rules.support.names import PRETRAINED, functional, short_name
from torchsleuth_rules.support.ranges import breaches, is_within
from torchsleuth_rules.targets import labels

LOOKUPS = ("embedding", "embedding_bag")
EMBEDDINGS = functional(*LOOKUPS)
INDEX_SELECT = "torch.index_select"

_SHARE_A_KERNEL = (*EMBEDDINGS, PRETRAINED, INDEX_SELECT)
_SELECTIONS = (
    *("getitem", "setitem", "index_select", "gather", "take", "take_along_dim"),
    *("scatter", "scatter_add", "index_add", "index_copy", "index_fill", "index_put"),
)


def id_name(lookup: Operation) -> str:
    return "input_ids" if lookup.name == PRETRAINED else "input"


def index_name(operation: Operation) -> str | None:
    """The operand that holds a selection's indices; None for any other operation."""
    if short_name(operation).rstrip("_") not in _SELECTIONS:
        return None
    return next((name for name in ("index", "indices") if name in operation.operands), None)


def rows_name(lookup: Operation) -> str:
    return "vocab_size" if lookup.name == PRETRAINED else "num_embeddings"


def table_rows(lookup: Operation) -> Number | None:
    if lookup.name == PRETRAINED:
        return lookup.number("vocab_size")
    weight = lookup.tensor("weight")
    return weight.size(0) if weight and weight.rank == 2 else lookup.number("num_embeddings")


def rejected_ids(lookup: Operation) -> list[Breach]:
    is_resized = lookup.name == PRETRAINED and any(
        short_name(operation) == "resize_token_embeddings" for operation in lookup.trace.operations
    )
    found = breaches(lookup, id_name(lookup), None if is_resized else table_rows(lookup))
    # A negative value that the mask also seems to hold comes from the interpreter merging a batch's
    # fields.
    mask = lookup.tensor("attention_mask") if lookup.name == PRETRAINED else None
    merged = [mark.constant for mark in mask.values.marks] if mask else []
    return [breach for breach in found if not (breach.is_negative and breach.value in merged)]


def is_in_range(operation: Operation) -> bool:
    """Whether the source shows that its ids, labels or indices are valid."""
    if operation.name in (*EMBEDDINGS, PRETRAINED):
        return is_within(operation.tensor(id_name(operation)), table_rows(operation))
    if operation.name in labels.TAKE_LABELS:
        return labels.is_in_range(operation)
    name = index_name(operation)
    if name is None:
        return False
    index = operation.tensor(name)
    if index is None:
        return not tensors_in(operation.value(name))
    return is_within(index, indexed_size(operation))


def indexed_size(selection: Operation) -> Number | None:
    """The size that a selection by one tensor of indices is limited to."""
    indexed, dimension = selection.tensor("input"), selection.number("dim")
    along = dimension.integer if dimension else 0
    return indexed.size(along) if indexed and along is not None else None


def open_to_doubt(
    operations: Sequence[Operation], exact: Location | None = None
) -> Operation | None:
    """The operation most likely to have failed, by the order of `by_doubt`."""
    return next(iter(by_doubt(operations, exact)), None)


def by_doubt(operations: Sequence[Operation], exact: Location | None) -> list[Operation]:
    """Sorts operations by how likely each is to have failed.

    The call at the place `exact` comes first, and those known to be in range go last. Those on one
    line are ordered by how their tables are sized.
    """
    lines = list(dict.fromkeys((o.location.path, o.location.line) for o in operations))

    def rank(operation: Operation) -> tuple[bool, bool, int, int]:
        place = operation.location
        line = lines.index((place.path, place.line))
        return place != exact, is_in_range(operation), line, -_doubt(operation)

    return sorted(operations, key=rank)


def _doubt(lookup: Operation) -> int:
    """Scores the risk that a table is too small: 2 for a distinct count, 0 for `max() + 1`."""
    given = given_size(lookup, "num_embeddings")
    if given is None:
        return 0
    size = follow(given.span)[-1].node
    calls = {last_name(node) for node in ast.walk(size) if isinstance(node, ast.Call)}
    if calls & {"unique", "nunique", "set"}:
        return 2
    return 0 if "max" in calls and isinstance(size, ast.BinOp) else 1


def likeliest(failure: Failure) -> str | None:
    """Which of the operations that share a CUDA kernel failed, by name, if there is any sign."""
    assertions = " ".join(failure.incident.kernel_assertions)
    if not failure.late or "SelectDimSize" not in assertions:
        return None
    earlier = operations_before(failure.stack, failure.facts) if failure.facts else []
    nearest = open_to_doubt([step for step in earlier if step.name in _SHARE_A_KERNEL])
    if nearest is not None:
        return nearest.name
    # That kernel takes at most 16 indices, and a batch of text has more ids.
    return INDEX_SELECT if "SmallIndex" in assertions else None

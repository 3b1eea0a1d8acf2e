from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Evidence, Finding, Fix, Location, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number, Span, describe_size
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.blame import (
    amended,
    apart_from,
    if_unplaced,
    report,
    suspected_operations,
)
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.capacity import Capacity, observed_capacity
from torchsleuth_rules.support.dataflow import last_name, targets
from torchsleuth_rules.support.edits import Edits, make_fix, shift, wrap
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.places import ancestors, child, span_at
from torchsleuth_rules.support.strays import (
    Stray,
    data_entry,
    highest_reported,
    reported_size,
    reported_value,
    violation_entry,
)
from torchsleuth_rules.support.wording import code
from torchsleuth_rules.targets import labels
from torchsleuth_rules.targets.labels import LOSSES, TAKE_LABELS
from torchsleuth_rules.targets.one_hot import encoded_filler, is_encoded_filler

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation, Violation

_PROGRAM = """
import torch
from torch import nn

head = nn.Linear(8, {classes})
grades = {grades}
loss = nn.functional.cross_entropy(head(torch.randn(64, 8)), grades)
"""


class ClassTargetRange(Rule):
    """A class label is outside the range that the model scores.

    With `C` scores per sample, labels must run from 0 to `C - 1`. Labels that count from 1, raw
    category ids and a last layer with too few outputs all break this. On CUDA the error names
    no label, and often surfaces on a later line.
    """

    name = "class-target-range"
    concerns = "values"
    advice = (
        "Compare the smallest and largest label with the number of outputs of the last layer.",
        "If the labels count from 1 or have gaps, map them to 0, 1, 2 and so on.",
    )
    signatures = (
        Signature(r"Target (?P<target>-?\d+) (?:is )?out of bounds", operations=LOSSES),
        Signature("cur_?target >= 0 && cur_?target < n_?classes", operations=LOSSES),
        Signature(
            "Class values must be (?:smaller than num_?classes|non-negative)",
            operations=("one_hot",),
        ),
        Signature(
            r"\btarget out of range", operations=("multi_margin_loss", "multilabel_margin_loss")
        ),
        Signature(
            r"\b(?:t|cur_?target) >= 0 && (?:t|cur_?target) < n_?classes",
            kernel=True,
            operations=LOSSES,
        ),
        # On CUDA, `one_hot` leaves the check to the kernel that scatters its ones.
        Signature(
            "idx_?dim >= 0 && idx_?dim < index_?size",
            kernel=True,
            priority=-3,
            operations=("one_hot",),
        ),
    )
    examples = (
        Example(
            bad=_PROGRAM.format(classes=5, grades="torch.randint(1, 6, (64,))"),
            fixed=_PROGRAM.format(classes=5, grades="torch.randint(1, 6, (64,)) - 1"),
            raises="Target 5 is out of bounds",
            near_misses=(
                _PROGRAM.format(classes=5, grades="torch.randint(0, 5, (64,))"),
                _PROGRAM.format(classes=5, grades="torch.randint(0, 9, (64,)).clamp(max=4)"),
                _PROGRAM.format(classes=5, grades="torch.randint(0, 9, (64,)) % 5"),
            ),
        ),
        Example(
            bad=_PROGRAM.format(classes=5, grades="torch.randint(7, (64,))"),
            fixed=_PROGRAM.format(classes=7, grades="torch.randint(7, (64,))"),
            raises="Target [56] is out of bounds",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        misshapen = {conflict.operation.span for conflict in facts.conflicts("loss-shape-mismatch")}
        for operation in facts.operations(*TAKE_LABELS):
            if operation.span in misshapen:  # The classes are then on another axis.
                continue
            rejected = labels.rejected_labels(operation, facts)
            if stray := next((s for s in rejected if not labels.is_padding(s)), None):
                yield self._from_source(stray)

    def diagnose(self, failure: Failure) -> Finding:
        label = reported_value(failure, "target")
        operations = suspected_operations(failure, *TAKE_LABELS)
        for stray in (s for operation in operations for s in labels.rejected_labels(operation)):
            if not labels.is_padding(stray) and stray.fits(label, reported_size(failure)):
                finding = self._from_source(stray)
                break
        else:
            finding = self._from_run(failure, next(iter(operations), None), label)
        return amended(finding, evidence=_evidence(failure.observation))

    def _from_source(self, stray: Stray) -> Finding:
        operation = stray.operation
        if is_encoded_filler(stray):
            return encoded_filler(self, stray)
        capacity = labels.class_capacity(operation)
        is_offset = _is_offset(stray)
        blames_labels = stray.is_negative or stray.counts_from_one or is_offset
        size = written_at(stray.size) or operation
        too_few = capacity.place(stray.value) if capacity else size.location
        maker, entry = stray.maker, stray.entry
        if stray.counts_from_one:
            fixes = [
                _shifted(stray.renumbered()),
                _enlarged(capacity, 1, stray.value, keeps_zero=True),
            ]
        elif labels.is_signed(stray):
            edits = wrap(maker, "({} + 1) // 2")
            fixes = [make_fix("Map -1 and 1 to 0 and 1", edits, assumption="-1 is a class")]
        else:
            fixes = [] if is_offset else [_enlarged(capacity, stray.excess, stray.value)]
        return report(
            self,
            stray.conflict(self.name),
            _headline(stray.value, stray.size),
            entry.location if blames_labels else too_few,
            label=_label(stray) if blames_labels else f"too few for label {stray.value}",
            related=(
                _related_capacity(capacity),
                Related(entry.location, f"label {stray.value} comes from here"),
                Related(
                    operation.location, f"{labels.loss_name(operation)} rejects the label here"
                ),
            ),
            fixes=fixes,
        )

    def _from_run(
        self, failure: Failure, operation: Operation | None, label: int | None
    ) -> Finding:
        """The labels come from data, so only the run knows them."""
        seen = failure.observation
        violation = seen.violation if seen else None
        capacity = (operation and labels.class_capacity(operation)) or _observed_head(failure)
        count = reported_size(failure) or (labels.class_count(operation) if operation else None)
        if count and label is not None and 0 <= label < count.low:  # The defaults were overridden.
            count = Number.unknown(low=0)
        capacity = capacity.as_run(count) if capacity else None
        entry = _entry(failure, operation, label)
        highest = highest_reported(failure, "target")
        excess = highest - count.integer + 1 if count and count.integer and highest else None
        from_one = excess == 1 and not _has_zero(violation) and not _is_binned(operation, count)
        from_one = from_one and not (capacity and capacity.omitted and violation is None)
        is_past_end = label is not None and label >= 0
        is_doubtful = capacity and is_past_end and not (from_one or capacity.is_counted)
        is_doubtful = is_doubtful and not _is_grey_level(operation, label, count)
        location = capacity.place() if capacity and (is_doubtful or not entry) else entry
        fixes = []
        if excess and (excess == 1 or (violation and excess > 0)):
            fixes = (
                [_shifted(shift(_only_labels(span_at(failure.facts, entry)), -1))]
                if from_one
                else []
            )
            fixes.append(_enlarged(capacity, excess, None, keeps_zero=from_one))
        related = (
            _related_capacity(capacity),
            observed.related_at(entry, "the labels come in here"),
        )
        return self.finding(
            _headline(None if label is None else Number(label), count) + if_unplaced(failure),
            location or failure.site,
            certainty="likely" if location and (label is not None) else "unknown",
            related=apart_from(location, related),
            fixes=fixes,
        )


def _headline(label: Number | None, count: Number | None) -> str:
    classes = "the classes that are scored"
    if count is not None and count.constant is None and describe_size(count) != "?":
        classes = f"{code(describe_size(count))} classes"
    elif count is not None and count.constant is not None:
        classes = counted(describe_size(count), "class", "classes")
        classes += f" (valid: 0 to {describe_size(count - 1)})"
    if label is None:
        return f"a label, or padding that is not ignored, is out of range for {classes}"
    return f"label {describe_size(label)} is out of range for {classes}"


def _label(stray: Stray) -> str:
    if stray.counts_from_one:
        return f"values run from 1 to {stray.value}"
    return f"values reach {stray.value}"


def _related_capacity(capacity: Capacity | None) -> Related | None:
    if capacity is None or capacity.size is None:
        return None
    size = describe_size(capacity.size)
    scores = counted(size, "score") if size != "?" else f"{code(capacity.chain[0])} scores"
    return capacity.related(f"produces {scores} per sample")


def _shifted(edits: Edits) -> Fix | None:
    return make_fix("Shift the labels to start at 0", edits, assumption="the labels count from 1")


def _only_labels(entry: Span | None) -> Span | None:
    """The expression, unless it also gives other fields: a tuple, or every column of a row."""
    around = ancestors(entry) if entry else []
    is_unpacked = around and any(isinstance(target, ast.Tuple) for target in targets(around[0]))
    splits = (last_name(part.iter) for node in around for part in getattr(node, "generators", ()))
    if entry is None or is_unpacked or isinstance(entry.node, ast.Tuple) or "split" in splits:
        return None
    if library_name(entry).startswith("json."):  # Nothing can be subtracted from a list.
        wrapper = child(entry, around[0])
        return wrapper if library_name(wrapper).startswith("torch.") else None
    return entry


def _enlarged(
    capacity: Capacity | None, excess: int | None, label: Number | None, keeps_zero: bool = False
) -> Fix | None:
    if capacity is None or capacity.size is None or not excess:
        return None
    premise = "0 is also a real class" if keeps_zero else "every label is a real class"
    return make_fix(
        f"Give {capacity.layer_name} {counted(describe_size(capacity.size + excess), 'output')}",
        capacity.enlarged(excess, label),
        assumption=f"{premise}; checkpoints saved with fewer outputs will no longer fit",
    )


def _observed_head(failure: Failure) -> Capacity | None:
    seen = failure.observation
    scores = seen.operand("input") if seen else None
    if seen is None or seen.violation is None or scores is None:
        return None
    count = int(seen.violation.high) + 1
    for origin in scores.trace():
        size = origin.layer and observed.setting_named(
            origin.layer.settings, "out_features", "out_channels"
        )
        if size:
            fits = size.value == count
            return observed_capacity(failure, origin.layer, count, size.name, 1) if fits else None
    return None


def _entry(failure: Failure, operation: Operation | None, label: int | None) -> Location | None:
    entry = operation and data_entry(operation, labels.label_name(operation))
    return entry.location if entry else violation_entry(failure, label)


def _is_grey_level(loss: Operation | None, label: int | None, count: Number | None) -> bool:
    """A mask that was saved as an image holds such levels as 128, and not class numbers."""
    target = loss.tensor("target") if loss else None
    is_image = target is not None and (target.rank or 0) >= 3
    return is_image and count is not None and max(32, 4 * count.high) <= (label or 0) <= 255


def _is_offset(stray: Stray) -> bool:
    """Several classes, none of which has an output, are numbered from the wrong start."""
    values, size = stray.tensor.values, stray.size
    return size is not None and 1 < size.high <= values.low < values.high


def _is_binned(loss: Operation | None, count: Number | None) -> bool:
    """Whether they are like `(share * count).long()`, where a share of 1 gets a bin of its own."""
    target = loss.tensor(labels.label_name(loss)) if loss else None
    if loss is None or target is None or count is None:
        return False
    is_scaled = any(step.name == "torch.mul" for step in path_back(loss, labels.label_name(loss)))
    return is_scaled and (target.values.low, target.values.high) == (0, count.constant)


def _has_zero(violation: Violation | None) -> bool:
    return bool(violation and any(value == 0 for value, _ in violation.histogram))


def _evidence(seen: Observation | None) -> list[Evidence]:
    lines = observed.violation_evidence(seen, "labels")
    violation = seen.violation if seen else None
    values = [value for value, _ in violation.histogram] if violation else []
    if violation and values and values[0] > 0 and values[-1] == violation.high + 1:
        lines.append(observed.seen("label 0 is not in this batch, which suggests counting from 1"))
    return [*lines, *observed.operand_evidence(seen), *observed.batch_evidence(seen)]

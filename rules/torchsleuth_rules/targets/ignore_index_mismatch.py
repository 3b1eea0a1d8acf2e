from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number, Span
from torchsleuth.source.versions import format_version
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.arguments import set_argument
from torchsleuth_rules.support.blame import amended, apart_from, report, suspected_operations
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import set_literal
from torchsleuth_rules.support.names import DEFAULT_IGNORED, PRETRAINED
from torchsleuth_rules.support.places import parent, span_at
from torchsleuth_rules.support.strays import Stray, data_entry, reported_value, violation_entry
from torchsleuth_rules.support.wording import code
from torchsleuth_rules.targets import labels, padding
from torchsleuth_rules.targets.labels import CLASS_LOSSES, LOSSES, UNLABELLED_PIXEL

_USUAL_FILLERS = (-1, DEFAULT_IGNORED, UNLABELLED_PIXEL)
_POSITIONS = {"cross_entropy": 4, "nll_loss": 4, "CrossEntropyLoss": 2, "NLLLoss": 2}

_PROGRAM = """
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

rows = [torch.tensor([0, 2, 1]), torch.tensor([1])]
tags = pad_sequence(rows, batch_first=True, padding_value={pad}).view(-1)
scores = nn.Linear(8, 3)(torch.randn(6, 8))
criterion = nn.CrossEntropyLoss({option})
loss = criterion({arguments})
"""


def _program(pad: int, option: str = "", arguments: str = "scores, tags") -> str:
    return _PROGRAM.format(pad=pad, option=option, arguments=arguments)


class IgnoreIndexMismatch(Rule):
    """Labels are padded with a value that the loss does not ignore.

    `cross_entropy` and `nll_loss` skip only the label named by `ignore_index`, which is -100
    unless it is set. Padding with -1, or marking unlabelled pixels with 255, makes those
    positions count as classes that do not exist. Models from transformers ignore -100 since
    release 2.4.
    """

    name = "ignore-index-mismatch"
    concerns = "values"
    advice = (
        "Pad the labels with the loss's `ignore_index`, or set `ignore_index` to the padding "
        "value.",
    )
    signatures = (
        Signature(
            "Target (?P<target>-1|-100|255) (?:is )?out of bounds", priority=1, operations=LOSSES
        ),
        Signature(
            r"Target (?P<target>-?\d+) (?:is )?out of bounds", priority=-1, operations=LOSSES
        ),
        Signature("cur_?target >= 0 && cur_?target < n_?classes", priority=-1, operations=LOSSES),
        Signature(
            r"\b(?:t|cur_?target) >= 0 && (?:t|cur_?target) < n_?classes",
            kernel=True,
            priority=-1,
            operations=LOSSES,
        ),
    )
    examples = (
        Example(
            bad=_program(-1),
            fixed=_program(-1, "ignore_index=-1"),
            raises="Target -1 is out of bounds",
            near_misses=(
                _program(-100),
                _program(-1, arguments="scores[tags >= 0], tags[tags >= 0]"),
                _program(-1, arguments="scores, tags.masked_fill(tags == -1, -100)"),
            ),
        ),
        Example(
            bad=_program(-100, "ignore_index=-1"),
            fixed=_program(-100),
            raises="Target -100 is out of bounds",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for operation in facts.operations(*CLASS_LOSSES, PRETRAINED):
            rejected = labels.rejected_labels(operation, facts)
            if stray := next(filter(labels.is_padding, rejected), None):
                yield self._from_source(stray, facts)

    def diagnose(self, failure: Failure) -> Finding | None:
        label = reported_value(failure, "target")
        operations = suspected_operations(failure, *CLASS_LOSSES, PRETRAINED)
        seen = failure.observation
        evidence = observed.range_evidence(seen, "labels")
        for stray in (s for operation in operations for s in labels.rejected_labels(operation)):
            if failure.facts and label in (None, stray.value.integer):
                if not labels.is_padding(stray):
                    return None
                return amended(self._from_source(stray, failure.facts), evidence=evidence)
        if label is None or label not in _USUAL_FILLERS or _is_class(failure, label):
            return None
        finding = self._from_run(failure, next(iter(operations), None), label)
        return amended(finding, evidence=evidence)

    def _from_source(self, stray: Stray, facts: Facts) -> Finding:
        operation, pad = stray.operation, stray.value
        ignored = labels.ignored_label(operation, facts)
        if ignored is None or ignored.same(pad):  # A run has shown that the pin does not hold.
            ignored = Number(DEFAULT_IGNORED)
        sites = padding.padding_sites(stray)
        loss, subject = _loss_call(operation), labels.loss_name(operation)
        is_needed = any(mark.same(ignored) for mark in stray.tensor.values.marks)
        at_loss = None if is_needed else _ignoring(loss, pad.integer)
        at_padding = _repadded(stray, ignored, facts)
        # The loss is one edit, so it is blamed unless it was set on purpose to another value.
        is_chosen = operation.operand("ignore_index") and not pad.same(DEFAULT_IGNORED)
        is_fallback = last_name(parent(sites[0])) == "get"
        blames_loss = loss and at_loss and not (is_chosen or is_fallback)
        given = f"unknown names get label {pad}" if is_fallback else f"labels are padded with {pad}"
        return report(
            self,
            stray.conflict(self.name),
            f"{given}, but {subject} ignores only {ignored}",
            loss.location if loss and blames_loss else sites[0].location,
            label=f"does not ignore {pad}" if blames_loss else f"{pad} is read as a class",
            related=(
                *(Related(site.location, f"{pad} is written here") for site in sites),
                loss and Related(loss.location, f"this loss ignores {ignored}"),
                Related(operation.location, f"{subject} rejects {pad} here"),
            ),
            evidence=_version_note(facts) if operation.name == PRETRAINED else (),
            fixes=(at_loss, at_padding) if blames_loss else (at_padding, at_loss),
        )

    def _from_run(self, failure: Failure, operation: Operation | None, label: int) -> Finding:
        """The filler comes from data, or from code that the analysis does not follow."""
        seen = failure.observation
        violation = seen.violation if seen else None
        loss = _loss_call(operation) if operation else _observed_loss(failure)
        known = operation and data_entry(operation, labels.label_name(operation))
        entry = violation_entry(failure, label) or (known.location if known else None)
        ignored = violation.ignore_index if violation else None
        if ignored is None and operation and (number := labels.ignored_label(operation)):
            ignored = number.integer
        reason = "does not ignore it" if ignored is None else f"ignores only {ignored}"
        location = loss.location if loss else entry
        is_free = ignored == DEFAULT_IGNORED and not (
            violation and any(value == ignored for value, _ in violation.histogram)
        )
        return self.finding(
            f"label {label} looks like padding, but the loss {reason}",
            location or failure.site,
            certainty="likely" if location else "unknown",
            related=apart_from(location, [observed.related_at(entry, "the labels come in here")]),
            fixes=[_ignoring(loss, label) if is_free else None],
        )


def _loss_call(operation: Operation) -> Span | None:
    """The call that takes `ignore_index`."""
    if operation.name == PRETRAINED:
        return None
    return operation.layer.span if operation.layer else operation.span


def _observed_loss(failure: Failure) -> Span | None:
    layer = failure.observation.layer if failure.observation else None
    if layer and layer.direct and layer.type in _POSITIONS:
        return span_at(failure.facts, layer.constructed_at)
    call = span_at(failure.facts, failure.site)
    return call if call and last_name(call.node) in LOSSES else None


def _is_class(failure: Failure, label: int) -> bool:
    """Whether a replay shows it to be the class after the last, or the other one of -1 and 1."""
    violation = failure.observation.violation if failure.observation else None
    if violation is None:
        return False
    is_signed = violation.high == 1 and [value for value, _ in violation.histogram] == [-1, 1]
    return is_signed or label == violation.high + 1


def _ignoring(loss: Span | None, pad: int | None) -> Fix | None:
    if loss is None or pad is None or not isinstance(loss.node, ast.Call):
        return None
    position = _POSITIONS.get(last_name(loss.node))
    return make_fix(
        f"Set `ignore_index={pad}`",
        set_argument(loss, "ignore_index", str(pad), position) if position else (),
        assumption=f"{pad}, and no other value, marks positions that have no label",
    )


def _repadded(stray: Stray, ignored: Number, facts: Facts) -> Fix | None:
    # A mask of bytes cannot hold a negative value.
    if ignored.integer is None or not stray.is_negative:
        return None
    sites = padding.linked_sites(stray, facts)
    where = f" in {counted(len(sites), 'place')}" if len(sites) > 1 else ""
    return make_fix(
        f"Pad the labels with {ignored}{where}",
        *(set_literal(site, ignored.integer) for site in sites),
        assumption=f"{stray.value} marks positions that have no label, and no other code needs it",
    )


def _version_note(facts: Facts) -> Iterator[Evidence]:
    pin, installed = facts.versions.pinned("transformers"), facts.versions.installed("transformers")
    if pin and pin.version < labels.IGNORES_MINUS_100_SINCE:
        now = f"{format_version(installed)} is installed" if installed else "a later one ran"
        yield Evidence(
            "source",
            f"{pin.location} pins {code(f'transformers{pin}')}, which ignored -1, but {now}; "
            "since 2.4 it ignores -100",
        )

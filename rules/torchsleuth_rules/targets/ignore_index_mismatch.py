from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Evidence, Finding, Fix
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.versions import format_version
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.arguments import set_argument
from torchsleuth_rules.support.blame import amended
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import set_literal
from torchsleuth_rules.support.names import DEFAULT_IGNORED, PRETRAINED
from torchsleuth_rules.support.places import parent
from torchsleuth_rules.support.ranges import RangeRule, value_text
from torchsleuth_rules.support.suspicions import FAIR, SURE, at_source, stands_for, suspected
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


class IgnoreIndexMismatch(RangeRule):
    """Labels are padded with a value that the loss does not ignore.

    `cross_entropy` and `nll_loss` skip only the label named by `ignore_index`, which is -100
    unless it is set. Padding with -1, or marking unlabelled pixels with 255, makes those
    positions count as classes that do not exist. Models from transformers ignore -100 since
    release 2.4.
    """

    name = "ignore-index-mismatch"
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
            if breach := self.breach_in(operation, facts):
                yield self._stated(breach, _ignored(breach))

    def breach_in(self, operation: Operation, facts: Facts) -> Breach | None:
        is_loss = operation.name in (*CLASS_LOSSES, PRETRAINED)
        rejected = labels.rejected_labels(operation, facts) if is_loss else ()
        return next(filter(labels.is_padding, rejected), None)

    def breach(self, failure: Failure) -> Breach:
        return labels.rejected_in_run(failure, padding_first=True)

    def diagnose(self, failure: Failure) -> Finding | None:
        breach, seen = self.breach(failure), failure.observation
        if not (labels.is_padding(breach) if breach.mark else _looks_like_padding(breach)):
            return None
        ignored = seen.violation.ignore_index if seen and seen.violation else _ignored(breach)
        finding = self._stated(breach, ignored, failure)
        return amended(finding, evidence=observed.range_evidence(seen, "labels"))

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        breach = site.violation.breach
        if breach is None:
            return
        pad, ignored, written = value_text(breach), _ignored(breach), padding.padding_sites(breach)
        # Changing the loss takes one edit, so it ranks first unless its `ignore_index` is
        # deliberate.
        is_chosen = ignored not in (None, DEFAULT_IGNORED) and breach.value != DEFAULT_IGNORED
        is_needed = (DEFAULT_IGNORED if ignored is None else ignored) in breach.levels
        leads = not (is_chosen or is_needed or _is_fallback(breach))
        position = _POSITIONS.get(last_name(site.node)) if site.reach.is_node else None
        is_loss = site.is_crash or site.reach.node is site.cut.graph.crash.building
        if position and is_loss:
            edits = () if is_needed else set_argument(site.span, "ignore_index", pad, position)
            assumption = f"{pad}, and no other value, marks positions that have no label"
            fix = make_fix(f"Set `ignore_index={pad}`", edits, assumption=assumption)
            yield from suspected(f"does not ignore {pad}", SURE if leads else 1, fix)
        if not written:
            yield from at_source(site, breach, "label", 1)
        elif stands_for(site, written[0]):
            note, fix = f"{pad} is read as a class", _repadded(breach, ignored)
            yield from suspected(note, FAIR if leads else SURE, fix, written[0])

    def _stated(
        self, breach: Breach, ignored: int | None, failure: Failure | None = None
    ) -> Finding:
        pad, loss = value_text(breach), breach.operation
        given = (
            f"labels are padded with {pad}" if breach.mark else f"label {pad} looks like padding"
        )
        given = f"unknown names get label {pad}" if _is_fallback(breach) else given
        reason = "does not ignore it" if ignored is None else f"ignores only {ignored}"
        subject = labels.loss_name(loss) if loss and breach.mark else "the loss"
        finding = self.stated(breach, f"{given}, but {subject} {reason}", failure)
        facts = breach.facts if loss and loss.name == PRETRAINED else None
        return amended(finding, evidence=_version_note(facts) if facts else ())


def _ignored(breach: Breach) -> int | None:
    ignored = labels.ignored_label(breach.operation, breach.facts) if breach.operation else None
    if ignored is None:
        return None
    # If the run rejected the supposedly ignored label, the pinned version is not the one that ran.
    return DEFAULT_IGNORED if ignored.integer == breach.value else ignored.integer


def _looks_like_padding(breach: Breach) -> bool:
    """Whether the label is a usual filler, and not a likely class or a mask's white pixel.

    The likely classes are the one after the last, and the -1 of labels that are -1 and 1.
    """
    is_class = breach.value == breach.size or labels.is_signed(breach)
    return breach.value in _USUAL_FILLERS and not (is_class or labels.is_brightness(breach))


def _is_fallback(breach: Breach) -> bool:
    return any(last_name(parent(site)) == "get" for site in padding.padding_sites(breach)[:1])


def _repadded(breach: Breach, ignored: int | None) -> Fix | None:
    # A mask of bytes cannot hold a negative value.
    if ignored is None or breach.facts is None or not breach.is_negative:
        return None
    sites = padding.linked_sites(breach, breach.facts)
    where = f" in {counted(len(sites), 'place')}" if len(sites) > 1 else ""
    return make_fix(
        f"Pad the labels with {ignored}{where}",
        *(set_literal(site, ignored) for site in sites),
        assumption=f"{breach.mark} marks positions that have no label, and no other code needs it",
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

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Evidence, Finding, Fix
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import describe_size
from torchsleuth_rules.support import numbering, observed
from torchsleuth_rules.support.arguments import set_argument
from torchsleuth_rules.support.blame import amended
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import Edits, append_call, make_fix, wrap
from torchsleuth_rules.support.limits import Limit, limit_at
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.ranges import RangeRule, value_text
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, SURE, at_source, stands_for, suspected
from torchsleuth_rules.support.wording import callee, code
from torchsleuth_rules.targets import labels
from torchsleuth_rules.targets.labels import LOSSES, TAKE_LABELS

_LONG = {"long", "int64", "LongTensor"}

_PROGRAM = """
import torch
from torch import nn

head = nn.Linear(8, {classes})
grades = {grades}
loss = nn.functional.cross_entropy(head(torch.randn(64, 8)), grades)
"""


class ClassTargetRange(RangeRule):
    """A class label is outside the range that the model scores.

    With `C` scores per sample, labels must run from 0 to `C - 1`. Labels that count from 1, raw
    category ids and a last layer with too few outputs all break this. On CUDA the error names
    no label, and often surfaces on a later line.
    """

    name = "class-target-range"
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
            # Skip a loss with a shape mismatch: its classes may be on another axis.
            if operation.span not in misshapen and (breach := self.breach_in(operation, facts)):
                yield self.stated(breach, _headline(breach))

    def breach_in(self, operation: Operation, facts: Facts) -> Breach | None:
        rejected = labels.rejected_labels(operation, facts) if operation.name in TAKE_LABELS else ()
        return next((breach for breach in rejected if not labels.is_padding(breach)), None)

    def breach(self, failure: Failure) -> Breach:
        return labels.rejected_in_run(failure, padding_first=False)

    def diagnose(self, failure: Failure) -> Finding:
        breach = self.breach(failure)
        finding = self.stated(breach, _headline(breach), failure)
        return amended(finding, evidence=_evidence(failure, breach))

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        breach = site.violation.breach
        if breach is None:
            return
        breach = numbering.beyond_the_batch(site, breach)
        if labels.is_encoded_padding(breach):
            # Blame `one_hot`, not the padding, which is deliberate and may be needed by a loss.
            if site.is_crash:
                yield from suspected("takes only class numbers", SURE, _zero_rows(breach))
        elif labels.is_brightness(breach):
            yield from _unmapped(site, breach)
        elif breach.is_negative:
            edits = wrap(site.span, "({} + 1) // 2") if labels.is_signed(breach) else ()
            assumption = "-1 is a class, and 0 never occurs"
            fix = make_fix("Map -1 and 1 to 0 and 1", edits, assumption=assumption)
            if fix and site.is_entry:
                is_sure = not breach.is_measured or breach.mark or breach.rules_out(1)
                yield from suspected("gives -1 and 1", SURE if is_sure else FAIR, fix)
            elif not labels.is_signed(breach):
                yield from at_source(site, breach, "label", SURE)
        elif start := numbering.first_number(breach):
            is_plain = start == 1 or min(breach.levels, default=0) >= (breach.size or 0)
            strength = SURE if breach.levels and is_plain else FAIR if is_plain else 1
            yield from numbering.renumbered(site, breach, start, "labels", strength)
            yield from _too_few(site, breach, 0.75, may_grow=start == 1)
        else:
            is_known = breach.mark is not None or breach.value is not None
            strength = RIVAL if breach.mark else 1 if is_known else 1.25
            yield from at_source(site, breach, "label", strength)
            yield from _too_few(site, breach, SURE if breach.mark else FAIR if is_known else RIVAL)


def _headline(breach: Breach) -> str:
    label, size, bound = value_text(breach), breach.size, breach.bound
    if breach.operation and labels.is_encoded_padding(breach):
        encoder = callee(breach.operation.span)
        return f"the labels are padded with {label}, which {encoder} cannot skip"
    classes = "the classes that are scored"
    if size is not None:
        classes = f"{counted(size, 'class', 'classes')} (valid: 0 to {size - 1})"
    elif bound is not None and describe_size(bound) != "?":
        classes = f"{code(describe_size(bound))} classes"
    subject = f"label {label}" if label else "a label, or padding that is not ignored,"
    return f"{subject} is out of range for {classes}"


def _too_few(
    site: Site, breach: Breach, strength: float, may_grow: bool = True
) -> Iterator[Suspicion]:
    operation, size, excess = breach.operation, breach.size, breach.excess
    config = labels.default_head(operation) if operation and site.is_crash else None
    if config is not None and not breach.is_bound_right:
        edits = set_argument(config, "num_labels", str(size + excess)) if size and excess else ()
        fix = make_fix("Set `num_labels`", edits, assumption="every label is a real class")
        yield from suspected("leaves `num_labels` as it was", SURE, fix, config)
    limit = limit_at(site, breach, labels.count_name(operation) if operation else "")
    if limit is None:
        reach = site.reach
        is_cut = reach.is_node and reach.role == "decides" and reach.node.building is None
        if is_cut and reach.side == "bound":
            yield from suspected(f"leaves {size} scores", strength)
        return
    if limit.is_listed and breach.mark is None:
        strength = min(strength, RIVAL)
    elif limit.is_of_distinct and strength == FAIR:
        strength = SURE
    scores = counted(size, "score") if size else f"{code(limit.argument)} scores"
    fix = _enlarged(limit, breach) if may_grow and not limit.is_counted else None
    yield from suspected(f"{limit.layer} produces {scores} per sample", strength, fix, limit.source)


def _enlarged(limit: Limit, breach: Breach) -> Fix | None:
    size, excess = breach.size, breach.excess
    if not excess or breach.is_bound_right:
        return None
    outputs = counted(size + excess, "output") if size else counted(excess, "more output")
    premise = "0 is also" if numbering.first_number(breach) else "every label is"
    return make_fix(
        f"Give {limit.layer} {outputs}",
        limit.raised(breach),
        assumption=f"{premise} a real class; checkpoints with fewer outputs will no longer fit",
    )


def _unmapped(site: Site, breach: Breach) -> Iterator[Suspicion]:
    """Suspects a mask of pixel values. The fix goes where the image is cast to labels."""
    note = f"holds brightness, such as {value_text(breach)}, and no class numbers"
    if edits := _thresholded(site):
        is_binary = breach.size == 2 or breach.levels == {0, breach.value}
        assumption = "every pixel that is not black belongs to class 1"
        fix = make_fix("Map the mask to 0 and 1", edits if is_binary else (), assumption=assumption)
        yield from suspected(note, SURE + 0.5, fix)
    elif stands_for(site, None):
        yield from suspected(note, FAIR)


def _thresholded(site: Site) -> Edits:
    """Returns edits that threshold the mask at 0, if the site casts it to labels."""
    node = site.node
    if site.reach.side != "elements" or not isinstance(node, ast.Call):
        return ()
    name, given = last_name(node), [*node.args, *(keyword.value for keyword in node.keywords)]
    if name == "LongTensor":
        return wrap(site.span, "({} > 0).long()")
    dtypes = {own.attr for own in given if isinstance(own, ast.Attribute)}
    if name != "long" and _LONG.isdisjoint(dtypes):
        return ()
    is_method = isinstance(node.func, ast.Attribute) and name in ("long", "to", "type", "astype")
    image = getattr(node.func, "value", None) if is_method else next(iter(node.args), None)
    return wrap(child(site.span, image), "{} > 0") if image else ()


def _zero_rows(breach: Breach) -> Fix | None:
    assert breach.operation is not None
    given, filler = breach.operation.operands[breach.operand].span, value_text(breach)
    if not isinstance(given.node, ast.Name | ast.Attribute):
        return None
    return make_fix(
        f"Encode {filler} as a row of zeros",
        append_call(given, f"masked_fill({given.text} == {filler}, 0)"),
        wrap(breach.operation.span, f"{{}} * ({given.text} != {filler}).unsqueeze(-1)"),
        assumption=f"{filler} marks elements that belong to no class",
    )


def _evidence(failure: Failure, breach: Breach) -> list[Evidence]:
    seen = failure.observation
    lines = observed.violation_evidence(seen, "labels")
    if numbering.lacks_zero(breach):
        absent = f"label 0 is not among the {breach.seen:,} seen, which suggests counting from 1"
        lines.append(observed.seen(absent))
    return [*lines, *observed.operand_evidence(seen), *observed.batch_evidence(seen)]

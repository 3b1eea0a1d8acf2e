from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import Number, Span, Tensor
from torchsleuth_rules.huggingface import padding
from torchsleuth_rules.huggingface.clues import diagnosed
from torchsleuth_rules.shapes.images import unconverted_image
from torchsleuth_rules.shapes.windows import counts_too_many, cuts_windows, overrun, starts_too_late
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.blame import amended, report
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.dataflow import own_statements
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.observed import seen
from torchsleuth_rules.support.places import ancestors, child, function_name
from torchsleuth_rules.support.statements import insert_before
from torchsleuth_rules.support.suspicions import suspected
from torchsleuth_rules.support.wording import code, shape_text
from torchsleuth_rules.targets.detection import feeds_a_detector, stacked_targets

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Batch, Sample, Value

_COLLATE_POSITION = 6

_PADDING = """def pad_batch(samples):
    def merge(values):
        if {torch.is_tensor}(values[0]) and values[0].dim():
            return {torch.nn.utils.rnn.pad_sequence}(list(values), batch_first=True)
        return {torch.utils.data.default_collate}(values)

    return BATCH

"""
_BATCHES: dict[type, str] = {
    ast.Tuple: "[merge(values) for values in zip(*samples)]",
    ast.Dict: "dict((key, merge([sample[key] for sample in samples])) for key in samples[0])",
}

_DATASET = """
import random

import torch
from torch.utils.data import DataLoader, Dataset

random.seed(0)
FIXED = random.randint(3, 30)


class Sentences(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.ones({length}), index


for words, index in DataLoader(Sentences(), batch_size={batch_size}):
    total = words.sum()
"""


def _program(length: str = "random.randint(3, 30)", batch_size: int = 4) -> str:
    return _DATASET.format(length=length, batch_size=batch_size)


class CollateMismatch(Rule):
    """The samples of one batch cannot be stacked.

    A `DataLoader` stacks what the dataset returns, so every sample needs the same shapes and
    none may be `None`. The line to change is in the dataset's `__getitem__`, or the loader's
    `collate_fn`; the traceback often shows neither.
    """

    name = "collate-mismatch"
    concerns = "size"
    advice = (
        "Resize or pad samples to one shape, or give the loader a `collate_fn` that pads each "
        "batch.",
        "Convert every image to the same number of channels, and filter out samples that fail to "
        "load.",
    )
    signatures = (
        Signature("expected sequence of length|stack expects", frame="data_collator", priority=2),
        Signature(
            r"stack expects each tensor to be equal size(?:, but got \[(?P<left_shape>[\d, "
            r"]*)\] at entry \d+ and \[(?P<right_shape>[\d, ]*)\])?",
            frame=r"_?utils.collate\.py|default_?collate|collate_?tensor_?fn",
            priority=1,
            operations=("stack",),
        ),
        Signature(
            "Sizes of tensors must match except in dimension|Tensors must have same number "
            "of dimensions",
            frame=r"_?utils.collate\.py|default_?collate|collate_?tensor_?fn",
            priority=1,
            operations=("stack",),
        ),
        Signature(r"batch must contain tensors, .{0,60}found (?:<class .(?P<type>[\w.]+))?"),
        Signature(
            r"(?P<type>NoneType).? object (?:has no attribute|is not|has no len)",
            frame=r"_?utils.collate\.py",
        ),
        Signature("each element in list of batch should be of equal size"),
        Signature("Trying to resize storage that is not resizable"),
        Signature(
            "Unable to create tensor, you should probably activate (?:truncation and/or )?padding"
        ),
    )
    examples = (
        Example(
            bad=_program(),
            fixed=_program("30"),
            raises="stack expects each tensor to be equal size",
            near_misses=(_program("FIXED"), _program(batch_size=1)),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for conflict in facts.conflicts(self.name):
            sample = conflict.operation.operand("sample")
            if sample is None or not _stacks_several(conflict.operation):
                continue
            if not _is_drawn_for_each(conflict):
                yield from filter(None, [overrun(self, conflict)])
            elif isinstance(sample.value, Tensor):
                yield report(
                    self,
                    conflict,
                    f"{code(sample.span)} has a size that runs from {conflict.expected} to "
                    f"{conflict.found}, so the loader cannot stack the samples of a batch",
                )

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        odd = _odd_field(failure.observation.batch if failure.observation else None)
        pairs = zip(odd[1].shape or (), odd[3].shape or (), strict=False) if odd else ()
        sizes = next(((own, usual) for own, usual in pairs if own != usual), None)
        return failure.numbers("left_shape", "right_shape") or sizes

    def diagnose(self, failure: Failure) -> Finding | None:
        if finding := diagnosed(self, padding.UNEVEN_ROWS, failure):
            return finding
        batch = failure.observation.batch if failure.observation else None
        frames = failure.incident.frames
        is_own_stack = (
            bool(frames) and frames[-1].is_user and "stack expects" in failure.incident.message
        )
        if failure.observation and is_own_stack:
            return None
        odd = _odd_field(batch)
        evidence = [seen(_comparison(*odd))] if odd else []
        if failure.suspects:
            return amended(failure.suspects[0], evidence=evidence)
        shapes = [_shape(failure.details.get(name)) for name in ("left_shape", "right_shape")]
        shapes = [field.shape or () for field in odd[1::2]] if odd else shapes
        message = "the dataset returns samples that cannot be stacked"
        if "None" in failure.details.get("type", ""):
            message = "the dataset returns `None` for a sample, which cannot be stacked"
        elif all(shapes):
            message += f": {shape_text(shapes[0])} beside {shape_text(shapes[1])}"
        if is_own_stack or failure.facts is None or failure.site is None:
            return self.finding(failure.incident.headline, failure.site, certainty="unknown")
        return self.finding(message, failure.site, evidence=evidence)

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from unconverted_image(site)
        yield from counts_too_many(site)
        yield from starts_too_late(site)
        yield from stacked_targets(site)
        is_returned = isinstance(site.parent, ast.Return | ast.Yield)
        if not is_returned or function_name(site.span) not in ("__getitem__", "__iter__"):
            return
        details = site.violation.details
        if "None" in details.get("type", ""):
            if any(getattr(node, "value", 0) is None for node in ast.walk(site.node)):
                yield Suspicion("no loader can stack `None`")
            return
        shapes = [_shape(details.get(name)) for name in ("left_shape", "right_shape")]
        is_ragged = shapes[0][1:] == shapes[1][1:] and len(shapes[0]) < 3
        if not (cuts_windows(site.span) or feeds_a_detector(site)):
            fix = _padding(site) if is_ragged else None
            yield from suspected("differs from sample to sample", 1, fix, _sized_at(site))


def _sized_at(site: Site) -> Span | None:
    """Returns where the sample's method first makes one of the two sizes, if that was seen."""
    scope, sizes = site.index.scopes[site.node], site.violation.sizes or ()
    for reach in site.cut.reached.values():
        is_first = reach.is_node and reach.role in ("creates", "decides") and reach.strand in sizes
        if is_first and site.cut.flow.scope_of(reach.span) is scope:
            return reach.span
    return None


def _stacks_several(iteration: Operation) -> bool:
    size = iteration.layer.attributes.get("batch_size") if iteration.layer else None
    return not iteration.context.speculative and isinstance(size, Number) and size.low >= 2


def _is_drawn_for_each(conflict: Conflict) -> bool:
    """Whether the size is drawn anew for each sample."""
    iteration = conflict.operation
    draws = {origin.span for origin in (conflict.found.origins if conflict.found else ())}
    shared = {scope.identity for scope in iteration.context.scopes}
    return any(
        scope.identity not in shared
        for operation in iteration.trace.operations
        if operation.span in draws and "rand" in operation.name
        for scope in operation.context.within("loop", "loading")
    )


def _shape(text: str | None) -> tuple[int, ...]:
    return tuple(int(word) for word in (text or "").replace(",", " ").split())


def _odd_field(batch: Batch | None) -> tuple[Sample, Value, Sample, Value] | None:
    """Returns (odd sample, its field, usual sample, its field) for the first uneven field."""
    samples = batch.samples if batch else ()
    for fields in zip(*(sample.fields for sample in samples), strict=False):
        forms = [(field.shape, field.length, field.type) for field in fields]
        if len(set(forms)) > 1:
            usual = forms.index(max(forms, key=forms.count))
            odd = next(at for at, form in enumerate(forms) if form != forms[usual])
            return samples[odd], fields[odd], samples[usual], fields[usual]
    return None


def _comparison(sample: Sample, field: Value, other: Sample, usual: Value) -> str:
    odd_form, usual_form = (shape_text(v.shape) if v.shape else v.text for v in (field, usual))
    name = f"field {code(field.name)} of " if field.name else ""
    return f"{name}item {sample.index} is {odd_form}, but of item {other.index} {usual_form}"


def _padding(site: Site) -> Fix | None:
    """Returns a fix that gives the sample's `DataLoader` a `collate_fn` that pads."""
    calls = (reach.span for reach in site.cut.reached.values())
    loader = next((call for call in calls if library_name(call).endswith(".DataLoader")), None)
    if loader is None or argument(loader, "collate_fn", _COLLATE_POSITION):
        return None
    batch = _BATCHES.get(type(site.node), "merge(samples)")
    module, outermost = ancestors(loader)[:-3:-1]
    edits = [set_argument(loader, "collate_fn", "pad_batch")]
    if not any(getattr(node, "name", "") == "pad_batch" for node in own_statements(module)):
        edits.append(insert_before(child(loader, outermost), _PADDING.replace("BATCH", batch)))
    return make_fix(
        "Pad each batch to its longest sample", *edits, assumption="0 is a harmless padding value"
    )

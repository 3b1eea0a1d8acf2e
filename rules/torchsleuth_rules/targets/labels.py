"""What the rules about class labels share: which labels a loss rejects, and whether they pad."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Number, Tensor, as_number, equal
from torchsleuth_rules.support.capacity import Capacity, capacity_of
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.literals import written_origins
from torchsleuth_rules.support.names import DEFAULT_IGNORED, PRETRAINED, functional
from torchsleuth_rules.support.strays import Stray, strays
from torchsleuth_rules.support.wording import callee

LOSSES = ("cross_entropy", "nll_loss")
CLASS_LOSSES = functional(*LOSSES)
ONE_HOT = "torch.nn.functional.one_hot"
TAKE_LABELS = (*CLASS_LOSSES, ONE_HOT, PRETRAINED)
UNLABELLED_PIXEL = 255
IGNORES_MINUS_100_SINCE = (2, 4)

_OUTPUT_SIZES = ("out_features", "out_channels")
# These heads mask negative labels themselves, or take labels that are no classes.
_OTHER_LABELS = ("ForCTC", "ForObjectDetection", "ForDepthEstimation", "ForPrediction")


def label_name(operation: Operation) -> str:
    return {PRETRAINED: "labels", ONE_HOT: "input"}.get(operation.name, "target")


def class_count(operation: Operation) -> Number | None:
    if operation.name in (PRETRAINED, ONE_HOT):
        capacity = class_capacity(operation)
        size = capacity.size if capacity else None
        return None if size is None or size.high < 1 else size
    scores = operation.tensor("input")
    return _class_size(scores, operation.tensor("target")) if scores else None


def class_capacity(operation: Operation) -> Capacity | None:
    """The layer whose outputs are the classes."""
    if operation.name == PRETRAINED:
        if "Classification" not in (operation.layer.name if operation.layer else ""):
            return capacity_of(operation, "vocab_size")
        return capacity_of(operation, "num_labels") or _default_head(operation)
    if operation.name == ONE_HOT:
        return capacity_of(operation, "num_classes")
    count = class_count(operation)
    found = (capacity_of(step, *_OUTPUT_SIZES) for step in path_back(operation, "input"))
    last = next(filter(None, found), None)
    return last if last and last.size and (count is None or last.size.same(count)) else None


def ignored_label(operation: Operation, facts: Facts | None = None) -> Number | None:
    """None when the source does not tell. Without `facts`, transformers is taken to be recent."""
    if operation.name == PRETRAINED:
        version = facts.versions.effective("transformers") if facts else None
        return Number(-1 if version and version < IGNORES_MINUS_100_SINCE else DEFAULT_IGNORED)
    given = operation.value("ignore_index")
    if given is not None:
        return as_number(given)
    is_open = "**" in operation.operands or (operation.layer and "**" in operation.layer.arguments)
    return None if is_open else Number(DEFAULT_IGNORED)


def rejected_labels(operation: Operation, facts: Facts | None = None) -> Iterator[Stray]:
    if operation.name == PRETRAINED and not _scores_classes(operation):
        return
    ignored = ignored_label(operation, facts)
    name, count = label_name(operation), class_count(operation)
    for stray in strays(operation, name, count) or _second_class(operation, name, count):
        if operation.name == ONE_HOT or (ignored and equal(stray.value, ignored) is False):
            yield stray


def is_padding(stray: Stray) -> bool:
    """Whether it is a filler that the loss could be told to ignore."""
    return stray.operation.name != ONE_HOT and is_filler(stray)


def is_filler(stray: Stray) -> bool:
    """Whether it was written out to mark a gap, rather than a class with the wrong number."""
    if not written_origins(stray.value):
        return False
    if stray.is_negative:
        return not is_signed(stray)
    return stray.value.integer == UNLABELLED_PIXEL and (stray.excess or 0) > 1


def is_signed(stray: Stray) -> bool:
    """Whether two classes are called -1 and 1."""
    values = stray.tensor.values
    marks = {mark.constant for mark in values.marks}
    return marks == {-1, 1} and values.within(-1, 1) and bool(stray.size and stray.size.same(2))


def _second_class(operation: Operation, name: str, count: Number | None) -> list[Stray]:
    """Labels of 0 and 1 against a single score, as a binary loss would take."""
    tensor = operation.tensor(name)
    if not (tensor and tensor.dtype and count and count.same(1) and operation.name != ONE_HOT):
        return []
    is_binary = (tensor.values.low, tensor.values.high, tensor.dtype.name) == (0, 1, "int64")
    return [Stray(operation, name, tensor, Number(1), count)] if is_binary else []


def loss_name(operation: Operation) -> str:
    return "the model's loss" if operation.name == PRETRAINED else callee(operation.span)


def _default_head(forward: Operation) -> Capacity | None:
    """A new config has two labels; a loaded one has however many it was saved with."""
    model = forward.layer
    config = model.attributes.get("config") if model else None
    if model is None or not isinstance(config, Instance) or "id2label" in model.arguments:
        return None
    is_new = last_name(config.span.node).endswith("Config") and "**" not in model.arguments
    return Capacity(Number(2) if is_new else None, config.span, (config.span,), "num_labels")


def _class_size(scores: Tensor, target: Tensor | None) -> Number | None:
    if scores.rank:
        return scores.size(min(1, scores.rank - 1))
    return scores.size(-1) if target and target.rank == 1 and scores.shape.dims else None


def _scores_classes(operation: Operation) -> bool:
    name = operation.layer.name if operation.layer else ""
    count = operation.number("num_labels")
    return not name.endswith(_OTHER_LABELS) and not (count and count.same(1))

"""Works out which class labels a loss rejects, and whether those labels are padding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.blame.breach import Breach
from torchsleuth.engine.rule import Failure
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Number, Span, Tensor, as_number, equal
from torchsleuth_rules.support.blame import suspected_operations
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.limits import given_size
from torchsleuth_rules.support.lineage import producer
from torchsleuth_rules.support.literals import written_origins
from torchsleuth_rules.support.names import DEFAULT_IGNORED, PRETRAINED, functional
from torchsleuth_rules.support.ranges import as_run, breach_of, breaches, is_within, tensor_of
from torchsleuth_rules.support.wording import callee

LOSSES = ("cross_entropy", "nll_loss")
CLASS_LOSSES = functional(*LOSSES)
ONE_HOT = "torch.nn.functional.one_hot"
TAKE_LABELS = (*CLASS_LOSSES, ONE_HOT, PRETRAINED)
UNLABELLED_PIXEL = 255
IGNORES_MINUS_100_SINCE = (2, 4)

_FILLING = ("setitem", "pad", "pad_sequence", "masked_fill", "masked_fill_", "full", "full_like")
# These heads mask negative labels themselves, or take labels that are no classes.
_OTHER_LABELS = ("ForCTC", "ForObjectDetection", "ForDepthEstimation", "ForPrediction")


def label_name(operation: Operation) -> str:
    return {PRETRAINED: "labels", ONE_HOT: "input"}.get(operation.name, "target")


def class_count(operation: Operation) -> Number | None:
    if operation.name in (PRETRAINED, ONE_HOT):
        given = given_size(operation, count_name(operation))
        size = as_number(given.value) if given else _default_count(operation)
        return None if size is None or size.high < 1 else size
    scores = operation.tensor("input")
    return _class_size(scores, operation.tensor("target")) if scores else None


def count_name(operation: Operation) -> str:
    """The argument of `one_hot`, or of a pretrained model, that gives the number of classes."""
    if operation.name == ONE_HOT:
        return "num_classes"
    is_classifier = operation.layer and "Classification" in operation.layer.name
    return "num_labels" if is_classifier else "vocab_size"


def default_head(operation: Operation) -> Span | None:
    """The config of a pretrained classifier that is not told how many labels there are."""
    model = operation.layer if count_name(operation) == "num_labels" else None
    config = model.attributes.get("config") if model else None
    if model is None or not isinstance(config, Instance):
        return None
    return None if model.arguments.keys() & {"id2label", "num_labels"} else config.span


def ignored_label(operation: Operation, facts: Facts | None = None) -> Number | None:
    """Returns the label that the loss ignores, or `None` if the source does not show it.

    Without `facts`, transformers is taken to be recent.
    """
    if operation.name == PRETRAINED:
        version = facts.versions.effective("transformers") if facts else None
        return Number(-1 if version and version < IGNORES_MINUS_100_SINCE else DEFAULT_IGNORED)
    given = operation.value("ignore_index")
    if given is not None:
        return as_number(given)
    is_open = "**" in operation.operands or (operation.layer and "**" in operation.layer.arguments)
    return None if is_open else Number(DEFAULT_IGNORED)


def rejected_labels(operation: Operation, facts: Facts | None = None) -> Iterator[Breach]:
    if operation.name == PRETRAINED and not _scores_classes(operation):
        return
    ignored = ignored_label(operation, facts)
    name, count = label_name(operation), class_count(operation)
    for breach in breaches(operation, name, count, facts) or _second_class(operation, name, count):
        is_read = ignored and breach.mark and equal(breach.mark, ignored) is False
        if operation.name == ONE_HOT or is_read:
            yield breach


def rejected_in_run(failure: Failure, *, padding_first: bool) -> Breach:
    breach = _rejected_in_run(failure, padding_first)
    return replace(breach, is_bound_right=True) if is_brightness(breach) else breach


def _rejected_in_run(failure: Failure, padding_first: bool) -> Breach:
    operations = suspected_operations(failure, *TAKE_LABELS)
    found = [breach for operation in operations for breach in rejected_labels(operation)]
    found = [b for b in found if padding_first or not is_padding(b)]
    loss = min(operations, key=is_in_range, default=None)
    if loss is None:
        return as_run(failure, (), Breach("target"))
    count = class_count(loss) or _last_channels(loss)
    return as_run(failure, found, breach_of(loss, label_name(loss), None, count, None))


def is_in_range(operation: Operation) -> bool:
    return is_within(operation.tensor(label_name(operation)), class_count(operation))


def is_encoded(breach: Breach) -> bool:
    return breach.operation is not None and breach.operation.name == ONE_HOT


def is_padding(breach: Breach) -> bool:
    """Whether the label is a filler that the loss could be told to ignore."""
    return not is_encoded(breach) and _is_filler(breach)


def is_encoded_padding(breach: Breach) -> bool:
    """Whether `one_hot` is given padding.

    A small negative label may be a class, as in -1, 0 and 1, so it counts only if it was filled in.
    """
    tensor = tensor_of(breach)
    if not (tensor and breach.mark and is_encoded(breach) and _is_filler(breach)):
        return False
    if not breach.is_negative or breach.value == DEFAULT_IGNORED:
        return True
    has_own_column = breach.size == tensor.values.high - tensor.values.low + 1
    return not has_own_column and any(o.note.endswith(_FILLING) for o in breach.mark.origins)


def is_signed(breach: Breach) -> bool:
    """Whether two classes are called -1 and 1."""
    tensor = tensor_of(breach)
    is_all = breach.is_measured or bool(tensor and tensor.values.within(-1, 1))
    return is_all and breach.levels == {-1, 1} and breach.size == 2


def is_brightness(breach: Breach) -> bool:
    """Whether the labels are a mask image's pixel values, such as 128 and 255."""
    size, value, levels = breach.size, breach.value or 0, breach.levels
    if breach.is_measured and levels == {0, UNLABELLED_PIXEL} and breach.mark is None:
        # Among more than two classes, a few labels may lack the others by chance.
        return size is None or size <= 2 or breach.rules_out(size - 1, strays=1)
    if size is None or not max(32, 4 * size) <= value <= UNLABELLED_PIXEL:
        return False
    if value < UNLABELLED_PIXEL:
        tensor = tensor_of(breach)
        return tensor is not None and (tensor.rank or 0) >= 3
    # With two classes and no 1, ignoring 255 would leave nothing to learn.
    is_binary = size <= 2 and 1 not in levels and (0 in levels or breach.mark is None)
    return is_binary or any(size <= level < UNLABELLED_PIXEL for level in levels)


def _is_filler(breach: Breach) -> bool:
    """Whether the label is a literal that marks a gap, rather than a misnumbered class."""
    if not written_origins(breach.mark):
        return False
    if breach.is_negative:
        return not is_signed(breach)
    is_far = breach.value == UNLABELLED_PIXEL and (breach.excess or 0) > 1
    return is_far and not is_brightness(breach)


def _second_class(operation: Operation, name: str, count: Number | None) -> list[Breach]:
    """Finds labels of 0 and 1 paired with a single score, as a binary loss would take."""
    tensor = operation.tensor(name)
    if not (tensor and tensor.dtype and count and count.same(1) and operation.name != ONE_HOT):
        return []
    is_binary = (tensor.values.low, tensor.values.high, tensor.dtype.name) == (0, 1, "int64")
    return [breach_of(operation, name, Number(1), count, None)] if is_binary else []


def loss_name(operation: Operation) -> str:
    return "the model's loss" if operation.name == PRETRAINED else callee(operation.span)


def _default_count(forward: Operation) -> Number | None:
    """Returns 2 for a new config. A loaded one has an unknown number of labels."""
    config = default_head(forward)
    is_new = config and last_name(config.node).endswith("Config")
    return Number(2) if is_new and forward.layer and "**" not in forward.layer.arguments else None


def _last_channels(loss: Operation) -> Number | None:
    """Returns the `out_channels` of the convolution that gives scores of unknown rank."""
    scores = loss.tensor("input")
    step = producer(scores, loss) if scores else None
    return step.number("out_channels") if step else None


def _class_size(scores: Tensor, target: Tensor | None) -> Number | None:
    if scores.rank:
        return scores.size(min(1, scores.rank - 1))
    return scores.size(-1) if target and target.rank == 1 and scores.shape.dims else None


def _scores_classes(operation: Operation) -> bool:
    name = operation.layer.name if operation.layer else ""
    count = operation.number("num_labels")
    return not name.endswith(_OTHER_LABELS) and not (count and count.same(1))

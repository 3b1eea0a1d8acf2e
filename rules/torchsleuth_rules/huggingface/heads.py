"""Mismatches between a model's head and its labels, or the checkpoint it is loaded from."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.findings import Fix
from torchsleuth.source.values import Span
from torchsleuth_rules.huggingface.clues import Contract, clue
from torchsleuth_rules.huggingface.columns import written_columns
from torchsleuth_rules.huggingface.setups import Setup
from torchsleuth_rules.support.arguments import set_argument
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.suspicions import FAIR

_IN_A_MODEL = r"transformers.{0,60}(?:modeling_|loss_utils)"


def _setting(setup: Setup, name: str, text: str, assumption: str) -> Fix | None:
    edits = set_argument(setup.model_settings, name, text)
    return make_fix(f"Pass `{name}={text}`", edits, assumption=assumption)


def _labels(setup: Setup) -> Span | None:
    written = written_columns(setup)
    return written.get("labels") or written.get("label")


def _one_float_each(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    """Blames float labels: they select the multi-label loss, which needs one for each class."""
    if "ForSequenceClassification" not in setup.head and "ImageClass" not in setup.head:
        return
    if problem := setup.model_setting("problem_type"):
        right = '"single_label_classification"'
        fix = _setting(setup, "problem_type", right, "each row has exactly one class")
        yield from clue(problem, "needs a label for each class, and the rows have one each", fix)
        return
    place = setup.model_setting("num_labels") or setup.model_settings
    fix = _setting(setup, "num_labels", "1", "the labels are quantities, and not class numbers")
    yield from clue(
        _labels(setup), "these are floats; class numbers must be integers", strength=FAIR
    )
    note = "one float for each row suits only `num_labels=1`"
    yield from clue(place, note, fix if not _labels(setup) else None, strength=FAIR)


def _wrong_dtype(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    if "Classification" not in setup.head:
        return
    count = setup.model_setting("num_labels")
    if setup.constant(count) == 1:
        yield from clue(count, "one label means regression, which needs floats", strength=FAIR)
    elif problem := setup.model_setting("problem_type"):
        yield from clue(problem, "this loss needs floats as labels", strength=1)
    yield from clue(_labels(setup), "these are integers, and the loss needs floats", strength=FAIR)


def _other_count(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    scores, labels = int(found["scores"]), int(found["labels"])
    if "ForSequenceClassification" in setup.head and labels > scores:
        each = labels // max(scores, 1)
        if each == (setup.constant(setup.model_setting("num_labels")) or 2):
            note = "a row of integers is taken for class numbers; several labels must be floats"
            yield from clue(_labels(setup) or setup.model_settings, note, strength=FAIR)
        else:
            yield from clue(setup.model, f"scores each row once, and a row has {each} labels")
    elif re.search("LM|TokenClass", setup.head) and labels and scores % labels == 0:
        note = "scores each token, and a row has only one label"
        yield from clue(setup.model, note, strength=FAIR)


def _other_head(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    """Offers `ignore_mismatched_sizes`, but only for new labels: it also hides wrong widths."""
    if setup.model_setting("num_labels") or setup.model_setting("id2label"):
        fix = make_fix(
            "Start the head afresh",
            set_argument(setup.model, "ignore_mismatched_sizes", "True"),
            assumption="only the head differs from the checkpoint, and it is going to be trained",
        )
        yield from clue(setup.model, "asks for other labels than the checkpoint's head has", fix)


OTHER_HEAD = Contract(
    "You set ignore_mismatched_sizes to False|size mismatch for .{0,200} copying a param",
    _other_head,
    "the checkpoint's head has another number of labels than the model that is asked for",
    frame="from_pretrained",
)
OF_OTHER_RULES = (
    Contract(r"Target size \(torch.Size\(\[\d+\]\)\) must be", _one_float_each, frame=_IN_A_MODEL),
    Contract("Float can't be cast to .{0,30}Long|Long but expected Float", _wrong_dtype),
    Contract(
        r"batch_size \((?P<scores>\d{1,9})\) to match target batch_size \((?P<labels>\d{1,9})",
        _other_count,
        frame=_IN_A_MODEL,
    ),
)

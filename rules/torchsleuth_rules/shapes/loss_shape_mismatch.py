from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts
from torchsleuth_rules.shapes.squares import unintended_squares
from torchsleuth_rules.shapes.states import misread_states
from torchsleuth_rules.support.blame import apart_from
from torchsleuth_rules.support.clashes.batches import bare_squeeze, fixed_batch
from torchsleuth_rules.support.clashes.clash import (
    ANY_DIMS,
    UNKNOWN,
    Clash,
    Dims,
    Side,
    count_of,
    dims_text,
    same,
)
from torchsleuth_rules.support.clashes.history import (
    RESHAPES,
    latest,
    made_at,
    shaped_by,
    sized_by,
    squeezed_by,
)
from torchsleuth_rules.support.clashes.layers import refactored
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.clashes.written import size_arguments, whole_number
from torchsleuth_rules.support.edits import append_call, make_fix, replace
from torchsleuth_rules.support.wording import callee, code

CLASS_LOSSES = ("cross_entropy", "nll_loss")


_SCORES = "scores = nn.Linear(6, 1)(torch.randn(8, 6))"
_TOKENS = "scores, tags = torch.randn(2, 5, 7), torch.randint(7, (2, 5))"
_STEPS = (ON_LOADER, "head = nn.Linear(6, 1)", "for x, y in loader:")
_LOSS = "    loss = F.binary_cross_entropy_with_logits(scores, y)"
_MAPS = "maps, labels = torch.randn(2, 4, 6, 6), torch.randint(3, (2,))"


class LossShapeMismatch(ClashRule):
    """The prediction and the target of a loss have shapes that do not pair up.

    `cross_entropy` takes scores of shape (N, C, ...) and labels of shape (N, ...), with the
    classes in dimension 1. Binary and regression losses take two tensors of the same shape, so
    (N, 1) does not pair with (N,).
    """

    name = "loss-shape-mismatch"
    concerns = "size"
    advice = (
        "Squeeze the extra dimension of size 1, or unsqueeze the other side.",
        "For sequences, flatten the scores to (N * T, C) and the labels to (N * T,).",
        "If the batch sizes differ, look for an earlier `view(-1, ...)` with the wrong width.",
    )
    signatures = (
        Signature(
            r"Expected input batch_?size \((?P<input_batch>\d+)\) to match target "
            r"batch_?size \((?P<target_batch>\d+)\)",
            operations=CLASS_LOSSES,
        ),
        Signature(
            r"multi-target not supported|only batches of spatial targets supported|Expected "
            r"target size [(\[]",
            operations=CLASS_LOSSES,
        ),
        Signature(
            r"size mismatch \(got input: |input and target batch or spatial sizes don.?t "
            r"match",
            operations=CLASS_LOSSES,
        ),
        Signature(
            r"weight tensor should be defined either for all (?:(?P<classes>\d+) classes "
            r")?or no classes",
            operations=CLASS_LOSSES,
        ),
        Signature(
            "Target and input must have the same number of elements",
            operations=("binary_cross_entropy",),
        ),
        Signature(
            r"Target size \(torch\.Size\(\[(?P<target_shape>[\d, ]*)\]\)\) must be the same "
            r"as input size \(torch\.Size\(\[(?P<input_shape>[\d, ]*)\]",
            operations=("binary_cross_entropy_with_logits",),
        ),
        Signature(
            r"Using a target size \(torch\.Size\(\[(?P<target_shape>[\d, ]*)\]\)\) that is "
            r"different to the input size \(torch\.Size\(\[(?P<input_shape>[\d, ]*)\]",
            operations=("binary_cross_entropy",),
        ),
        Signature(
            "(?P<verbatim>All input tensors should have same dimension but got sizes"
            "|inconsistent target size|(?:input|target)_?lengths must be of size batch_?size"
            "|Expected input_?lengths to have value at most)"
        ),
    )
    operations = ("loss", "entropy")
    examples = (
        Example(
            bad=program(
                _SCORES, "loss = F.binary_cross_entropy_with_logits(scores, torch.rand(8))"
            ),
            fixed=program(
                _SCORES, "loss = F.binary_cross_entropy_with_logits(scores, torch.rand(8, 1))"
            ),
            raises="must be the same as input size",
        ),
        Example(
            bad=program("y = torch.arange(8.0)", "loss = F.mse_loss(y.view(8, 1).clone(), y)"),
            fixed=program("y = torch.arange(8.0)", "loss = F.mse_loss(y.clone(), y)"),
            symptom="loss.item() > 0",
            near_misses=(
                program(_SCORES, "loss = F.mse_loss(scores, torch.rand(8, 1))"),
                program("loss = F.mse_loss(torch.rand(8, 3), torch.zeros(3))"),
            ),
        ),
        Example(
            bad=program(*_STEPS, "    scores = head(x).squeeze()", _LOSS),
            fixed=program(*_STEPS, "    scores = head(x).squeeze(1)", _LOSS),
            raises="must be the same as input size",
            near_misses=(
                program(*_STEPS, "    scores, y = head(x).squeeze(), y.squeeze()", _LOSS),
                program(*_STEPS, "    scores = head(x).squeeze().view(-1)", _LOSS),
            ),
        ),
        Example(
            bad=program(_TOKENS, "loss = F.cross_entropy(scores, tags)"),
            fixed=program(_TOKENS, "loss = F.cross_entropy(scores.transpose(1, 2), tags)"),
            raises="Expected target size",
        ),
        Example(
            bad=program(_MAPS, "loss = F.cross_entropy(maps.view(-1, 36), labels)"),
            fixed=program(_MAPS, "loss = F.cross_entropy(maps.view(-1, 144), labels)"),
            raises="to match target batch_size",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        yield from super().check(facts)
        for square in unintended_squares(facts):
            yield self.finding(
                f"{code(square.flat)} is flat and {code(square.column)} is a column, so they "
                f"broadcast, and {callee(square.loss.span)} compares every prediction with every "
                "target",
                square.step.location,
                label="gives a square",
                related=apart_from(
                    square.step.location, [Related(square.loss.location, "torch only warns here")]
                ),
                fixes=[square.fix],
            )

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        batches = failure.numbers("input_batch", "target_batch")
        return batches or failure.numbers("input_shape", "target_shape")

    def read(self, clash: Clash) -> Reading | None:
        scores, target = _sides(clash)
        if clash.variant == "weight" or "weight tensor" in clash.message:
            weight = clash.side("weight")
            classes = clash.expected or clash.number("classes") or scores.size(1)
            message = f"{weight.described} must hold one weight for each of {classes} classes"
            made = shaped_by(weight)
            return Reading(
                message,
                made.location if made else clash.location,
                related=[made_at(shaped_by(scores))],
            )
        if ANY_DIMS in (scores.dims, target.dims) and clash.conflict is None:
            return None
        for side, other in ((scores, target), (target, scores)):
            is_lost = side.name in clash.named if clash.variant == "squeeze" else other.size(0) == 1
            squeeze = squeezed_by(side) if is_lost else None
            if squeeze is not None:
                return bare_squeeze(clash, squeeze, f"so it no longer pairs with {other.text}")
        message = f"{clash.subject} cannot pair {scores.described} with {target.described}"
        if clash.variant == "broadcast":
            message = (
                f"{clash.subject} broadcasts {scores.described} against {target.described}, "
                "and so compares every prediction with every target"
            )
        rows = scores.size(0), target.size(0)
        for fixed, sizes in ((target, rows), (scores, rows[::-1])):
            if clash.is_short_batch(*sizes):
                return _regrouped(message, scores, target) or fixed_batch(clash, fixed, *sizes)
        related = [made_at(shaped_by(side)) for side in (scores, target)]
        fixes = (
            _class_fixes(scores, target) if clash.name in CLASS_LOSSES else _fixes(scores, target)
        )
        found = [fix for fix in fixes if fix]
        cause = (
            None
            if found
            else _regrouped(message, scores, target) or misread_states(message, scores, target)
        )
        return cause or Reading(message, clash.location, related=related, fixes=found)


def _sides(clash: Clash) -> tuple[Side, Side]:
    """The prediction and the target, with what the message adds to their shapes."""
    sides = clash.input, clash.side("target")
    for side, name in zip(sides, ("input", "target"), strict=True):
        told, rows = clash.dims(f"{name}_shape"), clash.number(f"{name}_batch")
        if told is not None or f"{name} size (torch.size([]))" in clash.message.lower():
            side.dims = told or ()
        elif rows is not None and count_of(side.dims) is None:
            side.dims = (
                (rows, *side.dims[1:]) if side.rank else (rows, UNKNOWN)[: 2 - (name == "target")]
            )
    return sides


def _agree(first: Dims, second: Dims) -> bool:
    return len(first) == len(second) and all(
        a == b or UNKNOWN in (a, b) for a, b in zip(first, second, strict=True)
    )


def _squeezed(side: Side, wanted: Dims) -> Fix | None:
    axes = (at for at in reversed(range(len(side.dims))) if side.dims[at] == 1)
    axis = next((at for at in axes if _agree(side.dims[:at] + side.dims[at + 1 :], wanted)), None)
    if axis is None:
        return None
    return make_fix(
        f"Remove dimension {axis} of {side.text}",
        append_call(side.span, f"squeeze({axis})"),
        assumption="each sample has one prediction and one target",
    )


def _fixes(scores: Side, target: Side) -> list[Fix | None]:
    return [_squeezed(scores, target.dims), _squeezed(target, scores.dims)]


def _class_fixes(scores: Side, target: Side) -> list[Fix | None]:
    dims = scores.dims
    are_last = len(dims) > 2 and _agree(dims[:-1], target.dims)
    is_flat = len(dims) == 2 and len(target.dims) > 1 and same(dims[0], count_of(target.dims))
    is_nested = len(dims) > 2 and target.rank == 1 and same(count_of(dims[:-1]), target.size(0))
    is_one_hot = len(dims) == 2 and _agree(dims, target.dims) and dims[1] != 1
    meaning = "the last dimension holds the classes"
    return [
        _squeezed(target, dims[:1] + dims[2:]),
        make_fix(
            "Move the classes to dimension 1",
            append_call(scores.span, "movedim(-1, 1)") if are_last else (),
            assumption=meaning,
        ),
        make_fix(
            "Flatten the scores",
            append_call(scores.span, "flatten(0, -2)") if is_nested else (),
            assumption=meaning,
        ),
        make_fix(
            "Flatten the targets",
            append_call(target.span, "flatten()") if is_flat and 1 not in target.dims[1:] else (),
            assumption="the scores were flattened in the same order",
        ),
        make_fix(
            "Turn the one-hot targets into labels",
            append_call(target.span, "argmax(1)") if is_one_hot else (),
            assumption="each sample has one class",
        ),
    ]


def _regrouped(message: str, scores: Side, target: Side) -> Reading | None:
    """`view(-1, n)` with the wrong `n` raises nothing, and changes the number of rows."""
    step = sized_by(scores, scores.size(0)) if count_of(scores.dims[:1]) else None
    step = step if step and step.name in RESHAPES else latest(scores, lambda s: s.name in RESHAPES)
    if step is None or len(step.dims) != 2:
        return None
    before, sizes = step.before, size_arguments(step.span, of_tensor=True)
    if len(sizes) != 2 or whole_number(sizes[0]) != -1 or not _agree(before[:1], target.dims[:1]):
        return None
    width = count_of(before[1:])
    if width == step.dims[1]:
        return None
    edits = refactored(sizes[1], step.dims[1], before[1:]) or (
        replace(sizes[1], str(width)) if width else ()
    )
    return Reading(
        f"{step.text} turns {dims_text(before)} into {dims_text(step.dims)}, so {message}",
        step.location,
        "changes the number of rows",
        fixes=[
            make_fix(
                f"Keep each sample's {width} values in one row",
                edits,
                assumption="the layer that follows must take this size",
            )
        ],
    )

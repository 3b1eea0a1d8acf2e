from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.advice import When
from torchsleuth.engine.rule import Example, Failure, Measured, Signature
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.rehearsal.gauges.flow import Flow
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts
from torchsleuth_rules.shapes.alignment import class_weights
from torchsleuth_rules.shapes.crossings import crossing_fixes, crossing_text
from torchsleuth_rules.shapes.layouts import mixed_samples
from torchsleuth_rules.shapes.outer_losses import unintended_squares
from torchsleuth_rules.shapes.recurrent import every_state_kept
from torchsleuth_rules.support.acts import expression_of, place_of
from torchsleuth_rules.support.blame import apart_from
from torchsleuth_rules.support.clashes.batches import bare_squeeze, batch_second, fixed_batch
from torchsleuth_rules.support.clashes.clash import ANY_DIMS, UNKNOWN, Clash, Dims, Side, count_of
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.edits import append_call, make_fix
from torchsleuth_rules.support.wording import callee, code

CLASS_LOSSES = ("cross_entropy", "nll_loss")


_SCORES = "scores = nn.Linear(6, 1)(torch.randn(8, 6))"
_TOKENS = "scores, tags = torch.randn(2, 5, 7), torch.randint(7, (2, 5))"
_STEPS = (ON_LOADER, "head = nn.Linear(6, 1)", "for x, y in loader:")
_LOSS = "    loss = F.binary_cross_entropy_with_logits(scores, y)"
_FITTING = (
    "head, y = nn.Linear(1, 1), torch.linspace(-1, 1, 8)",
    "x, optimizer = y.view(8, 1).clone(), torch.optim.SGD(head.parameters(), lr=0.5)",
    "for step in range(8):",
)
_DESCENT = ("    optimizer.zero_grad()", "    loss.backward()", "    optimizer.step()")
_MAPS = "maps, labels = torch.randn(2, 4, 6, 6), torch.randint(3, (2,))"


class LossShapeMismatch(ClashRule):
    """The prediction and the target of a loss have shapes that do not pair up.

    `cross_entropy` takes scores of shape (N, C, ...) and labels of shape (N, ...), with the
    classes in dimension 1. Binary and regression losses take two tensors of the same shape, so
    (N, 1) does not pair with (N,).

    Regression losses and plain arithmetic broadcast those two to (N, N) and raise nothing. A
    rehearsal finds that anywhere on the way to the loss, as in a target or a sample's weight. It
    leaves a square alone that is made on purpose, or is masked, indexed or set against another.
    """

    name = "loss-shape-mismatch"
    concerns = "size"
    advice = (
        "Squeeze the extra dimension of size 1, or unsqueeze the other side.",
        When(
            r"^(?!.*(?:binary|bce|mse|l1_))",
            "For sequences, flatten the scores to (N * T, C) and the labels to (N * T,).",
        ),
        When(
            r"batch.?size|size mismatch",
            "If the batch sizes differ, look for an earlier `view(-1, ...)` with the wrong width.",
        ),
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
            bad=program(*_FITTING, "    loss = F.mse_loss(head(x), y)", *_DESCENT),
            fixed=program(*_FITTING, "    loss = F.mse_loss(head(x).squeeze(1), y)", *_DESCENT),
            symptom="loss.item() > 0.1",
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

    def measure(self, measured: Measured) -> Iterator[Finding]:
        crossing = next((flow.square for flow in measured.readings.each(Flow) if flow.square), None)
        if crossing is not None:
            facts = measured.facts()
            span = expression_of(facts, crossing.act)
            shapes = f"{crossing.column} and {crossing.flat}"
            yield self.finding(
                crossing_text(crossing, span),
                place_of(facts, crossing.act),
                label="gives a square",
                evidence=[Evidence("rehearsal", f"`{crossing.act.name}` was given {shapes}")],
                fixes=crossing_fixes(crossing, span),
            )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        return any(flow.checked_losses for flow in after.each(Flow))

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        batches = failure.numbers("input_batch", "target_batch")
        return batches or failure.numbers("input_shape", "target_shape")

    def describe(self, clash: Clash) -> str | None:
        scores, target = _sides(clash)
        if clash.variant == "weight" or "weight tensor" in clash.message:
            classes = clash.expected or clash.number("classes") or scores.size(1)
            weight = clash.side("weight").described
            return f"{weight} must hold one weight for each of {classes} classes"
        if ANY_DIMS in (scores.dims, target.dims) and clash.conflict is None:
            return None
        if clash.variant == "squeeze":
            return (
                f"on a batch of one, {clash.subject} cannot pair {scores.text} with {target.text}"
            )
        if clash.variant == "broadcast":
            return (
                f"{clash.subject} broadcasts {scores.described} against {target.described}, "
                "and so compares every prediction with every target"
            )
        return f"{clash.subject} cannot pair {scores.described} with {target.described}"

    def repairs(self, clash: Clash) -> list[Fix | None]:
        """Offers to squeeze a column or convert one-hot targets, whatever the batch size."""
        scores, target = _sides(clash)
        wanted = scores.dims[:1] + scores.dims[2:] if clash.name in CLASS_LOSSES else scores.dims
        is_one_hot = clash.name in CLASS_LOSSES and scores.rank == 2 and scores.size(1) != 1
        labels = make_fix(
            "Turn the one-hot targets into labels",
            append_call(target.span, "argmax(1)")
            if is_one_hot and scores.dims == target.dims
            else (),
            assumption="each sample has one class",
        )
        own = None if clash.name in CLASS_LOSSES else _squeezed(scores, target.dims)
        return [own, _squeezed(target, wanted), labels]

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from class_weights(site)
        yield from fixed_batch(site)
        yield from bare_squeeze(site)
        yield from batch_second(site)
        yield from mixed_samples(site)
        yield from every_state_kept(site)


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
    if axis is None or not wanted:
        return None
    return make_fix(
        f"Remove dimension {axis} of {side.text}",
        append_call(side.span, f"squeeze({axis})"),
        assumption="each sample has one prediction and one target",
    )

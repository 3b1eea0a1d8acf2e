from __future__ import annotations

import math
import re

from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Fix, Related
from torchsleuth.source.values import Number, Sequence, Span, Tensor, as_number, describe_size
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.clashes.batches import batch_measure, drop_last, related_loader
from torchsleuth_rules.support.clashes.clash import (
    Clash,
    Dims,
    Side,
    Step,
    count_of,
    dims_text,
    same,
)
from torchsleuth_rules.support.clashes.history import made_at, moving_slice, shaped_by
from torchsleuth_rules.support.clashes.layers import refactored
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.clashes.written import plain_name, receiver, size_arguments
from torchsleuth_rules.support.edits import make_fix, replace, shift
from torchsleuth_rules.support.lineage import operation_of
from torchsleuth_rules.support.wording import code

RESHAPES = ("view", "reshape")


_FEATURES = "x = nn.Conv2d(1, 5, 3)(torch.randn(2, 1, 9, 9))"
_CROP = ("import random", "random.seed(1)", "wave = torch.randn(18)", "for step in range(200):")
_FRAMES = "    frames = wave[start : start + 16].view(4, 4)"
_RAISES = "is invalid for input of size"


class ReshapeSizeMismatch(ClashRule):
    """A new shape does not hold the tensor's number of elements.

    `view` and `reshape` cannot add or drop elements. A hard-coded batch size fails on the last,
    smaller batch, and a hard-coded width fails when the input size or an earlier layer changes.
    """

    name = "reshape-size-mismatch"
    concerns = "size"
    advice = (
        "Take the batch size from the tensor, as in `x.view(x.size(0), -1)`, or use `flatten(1)`.",
    )
    signatures = (
        Signature(
            r"shape .?\[(?P<shape>[-\d, ]*)\].? is invalid for input (?:of size|with) "
            r"(?P<size>\d+)",
            operations=RESHAPES,
        ),
        Signature(
            r"cannot reshape tensor of (?P<size>0) elements into shape \[(?P<shape>[-\d, "
            r"]*)\]",
            operations=RESHAPES,
        ),
        Signature(
            r"cannot reshape array of size (?P<size>\d+) into shape \((?P<shape>[^)]*)\)",
            operations=("reshape",),
        ),
        Signature(r"expects split_?sizes to sum exactly to (?P<size>\d+)", operations=("split",)),
        Signature(
            r"(?P<verbatim>Shape mismatch, (?:can.?t divide axis|\d+ != \d+))",
            exception="EinopsError",
        ),
        Signature(
            r"Provided sizes \[(?P<shape>[-\d, ]*)\] don.?t multiply up to the size of dim",
            operations=("unflatten",),
        ),
        Signature(
            r"is invalid for input (?:of size|with) (?P<size>\d+)", priority=-1, operations=RESHAPES
        ),
    )
    operations = ("view", "reshape", "split", "unflatten")
    examples = (
        Example(
            bad=program(_FEATURES, "rows = x.view(-1, 5 * 6 * 6)"),
            fixed=program(_FEATURES, "rows = x.view(-1, 5 * 7 * 7)"),
            raises=_RAISES,
            near_misses=(program(_FEATURES, "rows = x.view(-1, 7)"),),
        ),
        Example(
            bad=program(ON_LOADER, "for x, y in loader:", "    pairs = x.view(4, 3, 2)"),
            fixed=program(ON_LOADER, "for x, y in loader:", "    pairs = x.view(-1, 3, 2)"),
            raises=_RAISES,
            near_misses=(
                program(
                    ON_LOADER,
                    "for x, y in loader:",
                    "    if len(x) < 4:",
                    "        continue",
                    "    pairs = x.view(4, 3, 2)",
                ),
            ),
        ),
        Example(
            bad=program(*_CROP, "    start = random.randint(0, len(wave) - 16 + 1)", _FRAMES),
            fixed=program(*_CROP, "    start = random.randint(0, len(wave) - 16)", _FRAMES),
            raises=_RAISES,
        ),
    )

    def fits(self, clash: Clash) -> bool:
        result = clash.operation.result if clash.operation else None
        told = clash.dims("shape")
        return told is None or not isinstance(result, Tensor) or result.rank in (None, len(told))

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        sizes = [int(size) for size in re.findall(r"-?\d+", failure.details.get("shape") or "")]
        total = failure.details.get("size")
        return (abs(math.prod(sizes)), int(total)) if sizes and total else None

    def read(self, clash: Clash) -> Reading | None:
        data, wanted = clash.input, _wanted(clash)
        count = clash.number("size") or count_of(data.dims) or clash.found
        if count is None:
            return None
        if wanted is None or clash.name not in RESHAPES:
            message = f"{clash.subject} asks for {clash.expected or 'another number of'} elements"
            return Reading(
                f"{message}, but {data.described} has {clash.found or count}", clash.location
            )
        message = f"{data.described} has {count} elements, which do not make {dims_text(wanted)}"
        sizes = size_arguments(clash.span, of_tensor=True)
        sizes = sizes if len(sizes) == len(wanted) else []
        related = [made_at(shaped_by(data))]
        return (
            _short_batch(clash, data, wanted, sizes)
            or _short_slice(clash, message)
            or Reading(
                message, clash.location, related=related, fixes=_resized(data, wanted, sizes)
            )
        )


def _wanted(clash: Clash) -> Dims | None:
    asked = clash.operation.value("shape") if clash.operation and clash.conflict else None
    while (
        isinstance(asked, Sequence) and len(asked.items) == 1 and type(asked.items[0]) is Sequence
    ):
        asked = asked.items[0]
    items = asked.items if isinstance(asked, Sequence) and asked.complete else ()
    sizes = (as_number(item) or Number.unknown() for item in items)
    return tuple(describe_size(s) if s.integer is None else s.integer for s in sizes) or clash.dims(
        "shape"
    )


def _short_batch(clash: Clash, data: Side, wanted: Dims, sizes: list[Span]) -> Reading | None:
    full = clash.loader.batch_size if clash.loader else None
    short = data.size(0)
    if full not in wanted or (isinstance(short, int) and not clash.is_short_batch(short, full)):
        return None
    if not isinstance(short, int) and clash.conflict is not None:
        return None
    written = sizes[wanted.index(full)] if sizes else None
    name = plain_name(receiver(clash.span))
    measure = (
        "-1" if -1 not in wanted else f"{name}.size(0)" if name else batch_measure(clash, written)
    )
    holds = f"holds {short}" if isinstance(short, int) else "is shorter"
    return Reading(
        f"{clash.subject} is written for a batch of {full}, but the last batch {holds}",
        written.location if written else clash.location,
        f"always {full}",
        [related_loader(clash, short if isinstance(short, int) else None)],
        [
            make_fix(
                "Take the batch size from the tensor",
                replace(written, measure) if measure else (),
                assumption="this size is meant to be the batch's",
            ),
            drop_last(clash),
        ],
    )


def _short_slice(clash: Clash, message: str) -> Reading | None:
    """A slice past the end gives fewer elements, and raises nothing itself."""
    cut = shaped_by(clash.input)
    if cut is None or not moving_slice(cut):
        return None
    found = clash.conflict.found if clash.conflict and not clash.conflict.certain else None
    draws = (
        o for o in (found.origins if found else ()) if "rand" in o.note or "integers" in o.note
    )
    draw = next(draws, None)
    related = [Related(cut.location, f"{cut.text} stops at the end, and so comes out short")]
    if draw is None or clash.operation is None:
        return None if clash.conflict else Reading(message, cut.location, "can come out short")
    made = operation_of(draw, clash.operation)
    bound = made and (made.operand("high") or made.operand("b") or made.operand("stop"))
    limit = bound.span if bound else argument(draw.span, "b", 1)

    return Reading(
        f"{code(draw.span)} can start the slice too late: {message}",
        draw.location,
        "its largest value is too large",
        related,
        [
            make_fix(
                "Lower the upper bound by one",
                shift(limit, -1) if _lacks_one(clash, cut) else (),
                assumption="every slice is meant to have its full length",
            )
        ],
    )


def _lacks_one(clash: Clash, cut: Step) -> bool:
    """Whether one more step along some dimension would make the slice fit."""
    have, need = clash.found, clash.expected
    if not isinstance(have, int) or not isinstance(need, int):
        return False
    sizes = (size for size in cut.dims if isinstance(size, int) and size and have % size == 0)
    return any((have + have // size) % need == 0 for size in sizes)


def _resized(data: Side, wanted: Dims, sizes: list[Span]) -> list[Fix | None]:
    """The size that stands for all that is left of a sample is the one to recompute."""
    kept = next(
        (at for at, size in enumerate(wanted) if size != -1 and not same(size, data.size(at))), None
    )
    if not sizes or kept is None or kept == 0 or data.rank is None:
        return []
    rest, asked = data.dims[kept:], wanted[kept:]
    others = count_of(asked[:-1]) if -1 not in asked else None
    total = count_of(rest)
    if total is None or not others or total % others or (-1 in wanted[1:]):
        return []
    edits = refactored(sizes[-1], asked[-1], rest) if len(asked) == 1 else ()
    return [
        make_fix(
            f"Make the last size {total // others}",
            edits or replace(sizes[-1], str(total // others)),
            assumption=f"{data.text} is as intended; the layers that follow must take this size",
        )
    ]

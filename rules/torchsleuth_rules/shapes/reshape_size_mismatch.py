from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.source.values import Number, Sequence, Tensor, as_number, describe_size
from torchsleuth_rules.support.clashes.batches import fixed_batch
from torchsleuth_rules.support.clashes.clash import Clash, Dims, count_of, dims_text
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.clashes.sites import RESHAPES
from torchsleuth_rules.support.suspicions import FAIR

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
            r"(?P<verbatim>Shape mismatch), (?:can.?t divide axis of length )?(?P<got>\d+) "
            r"(?:in chunks of|!=) (?P<expected>\d+)",
            exception="EinopsError",
        ),
        Signature(
            "(?P<verbatim>Shape mismatch, can.?t divide axis|could not split axis of size)",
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
        if not (sizes and total):
            return failure.numbers("got", "expected")
        return abs(math.prod(sizes)), int(total)

    def describe(self, clash: Clash) -> str | None:
        data, wanted = clash.input, _wanted(clash)
        count = clash.number("size") or count_of(data.dims) or clash.found
        if count is None:
            return None
        if clash.variant in ("axis", "axis-part"):
            fit = "is not" if clash.variant == "axis" else "is no multiple of"
            sizes = f"{clash.found}, which {fit} {clash.expected}"
            return f"{clash.subject} cannot take {data.described} apart: an axis has size {sizes}"
        if wanted is None or clash.name not in RESHAPES:
            asks = f"{clash.subject} asks for {clash.expected or 'another number of'} elements"
            return f"{asks}, but {data.described} has {clash.found or count}"
        return f"{data.described} has {count} elements, which do not make {dims_text(wanted)}"

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from fixed_batch(site)
        yield from _side_of_another_grid(site)
        yield from _rounded_too_finely(site)


def _rounded_too_finely(site: Site) -> Iterator[Suspicion]:
    """Suspects a `size // step * step` that was meant to make an axis divisible, but did not."""
    match site.node:
        case ast.BinOp(left, ast.Mult(), step) if site.violation.variant == "axis-part":
            divisions = (n for n in ast.walk(left) if isinstance(n, ast.BinOp))
            divisors = (n.right for n in divisions if isinstance(n.op, ast.Div | ast.FloorDiv))
            if site.text_of(step) in map(site.text_of, divisors):
                yield Suspicion("rounds to a step that leaves the later axis uneven", strength=FAIR)


def _side_of_another_grid(site: Site) -> Iterator[Suspicion]:
    """Suspects a constant used as the side of a square grid, when the grid has another side."""
    sizes, side = site.violation.sizes or (), site.number or 0
    is_named = isinstance(site.node, ast.Constant) and site.reach.hops and not site.reach.steps
    if is_named and side > 1 and side**2 in sizes:
        held = sum(sizes) - side**2
        if held > 1 and (root := math.isqrt(held)) ** 2 == held:
            yield Suspicion(
                f"makes a grid of {side} by {side}, but there is one of {root} by {root}"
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

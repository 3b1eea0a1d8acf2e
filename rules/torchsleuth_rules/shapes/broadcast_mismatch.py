from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.advice import When
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth_rules.shapes.alignment import (
    class_weights,
    listed_constants,
    missing_axes,
    short_table,
    uncut_table,
)
from torchsleuth_rules.shapes.convolutions import missing_padding
from torchsleuth_rules.shapes.images import unconverted_image
from torchsleuth_rules.shapes.layouts import open_one_hot
from torchsleuth_rules.support.clashes.batches import fixed_batch
from torchsleuth_rules.support.clashes.clash import UNKNOWN, Clash, Side, count_of, dims_text
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule

_PADDED = "scores, keep = torch.randn(2, 5, 8), torch.rand(2, 5) > 0.5"
_BLOCK = "x = torch.randn(2, 4, 8, 8)"
_FLAGS = (
    "fields = {'src_flags': torch.rand(2, 7) > 0.5, 'tgt_flags': torch.rand(2, 5) > 0.5}",
    "tgt_ids = torch.randint(9, (2, 5))",
)


class BroadcastMismatch(ClashRule):
    """Two tensors have sizes that cannot be broadcast together.

    Element-wise operations, masks and assignments compare shapes from the last dimension
    backwards, and each pair of sizes must be equal or contain a 1. Slicing one side to fit
    hides the error and pairs up the wrong elements.
    """

    name = "broadcast-mismatch"
    concerns = "size"
    advice = (
        "Find where each of the two sizes comes from, and correct the one that is wrong.",
        When(
            r"\b(?:77|128|256|512|514|1024|2048|4096)\b|position",
            "If one size is a model's maximum length, such as 512, truncate the input to it.",
        ),
    )
    signatures = (
        Signature(
            r"size of tensor a \((?P<left>\d+)\) must match the size of tensor b "
            r"\((?P<right>\d+)\)(?: at non-singleton dimension (?P<dim>\d+))?"
        ),
        Signature(
            r"expanded size of the tensor \((?P<left>-?\d+)\) must match the existing size "
            r"\((?P<right>\d+)\)(?: at non-singleton dimension (?P<dim>\d+))?"
        ),
        Signature(
            r"shape of the mask \[(?P<left_shape>[\d, ]*)\] at index \d+ does not match the "
            r"shape of the indexed tensor \[(?P<right_shape>[\d, ]*)\]"
        ),
        Signature(
            r"output with shape \[(?P<left_shape>[\d, ]*)\] doesn.?t match the broadcast "
            r"shape \[(?P<right_shape>[\d, ]*)\]"
        ),
        Signature(
            r"number of sizes provided \(\d+\) must be greater or equal to the number of "
            r"dimensions"
        ),
        Signature(
            r"operands could not be broadcast together(?: with shapes \((?P<left_shape>[\d, "
            r"]*)\) \((?P<right_shape>[\d, ]*)\))?"
        ),
        Signature(
            r"value tensor of shape \[(?P<left_shape>[\d, ]*)\] cannot be broadcast to "
            r"indexing result of shape \[(?P<right_shape>[\d, ]*)\]"
        ),
        Signature(
            "could not broadcast input array from shape|indexing tensors could not be "
            "broadcast|boolean index did not match indexed array"
        ),
        Signature(
            "size of (?:the )?tensor.{0,20} must match the (?:existing )?size|Attempting "
            "to broadcast a dimension",
            priority=-1,
        ),
        Signature("(?P<verbatim>Value is not broadcastable with batch_?shape)"),
    )
    operations = (
        *("add", "sub", "mul", "div", "pow", "eq", "ne", "lt", "gt", "le", "ge"),
        *("mask", "where", "item", "expand", "_loss", "bitwise", "copy", "imum", "similarity"),
    )
    examples = (
        Example(
            bad=program(_PADDED, "masked = scores * keep"),
            fixed=program(_PADDED, "masked = scores * keep.unsqueeze(-1)"),
            raises="must match the size of tensor b",
            near_misses=(
                program(_PADDED, "masked = scores * keep[..., None] + torch.ones(8)"),
                program("def weigh(scores, keep):", "    return scores * keep.view(-1, 1)"),
                program(
                    "def widen(x):",
                    "    if x.size(0) < 1:",
                    "        return x.expand(1, x.size(1))",
                ),
            ),
        ),
        Example(
            bad=program(_BLOCK, "conv = nn.Conv2d(4, 4, 3)", "y = x + conv(x)"),
            fixed=program(_BLOCK, "conv = nn.Conv2d(4, 4, 3, padding=1)", "y = x + conv(x)"),
            raises="must match the size of tensor b",
        ),
        Example(
            bad=program(ON_LOADER, "for x, y in loader:", "    x += torch.randn(4, 6)"),
            fixed=program(ON_LOADER, "for x, y in loader:", "    x += torch.randn(len(x), 6)"),
            raises="doesn't match the broadcast shape",
        ),
        Example(
            bad=program(*_FLAGS, "kept = tgt_ids[fields['src_flags']]"),
            fixed=program(*_FLAGS, "kept = tgt_ids[fields['tgt_flags']]"),
            raises="The shape of the mask",
        ),
    )

    def fits(self, clash: Clash) -> bool:
        tensors = [side for side in clash.sides.values() if side.dims != ()]
        if len(tensors) < 2 and not clash.name.startswith("expand"):
            return False
        sizes = {clash.number("left"), clash.number("right")} - {None}
        return all(
            count_of(side.dims) is None or not sizes or sizes & set(side.dims)
            for side in tensors[:2]
        )

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        return failure.numbers("left", "right") or failure.numbers("left_shape", "right_shape")

    def describe(self, clash: Clash) -> str | None:
        pair = _operands(clash)
        operands = " and ".join(side.described for side in pair or ()) or "the operands"
        axis = _failing_axis(clash, *pair) if pair else None
        if pair and axis is not None:
            sizes = f"{pair[0].size(axis)} against {pair[1].size(axis)}"
            return f"{operands} cannot be broadcast: {sizes} in dimension {axis}"
        left, right = clash.number("left") or clash.found, clash.number("right") or clash.expected
        shapes = clash.dims("left_shape"), clash.dims("right_shape")
        if shapes[0] is not None and shapes[1] is not None:
            left, right = dims_text(shapes[0]), dims_text(shapes[1])
        if left is None or right is None:
            return None
        unit = " dimensions" if clash.variant == "rank" else ""
        return f"{operands} cannot be broadcast: {left} against {right}{unit}"

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from unconverted_image(site)
        yield from listed_constants(site)
        yield from class_weights(site)
        yield from fixed_batch(site)
        yield from missing_axes(site)
        yield from missing_padding(site)
        yield from short_table(site)
        yield from uncut_table(site)
        yield from open_one_hot(site)


def _operands(clash: Clash) -> tuple[Side, Side] | None:
    names = [name for name in clash.named if name in clash.sides] or list(clash.sides)
    sides = [clash.sides[name] for name in dict.fromkeys(names)]
    pairs = [(a, b) for at, a in enumerate(sides) for b in sides[at + 1 :]]
    pairs.sort(key=lambda pair: _failing_axis(clash, *pair) is None)
    if not pairs:
        return None
    first, second = pairs[0]
    return (second, first) if second.name == "input" else (first, second)


def _failing_axis(clash: Clash, first: Side, second: Side) -> int | None:
    """Returns the axis that differs, counted from the end, or from the start for a mask index."""
    is_index = "index" in (first.name, second.name)
    if (
        is_index
        and clash.name == "setitem"
        and clash.variant != "mask"
        and "mask" not in clash.message
    ):
        return None
    if clash.name == "setitem" and not is_index:
        return None
    if clash.conflict is not None and not is_index:
        return clash.conflict.dim
    count = min(len(first.dims), len(second.dims))
    for axis in range(count) if is_index else range(-1, -count - 1, -1):
        sizes = {first.size(axis), second.size(axis)}
        may_grow = 1 in sizes and not is_index and "output with shape" not in clash.message
        if len(sizes) == 2 and not sizes & {None, UNKNOWN} and not may_grow:
            return axis
    return None

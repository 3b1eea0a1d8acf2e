from __future__ import annotations

from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Related
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth_rules.shapes.alignment import (
    aligned,
    analogous_key,
    first_corner,
    first_positions,
    resized_table,
    restored_size,
    same_size_convolution,
)
from torchsleuth_rules.support.clashes.batches import fixed_batch
from torchsleuth_rules.support.clashes.clash import UNKNOWN, Clash, Side, Size, count_of, dims_text
from torchsleuth_rules.support.clashes.history import (
    made_at,
    path_while,
    place_of,
    shaped_by,
    sized_by,
    stored_table,
)
from torchsleuth_rules.support.clashes.layers import resized_output, sizing
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.clashes.written import whole_number
from torchsleuth_rules.support.names import functional
from torchsleuth_rules.support.places import function_name

_MASKS = ("mask", "index", "condition")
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
        "If one size is a model's maximum length, such as 512, truncate the input to it.",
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
        "add",
        "sub",
        "mul",
        "div",
        "pow",
        "eq",
        "ne",
        "lt",
        "gt",
        "le",
        "ge",
        "mask",
        "where",
        "item",
        "expand",
        "_loss",
        "bitwise",
        "copy",
        "imum",
        "similarity",
    )
    examples = (
        Example(
            bad=program(_PADDED, "masked = scores * keep"),
            fixed=program(_PADDED, "masked = scores * keep.unsqueeze(-1)"),
            raises="must match the size of tensor b",
            near_misses=(
                program(_PADDED, "masked = scores * keep[..., None] + torch.ones(8)"),
                program("def weigh(scores, keep):", "    return scores * keep.view(-1, 1)"),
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

    def conflicts(self, facts: Facts) -> list[Conflict]:
        losses = facts.operations(*functional("binary_cross_entropy_with_logits"))
        return [*super().conflicts(facts), *filter(None, map(self._misfit_weights, losses))]

    def _misfit_weights(self, loss: Operation) -> Conflict | None:
        scores, weights = loss.tensor("input"), loss.tensor("pos_weight")
        if not (scores and scores.rank and weights and weights.rank):
            return None
        sizes = scores.size(-1), weights.size(-1)
        if len({size.integer for size in sizes} - {None, 1}) < 2:
            return None
        return Conflict(self.name, loss, "", ("input", "pos_weight"), *sizes, dim=-1)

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

    def read(self, clash: Clash) -> Reading | None:
        pair = _operands(clash)
        if pair is None:
            return _from_numbers(clash)
        first, second = pair
        axis = _failing_axis(clash, first, second)
        if axis is None:
            return _from_numbers(clash, first, second)
        sizes = {first: first.size(axis), second: second.size(axis)}
        for short, full in (pair, pair[::-1]):
            if clash.is_short_batch(sizes[short], sizes[full]):
                return fixed_batch(clash, full, sizes[short], sizes[full])
        message = (
            f"{first.described} and {second.described} cannot be broadcast: "
            f"{sizes[first]} against {sizes[second]} in dimension {axis}"
        )
        for small, large in (pair[::-1], pair):
            fixes = aligned(small, large)
            if fixes and small.span is not None:
                return Reading(
                    message, small.span.location, "lacks a dimension", [made_at(small.step)], fixes
                )
        return _blamed(clash, message, *_culprit_first(first, second), axis)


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
    """Counted from the end, but from the start for a mask used as an index."""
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


def _from_numbers(clash: Clash, *sides: Side) -> Reading | None:
    """Both sizes, when nothing shows which of them is wrong."""
    left, right = clash.number("left") or clash.found, clash.number("right") or clash.expected
    shapes = clash.dims("left_shape"), clash.dims("right_shape")
    if shapes[0] is not None and shapes[1] is not None:
        left, right = dims_text(shapes[0]), dims_text(shapes[1])
    if left is None or right is None:
        return None
    for full, short in ((left, right), (right, left)):
        fixed = next((side for side in sides if full in side.dims), None)
        if fixed is not None and clash.is_short_batch(short, full):
            return fixed_batch(clash, fixed, short, full)
    operands = " and ".join(side.described for side in sides) or "the operands"
    unit = " dimensions" if clash.variant == "rank" else ""
    message = f"{operands} cannot be broadcast: {left} against {right}{unit}"
    for side in sides:
        # A table that was cut to the input's length, and was too short for it.
        table = stored_table(side) if side.step and side.step.name == "getitem" else None
        if (
            table is not None
            and side.step
            and (size := min(left, right, key=_as_number)) in side.step.before
        ):
            fixes = [resized_table(clash, table, size, left if size == right else right)]
            return Reading(message, table.location, f"holds only {size}", fixes=fixes)
    # A size that the source fixes can be changed there; the other comes with the data.
    fixed = next((side for side in sides if {left, right} & set(side.dims)), None)
    related = [made_at(sized_by(fixed, left if left in fixed.dims else right))] if fixed else []
    return Reading(message, clash.location, related=related or [made_at(s.step) for s in sides])


def _as_number(size: Size) -> int:
    return size if isinstance(size, int) else 0


def _culprit_first(first: Side, second: Side) -> tuple[Side, Side]:
    """A mask is made for the data, a head for its targets, and a branch for what it is added to."""
    if second.name in _MASKS or first.name in _MASKS:
        return (second, first) if second.name in _MASKS else (first, second)
    if second.step is not None and second.step in path_while(first):
        return first, second
    is_target = any(function_name(step.span) == "__getitem__" for step in path_while(second))
    is_target = is_target and not any(step.layer for step in path_while(second))
    head = shaped_by(first)
    is_hard_coded = head and whole_number(sizing(head.layer, output=True)[1]) is not None
    return (first, second) if first.is_weight or (is_target and is_hard_coded) else (second, first)


def _blamed(clash: Clash, message: str, culprit: Side, other: Side, axis: int) -> Reading:
    size, wanted = culprit.size(axis), other.size(axis)
    step, other_step = sized_by(culprit, size), sized_by(other, wanted)
    label, related = f"{size} comes from here", [made_at(other_step, step)]
    if fix := first_corner(culprit, other):
        return Reading(message, clash.location, related=[made_at(step)], fixes=[fix])
    table = stored_table(culprit)
    if table is not None and culprit.name not in _MASKS:
        if fix := first_positions(culprit, other, axis):
            return Reading(
                message, clash.location, related=[Related(table.location, label)], fixes=[fix]
            )
        return Reading(
            message, table.location, label, related, [resized_table(clash, table, size, wanted)]
        )
    if step is None:
        return Reading(message, clash.location, related=related)
    if (
        other_step is not None
        and other_step.name == "getitem"
        and step in path_while(Side("", find_step=lambda: other_step))
    ):
        # Both come from one tensor, so no change to that can help.
        return Reading(message, other_step.location, "only one side is cut", [made_at(step)])
    place = place_of(step, other_step)
    fixes = [
        same_size_convolution(step, axis) or restored_size(step, size, wanted),
        resized_output(step, size, wanted),
        analogous_key(
            clash, culprit, other, place, place_of(other_step, step) if other_step else None
        ),
    ]
    # A residual branch that changes the shape on purpose lacks a projection where it is added.
    is_residual = other.step in path_while(culprit) and not any(fixes)
    is_auxiliary = culprit.name in (*_MASKS, "pos_weight")
    is_decided = is_auxiliary or step.layer or step.inputs or place != step.location
    if is_residual or not (is_decided or clash.conflict):
        return Reading(message, clash.location, related=[made_at(step), *related])
    return Reading(message, place, label, related, fixes)

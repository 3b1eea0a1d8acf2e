from __future__ import annotations

import ast

from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Fix
from torchsleuth.source.facts import Conflict, Facts
from torchsleuth_rules.shapes.alignment import same_size_convolution
from torchsleuth_rules.support.arguments import (
    argument,
    rename_keyword,
    rename_method,
    set_argument,
)
from torchsleuth_rules.support.clashes.batches import (
    bare_squeeze,
    fixed_batch,
    joined_batches,
    stacked_batches,
)
from torchsleuth_rules.support.clashes.clash import (
    UNKNOWN,
    Clash,
    Side,
    Size,
    dims_text,
    same,
    same_dims,
)
from torchsleuth_rules.support.clashes.history import (
    latest,
    made_at,
    path_while,
    place_of,
    shaped_by,
    sized_by,
    squeezed_by,
)
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.clashes.written import plain_name, whole_number
from torchsleuth_rules.support.edits import make_fix, replace, wrap
from torchsleuth_rules.support.places import in_same_function

_RESIZERS = ("interpolate", "upsample", "conv_transpose")
_SKIP = ("skip = torch.randn(1, 2, 7, 7)", "low = F.max_pool2d(skip, 2)")
_MERGE = "merged = torch.cat([up, skip], dim=1)"
_PARTS = "a, b = torch.randn(4, 3), torch.randn(4, 5)"
_LOSSES = "losses = [torch.randn(3).mean() for _ in range(4)]"


class ConcatShapeMismatch(ClashRule):
    """Tensors that are joined differ in a dimension that must match.

    `cat` needs equal sizes in every dimension but the joined one, and `stack` in all of them.
    In encoder-decoder networks, an odd input size makes the upsampled tensor differ from its
    skip connection by one.
    """

    name = "concat-shape-mismatch"
    concerns = "size"
    advice = (
        "Check the `dim` argument, then pad or interpolate the parts to a common size.",
        "Join single numbers with `stack`, not `cat`.",
    )
    signatures = (
        Signature(
            r"Sizes of tensors must match except in dimension (?P<dim>\d+)(?:\. (?:Expected "
            r"size|Got) (?P<expected>\d+) (?:but got size|and) (?P<got>\d+))?",
            operations=("cat", "stack"),
        ),
        Signature(
            r"Tensors must have same number of dimensions(?:: got (?P<expected_rank>\d+) "
            r"and (?P<rank>\d+))?",
            operations=("cat",),
        ),
        Signature(
            r"zero-dimensional (?:tensor \(at position \d+\)|arrays) cannot be concatenated",
            operations=("cat",),
        ),
        Signature(
            r"stack expects each tensor to be equal size(?:, but got \[(?P<left_shape>[\d, "
            r"]*)\] at entry \d+ and \[(?P<right_shape>[\d, ]*)\])?",
            operations=("stack",),
        ),
        Signature(
            "all (?:the )?input array(?:s must have| dimensions)",
            operations=("concatenate", "stack"),
        ),
        Signature(
            r"expected sequence of length (?P<expected>\d+) at dim (?P<rows>\d+) "
            r"\(got (?P<got>\d+)\)"
        ),
        Signature("(?P<verbatim>requested array has an inhomogeneous shape)"),
    )
    operations = ("cat", "stack")
    examples = (
        Example(
            bad=program(*_SKIP, "up = F.interpolate(low, scale_factor=2)", _MERGE),
            fixed=program(*_SKIP, "up = F.interpolate(low, size=skip.shape[2:])", _MERGE),
            raises="Sizes of tensors must match",
        ),
        Example(
            bad=program(_PARTS, "both = torch.cat([a, b])"),
            fixed=program(_PARTS, "both = torch.cat([a, b], dim=1)"),
            raises="Sizes of tensors must match",
            near_misses=(program(_PARTS, "grown = torch.cat([torch.tensor([]), a, a])"),),
        ),
        Example(
            bad=program(_PARTS, "both = torch.cat([a, torch.ones(4)], dim=1)"),
            fixed=program(_PARTS, "both = torch.cat([a, torch.ones(4, 1)], dim=1)"),
            raises="same number of dimensions",
        ),
        Example(
            bad=program(_LOSSES, "every = torch.cat(losses)"),
            fixed=program(_LOSSES, "every = torch.stack(losses)"),
            raises="zero-dimensional tensor",
        ),
    )

    def conflicts(self, facts: Facts) -> list[Conflict]:
        stacks = map(stacked_batches, facts.operations("torch.stack"))
        return [*super().conflicts(facts), *filter(None, stacks)]

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        return failure.numbers("got", "expected") or failure.numbers("left_shape", "right_shape")

    def read(self, clash: Clash) -> Reading | None:
        if clash.variant == "batches":
            return joined_batches(clash)
        if clash.variant == "scalar" or "zero-dimensional" in clash.message:
            return _scalars(clash)
        if "rows" in clash.details:
            lengths = f"{clash.number('expected')} and {clash.number('got')}"
            return Reading(f"rows of lengths {lengths} cannot make one tensor", clash.location)
        pair = _disagreeing(clash)
        if pair is None:
            return _from_numbers(clash)
        first, second = pair
        message = f"{clash.subject} cannot join {first.described} and {second.described}"
        related = [made_at(shaped_by(side)) for side in pair]
        if first.rank != second.rank:
            return Reading(
                message, clash.location, related=related, fixes=[_same_rank(clash, *pair)]
            )
        axes = _differing(clash, first, second)
        for short, full in (pair, pair[::-1]):
            sizes = short.size(axes[0]), full.size(axes[0])
            if clash.is_short_batch(*sizes):
                return fixed_batch(clash, full, *sizes)
        message += f": {first.size(axes[0])} against {second.size(axes[0])} in dimension {axes[0]}"
        for side in pair:
            step, axis = sized_by(side, side.size(axes[0])), axes[0] - len(side.dims)
            shrinks = step is not None and step.before[axis:] != step.dims[axis:]
            if step is not None and shrinks and (fix := same_size_convolution(step, axis)):
                return Reading(message, place_of(step), "shrinks its input", related, [fix])
        fixes = [_resized(first, second) or _resized(second, first)] if min(axes) > 1 else []
        fixes = [fix for fix in fixes if fix] or [
            _other_dimension(clash, pair, axes),
            *_ragged(clash, axes, first.size(0)),
        ]
        return Reading(message, clash.location, related=related, fixes=fixes)


def _joined_axis(clash: Clash, rank: int) -> int | None:
    if "stack" in clash.name or not rank:
        return None
    given = argument(clash.span, "dim", 1) or argument(clash.span, "axis")
    dim = clash.number("dim") if clash.details.get("dim") else whole_number(given) if given else 0
    return None if dim is None else dim % rank


def _differing(clash: Clash, first: Side, second: Side) -> list[int]:
    joined = _joined_axis(clash, len(first.dims))
    pairs = enumerate(zip(first.dims, second.dims, strict=True))
    return [
        at for at, sizes in pairs if at != joined and len(set(sizes)) == 2 and UNKNOWN not in sizes
    ]


def _disagreeing(clash: Clash) -> tuple[Side, Side] | None:
    sides = [side for side in clash.sides.values() if side.rank is not None and side.dims != (0,)]
    others = (s for s in sides[1:] if s.rank != sides[0].rank or _differing(clash, sides[0], s))
    return next(((sides[0], other) for other in others), None)


def _from_numbers(clash: Clash) -> Reading | None:
    found, expected = clash.number("got") or clash.found, clash.number("expected") or clash.expected
    shapes = clash.dims("left_shape"), clash.dims("right_shape")
    sides, fixes = list(clash.sides.values()), []
    if shapes[0] is not None and shapes[1] is not None:
        found, expected = dims_text(shapes[1]), dims_text(shapes[0])
        fixes = (
            _ragged(clash, [0], shapes[0][0])
            if shapes[0][1:] == shapes[1][1:] and shapes[0]
            else []
        )
    if found is None or expected is None:
        return None
    for full, short in ((found, expected), (expected, found)):
        fixed = next((side for side in sides if side.size(0) == full), None)
        if fixed is not None and clash.is_short_batch(short, full):
            return fixed_batch(clash, fixed, short, full)
    if (
        len(sides) == 2
        and isinstance(found, int)
        and isinstance(expected, int)
        and abs(found - expected) == 1
    ):
        fixes = [_resized(*sides) or _resized(*sides[::-1])]
    names = " and ".join(side.text for side in sides[:2] if side.span) or "its parts"
    subject = clash.subject if clash.span else "this line"
    message = f"{subject} cannot join {names}: {expected} against {found}"
    return Reading(
        message, clash.location, related=[made_at(side.step) for side in sides[:2]], fixes=fixes
    )


def _scalars(clash: Clash) -> Reading:
    squeezes = (squeezed_by(side) for side in clash.sides.values())
    squeeze = next(filter(None, squeezes), None)
    if squeeze is not None:
        return bare_squeeze(clash, squeeze, "and a single number cannot be concatenated")
    are_scalars = all(side.rank in (0, None) for side in clash.sides.values())
    fix = make_fix(
        "Use `stack`, which adds a dimension",
        rename_method(clash.span, "stack") if are_scalars else (),
        assumption="every part is a single number",
    )
    return Reading(
        f"{clash.subject} cannot join tensors with no dimensions", clash.location, fixes=[fix]
    )


def _same_rank(clash: Clash, first: Side, second: Side) -> Fix | None:
    small, large = sorted((first, second), key=lambda side: len(side.dims))
    axis = _joined_axis(clash, len(large.dims))
    fits = axis is not None and same_dims(small.dims, large.dims[:axis] + large.dims[axis + 1 :])
    return make_fix(
        f"Give {small.text} the missing dimension",
        wrap(small.span, f"{{}}[{':, ' * (axis or 0)}None]") if fits else (),
        assumption="it adds one entry along the joined dimension",
    )


def _resized(resized: Side, other: Side) -> Fix | None:
    """Halving rounds an odd size down, so that doubling it again falls one short."""
    step, name = (
        latest(resized, lambda s: s.name.startswith(_RESIZERS) or "cat" in s.name),
        plain_name(other.span),
    )
    if step is None or "cat" in step.name or name is None:
        return None
    is_direct = step.layer is None and step is resized.step and argument(step.span, "scale_factor")
    is_in_scope = (
        step.span is not None and other.step is not None and other.step in path_while(resized)
    )
    edits = wrap(resized.span, f"{{torch.nn.functional.interpolate}}({{}}, size={name}.shape[2:])")
    if (
        is_direct
        and is_in_scope
        and step.span
        and resized.span
        and in_same_function(step.span, resized.span)
    ):
        keyword = rename_keyword(step.span, "scale_factor", "size")
        edits = (*keyword, *replace(argument(step.span, "scale_factor"), f"{name}.shape[2:]"))
    return make_fix(
        f"Resize {resized.text} to match {other.text}",
        edits,
        assumption="the two differ only because an odd size was rounded",
    )


def _other_dimension(clash: Clash, pair: tuple[Side, Side], axes: list[int]) -> Fix | None:
    joined = _joined_axis(clash, len(pair[0].dims))
    fits = len(axes) == 1 and joined is not None and same(*(side.size(joined) for side in pair))
    keyword = "axis" if clash.name == "concatenate" else "dim"
    return make_fix(
        f"Join along dimension {axes[0]}",
        set_argument(clash.span, keyword, str(axes[0]), 1) if fits else (),
        assumption="both parts have the intended shapes",
    )


def _ragged(clash: Clash, axes: list[int], first: Size | None) -> list[Fix | None]:
    """Parts of different lengths are batches to put end to end, or sequences to pad."""
    joined = make_fix(
        "Put the parts end to end with `cat`",
        rename_method(clash.span, "cat") if _is_plain_stack(clash) and axes == [0] else (),
        assumption="each part is a batch",
    )
    are_batches = clash.loader is not None and clash.loader.batch_size == first
    return [joined, _padded(clash, axes)][:: 1 if are_batches else -1]


def _is_plain_stack(clash: Clash) -> bool:
    node = clash.span.node if clash.span else None
    is_plain = isinstance(node, ast.Call) and len(node.args) + len(node.keywords) == 1
    return (
        is_plain
        and clash.name == "stack"
        and not any(side.step and side.step.is_numpy for side in clash.sides.values())
    )


def _padded(clash: Clash, axes: list[int]) -> Fix | None:
    parts = argument(clash.span, "tensors", 0)
    if parts is None or axes != [0] or not _is_plain_stack(clash):
        return None
    return make_fix(
        "Pad the parts to the longest",
        replace(clash.span, f"{{torch.nn.utils.rnn.pad_sequence}}({parts.text}, batch_first=True)"),
        assumption="0 is a harmless padding value",
    )

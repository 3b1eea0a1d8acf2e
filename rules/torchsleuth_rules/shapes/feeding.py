"""Inputs that have what a layer needs, but laid out in another way."""

from __future__ import annotations

import ast
import re

from torchsleuth.findings import Edit
from torchsleuth_rules.support.arguments import argument, rename_method, set_argument
from torchsleuth_rules.support.clashes.batches import adding_batch, bare_squeeze
from torchsleuth_rules.support.clashes.clash import (
    Built,
    Clash,
    Side,
    Size,
    Step,
    count_of,
    dims_text,
    same,
)
from torchsleuth_rules.support.clashes.history import (
    RESHAPES,
    diverging_call,
    latest,
    made_at,
    moving_slice,
    odd_data,
    path_while,
    shaped_by,
    sized_by,
    squeezed_by,
)
from torchsleuth_rules.support.clashes.layers import related_constructor
from torchsleuth_rules.support.clashes.reading import Reading
from torchsleuth_rules.support.clashes.written import is_function_call, plain_name, receiver
from torchsleuth_rules.support.edits import append_call, make_fix, replace
from torchsleuth_rules.support.imports import spell_all
from torchsleuth_rules.support.places import function_name, parent, start_of
from torchsleuth_rules.support.wording import code

_ENTRIES = ("from_numpy", "tensor", "as_tensor", "floattensor")
_REORDERINGS = ("permute", "transpose")


def fed_wrongly(message: str, data: Side, expected: Size) -> Reading | None:
    """For a linear layer: the features are there, but not in the last dimension."""
    step = shaped_by(data)
    before = step.before if step else ()
    if step is not None and step.name in RESHAPES and count_of(before[1:]) == expected:
        name = plain_name(receiver(step.span))
        edits = replace(step.span, f"{name}.flatten(1)") if name else ()
        if step.name == "flatten":
            edits = set_argument(step.span, "start_dim", "1", int(is_function_call(step.span)))
        fix = make_fix("Flatten each sample", edits, assumption="the first dimension is the batch")
        return Reading(message, step.location, f"flattens {dims_text(before)}", fixes=[fix])
    widths = [part.dims[-1] if part.dims else None for part in (step.inputs if step else ())]
    if step is not None and step.name == "cat" and len(set(widths)) == 1:
        parts = argument(step.span, "tensors", 0)
        count = len(getattr(parts.node, "elts", ())) if parts else 0
        if isinstance(widths[0], int) and count * widths[0] == expected:
            edits = set_argument(step.span, "dim", "-1", 1)
            fix = make_fix(
                "Join along the features", edits, assumption="the parts describe the same samples"
            )
            return Reading(message, step.location, "joins another dimension", fixes=[fix])
    for call, fits, meaning in (
        (
            "flatten(1)",
            (data.rank or 0) > 2 and count_of(data.dims[1:]) == expected,
            "each sample makes one row",
        ),
        (
            "transpose(-1, -2)",
            (data.rank or 0) > 2 and same(data.size(-2), expected),
            "that dimension holds the features",
        ),
        ("unsqueeze(-1)", data.rank == 1 and expected == 1, "each sample has one feature"),
    ):
        if fits and data.span is not None:
            fix = make_fix(f"Apply `{call}`", append_call(data.span, call), assumption=meaning)
            return Reading(message, data.span.location, related=[made_at(step)], fixes=[fix])
    return None


def unusual_input(clash: Clash, message: str, found: Size) -> Reading | None:
    """Resizing a layer that has already worked would only move the failure to the other inputs."""
    maker = shaped_by(clash.input)
    if maker is not None and maker.name == "one_hot" and not argument(maker.span, "num_classes", 1):
        width = clash.expected or clash.number("expected")
        edits = set_argument(maker.span, "num_classes", str(width)) if width else ()
        fix = make_fix(
            f"Pass `num_classes={width}`", edits, assumption="the layer knows every class"
        )
        return Reading(message, maker.location, "as wide as this batch's largest id", fixes=[fix])
    cut = sized_by(clash.input, found) if clash.conflict and not clash.conflict.certain else None
    if cut is not None and moving_slice(cut):
        return Reading(
            f"{message}, where {cut.text} passes the end", cut.location, "comes out short"
        )
    step = odd_data(clash, found)
    if step is None:
        return _odd_image(clash, message, found)
    built = related_constructor(clash.layer)
    return Reading(
        f"{message}; earlier inputs fitted", step.location, "this input differs", [built]
    )


def _odd_image(clash: Clash, message: str, found: Size) -> Reading | None:
    """A log does not show whether every image has other channels, or only this one."""
    path = path_while(clash.input)
    is_from_log = clash.conflict is None and clash.observation is None
    if not (
        is_from_log and "conv" in clash.name and found in (1, 4) and clash.number("expected") == 3
    ):
        return None
    if any(step.layer for step in path):
        return None
    built = related_constructor(clash.layer)
    place = path[-1].location if path else clash.location
    return Reading(message, place, "an image may not be RGB", [built])


def unflattened(message: str, data: Side, expected: Size, layer: Built | None) -> Reading | None:
    """The same for a layer in a `Sequential`, whose input has no expression."""
    call = layer.span if layer else None
    if call is None or (data.rank or 0) <= 2 or count_of(data.dims[1:]) != expected:
        return None
    is_listed = isinstance(parent(call), ast.Call | ast.List)
    flatten = spell_all(call, "{torch.nn.Flatten}(), ")
    edits = (*flatten.imports, Edit(start_of(call.location), flatten.text)) if is_listed else ()
    fix = make_fix("Put a `Flatten` before it", edits, assumption="each sample makes one row")
    return Reading(message, call.location, "its input is not flattened", fixes=[fix])


def channels_misplaced(
    clash: Clash, message: str, expected: Size, layer: Built | None, *, is_channels: bool
) -> Reading | None:
    """The wanted size is in another dimension, or a single channel has no dimension of its own."""
    data, spatial = clash.input, _spatial_rank(layer)
    if is_channels and spatial and data.rank == spatial + 1 and expected == 1:
        return _rearranged(
            clash, message, ("unsqueeze(1)", "unsqueeze(0)"), "the input has one channel"
        )
    rank = len(data.dims) if data.rank or not spatial else spatial + 2
    if is_channels and rank > 2 and same(data.size(-1), expected) and not _is_convolved(data):
        moves = (_permutation(rank, 1), _permutation(rank - 1, 0))
        return _rearranged(
            clash,
            f"{message}; its channels come last",
            moves,
            "the last dimension holds the channels",
        )
    if is_channels and spatial == 3 and data.rank == 5 and same(data.size(2), expected):
        moves = ("transpose(1, 2)", "transpose(0, 1)")
        return _rearranged(
            clash, f"{message}; its frames come first", moves, "dimension 2 holds the channels"
        )
    if not is_channels and data.rank == 3 and same(data.size(1), expected):
        return _rearranged(
            clash, message, ("transpose(1, 2)", "t()"), "dimension 1 holds the features"
        )
    if not is_channels and data.rank == 2 and expected == 1:
        return _rearranged(clash, message, ("unsqueeze(-1)",) * 2, "each step has one feature")
    return None


def _is_convolved(data: Side) -> bool:
    """What a convolution gave has its channels first, and a width that equals theirs by chance."""
    last = latest(data, lambda step: step.name.startswith(("conv", *_REORDERINGS, *RESHAPES)))
    return last is not None and last.name.startswith("conv") and last.dims[-1:] == data.dims[-1:]


def _spatial_rank(layer: Built | None) -> int | None:
    found = re.search(r"(\d)d$", layer.kind) if layer else None
    return int(found[1]) if found else None


def _permutation(rank: int, channel_axis: int) -> str:
    if rank - channel_axis == 2:
        return f"transpose({channel_axis}, {rank - 1})"
    order = [*range(channel_axis), rank - 1, *range(channel_axis, rank - 1)]
    return f"permute({', '.join(map(str, order))})"


def _rearranged(clash: Clash, message: str, calls: tuple[str, ...], meaning: str) -> Reading:
    """`calls` mend a batch, and one sample. A dataset's samples are mended where they are made."""
    data = clash.input
    here = make_fix(
        f"Apply `{calls[0]}` here", append_call(data.span, calls[0]), assumption=meaning
    )
    path = path_while(
        data, lambda step: step.dims[-2:] == data.dims[-2:] or step.dims == data.dims[1:]
    )
    path = path[: next((at for at, step in enumerate(path) if step.layer), len(path))]
    samples = [step for step in path if len(step.dims) < len(data.dims) and _is_in_dataset(step)]
    entry = next((step for step in samples if step.name in _ENTRIES), None)
    turned = next((step for step in path if step.name in _REORDERINGS), None)
    if turned is not None and "unsqueeze" not in calls[0]:
        return Reading(message, turned.location, f"gives {dims_text(turned.dims)}", fixes=[here])
    if not samples:
        place = data.span.location if data.span else clash.location
        return Reading(message, place, related=[made_at(shaped_by(data))], fixes=[here])
    blamed = entry or samples[0]
    edits = append_call(entry.span, calls[1]) if entry else ()
    there = make_fix(f"Apply `{calls[1]}` to each sample", edits, assumption=meaning)
    return Reading(
        message, blamed.location, f"each sample is {dims_text(blamed.dims)}", fixes=[there, here]
    )


def _is_in_dataset(step: Step) -> bool:
    return step.name == "sample" or function_name(step.span) == "__getitem__"


def wrong_rank(clash: Clash) -> Reading | None:
    data, spatial = clash.input, _spatial_rank(clash.layer)
    rank = data.rank if data.rank is not None else clash.number("rank")
    if rank is None or not clash.sides:
        return None
    squeeze = squeezed_by(data)
    if squeeze is not None:
        return bare_squeeze(clash, squeeze, f"and {clash.subject} then lacks a dimension")
    wanted = spatial + 2 if spatial else clash.expected or clash.number("expected_rank") or 3
    message = f"{clash.subject} takes {wanted} dimensions, but {data.described} has {rank}"
    step, call = shaped_by(data), diverging_call(clash)
    if call is not None and rank + 1 == wanted:
        fix = adding_batch(argument(call, "input", 0))
        return Reading(message, call.location, "an earlier call had more dimensions", fixes=[fix])
    layer = clash.layer
    if (
        layer is not None
        and layer.kind.startswith("BatchNorm")
        and step
        and step.layer
        and _suits(step, rank)
    ):
        kind = f"BatchNorm{max(rank - 2, 1)}d"
        fix = make_fix(
            f"Use {code(kind)}",
            rename_method(layer.span, kind),
            assumption="the input is as intended",
        )
        return Reading(message, layer.location, related=[made_at(step)], fixes=[fix])
    extra = next((at for at, size in enumerate(data.dims) if at and size == 1), None)
    is_over = isinstance(wanted, int) and rank == wanted + 1 and extra is not None
    is_short = spatial is not None and rank == spatial + 1
    fixes = [
        make_fix(
            f"Remove dimension {extra}",
            append_call(data.span, f"squeeze({extra})") if is_over else (),
            assumption="it was added by mistake",
        ),
        adding_batch(data.span) if is_short else None,
    ]
    is_added = step is not None and step.name in ("unsqueeze", *RESHAPES)
    return Reading(
        message,
        step.location if step and is_added else clash.location,
        related=[made_at(step)],
        fixes=fixes,
    )


def _suits(step: Step, rank: int) -> bool:
    """Whether the layer gives this rank for a whole batch, so that no dimension is missing."""
    return rank == (_spatial_rank(step.layer) or 0) + 2

"""The drawings in the HTML report."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from torchsleuth.findings.phrases import size_text
from torchsleuth.reports.page.markup import Html, tag

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation, Value, Violation

_MOST_BARS = 16
_MOST_ROOM = 5
_LOSSES = {"cross_entropy", "nll_loss"}
_PRODUCTS = {"matmul", "mm", "bmm", "mv", "dot"}


def _properties(tensor: Value) -> str:
    text = f"{tensor.dtype} on {tensor.device}"
    if tensor.minimum is None or tensor.maximum is None:
        return text
    return f"{text}, {_number(tensor.minimum)} to {_number(tensor.maximum)}"


def _reordering(tensor: Value, drawn: Sequence[int | None]) -> str:
    shape = tuple(tensor.shape or ())
    is_in_order = tuple(size for size in drawn if size is not None) == shape
    return "" if is_in_order else f"; its shape {shape} is rearranged here"


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def _figure(caption: str, drawing: Html) -> Html:
    return tag("figure", tag("figcaption", caption), drawing)


def histogram(violation: Violation) -> Html | None:
    """Draws one row per value, so that its label has room however narrow the page is."""
    bars = _bars(violation)
    if not bars:
        return None
    longest = max(count for _, count, _ in bars) or 1
    cells = [tag("span", heading, class_="quiet") for heading in ("value", "", "count")]
    for label, count, is_valid in bars:
        style = "" if is_valid else " invalid"
        bar = tag("span", style=f"width: max({count / longest:.1%}, {min(count, 1)}px)")
        cells += [
            tag("span", label, class_=f"label number{style}"),
            tag("span", bar, class_=f"bar{style}"),
            tag("span", f"{count:,}{style}", class_=f"number{style}"),
        ]
    bounds = f"{_number(violation.low)} to {_number(violation.high)}"
    share = f"{violation.count:,} of {violation.total:,}"
    caption = f"{share} values lie outside the valid range, {bounds}."
    return _figure(caption, tag("div", *cells, class_="histogram"))


def _bars(violation: Violation) -> list[tuple[str, int, bool]]:
    """Label, count and validity. A valid value that never appears gets an empty bar."""
    low, high = violation.low, violation.high
    counts = {pair[0]: pair[1] for pair in violation.histogram if len(pair) == 2}
    if not counts:
        inside = (f"{_number(low)} to {_number(high)}", violation.total - violation.count, True)
        return [inside, ("outside", violation.count, False)] if violation.total else []
    is_narrow = high - low < _MOST_BARS - 4
    if is_narrow:
        counts = dict.fromkeys(range(int(low), int(high) + 1), 0) | counts
    bars = [
        (str(value), count, low <= value <= high or value == violation.ignore_index)
        for value, count in sorted(counts.items())
    ]
    if len(bars) <= _MOST_BARS and is_narrow:
        return bars
    below = [bar for bar in bars if not bar[2] and int(bar[0]) < low][:4]
    above = [bar for bar in bars if not bar[2] and int(bar[0]) > high][-4:]
    return [*below, (f"{low} to {high}", violation.total - violation.count, True), *above]


def aligned_shapes(observation: Observation) -> Html | None:
    """Draws the operands' shapes, one column per axis, lined up as the operation does."""
    rows = _axes(observation)
    if not rows:
        return None
    width = max(len(sizes) for _, sizes in rows)
    padded = [(tensor, [*sizes, *[None] * (width - len(sizes))]) for tensor, sizes in rows]
    # Where values are out of range, the shapes are not at fault.
    about_sizes = not observation.violation and any(
        word in observation.message.lower() for word in ("size", "shape", "dimension", "channel")
    )
    joined = observation.operand("dim") if observation.operation in ("cat", "concat") else None
    free = joined.scalar % width if joined and isinstance(joined.scalar, int) and width else None
    clashes = [
        about_sizes and axis != free and len({sizes[axis] for _, sizes in padded} - {None, 1}) > 1
        for axis in range(width)
    ]
    # An axis that only padding fills would waste the width.
    shown = [axis for axis in range(width) if any(sizes[axis] is not None for _, sizes in padded)]
    digits = max((len(str(size or 0)) for _, sizes in rows for size in sizes), default=1)

    def size_cell(size: int | None, clashes: bool) -> Html:
        style = "clash" if clashes and size not in (None, 1) else ""
        return tag("span", "" if size is None else str(size), class_=style)

    operands = (
        tag(
            "div",
            tag("code", tensor.label),
            tag("span", *(size_cell(sizes[n], clashes[n]) for n in shown), class_="axes number"),
            tag("span", _properties(tensor), _reordering(tensor, sizes), class_="quiet"),
            class_="operand",
        )
        for tensor, sizes in padded
    )
    layout = f"--axes: {len(shown) or 1}; --digits: {digits + 2}ch"
    return _figure("The operands' shapes:", tag("div", *operands, class_="operands", style=layout))


def _axes(observation: Observation) -> list[tuple[Value, list[int | None]]]:
    """Each operand's sizes, shifted right by Nones so that axes that must agree share a column."""
    operation = observation.operation
    tensors = [t for t in observation.tensors if t.shape is not None and t.name != "bias"]
    shapes: list[list[int | None]] = [list(tensor.shape or ()) for tensor in tensors]
    if len(shapes) == 2 and all(shapes):
        first, second = shapes
        if operation == "linear":
            shapes = [first, [*[None] * (len(first) - 1), *reversed(second)]]
        elif operation in _PRODUCTS:
            shapes = (
                [first, [*[None] * (len(first) - 1), *second[-2:]]]
                if len(second) <= 2
                else [first, [*second[:-2], None, *second[-2:]]]
            )
        elif operation in _LOSSES and len(second) == len(first) - 1:
            shapes = [first, [second[0], None, *second[1:]]]
        elif operation.startswith("conv"):
            inputs, outputs = (0, 1) if "transpose" in operation else (1, 0)
            shapes = [
                first,
                [None, second[inputs], *[None] * (len(first) - 2), second[outputs], *second[2:]],
            ]
        if shapes[1] is not second:
            return list(zip(tensors, shapes, strict=True))
    width = max(map(len, shapes), default=0)
    return [(t, [*[None] * (width - len(s)), *s]) for t, s in zip(tensors, shapes, strict=True)]


def loss_curve(
    losses: Sequence[tuple[int, float]], failing_step: int | None, is_rehearsed: bool = False
) -> Html | None:
    """Draws the loss. A rehearsal skips most steps, so those that it ran are spaced evenly."""
    points = [(step, loss) for step, loss in losses if math.isfinite(loss)]
    if len(points) < 2:
        return None
    first, last = points[0][0], max(points[-1][0], failing_step or 0)
    steps = sorted({last, *(step for step, _ in points)})
    low, high = min(loss for _, loss in points), max(loss for _, loss in points)

    def x(step: int) -> str:
        if is_rehearsed:
            return f"{100 * bisect_left(steps, step) / (len(steps) - 1 or 1):.2f}"
        return f"{100 * (step - first) / (last - first or 1):.2f}"

    def ticks(*labels: str) -> Html:
        return tag("div", *(tag("span", label) for label in labels), class_="ticks number")

    path = " ".join(f"{x(s)},{100 * (high - v) / (high - low or 1):.1f}" for s, v in points)
    lines = [tag("polyline", points=path)]
    if failing_step is not None:
        at = x(failing_step)
        lines.append(tag("polyline", points=f"{at},0 {at},100", class_="failure"))
    # Only the lines go in the SVG, which stretches with the page and would distort text.
    drawing = tag(
        "div",
        ticks(_number(high), _number(low)),
        tag("svg", *lines, viewBox="0 0 100 100", preserveAspectRatio="none", aria_hidden="true"),
        ticks(f"step {first:,}", f"{'fails at ' if last == failing_step else ''}step {last:,}"),
        class_="curve",
    )
    ends = " to ".join(
        f"{_number(loss)} at step {step:,}" for step, loss in (points[0], points[-1])
    )
    skipped = " Only the rehearsed steps were run, and are drawn." if is_rehearsed else ""
    return _figure(f"It went from {ends}.{skipped}", drawing)


def memory_bar(kinds: Mapping[str, int], whole: int, *marks: Html) -> Html:
    """The kinds side by side, in a bar whose full width is `whole`."""
    named = {kind: f"{kind}: {size_text(size)}" for kind, size in kinds.items()}
    parts = (
        tag("span", class_=_kind(kind), style=f"width: {size / whole:.2%}", title=named[kind])
        for kind, size in kinds.items()
    )
    return tag(
        "div", *parts, *marks, class_="bar", role="img", aria_label=", ".join(named.values())
    )


def memory_peak(kinds: Mapping[str, int], card: int | None) -> Html:
    """Draws the peak against the card, marking where a card that is too small ends.

    A card that dwarfs the peak is left out.
    """
    peak = sum(kinds.values()) or 1
    legend = {_kind(kind): f"{kind} {size_text(size)}" for kind, size in kinds.items()}
    marks = []
    if card and card < peak:
        marks.append(tag("span", class_="limit", style=f"left: {card / peak:.2%}"))
        legend["card"] = f"the card ends at {size_text(card)}"
    keys = (
        tag("span", tag("span", class_=f"key {style}"), f" {text}")
        for style, text in legend.items()
    )
    bar = memory_bar(kinds, card if card and peak < card < _MOST_ROOM * peak else peak, *marks)
    return tag("figure", bar, tag("figcaption", *keys), class_="peak")


def _kind(name: str) -> str:
    return name.replace(" ", "-")

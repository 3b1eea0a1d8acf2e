"""The drawings in the HTML report."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from torchsleuth.findings.phrases import size_text
from torchsleuth.reports.markup import Html, tag

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation, Value, Violation

_WIDTH, _HEIGHT, _MARGIN = 640, 150, 24
_MOST_BARS = 24
_MOST_ROOM = 5
_LOSSES = {"cross_entropy", "nll_loss"}
_PRODUCTS = {"matmul", "mm", "bmm", "mv", "dot"}


def _extent(tensor: Value) -> str:
    if tensor.minimum is None or tensor.maximum is None:
        return ""
    return f"{_number(tensor.minimum)} to {_number(tensor.maximum)}"


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def _figure(description: str, *shapes: Html) -> Html:
    box = f"0 0 {_WIDTH} {_HEIGHT + 2 * _MARGIN}"
    drawing = tag("svg", *shapes, viewBox=box, role="img", aria_label=description)
    return tag("figure", drawing, tag("figcaption", description, class_="quiet"))


def _text(x: float, y: float, text: str, anchor: str = "middle", style: str = "") -> Html:
    return tag("text", text, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, class_=style)


def histogram(violation: Violation) -> Html | None:
    bars = _bars(violation)
    if not bars:
        return None
    slot, tallest = min(_WIDTH / len(bars), 80), max(count for _, count, _ in bars) or 1
    shapes = []
    for index, (label, count, valid) in enumerate(bars):
        left, height = index * slot, _HEIGHT * count / tallest
        top, style = _MARGIN + _HEIGHT - height, "valid" if valid else "invalid"
        if valid:
            shapes.append(
                tag("rect", x=left, y=0, width=slot, height=_MARGIN + _HEIGHT, class_="band")
            )
        shapes += [
            tag("rect", x=left + slot * 0.15, y=top, width=slot * 0.7, height=height, class_=style),
            _text(left + slot / 2, top - 5, str(count)),
            _text(left + slot / 2, _MARGIN + _HEIGHT + 16, label, style="" if valid else style),
        ]
    bounds = f"{_number(violation.low)} to {_number(violation.high)}"
    share = f"{violation.count:,} of {violation.total:,}"
    return _figure(f"{share} values lie outside the valid range, {bounds} (shaded).", *shapes)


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
    """One column per axis, lined up as the operation lines them up."""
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
    shape_head = [tag("th", "shape", colspan=width)] if width else []
    head = tag(
        "tr",
        tag("th", "operand"),
        *shape_head,
        *(tag("th", h) for h in ("dtype", "device", "values")),
    )
    body = (
        tag(
            "tr",
            tag("th", tag("code", tensor.label), scope="row"),
            *(
                tag(
                    "td",
                    "" if size is None else str(size),
                    class_="size clash" if clash and size not in (None, 1) else "size",
                )
                for size, clash in zip(sizes, clashes, strict=True)
            ),
            *(tag("td", cell) for cell in (tensor.dtype, tensor.device, _extent(tensor))),
        )
        for tensor, sizes in padded
    )
    return tag("table", head, *body)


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


def loss_curve(losses: Sequence[tuple[int, float]], failing_step: int | None) -> Html | None:
    points = [(step, loss) for step, loss in losses if math.isfinite(loss)]
    if len(points) < 2:
        return None
    first, last = points[0][0], max(points[-1][0], failing_step or 0)
    low, high = min(loss for _, loss in points), max(loss for _, loss in points)
    left, right, bottom = 3 * _MARGIN, _WIDTH - _MARGIN, _MARGIN + _HEIGHT

    def x(step: int) -> float:
        return left + (right - left) * (step - first) / (last - first or 1)

    path = " ".join(
        f"{x(s):.1f},{bottom - _HEIGHT * (v - low) / (high - low or 1):.1f}" for s, v in points
    )
    shapes = [
        tag("polyline", points=f"{left},{_MARGIN} {left},{bottom} {right},{bottom}", class_="axis"),
        tag("polyline", points=path, class_="curve"),
        _text(left - 6, _MARGIN + 4, _number(high), "end"),
        _text(left - 6, bottom, _number(low), "end"),
        _text(left, bottom + 16, f"step {first:,}", "start"),
        _text(right, bottom + 16, f"step {last:,}", "end"),
    ]
    if failing_step is not None:
        at = x(failing_step)
        shapes.append(tag("polyline", points=f"{at},{_MARGIN} {at},{bottom}", class_="failure"))
        shapes.append(_text(at, _MARGIN - 6, "fails", style="invalid"))
    ends = " to ".join(
        f"{_number(loss)} at step {step:,}" for step, loss in (points[0], points[-1])
    )
    return _figure(f"The loss went from {ends}.", *shapes)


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
    """A line marks the end of a card that is too small. One that dwarfs the peak is left out."""
    peak = sum(kinds.values()) or 1
    marks = []
    if card and card < peak:
        left = f"left: {card / peak:.2%}"
        marks.append(tag("span", tag("span", size_text(card)), class_="limit", style=left))
    keys = (
        tag("span", tag("span", class_=f"key {_kind(kind)}"), f" {kind} {size_text(size)}")
        for kind, size in kinds.items()
    )
    bar = memory_bar(kinds, card if card and peak < card < _MOST_ROOM * peak else peak, *marks)
    return tag("figure", bar, tag("figcaption", *keys), class_="peak")


def _kind(name: str) -> str:
    return name.replace(" ", "-")

"""Infers the coordinate format of a batch of bounding boxes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from torchsleuth.replay.observations import BadSamples, Observation, Sample

# xywh: a corner, then the size. xxyy: both x first. yolo: centre and size, as shares of the image.
# mirrored: flipped, with the corners not exchanged. blank: zeros that stand for no box.
# flat: no width or no height. stray: out of order in no way that the other boxes share.
Reading = Literal["xywh", "xxyy", "yolo", "mirrored", "blank", "flat", "stray"]

# A format is inferred only from this many reversed boxes, and this share of them all.
_FEWEST, _SMALLEST_SHARE = 2, 1 / 3
_ROUNDING = 1.0


class Box(NamedTuple):
    """A box's four numbers as given, with the size of its image and that image's batch index."""

    x1: float
    y1: float
    x2: float
    y2: float
    width: float = float("inf")
    height: float = float("inf")
    image: int = 0
    sample: Sample | None = None

    def __str__(self) -> str:
        return f"[{', '.join(f'{number:.6g}' for number in self[:4])}]"

    @property
    def is_valid(self) -> bool:
        return self.x1 < self.x2 and self.y1 < self.y2

    @property
    def is_reversed(self) -> bool:
        return self.x1 > self.x2 or self.y1 > self.y2

    def holds(self, left: float, top: float, right: float, bottom: float) -> bool:
        """Whether a box with these edges is valid and fits in this box's image."""
        is_inside = right <= self.width + _ROUNDING and bottom <= self.height + _ROUNDING
        return left < right and top < bottom and is_inside


def measured_boxes(observation: Observation | None) -> Iterator[Box]:
    if observation is None:
        return
    for at in range(len(observation.operands)):
        image = observation.operand(f"images[{at}]")
        boxes = observation.operand(f"targets[{at}]['boxes']")
        if image and boxes and len(image.shape or ()) > 1 and (boxes.shape or ())[1:] == (4,):
            height, width = (image.shape or ())[-2:]
            numbers = [float(n) if isinstance(n, int | float) else 0.0 for n in boxes.items]
            origins = boxes.origin.ancestry() if boxes.origin else ()
            sample = next((origin.sample for origin in origins if origin.sample), None)
            for x1, y1, x2, y2 in zip(*[iter(numbers)] * 4, strict=False):
                yield Box(x1, y1, x2, y2, width, height, at, sample)


def readings_of(boxes: list[Box], data: BadSamples | None) -> list[Reading]:
    """Returns the possible formats, likeliest first. Every box must fit its image in each.

    If there is a scan of the `data`, it decides how common the fault is, rather than one batch.
    """
    reversed_ones = [box for box in boxes if box.is_reversed]
    if boxes and not reversed_ones:
        return ["blank" if any(not any(box[:4]) for box in boxes) else "flat"]
    is_rare = len(reversed_ones) < max(_FEWEST, _SMALLEST_SHARE * len(boxes))
    if data and data.scanned > _FEWEST:
        is_rare = data.bad < max(_FEWEST, _SMALLEST_SHARE * data.scanned)
    if is_rare or not boxes:
        return ["stray"]
    images = {box.image for box in reversed_ones}
    turned = [box for box in boxes if box.image in images]
    fitting: dict[Reading, bool] = {
        "yolo": all(max(box[:4]) <= 1 for box in boxes),
        "xxyy": all(b.holds(b.x1, b.x2, b.y1, b.y2) for b in boxes),
        "xywh": all(b.holds(b.x1, b.y1, b.x1 + b.x2, b.y1 + b.y2) for b in boxes),
        "mirrored": all(b.holds(b.x2, b.y1, b.x1, b.y2) for b in turned)
        or all(b.holds(b.x1, b.y2, b.x2, b.y1) for b in turned),
    }
    found = [reading for reading, fits in fitting.items() if fits]
    return found[:1] if "yolo" in found else found or ["stray"]

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Certainty, Evidence, Finding, Fix, Related
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.blame import apart_from
from torchsleuth_rules.support.dataflow import follow, last_name, own_statements, targets
from torchsleuth_rules.support.observed import seen
from torchsleuth_rules.support.places import child, scope_of
from torchsleuth_rules.support.wording import code
from torchsleuth_rules.targets.box_formats import Box, Reading, measured_boxes, readings_of
from torchsleuth_rules.targets.detection import (
    Entry,
    entries,
    kept_apart,
    stacking_loaders,
    uses_detectors,
)

_NUMBER = r"-?[\d.]+(?:e[-+]?\d+)?"
_DETECTORS = r"torchvision.models.detection"
_CORNERS = "a detector takes `[x1, y1, x2, y2]` in pixels"
_MESSAGES: dict[Reading, str] = {
    "xywh": f"the boxes read as `[x, y, width, height]`, but {_CORNERS}",
    "xxyy": f"the boxes read as `[x1, x2, y1, y2]`, but {_CORNERS}",
    "yolo": f"the boxes read as centres and sizes from 0 to 1, but {_CORNERS}",
    "mirrored": "the boxes of a flipped image have their corners the wrong way round",
    "blank": "a box of zeros has no area; an image with no boxes takes `torch.zeros(0, 4)`",
    "flat": "a box has no width or no height",
    "stray": f"a box has its corners out of order; {_CORNERS}",
}
_ADVICE: dict[Reading, str] = {
    "yolo": "Multiply by the image's size, then use `box_convert(boxes, 'cxcywh', 'xyxy')`.",
    "mirrored": "After a flip, the new `x1` is `width - x2`, and the new `x2` is `width - x1`.",
    "blank": "Give such an image `torch.zeros(0, 4)` for boxes, and no labels.",
    "flat": "Mend the annotation, or drop such boxes with their labels after any crop or clamp.",
    "stray": "If most boxes are like it, convert them with `torchvision.ops.box_convert`; "
    "otherwise mend the annotation.",
}
_LOST_AXIS: dict[tuple[int, ...], str] = {
    (0,): "an image with no boxes needs (0, 4)",
    (4,): "one box needs (1, 4)",
}
_PROGRAM = """
import torch
import torchvision
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

notes = [dict(bbox=[30, 20, 10, 12]), dict(bbox=[40, 44, 16, 8])]
boxes = {boxes}
target = {{"boxes": boxes, "labels": torch.ones(len(notes), dtype=torch.{dtype})}}
model = fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, min_size=64, max_size=64)
losses = model([torch.rand(3, 64, 64)], [target])
"""
_AS_GIVEN = 'torch.tensor([note["bbox"] for note in notes], dtype=torch.float32)'
_CONVERTED = f'torchvision.ops.box_convert({_AS_GIVEN}, "xywh", "xyxy")'
_RIGHT = _PROGRAM.format(boxes=_CONVERTED, dtype="int64")


class InvalidBoxes(Rule):
    """A detector's targets are not what torchvision takes.

    Each image needs a dictionary of its own, with `boxes` of shape (N, 4) that hold
    `[x1, y1, x2, y2]` in pixels, and int64 `labels`. COCO's `bbox` is `[x, y, width, height]`.

    Converting the format would also get one wrong annotation past the check, and spoil every other
    box. So that is offered only if the source reads COCO's key, or a replay finds that many
    samples have boxes out of order, and that the batch's all fit their images when converted.
    """

    name = "invalid-boxes"
    advice = ("Print the targets of one sample, and draw its boxes on the image.",)
    signatures = (
        Signature(
            r"bounding boxes should have positive height and width(?:\. Found inval?id box "
            rf"\[(?P<box>{_NUMBER}(?:, {_NUMBER}){{3}})\])?"
        ),
        Signature(
            r"(?P<shaped>Expected target boxes to be a tensor ?of shape)"
            r"(?: \[N, 4\], got torch\.Size\(\[(?P<shape>[\d, ]*)\])?"
        ),
        Signature(r"(?P<labels>target labels must of int64 type)"),
        Signature(r"Expected target boxes to be of type Tensor|target boxes must of float type"),
        Signature(r"(?P<stacked>string indices must be integers)", frame=_DETECTORS),
        Signature(r"(?P<stacked>.str. object has no attribute .items)", priority=-1),
    )
    examples = (
        Example(
            bad=_PROGRAM.format(boxes=_AS_GIVEN, dtype="int64"),
            fixed=_RIGHT,
            raises="positive height and width",
            static=False,
            needs="torchvision",
        ),
        Example(
            bad=_PROGRAM.format(boxes=_CONVERTED, dtype="int32"),
            fixed=_RIGHT,
            raises="labels must of int64",
            near_misses=(_RIGHT.replace("dtype=torch.int64)", "dtype=torch.int32).long()"),),
            needs="torchvision",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for file in filter(None, map(facts.syntax, facts.subjects)):
            has_boxes = "boxes" in file.text and "labels" in file.text
            for entry in entries(file, "labels") if has_boxes else ():
                dtype = argument(entry.made, "dtype")
                is_other = dtype and re.fullmatch(
                    r"torch\.(?:u?int(?:8|16|32)?|float\d*)", dtype.text
                )
                if is_other and next(entries(file, "boxes"), None) and _go_to_an_rcnn(facts):
                    yield self._mistyped(entry)

    def diagnose(self, failure: Failure) -> Finding | None:
        details, facts = failure.details, failure.facts
        if "stacked" in details:
            return self._stacked(failure)
        key = "labels" if "labels" in details else "boxes"
        files = facts.files.mentioning([key]) if facts else ()
        found = _likeliest([entry for file in files for entry in entries(file, key)], failure)
        entry = found[0] if found else None
        if "labels" in details and entry:
            finding = self._mistyped(entry)
        elif "shaped" in details:
            finding = self._misshapen(entry, failure)
        elif "positive" in failure.incident.message:
            finding = self._out_of_order(entry, failure)
        else:
            place = entry.made.location if entry else failure.site
            finding = self.finding(failure.incident.headline, place)
        others = [Related(one.source.location, f"`{key}` are also made here") for one in found[1:4]]
        is_sure = len(found) == 1 and finding.certainty != "unknown"
        related = tuple(apart_from(finding.location, [*finding.related, *others]))
        return replace(finding, certainty="likely" if is_sure else "unknown", related=related)

    def _mistyped(self, entry: Entry) -> Finding:
        dtype = argument(entry.made, "dtype")
        is_torchs = dtype is not None and dtype.text.startswith("torch.")
        cast = edits.replace(dtype, "{torch.int64}") if is_torchs else None
        cast = cast or edits.append_call(entry.made, "long()")
        fix = edits.make_fix("Make them int64", cast, assumption="they are whole class numbers")
        message = f"an R-CNN takes only int64 labels, and {code(entry.made)} makes another type"
        return self.finding(message, entry.made.location, fixes=[fix])

    def _misshapen(self, entry: Entry | None, failure: Failure) -> Finding:
        shape = tuple(map(int, re.findall(r"\d+", failure.details.get("shape", ""))))
        message = f"the boxes have {f'shape {shape}' if shape else 'another shape'}, not (N, 4)"
        if entry is None or shape not in (*_LOST_AXIS, ()):
            is_batched = len(shape) == 3
            advice = ["Give the loader a `collate_fn` that keeps the samples apart."] * is_batched
            place = entry.source.location if entry and not is_batched else failure.site
            certainty: Certainty = "unknown" if is_batched else "likely"
            return self.finding(message, place, certainty=certainty, advice=advice)
        rows = edits.append_call(entry.made, "reshape(-1, 4)")
        fix = edits.make_fix("Give them four columns", rows, assumption="each box has four numbers")
        message += f": {_LOST_AXIS[shape]}" if shape else ""
        return self.finding(message, entry.made.location, fixes=[fix] if shape else [])

    def _out_of_order(self, entry: Entry | None, failure: Failure) -> Finding:
        boxes = [*measured_boxes(failure.observation)]
        logged = [float(n) for n in re.findall(_NUMBER, failure.details.get("box", ""))]
        quoted = [Box(logged[0], logged[1], logged[2], logged[3])] if logged else []
        data = failure.observation.data if failure.observation else None
        readings = readings_of(boxes or quoted, data)
        flip = _flip_after(entry) if entry else None
        is_reversed = readings[0] not in ("blank", "flat")
        # Some data sets keep corners under COCO's key, which a replay shows.
        may_be_sizes = "xywh" in readings or (len(boxes) < 2 and data is None)
        if flip and is_reversed and ("mirrored" in readings or not boxes):
            readings = ["mirrored"]
        elif is_reversed and entry and _reads_coco(entry) and may_be_sizes:
            readings = ["xywh"]
        reading = readings[0]
        place = flip if reading == "mirrored" and flip else entry and _row_for(entry, reading)
        made = [Related(entry.made.location, "the tensor is made here")] if entry else []
        return self.finding(
            _MESSAGES[reading],
            place.location if place else failure.site,
            certainty="unknown" if reading in ("stray", "flat") else "likely",
            related=made,
            evidence=_tally(boxes),
            fixes=[_converted(entry, one) for one in readings] if entry else [],
            advice=[_ADVICE[reading]] if reading in _ADVICE else [],
        )

    def _stacked(self, failure: Failure) -> Finding | None:
        """Blames a loader whose default collation merged the targets into one dictionary."""
        facts = failure.facts
        if facts is None or not uses_detectors(facts):
            return None
        files = facts.files.mentioning(["DataLoader"])
        loaders = [loader for file in files for loader in stacking_loaders(file)]
        if not loaders:
            return None
        return self.finding(
            "this loader merges the targets into one dictionary, but a detector takes a list",
            loaders[0].location,
            related=[Related(one.location, "so does this one") for one in loaders[1:4]],
            fixes=[kept_apart(loaders[0])],
        )


def _go_to_an_rcnn(facts: Facts) -> bool:
    """Whether the project builds an R-CNN and never casts its labels to int64.

    The other detectors accept any integer type.
    """
    builds = any("torchvision" in file.text for file in facts.files.mentioning(["rcnn_", "RCNN("]))
    cast = re.compile(r"labels.{0,80}(?:\.long\(\)|int64|torch\.long)|\bv\.long\(")
    return builds and not any(cast.search(file.text) for file in facts.files.mentioning(["labels"]))


def _likeliest(found: list[Entry], failure: Failure) -> list[Entry]:
    """Keeps the entries in the function that a replay saw make the boxes, or else all."""
    operands = failure.observation.operands if failure.observation else ()
    made = (value.origin for value in operands if value.origin and "boxes" in value.name)
    places = {one.location for origin in made for one in origin.ancestry() if one.location}
    ran = [e for e in found if any(map(child(e.made, scope_of(e.made)).location.touches, places))]
    return [*dict.fromkeys(ran or found)]


def _row_for(entry: Entry, reading: Reading) -> Span:
    """Returns the code to blame: a literal row of zeros for `blank`, or else the boxes' source."""
    zeros = [row for row in entry.rows if re.fullmatch(r"[\[(][0., ]+[\])]", row.text)]
    others = tuple(row for row in entry.rows if row not in zeros)
    return zeros[0] if reading == "blank" and zeros else entry._replace(rows=others).source


def _reads_coco(entry: Entry) -> bool:
    """Whether the numbers under the key `bbox` go in as they are."""
    nodes = [child(row, node) for row in entry.rows for node in ast.walk(row.node)]
    sources = [node for part in nodes for step in follow(part) for node in ast.walk(step.node)]
    scope = ast.walk(scope_of(entry.made))
    converts = any(last_name(n) == "box_convert" or type(n) is ast.AugAssign for n in scope)
    is_changed = converts or _writes_after(entry) or ast.BinOp in map(type, sources)
    return not is_changed and any(getattr(node, "value", None) == "bbox" for node in sources)


def _writes_after(entry: Entry) -> list[Span]:
    """Returns the statements in the entry's scope that assign to columns, as in `a[:, 0] = b`."""
    scope = child(entry.made, scope_of(entry.made))
    return [
        child(scope, statement)
        for statement in own_statements(scope.node)
        if any(re.search(r"\[(?::|\.\.\.), ", ast.unparse(one)) for one in targets(statement))
    ]


def _flip_after(entry: Entry) -> Span | None:
    """Finds a flip that leaves the corners unswapped: `boxes[:, 0] = width - boxes[:, 0]`."""
    for statement in _writes_after(entry):
        match statement.node:
            case ast.Assign([target], ast.BinOp(op=ast.Sub(), right=old)):
                if ast.unparse(target) == ast.unparse(old):
                    return statement
    return None


def _converted(entry: Entry, reading: Reading) -> Fix | None:
    if reading == "xywh":
        corners = edits.wrap(entry.made, '{torchvision.ops.box_convert}({}, "xywh", "xyxy")')
        doubt = "every box is `[x, y, width, height]`"
        return edits.make_fix("Convert the sizes to corners", corners, assumption=doubt)
    if reading != "xxyy":
        return None
    row = entry.source
    parts = [child(row, node).text for node in getattr(row.node, "elts", ())]
    if len(parts) == 4 and len(entry.rows) == 1:
        reordered = edits.replace(row, f"[{', '.join(parts[at] for at in (0, 2, 1, 3))}]")
    else:
        reordered = edits.wrap(entry.made, "{}[:, [0, 2, 1, 3]]")
    return edits.make_fix("Reorder them", reordered, assumption="every box is `[x1, x2, y1, y2]`")


def _tally(boxes: list[Box]) -> list[Evidence]:
    invalid = [box for box in boxes if not box.is_valid]
    if not invalid:
        return []
    first = invalid[0]
    owner = f"item {first.sample.index}" if first.sample else f"image {first.image}"
    size = f"{first.width:g} wide and {first.height:g} high"
    verb = "is" if len(invalid) == 1 else "are"
    count = f"{len(invalid)} of the batch's {len(boxes)} boxes {verb} invalid"
    return [seen(f"{count}, first {first} in {owner}, which is {size}")]

"""Image files that are read with whatever channels each of them has."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.suspicions import FAIR, SURE, suspected

_OPEN = "PIL.Image.open"
_DECODERS = ("torchvision.io.read_image", "torchvision.io.decode_image")
_ARRAY_READERS = ("skimage.", "imageio.", "matplotlib.")
_CONVERTERS = ("convert", "Grayscale", "RGB", "gray2rgb", "rgba2rgb")
_ODD_CHANNELS = (1, 2, 4)


def unconverted_image(site: Site) -> Iterator[Suspicion]:
    strength = _doubt_of_channels(site) if isinstance(site.node, ast.Call) else 0
    name = library_name(site.span) if strength else ""
    if not name or site.reach.is_condition:
        return
    title, assumption = "Read every image as RGB", "colour is wanted, and transparency is not"
    if name == _OPEN:
        change = edits.append_call(site.span, 'convert("RGB")')
    elif name in _DECODERS and not arguments.argument(site.span, "mode", 1):
        change = arguments.add_argument(site.span, "mode={torchvision.io.ImageReadMode}.RGB")
    elif name.startswith(_ARRAY_READERS) and name.endswith(".imread"):
        change = ()
    else:
        return
    if not _is_converted(site):
        fix = edits.make_fix(title, change, assumption=assumption)
        yield from suspected("keeps the file's own channels: grey has 1, RGBA 4", strength, fix)


def _doubt_of_channels(site: Site) -> float:
    """Returns how strongly the error points to images with unexpected channels.

    Samples that differ from each other leave little doubt. If all are grey, the model may be wrong.
    """
    details, sizes = site.violation.details, site.violation.sizes or (0, 0)
    if details.get("left_shape") and details.get("right_shape"):
        ranks = {details[side].count(",") + 1 for side in ("left_shape", "right_shape")}
        is_odd = 3 in sizes and any(size in _ODD_CHANNELS for size in sizes)
        return SURE if ranks == {2, 3} or (ranks == {3} and is_odd) else 0
    if 3 not in sizes:
        return 0
    return FAIR if 4 in sizes else 1 if sizes == (1, 3) else 0


def _is_converted(site: Site) -> bool:
    if any(last_name(reach.span.node) in _CONVERTERS for reach in site.reach.way_back()):
        return True
    holder = site.parent
    bound = getattr(holder, "targets", None) or [getattr(holder, "optional_vars", None)]
    names = {last_name(target) for target in bound} - {""}
    uses = (node for node in ast.walk(site.index.scopes[site.node]) if hasattr(node, "attr"))
    return any(
        last_name(use) == "convert" and last_name(vars(use)["value"]) in names for use in uses
    )

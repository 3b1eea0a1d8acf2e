"""Suspicions about inputs that hold the right data in the wrong layout."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.findings import Edit
from torchsleuth.provenance.arithmetic import whole_number
from torchsleuth.provenance.graph import Shape
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.calls import given_to, is_function_call, plain_name, receiver
from torchsleuth_rules.support.clashes.sites import (
    RESHAPES,
    layer_use,
    operation_at,
    other_size,
    shape_into,
    shapes_into,
    written_sizes,
)
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import append_call, make_fix, replace
from torchsleuth_rules.support.imports import spell_all
from torchsleuth_rules.support.places import function_name, start_of
from torchsleuth_rules.support.suspicions import mended, suspected

_ENTRIES = ("from_numpy", "tensor", "as_tensor", "FloatTensor")


def mixed_samples(site: Site) -> Iterator[Suspicion]:
    """Suspects a flattening that raises nothing, but does not leave one row per sample."""
    name = last_name(site.node)
    if operation_at(site) not in ("flatten", *RESHAPES) or name not in ("flatten", *RESHAPES):
        return
    before, after = shape_into(site.reach.node), site.shape or ()
    if len(before) < 2 or not after or after[0] == before[0]:
        return
    width = _count(before[1:])
    if name == "flatten" and len(given_to(site.span)) == is_function_call(site.span):
        edits = set_argument(site.span, "start_dim", "1")
    elif [whole_number(size.node, {}) == -1 for size in written_sizes(site)] == [True, False]:
        tensor = plain_name(receiver(site.span))
        edits = replace(site.span, f"{tensor}.flatten(1)") if tensor else ()
    else:
        return
    fix = make_fix("Flatten each sample", edits, assumption="the first dimension is the batch")
    if width is not None and other_size(site, after[-1]) == width:
        yield from mended("does not keep each sample in one row", fix)
    elif other_size(site, after[0]) == before[0] is not None and after[-1] != before[-1]:
        # The next layer was built for this width too, so no single edit fixes it.
        yield Suspicion(f"turns {before[0]} samples of {width} values into {after[0]} rows")


def missing_flatten(site: Site) -> Iterator[Suspicion]:
    """Offers a `Flatten` before a `Linear` in a `Sequential`, where there is no input to edit."""
    use = layer_use(site, "Linear")
    shape = shape_into(use) if use is site.cut.graph.crash else ()
    is_listed = isinstance(site.parent, ast.Call | ast.List)
    if is_listed and len(shape) > 2 and other_size(site, shape[-1]) == (_count(shape[1:]) or -1):
        flatten = spell_all(site.span, "{torch.nn.Flatten}(), ")
        edits = (*flatten.imports, Edit(start_of(site.span.location), flatten.text))
        fix = make_fix("Put a `Flatten` before it", edits, assumption="each sample makes one row")
        yield from mended("its input is not flattened", fix)


def joined_samples(site: Site) -> Iterator[Suspicion]:
    """Suspects a `cat` with no `dim`, if joining the features would give the right width."""
    if operation_at(site) != "cat" or len(given_to(site.span)) != 1:
        return
    widths = [shape[-1] or 0 for shape in shapes_into(site.reach.node) if shape]
    if widths and other_size(site, widths[0]) == sum(widths):
        edits = set_argument(site.span, "dim", "-1")
        fix = make_fix("Join along the features", edits, assumption="the parts are of one batch")
        yield from mended("joins along the batch", fix)


def open_one_hot(site: Site) -> Iterator[Suspicion]:
    is_call = isinstance(site.node, ast.Call) and last_name(site.node) == "one_hot"
    is_open = is_call and not argument(site.span, "num_classes", 1)
    sizes = site.violation.sizes
    if is_open and sizes and (site.shape or (None,))[-1] in (None, min(sizes)):
        yield Suspicion("without `num_classes`, only as wide as this batch's largest id")


def sample_layout(site: Site) -> Iterator[Suspicion]:
    """Suspects a dataset that returns images with their channels last, or with no channel axis."""
    is_entry = isinstance(site.node, ast.Call) and last_name(site.node) in _ENTRIES
    if not is_entry or function_name(site.span) != "__getitem__":
        return
    crash, sizes = site.cut.graph.crash, site.violation.sizes
    told = tuple(map(int, re.findall(r"\d+", site.violation.details.get("shape", ""))))
    batch = told or shape_into(crash)
    is_same = site.shape is None or None in site.shape or site.shape in (batch[1:], batch[2:])
    if sizes is None or not is_same or crash.operation not in ("conv2d", ""):
        return
    if len(batch) == 4 and (batch[1], batch[-1]) == sizes:
        call, note = "permute(2, 0, 1)", "its channels come last"
    elif sizes[1] == 1 and batch[-3:-2] == sizes[:1] and len(shape_into(crash)) == 3:
        call, note = "unsqueeze(0)", "has no dimension for its one channel"
    else:
        return
    edits = append_call(site.span, call)
    yield from suspected(
        note, 1, make_fix(f"Apply `{call}` to each sample", edits, assumption=note)
    )


def _count(shape: Shape) -> int | None:
    return None if None in shape else math.prod(size or 0 for size in shape)

"""Suspicions about the batch dimension: a size that is fixed, squeezed away or in second place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.findings import Fix
from torchsleuth.provenance.arithmetic import whole_number
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import add_argument, argument, set_argument
from torchsleuth_rules.support.calls import given_to, is_function_call, plain_name, receiver
from torchsleuth_rules.support.clashes.sites import (
    RESHAPES,
    is_measured,
    layer_use,
    shape_into,
    shapes_into,
    written_sizes,
)
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import append_call, make_fix, replace
from torchsleuth_rules.support.suspicions import mended, suspected
from torchsleuth_rules.support.wording import code

_DROP_LAST_POSITION = 8
_RECURRENT = ("RNN", "GRU", "LSTM", "MultiheadAttention")
_BLOCKS = ("TransformerEncoderLayer", "TransformerDecoderLayer", "Transformer")


def dropping_last(loader: Span | None) -> Fix | None:
    return make_fix(
        "Drop the short last batch",
        set_argument(loader, "drop_last", "True", _DROP_LAST_POSITION),
        assumption="leaving those samples out of each pass is acceptable",
    )


def without_last_batch(site: Site) -> Fix | None:
    batch = site.cut.graph.last_batch
    return dropping_last(site.cut.span_at(batch.loader)) if batch else None


def fixed_batch(site: Site) -> Iterator[Suspicion]:
    """Suspects a size that is fixed at the full batch's, when the short last batch fails."""
    batch = site.cut.graph.last_batch
    if batch is None or batch.full is None or not isinstance(site.node, ast.Call):
        return
    sizes = written_sizes(site)
    # A recurrent state, like any sequence that comes time first, has its batch in second place.
    fixed = (
        size
        for size in sizes[: 1 + (len(sizes) > 2)]
        if whole_number(size.node, site.sizes) == batch.full
    )
    size = next((size for size in fixed if not is_measured(site, size)), None)
    if size is None or not _is_about_batch(site, batch.full, batch.size):
        return
    measure = _batch_measure(site, sizes, batch.full, batch.size)
    fix = make_fix(
        f"Take the batch size from the data: {code(measure)}",
        replace(size, measure) if measure else (),
        assumption="this size is meant to be the batch's",
    )
    note = f"always {batch.full}, but the last batch holds {batch.size or 'fewer'}"
    fixes = filter(None, (fix, without_last_batch(site)))
    yield from (Suspicion(note, fix, size.location) for fix in fixes)


def _is_about_batch(site: Site, full: int, short: int | None) -> bool:
    """Whether the clashing sizes are in the same ratio as the short and the full batch."""
    if site.violation.sizes is None or site.cut.graph.crash.operation in RESHAPES:
        return short is not None or site.reach.role == "raises"
    low, high = sorted(site.violation.sizes)
    return low * full == high * short if short else high == full


def _batch_measure(site: Site, sizes: list[Span], full: int, short: int | None) -> str:
    if last_name(site.node) in RESHAPES:
        name = plain_name(receiver(site.span))
        is_open = any(whole_number(size.node, {}) == -1 for size in sizes)
        return "-1" if not is_open else f"{name}.size(0)" if name else ""
    # Measure a loop variable or a parameter: it is the batch itself, not a tensor made to size.
    around = site.index.ancestors(site.node)
    heads = (n.target if isinstance(n, ast.For) else getattr(n, "args", None) for n in around)
    parts = (part for head in heads if isinstance(head, ast.AST) for part in ast.walk(head))
    for name in (part.arg if isinstance(part, ast.arg) else last_name(part) for part in parts):
        shape = site.sizes.get(f"{name}.shape")
        if isinstance(shape, tuple) and shape[:1] in ((full,), (short,)):
            return f"{name}.size(0)"
    return ""


def bare_squeeze(site: Site) -> Iterator[Suspicion]:
    """Suspects a `squeeze()` without a dimension, which also removes a batch of one."""
    is_squeeze = isinstance(site.node, ast.Call) and last_name(site.node) == "squeeze"
    if not is_squeeze or len(given_to(site.span)) != is_function_call(site.span):
        return
    before = shape_into(site.reach.node) if site.reach.is_node else ()
    batch, sizes = site.cut.graph.last_batch, site.violation.sizes
    may_be_one = batch is not None and batch.size is None and (sizes is None or 1 in sizes)
    if not (before[:1] == (1,) or (batch is not None and batch.size == 1) or may_be_one):
        return
    axes = [axis for axis, size in enumerate(before) if axis and size == 1]
    dims = str(axes[0] if len(axes) == 1 else tuple(axes))
    fix = make_fix(
        f"Squeeze only dimension {dims}",
        add_argument(site.span, dims) if axes else (),
        assumption="the first dimension is the batch",
    )
    yield from suspected("also removes a batch of one", 1, fix)
    yield from mended("also removes a batch of one", without_last_batch(site))


def batch_second(site: Site) -> Iterator[Suspicion]:
    """Suspects a sequence layer without `batch_first`, which takes dimension 1 as the batch."""
    is_block = isinstance(site.node, ast.Call) and last_name(site.node) in _BLOCKS
    use = layer_use(site, *_RECURRENT) or (site.cut.graph.crash if is_block else None)
    if use is None or "Cell" in last_name(site.node) or argument(site.span, "batch_first"):
        return
    if any(map(_puts_time_first, (reach.span for reach in site.cut.reached.values()))):
        return
    shapes, sizes = shapes_into(use), set(site.violation.sizes or ())
    if any(len(data) == 3 and (set(data[:2]) == sizes or data[:2] in shapes) for data in shapes):
        fix = make_fix(
            "Pass `batch_first=True`",
            set_argument(site.span, "batch_first", "True"),
            assumption="the batch is the input's first dimension",
        )
        yield from suspected("reads the batch from dimension 1", 1, fix)


def _puts_time_first(span: Span) -> bool:
    is_padding = isinstance(span.node, ast.Call) and last_name(span.node) == "pad_sequence"
    return is_padding and argument(span, "batch_first", 1) is None


def unbatched_call(site: Site) -> Iterator[Suspicion]:
    """Suspects a single sample passed to code that has already worked on batches."""
    crash, twin = site.cut.graph.crash, site.cut.graph.twin
    if twin is None or not isinstance(site.parent, ast.Call) or site.parent.args[:1] != [site.node]:
        return
    own = (
        place for place in (crash.place, *crash.callers) if place not in (twin.place, *twin.callers)
    )
    call = site.cut.span_at(next(own, crash.place))
    if call and call.node is site.parent and shape_into(twin)[1:] == shape_into(crash) != ():
        fix = make_fix(
            "Add a batch dimension",
            append_call(site.span, "unsqueeze(0)"),
            assumption="this call passes a single sample",
        )
        yield from suspected("an earlier call had one more dimension", 1, fix)

"""Inputs that do not fit an attention layer: its keys, its values and its padding mask."""

from __future__ import annotations

import ast

from torchsleuth_rules.support.arguments import add_argument, argument
from torchsleuth_rules.support.clashes.batches import putting_batch_first
from torchsleuth_rules.support.clashes.clash import ANY_DIMS, Clash, same_dims
from torchsleuth_rules.support.clashes.reading import Reading
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.places import ancestors, child


def other_memory_width(clash: Clash) -> Reading | None:
    """`embed_dim` is the width of the queries, so keys of another width need `kdim` and `vdim`."""
    if clash.layer is None or clash.variant != "features" or "query" in clash.named:
        return None
    widths = {"kdim": clash.side("key").size(-1), "vdim": clash.side("value").size(-1)}
    call = clash.layer.span
    is_plain = not any(argument(call, name) for name in widths)
    are_known = all(isinstance(width, int) for width in widths.values())
    options = ", ".join(f"{name}={width}" for name, width in widths.items())
    fix = make_fix(
        f"Pass `{options}`",
        add_argument(call, options) if is_plain and are_known else (),
        assumption="the keys and values are meant to have their own width",
    )
    given = clash.side(*clash.named).described
    message = f"{clash.subject} takes {clash.expected} features, but {given} has {clash.found}"
    return Reading(message, clash.layer.location, fixes=[fix])


def misfit_padding_mask(clash: Clash) -> Reading:
    mask = clash.side("src_key_padding_mask", "key_padding_mask")
    data = clash.side("src", "key", "input")
    layer = clash.operation.layer if clash.operation else None
    block = layer.arguments.get("d_model") if layer else None
    built = (
        next((c for c in ancestors(block.span) if isinstance(c, ast.Call)), None) if block else None
    )
    call = (
        child(block.span, built) if block and built else clash.layer.span if clash.layer else None
    )
    is_turned = same_dims(mask.dims, data.dims[:2]) or ANY_DIMS in (mask.dims, data.dims)
    is_turned = is_turned and call is not None and argument(call, "batch_first") is None
    return Reading(
        f"{clash.subject} reads {data.described} as (length, batch, features), "
        f"which does not fit {mask.described}"
        if is_turned
        else f"the padding mask {mask.described} does not fit {data.described}",
        call.location if call and is_turned else clash.location,
        fixes=[putting_batch_first(call) if is_turned else None],
    )

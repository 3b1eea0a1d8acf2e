"""Suspicions about layers that give images of a slightly different size than was meant."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.provenance.arithmetic import whole_number
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.clashes.sites import layer_use, other_size
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.suspicions import mended


def missing_padding(site: Site) -> Iterator[Suspicion]:
    use = layer_use(site, "Conv")
    if use is None:
        return
    sizes = (use.form.shape or ())[2:]
    lacks = {wanted - size for size in sizes if size and (wanted := other_size(site, size))}
    kernel, stride = _given(site, "kernel_size", 2), _given(site, "stride", 3)
    if last_name(site.node).startswith("ConvTranspose"):
        # A strided convolution maps two sizes to one, and its transpose gives the smaller.
        is_odd = (kernel or 0) % 2 and not argument(site.span, "output_padding", 5)
        if 1 in lacks and stride == 2 and is_odd:
            fix = make_fix(
                "Pass `output_padding=1`",
                set_argument(site.span, "output_padding", "1"),
                assumption="the layer is meant to undo a strided convolution",
            )
            yield from mended("comes out one short", fix)
    elif lacks and kernel and kernel % 2 and kernel > 1 and not argument(site.span, "padding", 4):
        fix = make_fix(
            f"Pad by {kernel // 2}, which keeps the size",
            set_argument(site.span, "padding", str(kernel // 2)) if min(lacks) > 0 else (),
            assumption="the convolution is not meant to lose the borders of its input",
        )
        yield from mended("shrinks its input", fix)


def _given(site: Site, name: str, position: int) -> int | None:
    given = argument(site.span, name, position)
    return whole_number(given.node, site.sizes) if given else None

"""Layers whose width must split evenly into heads or groups."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.facts import Conflict, Facts

VARIANT = "divisible"

_ATTENTION = ("TransformerEncoderLayer", "TransformerDecoderLayer", "Transformer")
_CONVOLUTIONS = [f"Conv{kind}{rank}d" for kind in ("", "Transpose") for rank in (1, 2, 3)]
# For each layer: the argument that is the divisor, then the arguments that it must divide.
_ARGUMENTS = {
    "MultiheadAttention": ("num_heads", "embed_dim"),
    "GroupNorm": ("num_groups", "num_channels"),
    **dict.fromkeys(_ATTENTION, ("nhead", "d_model")),
    **dict.fromkeys(_CONVOLUTIONS, ("groups", "in_channels", "out_channels")),
}
_CONSTRUCTORS = {f"torch.nn.{layer}.__init__": names for layer, names in _ARGUMENTS.items()}


def uneven_splits(facts: Facts, kind: str) -> Iterator[Conflict]:
    for constructor in facts.operations(*_CONSTRUCTORS):
        by, *names = _CONSTRUCTORS[constructor.name]
        parts = constructor.number(by)
        for name in names:
            size = constructor.number(name)
            if parts and parts.integer and size and (size.integer or 0) % parts.integer:
                yield Conflict(kind, constructor, "", (name, by), size, parts, variant=VARIANT)
                break

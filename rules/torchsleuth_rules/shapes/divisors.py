"""Layers whose width must split evenly into heads or groups."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.facts import Conflict, Facts
from torchsleuth_rules.support.blame import related_source
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.reading import Reading
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import set_literal, written_at

VARIANT = "divisible"

_ATTENTION = ("TransformerEncoderLayer", "TransformerDecoderLayer", "Transformer")
_CONVOLUTIONS = [f"Conv{kind}{rank}d" for kind in ("", "Transpose") for rank in (1, 2, 3)]
# By layer: the argument that divides, and those that it must divide.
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


def uneven_split(clash: Clash) -> Reading | None:
    conflict, size, parts = clash.conflict, clash.found, clash.expected
    if conflict is None or not isinstance(size, int) or not isinstance(parts, int):
        return None
    name, by = conflict.operands
    written = written_at(conflict.found)
    # A number in the call itself must match the layers around it, which a shared setting does.
    setting = written if written and not written.location.touches(clash.location) else None
    rounded = size + -size % parts
    fix = make_fix(
        f"Make it {rounded}",
        set_literal(setting.span, rounded) if setting and by != "groups" else (),
        assumption="the data does not fix this width; checkpoints of the old one will not fit",
    )
    return Reading(
        f"{clash.subject} cannot split `{name}` = {size} evenly, as `{by}` is {parts}",
        setting.location if setting else clash.location,
        f"not a multiple of {parts}",
        [related_source(conflict.expected, f"`{by}` comes from here")],
        [fix],
    )

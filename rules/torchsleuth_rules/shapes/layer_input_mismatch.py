from __future__ import annotations

import ast
import re

from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings.phrases import counted
from torchsleuth_rules.shapes.feeding import channels_misplaced, unusual_input, wrong_rank
from torchsleuth_rules.shapes.states import wrong_state
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.clashes.batches import putting_batch_first
from torchsleuth_rules.support.clashes.clash import ANY_DIMS, Clash, Side, Size, count_of, same_dims
from torchsleuth_rules.support.clashes.history import made_at, odd_data, shaped_by, sized_by
from torchsleuth_rules.support.clashes.layers import (
    layer_taking,
    related_constructor,
    resized_input,
)
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.places import ancestors, child

CONVOLUTIONS = (
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
)


_VARIANTS = (
    ("hidden", r"hidden|hx"),
    ("mask", r"key_padd\w+mask"),
    ("small", r"Kernel size|too small"),
    ("rank", r"\d-?D\b|dimensional input|must have \d dimensions"),
)
# Words of a message, and part of the name of the only operations that use them.
_RAISERS = (
    (r"running_?mean|normalized_?shape|input \(got", "norm"),
    (r"channels, but|Kernel size|input to conv", "conv"),
    (r"Output size is too small", "pool"),
)
_RAISES = "channels, but got"
_STEM = "stem = nn.Conv2d(3, 8, 3)"
_STATE = "rnn = nn.GRU(6, 5, num_layers=2, batch_first=True)"
_STEPS = (ON_LOADER, _STATE, "for x, y in loader:")
_RUN = "    out, _ = rnn(x.unsqueeze(1), state)"


class LayerInputMismatch(ClashRule):
    """A layer receives an input of a shape that it was not built for.

    Convolutions and normalisation layers fix their number of channels, and recurrent and
    attention layers their width, when they are constructed. Images in height, width, channel
    order, a missing batch dimension and too much downsampling also end here.
    """

    name = "layer-input-mismatch"
    advice = (
        "Compare the layer's constructor with the output of whatever comes before it.",
        "Convolutions take (batch, channels, height, width); `permute` an input whose channels "
        "are last.",
    )
    signatures = (
        Signature(
            r"(?:weight of size \[(?P<weight_shape>[\d, ]*)\], )?"
            r"expected input ?\[(?P<shape>[\d, ]*)\] to have (?P<expected>\d+) channels, "
            r"but got (?P<got>\d+) channels",
            operations=CONVOLUTIONS,
        ),
        Signature(
            r"Expected (?P<expected_rank>\d)-dimensional input for \d-dimensional weight",
            operations=CONVOLUTIONS,
        ),
        Signature(
            r"Expected \dD \(unbatched\) or \dD \(batched\) input to conv", operations=CONVOLUTIONS
        ),
        Signature("Kernel size can.?t be greater than actual input size|Output size is too small"),
        Signature(
            r"running_?mean should contain (?P<got>\d+) elements not (?P<expected>\d+)",
            operations=("batch_norm",),
        ),
        Signature(
            r"expected \dD(?: or \dD)? input \(got (?P<rank>\d)D input\)",
            operations=("batch_norm", "instance_norm"),
        ),
        Signature(
            r"Given normalized_?shape=\[(?P<expected_shape>[\d, ]*)\], expected input with "
            r"shape",
            operations=("layer_norm",),
        ),
        Signature(
            "Expected weight to be a vector of size equal to the number of channels|number "
            "of channels in input to be divisible by num_?groups",
            operations=("group_norm",),
        ),
        Signature(
            r"input\.size\(-1\) must be equal to input_?size(?:\. Expected "
            r"(?P<expected>\d+), got (?P<got>\d+))?"
        ),
        Signature(
            r"input has inconsistent input_?size: got (?P<got>\d+),? expected "
            r"(?P<expected>\d+)"
        ),
        Signature(
            r"Expected hidden(?:\[\d\])? size [(\[]|hidden\d? has inconsistent "
            r"hidden_?size|doesn.?t match hidden\d? batch size"
        ),
        Signature(r"input must have (?P<expected_rank>\d) dimensions, got (?P<rank>\d)"),
        Signature(r"Expected input to be \d-?D or \d-?D|For (?:un)?batched \d-D input, hx"),
        Signature(r"was expecting embedding dimension of (?P<expected>\d+), but got (?P<got>\d+)"),
        Signature(r"Expected key_?padded_?mask\.shape|expecting key_?padding_?mask shape of"),
        Signature(r"The shape of the \dD attn_?mask is"),
        Signature(r"non-empty \dD or \dD (?:\(batch mode\) )?tensor expected for input"),
    )
    operations = ("conv", "norm", "pool", "rnn", "gru", "lstm", "attention", "transformer")
    examples = (
        Example(
            bad=program(_STEM, "y = stem(torch.rand(2, 1, 9, 9))"),
            fixed=program(_STEM, "y = stem(torch.rand(2, 3, 9, 9))"),
            raises=_RAISES,
            near_misses=(
                program(_STEM, "y = stem(torch.rand(3, 9, 9))"),
                program("y = nn.Conv2d(4, 8, 3, groups=2)(torch.rand(2, 4, 9, 9))"),
            ),
        ),
        Example(
            bad=program(_STEM, "images = torch.rand(2, 9, 9, 3)", "y = stem(images)"),
            fixed=program(_STEM, "images = torch.rand(2, 3, 9, 9)", "y = stem(images)"),
            raises=_RAISES,
        ),
        Example(
            bad=program(_STEM, "y = nn.BatchNorm2d(16)(stem(torch.rand(2, 3, 9, 9)))"),
            fixed=program(_STEM, "y = nn.BatchNorm2d(8)(stem(torch.rand(2, 3, 9, 9)))"),
            raises="running_mean should contain",
        ),
        Example(
            bad=program(*_STEPS, "    state = torch.zeros(2, 4, 5)", _RUN),
            fixed=program(*_STEPS, "    state = torch.zeros(2, len(x), 5)", _RUN),
            raises="Expected hidden size",
        ),
    )

    def fits(self, clash: Clash) -> bool:
        if any(
            re.search(words, clash.message) and part not in clash.name for words, part in _RAISERS
        ):
            return False
        expected = clash.number("expected")
        weight = clash.side("weight", "running_mean")
        if expected is None or count_of(weight.dims) is None or "attention" in clash.name:
            return True
        told = clash.dims("weight_shape")
        return weight.dims == told if told else expected in weight.dims

    def read(self, clash: Clash) -> Reading | None:
        data, told = clash.input, clash.dims("shape")
        if told is not None and count_of(data.dims) is None:
            data.dims = told
        variant = clash.variant or next(
            (v for v, words in _VARIANTS if re.search(words, clash.message)), ""
        )
        if variant == "hidden" or "hx" in clash.named:
            return wrong_state(clash)
        if variant == "rank":
            return wrong_rank(clash)
        if variant == "mask":
            return _without_batch_first(clash)
        if variant == "small":
            message = f"{data.described} is smaller than the kernel of {clash.subject}"
            place = (odd_data(clash, None) or clash.layer or clash).location
            return (
                Reading(message, place, related=[made_at(shaped_by(data))]) if clash.sides else None
            )
        return _wrong_width(clash, data)


def _wrong_width(clash: Clash, data: Side) -> Reading | None:
    found, expected = _widths(clash, data)
    if found is None or expected is None:
        return None
    kinds = (("Conv", "in_channels"), ("Norm", "num_features"), ("nn.", "input_size"))
    guesses = (
        layer_taking(clash.facts, kind, **{name: clash.number("expected")}) for kind, name in kinds
    )
    layer = clash.layer or next(filter(None, guesses), None)
    unit = (
        "channel"
        if re.search("Conv|BatchNorm|GroupNorm|Instance", layer.kind if layer else "Conv")
        else "feature"
    )
    subject = layer.name if layer else "the layer"
    message = f"{subject} takes {counted(expected, unit)}, but {data.described} has {found}"
    reading = channels_misplaced(clash, message, expected, layer, is_channels=unit == "channel")
    reading = reading or unusual_input(clash, message, found)
    if reading is not None or layer is None:
        return reading or Reading(message, clash.location)
    maker = sized_by(data, found)
    place, fixes = resized_input(clash, layer, found, expected, maker)
    related = [made_at(maker), related_constructor(layer)]
    return Reading(message, place, f"{counted(found, unit)} arrive", related, fixes)


def _widths(clash: Clash, data: Side) -> tuple[Size | None, Size | None]:
    if clash.conflict is not None:
        return clash.found, clash.expected
    normalized = clash.dims("expected_shape")
    if normalized:
        return data.size(-1), normalized[-1]
    if clash.name == "group_norm":
        return data.size(1), clash.side("weight").size(0)
    return clash.number("got"), clash.number("expected")


def _without_batch_first(clash: Clash) -> Reading:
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

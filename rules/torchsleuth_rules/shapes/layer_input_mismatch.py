from __future__ import annotations

import re
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.advice import When
from torchsleuth.engine.matching import names_failure
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Conflict, Facts
from torchsleuth_rules.shapes.divisors import VARIANT, uneven_splits
from torchsleuth_rules.shapes.images import unconverted_image
from torchsleuth_rules.shapes.layouts import sample_layout
from torchsleuth_rules.shapes.recurrent import carried_state, state_of_one_direction
from torchsleuth_rules.support.arguments import add_argument, argument
from torchsleuth_rules.support.blame import related_source
from torchsleuth_rules.support.clashes.batches import (
    bare_squeeze,
    batch_second,
    fixed_batch,
    unbatched_call,
)
from torchsleuth_rules.support.clashes.clash import Clash, Side, Size, count_of
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.clashes.sites import layer_use, other_size, shapes_into
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.suspicions import mended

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
# Pairs of an error pattern and part of the name of the only operations that raise it.
_RAISERS = (
    (r"running_?mean|normalized_?shape|input \(got", "norm"),
    (r"channels, but|Kernel size|input to conv", "conv"),
    (r"Output size is too small", "pool"),
)
_STATE_SHAPES = re.compile(r"hidden\S{0,3} size [(\[]([\d, ]+)[)\]], got [(\[]([\d, ]+)")
_ATTENTION = "multiheadattention"
_RAISES = "channels, but got"
_STEM = "stem = nn.Conv2d(3, 8, 3)"
_STATE = "rnn = nn.GRU(6, 5, num_layers=2, batch_first=True)"
_STEPS = (ON_LOADER, _STATE, "for x, y in loader:")
_RUN = "    out, _ = rnn(x.unsqueeze(1), state)"


class LayerInputMismatch(ClashRule):
    """A layer receives an input of a shape that it was not built for.

    Convolutions and normalisation layers fix their number of channels, and recurrent and
    attention layers their width, when they are constructed. Images in height, width, channel
    order, a missing batch dimension and too much downsampling also end here, as does a width that
    does not split evenly into a layer's heads or groups.
    """

    name = "layer-input-mismatch"
    concerns = "size"
    advice = (
        "Compare the layer's constructor with the output of whatever comes before it.",
        When(
            r"conv|channel|groups=|weight of size",
            "Convolutions take (batch, channels, height, width); `permute` an input whose channels "
            "are last.",
        ),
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
        Signature(r"to match num_?features \((?P<expected>\d+)\), but got: (?P<got>\d+)"),
        Signature(r"Found parameter numbers = (?P<expected>\d+) and channel size = (?P<got>\d+)"),
        Signature(
            r"(?:embed_?dim|(?:num|in|out)_?channels)(?: \(\d+\))? must be (?P<divisible>divisible)"
        ),
        Signature(
            r"(?P<verbatim>Got \dD input, but \w+ mode needs \dD input"
            "|same number of spatial dimensions"
            r"|max_?pool1d\S{0,2} (?:Expected 2D or 3D|Invalid computed output size)"
            "|Padding size should be less than the corresponding input)"
        ),
        Signature(
            "(?P<verbatim>query should be unbatched 2D or batched 3D"
            "|key shape .{0,80} does not match value shape"
            "|the (?:feature|batch) number of src and tgt must be equal"
            r"|len\(lengths\) to be equal to batch_?size)"
        ),
    )
    explains = ("matmul-shape-mismatch",)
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

    def conflicts(self, facts: Facts) -> list[Conflict]:
        return [*super().conflicts(facts), *uneven_splits(facts, self.name)]

    def diagnose(self, failure: Failure) -> Finding | None:
        if names_failure(self, failure.incident.message):
            return super().diagnose(failure)
        # Attention does not check the width of its keys and values, so its inner product raises.
        is_inside = any(frame.function.startswith("_in_proj") for frame in failure.incident.frames)
        return super().diagnose(failure) if is_inside and failure.suspects else None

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

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        return _state_sizes(failure.incident.message) or super().disagreement(failure)

    def related(self, clash: Clash) -> list[Related | None]:
        if clash.conflict is None or clash.variant != VARIANT:
            return super().related(clash)
        sizes = zip((clash.conflict.found, clash.conflict.expected), clash.named, strict=False)
        return [related_source(size, f"`{name}` comes from here") for size, name in sizes]

    def describe(self, clash: Clash) -> str | None:
        data, told = clash.input, clash.dims("shape")
        if told is not None and count_of(data.dims) is None:
            data.dims = told
        by_words = (name for name, words in _VARIANTS if re.search(words, clash.message))
        variant = clash.variant or next(by_words, "")
        if variant == VARIANT and len(clash.named) == 2:
            name, by = clash.named
            size, parts = clash.found, clash.expected
            return f"{clash.subject} cannot split `{name}` = {size} evenly, as `{by}` is {parts}"
        if VARIANT in clash.details or (variant and not clash.sides):
            return None
        if variant == "hidden" or "hx" in clash.named:
            return _wrong_state(clash)
        if variant == "rank":
            return _wrong_rank(clash)
        if variant == "mask":
            mask = clash.side("src_key_padding_mask", "key_padding_mask")
            data = clash.side("src", "key", "input")
            return f"the padding mask {mask.described} does not fit {data.described}"
        if variant == "small":
            return f"{data.described} is smaller than the kernel of {clash.subject}"
        return _wrong_width(clash)

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from unconverted_image(site)
        yield from carried_state(site)
        yield from unbatched_call(site)
        yield from fixed_batch(site)
        yield from bare_squeeze(site)
        yield from batch_second(site)
        yield from sample_layout(site)
        yield from state_of_one_direction(site)
        yield from _other_memory_width(site)


def _wrong_state(clash: Clash) -> str:
    state = clash.side("hx", "hx[0]", *list(clash.sides)[1:2])
    found, expected = _state_sizes(clash.message) or (clash.found, clash.expected)
    sizes = f": {found} against {expected}" if found and expected else ""
    return f"the state {state.described} does not fit {clash.input.described}{sizes}"


def _state_sizes(message: str) -> tuple[int, int] | None:
    told = _STATE_SHAPES.search(message)
    wanted, given = (re.findall(r"\d+", told[at]) if told else [] for at in (1, 2))
    return next(((int(a), int(b)) for a, b in zip(given, wanted, strict=False) if a != b), None)


def _wrong_rank(clash: Clash) -> str | None:
    data = clash.input
    rank = data.rank if data.rank is not None else clash.number("rank")
    spatial = re.search(r"(\d)d$", clash.layer.kind if clash.layer else clash.name)
    wanted = int(spatial[1]) + 2 if spatial else clash.expected or clash.number("expected_rank")
    if rank is None:
        return None
    return f"{clash.subject} takes {wanted or 3} dimensions, but {data.described} has {rank}"


def _wrong_width(clash: Clash) -> str | None:
    data = clash.side(*clash.named) if clash.named and clash.name == _ATTENTION else clash.input
    found, expected = _widths(clash, data)
    if found is None or expected is None:
        return None
    kind = clash.layer.kind if clash.layer else clash.message
    is_channels = re.search("Conv|BatchNorm|GroupNorm|Instance|channel|running", kind)
    takes = counted(expected, "channel" if is_channels else "feature")
    subject = clash.layer.name if clash.layer else "the layer"
    return f"{subject} takes {takes}, but {data.described} has {found}"


def _widths(clash: Clash, data: Side) -> tuple[Size | None, Size | None]:
    if clash.conflict is not None:
        return clash.found, clash.expected
    normalized = clash.dims("expected_shape")
    if normalized:
        return data.size(-1), normalized[-1]
    if clash.name == "group_norm":
        return data.size(1), clash.side("weight").size(0)
    return clash.number("got"), clash.number("expected")


def _other_memory_width(site: Site) -> Iterator[Suspicion]:
    """Suspects attention without `kdim` and `vdim` whose keys differ in width from its queries."""
    use = layer_use(site, "MultiheadAttention")
    widths = [shape[-1] for shape in shapes_into(use)[:3] if shape] if use else []
    is_plain = not (argument(site.span, "kdim") or argument(site.span, "vdim"))
    if widths[1:] and is_plain and other_size(site, widths[0]) == widths[1] is not None:
        options = f"kdim={widths[1]}, vdim={widths[-1]}"
        fix = make_fix(
            f"Pass `{options}`",
            add_argument(site.span, options),
            assumption="the keys and values are meant to have their own width",
        )
        yield from mended("takes keys as wide as its queries", fix)

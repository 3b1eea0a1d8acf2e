from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings.phrases import counted
from torchsleuth.source.values import Number
from torchsleuth_rules.support.clashes.batches import bare_squeeze, unbatched_call
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule

_DIMENSIONS = ("dim", "axis", "dim0", "dim1", "start_dim", "end_dim")
_STEPS = (ON_LOADER, "head = nn.Linear(6, 3)", "for x, y in loader:")
_SCORES = "scores = nn.Linear(6, 3)(torch.randn(6))"
_RAISES = "Dimension out of range"


class DimensionOutOfRange(ClashRule):
    """An operation names a dimension that the tensor does not have.

    The tensor has fewer dimensions than the code assumes. A bare `squeeze()` that also removes
    a batch of one, and a reduction or an index that drops a dimension, are the usual causes.
    """

    name = "dimension-out-of-range"
    concerns = "size"
    advice = (
        "Give `squeeze` the dimension to remove, and pass `keepdim=True` to reductions whose "
        "dimension is needed later.",
    )
    signatures = (
        Signature(
            r"Dimension out of range(?: \(expected to be in range of \[(?P<low>-?\d+), "
            r"(?P<high>-?\d+)\], but got (?P<dim>-?\d+))?"
        ),
        Signature(r"dimension specified as (?P<dim>-?\d+) but tensor has no dimensions"),
        Signature(
            "number of dims don.?t match in permute|does not match the length of the "
            "desired ordering of dimensions",
            operations=("permute",),
        ),
        Signature(r"axis (?P<dim>-?\d+) is out of bounds for array of dimension (?P<rank>\d+)"),
        Signature(
            r"(?P<verbatim>Wrong shape: expected \S+ dims|received input of wrong dim"
            r"|packed tensor #\d+ .{0,40}has shape)",
            exception="EinopsError",
        ),
        Signature(r"(?P<scalar>len\(\) of|iteration over) a 0-d tensor"),
        Signature(
            r"(?P<verbatim>t\(\) expects a tensor with <= 2 dimensions|axes don.?t match array"
            "|repeat dims can not be smaller than number of dimensions)"
        ),
    )
    operations = ("",)
    examples = (
        Example(
            bad=program(*_STEPS, "    best = head(x.unsqueeze(1)).squeeze().argmax(dim=1)"),
            fixed=program(*_STEPS, "    best = head(x.unsqueeze(1)).squeeze(1).argmax(dim=1)"),
            raises=_RAISES,
            near_misses=(program(*_STEPS, "    best = head(x.unsqueeze(1)).squeeze().argmax(-1)"),),
        ),
        Example(
            bad=program(_SCORES, "shares = F.softmax(scores, dim=1)"),
            fixed=program(_SCORES, "shares = F.softmax(scores, dim=-1)"),
            raises=_RAISES,
            near_misses=(
                program(_SCORES, "column = scores.unsqueeze(1)", "one = scores.sum().sum(0)"),
            ),
        ),
    )

    def fits(self, clash: Clash) -> bool:
        dim, operation = clash.number("dim"), clash.operation
        if dim is None or operation is None:
            return True
        given = (operation.value(name) for name in _DIMENSIONS)
        return any(isinstance(value, Number) and value.integer == dim for value in given)

    def describe(self, clash: Clash) -> str | None:
        data, high = clash.input, clash.number("high")
        dim = clash.found if clash.variant != "rank" and clash.conflict else clash.number("dim")
        rank = data.rank if data.rank is not None else None if high is None else high + 1
        if clash.variant == "squeeze":
            return (
                f"on a batch of one, {data.text} lacks dimension {dim}, which {clash.subject} needs"
            )
        if rank is None or "scalar" in clash.details:
            return None
        has = counted(rank, "dimension")
        if dim is None:
            return f"{clash.subject} does not fit the {has} of {data.described}"
        return f"{clash.subject} needs dimension {dim}, but {data.described} has {has}"

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from unbatched_call(site)
        yield from bare_squeeze(site)

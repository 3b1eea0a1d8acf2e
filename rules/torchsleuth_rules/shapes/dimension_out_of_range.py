from __future__ import annotations

import ast

from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings import Fix
from torchsleuth.findings.phrases import counted
from torchsleuth.source.values import Number
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import calls_in, given_to
from torchsleuth_rules.support.clashes.batches import adding_batch, bare_squeeze
from torchsleuth_rules.support.clashes.clash import Clash, Size, Step
from torchsleuth_rules.support.clashes.from_source import of_operation
from torchsleuth_rules.support.clashes.history import (
    diverging_call,
    made_at,
    shaped_by,
    squeezed_by,
)
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.clashes.written import whole_number
from torchsleuth_rules.support.dataflow import follow
from torchsleuth_rules.support.edits import make_fix, replace
from torchsleuth_rules.support.places import child, statement_at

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
        Signature(r"(?P<verbatim>Wrong shape: expected \S+ dims)", exception="EinopsError"),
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

    def read(self, clash: Clash) -> Reading | None:
        data, high = clash.input, clash.number("high")
        dim = clash.found if clash.variant != "rank" and clash.conflict else clash.number("dim")
        rank = data.rank if data.rank is not None else None if high is None else high + 1
        if "scalar" in clash.details:
            return _without_dimensions(clash)
        squeeze = squeezed_by(data)
        if squeeze is not None:
            return bare_squeeze(clash, squeeze, f"and {clash.subject} then lacks a dimension")
        if rank is None:
            return None
        wanted = "another number" if dim is None else f"dimension {dim}"
        message = (
            f"{clash.subject} needs {wanted}, but {data.described} has {counted(rank, 'dimension')}"
        )
        if dim is None:
            message = (
                f"{clash.subject} does not fit the {counted(rank, 'dimension')} of {data.described}"
            )
        related, call = [made_at(shaped_by(data))], diverging_call(clash)
        if call is not None:
            fix = adding_batch(argument(call, "input", 0)) if dim == rank else None
            return Reading(
                message, call.location, "an earlier call had more dimensions", related, [fix]
            )
        return Reading(message, clash.location, related=related, fixes=[_last(clash, dim, rank)])


def _without_dimensions(clash: Clash) -> Reading | None:
    """`len` or a loop is given a single number."""
    statement = statement_at(clash.facts, clash.location)
    if statement is None or clash.facts is None:
        return None
    # Of a loop, only what it iterates over has run.
    read = ast.walk(getattr(statement.node, "iter", statement.node))
    made = {follow(child(statement, node))[-1] for node in read if isinstance(node, ast.expr)}
    calls = {call for span in made for call in calls_in(span, "squeeze")}
    for operation in clash.facts.operations("torch.squeeze"):
        if operation.span in calls and "dim" not in operation.operands:
            source = of_operation(operation, clash.facts)
            step = Step("squeeze", source.location, source.span, (), (), "", source.input.dims)
            return bare_squeeze(source, step, "and a single number has no length")
    return None


def _last(clash: Clash, dim: Size | None, rank: int) -> Fix | None:
    call = clash.layer.span if clash.layer else clash.span
    if not rank or clash.name in ("size", "flatten"):
        return None
    written = [span for span in given_to(call) if whole_number(span) is not None]
    return make_fix(
        "Use the last dimension",
        replace(written[0], "-1") if [whole_number(span) for span in written] == [dim] else (),
        assumption="the tensor has the intended shape",
    )

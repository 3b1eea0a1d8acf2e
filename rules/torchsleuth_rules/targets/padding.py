"""Every place that has to change together with the value that labels are padded with."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.breach import Breach
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Number, Span, Tensor
from torchsleuth_rules.support.dataflow import own_statements
from torchsleuth_rules.support.literals import literal_at, written_origins
from torchsleuth_rules.support.places import child, function_of, statement_of
from torchsleuth_rules.targets.labels import CLASS_LOSSES, label_name

_COMPARISONS = ("torch.eq", "torch.ne", "torch.gt", "torch.le")
_LOSS_CLASSES = ("torch.nn.CrossEntropyLoss", "torch.nn.NLLLoss")


def padding_sites(breach: Breach) -> list[Span]:
    """The literals that put the value into these labels, in the order of the text."""
    spans = (origin.span for origin in written_origins(breach.mark))
    return sorted(spans, key=lambda span: span.location)


def linked_sites(breach: Breach, facts: Facts) -> list[Span]:
    """Returns the padding literals, their copies, and the masks and losses that expect them."""
    sites, pad = padding_sites(breach), breach.mark
    assert pad is not None
    sites += [other for site in sites for other in _alternatives(site)]
    copies = [copy for site in sites for copy in _copies(site)]
    readers = [*_masks(pad, sites, facts), *_other_losses(pad, sites, facts)]
    return list(dict.fromkeys([*sites, *copies, *readers]))


def _alternatives(site: Span) -> Iterator[Span]:
    """Yields the same filler in other lists that the function assigns to the same target."""
    function, statement = function_of(site), statement_of(site)
    if function is None or statement is None or not isinstance(statement.node, ast.Assign):
        return
    target = ast.dump(statement.node.targets[0])
    for other in own_statements(function.node):
        if isinstance(other, ast.Assign) and ast.dump(other.targets[0]) == target:
            lists = (node for node in ast.walk(other.value) if isinstance(node, ast.List))
            items = (child(site, item) for node in lists for item in node.elts)
            yield from (item for item in items if literal_at(item) == literal_at(site))


def _copies(site: Span) -> Iterator[Span]:
    """The same literal in the same statement of a function of the same name."""
    function, statement, syntax = function_of(site), statement_of(site), site.file
    if function is None or statement is None or not isinstance(syntax, Syntax):
        return
    position = list(ast.walk(statement.node)).index(site.node)
    name, shape = getattr(function.node, "name", ""), ast.dump(statement.node)
    for twin in syntax.statements():
        if isinstance(twin, ast.FunctionDef) and twin.name == name:
            for other in syntax.statements(twin):
                if ast.dump(other) == shape:
                    yield syntax.span(list(ast.walk(other))[position])


def _masks(pad: Number, sites: list[Span], facts: Facts) -> Iterator[Span]:
    for operation in facts.operations(*_COMPARISONS):
        values = [operand.value for operand in operation.operands.values()]
        if any(isinstance(value, Tensor) and _is_padded_at(value, sites) for value in values):
            for value in values:
                if isinstance(value, Number) and value.same(pad):
                    yield from (origin.span for origin in written_origins(value))


def _other_losses(pad: Number, sites: list[Span], facts: Facts) -> Iterator[Span]:
    """Yields each `ignore_index` equal to `pad`, except where the labels are padded elsewhere."""
    uses = facts.operations(*CLASS_LOSSES)
    taken = {
        origin.span
        for use in uses
        if _has_own_padding(use, pad, sites)
        for origin in written_origins(use.value("ignore_index"))
    }
    for use in uses:
        ignored = use.number("ignore_index")
        if ignored and ignored.same(pad):
            yield from (o.span for o in written_origins(ignored) if o.span not in taken)
    # Search the text too: a loss that is passed to a framework's metric is never seen to run.
    for reference in facts.references(_LOSS_CLASSES):
        for keyword in reference.call.keywords if reference.call else ():
            span = Span(reference.span.file, keyword.value)
            is_same = keyword.arg == "ignore_index" and literal_at(span) == pad.constant
            if is_same and span not in taken:
                yield span


def _has_own_padding(loss: Operation, pad: Number, sites: list[Span]) -> bool:
    target = loss.tensor(label_name(loss))
    if target is None or _is_padded_at(target, sites):
        return False
    return any(mark.same(pad) for mark in target.values.marks)


def _is_padded_at(tensor: Tensor, sites: list[Span]) -> bool:
    return any(origin.span in sites for mark in tensor.values.marks for origin in mark.origins)

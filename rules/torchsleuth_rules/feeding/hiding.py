"""The code that may hide labels from the loss: a mask, a cut, a marker or `ignore_index`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchsleuth.findings import Fix
from torchsleuth.source.values import Span
from torchsleuth_rules.feeding.labels import Labels, has_one_label
from torchsleuth_rules.feeding.tracing import Sources, parts
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child, in_same_function, parent, statement_of
from torchsleuth_rules.support.wording import code

_LIMITS = ("max_length", "max_seq_length", "max_len")
_TEMPLATES = ("response_template", "response_part")
_OPPOSITES: dict[type[ast.cmpop], str] = {ast.Eq: "!=", ast.NotEq: "=="}


class Cause(NamedTuple):
    span: Span
    text: str
    fix: Fix | None = None
    is_plain: bool = False


def causes(labels: Labels, sources: Sources, making: list[Span]) -> Iterator[Cause]:
    """Yields the possible causes of the hidden labels, the likeliest first."""
    masking = masking_statements(labels, sources, making)
    if not labels.is_sequence and 0 <= labels.ignored < labels.classes:
        for keyword in sources.index.members("ignore_index"):
            if isinstance(keyword.node, ast.keyword):
                yield _real_class(keyword, labels.ignored)
    is_total = labels.empty == labels.batches or has_one_label(labels)
    may_be_inverted = is_total and not labels.masked
    inversions = list(_inversions(labels, sources, masking)) if may_be_inverted else []
    yield from (inversion for inversion in inversions if inversion.is_plain)
    # A batch with padding was not truncated, and a marker that is ever found is not misspelt.
    cuts = [] if labels.short or labels.masked else list(_truncations(sources, making))
    cuts.sort(key=lambda cut: not any(in_same_function(cut.span, other) for other in masking))
    cuts.sort(key=lambda cut: not _comes_after(cut.span, masking, sources))
    markers = list(_markers(sources, masking)) if is_total else []
    if labels.empty and not has_one_label(labels):
        yield from (*cuts, *markers) if labels.full or not is_total else (*markers, *cuts)
    yield from inversions
    for span in _masks(sources, making) if labels.masked else ():
        yield Cause(span, f"{code(span)} is false wherever there is a label", _inverting(span))
    for statement in masking:
        yield Cause(statement, f"{code(statement)} hides them")


def _comes_after(cut: Span, masking: list[Span], sources: Sources) -> bool:
    """Whether the cut applies to labels that are already masked, rather than to their source."""
    return any(statement_of(span) in masking for span in sources.behind([cut])[:40])


def _real_class(keyword: Span, ignored: int) -> Cause:
    call = child(keyword, parent(keyword) or keyword.node)
    return Cause(
        keyword,
        f"{code(keyword)} makes the loss skip class {ignored}, which is a real one",
        edits.make_fix(
            "Ignore no class",
            arguments.remove_argument(call, "ignore_index"),
            assumption=f"{ignored} is a class to be learnt, and not padding",
        ),
    )


def masking_statements(labels: Labels, sources: Sources, making: list[Span]) -> list[Span]:
    """The statements that put the ignored value among the labels."""
    found = []
    for span in making:
        holder = parent(span)
        is_setting = isinstance(holder, ast.keyword) and "index" in (holder.arg or "")
        is_read = not isinstance(holder, ast.Compare | ast.arguments | ast.UnaryOp)
        is_naming = isinstance(holder, ast.Assign) and not any(
            isinstance(target, ast.Subscript) for target in holder.targets
        )
        is_value = isinstance(span.node, ast.Name | ast.Attribute | ast.UnaryOp | ast.Constant)
        is_put = is_value and is_read and not is_setting and not is_naming
        if is_put and labels.ignored and sources.meaning(span).text == str(labels.ignored):
            found.append(statement_of(span))
    return [statement for statement in dict.fromkeys(found) if statement]


def _truncations(sources: Sources, making: list[Span]) -> Iterator[Cause]:
    for span in making:
        match span.node:
            case ast.Subscript(_, index, ast.Load()):
                cut = getattr(index, "elts", [index])[-1]
                if isinstance(cut, ast.Slice) and cut.upper and not cut.lower:
                    limit = sources.meaning(child(span, cut.upper)).node
                    # Not `[:-1]`, nor a length that differs from one sample to the next.
                    if not isinstance(limit, ast.UnaryOp | ast.Call | ast.BinOp):
                        yield Cause(span, f"{code(span)} cuts off the end, where the labels are")
    for name in _LIMITS:
        for keyword in sources.index.members(name):
            call = parent(keyword)
            is_librarys = call is not None and not sources.index.definitions(last_name(call))
            if (
                isinstance(keyword.node, ast.keyword)
                and is_librarys
                and last_name(call) != "generate"
            ):
                yield Cause(keyword, f"{code(keyword)} cuts off the end, where the labels are")


def _markers(sources: Sources, masking: list[Span]) -> Iterator[Cause]:
    """Yields the markers that the masking code searches each sample for."""
    tests = [link.span for s in masking for link in sources.flow.conditions(s, ())]
    inside = [part for statement in masking for part in parts(statement)]
    sought = [
        child(keyword, keyword.node.value)
        for name in _TEMPLATES
        for keyword in sources.index.members(name)
        if isinstance(keyword.node, ast.keyword)
    ]
    deciding = sources.behind([*tests, *inside])
    tests = [link.span for s in deciding[:200] for link in sources.flow.conditions(s, ())]
    for span in (*deciding, *(part for test in tests for part in parts(test))):
        match span.node:
            case ast.Compare(left, [ast.Eq()], [right]) if _is_window(left) != _is_window(right):
                sought.append(child(span, right if _is_window(left) else left))
            case ast.Call(ast.Attribute(_, "find" | "index" | "rfind"), [wanted, *_]):
                sought.append(child(span, wanted))
            case ast.Compare(wanted, [ast.In() | ast.NotIn()], _):
                if not isinstance(wanted, ast.Constant):
                    sought.append(child(span, wanted))
    for span in sought:
        marker = _spelling(sources.meaning(span), sources)
        yield Cause(marker, f"{code(marker)} seems never to be found in a sample")


def _is_window(node: ast.AST) -> bool:
    cuts = (part for part in ast.walk(node) if isinstance(part, ast.Slice))
    return any(cut.lower and cut.upper for cut in cuts)


def _spelling(marker: Span, sources: Sources) -> Span:
    """The string that the marker was tokenised from, or else the marker itself."""
    for call in (part for part in parts(marker) if isinstance(part.node, ast.Call)):
        for given in map(sources.meaning, given_to(call)[:1]):
            if isinstance(given.node, ast.Constant) and isinstance(given.node.value, str):
                return given
    return marker


def _inversions(labels: Labels, sources: Sources, masking: list[Span]) -> Iterator[Cause]:
    """Yields masks that may hide real tokens. `ids == pad` and `mask == 0` hide padding."""
    for statement in masking:
        for part in parts(statement):
            match part.node:
                case ast.Subscript(_, ast.Slice() | ast.Tuple() | ast.Constant(), _):
                    continue
                case ast.Subscript(_, mask, ast.Store()):
                    hides = True
                case ast.Call(ast.Attribute(_, "masked_fill" | "masked_fill_"), [mask, *_]):
                    hides = True
                case ast.Call(ast.Attribute(_, "where"), [mask, first, _]) | ast.IfExp(mask, first):
                    hides = sources.meaning(child(part, first)).text == str(labels.ignored)
                case _:
                    continue
            chosen = sources.meaning(child(part, mask))
            picks_tokens = _picks_tokens(chosen.node)
            if picks_tokens in (None, hides):
                text = f"{code(chosen)} hides the tokens that should count"
                yield Cause(chosen, text, _inverting(chosen), is_plain=picks_tokens is not None)


def _picks_tokens(mask: ast.AST) -> bool | None:
    match mask:
        case ast.Compare(_, [ast.Eq() | ast.NotEq() as operator], [value]):
            is_one = isinstance(value, ast.Constant) and value.value == 1
            return isinstance(operator, ast.Eq) == is_one
    return None


def _masks(sources: Sources, making: list[Span]) -> Iterator[Span]:
    """Yields the comparisons behind any mask that the loss is multiplied by."""
    weighing = [
        child(span, operand)
        for span in making
        for product in parts(child(span, sources.flow.scope_of(span)))
        if span is making[0] and isinstance(product.node, ast.BinOp)
        if isinstance(product.node.op, ast.Mult)
        for operand in (product.node.left, product.node.right)
    ]
    return (span for span in sources.behind(weighing) if isinstance(span.node, ast.Compare))


def _inverting(mask: Span) -> Fix | None:
    match mask.node:
        case ast.Compare(left, [operator], [right]) if type(operator) in _OPPOSITES:
            sides = child(mask, left).text, child(mask, right).text
            edit = edits.replace(mask, f" {_OPPOSITES[type(operator)]} ".join(sides))
        case ast.UnaryOp(ast.Invert() | ast.Not(), inner):
            edit = edits.unwrap(mask, inner)
        case _:
            edit = () if isinstance(parent(mask), ast.IfExp) else edits.wrap(mask, "~{}")
    return edits.make_fix("Invert the mask", edit, assumption="it was meant the other way round")

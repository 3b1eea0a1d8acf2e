from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.values import Span
from torchsleuth_rules.feeding.labels import LANGUAGE_MODEL, Labels, making_of
from torchsleuth_rules.feeding.tracing import Sources, parts, place_of
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child, in_same_function, parent, statement_of
from torchsleuth_rules.support.wording import code

PADDED = (
    LANGUAGE_MODEL
    + """for step in range(8):
    tokens = torch.randint(1, 50, (4, 12))
    labels = tokens.masked_fill({mask}, -100)
    loss = F.cross_entropy(model(tokens)[:, :-1].transpose(1, 2), labels[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
)
_FEWEST_BATCHES = 4
_MOST_EMPTY = 0.25
_LIMITS = ("max_length", "max_seq_length", "max_len")
_TEMPLATES = ("response_template", "response_part")
_OPPOSITES: dict[type[ast.cmpop], str] = {ast.Eq: "!=", ast.NotEq: "=="}


class _Cause(NamedTuple):
    span: Span
    text: str
    fix: Fix | None = None
    is_plain: bool = False


class LabelsAllIgnored(Rule):
    """Many batches have no label that the loss counts, so they teach nothing.

    Truncation has cut off the answer, the marker that opens it is never found, a mask is inverted,
    or `ignore_index` is a real class. Such a batch's loss is NaN or 0. The transformers `Trainer`
    leaves NaN out of the loss that it logs, which therefore looks healthy.

    A rehearsal counts the labels that reach `cross_entropy` or `nll_loss`. It warns if a quarter of
    the batches have none, or if all that are left are one same class or the padding. Masked
    prompts, and one empty term beside others that train, are left alone.
    """

    name = "labels-all-ignored"
    explains = ("nan-loss", "gradient-cut", "parameter-not-updated", "update-rounded-away")
    advice = (
        "Print one sample's tokens beside its labels.",
        "Shorten the prompt rather than the answer, and drop samples that are left with no label.",
    )
    examples = (
        Example(
            bad=PADDED.format(mask="tokens != 0"),
            fixed=PADDED.format(mask="tokens == 0"),
            symptom="(labels == -100).all()",
            near_misses=(PADDED.format(mask="torch.arange(12) < 10"),),
            static=False,
        ),
    )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        labels = max(measured.readings.each(Labels), key=lambda r: r.empty, default=None)
        if labels is None or not (labels.empty or _has_one_label(labels)):
            return
        failures = measured.rehearsal.run.failures
        is_fatal = labels.is_first_nan_empty and any(not f.incident.exception for f in failures)
        is_common = labels.empty >= max(3, labels.batches * _MOST_EMPTY)
        sources = Sources.of(measured)
        making = making_of(labels, sources)
        cause = next(_causes(labels, sources, making), None)
        if _has_one_label(labels) and not is_common:
            kind = "the padding" if labels.is_sequence else "class"
            seen = f"in {labels.batches} batches, every label that counts is {kind} "
            seen += str(labels.only_label)
        else:
            seen = f"{labels.empty} of {counted(labels.batches, 'batch', 'batches')} had no label"
            seen += " that the mask keeps" if labels.masked else f" but {labels.ignored}"
        loss = sources.statement(labels.stack)
        others = [
            Related(s.location, "this hides labels") for s in _masking(labels, sources, making)
        ]
        others += [Related(loss.location, "the loss is worked out here")] if loss else []
        place = place_of(cause.span if cause else loss, labels.stack)
        share = f"{labels.labels} of {labels.places} labels were not {labels.ignored}"
        yield self.finding(
            f"{seen}: {cause.text}" if cause else seen,
            place,
            severity="warning" if is_common or is_fatal or _has_one_label(labels) else "hint",
            related=[r for r in others if place and r.location.line != place.line][:3],
            evidence=[Evidence("rehearsal", share)],
            fixes=[cause and cause.fix],
            advice=self.advice,
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        labels = after.first(Labels)
        return labels is not None and labels.labels > 0 and not labels.empty


def _has_one_label(labels: Labels) -> bool:
    """With others that are ignored: a discriminator's or a contrastive loss's are all alike."""
    if labels.only_label is None or labels.batches < _FEWEST_BATCHES or labels.labels < 32:
        return False
    if labels.is_sequence:
        is_padding = labels.padded * 2 >= labels.batches
        return is_padding and labels.labels < labels.places and labels.labels > 8 * labels.batches
    return labels.labels < labels.places and 0 <= labels.ignored < labels.classes


def _causes(labels: Labels, sources: Sources, making: list[Span]) -> Iterator[_Cause]:
    """The likeliest first."""
    masking = _masking(labels, sources, making)
    if not labels.is_sequence and 0 <= labels.ignored < labels.classes:
        for keyword in sources.index.members("ignore_index"):
            if isinstance(keyword.node, ast.keyword):
                yield _real_class(keyword, labels.ignored)
    is_total = labels.empty == labels.batches or _has_one_label(labels)
    may_be_inverted = is_total and not labels.masked
    inversions = list(_inversions(labels, sources, masking)) if may_be_inverted else []
    yield from (inversion for inversion in inversions if inversion.is_plain)
    # A batch that has padding was not cut short, and a marker that is ever found is not misspelt.
    cuts = [] if labels.short or labels.masked else list(_truncations(sources, making))
    cuts.sort(key=lambda cut: not any(in_same_function(cut.span, other) for other in masking))
    cuts.sort(key=lambda cut: not _comes_after(cut.span, masking, sources))
    markers = list(_markers(sources, masking)) if is_total else []
    if labels.empty and not _has_one_label(labels):
        yield from (*cuts, *markers) if labels.full or not is_total else (*markers, *cuts)
    yield from inversions
    for span in _masks(sources, making) if labels.masked else ():
        yield _Cause(span, f"{code(span)} is false wherever there is a label", _inverting(span))
    for statement in masking:
        yield _Cause(statement, f"{code(statement)} hides them")


def _comes_after(cut: Span, masking: list[Span], sources: Sources) -> bool:
    """Whether it cuts labels that have been masked, rather than something that they are made of."""
    return any(statement_of(span) in masking for span in sources.behind([cut])[:40])


def _real_class(keyword: Span, ignored: int) -> _Cause:
    call = child(keyword, parent(keyword) or keyword.node)
    return _Cause(
        keyword,
        f"{code(keyword)} makes the loss skip class {ignored}, which is a real one",
        edits.make_fix(
            "Ignore no class",
            arguments.remove_argument(call, "ignore_index"),
            assumption=f"{ignored} is a class to be learnt, and not padding",
        ),
    )


def _masking(labels: Labels, sources: Sources, making: list[Span]) -> list[Span]:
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


def _truncations(sources: Sources, making: list[Span]) -> Iterator[_Cause]:
    for span in making:
        match span.node:
            case ast.Subscript(_, index, ast.Load()):
                cut = getattr(index, "elts", [index])[-1]
                if isinstance(cut, ast.Slice) and cut.upper and not cut.lower:
                    limit = sources.meaning(child(span, cut.upper)).node
                    # Not `[:-1]`, nor a length that differs from one sample to the next.
                    if not isinstance(limit, ast.UnaryOp | ast.Call | ast.BinOp):
                        yield _Cause(span, f"{code(span)} cuts off the end, where the labels are")
    for name in _LIMITS:
        for keyword in sources.index.members(name):
            call = parent(keyword)
            is_librarys = call is not None and not sources.index.definitions(last_name(call))
            if (
                isinstance(keyword.node, ast.keyword)
                and is_librarys
                and last_name(call) != "generate"
            ):
                yield _Cause(keyword, f"{code(keyword)} cuts off the end, where the labels are")


def _markers(sources: Sources, masking: list[Span]) -> Iterator[_Cause]:
    """What the code that masks searches each sample for."""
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
        yield _Cause(marker, f"{code(marker)} seems never to be found in a sample")


def _is_window(node: ast.AST) -> bool:
    cuts = (part for part in ast.walk(node) if isinstance(part, ast.Slice))
    return any(cut.lower and cut.upper for cut in cuts)


def _spelling(marker: Span, sources: Sources) -> Span:
    """The text that it is the tokens of, if that is written elsewhere."""
    for call in (part for part in parts(marker) if isinstance(part.node, ast.Call)):
        for given in map(sources.meaning, given_to(call)[:1]):
            if isinstance(given.node, ast.Constant) and isinstance(given.node.value, str):
                return given
    return marker


def _inversions(labels: Labels, sources: Sources, masking: list[Span]) -> Iterator[_Cause]:
    """Masks that may pick the real tokens. `ids == pad` and `mask == 0` pick the padding."""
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
                yield _Cause(chosen, text, _inverting(chosen), is_plain=picks_tokens is not None)


def _picks_tokens(mask: ast.AST) -> bool | None:
    match mask:
        case ast.Compare(_, [ast.Eq() | ast.NotEq() as operator], [value]):
            is_one = isinstance(value, ast.Constant) and value.value == 1
            return isinstance(operator, ast.Eq) == is_one
    return None


def _masks(sources: Sources, making: list[Span]) -> Iterator[Span]:
    """The comparisons that the weights of a loss's places may come from."""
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

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.feeding.labels import Labels, making_of
from torchsleuth_rules.feeding.programs import LANGUAGE_MODEL
from torchsleuth_rules.feeding.tracing import Sources, parts, place_of
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.literals import entries_of
from torchsleuth_rules.support.places import child, scope_of
from torchsleuth_rules.support.wording import code

BY_HAND = (
    LANGUAGE_MODEL
    + """

def get_batch():
    window = torch.randint(50, (4, 13))
    return window[:, :-1], {labels}


for step in range(6):
    tokens, labels = get_batch()
    scores, targets = model(tokens)[:, :-1], labels[:, 1:]
    loss = F.cross_entropy(scores.transpose(1, 2), targets){more}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
)
IN_A_LIBRARY = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    window = torch.randint(50, (4, 13))
    batch = {{"input_ids": window[:, :-1], "labels": {labels}}}
    optimizer.zero_grad()
    model(**batch).loss.backward()
    optimizer.step()
"""
_TWO_ON = " + F.cross_entropy(scores[:, :-1].transpose(1, 2), labels[:, 2:])"
_OWN_LOSSES = (
    *("cross_entropy", "CrossEntropyLoss", "nll_loss", "log_softmax", "compute_loss"),
    *("compute_loss_func", "loss_function", "shift_labels", "pop"),
)
_FEWEST_BATCHES = 2


class LabelsShiftedTwice(Rule):
    """A language model learns the token after next, because its labels are shifted twice.

    The causal models of transformers move the labels on by one place themselves, as many
    hand-written losses do. If the dataset, the collator or the loop has done so too, the loss still
    falls, but what the model generates is nonsense.

    A rehearsal compares the targets that reach `cross_entropy`, `nll_loss` or a `gather` from
    `log_softmax` with the tokens that the model was given. Heads that predict several tokens ahead
    are left alone.
    """

    name = "labels-shifted-twice"
    advice = ("Shift the labels in one place only: in the data, or in the loss.",)
    examples = (
        Example(
            bad=BY_HAND.format(labels="window[:, 1:]", more=""),
            fixed=BY_HAND.format(labels="window[:, :-1]", more=""),
            symptom="targets[:, :-1].equal(tokens[:, 2:])",
            near_misses=(BY_HAND.format(labels="window[:, :-1]", more=_TWO_ON),),
            static=False,
        ),
        Example(
            bad=IN_A_LIBRARY.format(labels="window[:, 1:]"),
            fixed=IN_A_LIBRARY.format(labels="window[:, :-1]"),
            symptom='not batch["labels"].equal(batch["input_ids"])',
            needs="transformers",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        models = facts.operations("transformers.Model.__init__")
        for model in filter(_shifts_labels, models[:4]):
            trace = model.trace
            paths = {trace.path, *trace.reached.values()}
            files = [file for file in map(facts.syntax, sorted(paths)) if file]
            if not trace.is_script or any(not f.words.isdisjoint(_OWN_LOSSES) for f in files):
                continue
            for file in files:
                for node in file.nodes_mentioning({"labels"}):
                    given = _by_key(file.span(node))
                    if "labels" in given and "input_ids" in given:
                        labels, tokens = (_written(given[key]) for key in ("labels", "input_ids"))
                        if _is_one_on(labels, tokens):
                            yield self._shifted(labels, model)

    def _shifted(self, labels: Span, model: Operation) -> Finding:
        return self.finding(
            f"{code(labels)} moves the labels one place on, and the model does so again: it learns "
            "the token after next",
            labels.location,
            related=[Related(model.location, "this model shifts the labels itself")],
            fixes=[_unshifting(labels)],
        )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        labels = measured.readings.first(Labels)
        if not labels or len(labels.distances) < _FEWEST_BATCHES or set(labels.distances) != {2}:
            return
        sources = Sources.of(measured)
        making = making_of(labels, sources)
        shifts = _distinct([span for span in making if _moves_by(span) == 1])
        is_meant = not labels.shifter and any(_moves_by(span) == 2 for span in making)
        # The loss's own shift is paired with a slice of the scores, so undo the other shift.
        nearest = shifts[: 1 if labels.shifter else 2][::-1]
        shift = next(iter([*filter(_unshifted, reversed(shifts)), *nearest]), None)
        again = f"`{labels.shifter}`" if labels.shifter else "the loss"
        cause = f": {code(shift)} shifts the labels, and {again} shifts them again" if shift else ""
        loss = sources.statement(labels.stack)
        related = [Related(s.location, "this shifts them too") for s in shifts if s != shift][:2]
        if shift and loss and not related:
            related = [Related(loss.location, "they reach the loss from here")]
        batches = len(labels.distances)
        yield self.finding(
            f"each target is the token two places on, not the next one{cause}",
            place_of(shift or loss, labels.stack),
            severity="warning" if (shift or labels.shifter) and not is_meant else "hint",
            related=related,
            evidence=[
                Evidence("rehearsal", f"in {batches} batches, target `t` equalled input `t + 2`")
            ],
            fixes=[_unshifting(shift) if shift else None],
            advice=self.advice,
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        labels = after.first(Labels)
        return labels is not None and set(labels.distances) == {1}


def _shifts_labels(model: Operation) -> bool:
    is_librarys = model.layer is not None and model.layer.cls is None
    return is_librarys and any(word in model.span.text for word in ("ForCausalLM", "LMHeadModel"))


def _by_key(span: Span) -> dict[object, Span]:
    """The entries of a dictionary, or the keyword arguments of a call."""
    keywords = span.node.keywords if isinstance(span.node, ast.Call) else []
    return entries_of(span) or {keyword.arg: child(span, keyword.value) for keyword in keywords}


def _written(span: Span) -> Span:
    """Follows an expression through names, copies and casts to the slice that it comes from."""
    for _ in range(4):
        span = follow(span)[-1]
        node = span.node
        if not isinstance(node, ast.Call):
            break
        if last_name(node) in ("tensor", "as_tensor", "from_numpy", "list") and node.args:
            span = child(span, node.args[0])
        elif last_name(node) in ("clone", "copy", "contiguous", "long", "to"):
            span = child(span, getattr(node.func, "value", node))
    return span


def _cut(span: Span) -> ast.Slice | None:
    """The only slice of a subscript that has a bound."""
    if not isinstance(span.node, ast.Subscript):
        return None
    indices = getattr(span.node.slice, "elts", [span.node.slice])
    cuts = [cut for cut in indices if isinstance(cut, ast.Slice) and (cut.lower or cut.upper)]
    return cuts[0] if len(cuts) == 1 and cuts[0].step is None else None


def _split(start: ast.AST | None) -> tuple[str, int]:
    """Splits an index into its base and a constant offset: `i + 1` gives `("i", 1)`."""
    match start:
        case ast.Constant(int(number)):
            return "", number
        case ast.BinOp(rest, ast.Add(), ast.Constant(int(number))):
            return ast.unparse(rest), number
        case ast.BinOp(ast.Constant(int(number)), ast.Add(), rest):
            return ast.unparse(rest), number
    return ast.unparse(start) if start else "", 0


def _moves_by(span: Span) -> int:
    node = span.node
    if isinstance(node, ast.Call) and last_name(node) == "roll":
        given = (*node.args, *(keyword.value for keyword in node.keywords))
        back = next((n.operand for n in given if isinstance(n, ast.UnaryOp)), None)
        return _split(back)[1]
    if cut := _cut(span):
        return _split(cut.lower)[1] if last_name(vars(node)["value"]) != "shape" else 0
    is_gathered = isinstance(node, ast.Subscript) and _unshifted(span) is not None
    return _split(vars(node)["slice"])[1] if is_gathered else 0


def _is_one_on(labels: Span, tokens: Span) -> bool:
    if not (isinstance(labels.node, ast.Subscript) and isinstance(tokens.node, ast.Subscript)):
        return False
    if ast.dump(labels.node.value) != ast.dump(tokens.node.value):
        return False
    cuts = _cut(labels), _cut(tokens)
    later, earlier = (
        _split(cut.lower if cut else node.slice)
        for cut, node in zip(cuts, (labels.node, tokens.node), strict=True)
    )
    return bool(cuts[0]) == bool(cuts[1]) and later == (earlier[0], earlier[1] + 1)


def _unshifted(labels: Span) -> Span | None:
    """Finds the tokens: a slice of the same sequence, one place earlier, in the same function."""
    return next((s for s in parts(child(labels, scope_of(labels))) if _is_one_on(labels, s)), None)


def _distinct(shifts: list[Span]) -> list[Span]:
    """Keeps one shift for each line, leaving out slices that are only written to."""
    read = (s for s in shifts if not isinstance(getattr(s.node, "ctx", None), ast.Store))
    return list({(s.file.path, s.location.line): s for s in read}.values())


def _unshifting(labels: Span) -> Fix | None:
    tokens = _unshifted(labels)
    return edits.make_fix(
        "Give the tokens themselves as labels",
        edits.replace(labels, tokens.text) if tokens else (),
        assumption="every loss that gets these labels shifts them",
    )

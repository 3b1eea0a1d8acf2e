from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Span, is_none
from torchsleuth_rules.huggingface import columns
from torchsleuth_rules.huggingface.clues import Contract, clue, diagnosed, foreseen
from torchsleuth_rules.huggingface.label_columns import LIKE_LABELS, lost_labels
from torchsleuth_rules.huggingface.padding import with_collator
from torchsleuth_rules.huggingface.setups import Setup, has_hidden_keywords
from torchsleuth_rules.support.arguments import add_argument, argument, set_argument
from torchsleuth_rules.support.dataflow import parameters
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.places import child, header, scope_of
from torchsleuth_rules.support.suspicions import FAIR

_CAUSAL = re.compile("CausalLM|LMHeadModel")
_FORWARD = "transformers.Model.forward"
_NO_LOSS = "the model gets no `labels`, and so returns no loss"
_HEADLESS = "the model has no head, and so no loss"
_WITHOUT_LOSS = (
    r"NoneType'? object has no attribute '?(?:backward|item|mean|detach)\b"
    r"|operand type\(s\) for .{1,16}NoneType"
)

_PROGRAM = """
import torch
from transformers import BertConfig, BertForSequenceClassification

config = BertConfig(
    vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
)
model = BertForSequenceClassification(config)
ids, labels = torch.randint(20, (4, 6)), torch.randint(2, (4,))
output = model({given})
{loss}.backward()
"""


class MissingLabels(Rule):
    """A transformers model gets no labels, and so returns no loss.

    It computes a loss only if it has a head and is called with `labels`. `Trainer` drops every
    column that is not named like a parameter of `forward`, but for `label` and `label_ids`, so
    labels under any other name never arrive. When it evaluates, it reports a loss only if the
    batch has all of `label_names`: by default, each parameter of `forward` with `label` in it.
    """

    name = "missing-labels"
    advice = (
        "Name the column of labels `labels`, and check that no step removes it.",
        "For a language model, collate with `DataCollatorForLanguageModeling`, which adds them.",
    )
    signatures = (
        Signature("The model did not return a loss|cannot be used as is for training", priority=1),
        Signature(r"^'eval_loss'|is set to '?eval_loss'?, which is not found", priority=1),
        Signature("^'(?:loss|labels)'$", exception="KeyError"),
        Signature("You (?:have to|must) specify .{0,20}decoder_input_ids"),
        Signature(_WITHOUT_LOSS, exception="AttributeError|TypeError"),
    )
    examples = (
        Example(
            bad=_PROGRAM.format(given="ids", loss="output.loss"),
            fixed=_PROGRAM.format(given="ids, labels=labels", loss="output.loss"),
            raises="'NoneType' object has no attribute 'backward'",
            near_misses=(
                _PROGRAM.format(given="ids", loss="output.logits.sum()"),
                _PROGRAM.format(given='ids, **{"labels": labels}', loss="output.loss"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for backward in facts.operations("?.backward"):
            loss = backward.operands["self"].value
            for origin in loss.origins if is_none(loss) else ():
                if origin.note == _FORWARD:
                    clues = _unlabelled_call(Setup(facts, [origin.span]), origin.span)
                    yield from foreseen(self, _NO_LOSS, clues, backward.span)
        for train in filter(_has_no_head, facts.operations("transformers.Trainer.train")):
            yield from foreseen(self, _HEADLESS, _headless(Setup(facts, [train.span])), train.span)

    def diagnose(self, failure: Failure) -> Finding | None:
        if finding := diagnosed(self, _CONTRACTS, failure):
            return finding
        is_plain = re.search("did not return a loss|eval_loss|as is for", failure.incident.message)
        return super().diagnose(failure) if is_plain else None


def _has_no_head(train: Operation) -> bool:
    """Whether a stock `Trainer` gets a headless model. Other trainers may compute the loss."""
    trainer, model = train.layer, train.value("model")
    if not (trainer and isinstance(model, Instance)) or train.operand("compute_loss_func"):
        return False
    is_stock = trainer.cls is None and trainer.kinds[0].startswith("transformers.")
    return (
        is_stock and model.cls is None and model.name in ("AutoModel", "BertModel", "RobertaModel")
    )


def _unlabelled_call(setup: Setup, call: Span) -> Iterator[Suspicion]:
    ids = argument(call, "input_ids", 0)
    names = (n for n in ast.walk(scope_of(call)) if isinstance(n, ast.Name))
    is_bound = any(n.id == "labels" and n.lineno < call.location.line for n in names)
    fix = None
    if is_bound:
        edits = add_argument(call, "labels=labels")
        fix = make_fix("Pass `labels`", edits, assumption="they belong to this batch")
    elif ids and _CAUSAL.search(setup.head):
        edits = add_argument(call, f"labels={ids.text}")
        fix = make_fix("Use the ids as labels", edits, assumption="no row is padded")
    return clue(call, "is given no `labels`", fix)


def _loss_is_none(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    """Explains a loss of None in the user's own training loop."""
    start = setup.starts[0]
    parts = (child(start, node) for node in ast.walk(start.node) if isinstance(node, ast.expr))
    for loss in (meant for part in parts for meant in setup.meanings(part)):
        match loss.node:
            case ast.Attribute(output, "loss") | ast.Subscript(output, ast.Constant("loss")):
                calls = (s for s in setup.meanings(child(loss, output)) if type(s.node) is ast.Call)
                call = next(calls, None)
                if call and setup.model and not argument(call, "labels"):
                    misnamed = lost_labels(setup) if has_hidden_keywords(call) else []
                    yield from misnamed or _unlabelled_call(setup, call)
                    return


def _headless(setup: Setup, found: re.Match[str] | None = None) -> Iterator[Suspicion]:
    note = "gives hidden states only; load it with an `AutoModelFor...` class"
    return clue(setup.model, note)


def _no_loss(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    outputs, inputs = found.groupdict().get("outputs") or "", found.groupdict().get("inputs") or ""
    forward = setup.own_forward
    if setup.trainer is None:
        yield from _loss_is_none(setup, found)
    elif forward and (
        "labels" in inputs or not any("label" in p for p in parameters(forward.node))
    ):
        returns = [child(forward, n) for n in ast.walk(forward.node) if isinstance(n, ast.Return)]
        is_given = "labels" in inputs and returns
        place = returns[-1] if is_given else header(forward)
        yield from clue(place, "returns no `loss`" if is_given else "takes no `labels`")
    elif "last_hidden_state" in outputs and "logits" not in outputs and not forward:
        yield from _headless(setup)
    elif _CAUSAL.search(setup.head) or "MaskedLM" in setup.head:
        more = ", mlm=False" if _CAUSAL.search(setup.head) else ""
        name = "DataCollatorForLanguageModeling"
        edits = with_collator(setup, name, more)
        fix = make_fix(f"Collate with `{name}`", edits, assumption="the text is its own target")
        place = setup.collator or setup.given("data_collator") or setup.trainer
        yield from clue(place, "no collator makes labels of the ids", fix)
    else:
        data = setup.given("train_dataset")
        yield from lost_labels(setup) or clue(data, "has no `labels`", strength=1)


def _no_evaluation_loss(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    forward, named = setup.own_forward, argument(setup.arguments, "label_names")
    taken = parameters(forward.node)[1:] if forward else []
    given = [*columns.written_columns(setup), *columns.stored_columns(setup)]
    likely = [name for name in taken if name in given and LIKE_LABELS.search(name)]
    guessed = [name for name in taken if "label" in name]
    # Older PEFT wrappers hide the parameters from `Trainer`.
    is_wrapped = setup.calls(r"peft\.[\w.]+")
    names = json.dumps(likely or ["labels"])
    fix = make_fix(
        f"Pass `label_names={names}`",
        set_argument(setup.arguments, "label_names", names),
        assumption="the evaluation data has these columns",
    )
    if named and setup.constant(named) != ["labels"]:
        yield from clue(named, "a loss is reported only if the batch has all of these", fix)
    elif not named and (is_wrapped or (forward and guessed != ["labels"])):
        note = "does not say which inputs are labels"
        yield from clue(setup.arguments, note, fix, strength=FAIR)
    else:
        yield from clue(setup.given("eval_dataset"), "has no `labels`", strength=FAIR)


_CONTRACTS = (
    Contract("cannot be used as is for training", _headless, _HEADLESS),
    Contract(
        r"did not return a loss(?:.{0,60}keys: (?P<outputs>[\w,]*).{0,60} are (?P<inputs>[\w,]*))?",
        _no_loss,
        "the model returns no loss",
    ),
    Contract("^'(?:loss|labels)'$|decoder_input_ids", _no_loss, _NO_LOSS),
    Contract(
        "eval_loss", _no_evaluation_loss, "evaluation finds no labels, and so reports no loss"
    ),
    Contract(_WITHOUT_LOSS, _loss_is_none, _NO_LOSS),
)

"""Tokenizers and collators: the padding token, and rows that do not stack."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span, Text
from torchsleuth_rules.huggingface.clues import Contract, clue
from torchsleuth_rules.huggingface.columns import TOKENIZED, raw_columns_kept, written_columns
from torchsleuth_rules.huggingface.setups import TOKENIZER, Setup, assigned_name
from torchsleuth_rules.support.arguments import (
    argument,
    call_instead,
    remove_argument,
    set_argument,
)
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.edits import Edits, make_fix, replace
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.names import LOADER
from torchsleuth_rules.support.places import function_name, in_same_function
from torchsleuth_rules.support.statements import insert_after
from torchsleuth_rules.support.suspicions import FAIR

NO_PAD_TOKEN = "the tokenizer is asked to pad, and has no padding token"
_UNEVEN = "the rows of a batch do not stack into one tensor"
_WITHOUT_PAD = re.compile(
    r"^(?:openai-community/|distilbert/)?(?:distil)?gpt2(?:-(?:medium|large|xl))?$|^meta-llama/Llama-2"
)
_SETTING_ONE = ("pad_token", "add_special_tokens", "setup_chat_format", "trl")
_PLAIN = "DataCollatorWithPadding"
_UNPADDED = (None, False, "do_not_pad")


def lacking_pad_token(facts: Facts) -> Iterator[tuple[Span, list[Suspicion]]]:
    """Yields each call that pads with a tokenizer known to lack a padding token."""
    for call in facts.operations("transformers.Tokenizer.__call__"):
        name, asked = call.value("name"), call.operands.get("padding")
        pads = asked and literal_at(asked.span) in (True, "longest", "max_length")
        is_known = isinstance(name, Text) and _WITHOUT_PAD.search(name.value or "")
        if pads and is_known and call.layer and not any(map(facts.files.mentions, _SETTING_ONE)):
            yield call.span, list(_without_pad_token(call.layer.span))


def _without_pad_token(tokenizer: Span | None) -> Iterator[Suspicion]:
    name = assigned_name(tokenizer)
    fix = make_fix(
        "Pad with the end-of-text token",
        insert_after(tokenizer, f"{name}.pad_token = {name}.eos_token") if name else (),
        assumption="it has one, and a collator that masks padding may mask the real end too",
    )
    return clue(tokenizer, "this tokenizer has no padding token", fix)


def _no_pad_token(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    return _without_pad_token(setup.tokenizer)


def _no_pad_id(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    """Blames a config without `pad_token_id`, which a decoder needs to find the last token."""
    model, name = assigned_name(setup.model), setup.tokenizer_name(setup.trainer or setup.model)
    edits: Edits = ()
    if model and name and setup.model and setup.tokenizer:
        sets = (s for s in setup.reached if f"{name}.pad_token" in _line_of(setup, s))
        adds = setup.methods("add_special_tokens")
        steps = [s for s in (setup.tokenizer, *sets, *adds) if in_same_function(s, setup.model)]
        last = max((setup.model, *steps), key=lambda step: step.location)
        edits = insert_after(last, f"{model}.config.pad_token_id = {name}.pad_token_id")
    fix = make_fix("Tell the model the padding id", edits, assumption="the tokenizer has one")
    return clue(setup.model, "its config has no `pad_token_id`", fix)


def _line_of(setup: Setup, span: Span) -> str:
    """The text before ` = ` on the span's line."""
    before, sign, _ = setup.facts.project.line(span.file.path, span.location.line).partition(" = ")
    return before if sign else ""


def _no_mask_token(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    is_causal = re.search("CausalLM|LMHeadModel", setup.head)
    edits = set_argument(setup.collator, "mlm", "False", 1) if is_causal else ()
    fix = make_fix("Pass `mlm=False`", edits, assumption="the model predicts the next token")
    return clue(setup.collator, "masks tokens unless it is given `mlm=False`", fix)


def _uncreated(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    column, start = found["column"] or "input_ids", setup.starts[0]
    if direct := [call for call in setup.encodings if call.location.touches(start.location)]:
        yield from _unpadded(setup, direct[0])
    elif column not in (*TOKENIZED, "label", "labels"):
        yield from raw_columns_kept(setup, column)
    elif "dimensions 'str'" in found.string or "data type 'str'" in found.string:
        source = next(iter(setup.calls(r"datasets\.[\w.]+", setup.data)), None)
        yield from clue(source, "the labels are text, and must be class numbers", strength=FAIR)
    elif column in TOKENIZED:
        yield from _nested(setup)
    else:
        yield from _unpadded_labels(setup)


def _unpadded(setup: Setup, call: Span) -> Iterator[Suspicion]:
    if setup.constant(argument(call, "padding")) in _UNPADDED:
        edits = set_argument(call, "padding", "True")
        fix = make_fix("Pad to the longest text", edits, assumption="the mask is passed on too")
        yield from clue(call, "makes one tensor of texts that it does not pad", fix)
    else:
        yield from _untruncated(setup, call)


def _untruncated(setup: Setup, call: Span) -> Iterator[Suspicion]:
    is_fixed = setup.constant(argument(call, "padding")) == "max_length"
    if is_fixed and not setup.constant(argument(call, "truncation")):
        edits = set_argument(call, "truncation", "True")
        fix = make_fix("Truncate as well", edits, assumption="the end of a long text may be lost")
        yield from clue(call, "pads short texts, and leaves long ones longer", fix)


def _nested(setup: Setup, found: re.Match[str] | None = None) -> Iterator[Suspicion]:
    """Blames `return_tensors` on single rows, which gives each row a batch axis of its own."""
    steps = setup.methods("map", among=setup.data)
    of_rows = [argument(step, "function", 0) for step in steps if not argument(step, "batched")]
    mapped = setup.behind(*of_rows)
    is_flat = setup.methods("squeeze", "flatten", "view", "reshape", among=setup.data) or any(
        isinstance(span.node, ast.Subscript) and ast.unparse(span.node.slice) == "0"
        for span in setup.data
    )
    for call in () if is_flat else setup.encodings:
        is_of_a_row = call in mapped or function_name(call) == "__getitem__"
        if is_of_a_row and (tensors := argument(call, "return_tensors")):
            edits = remove_argument(call, "return_tensors")
            fix = make_fix("Leave tensors to the collator", edits, assumption="lists will do here")
            yield from clue(tensors, "gives each row a batch axis of its own", fix)


def _unpadded_labels(setup: Setup) -> Iterator[Suspicion]:
    collator, right = setup.collator, _collator_for(setup)
    if right == _PLAIN:
        return
    title, assumption = f"Collate with `{right}`", "padded labels are to be ignored, as -100"
    if collator is None:
        fix = make_fix(title, with_collator(setup, right), assumption=assumption)
        yield from clue(setup.trainer, "the default collator does not pad labels", fix)
    elif right not in setup.name_of(collator):
        tokenizer = next((s for s in given_to(collator) if setup.maker(s, TOKENIZER)), None)
        edits = call_instead(collator, f"transformers.{right}")
        if tokenizer and argument(collator, "mlm"):
            edits = replace(collator, f"{{transformers.{right}}}({tokenizer.text})")
        fix = make_fix(title, edits, assumption=assumption)
        yield from clue(collator, "pads the inputs, and not the labels", fix)


def with_collator(setup: Setup, name: str, more: str = "") -> Edits:
    tokenizer = setup.tokenizer_name(setup.trainer)
    text = f"{{transformers.{name}}}({tokenizer}{more})"
    return set_argument(setup.trainer, "data_collator", text, 2) if tokenizer else ()


def _uncollated(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    """Blames missing padding. The default collators of transformers and torch only stack."""
    loader = setup.first(LOADER)
    if not setup.encodings or (setup.trainer is None and argument(loader, "collate_fn", 6)):
        return
    if cut := [seen for call in setup.encodings for seen in _untruncated(setup, call)]:
        yield from cut
        return
    asked = [(call, setup.constant(argument(call, "padding"))) for call in setup.encodings]
    if all(padding in ("max_length", ...) for _, padding in asked):
        return
    name = _collator_for(setup)
    more = ""
    if re.search("CausalLM|LMHeadModel", setup.head) and "labels" not in written_columns(setup):
        name, more = "DataCollatorForLanguageModeling", ", mlm=False"
    edits = with_collator(setup, name, more)
    if setup.trainer is None and (tokenizer := setup.tokenizer_name(loader)):
        edits = set_argument(loader, "collate_fn", f"{{transformers.{name}}}({tokenizer}{more})", 6)
    assumption = "each row is a dictionary of the model's inputs"
    fix = make_fix(f"Pad each batch with `{name}`", edits, assumption=assumption)
    place = setup.given("data_collator") or setup.trainer or loader
    yield from clue(place, "nothing pads the rows of a batch to one length", fix)
    for call, padding in asked:
        how = "does not pad" if padding in _UNPADDED else "pads only to its own longest text"
        yield from clue(call, how, strength=FAIR)


def _collator_for(setup: Setup) -> str:
    """The collator that suits the model's head. The plain one does not pad labels."""
    if "TokenClassification" in setup.head:
        return "DataCollatorForTokenClassification"
    return "DataCollatorForSeq2Seq" if re.search("LM|Generation", setup.head) else _PLAIN


CONTRACTS = (
    Contract(
        "tokenizer does not have a padding token|you are using .{0,80} does not have a pad",
        _no_pad_token,
        NO_PAD_TOKEN,
    ),
    Contract(
        "Cannot handle batch sizes > 1 if no padding token",
        _no_pad_id,
        "the model gets a padded batch, and does not know the padding token",
    ),
    Contract(
        "does not have a mask token which is necessary for masked",
        _no_mask_token,
        "the collator masks tokens, and the tokenizer has no mask token",
    ),
)
UNEVEN_ROWS = (
    Contract(
        r"Unable to create tensor(?:.{0,300}features \((?P<column>\w+) in this case)?",
        _uncreated,
        _UNEVEN,
    ),
    Contract(
        "expected sequence of length|stack expects each tensor",
        _uncollated,
        _UNEVEN,
        frame="default_data_collator",
    ),
)
OF_OTHER_RULES = (
    Contract("be (?:of )?equal size", _uncollated, frame=r"_utils.collate\.py"),
    Contract(
        "too many values to unpack|dimension|shape|size of tensor", _nested, frame="modeling_"
    ),
)

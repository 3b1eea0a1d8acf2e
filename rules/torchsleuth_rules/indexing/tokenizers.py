"""Tokens that are added to a tokenizer after a model's table got its size."""

from __future__ import annotations

import ast
import re

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Mapping, Span, Text, Value
from torchsleuth_rules.support.dataflow import follow, last_name, targets
from torchsleuth_rules.support.edits import Edits
from torchsleuth_rules.support.limits import given_size, size_span
from torchsleuth_rules.support.lineage import construction, earlier_operations
from torchsleuth_rules.support.names import short_name
from torchsleuth_rules.support.places import child, function_of, in_same_function, statement_of
from torchsleuth_rules.support.statements import insert_after

_RESIZE = "resize_token_embeddings"
_ALSO_RESIZING = ("setup_chat_format", "clone_chat_template", "chat_template_path")
# Models whose embedding tables have spare rows.
_PADDED_TABLES = ("T5", "MT5", "Qwen", "GPTNeoX", "GPTJ", "Phi", "OPT", "Bloom", "Deberta")
_PADDED_NAMES = re.compile("t5|qwen|neox|pythia|gpt-j|phi-|opt-|bloom|deberta|gemma", re.IGNORECASE)
_NEW_PAD_TOKENS = ("[pad]", "<pad>", "<|pad|>", "pad", "<|padding|>")
_WITHOUT_PAD_TOKEN = ("GPT", "Llama", "CausalLM")


def unresized_addition(forward: Operation, facts: Facts) -> Operation | None:
    """The call that adds tokens which the model of this forward pass has no rows for."""
    model = forward.layer
    if model is None or model.name.startswith(_PADDED_TABLES):
        return None
    source = forward.value("name")
    if isinstance(source, Text) and _PADDED_NAMES.search(source.value or ""):
        return None
    if any(map(facts.files.mentions, (_RESIZE, *_ALSO_RESIZING))):
        return None
    size = _table_size(forward)
    # `tokenizer.vocab_size` leaves out added tokens, and `len(tokenizer)` counts those so far.
    if size and last_name(size.node) not in ("len", "vocab_size"):
        return None
    for operation in earlier_operations(forward):
        if _adds_tokens(operation, model.name):
            is_counted = size and last_name(size.node) == "len"
            return operation if not is_counted or _runs_after(operation, model.span, size) else None
    return None


def resizing(forward: Operation, added: Operation, facts: Facts) -> Edits:
    """Resizes the embeddings at the first place that sees both the model and the new tokens."""
    built = statement_of(forward.layer.span) if forward.layer else None
    call, adding = added.span.node, statement_of(added.span)
    if built is None or adding is None or not isinstance(call, ast.Call):
        return ()
    models = [child(built, target).text for target in targets(built.node)]
    if in_same_function(built, adding) and isinstance(call.func, ast.Attribute):
        tokenizers = [child(adding, call.func.value).text]
        last = max(built, adding, key=lambda statement: statement.location)
    elif _is_added_before(added, built):
        tokenizers, last = _names_of(added.layer, built, facts), built
    else:
        return ()
    if not (models and tokenizers):
        return ()
    return insert_after(last, f"{models[0]}.{_RESIZE}(len({tokenizers[0]}))")


def _table_size(forward: Operation) -> Span | None:
    given = given_size(forward, "vocab_size")
    if given is None or forward.layer is None:
        return None
    built = construction(forward.layer, forward)
    return follow(size_span(given, "vocab_size"), built.context.stack if built else ())[-1]


def _is_added_before(added: Operation, statement: Span) -> bool:
    return not any(o.location.touches(statement.location) for o in earlier_operations(added))


def _names_of(value: Value | None, before: Span, facts: Facts) -> list[str]:
    syntax, function = facts.syntax(before.file.path), function_of(before)
    return [
        binding.name
        for binding in facts.bindings(before.file.path)
        if syntax and binding.value is value and binding.location < before.location
        if syntax.function_at(binding.location) is (function.node if function else None)
    ]


def _adds_tokens(operation: Operation, model: str) -> bool:
    name = short_name(operation)
    if name != "add_special_tokens":
        return name == "add_tokens"
    given = (operand.value for operand in operation.operands.values())
    tokens = next((value.entries for value in given if isinstance(value, Mapping)), {})
    lacks_pad = any(word in model for word in _WITHOUT_PAD_TOKEN)
    pad = tokens.get("pad_token")
    is_new_pad = (
        lacks_pad and isinstance(pad, Text) and (pad.value or "").lower() in _NEW_PAD_TOKENS
    )
    return "additional_special_tokens" in tokens or is_new_pad


def _runs_after(added: Operation, model: Span, size: Span | None) -> bool:
    if size is not None and in_same_function(size, added.span):
        return size.location < added.location
    return any(operation.span == model for operation in earlier_operations(added))

"""Mismatches between a tokenizer and a model's tables: ids, and sequence lengths."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.engine.rule import Failure
from torchsleuth.findings import InputError
from torchsleuth.source.project import Project
from torchsleuth.source.values import Span
from torchsleuth_rules.huggingface.clues import clue, setup_of, weakened
from torchsleuth_rules.huggingface.setups import TOKENIZER, Setup, assigned_name, source_name
from torchsleuth_rules.indexing.pretrained import is_of_positions
from torchsleuth_rules.support.arguments import add_argument, argument, set_argument
from torchsleuth_rules.support.calls import method_owner, plain_name
from torchsleuth_rules.support.edits import Edits, make_fix, replace
from torchsleuth_rules.support.literals import set_literal
from torchsleuth_rules.support.places import child, in_same_function
from torchsleuth_rules.support.statements import insert_after

_LIMITS = ("max_position_embeddings", "n_positions")
_KNOWN_LIMITS = {
    r"(?:distil)?gpt2(?:-\w+)?": 1024,
    r"(?:distil|xlm-)?(?:ro)?berta?-(?:base|large).*": 512,
}
_KERNEL = re.compile("srcIndex < srcSelectDimSize|gather kernel index out of bounds")
_POSITIONS = re.compile(r"must match the (?:size of tensor b|existing size) \((\d{1,9})\)")
_CUT = "the end of a long text may be lost"


def positions_of(setup: Setup) -> int | None:
    """How many tokens the model takes, by its settings or else by its name."""
    given = (setup.constant(setup.model_setting(name)) for name in _LIMITS)
    if limit := next((value for value in given if isinstance(value, int)), None):
        return limit - 2 * ("Roberta" in setup.head)  # RoBERTa reserves two positions for padding.
    name = setup.constant(source_name(setup.model))
    if not isinstance(name, str):
        return None
    text = _saved_config(setup.facts.project, name)
    if saved := re.search(rf'"(?:{"|".join(_LIMITS)})": (\d{{1,9}})', text):
        return int(saved[1]) - 2 * ('"pad_token_id": 1' in text and "roberta" in text)
    short = name.rpartition("/")[2]
    return next((n for known, n in _KNOWN_LIMITS.items() if re.fullmatch(known, short)), None)


def _saved_config(project: Project, folder: str) -> str:
    """The text of the model's `config.json`, or "" unless its folder is in the project."""
    path = posixpath.normpath(f"{folder}/config.json")
    try:
        return "" if path.startswith(("/", "..")) else project.text(path)
    except InputError:
        return ""


def too_long(setup: Setup, measured: int | None) -> Iterator[Suspicion]:
    limit = positions_of(setup) or measured
    if setup.name_of(setup.trainer).startswith("trl.") and not setup.encodings:
        yield from _too_long_at(setup, setup.arguments, limit, is_cut=True)
    for call in setup.encodings:
        is_cut = bool(setup.constant(argument(call, "truncation")))
        yield from _too_long_at(setup, call, limit, is_cut=is_cut)


def _too_long_at(
    setup: Setup, call: Span | None, limit: int | None, *, is_cut: bool
) -> Iterator[Suspicion]:
    length = argument(call, "max_length") or argument(call, "max_seq_length")
    asked, flag = setup.constant(length), argument(call, "truncation")
    cutting = [] if is_cut else [set_argument(call, "truncation", "True")]
    title = f"Cut the texts at {limit} tokens" if limit else "Truncate the texts"
    if isinstance(asked, int) and (asked > limit if limit else is_cut):
        written = setup.written(length)
        fix = make_fix(
            title, set_literal(written, limit) if limit else (), *cutting, assumption=_CUT
        )
        yield from clue(written, "is more than the model's positions", fix)
    elif length is None or not is_cut:
        if length is None and limit and (is_cut or flag):
            cutting.append(set_argument(call, "max_length", str(limit)))
        elif length is None and limit:
            cutting = [add_argument(call, f"truncation=True, max_length={limit}")]
        fix = make_fix(title, *cutting, assumption=_CUT)
        yield from clue(call, "does not cut the texts to the model's length", fix)


def of_lookup(failure: Failure) -> Iterator[Suspicion]:
    """Yields clues for a failed lookup in a model's token or position table.

    CUDA's assertion does not say which of the two it was.
    """
    incident = failure.incident
    is_late = any(_KERNEL.search(line) for line in incident.kernel_assertions)
    is_of_ids = is_late or "index out of range in self" in incident.message
    is_of_length = is_of_positions(failure)
    setup = setup_of(failure) if is_of_ids or is_of_length else None
    if setup is None or setup.model is None:
        return
    if is_of_length:
        sizes = _POSITIONS.search(incident.message)
        yield from too_long(setup, int(sizes[1]) if sizes else None)
    elif found := [*added_tokens(setup), *foreign_tokenizer(setup)]:
        yield from found
    elif is_late:
        yield from weakened(too_long(setup, None), 1)


def added_tokens(setup: Setup) -> Iterator[Suspicion]:
    """Blames added tokens if the embeddings are not resized, or too early, or to too few rows."""
    added = setup.methods("add_tokens", "add_special_tokens")
    added += (call for call in setup.calls(TOKENIZER) if _names_a_token(call))
    resized = setup.methods("resize_token_embeddings")
    if not added:
        return
    last = max(added, key=lambda call: call.location)
    model, owner = assigned_name(setup.model), plain_name(method_owner(last))
    owner = assigned_name(last) if setup.calls(TOKENIZER, [last]) else owner
    size = argument(resized[0], "new_num_tokens", 0) if resized else None
    assumption = "the new rows start untrained, and will be trained"
    title = "Resize the embeddings to the tokenizer"
    if size and isinstance(size.node, ast.Attribute) and size.node.attr == "vocab_size":
        counted = replace(size, f"len({child(size, size.node.value).text})")
        is_own = setup.maker(child(size, size.node.value), TOKENIZER)
        fix = make_fix(title, counted if is_own else (), assumption=assumption)
        yield from clue(size, "leaves the added tokens out", fix)
    elif all(in_same_function(call, last) and call.location < last.location for call in resized):
        edits: Edits = ()
        if model and owner and setup.model and in_same_function(setup.model, last):
            after = max(setup.model, last, key=lambda call: call.location)
            edits = insert_after(after, f"{model}.resize_token_embeddings(len({owner}))")
        fix = make_fix(title, edits, assumption=assumption)
        yield from clue(last, "their ids are past the table's end", fix)


def _names_a_token(call: Span) -> bool:
    """Whether the tokenizer is loaded with a special token, which adds it if it is new."""
    names = ("pad_token", "additional_special_tokens", "extra_special_tokens")
    return source_name(call) is not None and any(argument(call, name) for name in names)


def foreign_tokenizer(setup: Setup) -> Iterator[Suspicion]:
    """Blames a tokenizer that is loaded under another name than the model.

    This is used only once an id has been out of range, since many names share a vocabulary.
    """
    own, other = source_name(setup.model), source_name(setup.tokenizer)
    if own is None or other is None or own.text == other.text:
        return
    name, written = setup.constant(own), setup.written(other)
    note = "is not where the model comes from, so its ids may be others"
    if not (isinstance(name, str) and written):
        yield from clue(other, note, strength=1)
    elif name != setup.constant(other):
        edits = set_literal(written, name)
        fix = make_fix("Load the model's own tokenizer", edits, assumption="it was saved with one")
        yield from clue(written, note, fix)

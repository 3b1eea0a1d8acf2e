"""A dataset's columns, and those that `Trainer` drops because `forward` has no such parameter."""

from __future__ import annotations

import ast
import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from torchsleuth.blame.site import Suspicion
from torchsleuth.findings import Fix
from torchsleuth.source.values import Span
from torchsleuth_rules.huggingface.clues import Contract, clue, weakened
from torchsleuth_rules.huggingface.setups import Setup
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.calls import method_owner, plain_name
from torchsleuth_rules.support.dataflow import parameters
from torchsleuth_rules.support.edits import make_fix, replace, wrap
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import ancestors, child, header, parent
from torchsleuth_rules.support.statements import replace_statement
from torchsleuth_rules.support.wording import code

TOKENIZED = ("input_ids", "attention_mask", "token_type_ids")
_KEEP = "remove_unused_columns"
_TEXT = "dataset_text_field"
_STEPS = ("map", "rename_column", "rename_columns", "remove_columns", "add_column", "cast_column")
_LONGEST_HEADER = 65536


def written_columns(setup: Setup, data: list[Span] | None = None) -> dict[str, Span]:
    """The column names that the source writes, each with its place, the latest first."""
    keys: list[Span] = []
    for span in setup.data if data is None else data:
        holder = parent(span)
        if isinstance(span.node, ast.Dict) and getattr(holder, "arg", "") != "data_files":
            keys += (child(span, key) for key in span.node.keys if key)
        for target in holder.targets if isinstance(holder, ast.Assign) else ():
            keys += [child(span, target.slice)] if isinstance(target, ast.Subscript) else []
    for call in setup.methods("rename_column", among=setup.data if data is None else data):
        keys[:0] = filter(None, [argument(call, "new_column_name", 1)])
    return {name: key for key in reversed(keys) if isinstance(name := literal_at(key), str)}


def stored_columns(setup: Setup) -> list[str]:
    """The column names in the CSV and JSON Lines files that the data is read from."""
    root, names = setup.facts.project.root.resolve(), []
    for path in (span.node.value for span in setup.data if isinstance(span.node, ast.Constant)):
        if not (isinstance(path, str) and path.endswith((".csv", ".tsv", ".jsonl", ".json"))):
            continue
        with suppress(OSError, ValueError, RuntimeError, csv.Error):
            file = (root / path).resolve()
            if file.is_relative_to(root) and file.is_file():
                with file.open(encoding="utf-8-sig") as stream:
                    names += _names_in(stream.readline(_LONGEST_HEADER), file.suffix)
    return [name for name in dict.fromkeys(names) if re.fullmatch(r"[\w -]{1,40}", name)]


def _names_in(line: str, suffix: str) -> list[str]:
    if suffix.endswith("sv"):
        return next(csv.reader([line], delimiter="," if suffix == ".csv" else "\t"), [])
    row = json.loads(line)
    return list(row) if isinstance(row, dict) else []


def dropped_results(setup: Setup) -> Iterator[Suspicion]:
    """Blames a call such as `map` whose result, a new dataset, is thrown away."""
    for call in setup.methods(*_STEPS, among=setup.data):
        name = plain_name(method_owner(call))
        if name and isinstance(parent(call), ast.Expr):
            edits = (
                replace_statement(call, f"{name} = {call.text}") if "\n" not in call.text else ()
            )
            fix = make_fix("Keep the result", edits, assumption="the old dataset is not needed")
            yield from clue(call, "gives a new dataset, which is thrown away", fix)


def _keeping(setup: Setup) -> Fix | None:
    return make_fix(
        f"Pass `{_KEEP}=False`",
        set_argument(setup.arguments, _KEEP, "False"),
        assumption="your own code takes the other columns out before the model gets them",
    )


def _drops(setup: Setup) -> bool:
    return bool(setup.trainer) and setup.constant(argument(setup.arguments, _KEEP)) in (None, True)


def _dropping(setup: Setup, what: str) -> Iterator[Suspicion]:
    place = argument(setup.arguments, _KEEP) or setup.arguments or setup.trainer
    return clue(place, f"`Trainer` drops {what} unless `{_KEEP}=False`", _keeping(setup))


def raw_columns_kept(setup: Setup, column: str) -> Iterator[Suspicion]:
    note = f"lets the column {code(column)} reach the collator"
    if setup.trainer and not _drops(setup):
        flag = argument(setup.arguments, _KEEP)
        assumption = "nothing of yours reads the other columns"
        fix = make_fix("Drop unused columns", replace(flag, "True"), assumption=assumption)
        yield from clue(flag, note, fix)
    elif steps := setup.methods("map", among=setup.data):
        edits = wrap(steps[0], f"{{}}.remove_columns({json.dumps(column)})")
        fix = make_fix(f"Remove {code(column)}", edits, assumption="nothing later reads it")
        yield from clue(steps[0], note, fix)


def _no_inputs(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    if setup.trainer is None:
        return
    collator = setup.given("data_collator")
    is_own = collator is not None and (setup.collator is None or setup.own_class(setup.collator))
    is_lazy = setup.methods("set_transform", "with_transform", among=setup.data)
    forward = setup.own_forward
    is_tokenized = any(call in setup.data for call in setup.encodings)
    if dropped := list(dropped_results(setup)):
        yield from dropped
    elif _drops(setup) and (is_lazy or (is_own and not is_tokenized)):
        yield from _dropping(setup, "the columns that your own code reads,")
    elif forward and "input_ids" not in parameters(forward.node):
        yield from clue(header(forward), "only columns named like these parameters are kept")
    elif setup.tokenizer and not is_tokenized:
        yield from clue(setup.given("train_dataset"), "this data has not been tokenized")
    else:
        yield from clue(setup.given("train_dataset"), "has no column for the model", strength=1)


def _missing_key(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    """Explains a `KeyError` in the user's collator, transform or `compute_loss`."""
    column, start = found["column"], setup.starts[0]
    keys = (child(start, n) for n in ast.walk(start.node) if getattr(n, "value", 0) == column)
    functions = {getattr(node, "name", "") for node in ancestors(start)}
    if column == "label" and functions & {"compute_loss", "training_step", "prediction_step"}:
        key = next(keys, None)
        fix = make_fix("Read `labels`", replace(key, '"labels"'), assumption="no collator is yours")
        yield from clue(key, "the collator has renamed `label` to `labels`", fix)
    elif _drops(setup) and column not in ("label", "labels", *TOKENIZED):
        known = [*written_columns(setup), *stored_columns(setup)]
        if "__getitem__" not in functions and (column in known or not known):
            clues = _dropping(setup, f"the column {code(column)}")
            yield from clues if known else weakened(clues, 1)


def _no_text(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    """Blames `dataset_text_field`, which names the one column that `SFTTrainer` tokenizes."""
    known = list(dict.fromkeys((*written_columns(setup), *stored_columns(setup))))
    given = argument(setup.arguments, _TEXT)
    if found["column"] != (setup.constant(given) or "text"):
        return
    edits = set_argument(setup.arguments, _TEXT, json.dumps(known[0])) if len(known) == 1 else ()
    fix = make_fix("Name the column of text", edits, assumption="it holds whole examples")
    note = f"`{_TEXT}` is {code(found['column'])}, and the data has no such column"
    yield from clue(given or setup.arguments or setup.trainer, note, fix)


def _unsplit(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    data = setup.given("train_dataset")
    if data and not any(isinstance(span.node, ast.Subscript) for span in setup.meanings(data)):
        edits = wrap(data, '{}["train"]') if "'train'" in found["splits"] else ()
        fix = make_fix("Take the `train` split", edits, assumption="that is the one to learn from")
        yield from clue(data, "holds all the splits", fix)


CONTRACTS = (
    Contract(
        r"Please first select a split.{0,120}Available splits: (?P<splits>.{0,200})",
        _unsplit,
        "the trainer is given a dictionary of datasets",
        frame=r"transformers.trainer\.py",
    ),
    Contract(
        r"^'(?P<column>[\w -]{1,40})'$",
        _no_text,
        "the data has no column of text under that name",
        frame=r"sft_trainer\.py _prepare_dataset",
    ),
    Contract(
        "No columns in the dataset match|The batch received was empty"
        "|You should supply an encoding",
        _no_inputs,
        "none of the model's inputs is left in the batch",
    ),
    Contract(
        r"Invalid key: \d+ is out of bounds for size 0|You (?:have to|must) specify .{0,20}"
        r"(?<!_)(?:input_ids|pixel_values)|forward\(\) missing \d+ required",
        _no_inputs,
        "the model's inputs are not in the batch",
        frame=r"transformers.trainer\.py",
    ),
    Contract(
        r"^'(?P<column>[\w -]{1,40})'$",
        _missing_key,
        "a column is no longer in the batch",
        frame=r"transformers.trainer\.py (?:get_batch_samples|\w+_step|\w+_loop)",
    ),
)

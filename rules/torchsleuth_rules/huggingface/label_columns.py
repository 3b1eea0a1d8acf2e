"""Where the labels of a dataset are removed, or get a name that the model does not take."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.source.values import Span
from torchsleuth_rules.huggingface import columns
from torchsleuth_rules.huggingface.clues import clue
from torchsleuth_rules.huggingface.setups import Setup
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix, replace, wrap
from torchsleuth_rules.support.literals import set_literal
from torchsleuth_rules.support.suspicions import FAIR, SURE
from torchsleuth_rules.support.wording import code

LIKE_LABELS = re.compile("label|target|class|categ|tag|sentiment|score|rating|^y$", re.IGNORECASE)
_LABELS = ("label", "labels", "label_ids")
# For each method: its columns parameter, that parameter's position, and whether it names the
# columns to keep.
_CHOOSING = {
    "map": ("remove_columns", None, False),
    "remove_columns": ("column_names", 0, False),
    "select_columns": ("column_names", 0, True),
    "set_format": ("columns", 1, True),
    "with_format": ("columns", 1, True),
}
_KEEP, _HOLDS_THEM = "Keep the labels", "that column holds the labels"


def lost_labels(setup: Setup) -> list[Suspicion]:
    written = columns.written_columns(setup)
    known = list(dict.fromkeys((*written, *columns.stored_columns(setup))))
    calls = setup.methods(*_CHOOSING, among=setup.data)
    return (
        list(columns.dropped_results(setup))
        or [found for call in calls for found in _left_out(setup, call, known)]
        or list(_misnamed(setup, written, known))
    )


def _left_out(setup: Setup, call: Span, known: list[str]) -> Iterator[Suspicion]:
    parameter, position, keeps = _CHOOSING[last_name(call.node)]
    given = argument(call, parameter, position)
    label = next((name for name in _LABELS if name in known), None)
    if given is None:
        return
    names = setup.constant(given)
    names = [names] if isinstance(names, str) else names
    if isinstance(names, list | tuple):
        has_labels = any(name in _LABELS for name in names)
        if keeps != has_labels and (has_labels or label or not known):
            right = [*names, label or "label"] if keeps else [n for n in names if n not in _LABELS]
            fix = make_fix(_KEEP, replace(given, repr(right)), assumption=_HOLDS_THEM)
            yield from clue(given, "leaves the labels out", fix)
    elif not keeps and _is_every_column(setup, given):
        made = columns.written_columns(setup, setup.behind(argument(call, "function", 0)))
        if not any(map(LIKE_LABELS.search, made)):
            rest = f"[name for name in {{}} if name != {json.dumps(label)}]"
            fix = make_fix(_KEEP, wrap(given, rest) if label else (), assumption=_HOLDS_THEM)
            yield from clue(given, "removes every column, the labels too", fix)


def _is_every_column(setup: Setup, given: Span) -> bool:
    return any(
        last_name(span.node) in ("column_names", "features") for span in setup.meanings(given)
    )


def _misnamed(setup: Setup, written: dict[str, Span], known: list[str]) -> Iterator[Suspicion]:
    """Blames a label column not named `labels`. Only library collators rename `label`."""
    if set(known) & set(_LABELS if setup.trainer or setup.collator else ["labels"]):
        return
    parts = (node for call in setup.encodings for node in ast.walk(call.node))
    texts = [node.value for node in parts if isinstance(node, ast.Constant)]
    spare = [name for name in known if name not in (*columns.TOKENIZED, *texts)]
    names = [name for name in spare if LIKE_LABELS.search(name)] or spare * (len(spare) == 1)
    for name in names[:1]:
        place = written.get(name) or next(iter(setup.methods("map", among=setup.data)), None)
        renamed = wrap(place, f'{{}}.rename_column({json.dumps(name)}, "labels")')
        edits = set_literal(place, "labels") if name in written else renamed
        fix = make_fix(f"Rename {code(name)} to `labels`", edits, assumption=_HOLDS_THEM)
        note = f"the model takes `labels`, and not {code(name)}"
        yield from clue(place, note, fix, strength=SURE if len(names) == 1 else FAIR)

"""Padding that reaches `one_hot`, which has no `ignore_index`."""

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Rule
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth_rules.support.blame import report
from torchsleuth_rules.support.edits import append_call, make_fix, wrap
from torchsleuth_rules.support.names import DEFAULT_IGNORED
from torchsleuth_rules.support.strays import Stray
from torchsleuth_rules.support.wording import callee
from torchsleuth_rules.targets.labels import ONE_HOT, is_filler

_FILLING = ("setitem", "pad", "pad_sequence", "masked_fill", "masked_fill_", "full", "full_like")


def is_encoded_filler(stray: Stray) -> bool:
    """A small negative label may be a class, as in -1, 0 and 1, unless it was filled in."""
    if stray.operation.name != ONE_HOT or not is_filler(stray):
        return False
    if not stray.is_negative or stray.value.same(DEFAULT_IGNORED):
        return True
    values = stray.tensor.values
    has_own_column = stray.size is not None and stray.size.constant == values.high - values.low + 1
    is_filled_in = any(origin.note.endswith(_FILLING) for origin in stray.value.origins)
    return is_filled_in and not has_own_column


def encoded_filler(rule: Rule, stray: Stray) -> Finding:
    """The padding is meant, and a loss nearby may need it, so the encoding is what must change."""
    encoder = callee(stray.operation.span)
    return report(
        rule,
        stray.conflict(rule.name),
        f"the labels are padded with {stray.value}, which {encoder} cannot skip",
        label="takes only class numbers",
        related=[Related(stray.entry.location, f"label {stray.value} comes from here")],
        fixes=[_zero_rows(stray)],
    )


def _zero_rows(stray: Stray) -> Fix | None:
    labels = stray.operand.span
    if not isinstance(labels.node, ast.Name | ast.Attribute):
        return None
    name, filler = labels.text, stray.value
    return make_fix(
        f"Encode {filler} as a row of zeros",
        append_call(labels, f"masked_fill({name} == {filler}, 0)"),
        wrap(stray.operation.span, f"{{}} * ({name} != {filler}).unsqueeze(-1)"),
        assumption=f"{filler} marks elements that belong to no class",
    )

"""Padding that reaches `one_hot`, which has no `ignore_index`."""

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Rule
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth_rules.support.blame import report
from torchsleuth_rules.support.edits import append_call, make_fix, wrap
from torchsleuth_rules.support.strays import Stray
from torchsleuth_rules.support.wording import callee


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

"""Messages and fixes for a column and a flat tensor that broadcast on the way to the loss."""

from __future__ import annotations

import ast

from torchsleuth.findings import Fix
from torchsleuth.rehearsal.gauges.flow import Crossing
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.edits import append_call, make_fix
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.wording import code, shape_text


def crossing_text(crossing: Crossing, span: Span | None) -> str:
    shapes = map(shape_text, (crossing.column, crossing.flat))
    names = [f"{code(side)} " for side in _sides(crossing, span)] or ["", ""]
    column, flat = (name + shape for name, shape in zip(names, shapes, strict=True))
    effect = "every prediction is compared with every target"
    if not crossing.is_loss:
        rows = crossing.flat[0]
        effect = f"the loss counts all {rows} x {rows} pairs of samples"
    return f"{column} is broadcast against {flat}, so {effect}"


def crossing_fixes(crossing: Crossing, span: Span | None) -> list[Fix | None]:
    sides = _sides(crossing, span)
    if not sides or 1 not in crossing.column:
        return []
    axis = crossing.column.index(1)
    return [
        make_fix(
            f"Apply `{call}` to {code(side)}",
            append_call(side, call),
            assumption="each sample has one prediction and one target",
        )
        for side, call in zip(sides, (f"squeeze({axis})", f"unsqueeze({axis})"), strict=True)
    ]


def _sides(crossing: Crossing, span: Span | None) -> list[Span]:
    """Returns [column, flat tensor], if the user's expression has just those two operands."""
    act = crossing.act
    if span is None or len(act.shapes) != 2:
        return []
    is_direct = crossing.is_loss and (act.layer is None or act.layer.library in ("", "torch"))
    if isinstance(span.node, ast.BinOp):
        sides = [child(span, span.node.left), child(span, span.node.right)]
    elif is_direct and isinstance(span.node, ast.Call) and len(span.node.args) == 2:
        sides = given_to(span)[:2]
    else:
        return []
    return sides if crossing.is_column_first else sides[::-1]

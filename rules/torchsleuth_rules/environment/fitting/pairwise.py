"""Rewrites a sum over all pairs of rows, so that the broadcast tensor is never made."""

from __future__ import annotations

import ast
import re

from torchsleuth.findings import Fix
from torchsleuth.source.values import Span
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.places import child

_DOWN = re.compile(r"(.+)(?:\[:, None(?:, :)?\]|\.unsqueeze\((?:dim=)?1\))")
_ACROSS = re.compile(r"(.+)(?:\[None(?:, :){0,2}\]|\.unsqueeze\((?:dim=)?0\))")
_NEW_AXIS = re.compile(r"(?:\[[^][]{0,40}None[^][]{0,40}\]|\.unsqueeze\([^()]{1,20}\))$")
_LAST = r"(?:dim=|axis=)?(?:-1|2)"
# `P` stands for the broadcast, in the spelling of `ast.unparse`.
_FORMS = (
    (ast.Sub, rf"(?:P\.pow\(2\)|P\.square\(\)|\(P \*\* 2\))\.sum\({_LAST}\)", "{cdist}.pow(2)"),
    (ast.Sub, rf"torch\.sum\((?:P\.pow\(2\)|P \*\* 2), {_LAST}\)", "{cdist}.pow(2)"),
    (ast.Sub, r"(?:P\.norm\(|torch\.(?:linalg\.)?norm\(P, )(?:p=2, )?dim=(?:-1|2)\)", "{cdist}"),
    (ast.Sub, rf"P\.abs\(\)\.sum\({_LAST}\)", "{{torch.cdist}}({a}, {b}, p=1)"),
    (ast.Mult, rf"P\.sum\({_LAST}\)|torch\.sum\(P, {_LAST}\)", "{a} @ {b}.T"),
)


def broadcast_in(statement: Span | None) -> Span | None:
    """The first sum, difference or product of which an operand has been given a new axis."""
    for node in ast.walk(statement.node) if statement else ():
        if statement and isinstance(node, ast.BinOp):
            sides = (side for side in (node.left, node.right) if not isinstance(side, ast.BinOp))
            if any(_NEW_AXIS.search(ast.unparse(side)) for side in sides):
                return child(statement, node)
    return None


def without_pairs(statement: Span | None) -> Fix | None:
    broadcast = broadcast_in(statement)
    if statement is None or broadcast is None or not isinstance(broadcast.node, ast.BinOp):
        return None
    pair = broadcast.node
    down = _DOWN.fullmatch(ast.unparse(pair.left))
    across = _ACROSS.fullmatch(ast.unparse(pair.right))
    if not (down and across) or any(isinstance(n, ast.BinOp) for n in (pair.left, pair.right)):
        return None
    a, b, own = down[1], across[1], ast.unparse(pair)
    for node in ast.walk(statement.node):
        text = ast.unparse(node).replace(f"({own}, ", "(P, ").replace(f"({own})", "P")
        for operator, form, template in _FORMS if isinstance(node, ast.Call) else ():
            if isinstance(pair.op, operator) and re.fullmatch(form, text):
                new = template.format(a=a, b=b, cdist=f"{{torch.cdist}}({a}, {b})")
                return edits.make_fix(
                    "Compute it without holding every pair's features",
                    edits.replace(child(statement, node), new),
                    assumption="both operands are matrices, and other rounding does no harm",
                )
    return None

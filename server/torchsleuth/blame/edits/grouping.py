"""Edits that add parentheses, for an operator that binds the wrong operands."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.edits.effects import TELLING, effect_of
from torchsleuth.blame.site import Candidate, Site
from torchsleuth.provenance.arithmetic import combined, whole_number

_NEUTRAL: dict[type[ast.operator], int] = {ast.Mult: 1, ast.FloorDiv: 1, ast.Add: 0, ast.Sub: 0}


def other_groupings(site: Site) -> Iterator[Candidate]:
    match site.parent:
        case ast.IfExp(test, ast.BinOp(left, sign, right) as body, other) if other is site.node:
            if site.number is not None and site.number == _NEUTRAL.get(type(sign)):
                choice = ast.BinOp(left, sign, ast.IfExp(test, right, other))
                traits = {"regrouped", "neutral_else"}
                traits |= effect_of(site, whole_number(body.left, site.sizes))
                yield site.replaced(ast.unparse(choice), traits, site.parent)
    if isinstance(site.node, ast.BinOp) and site.number is not None:
        for new in _rotations(site.node):
            sides = [whole_number(side, site.sizes) for side in (new.left, new.right)]
            value = None if None in sides else combined(type(new.op), sides[0] or 0, sides[1] or 0)
            if (effect := effect_of(site, value)) & TELLING:
                yield site.replaced(ast.unparse(new), {"regrouped", *effect})


def _rotations(node: ast.BinOp) -> Iterator[ast.BinOp]:
    """The same operands and operators in the same order, with the other operator applied last."""
    if isinstance(inner := node.left, ast.BinOp):
        yield ast.BinOp(inner.left, inner.op, ast.BinOp(inner.right, node.op, node.right))
    if isinstance(inner := node.right, ast.BinOp):
        yield ast.BinOp(ast.BinOp(node.left, node.op, inner.left), inner.op, inner.right)

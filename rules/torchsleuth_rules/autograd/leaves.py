"""What the text shows of a leaf that is written to: whether it is trained, or is a total."""

from __future__ import annotations

import ast

from torchsleuth.source.values import Span
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child, is_part_of, mentions_of, parent, scope_of
from torchsleuth_rules.support.scopes import assigned_values


def is_trained(leaf: Span, write: Span) -> bool:
    """Whether it must stay a leaf.

    It must if its `grad` is read, if it is listed as for an optimizer, or if the write computes
    its change from it, as weight decay does.
    """
    kind = type(leaf.node)
    spans = (child(leaf, node) for node in ast.walk(scope_of(leaf)) if type(node) is kind)
    others = [span for span in spans if span.node is not leaf.node and span.text == leaf.text]
    return any(
        is_part_of(other, write)
        or isinstance(parent(other), ast.List)
        or getattr(parent(other), "attr", "") == "grad"
        for other in others
    )


def is_read_elsewhere(leaf: Span, write: Span) -> bool:
    """Whether other code would see a new value under this name. Any code may read an attribute."""
    if not isinstance(leaf.node, ast.Name):
        return True
    reads = (m for m in mentions_of(leaf) if isinstance(vars(m.node)["ctx"], ast.Load))
    return any(not is_part_of(read, write) for read in reads)


def starts_at_zero(leaf: Span) -> bool:
    """Whether its scope creates it as `torch.zeros(...)`, `torch.tensor(0.0)` or the like."""
    values = assigned_values(leaf) if isinstance(leaf.node, ast.Name) else ()
    return any(_makes_zeros(node) for value in values if value for node in ast.walk(value))


def _makes_zeros(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = last_name(node).lower()
    contents = [n.value for a in node.args[:1] for n in ast.walk(a) if isinstance(n, ast.Constant)]
    return "zeros" in name or (name.endswith("tensor") and contents == [0])

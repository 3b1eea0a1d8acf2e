"""The parts of a call as the user wrote it."""

from __future__ import annotations

import ast

from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import library_name, method_owner
from torchsleuth_rules.support.places import child


def is_function_call(call: Span | None) -> bool:
    """Whether it is `torch.f(x)` rather than `x.f()`."""
    return library_name(call).startswith(("torch.", "numpy."))


def receiver(call: Span | None) -> Span | None:
    """The tensor that a function or method works on."""
    if call is None or not isinstance(call.node, ast.Call):
        return None
    if is_function_call(call):
        return child(call, call.node.args[0]) if call.node.args else None
    return method_owner(call)


def size_arguments(call: Span | None, *, of_tensor: bool) -> list[Span]:
    """The sizes, given one by one or as a tuple. `of_tensor` says that a tensor comes first."""
    if call is None or not isinstance(call.node, ast.Call):
        return []
    nodes = call.node.args[of_tensor and is_function_call(call) :]
    grouped = next((node for node in nodes if isinstance(node, ast.Tuple | ast.List)), None)
    nodes = grouped.elts if grouped else nodes
    if any(isinstance(node, ast.Starred) for node in nodes):
        return []
    return [child(call, node) for node in nodes]


def whole_number(span: Span | None) -> int | None:
    node = span.node if span else None
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and span is not None:
        inner = whole_number(child(span, node.operand))
        return inner and -inner
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def plain_name(span: Span | None) -> str | None:
    """Its text, if it can be repeated without computing anything twice."""
    node = span.node if span else None
    while isinstance(node, ast.Attribute):
        node = node.value
    return span.text if span and isinstance(node, ast.Name) else None

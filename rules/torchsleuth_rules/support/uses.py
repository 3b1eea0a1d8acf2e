"""What the text does with a tensor, for fixes that must hold on paths that were not followed.

Whatever is not listed here may keep the tensor, write to it or take its gradient.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import library_name, method_owner
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child, parent
from torchsleuth_rules.support.scopes import is_builtin, is_only_imported

_ARITHMETIC, _COMPARISON, _FORMATTING, _SUBSCRIPT = "a + b", "a < b", "f'{a}'", "a[b]"
_OPERATORS: dict[type, str] = {
    ast.BinOp: _ARITHMETIC,
    ast.Compare: _COMPARISON,
    ast.FormattedValue: _FORMATTING,
}
_MAY_SHARE_MEMORY = {
    *("view", "view_as", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "t"),
    *("transpose", "permute", "expand", "expand_as", "detach", "numpy", "to", "cpu", "cuda"),
    *("float", "double", "half", "long", "int", "bool", _SUBSCRIPT),
}
_PLAIN_DATA = {
    *("item", "tolist", "size", "numel", "argmax", "argmin", _COMPARISON, _FORMATTING),
    *("builtins.print", "builtins.float", "builtins.int", "builtins.len"),
}
_NEW_TENSOR = {
    *("sum", "mean", "std", "max", "min", "abs", "exp", "log", "sqrt", "square", "pow", "eq"),
    *("softmax", "log_softmax", "sigmoid", "matmul", "mul", "div", "add", "sub", "clone", "copy"),
    *("torch.matmul", "torch.bmm", "torch.cat", "torch.stack", "torch.sum", "torch.mean"),
    *(f"torch.nn.functional.{name}" for name in ("cross_entropy", "nll_loss", "mse_loss")),
    *("builtins.sum", _ARITHMETIC),
}
_HARMLESS = _MAY_SHARE_MEMORY | _PLAIN_DATA | _NEW_TENSOR


def is_read_at_once(tensor: Span) -> bool:
    """Whether a copy would do as well: nothing writes to it, keeps it, or runs before the read."""
    for word, use in _uses(tensor):
        if word not in _MAY_SHARE_MEMORY:
            return word in _HARMLESS and _changes_nothing(use, apart_from=tensor)
    return False


def is_written_through(tensor: Span) -> bool:
    """Whether the same expression goes on to write to its memory."""
    for word, use in _uses(tensor):
        if word not in _MAY_SHARE_MEMORY:
            return word in ("out=", "fill") or word.endswith("_")
        if not isinstance(getattr(use.node, "ctx", ast.Load()), ast.Load):
            return True
    return False


def is_used_without_gradient(value: Span) -> bool:
    for word, _ in _uses(value):
        if word in _PLAIN_DATA or word == "detach":
            return True
        if word not in _HARMLESS:
            break
    return False


def is_temporary(tensor: Span) -> bool:
    """Whether its memory was made in this expression, so that no name can share it."""
    node = tensor.node
    if isinstance(node, ast.BinOp):
        return True
    word, owner = _called(tensor), method_owner(tensor)
    if word in _MAY_SHARE_MEMORY and owner is not None:
        return is_temporary(owner)
    return word in _NEW_TENSOR


def _uses(span: Span) -> Iterator[tuple[str, Span]]:
    """The operations that the expression goes into, one after the other."""
    while (around := parent(span)) is not None:
        inner, span = span.node, child(span, around)
        if isinstance(around, ast.Attribute) and isinstance(call := parent(span), ast.Call):
            if call.func is not around:
                return
            span = child(span, call)
            yield _called(span), span
        elif isinstance(around, ast.Call) and inner in around.args and _function_name(span):
            yield _called(span), span
        elif isinstance(around, ast.keyword) and around.arg == "out":
            yield "out=", span
        elif isinstance(around, ast.Subscript) and around.value is inner:
            yield _SUBSCRIPT, span
        elif word := _OPERATORS.get(type(around)):
            yield word, span
        else:
            return


def _function_name(call: Span) -> str:
    """The dotted name of a called function, if nothing else can be behind its spelling."""
    root = call.node.func if isinstance(call.node, ast.Call) else None
    is_bare = isinstance(root, ast.Name)
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name):
        return ""
    if is_bare and is_builtin(root.id, call):
        return f"builtins.{root.id}"
    return library_name(call) if is_only_imported(root.id, call) else ""


def _called(call: Span) -> str:
    """The function's dotted name or the method's name. Empty if the call may have `out=`."""
    node = call.node
    if not isinstance(node, ast.Call) or any(word.arg in ("out", None) for word in node.keywords):
        return ""
    owner = method_owner(call)
    is_method = owner is not None and owner.text != "self"
    return _function_name(call) or (last_name(node) if is_method else "")


def _changes_nothing(expression: Span, apart_from: Span) -> bool:
    first = set(ast.walk(apart_from.node))
    others = (node for node in ast.walk(expression.node) if node not in first)
    return all(
        _called(child(expression, node)) in _HARMLESS
        for node in others
        if isinstance(node, ast.Call | ast.Await | ast.Yield | ast.YieldFrom)
    )

"""When an expression needs parentheses."""

from __future__ import annotations

import ast

_TUPLE, _NAMED, _TEST, _OR, _AND, _NOT, _COMPARE = range(7)
_BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT, _SUM, _PRODUCT, _SIGN, _POWER, _AWAIT, _ATOM = range(7, 17)

_OPERATORS: dict[type[ast.AST], int] = {
    ast.Or: _OR,
    ast.And: _AND,
    ast.Not: _NOT,
    ast.BitOr: _BIT_OR,
    ast.BitXor: _BIT_XOR,
    ast.BitAnd: _BIT_AND,
    ast.Pow: _POWER,
    **dict.fromkeys((ast.LShift, ast.RShift), _SHIFT),
    **dict.fromkeys((ast.Add, ast.Sub), _SUM),
    **dict.fromkeys((ast.Mult, ast.MatMult, ast.Div, ast.FloorDiv, ast.Mod), _PRODUCT),
    **dict.fromkeys((ast.UAdd, ast.USub, ast.Invert), _SIGN),
}
_NODES: dict[type[ast.AST], int] = {
    ast.Compare: _COMPARE,
    ast.Await: _AWAIT,
    ast.NamedExpr: _NAMED,
    **dict.fromkeys((ast.IfExp, ast.Lambda), _TEST),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _TUPLE),
}


def binding(node: ast.AST, text: str) -> int:
    """How tightly the expression holds together, as it is written in `text`."""
    if isinstance(node, ast.BinOp | ast.BoolOp | ast.UnaryOp):
        return _OPERATORS[type(node.op)]
    if isinstance(node, ast.Tuple):
        return _ATOM if _is_enclosed(text) else _TUPLE
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return _AWAIT  # `1.real` does not parse.
    return _NODES.get(type(node), _ATOM)


def demanded(parent: ast.AST | None, child: ast.AST) -> int:
    """The least binding that an expression in `child`'s place can have without parentheses."""
    if isinstance(parent, ast.BinOp):
        own = _OPERATORS[type(parent.op)]
        if own == _POWER:
            return _AWAIT if child is parent.left else _SIGN
        return own if child is parent.left else own + 1
    if isinstance(parent, ast.BoolOp | ast.Compare):
        return binding(parent, "") + 1
    if isinstance(parent, ast.UnaryOp):
        return binding(parent, "")
    if isinstance(parent, ast.Attribute | ast.Subscript | ast.Await) and child is parent.value:
        return _ATOM
    if isinstance(parent, ast.Call) and child is parent.func:
        return _ATOM
    if isinstance(parent, ast.Starred):
        return _BIT_OR
    if isinstance(parent, ast.IfExp | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return _OR
    return _TUPLE if isinstance(parent, ast.stmt | ast.Subscript | None) else _TEST


def _is_enclosed(text: str) -> bool:
    """Whether a tuple has its own parentheses, unlike `(a), (b)`."""
    try:
        listed = ast.parse(f"[{text}\n]", mode="eval").body
    except SyntaxError:
        return False
    return isinstance(listed, ast.List) and len(listed.elts) == 1 and text.endswith(")")

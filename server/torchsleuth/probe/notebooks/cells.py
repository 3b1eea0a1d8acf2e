"""Compiles a notebook's script, reordering its cells from top-to-bottom into execution order.

Each cell ends with `__end_of_cell__(turn, may_fail)`. Turns count from 1, and a cell whose turn is
0 is commented out. A magic is a call of `__magic__` with its text.
"""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any

END_OF_CELL = "__end_of_cell__"
MAGIC = "__magic__"


def is_notebook(filename: str, source: bytes) -> bool:
    return filename.endswith(".ipynb") and f"\n{END_OF_CELL}(".encode() in b"\n" + source


def compile_module(tree: ast.Module, filename: str, source: bytes) -> CodeType:
    flags = 0
    if is_notebook(filename, source):
        tree.body = _in_order(tree.body)
        flags = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
    code: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return code


def _in_order(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Also moves `__future__` imports first and drops `global`, as one module requires."""
    turns: dict[int, list[ast.stmt]] = {0: []}
    cell: list[ast.stmt] = []
    for statement in statements:
        call: Any = getattr(statement, "value", None)
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            turns[0].append(statement)
        elif isinstance(call, ast.Call) and getattr(call.func, "id", "") == END_OF_CELL:
            turn, may_fail = map(ast.literal_eval, call.args)
            turns.setdefault(turn, []).extend([_tolerated(cell)] if may_fail and cell else cell)
            cell = []
        else:
            cell.append(_WithoutGlobal().visit(statement))
    return [statement for turn in sorted(turns) for statement in turns[turn]]


def _tolerated(cell: list[ast.stmt]) -> ast.stmt:
    handler = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
    return ast.fix_missing_locations(ast.copy_location(ast.Try(cell, [handler], [], []), cell[0]))


class _WithoutGlobal(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Global):
            return ast.copy_location(ast.Pass(), node)
        is_scope = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.expr))
        return node if is_scope else self.generic_visit(node)

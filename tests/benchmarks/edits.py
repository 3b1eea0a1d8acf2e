"""The edit that the benchmarks make."""

import ast
from functools import cache


def with_statement(text, statement):
    """The text with one more statement, in a function half-way down if there is any."""
    lines = text.splitlines(keepends=True)
    line, column = _middle(text)
    return "".join([*lines[: line - 1], f"{' ' * column}{statement}\n", *lines[line - 1 :]])


@cache
def _middle(text):
    count = text.count("\n")
    functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    places = [
        (last.lineno, last.col_offset)
        for function in functions
        if (last := function.body[-1]).lineno > function.lineno
        and not getattr(last, "decorator_list", None)
    ]
    return min(places, key=lambda place: abs(place[0] - count // 2), default=(count + 1, 0))

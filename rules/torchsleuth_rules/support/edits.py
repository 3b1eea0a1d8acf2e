"""Small edits to expressions, which leave comments and formatting alone.

Every function gives the edits, or none when the change cannot be made; `make_fix` then gives no
fix. In new text, `{torch.sigmoid}` is spelled through the file's imports, which are added if need
be. Parentheses are put wherever the new text needs them.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from itertools import pairwise

from torchsleuth.findings import Edit, Fix
from torchsleuth.source.precedence import binding, demanded
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.imports import spell_all
from torchsleuth_rules.support.places import child, end_of, parent, start_of

Edits = tuple[Edit, ...]

_HOLE = "torchsleuth_hole"


def make_fix(title: str, *parts: Iterable[Edit], assumption: str | None = None) -> Fix | None:
    """Joins the parts into one fix. None if any part is empty, or two edits overlap."""
    groups = [tuple(part) for part in parts]
    if not groups or not all(groups):
        return None
    edits = sorted({edit for group in groups for edit in group})
    for first, second in pairwise(edits):
        one, other = first.location, second.location
        if one.path == other.path and (other.line, other.column) < (one.end_line, one.end_column):
            return None
    return Fix(title, tuple(edits), assumption)


def replace(span: Span | None, text: str) -> Edits:
    """Replaces the expression with `text`."""
    if span is None or not _is_expression(span):
        return ()
    spelled = spell_all(span, text)
    node = _parse(spelled.text)
    if node is None:
        return ()
    text = f"({spelled.text})" if _must_enclose(span, node, spelled.text) else spelled.text
    return (*spelled.imports, Edit(span.location, text))


def wrap(span: Span | None, template: str) -> Edits:
    """Wraps the expression in a template, such as `{torch.sigmoid}({})` or `{} - 1`."""
    if span is None or not _is_expression(span):
        return ()
    spelled = spell_all(span, template)
    before, _, after = spelled.text.partition("{}")
    outer = _parse(before + _HOLE + after)
    if outer is None:
        return ()
    if binding(span.node, span.text) < _demanded_of_hole(outer):
        before, after = f"{before}(", f"){after}"
    if _must_enclose(span, outer, before + _HOLE + after):
        before, after = f"({before}", f"{after})"
    place = span.location
    edits = (Edit(start_of(place), before), Edit(end_of(place), after))
    return (*spelled.imports, *(edit for edit in edits if edit.text))


def append_call(span: Span | None, call: str) -> Edits:
    """`append_call(span, "long()")` turns `a + b` into `(a + b).long()`."""
    return wrap(span, f"{{}}.{call}")


def unwrap(span: Span | None, inner: ast.AST) -> Edits:
    """Leaves only `inner` of the expression, as when a call around it is dropped."""
    return replace(span, child(span, inner).text) if span else ()


def shift(span: Span | None, amount: int) -> Edits:
    """Adds a whole number: `5` becomes `6`, `n` becomes `n + 1`, and `n - 1` becomes `n`."""
    if span is None or not amount:
        return ()
    node = span.node
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return (Edit(span.location, str(node.value + amount)),)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        last = node.right
        if isinstance(last, ast.Constant) and type(last.value) is int:
            total = amount + (last.value if isinstance(node.op, ast.Add) else -last.value)
            rest = operand_text(child(span, node.left), "{} + 1")
            return replace(span, f"{rest}{_signed(total)}" if total else rest)
    return wrap(span, f"{{}}{_signed(amount)}")


def operand_text(span: Span, template: str) -> str:
    """The span's text, in parentheses if it needs them to stand for `{}` in `template`."""
    outer = _parse(template.replace("{}", _HOLE))
    text = span.text
    loose = outer is not None and binding(span.node, text) < _demanded_of_hole(outer)
    return f"({text})" if loose or not _parses_bare(text) else text


def _signed(amount: int) -> str:
    return f" + {amount}" if amount > 0 else f" - {-amount}"


def _is_expression(span: Span) -> bool:
    return isinstance(span.node, ast.expr) and not isinstance(span.node, ast.Starred | ast.Slice)


def _parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(f"({text}\n)", mode="eval").body
    except SyntaxError:
        return None


def _parses_bare(text: str) -> bool:
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return False
    return True


def _demanded_of_hole(outer: ast.expr) -> int:
    for node in ast.walk(outer):
        for part in ast.iter_child_nodes(node):
            if isinstance(part, ast.Name) and part.id == _HOLE:
                return demanded(node, part)
    return 0


def _must_enclose(span: Span, new: ast.expr, text: str) -> bool:
    around = parent(span)
    loose = binding(new, text) < demanded(around, span.node) or not _parses_bare(text)
    alone = not isinstance(around, ast.Call) or not isinstance(new, ast.Tuple)
    return loose and not (alone and _is_parenthesized(span))


def _is_parenthesized(span: Span) -> bool:
    if not isinstance(span.file, Syntax):
        return False
    place, lines = span.location, span.file.lines
    before = "".join(lines[max(place.line - 2, 0) : place.line - 1])
    before += lines[place.line - 1][: place.column - 1]
    after = lines[place.end_line - 1][place.end_column - 1 :]
    after += "".join(lines[place.end_line : place.end_line + 1])
    return before.rstrip().endswith("(") and after.lstrip().startswith(")")

"""Edits to whole statements. See `edits` for the conventions.

Any node of a statement stands for it. New text is written without indentation, and four spaces
in it are one level. A statement that shares its line with another is never touched.
"""

from __future__ import annotations

import ast

from torchsleuth.findings import Edit, Location, bare_lines
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.edits import Edits
from torchsleuth_rules.support.imports import spell_all
from torchsleuth_rules.support.places import child, end_of, file_lines, parent, statement_of


def insert_before(span: Span | None, text: str) -> Edits:
    statement = _alone(span)
    if statement is None:
        return ()
    spelled = spell_all(statement, text)
    place = _line_start(statement, _first_line(statement))
    return (*spelled.imports, Edit(place, _indented(spelled.text, _indent(statement))))


def insert_after(span: Span | None, text: str) -> Edits:
    statement = _alone(span)
    if statement is None:
        return ()
    spelled = spell_all(statement, text)
    block = _indented(spelled.text, _indent(statement))
    last = statement.location.end_line
    column = len(file_lines(statement)[last - 1].rstrip("\r\n")) + 1
    place = Location(statement.file.path, last, column, last, column)
    return (*spelled.imports, Edit(place, "\n" + block.rstrip("\n")))


def replace_statement(span: Span | None, text: str) -> Edits:
    statement = _alone(span)
    if statement is None:
        return ()
    spelled = spell_all(statement, text)
    block = _indented(spelled.text, _indent(statement)).strip()
    return (*spelled.imports, Edit(statement.location, block))


def delete_statement(span: Span | None) -> Edits:
    """Deletes a statement but not its comment. A block's only statement becomes `pass`."""
    statement = _alone(span)
    if statement is None:
        return ()
    if len(block_of(statement)) == 1:
        return (Edit(statement.location, "pass"),)
    place, end = statement.location, end_of(statement.location)
    rest = file_lines(statement)[end.line - 1][end.column - 1 :]
    if rest.strip():
        comment = end.column + len(rest) - len(rest.lstrip())
        return (Edit(Location(place.path, place.line, place.column, end.line, comment), ""),)
    return (Edit(Location(place.path, _first_line(statement), 1, end.line + 1, 1), ""),)


def indent_under(first: Span | None, last: Span | None, heading: str) -> Edits:
    """Moves neighbouring statements of one block under a new `with` or `if` line."""
    first, last = _alone(first), _alone(last)
    if first is None or last is None or last.node not in block_of(first):
        return ()
    indent = _indent(first)
    level = "\t" if "\t" in indent else "    "
    spelled = spell_all(first, heading)
    start, lines = _first_line(first), file_lines(first)
    in_strings = {
        number
        for statement in block_of(first)
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant | ast.JoinedStr)
        for number in range(node.lineno + 1, (node.end_lineno or 0) + 1)
    }
    edits = [Edit(_indent_start(first, start), f"{indent}{spelled.text}\n{level}")]
    edits += (
        Edit(_indent_start(first, number), level)
        for number in range(start + 1, last.location.end_line + 1)
        if lines[number - 1].strip() and number not in in_strings
    )
    return (*spelled.imports, *edits)


def block_of(statement: Span) -> list[ast.stmt]:
    """The statement and its siblings, in order."""
    around = parent(statement)
    blocks = (getattr(around, name, []) for name in ("body", "orelse", "finalbody"))
    return next((b for b in blocks if isinstance(b, list) and statement.node in b), [])


def _alone(span: Span | None) -> Span | None:
    statement = span and statement_of(span)
    if statement is None or not isinstance(statement.file, Syntax):
        return None
    place, lines = statement.location, file_lines(statement)
    after = lines[place.end_line - 1][place.end_column - 1 :].strip()
    if lines[place.line - 1][: place.column - 1].strip() or after[:1] not in ("", "#"):
        return None
    is_elif = isinstance(statement.node, ast.If) and statement.text.startswith("elif")
    return None if is_elif else statement


def _first_line(statement: Span) -> int:
    decorators = getattr(statement.node, "decorator_list", [])
    return child(statement, decorators[0] if decorators else statement.node).location.line


def _indent(statement: Span) -> str:
    place = statement.location
    return file_lines(statement)[place.line - 1][: place.column - 1].rpartition("\f")[2]


def _line_start(statement: Span, line: int) -> Location:
    return Location(statement.file.path, line, 1, line, 1)


def _indent_start(statement: Span, line: int) -> Location:
    """Where a line's indentation begins: after the last form feed, which resets it."""
    text = file_lines(statement)[line - 1]
    column = text.rfind("\f", 0, len(text) - len(text.lstrip())) + 2
    return Location(statement.file.path, line, column, line, column)


def _indented(text: str, indent: str) -> str:
    lines = bare_lines(text)
    if "\t" in indent:
        lines = ["\t" * ((len(line) - len(line.lstrip())) // 4) + line.lstrip() for line in lines]
    return "".join(f"{indent}{line}\n" if line else "\n" for line in lines)

"""Finds the syntax at a location from a log or a replay, and the syntax around that."""

from __future__ import annotations

import ast
from contextlib import suppress

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Location
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span


def span_at(facts: Facts | None, place: Location | None) -> Span | None:
    """The expression at exactly `place`, or the statement there when only the line is known."""
    syntax = facts.syntax(place.path) if facts and place else None
    if syntax is None or place is None:
        return None
    node = syntax.node_at(place) if place.column else syntax.statement_at(place)
    if node is None or (place.column and syntax.location(node) != place):
        return None
    return syntax.span(node)


def statement_at(facts: Facts | None, place: Location) -> Span | None:
    """The statement on the place's first line."""
    return span_at(facts, Location(place.path, place.line))


def raised_statement(failure: Failure) -> Span | None:
    """The statement that raised: from the source, or else as the traceback quotes it.

    A quoted statement gives the user's names, but its locations are not in any file.
    """
    site = failure.stack[-1] if failure.stack else None
    if site and failure.facts and failure.facts.syntax(site.path):
        return statement_at(failure.facts, site)
    quoted = next((f.source.strip() for f in reversed(failure.incident.frames) if f.is_user), "")
    # A paste often cuts or damages the arguments at the end of a call.
    for text in (quoted, quoted.rpartition(",")[0] + ")", f"{quoted} pass"):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            tree = ast.parse(text)
            if tree.body:
                return Syntax("", text, tree).span(tree.body[0])
    return None


def is_quoted(span: Span) -> bool:
    return not span.file.path


def child(span: Span, node: ast.AST) -> Span:
    """A span for another node of the same file."""
    return Span(span.file, node)


def ancestors(span: Span) -> list[ast.AST]:
    """The nodes around it, innermost first. A value in a configuration file has none."""
    return span.file.ancestors(span.node) if isinstance(span.file, Syntax) else []


def file_lines(span: Span) -> list[str]:
    return span.file.lines if isinstance(span.file, Syntax) else []


def parent(span: Span) -> ast.AST | None:
    return next(iter(ancestors(span)), None)


def statement_of(span: Span) -> Span | None:
    """The innermost statement that it is, or is part of."""
    nodes = (span.node, *ancestors(span))
    return next((child(span, node) for node in nodes if isinstance(node, ast.stmt)), None)


def function_of(span: Span) -> Span | None:
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    return next((child(span, node) for node in ancestors(span) if isinstance(node, kinds)), None)


def function_name(span: Span | None) -> str:
    function = function_of(span) if span else None
    return getattr(function.node, "name", "") if function else ""


def scope_of(span: Span) -> ast.AST:
    """The function that it is in, or else its module."""
    function = function_of(span)
    return function.node if function else [span.node, *ancestors(span)][-1]


def loop_of(span: Span) -> ast.AST | None:
    """The innermost `for` statement or list comprehension that it is, or is part of."""
    nodes = (span.node, *ancestors(span))
    return next((node for node in nodes if isinstance(node, ast.For | ast.ListComp)), None)


def mentions_of(name: Span) -> list[Span]:
    """Every place where its scope reads or binds this plain name, itself included."""
    if not isinstance(name.node, ast.Name):
        return []
    names = (node for node in ast.walk(scope_of(name)) if isinstance(node, ast.Name))
    return [child(name, node) for node in names if node.id == name.node.id]


def in_same_function(first: Span, second: Span) -> bool:
    return first.file is second.file and function_of(first) == function_of(second)


def is_part_of(part: Span, whole: Span) -> bool:
    """Whether `part` is written inside `whole`. An operand that a container passes on is not."""
    return part != whole and part.node in ast.walk(whole.node)


def header(span: Span) -> Location:
    """The first line of a compound statement or handler, which is enough to underline."""
    place = span.location
    first_line = span.text.splitlines()[0].partition("#")[0].rstrip()
    return Location(
        place.path, place.line, place.column, place.line, place.column + len(first_line)
    )


def start_of(place: Location) -> Location:
    return Location(place.path, place.line, place.column, place.line, place.column)


def end_of(place: Location) -> Location:
    line, column = place.end_line, place.end_column
    return Location(place.path, line, column, line, column)


def between(first: Location, last: Location) -> Location:
    """From the start of `first` to the end of `last`."""
    return Location(first.path, first.line, first.column, last.end_line, last.end_column)

"""Edits to a call: its arguments and the name that it calls. See `edits` for the conventions."""

from __future__ import annotations

import ast

from torchsleuth.findings import Edit, Location, split_lines
from torchsleuth.source.values import Span
from torchsleuth_rules.support.edits import Edits, replace
from torchsleuth_rules.support.imports import spell_all
from torchsleuth_rules.support.places import between, child, end_of, start_of


def argument(call: Span | None, name: str, position: int | None = None) -> Span | None:
    """The expression passed by that keyword, or else at that position."""
    if call is None or not isinstance(call.node, ast.Call):
        return None
    for keyword in call.node.keywords:
        if keyword.arg == name:
            return child(call, keyword.value)
    given = call.node.args
    if position is None or position >= len(given):
        return None
    if any(isinstance(node, ast.Starred) for node in given[: position + 1]):
        return None
    return child(call, given[position])


def set_argument(call: Span | None, name: str, text: str, position: int | None = None) -> Edits:
    """Changes the argument where it is written, or else adds it as a keyword."""
    present = argument(call, name, position)
    if present is not None:
        return replace(present, text)
    if call is None or not isinstance(call.node, ast.Call):
        return ()
    if any(keyword.arg is None for keyword in call.node.keywords):
        return ()  # `**options` may hold it already.
    return add_argument(call, f"{name}={text}")


def add_argument(call: Span | None, text: str) -> Edits:
    """Appends an argument, on a line of its own if the others have theirs."""
    if call is None or not isinstance(call.node, ast.Call):
        return ()
    spelled = spell_all(call, text)
    closing = _closing_bracket(call)
    parts = _parts(call)
    if not parts:
        return (*spelled.imports, Edit(closing, spelled.text))
    last = parts[-1].location
    if isinstance(parts[-1].node, ast.GeneratorExp) and end_of(last) == end_of(call.location):
        return ()
    tail = call.text[len(_text_between(call, call.location, end_of(last))) : -1]
    code = "".join(line.partition("#")[0] for line in split_lines(tail))
    if code.rstrip().endswith(",") and closing.line > last.end_line:
        line_start = Location(closing.path, closing.line, 1, closing.line, 1)
        indent = " " * (last.column - 1) if last.line > call.location.line else "    "
        return (*spelled.imports, Edit(line_start, f"{indent}{spelled.text},\n"))
    if ")" in code:  # The last argument has parentheses of its own.
        separator = " " if code.rstrip().endswith(",") else ", "
        return (*spelled.imports, Edit(closing, separator + spelled.text))
    return (*spelled.imports, Edit(end_of(last), f", {spelled.text}"))


def remove_argument(call: Span | None, name: str, position: int | None = None) -> Edits:
    present = argument(call, name, position)
    if call is None or present is None:
        return ()
    parts = _parts(call)
    index = next(
        index
        for index, part in enumerate(parts)
        if present.node is (part.node.value if isinstance(part.node, ast.keyword) else part.node)
    )
    place = parts[index].location
    if index + 1 < len(parts):
        place = between(place, start_of(parts[index + 1].location))
    elif index:
        place = between(end_of(parts[index - 1].location), place)
    else:
        place = between(place, _closing_bracket(call))
    removed = _text_between(call, place, end_of(place)).replace(parts[index].text, "", 1)
    return () if removed.strip(", \t\r\n") else (Edit(place, ""),)


def rename_keyword(call: Span | None, old: str, new: str) -> Edits:
    if call is None or not isinstance(call.node, ast.Call):
        return ()
    places = (child(call, word).location for word in call.node.keywords if word.arg == old)
    return tuple(
        Edit(Location(p.path, p.line, p.column, p.line, p.column + len(old)), new) for p in places
    )


def call_instead(call: Span | None, name: str) -> Edits:
    """Calls another function or class, given by its dotted name, with the same arguments."""
    if call is None or not isinstance(call.node, ast.Call):
        return ()
    return replace(child(call, call.node.func), f"{{{name}}}")


def rename_method(call: Span | None, name: str) -> Edits:
    """Changes the last name of a call or attribute: `x.view(-1)` becomes `x.reshape(-1)`."""
    node = call and (call.node.func if isinstance(call.node, ast.Call) else call.node)
    if call is None or not isinstance(node, ast.Attribute):
        return ()
    end = end_of(child(call, node).location)
    word = Location(end.path, end.line, end.column - len(node.attr), end.line, end.column)
    return (Edit(word, name),)


def _parts(call: Span) -> list[Span]:
    node = call.node
    nodes = [*node.args, *node.keywords] if isinstance(node, ast.Call) else []
    return sorted((child(call, part) for part in nodes), key=lambda part: part.location)


def _closing_bracket(call: Span) -> Location:
    end = end_of(call.location)
    return Location(end.path, end.line, end.column - 1, end.line, end.column - 1)


def _text_between(call: Span, start: Location, stop: Location) -> str:
    """The call's text from the start of one place inside it to the start of another."""
    lines = split_lines(call.text)
    whole = call.location

    def offset(place: Location) -> int:
        row = place.line - whole.line
        return sum(map(len, lines[:row])) + place.column - (1 if row else whole.column)

    return call.text[offset(start) : offset(stop)]

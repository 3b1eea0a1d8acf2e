"""Finding and changing the place where a value is written: a literal, a default or a config."""

from __future__ import annotations

import ast
import json

from torchsleuth.findings import Edit
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Number, Origin, Span, Text, Value
from torchsleuth_rules.support.edits import Edits, replace, shift

Literal = bool | int | float | str | None


def entries_of(span: Span) -> dict[object, Span]:
    """The values of a dictionary literal, by their constant keys."""
    node = span.node
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    return {k.value: Span(span.file, v) for k, v in pairs if isinstance(k, ast.Constant)}


def literal_at(span: Span) -> object:
    """The constant that is written there, or `...` if something else is."""
    try:
        if not isinstance(span.file, Syntax):
            return ast.literal_eval(span.text)
        return ast.literal_eval(span.node) if isinstance(span.node, ast.expr) else ...
    except (ValueError, TypeError, SyntaxError):
        return ...


def written_origins(value: Value | None) -> list[Origin]:
    """The places that spell out this very number or string, one origin for each.

    A number computed from others, such as `2 * dim`, has none.
    """
    if isinstance(value, Number) and value.constant is not None:
        constant: object = value.constant
    elif isinstance(value, Text) and value.value is not None:
        constant = value.value
    else:
        return []
    found: dict[ast.AST, Origin] = {}
    for origin in value.origins:
        written = origin.role in ("literal", "default", "config")
        tells_more = origin.span.node not in found or origin.is_assumed
        if written and tells_more and literal_at(origin.span) == constant:
            found[origin.span.node] = origin
    return list(found.values())


def written_at(value: Value | None) -> Origin | None:
    """The one place to edit to change the value; None if there is none, or there are several."""
    origins = written_origins(value)
    return origins[0] if len(origins) == 1 else None


def set_literal(span: Span | None, value: Literal) -> Edits:
    """Writes the value as the file would: Python, JSON or YAML."""
    if span is None:
        return ()
    if not isinstance(span.file, Syntax):
        return (Edit(span.location, json.dumps(value)),)
    double_quoted = isinstance(value, str) and not span.text.startswith("'")
    return replace(span, json.dumps(value) if double_quoted else repr(value))


def set_number(number: Number, wanted: int, used_at: Span | None = None) -> Edits:
    """Changes a number where it is written, or adjusts it at `used_at` if it is computed."""
    origin = written_at(number)
    if origin is not None:
        return set_literal(origin.span, wanted)
    return shift(used_at, wanted - number.integer) if number.integer is not None else ()


def is_of_batch(size: Number | None) -> bool:
    """Whether the size depends on that of a loader's short last batch."""
    return size is not None and any(origin.role == "batch" for origin in size.origins)

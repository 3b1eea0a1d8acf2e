"""Fixes that bring a stray tensor or model to the device of the others."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torchsleuth.findings import Fix
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support import arguments, dataflow, edits, statements
from torchsleuth_rules.support.calls import called, library_name
from torchsleuth_rules.support.places import (
    ancestors,
    child,
    end_of,
    function_of,
    in_same_function,
    parent,
    statement_of,
)
from torchsleuth_rules.support.wording import code

_FACTORIES = {
    *("tensor", "as_tensor", "zeros", "ones", "empty", "full", "eye", "arange", "linspace"),
    *("rand", "randn", "randint", "randperm"),
}
_DEVICE_NAME = re.compile(r"(?i)(^|[._])device$")


@dataclass(frozen=True)
class Meeting:
    """At `site`, a tensor on the CPU meets one on a GPU, which the user may spell as `anchor`.

    `is_hard_coded` says that the GPU is used whatever the machine and the flags.
    """

    site: Span
    anchor: Span | None
    is_hard_coded: bool


def device_in_scope(span: Span) -> str | None:
    """An expression that the code around `span` already uses for a device."""
    if not isinstance(span.file, Syntax):
        return None
    function = function_of(span)
    scope = function.node if function else span.file.tree
    owner = next((node for node in ancestors(span) if isinstance(node, ast.ClassDef)), None)
    parameters = dataflow.parameters(scope)
    names = [
        *parameters,
        *_assigned(scope, before=span),
        *(_passed_as_device(scope, parameters) if function else ()),
        *(
            ast.unparse(target)
            for statement in (span.file.statements(owner) if owner and "self" in parameters else ())
            for target in dataflow.targets(statement)
            if isinstance(target, ast.Attribute) and statement.lineno < span.location.line
        ),
        *(
            _assigned(span.file.tree)
            if function
            else _passed_as_device(scope, _assigned(scope, before=span))
        ),
    ]
    values = {
        ast.unparse(target): statement.value
        for around in (span.file.tree, owner, scope)
        for statement in (_statements_of(around, span.file) if around else ())
        if isinstance(statement, ast.Assign)
        for target in statement.targets
    }
    holding = (name for name in names if name in values and _is_device(values[name]))
    # What a caller or a flag supplies is not in the text, and only its name tells.
    return next(filter(_DEVICE_NAME.search, names), None) or next(holding, None)


def device_kind(node: ast.AST) -> str:
    """`cuda` for the constant `"cuda:0"`."""
    return str(node.value).partition(":")[0] if isinstance(node, ast.Constant) else ""


def _is_device(node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_device(node.body)
    is_made = isinstance(node, ast.Call | ast.Attribute) and dataflow.last_name(node) == "device"
    return is_made or device_kind(node) in ("cuda", "mps")


def _statements_of(scope: ast.AST, file: Syntax) -> Iterable[ast.stmt]:
    is_class = isinstance(scope, ast.ClassDef)
    return file.statements(scope) if is_class else dataflow.own_statements(scope)


def _assigned(scope: ast.AST, before: Span | None = None) -> list[str]:
    return [
        target.id
        for statement in dataflow.own_statements(scope)
        for target in dataflow.targets(statement)
        if isinstance(target, ast.Name) and (before is None or _comes_before(statement, before))
    ]


def _comes_before(statement: ast.stmt, span: Span) -> bool:
    place = child(span, statement).location
    return place.line < span.location.line or end_of(place) <= span.location


def _passed_as_device(scope: ast.AST, known: list[str]) -> Iterator[str]:
    """Such as `args.device` in `model.to(args.device)`, if `args` is known."""
    for node in ast.walk(scope):
        if isinstance(node, ast.Call) and dataflow.last_name(node) == "to" and node.args:
            text = ast.unparse(node.args[0])
            if re.fullmatch(r"[\w.]+", text) and text.partition(".")[0] in known:
                yield text


def _device_at_site(meeting: Meeting) -> str | None:
    anchor = meeting.anchor
    if anchor is not None and isinstance(anchor.node, ast.Name | ast.Attribute):
        return f"{anchor.text}.device"
    if scoped := device_in_scope(meeting.site):
        return scoped
    layer = called(meeting.site)
    if anchor is None and layer and not library_name(meeting.site):
        return f"next({layer.text}.parameters()).device"
    return None


def _device_at(span: Span, meeting: Meeting) -> str | None:
    """Beside the failing operation, its other operand's device is the surest choice."""
    anchor = meeting.anchor
    if statement_of(span) == statement_of(meeting.site):
        return _device_at_site(meeting)
    if anchor and isinstance(anchor.node, ast.Name) and in_same_function(span, anchor):
        bound, function = dataflow.binder(anchor), function_of(anchor)
        is_parameter = function is not None and anchor.text in dataflow.parameters(function.node)
        if is_parameter or (bound is not None and bound.location.line < span.location.line):
            return device_in_scope(span) or f"{anchor.text}.device"
    fallback = '"cuda"' if meeting.is_hard_coded else None
    return device_in_scope(span) or _device_of_measured(span) or fallback


def _device_of_measured(span: Span) -> str | None:
    """A tensor that is sized after a parameter, as in `zeros(x.size(0))`, belongs beside it."""
    function = function_of(span)
    given = dataflow.parameters(function.node) if function else []
    text = span.text + " " + (function.text if function else "")
    measured = re.findall(r"(?<![\w.])(\w+)\.(?:size\(|shape\b)", text)
    return next((f"{name}.device" for name in measured if name in given and name != "self"), None)


def move(span: Span | None, meeting: Meeting, what: str = "") -> Fix | None:
    device = span and _device_at(span, meeting)
    if span is None or device is None or _is_written(span):
        return None
    what = what or code(span)
    return edits.make_fix(
        f"Move {what} to `{device}`",
        edits.append_call(span, f"to({device})"),
        assumption=f"{what} belongs on that device wherever it is used",
    )


def _is_written(span: Span) -> bool:
    """An update of a moved copy would be lost without a sign."""
    around = parent(span)
    if isinstance(around, ast.Attribute | ast.Subscript) and around.value is span.node:
        is_in_place = isinstance(around, ast.Attribute) and around.attr.endswith("_")
        return is_in_place or _is_written(child(span, around))
    return isinstance(getattr(span.node, "ctx", None), ast.Store)


def create_in_place(made: Span, meeting: Meeting) -> Fix | None:
    if not isinstance(made.node, ast.Call):
        return None
    name = dataflow.last_name(made.node)
    if name == "cpu" and isinstance(made.node.func, ast.Attribute):
        return edits.make_fix(
            "Leave the tensor where it is",
            edits.unwrap(made, made.node.func.value),
            assumption="nothing else needs it on the CPU",
        )
    device = _device_at(made, meeting)
    if name not in _FACTORIES or not library_name(made) or arguments.argument(made, "generator"):
        return (
            move(made, meeting, "the new tensor") if re.search("Tensor$|from_numpy", name) else None
        )
    return edits.make_fix(
        f"Create it on `{device}`",
        arguments.set_argument(made, "device", device) if device else (),
        assumption="the tensor belongs on that device wherever it is used",
    )


def register_buffer(attribute: Span) -> Fix | None:
    statement = statement_of(attribute)
    node = statement.node if statement else None
    if not isinstance(node, ast.Assign) or not isinstance(attribute.node, ast.Attribute):
        return None
    owner, value = child(attribute, attribute.node.value).text, child(attribute, node.value).text
    call = f'{owner}.register_buffer("{attribute.node.attr}", {value}, persistent=False)'
    return edits.make_fix(
        f"Register {code(attribute)} as a buffer",
        statements.replace_statement(attribute, call) if node.targets == [attribute.node] else (),
        assumption="it is a constant, which is neither trained nor kept in checkpoints",
    )

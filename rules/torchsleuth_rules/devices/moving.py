"""Fixes that bring a stray tensor or model to the device of the others."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.findings import Fix
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.source.syntax import DEFINITIONS
from torchsleuth.source.values import Span
from torchsleuth_rules.support import arguments, dataflow, edits, statements
from torchsleuth_rules.support.calls import called, calls_in, library_name
from torchsleuth_rules.support.places import (
    ancestors,
    child,
    function_of,
    in_same_function,
    parent,
    scope_of,
    statement_of,
)
from torchsleuth_rules.support.scopes import is_rebound
from torchsleuth_rules.support.wording import code

_FACTORIES = {
    *("tensor", "as_tensor", "zeros", "ones", "empty", "full", "eye", "arange", "linspace"),
    *("rand", "randn", "randint", "randperm"),
}


@dataclass(frozen=True)
class Meeting:
    """A `site` where a CPU tensor meets a GPU tensor, whose expression, if any, is `anchor`.

    `is_hard_coded` says that the GPU is used whatever the machine and the flags.
    """

    site: Span
    anchor: Span | None
    is_hard_coded: bool


def device_given(call: Span) -> Span | None:
    """Returns a call's `device=` argument, or the argument of `to`, unless it is a dtype."""
    given = arguments.argument(call, "device", 0 if dataflow.last_name(call.node) == "to" else None)
    is_dtype = given and re.search(r"^torch\.\w+$|\.dtype$", given.text)
    return None if is_dtype else given


def device_in_scope(span: Span) -> str | None:
    """A name that the file sets to a device or uses as one, and that `span` can read."""
    nodes = (span.node, *ancestors(span))
    homes = [node for node in nodes if isinstance(node, (*DEFINITIONS, ast.Module))]
    for home in homes:
        for name in _devices_in(child(span, home)):
            # An attribute such as `x.device` in another scope may belong to a different object.
            is_own = home is homes[0] or (name.startswith("self.") and home is not homes[-1])
            if (is_own or "." not in name) and _is_set_before(name, span):
                return name
    return None


def _devices_in(home: Span) -> Iterator[str]:
    dtypes = {given.text for call in calls_in(home) if (given := arguments.argument(call, "dtype"))}
    for node in ast.walk(home.node):
        if isinstance(node, ast.Assign) and _is_device(node.value):
            yield from filter(None, map(spelling, node.targets))
    for given in filter(None, map(device_given, calls_in(home))):
        yield from {spelling(given.node)} - {"", *dtypes}


def _is_set_before(name: str, span: Span) -> bool:
    """Whether the name is set before `span` runs. Names of other scopes are assumed to be."""
    root, scope = name.partition(".")[0], scope_of(span)
    stores = (t for s in dataflow.own_statements(scope) for t in dataflow.targets(s))
    own = [child(span, target).location for target in stores if spelling(target) in (name, root)]
    if own and root not in dataflow.parameters(scope):
        return min(own).last_line < span.location.line
    is_late = root == "self" and own and min(own).line >= span.location.line
    return not is_late and is_rebound(root, span)


def device_kind(node: ast.AST) -> str:
    """The kind of device in a constant, such as `cuda` for `"cuda:0"`."""
    return str(node.value).partition(":")[0] if isinstance(node, ast.Constant) else ""


def _is_device(node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_device(node.body)
    is_made = isinstance(node, ast.Call | ast.Attribute) and dataflow.last_name(node) == "device"
    return is_made or device_kind(node) in ("cuda", "mps")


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
    """Spells the device to use at `span`.

    In the failing statement, the other operand's device is the surest choice.
    """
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
    """The device of a parameter that gives the tensor its size, as in `zeros(x.size(0))`."""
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
    """Whether the expression is written to. A write to a moved copy would be silently lost."""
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
        is_new = library_name(made).endswith(("Tensor", ".from_numpy"))
        return move(made, meeting, "the new tensor") if is_new else None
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

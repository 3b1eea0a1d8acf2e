"""The forms that an in-place write takes in the text, and the out-of-place form of each."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchsleuth.findings import Edit, Fix, Location
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, as_tensor
from torchsleuth_rules.autograd.leaves import is_read_elsewhere, is_trained, starts_at_zero
from torchsleuth_rules.support.arguments import argument, rename_method
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.dataflow import last_name, targets
from torchsleuth_rules.support.edits import Edits, append_call, make_fix, operand_text, replace
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import (
    ancestors,
    child,
    parent,
    start_of,
    statement_at,
    statement_of,
)
from torchsleuth_rules.support.statements import indent_under, insert_before
from torchsleuth_rules.support.wording import code

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%"}
_WITHOUT_TWIN = ("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "fill_diagonal_")
ONLY_READ = "it is always a tensor, and this line only reads it"
_UNSHARED = "no other name relies on seeing the change"


@dataclass(frozen=True)
class Write:
    """An in-place write in the source.

    `span` is an assignment, a method such as `mul_`, or a call or layer with `inplace=True`. With
    `to_weight` the target is a parameter, so its name cannot be rebound to another tensor. `flag`
    is the `inplace` argument, for calls where only the analysis can identify it.
    `brings_gradient` says whether what is written requires grad, and is None if that is unknown.
    """

    span: Span
    to_weight: bool = False
    flag: Span | None = None
    brings_gradient: bool | None = None

    @property
    def is_step(self) -> bool:
        return isinstance(self.span.node, ast.Call) and last_name(self.span.node) == "step"

    @property
    def target(self) -> Span | None:
        """The tensor that is written to, if the text names it."""
        node: ast.AST = self.span.node
        if written := targets(node):
            node = written[0]
        elif _is_mutating_call(node) and isinstance(
            method := getattr(node, "func", None), ast.Attribute
        ):
            node = _first_in_chain(node, method)[1].value
        else:
            return None
        while isinstance(node, ast.Subscript):
            node = node.value
        return child(self.span, node)

    def fixes(self, *, is_leaf: bool = False, saved_at: Location | None = None) -> list[Fix | None]:
        if self.is_step:
            return []
        if is_leaf and self._is_statement() and not self._builds_on_gradient():
            return [
                make_fix(
                    "Make the change under `torch.no_grad()`",
                    indent_under(self.span, self.span, "with {torch.no_grad}():"),
                    assumption="the change is an update that no gradient should flow through",
                )
            ]
        if self.to_weight:
            return []
        if edits := self._out_of_place():
            return [make_fix("Use the out-of-place form", edits, assumption=_UNSHARED)]
        target = self.target
        if target is None or not _is_variable(target.node):
            return []
        # Clone this statement's own reads too, or they would be views of the copy it writes to.
        reads = [append_call(read, "clone()") for read in self._reads(target)]
        if reads and saved_at and saved_at.touches(self.span.location):
            return [
                make_fix(f"Copy what is read from {code(target)}", *reads, assumption=ONLY_READ)
            ]
        copy = insert_before(self.span, f"{target.text} = {target.text}.clone()")
        return [make_fix(f"Write to a copy of {code(target)}", copy, *reads, assumption=_UNSHARED)]

    def _builds_on_gradient(self) -> bool:
        """Whether the write adds to a result, which `no_grad` would cut off from the graph."""
        target = self.target
        if target is None or self.to_weight or self.brings_gradient is False:
            return False
        if is_trained(target, self.span) or not is_read_elsewhere(target, self.span):
            return False
        return self.brings_gradient or starts_at_zero(target)

    def _reads(self, target: Span) -> list[Span]:
        value = self.span.node.value if isinstance(self.span.node, ast.Assign) else None
        parts = (child(target, node) for node in (ast.walk(value) if value else ()))
        return [
            part
            for part in parts
            if isinstance(part.node, ast.Subscript)
            and child(part, part.node.value).text == target.text
        ]

    def _is_statement(self) -> bool:
        return isinstance(self.span.node, ast.stmt) or bool(_discarding_statement(self.span))

    def _out_of_place(self) -> Edits:
        span, node = self.span, self.span.node
        if isinstance(node, ast.AugAssign):
            return _spelled_out(span, node)
        if not isinstance(node, ast.Call):
            return ()
        flag, statement = self.flag or _inplace_flag(span), _discarding_statement(span)
        if flag is not None:
            edits, changed = replace(flag, "False"), next(iter(node.args), None)
        elif _is_mutating_call(node) and isinstance(node.func, ast.Attribute):
            first, method = _first_in_chain(node, node.func)
            if method.attr in _WITHOUT_TWIN:
                return ()
            edits, changed = rename_method(child(span, first), method.attr[:-1]), method.value
        else:
            return ()
        if statement is None:
            return edits
        if changed is None or not _is_variable(changed):
            return ()
        return (Edit(start_of(statement.location), f"{child(span, changed).text} = "), *edits)


def _first_in_chain(call: ast.AST, method: ast.Attribute) -> tuple[ast.AST, ast.Attribute]:
    """Finds the first in-place call of a chain: `x.mul_(a)` in `x.mul_(a).add_(b)`.

    Once that call makes a copy, the rest change only the copy.
    """
    inner = method.value
    if isinstance(inner, ast.Call) and isinstance(inner.func, ast.Attribute):
        return _first_in_chain(inner, inner.func) if _is_mutating_call(inner) else (call, method)
    return call, method


def _discarding_statement(write: Span) -> Span | None:
    """The statement, if it is only this call and the in-place methods chained to it."""
    for node in ancestors(write):
        if isinstance(node, ast.Expr):
            return child(write, node)
        is_link = isinstance(node, ast.Attribute) or _is_mutating_call(node)
        if not is_link or start_of(child(write, node).location) != start_of(write.location):
            break
    return None


def write_of(operation: Operation) -> Write:
    layer = operation.layer
    if layer and "inplace" in layer.arguments:
        return Write(layer.span, flag=layer.arguments["inplace"].span)
    is_target = isinstance(getattr(operation.span.node, "ctx", None), ast.Store)
    to_weight = bool(operation.written and operation.written.role == "parameter")
    flag = operation.operands.get("inplace")
    span = (is_target and statement_of(operation.span)) or operation.span
    return Write(span, to_weight, flag.span if flag else None, _brings_gradient(operation))


def _brings_gradient(operation: Operation) -> bool | None:
    sources = [operand.value for operand in operation.operands.values()][1:]
    answers = {tensor.grad.requires for tensor in map(as_tensor, sources) if tensor}
    return True if True in answers else None if None in answers else False


def write_at(
    facts: Facts | None, place: Location | None, layer: Location | None = None
) -> Write | None:
    """The write on a line, or in the constructor of the layer that the line calls."""
    for where in filter(None, (layer, place)):
        statement = statement_at(facts, where)
        nodes = ast.walk(statement.node) if statement else ()
        spans = [child(statement, node) for node in nodes if statement and hasattr(node, "lineno")]
        writes = [span for span in spans if span.location.touches(where) and is_write(span)]
        exact = [span for span in writes if span.location == where]
        if writes:
            return Write((exact or writes)[0])
    return None


def is_stored_item(span: Span) -> bool:
    """Whether the span is either side of `x[i] = y`."""
    around = parent(span)
    return isinstance(around, ast.Assign) and isinstance(around.targets[0], ast.Subscript)


def is_write(span: Span) -> bool:
    node = span.node
    if isinstance(node, ast.Call):
        return _is_mutating_call(node) or Write(span).is_step or _inplace_flag(span) is not None
    is_item = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript)
    return is_item or isinstance(node, ast.AugAssign)


def _inplace_flag(call: Span) -> Span | None:
    """Finds the `inplace` argument: the keyword, or a last `True` as in `ReLU(True)`."""
    given = getattr(call.node, "args", [])
    flag = argument(call, "inplace")
    if flag is None and given and library_name(call).lower().endswith(("elu", "dropout", "silu")):
        flag = child(call, given[-1])
        return flag if literal_at(flag) is True else None
    return flag


def _is_mutating_call(node: ast.AST) -> bool:
    name = last_name(node) if isinstance(node, ast.Call) else ""
    return name.endswith("_") and not name.endswith("__")


def _is_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (
        isinstance(node, ast.Attribute) and node.attr != "data" and _is_variable(node.value)
    )


def _spelled_out(span: Span, node: ast.AugAssign) -> Edits:
    symbol = _OPERATORS.get(type(node.op))
    if symbol is None or not _is_variable(node.target):
        return ()
    name = child(span, node.target).text
    value = operand_text(child(span, node.value), f"x {symbol} {{}}")
    return (Edit(span.location, f"{name} = {name} {symbol} {value}"),)

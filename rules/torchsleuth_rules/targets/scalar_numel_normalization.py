from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Rule
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number, Span
from torchsleuth_rules.support.dataflow import (
    argument_for,
    assigned_value,
    binder,
    last_name,
    parameters,
)
from torchsleuth_rules.support.edits import Edits, make_fix, operand_text, replace, unwrap
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.places import ancestors, child, function_of
from torchsleuth_rules.support.statements import delete_statement
from torchsleuth_rules.support.wording import code

_DIVIDING_METHODS = ("div", "div_", "divide", "true_divide")

_PROGRAM = """
import torch
from torch import nn

errors = (nn.Linear(8, 1)(torch.randn(64, 8)) - 5) ** 2
total = errors.sum()
loss = total / {count}
loss.backward()
"""


class ScalarNumelNormalization(Rule):
    """A loss that is already one number is divided by its `numel()`.

    After `sum()` or `mean()` the tensor holds one element, so dividing by `numel()` divides by
    1. The line looks like an average, while the gradient still grows with the batch.
    """

    name = "scalar-numel-normalization"
    advice = (
        "Drop the division, or divide by the number of samples. The second changes the scale of "
        "the gradient, so the learning rate may need to change too.",
    )
    examples = (
        Example(
            bad=_PROGRAM.format(count="total.numel()"),
            fixed=_PROGRAM.format(count="errors.numel()"),
            symptom="loss is not total and loss == total",
            near_misses=(_PROGRAM.format(count="max(errors.numel(), total.numel())"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        runs: dict[Span, list[Operation]] = defaultdict(list)
        for operation in facts.operations("torch.numel", "Tensor.numel"):
            runs[operation.span].append(operation)
        for counts in runs.values():
            tensors = [count.tensor("input") for count in counts]
            # A helper that is also given whole batches is right to count them.
            ranks = {tensor.rank for tensor in tensors if tensor}
            if ranks == {0} and (found := _division_by(counts[0].span)):
                yield self._finding(counts[0], *found, facts)

    def _finding(self, count: Operation, division: Span, divisor: Span, facts: Facts) -> Finding:
        scalar = count.operands["input"].span
        path = path_back(count, "input", lambda tensor: tensor.rank == 0)
        reduction = path[-1] if path else None
        dropped = make_fix(
            "Drop the division",
            _without_divisor(division),
            assumption="the loss is meant to stay as it is",
        )
        return self.finding(
            f"{code(scalar)} is already a single number, so {code(count.span)} is always 1",
            division.location,
            certainty="proven",
            severity="hint",
            label="divides by 1",
            related=[Related(reduction.location, "reduced to one number here")]
            if reduction
            else (),
            fixes=[dropped, _divided(divisor, _count_in_scope(count, reduction, facts))],
        )


def _division_by(count: Span) -> tuple[Span, Span] | None:
    """Returns (division, divisor) if the count is a divisor, directly or through one name."""
    divisor = count.node
    for node in ancestors(count):
        if _passes_on(node, divisor):
            divisor = node
        elif _divisor_of(node) is divisor:
            return child(count, node), child(count, divisor)
        else:
            break
    scope = function_of(count)
    for node in ast.walk(scope.node) if scope else ():
        name = _divisor_of(node)
        if isinstance(name, ast.Name) and assigned_value(child(count, name)) == child(
            count, divisor
        ):
            return child(count, node), child(count, name)
    return None


def _passes_on(node: ast.AST, count: ast.AST) -> bool:
    """Whether `node` only wraps the count, as `float(count)` and `max(count, 1)` do."""
    if not isinstance(node, ast.Call) or last_name(node) not in ("float", "max"):
        return False
    others = [ast.unparse(given) for given in node.args if given is not count]
    return count in node.args and others in ([], ["1"], ["1.0"])


def _divisor_of(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Div):
        return node.right if isinstance(node, ast.BinOp) else node.value
    is_division = isinstance(node, ast.Call) and last_name(node) in _DIVIDING_METHODS
    return node.args[-1] if isinstance(node, ast.Call) and is_division and node.args else None


def _without_divisor(division: Span) -> Edits:
    node = division.node
    if isinstance(node, ast.BinOp):
        return unwrap(division, node.left)
    if isinstance(node, ast.Call) and len(node.args) == 2:
        return unwrap(division, node.args[0])
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return unwrap(division, node.func.value)
    return delete_statement(division)


def _count_in_scope(count: Operation, reduction: Operation | None, facts: Facts) -> str | None:
    """Returns a better divisor: an unused count parameter, or the number of summed terms."""
    if reduction is None or reduction.name != "torch.sum":
        return None
    function = function_of(count.span)
    if function is not None and count.context.stack:
        divisors = {last_name(_divisor_of(node)) for node in ast.walk(function.node)}
        for name in parameters(function.node):
            given = argument_for(name, function, count.context.stack[-1])
            if given and name not in divisors and _is_running_count(given, facts):
                return name
    terms = reduction.operands["input"].span
    if isinstance(terms.node, ast.BinOp) and isinstance(terms.node.op, ast.Mult):
        weights = child(terms, terms.node.right)
        is_near = reduction.context.function == count.context.function
        return f"{operand_text(weights, '{}.sum()')}.sum()" if is_near else None
    is_kept = isinstance(terms.node, ast.Name) and terms.text != count.operands["input"].text
    return f"{terms.text}.numel()" if is_kept and function == function_of(terms) else None


def _is_running_count(given: Span, facts: Facts) -> bool:
    """Whether the argument is a number that varies with the data, not a step index or a flag."""
    statement = binder(given)
    node = statement.node if statement else None
    if statement is None or _is_step_index(given, node):
        return False
    scope = function_of(given) or statement
    return any(
        isinstance(binding.value, Number) and binding.value.constant is None
        for binding in facts.bindings(given.file.path)
        if binding.name == given.text and binding.location.touches(scope.location)
    )


def _is_step_index(name: Span, binding: ast.AST | None) -> bool:
    if isinstance(binding, ast.AugAssign):
        return isinstance(binding.value, ast.Constant)
    if not isinstance(binding, ast.For):
        return False
    first = getattr(binding.target, "elts", [binding.target])[0]
    return last_name(first) == name.text


def _divided(divisor: Span, count: str | None) -> Fix | None:
    return make_fix(
        f"Divide by `{count}`",
        replace(divisor, count) if count else (),
        assumption=f"`{count}` counts what was summed; the gradient shrinks by that factor, so "
        "the learning rate may need to change",
    )

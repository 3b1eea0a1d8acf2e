"""Calls that make indices, such as `randint` and `arange`, and what bounds them."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Number, Span, Tensor
from torchsleuth_rules.support.dataflow import binder, passed_value
from torchsleuth_rules.support.lineage import operation_of
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import child, parent, statement_of

_BOUNDS = ("high", "end", "stop", "n", "a")
INTEGER_DRAWS = ("randint", "integers", "randrange", "random_")
_KEEP_VALUES = (
    *("from_numpy", "tensor", "as_tensor", "Tensor", "long", "to", "cuda", "cat", "hstack"),
    *("concatenate", "view", "reshape", "flatten", "squeeze", "unsqueeze", "arange", "getitem"),
)


@dataclass(frozen=True)
class Draw:
    """A call that makes indices. `bound` is its limit argument, or the caller's if passed on."""

    operation: Operation
    bound: Span
    limit: Number | None

    def is_plain(self, index: Number) -> bool:
        """Whether `index` is the highest one drawn, with nothing added since."""
        return self.limit is not None and self.limit.same(index + 1)


def draw_behind(index: Number, use: Operation) -> Draw | None:
    """Finds the call whose upper bound produced `index`."""
    for origin in index.origins:
        made = operation_of(origin, use) if origin.role == "operation" else None
        name = next((name for name in _BOUNDS if made and name in made.operands), None)
        if made and name and index.high >= 0:
            bound, callers = made.operands[name].span, made.context.stack
            passed = passed_value(bound, callers[-1]) if callers and not binder(bound) else None
            return Draw(made, passed or bound, made.number(name))
    return None


def bumped_draw(selection: Operation, indices: Tensor) -> Number | None:
    """The highest index of a draw whose values may have 1 added, to skip over one row."""
    made = [origin for origin in indices.origins if origin.role == "operation"]
    drawn = [index for index, origin in enumerate(made) if origin.note.endswith(INTEGER_DRAWS)]
    draw = operation_of(made[drawn[0]], selection) if len(drawn) == 1 else None
    limit = draw.number("high") if draw else None
    if limit is None:
        return None
    later = [o for o in made[drawn[0] + 1 :] if o.note.rpartition(".")[2] not in _KEEP_VALUES]
    bumps = {statement_of(origin.span) for origin in later}
    bump = bumps.pop() if len(bumps) == 1 else None
    if bump is None or not _steps_over(bump):
        return None
    return limit.with_origins((made[drawn[0]],))


def _steps_over(statement: Span) -> bool:
    """Whether the statement adds 1 to the indices from some point on.

    The forms are `picks += picks >= i`, `picks[picks >= i] += 1`, and `picks[k] += 1` under such a
    test.
    """
    node = statement.node
    value = getattr(node, "value", None)
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
        amount = node.value
    elif isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        amount = value.right
    else:
        return False
    test = getattr(parent(statement), "test", node)
    compared = (n for part in (node, test) for n in ast.walk(part) if isinstance(n, ast.Compare))
    is_one = literal_at(child(statement, amount)) == 1 or any(
        isinstance(part, ast.Compare) for part in ast.walk(amount)
    )
    return is_one and any(isinstance(test.ops[0], ast.GtE | ast.Gt) for test in compared)

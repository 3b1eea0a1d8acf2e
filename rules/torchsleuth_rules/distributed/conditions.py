"""Conditions that decide whether a statement runs, and whether ranks may differ on them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from torchsleuth.source.syntax import DEFINITIONS
from torchsleuth.source.values import Span
from torchsleuth_rules.support import statements
from torchsleuth_rules.support.dataflow import follow, last_name, own_statements, targets
from torchsleuth_rules.support.places import ancestors, child, scope_of

Kind = Literal["guard", "continue", "break", "return"]

_RANK = re.compile(
    r"(?:\w*_)?(?:rank|process_index)(?:_id)?|gpu(?:_id)?|(?:LOCAL_|WORLD_)?RANK", re.IGNORECASE
)
_FIRST = re.compile(
    r"_?(?:is_)?(?:local_|global_|world_)?(?:main|master|chief|primary|root|leader)_(?:process|rank)"
    r"|_?is_(?:local_|global_|world_)?(?:main|master|chief|primary|leader|(?:process_)?zero)"
    r"|(?:is_)?rank_?(?:0|zero)|rank_zero_only|on_(?:local_)?main_process|master_only"
)
# Words for values that each rank computes from its own data, clock or disk.
_LOCAL = re.compile(
    r"item|isnan|isinf|isfinite|any|all|sum|mean|numel|nonzero|size|shape|grad|rand\w*|time"
    r"|monotonic|perf_counter|now|exists|isfile|\w*loss\w*"
)
_LOOPS = (ast.For, ast.While)
_MOST_NAMES = 40


class Condition(NamedTuple):
    """A `test`, made by the statement `owner`, that decides whether other code runs.

    A `guard` encloses that code. The other kinds are exits that skip it.
    """

    test: Span
    owner: Span
    kind: Kind
    loop: ast.AST | None = None


def around(statement: Span) -> Iterator[Condition]:
    """Yields the conditions on a statement within its function, innermost first.

    All exits of an enclosing loop count, because they decide whether later turns run.
    """
    for inner in (statement.node, *ancestors(statement)):
        span = child(statement, inner)
        if isinstance(inner, DEFINITIONS):
            marks = (child(span, node) for node in inner.decorator_list)
            yield from (Condition(m, m, "guard") for m in marks if side_of(m) is not None)
            return
        if isinstance(inner, ast.If) and inner is not statement.node:
            yield Condition(child(span, inner.test), span, "guard")
        if isinstance(inner, _LOOPS) and inner is not statement.node:
            yield from (way for way in _exits(span) if way.kind == "return" or way.loop is inner)
        block = statements.block_of(span) if isinstance(inner, ast.stmt) else []
        for earlier in reversed(block[: block.index(inner)] if inner in block else []):
            ways = _exits(child(span, earlier))
            yield from (w for w in ways if w.kind == "return" or w.loop in ancestors(span))


def inline(statement: Span) -> Iterator[Condition]:
    """Yields conditions within a statement, as in `rank == 0 and agree()` or `a if c else b`."""
    head = getattr(statement.node, "test", None) or getattr(statement.node, "value", None)
    for node in ast.walk(head) if head else ():
        if isinstance(node, ast.IfExp | ast.BoolOp):
            test = node.test if isinstance(node, ast.IfExp) else node.values[0]
            yield Condition(child(statement, test), statement, "guard")


def _exits(statement: Span) -> Iterator[Condition]:
    for node in () if isinstance(statement.node, DEFINITIONS) else own_statements(statement.node):
        kind = _exit_kind(node)
        outer = ancestors(child(statement, node)) if kind else []
        owner = next((n for n in outer if isinstance(n, ast.If | ast.ExceptHandler)), None)
        if kind and owner and statement.node in (owner, *ancestors(child(statement, owner))):
            loop = next((n for n in outer if isinstance(n, _LOOPS)), None)
            # The ranks may differ on any of the nested tests.
            for each in outer[outer.index(owner) : outer.index(statement.node) + 1]:
                if isinstance(each, ast.If | ast.ExceptHandler):
                    test = child(statement, getattr(each, "test", each))
                    yield Condition(test, child(statement, each), kind, loop)


def _exit_kind(node: ast.stmt) -> Kind | None:
    if isinstance(node, ast.Continue | ast.Break):
        return "continue" if isinstance(node, ast.Continue) else "break"
    ends = isinstance(node, ast.Expr) and last_name(node.value) in ("exit", "_exit", "quit")
    ends |= isinstance(node, ast.Raise) and last_name(node.exc) == "SystemExit"
    return "return" if ends or isinstance(node, ast.Return) else None


def side_of(test: Span) -> bool | None:
    """True if the test holds only on rank 0, False if only on other ranks, else None."""
    node = follow(test)[-1].node if not _FIRST.fullmatch(last_name(test.node)) else test.node
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        is_whole = not isinstance(node.operand, ast.BoolOp)
        side = side_of(child(test, node.operand)) if is_whole else None
        return None if side is None else not side
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        sides = (side_of(child(test, value)) for value in node.values)
        return next((side for side in sides if side is not None), None)
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and _is_rank(child(test, node.left)):
        values = [ast.unparse(n) for n in getattr(node.comparators[0], "elts", node.comparators)]
        if "0" in values and set(values) <= {"0", "-1"}:
            is_first = isinstance(node.ops[0], ast.Eq | ast.In | ast.LtE)
            is_other = isinstance(node.ops[0], ast.NotEq | ast.NotIn | ast.Gt)
            return is_first if is_first or is_other else None
    return True if _FIRST.fullmatch(last_name(node)) else None


def _is_rank(span: Span) -> bool:
    words = {word for step in follow(span) for word in _words(step.node)}
    return any(map(_RANK.fullmatch, words)) or last_name(span.node) in set(ranks_in(span)) - {""}


def ranks_in(span: Span) -> Iterator[str]:
    """Yields the file's names for the rank: those set from it or passed to torch as one."""
    for node in ast.walk([span.node, *ancestors(span)][-1]):
        if isinstance(node, ast.keyword) and node.arg in ("rank", "device_ids"):
            yield from map(last_name, getattr(node.value, "elts", [node.value]))
        elif isinstance(node, ast.Assign) and any(map(reads_rank, ast.walk(node.value))):
            yield from map(last_name, getattr(node.targets[0], "elts", node.targets))


def reads_rank(node: ast.AST) -> bool:
    is_variable = isinstance(node, ast.Constant) and str(node.value).endswith(("RANK", "PROCID"))
    return is_variable or last_name(node) == "get_rank"


def _words(node: ast.AST) -> set[str]:
    parts = list(ast.walk(node))
    texts = {n.value for n in parts if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    return {*map(last_name, parts), *texts} - {""}


def nature(test: Span) -> Literal["rank", "local", ""]:
    """Whether a test reads the rank, a value that each rank computes itself, or neither."""
    if isinstance(test.node, ast.ExceptHandler):
        return "local"
    near = {word for node in ast.walk(test.node) for word in _near(child(test, node))}
    is_named = any(_RANK.fullmatch(word) or _FIRST.fullmatch(word) for word in near)
    if is_named or side_of(test) is not None:
        return "rank"
    words: set[str] = set()
    pending = _words(test.node)
    body = [node for node in own_statements(scope_of(test)) if not isinstance(node, ast.For)]
    while pending and len(words) < _MOST_NAMES:
        words |= pending
        for node in body:
            if any(last_name(target) in words for target in targets(node)):
                guards = [n.test for n in ancestors(child(test, node)) if isinstance(n, ast.If)]
                pending |= {word for part in (node, *guards) for word in _words(part)}
        pending -= words
    return "local" if any(map(_LOCAL.fullmatch, words)) else ""


def _near(span: Span) -> set[str]:
    """The expression's name and, for a flag, the words in the comparison that set it."""
    value = follow(span)[-1].node if isinstance(span.node, ast.Name | ast.Attribute) else None
    is_flag = isinstance(value, ast.Compare | ast.BoolOp) or last_name(value) == "get_rank"
    return {last_name(span.node), *(_words(value) if value and is_flag else ())}

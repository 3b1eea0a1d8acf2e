"""Adds what only a rehearsal needs to a module, before its loops are rewritten as in any run.

    a % n == 0          (operand(a) % operand(n) == compared(0)) if is_pacing else (a % n == 0)
    table.get(n)        table.get(looked_up(table, n) if is_pacing else n)
    size *= 2           grew() if is_pacing else None; size *= 2
    if test: ...        if test: marks[place] = 1; ...
    while test: ...     while not (is_leaving and leaves()) and test: ...
    [f(x) for x in y]   filled([f(x) for x in through(y)])

Of a framework, only some functions are changed, and they need nothing but these hooks: a warm
process imports them before there is a rehearsal.
"""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Collection
from typing import Any

from ...tracking import hooks
from ...tracking.importing import FRAMEWORK_LOOPS
from ...tracking.rewriting import hook, is_compiled, member

_LIGHTNING = {
    "loops.fit_loop": ("run",),
    "loops.training_epoch_loop": (
        "run",
        "_num_ready_batches_reached",
        "_should_check_val_epoch",
        "_should_check_val_fx",
    ),
    "loops.evaluation_loop": ("run",),
    "loops.prediction_loop": ("run",),
    "loops.utilities": ("_is_max_limit_reached",),
    "callbacks.model_checkpoint": ("on_train_batch_end", "on_train_epoch_end", "on_validation_end"),
}
FRAMEWORKS = {
    **FRAMEWORK_LOOPS,
    "transformers.trainer": (*FRAMEWORK_LOOPS["transformers.trainer"], "evaluation_loop"),
    "transformers.trainer_callback": ("on_step_end", "on_epoch_end"),
    "ignite.engine.engine": (*FRAMEWORK_LOOPS["ignite.engine.engine"], "_is_done"),
    "ignite.engine.events": ("every_event_filter", "once_event_filter"),
    **{
        f"{package}.{module}": functions
        for package in ("lightning.pytorch", "pytorch_lightning")
        for module, functions in _LIGHTNING.items()
    },
}

_TESTS = {
    **dict.fromkeys((ast.Eq, ast.NotEq), "=="),
    **dict.fromkeys((ast.In, ast.NotIn), "in"),
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_EXITS = (ast.Break, ast.Return, ast.Raise)
_PLAIN = (ast.Name, ast.Attribute, ast.Subscript, ast.BinOp, ast.Call, ast.Tuple, ast.List, ast.Set)
_NOT_COPIED = ("Lambda", "NamedExpr", "Yield", "YieldFrom", "Await", "Compare", "comprehension")
_GATHERERS = {"sum", "list", "tuple", "max", "min", "fmean", "mean"}
_EPOCH, _TURN = re.compile("epoch", re.I), re.compile("epoch|step|iter", re.I)
# Branches in these depend on the model's settings or on the data, not on the loop's turn.
_NOT_OF_THE_LOOP = {"forward", "__init__", "__getitem__", "__getitems__", "__len__", "__call__"}


def prepare_framework(module: str, tree: ast.Module) -> None:
    if module in FRAMEWORKS:
        _Rewriter(module, FRAMEWORKS[module], ()).visit(tree)


def prepare_own(path: str, tree: ast.Module, excused: Collection[int]) -> list[dict[str, Any]]:
    """Returns the marked blocks. An error in a statement on an `excused` line will be ignored."""
    rewriter = _Rewriter(path, None, excused)
    rewriter.visit(tree)
    return rewriter.blocks


def last_line(node: ast.AST) -> int:
    known = getattr(node, "end_lineno", None)
    return int(known or max(getattr(part, "lineno", 0) for part in ast.walk(node)))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, path: str, only: Collection[str] | None, excused: Collection[int]) -> None:
        self._path, self._only, self._excused = path, only, excused
        self._is_active = only is None
        self._function = ""
        # Of the comparisons being visited: whether they may end a loop, and their blocks' marks.
        self._context: tuple[bool, tuple[str, ...]] = (True, ())
        self.blocks: list[dict[str, Any]] = []

    def _place(self, node: Any) -> str:
        return f"{self._path}:{node.lineno}:{node.col_offset}"

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt):
            return super().visit(node) if self._is_active or isinstance(node, ast.Module) else node
        if isinstance(node, (ast.Assert, ast.AsyncFunctionDef)):
            result = node
        elif self._is_active or isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            result = super().visit(node)
        else:
            return node
        is_simple = self._excused and not hasattr(node, "body")
        if is_simple and any(node.lineno <= line <= last_line(node) for line in self._excused):
            return _tolerated(_listed(result))
        return result

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [new for old in statements for new in _listed(self.visit(old))]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        before = self._is_active, self._function
        self._is_active |= node.name in (self._only or ())
        self._function = node.name
        if self._is_active and not is_compiled(node):
            node.body = self._block(node.body)
        self._is_active, self._function = before
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr in ("isatty", "fileno", "encoding", "close", "closed", "reconfigure"):
            return node
        if node.attr == "stdin" and getattr(node.value, "id", "") == "sys":
            return hook("reads_input", node, at=node) if isinstance(node.ctx, ast.Load) else node
        return self.generic_visit(node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return node

    def _condition(self, test: ast.expr, may_exit: bool, arms: tuple[str, ...] = ()) -> Any:
        before, self._context = self._context, (may_exit, arms)
        test = self._as_truth(test)
        self._context = before
        return test

    def _as_truth(self, test: ast.expr) -> Any:
        if isinstance(test, ast.BoolOp):
            test.values = [self._as_truth(value) for value in test.values]
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self._as_truth(test.operand)
        elif _is_remainder(test):
            zero = ast.copy_location(ast.Constant(0), test)
            return self.visit(ast.copy_location(ast.Compare(test, [ast.NotEq()], [zero]), test))
        else:
            return self.visit(test)
        return test

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return self._as_truth(node) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        node.test = self._condition(node.test, may_exit=False)
        node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        place, arms = self._place(node), (node.body, node.orelse)
        marks = () if self._only else (f"{place}:if", f"{place}:else")
        may_exit = bool(self._only) or any(_may_exit(s) for arm in arms for s in arm)
        node.test = self._condition(node.test, may_exit, marks)
        for mark, other, arm in zip(marks, marks[::-1], arms):
            is_elif = arm is node.orelse and len(arm) == 1 and isinstance(arm[0], ast.If)
            if arm and not is_elif and self._function not in _NOT_OF_THE_LOOP:
                lines = {"first": arm[0].lineno, "last": last_line(arm[-1])}
                is_refusal = isinstance(arm[-1], ast.Raise)
                block = {"mark": mark, "other": other, "path": self._path, **lines}
                self.blocks += [] if is_refusal else [block]
        for arm in arms:
            arm[:] = self._block(arm)
        for mark, arm in zip(marks, arms):
            arm.insert(0, _marking(mark, arm[0] if arm else node.test))
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        test = node.test
        is_endless = _is_literal(test) and not _has_break(node.body)
        asked = ast.BoolOp(
            ast.And(), [member("is_leaving", test), hook("leaves", is_endless, at=test)]
        )
        staying = ast.UnaryOp(ast.Not(), ast.copy_location(asked, test))
        parts = [ast.copy_location(staying, test), self._condition(test, may_exit=True)]
        node.test = ast.copy_location(ast.BoolOp(ast.And(), parts), test)
        for block in (node.body, node.orelse):
            block[:] = self._block(block)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        left, right, test = node.left, node.comparators[0], _TESTS.get(type(node.ops[0]))
        if len(node.ops) == 2 and _is_inert(right) and _may_be_copied(node):
            halves = [
                ast.Compare(left, node.ops[:1], [right]),
                ast.Compare(copy.deepcopy(right), node.ops[1:], node.comparators[1:]),
            ]
            both = [self.visit(ast.copy_location(half, node)) for half in halves]
            return ast.copy_location(ast.BoolOp(ast.And(), both), node)
        if len(node.ops) > 1 or test is None or not _may_be_counted(node):
            return self.generic_visit(node)
        place, watched = self._place(node), copy.deepcopy(node)

        def operand(position: int, value: ast.expr) -> ast.expr:
            return hook("operand", place, position, value, at=value)

        if _is_remainder(right) and test == "==":
            watched.left, watched.comparators = watched.comparators[0], [watched.left]
        remainder: Any = watched.left
        if _is_remainder(remainder) and test != "in":
            test = "%"
            remainder.left = operand(0, remainder.left)
            remainder.right = operand(1, remainder.right)
        else:
            watched.left = operand(0, left)
        facts = (place, test, *self._context)
        watched.comparators = [hook("compared", facts, watched.comparators[0], at=right)]
        return ast.copy_location(ast.IfExp(member("is_pacing", node), watched, node), node)

    @property
    def _is_of_the_loop(self) -> bool:
        return not self._only and self._function not in _NOT_OF_THE_LOOP

    def _keyed(self, name: str, table: ast.expr, key: Any) -> Any:
        """Hooks a look-up's key. It evaluates the table twice, so that must be a plain name."""
        is_plain = _is_inert(table) and isinstance(key, _PLAIN) and _may_be_copied(key)
        if not (self._is_of_the_loop and is_plain) or isinstance(key, ast.Tuple):
            return key
        parts = copy.deepcopy((table, key))
        watched = hook(name, f"{self._place(key)}:{name}", *parts, at=key)
        return ast.copy_location(ast.IfExp(member("is_pacing", key), watched, key), key)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        is_stage = isinstance(node.op, ast.FloorDiv) and _mentions(node.left, _EPOCH)
        self.generic_visit(node)
        if is_stage:
            node.left = self._keyed("divided", node.right, node.left)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        key = node.slice
        if isinstance(node.ctx, ast.Load) and _is_inert(key) and _mentions(key, _TURN):
            node.slice = self._keyed("looked_up", node.value, key)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        return self._compounding(node, _is_inert(node.value))

    def visit_Assign(self, node: ast.Assign) -> Any:
        name = _name(node.targets[0])
        parts = list(ast.walk(node.value))
        sums = [(p.left, p.right) for p in parts if isinstance(p, ast.BinOp)]
        grows = any(name and _name(a) == name and _is_inert(b) for a, b in sums)
        return self._compounding(node, grows)

    def _compounding(self, node: Any, grows: bool) -> Any:
        self.generic_visit(node)
        if grows and self._is_of_the_loop:
            told = hook("grew", self._place(node), at=node)
            nothing = ast.copy_location(ast.Constant(None), node)
            note = ast.copy_location(ast.IfExp(member("is_pacing", node), told, nothing), node)
            return [ast.copy_location(ast.Expr(note), node), node]
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        is_paced = self._pace(node)
        return hook("filled", self._site(node), node, at=node) if is_paced else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        # Only a generator that is consumed at once is paced. Others may be drawn at any time.
        if (
            _name(node.func) in _GATHERERS
            and node.args
            and isinstance(node.args[0], ast.GeneratorExp)
        ):
            self._pace(node.args[0])
            return node
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("get", "pop") and node.args:
            node.args[0] = self._keyed("looked_up", node.func.value, node.args[0])
        elif _name(node.func).startswith("bisect") and len(node.args) == 2:
            node.args[1] = self._keyed("bisected", node.args[0], node.args[1])
        return node

    def _site(self, node: Any) -> str:
        names = (part.id for part in ast.walk(node.generators[0].target) if hasattr(part, "id"))
        return f"{self._path}:{self._function}:[{next(names, '')}]:1"

    def _pace(self, node: Any) -> bool:
        first = node.generators[0]
        has_call = any(isinstance(part, ast.Call) for part in ast.walk(node.elt))
        if not self._is_of_the_loop or first.is_async:
            return False
        # Only comparisons that mention a turn are watched. Others here usually filter data.
        first.ifs = [self._condition(t, False) if _mentions(t, _TURN) else t for t in first.ifs]
        if isinstance(node.elt, ast.Compare) and _mentions(node.elt, _TURN):
            node.elt = self._condition(node.elt, may_exit=False)
        if not has_call:
            return False
        first.iter = hook("through", self._site(node), first.iter, at=first.iter)
        return True


def _is_literal(node: ast.AST) -> bool:
    return type(node).__name__ in ("Constant", "Num", "NameConstant")


def _name(node: Any) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _mentions(node: ast.AST, words: re.Pattern[str]) -> bool:
    return any(words.search(_name(part)) for part in ast.walk(node))


def _is_inert(node: Any) -> bool:
    """Whether it is only a name, attribute, constant subscript or literal."""
    if isinstance(node, ast.Subscript):
        return _is_literal(node.slice) and _is_inert(node.value)
    if isinstance(node, ast.Attribute):
        return _is_inert(node.value)
    return isinstance(node, ast.Name) or _is_literal(node)


def _is_remainder(node: Any) -> bool:
    is_modulo = isinstance(getattr(node, "op", None), ast.Mod)
    return is_modulo and isinstance(node.left, _PLAIN) and _may_be_copied(node)


def _may_be_copied(node: ast.AST) -> bool:
    return not any(
        type(part).__name__ in _NOT_COPIED for part in ast.walk(node) if part is not node
    )


def _may_be_counted(node: ast.Compare) -> bool:
    sides = (node.left, node.comparators[0])
    values = [getattr(side, "value", getattr(side, "n", None)) for side in sides]
    is_number = [isinstance(s, _PLAIN) or type(v) in (int, float) for s, v in zip(sides, values)]
    return all(is_number) and _may_be_copied(node)


def _may_exit(statement: ast.stmt) -> bool:
    """Whether it can end a loop. Setting a flag counts, since a loop may test it."""
    value = getattr(statement, "value", None)
    is_flag = isinstance(statement, ast.Assign) and type(getattr(value, "value", None)) is bool
    called = getattr(value, "func", None)
    is_exit = getattr(called, "attr", getattr(called, "id", "")) in ("exit", "quit", "terminate")
    return isinstance(statement, _EXITS) or is_flag or is_exit


def _has_break(nodes: Any) -> bool:
    for node in nodes:
        inner = (
            node.orelse if isinstance(node, (ast.For, ast.While)) else ast.iter_child_nodes(node)
        )
        if isinstance(node, ast.Break) or _has_break(inner):
            return True
    return False


def _marking(mark: str, at: ast.AST) -> ast.stmt:
    """An assignment, since a call would make a loop that has no other calls be tracked."""
    return _placed(f"{hooks.NAME}.marks[{mark!r}] = 1", at)


def _listed(result: Any) -> list[ast.stmt]:
    return result if isinstance(result, list) else [result]


def _tolerated(statements: list[ast.stmt]) -> ast.stmt:
    attempt = _placed(f"with {hooks.NAME}.excused: pass", statements[-1])
    vars(attempt)["body"] = statements
    return attempt


def _placed(text: str, at: ast.AST) -> ast.stmt:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement

"""Watches the statement that failed: whether it runs, on what, and whether it raises."""

from __future__ import annotations

import ast
import os
import sys
from typing import Any, Callable

from .. import inspection
from ..project import callers
from ..recording.state import category, variables
from ..tracking import randomness
from ..tracking.hooks import StatementListener
from ..tracking.loops import LoopTracker, holds_tensor
from ..tracking.rewriting import blocks, hook, hook_statement
from .digests import digest
from .goal import Goal
from .messages import tell


class StatementWatch(StatementListener):
    """`place` has the statement's `path` and `line`. `inputs` describe its runs near the goal.

    `chances` counts the turns of its loop, or the calls of its function. `bad_losses_skipped`
    counts those since its last run in which the loss was NaN or infinite. A run or an error also
    leaves a file in `folder`, which is the only way that a loader's worker can report it.
    """

    def __init__(
        self,
        place: dict[str, Any],
        tracker: LoopTracker,
        goal: Goal,
        folder: str,
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._place, self._tracker, self._folder, self._on_error = place, tracker, folder, on_error
        self._goal, self._process = goal, os.getpid()
        self._has_told = 0
        self._names: tuple[str, ...] = ()
        self._was_skipped = False
        self.bad_losses_skipped = 0
        self.chances = 0
        self.runs = 0
        self.last_step = -1
        self.rows = 0
        self.inputs: list[dict[str, Any]] = []

    def prepare(self, path: str, tree: ast.Module) -> None:
        if path == self._place.get("path"):
            _instrument(tree.body, self._place["line"], self._place.get("branch"), None)

    def on_chance(self) -> None:
        self.chances += 1
        is_after_bad_loss = self._place["exception"] == ""
        if self._was_skipped and is_after_bad_loss and self._sees_bad_loss():
            self.bad_losses_skipped += 1
        self._was_skipped = True

    def _sees_bad_loss(self) -> bool:
        """Tells a skip caused by a bad loss from validation, which also skips the backward pass."""
        known = variables(callers(sys._getframe())[-1])
        values = [known[name] for name in self._names if name in known]
        with inspection.paused():
            tensors = [value for value in values if category(type(value)) == "tensor"]
            return any(t.numel() == 1 and not t.detach().isfinite().all() for t in tensors)

    def on_reached(self, names: tuple[str, ...]) -> None:
        if self._has_told != os.getpid():
            self._has_told = os.getpid()
            tell(self._folder, "reached")
        if os.getpid() != self._process:
            return
        self.runs += 1
        self._names, self._was_skipped, self.bad_losses_skipped = names, False, 0
        if self._tracker.step != self.last_step:
            self.last_step, self.inputs = self._tracker.step, []
        if (self._goal.is_close or self.runs == 1) and "torch" in sys.modules:
            self.inputs.append(self._input(names))

    def on_raised(self) -> None:
        error = sys.exc_info()[1]
        if error is not None and type(error).__name__ == self._place["exception"]:
            tell(self._folder, "raised")
            if os.getpid() == self._process:
                self._on_error(error)

    def _input(self, names: tuple[str, ...]) -> dict[str, Any]:
        known = variables(callers(sys._getframe())[-1])
        values = [known[name] for name in names if name in known]
        tensors = [v for v in values if category(type(v)) in ("tensor", "array")]
        items = [loop.item for loop in self._tracker.stack if holds_tensor(loop.item)]
        self.rows = max([self.rows, *(tensor.shape[0] for tensor in tensors if tensor.shape)])
        with inspection.paused():
            return {
                "first": self.runs == 1,
                "random": digest(randomness.capture({})),
                "batch": digest(items[-1]) if items else None,
                "operands": digest(tensors) if tensors else None,
                "indices": {n: repr(known[n]) for n in names if type(known.get(n)) in (int, slice)},
            }

    def saw(self, failed_on: dict[str, Any]) -> bool:
        """Whether the statement has run, in its latest step, on the input that it failed on."""
        return any(_is_same_input(seen, failed_on) for seen in self.inputs)


def _is_same_input(one: dict[str, Any], other: dict[str, Any]) -> bool:
    def agree(part: str) -> bool:
        return bool(one[part]) and bool(one[part] == other[part])

    # In `labels[start:end]` the tensor is the same at every step, so the indices must match too.
    is_same_part = all(other["indices"].get(name, at) == at for name, at in one["indices"].items())
    return agree("random") and (agree("batch") or (agree("operands") and is_same_part))


def _instrument(block: list[ast.stmt], line: int, branch: list[int] | None, owner: Any) -> bool:
    """Adds hooks around the statement at `line`.

    `branch` is the position of the old code, if an edit put it in a conditional expression.
    """
    starts = [index for index, statement in enumerate(block) if statement.lineno <= line]
    if not starts:
        return False
    position = starts[-1]
    statement = block[position]
    inner = [part for part in blocks(statement) if part[0].lineno <= line]
    nearest = statement if isinstance(statement, (ast.FunctionDef, ast.For, ast.While)) else owner
    if inner and _instrument(max(inner, key=lambda part: part[0].lineno), line, branch, nearest):
        return True
    nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    names = (node.id for node in nodes if isinstance(node.ctx, ast.Load))
    is_simple = not any(True for _ in blocks(statement))
    operands = tuple(dict.fromkeys(names)) if is_simple else ()
    if is_simple:
        again = ast.copy_location(ast.Raise(None, None), statement)
        handler = ast.ExceptHandler(None, None, [hook_statement("raised", at=statement), again])
        attempt = ast.Try([statement], [ast.copy_location(handler, statement)], [], [])
        block[position] = ast.copy_location(attempt, statement)
    if not (branch and _instrument_branch(statement, branch, operands)):
        block.insert(position, hook_statement("reached", operands, at=statement))
    if owner is not None:
        has_docstring = isinstance(owner, ast.FunctionDef) and ast.get_docstring(owner) is not None
        owner.body.insert(int(has_docstring), hook_statement("entered", at=owner.body[0]))
    return True


def _instrument_branch(statement: ast.stmt, branch: list[int], operands: tuple[str, ...]) -> bool:
    for choice in [node for node in ast.walk(statement) if isinstance(node, ast.IfExp)]:
        for side in ("body", "orelse"):
            value = getattr(choice, side)
            if [value.lineno, value.col_offset] == branch:
                both = ast.BoolOp(ast.Or(), [hook("reached", operands, at=value), value])
                setattr(choice, side, ast.copy_location(both, value))
                return True
    return False

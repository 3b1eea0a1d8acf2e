"""Limits on work. A step is a statement or a call, so they do not depend on time.

The first call of a function is followed, and earns steps by the function's length. Repeats are
paid for from those, which keeps the work in proportion to the code that is reached. In a script,
each layer earns steps too, so that a deep model is followed to its end.
"""

from __future__ import annotations

import ast
from typing import NamedTuple

from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.trace import Context
from torchsleuth.source.values import Function, Instance, Union, Unknown

MAX_CALL_DEPTH = 48
MAX_RECURSION = 3
_MAX_DECIDED_RECURSION = 12
_SHORT_FUNCTION_STEPS = 4


class OutOfBudgetError(Exception):
    """Ends the analysis of one entry point."""


class SeenEnoughError(OutOfBudgetError):
    """Ends the analysis early, because a conflict has answered the caller's question."""


class _Terms(NamedTuple):
    limit: int
    advance: int
    steps_per_line: float
    steps_per_layer: int = 0


_FOR_A_SCRIPT = _Terms(limit=60_000, advance=6000, steps_per_line=2, steps_per_layer=40)
_FOR_FUNCTIONS = _Terms(limit=12_000, advance=600, steps_per_line=1.5)


class Budget:
    """The steps allowed for a script, or else for all the functions of the file at `path`."""

    def __init__(self, path: str, *, is_script: bool) -> None:
        self.spent = 0
        self.limit = 0
        self._path = None if is_script else path
        self._terms = _FOR_A_SCRIPT if is_script else _FOR_FUNCTIONS
        self._earned: float = self._terms.advance
        self._costs: dict[ast.AST, int] = {}
        self._called: set[Instance] = set()
        self.layers_met = 0

    def begin(self) -> None:
        """Starts another entry point, which does not pay for what the last one overspent."""
        self.limit = self.spent + self._terms.limit
        self._earned = max(self._earned, self.spent + 10)

    @property
    def has_spare(self) -> bool:
        return self.spent < self._earned

    def meet_layer(self, context: Context, called: Instance | None = None) -> None:
        """Earns steps when a module is built or called.

        A `called` module counts once in each training step. Nested choices multiply the layers of a
        model, so layers inside them earn nothing.
        """
        if self._terms.steps_per_layer and called not in self._called:
            self.layers_met += 1
            if len(context.within("choice")) < 2:
                self._earned += self._terms.steps_per_layer
            if called is not None:
                self._called.add(called)

    def end_training_step(self) -> None:
        self._called.clear()

    def allows(
        self, function: Function, arguments: Arguments, active: list[ast.AST], context: Context
    ) -> bool:
        """Whether to follow a call. None is followed near the limit, so callers can finish."""
        node = function.node
        depth = active.count(node)
        if len(active) >= MAX_CALL_DEPTH or depth >= _MAX_DECIDED_RECURSION:
            return False
        if depth >= MAX_RECURSION and (self._path or _is_undecided(function, arguments, context)):
            return False
        if active and self.limit - self.spent < self._terms.limit // 4:
            return False
        cost = self._costs.get(node)
        if cost is None and self._path in (None, function.span.file.path):
            self._costs[node] = _SHORT_FUNCTION_STEPS + 1
            lines = (node.end_lineno or node.lineno) - node.lineno + 1
            self._earned += lines * self._terms.steps_per_line
            return True
        return self.has_spare or not active or (cost or 99) <= _SHORT_FUNCTION_STEPS

    def charge(self, function: Function, cost: int) -> None:
        self._costs[function.node] = max(cost, 1)


def _is_undecided(function: Function, arguments: Arguments, context: Context) -> bool:
    """Whether a recursive call has unknown arguments or is inside an undecided branch."""
    if any(type(value) in (Unknown, Union) for value in arguments.values):
        return True
    first, last = function.node.lineno, function.node.end_lineno or 0
    return any(
        scope.span.file is function.span.file
        and first <= getattr(scope.span.node, "lineno", 0) <= last
        for scope in context.within("branch", "guard", "except", "choice")
    )

"""Counts how much of its data each loop goes through, and how much of that it trains on."""

from __future__ import annotations

import ast
import contextlib
import gc
import operator
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from types import GeneratorType
from typing import Any

from ..interception import Patches
from ..tracking.hooks import GuardListener
from ..tracking.loops import Loop, LoopTracker, first_tensor
from ..tracking.rewriting import blocks, hook_statement

_WRAPPERS = (enumerate, zip, map)
_DRAWING_SECONDS = 0.5
_STEP_HOOK = "register_optimizer_step_post_hook"
_END = object()


class _Pass:
    """One execution of a loop. `work` counts the backward passes and updates before this turn."""

    def __init__(self) -> None:
        self.own_iterator: Any = None
        self.length = self.rows = self.remaining = 0
        self.work: int | None = None
        self.is_diverted = self.is_leaving = self.is_ended_in_draw = False


class Passes(GuardListener):
    """`guards` are the positions, by path, of the jumps and conditions that an edit has added.

    `sites` holds each loop's counts, which the server's `LoopPasses` describes.
    """

    def __init__(self, tracker: LoopTracker, guards: dict[str, list[list[int]]]) -> None:
        self._tracker, self._guards = tracker, guards
        self._open: dict[Loop, _Pass] = {}
        self._turns: dict[str, Counter[tuple[bool, int]]] = defaultdict(Counter)
        self._work = 0
        self._is_in_backward = False
        self.diversions = 0
        self.sites: dict[str, dict[str, int]] = {}

    def install(self, torch: Any) -> None:
        if any(self._guards.values()):
            Patches().wrap(torch.autograd, "backward", self._count_backward)
            hook = getattr(sys.modules.get("torch.optim.optimizer"), _STEP_HOOK, None)
            if hook:
                hook(self._count_update)

    def _count_backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        # Only the outermost call counts, as the inspector re-enters `backward` on some steps.
        is_outermost, self._is_in_backward = not self._is_in_backward, True
        try:
            return original(*args, **kwargs)
        finally:
            self._work += is_outermost
            self._is_in_backward = not is_outermost

    def _count_update(self, *details: Any) -> None:
        self._work += 1

    def prepare(self, path: str, tree: ast.Module) -> None:
        places = self._guards.get(path, ())
        for block in [b for node in ast.walk(tree) for b in _blocks(node)] if places else ():
            for statement in [s for s in block if [s.lineno, s.col_offset] in places]:
                leaves = not isinstance(statement, (ast.If, ast.Continue))
                report = hook_statement("diverted", leaves, at=statement)
                if isinstance(statement, ast.If):
                    statement.orelse = [report]
                else:
                    block.insert(block.index(statement), report)

    def on_diverted(self, leaves: bool) -> None:
        torch: Any = sys.modules.get("torch")
        # A guard during validation skips no training step.
        is_training = torch is not None and torch.is_grad_enabled()
        drawing = self._tracker.stack[-1:] if self._tracker.feeds.current else []
        self.diversions += 1
        for loop, current in self._open.items():
            current.is_diverted |= is_training and not drawing
            current.is_leaving |= leaves
            current.is_ended_in_draw |= leaves and loop in drawing

    def start(self, loop: Loop) -> None:
        """Must be called before resuming advances the loop's iterator."""
        current = self._open[loop] = _Pass()
        if sys.getrefcount(loop.iterator) <= 2:
            # Only this loop holds the iterator, so it is safe to drain it to count what is left.
            current.own_iterator = loop.iterator
        with contextlib.suppress(Exception):
            current.length = length_of(loop.iterator)

    def length(self, loop: Loop) -> int:
        return self._open[loop].length

    def turn(self, loop: Loop) -> None:
        current = self._open.get(loop)
        if current is None:
            return
        if current.work is not None:
            _note_rows(current, loop)
            self._turns[loop.site.name][current.is_diverted, self._work - current.work] += 1
        if any(self._guards.values()) and not current.length:
            current.remaining = _remaining_in(current.own_iterator)
        current.work = self._work
        current.is_diverted = current.is_leaving = current.is_ended_in_draw = False

    def end(self, loop: Loop, is_left: bool) -> None:
        """`is_left` says that the program ended it, not an error or the replay."""
        current = self._open.pop(loop, None)
        if current is None or not (loop.site.trains or loop.site.has_batches):
            return
        _note_rows(current, loop)
        turns = loop.index + 1 - loop.exhausted
        if loop.exhausted:
            is_abandoned = current.is_ended_in_draw
            length = (current.remaining and turns + current.remaining) if is_abandoned else turns
        else:
            is_abandoned = is_left and current.is_leaving
            length = current.length
            if is_abandoned and not length:
                length = _length_by_drawing(current.own_iterator, turns)
        counts = self.sites.setdefault(loop.site.name, {"left": 0, "abandoned": 0})
        greatest = {"length": length, "rows": current.rows, "turns": turns}
        for name, value in greatest.items():
            counts[name] = max(counts.get(name, 0), value)
        counts["trains"] = counts.get("trains", False) or loop.trains
        counts["is_outermost"] = loop is self._tracker.stack[0]
        counts["left"] += is_abandoned
        counts["abandoned"] += is_abandoned * max(0, length - turns)
        counts["taken"], counts["skipped"] = _taken_and_skipped(self._turns[loop.site.name])


def _taken_and_skipped(turns: dict[tuple[bool, int], int]) -> tuple[int, int]:
    """A turn is skipped if a guard left it with fewer backward passes and updates than usual."""
    usual = min((work for is_diverted, work in turns if work and not is_diverted), default=1)
    lost = [count for (is_diverted, work), count in turns.items() if is_diverted and work < usual]
    return sum(turns.values()), sum(lost)


def _remaining_in(generator: Any) -> int:
    """What the loops of a suspended generator still have to go through, or 0."""
    if type(generator) is not GeneratorType:
        return 0
    with contextlib.suppress(Exception):
        held = [part for part in gc.get_referents(generator) if hasattr(type(part), "__next__")]
        return max(length_of(part) - int(getattr(part, "_num_yielded", 0)) for part in held)
    return 0


def _length_by_drawing(iterator: Any, drawn: int) -> int:
    """Finds an iterator's length by draining it. Returns 0 if that takes too long."""
    deadline = time.monotonic() + _DRAWING_SECONDS
    with contextlib.suppress(Exception):
        while time.monotonic() < deadline:
            if next(iterator, _END) is _END:
                return drawn
            drawn += 1
    return 0


def _blocks(node: ast.AST) -> Iterable[list[ast.stmt]]:
    return blocks(node) if isinstance(node, ast.stmt) else ()


def _note_rows(current: _Pass, loop: Loop) -> None:
    if not current.rows:
        current.rows = next(iter(getattr(first_tensor(loop.item), "shape", ())), 0)


def length_of(iterator: Any) -> int:
    """How many items a fresh iterator has, or 0 if that cannot be told."""
    if type(iterator) in _WRAPPERS:
        parts = [p for held in gc.get_referents(iterator) for p in _unpacked(held)]
        lengths = [length_of(part) for part in parts if hasattr(type(part), "__next__")]
        return min(filter(None, lengths), default=0)
    if type(iterator) is GeneratorType:
        # tqdm and accelerate wrap a loader in an `__iter__` generator.
        frame = iterator.gi_frame
        if frame is None or frame.f_code.co_name != "__iter__":
            return 0
        return length_of(frame.f_locals.get("self"))
    try:
        return operator.length_hint(iterator)
    except (TypeError, NotImplementedError, OverflowError):
        return 0


def _unpacked(held: Any) -> Any:
    return held if type(held) is tuple else (held,)

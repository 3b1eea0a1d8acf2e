"""Follows the program's loops, and counts its steps.

A step is a turn of a loop in which a backward pass ran, or in which the program swallowed an error
that prevented one. A loop is known to train only once it has. Loops that keep running without
training are "let go": they are no longer tracked.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from itertools import chain, islice, repeat
from threading import get_ident
from typing import Any

from .. import peeking
from ..interception import hide_own_frames
from . import hooks
from .feeds import Feed, Feeds

_UNTRACKED = contextlib.nullcontext()
_IDLE_ENTRIES = 50
# Turns that are this quick hold no training, and would be slowed by being counted.
_IDLE_TURNS = 1024
_IDLE_SECONDS = _IDLE_TURNS * 5e-6
# A loop that spans fewer steps than this is part of one update, and not worth resuming inside.
FEW_STEPS = 8


class Listener:
    """Hears of the program's progress. `on_turn` is only called while it `wants_turns`."""

    wants_turns = False

    def on_enter(self, loop: Loop) -> None:
        """Comes before the loop's iterable is evaluated."""

    def on_start(self, loop: Loop) -> None:
        """Comes once the loop has its iterator, before its first turn."""

    def on_turn(self, loop: Loop) -> None:
        """Comes before each draw or test."""

    def on_step(self) -> None:
        """A step has ended."""

    def on_exit(self, loop: Loop, error: BaseException | None) -> None:
        """Comes while the loop is still on the stack."""

    def on_caught(self, error: BaseException, guards_step: bool, is_named: bool) -> None:
        """A handler of the program is about to run. Unless `is_named`, it catches anything."""

    def on_lost_turn(self) -> None:
        """The turn that was `at_risk` is ending, and no backward pass has run in it."""


class LoopSite:
    """What is known of one loop in the source, over all the times that it was entered."""

    __slots__ = ("entries", "has_batches", "is_idle", "longest", "name", "trains")

    def __init__(self, name: str) -> None:
        self.name = name
        self.entries = 0
        self.trains = False
        self.has_batches = False
        self.longest = 0
        self.is_idle = False

    def let_go(self) -> None:
        self.is_idle = True
        hooks.set_idle(self.name, True)


class Loop:
    """One execution of a loop. `entry` counts those of its site in the enclosing turn."""

    def __init__(self, tracker: LoopTracker, site: LoopSite, entry: int) -> None:
        self.tracker, self.site, self.entry = tracker, site, entry
        self.index = -1
        self.draws_before = 0
        self.passes_before = tracker.all_passes
        self.first_step = tracker.step
        self.trains = False
        self.resumed = False
        self.exhausted = False
        self.entered: dict[str, int] = {}
        self.feed: Feed | None = None
        self.iterator: Any = None
        self.item: Any = None
        self.clock = 0.0

    @property
    def position(self) -> list[Any]:
        return [self.site.name, self.entry, self.index]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.tracker.leave(self, error)


class Followed:
    """A tracked iterable. A generator would turn `__iter__`'s StopIteration into a RuntimeError."""

    def __init__(self, tracker: LoopTracker, loop: Loop, box: list[Any]) -> None:
        self._tracker, self._loop, self._box = tracker, loop, box

    def __iter__(self) -> Iterator[Any]:
        try:
            self._loop.iterator = iter(self._box.pop())
        except BaseException as error:
            hide_own_frames(error)
            raise
        return chain.from_iterable(self._tracker._stretches(self._loop, self._box))


class LoopTracker:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.feeds = Feeds()
        self.stack: list[Loop] = []
        self.sites: dict[str, LoopSite] = {}
        self.step = 0
        self.keeps_items = False
        self.backward_passes = 0
        self.all_passes = 0
        self.at_risk: Loop | None = None
        self._entered: dict[str, int] = {}

    def stop(self) -> None:
        """Stops all tracking, as in a forked worker or after an error in the probe."""
        self.feeds.thread = 0
        self.listener = Listener()

    @property
    def position(self) -> list[list[Any]]:
        return [loop.position for loop in self.stack]

    @property
    def has_turn_trained(self) -> bool:
        return bool(self.stack) and self.stack[-1].passes_before != self.all_passes

    def _site(self, name: str) -> LoopSite:
        site = self.sites.get(name) or self.sites.setdefault(name, LoopSite(name))
        site.entries += 1
        if site.entries > _IDLE_ENTRIES and not site.trains and not site.is_idle:
            site.let_go()
        return site

    def enter(self, name: str) -> Any:
        site = self._site(name)
        if site.is_idle or get_ident() != self.feeds.thread or self.feeds.current is not None:
            return _UNTRACKED
        self.feeds.release()
        entered = self.stack[-1].entered if self.stack else self._entered
        entered[name] = entered.get(name, -1) + 1
        loop = Loop(self, site, entered[name])
        if not site.trains or site.longest >= FEW_STEPS or not self.stack:
            loop.feed = Feed()
        self.stack.append(loop)
        self.listener.on_enter(loop)
        self.feeds.current = self.feeds.entering = loop.feed
        self.feeds.mark("entry")
        return loop

    def leave(self, loop: Loop, error: BaseException | None) -> None:
        if loop not in self.stack:
            return
        self.feeds.current = None
        if self.at_risk is loop:
            self.at_risk = None
            if error is None:
                self.listener.on_lost_turn()
        loop.site.longest = max(loop.site.longest, self.step - loop.first_step)
        self.listener.on_exit(loop, error)
        del self.stack[self.stack.index(loop) :]
        loop.iterator = loop.item = None
        if loop.trains and self.backward_passes and not self.stack and error is None:
            self._end_step()

    def _innermost(self, name: str) -> Loop | None:
        if self.stack and self.stack[-1].site.name == name and get_ident() == self.feeds.thread:
            return self.stack[-1]
        return None

    def over(self, name: str, iterable: Any) -> Any:
        loop = self._innermost(name)
        if loop is None or loop.iterator is not None:
            return iterable
        return Followed(self, loop, [iterable])

    def _stretches(self, loop: Loop, box: list[Any]) -> Iterator[Any]:
        """Yields the tracked iterator, then the plain one if the loop is let go midway."""
        yield self._items(loop, box)
        yield from box

    def _items(self, loop: Loop, box: list[Any]) -> Iterator[Any]:
        # Values pass through `box`, so that this frame keeps none of them alive.
        feeds, feed = self.feeds, loop.feed
        try:
            self._start(loop)
            while True:
                if not self._turn(loop):
                    box.append(_as_it_stands(loop.iterator))
                    return
                feeds.current = feed
                try:
                    box.append(next(loop.iterator))
                except StopIteration:
                    loop.exhausted = True
                    return
                finally:
                    feeds.current = None
                if feed is not None:
                    feed.draws += 1
                    if feed.draws == 1:
                        loop.site.has_batches = self._is_data(box[0])
                if self.keeps_items:
                    loop.item = box[0]
                yield box.pop()
        except Exception as error:
            hide_own_frames(error)
            raise

    def _is_data(self, item: Any) -> bool:
        """Whether the loop is a data pass. Batches just fetched by `next()` are one update."""
        are_drawn = len(self.stack) > 1 and self.stack[-2].draws_before != self.feeds.draws
        return not are_drawn and holds_tensor(item)

    def turn_while(self, name: str) -> bool:
        """Starts a turn of a `while` loop, and returns whether the loop is still tracked."""
        loop = self._innermost(name)
        if loop is None:
            # The loop runs inside a draw or in another thread. Each turn counts towards letting it
            # go.
            return name in hooks.stepping_sites or not self._site(name).is_idle
        if loop.index < 0:
            self._start(loop)
        return self._turn(loop)

    def _start(self, loop: Loop) -> None:
        self.feeds.current = self.feeds.entering = None
        self.listener.on_start(loop)

    def _turn(self, loop: Loop) -> bool:
        """Starts a turn, and returns whether the loop is still tracked."""
        if self.at_risk is loop:
            self.at_risk = None
            self.listener.on_lost_turn()
        loop.passes_before = self.all_passes
        loop.index += 1
        if not loop.site.trains and not loop.index % _IDLE_TURNS and self._is_spinning(loop):
            loop.site.let_go()
            del self.stack[self.stack.index(loop) :]
            return False
        loop.draws_before = self.feeds.draws
        if loop.entered:
            loop.entered = {}
        if self.backward_passes and loop.trains:
            self._end_step()
        if self.listener.wants_turns:
            self.listener.on_turn(loop)
        return True

    def _is_spinning(self, loop: Loop) -> bool:
        before, loop.clock = loop.clock, time.perf_counter()
        is_quick = loop.clock - before < _IDLE_SECONDS
        return is_quick and loop.site.name not in hooks.stepping_sites and loop in self.stack

    def count_backward(self) -> None:
        if self.backward_passes >= (64 if self.stack else 1):
            # The loop is in a library that we do not follow, so each pass counts as a step.
            self._end_step()
        self.backward_passes += 1
        self.all_passes += 1
        self.at_risk = None
        if self.stack and not self.stack[-1].trains:
            for loop in self.stack:
                loop.trains = loop.site.trains = True

    def _end_step(self) -> None:
        self.backward_passes = 0
        self.step += 1
        self.listener.on_step()

    def caught(self, guards_step: bool, is_named: bool) -> None:
        error = sys.exc_info()[1]
        if error is not None and get_ident() == self.feeds.thread:
            self.listener.on_caught(error, guards_step, is_named)


# These run none of the program's code.
BOOKKEEPING = (
    LoopTracker.enter,
    LoopTracker.turn_while,
    LoopTracker.caught,
    LoopTracker._start,
    LoopTracker._turn,
    LoopTracker._is_data,
)


def _as_it_stands(iterator: Any) -> Any:
    """Wraps the remaining items, since `iter` could restart one of the program's iterators."""
    is_plain = peeking.class_name(type(iterator))[0] in ("builtins", "itertools")
    return iterator if is_plain else map(next, repeat(iterator))


def holds_tensor(value: Any) -> bool:
    """Whether a loop's item is data, rather than a counter."""
    return first_tensor(value) is not None


def first_tensor(value: Any, depth: int = 5) -> Any:
    """Finds the first tensor or array inside a value, without running any of the user's code."""
    if peeking.class_name(type(value))[1] in ("Tensor", "ndarray"):
        return value
    # Copied to a list in one call, as another thread may be changing the container.
    parts = list(islice(_parts(value), 8)) if depth else ()
    tensors = (first_tensor(part, depth - 1) for part in parts)
    return next((tensor for tensor in tensors if tensor is not None), None)


def _parts(value: Any) -> Any:
    for base, contents in ((dict, dict.values), (list, list.__iter__), (tuple, tuple.__iter__)):
        if issubclass(type(value), base):
            return contents(value)
    return () if callable(value) else dict.values(peeking.instance_dict(value))

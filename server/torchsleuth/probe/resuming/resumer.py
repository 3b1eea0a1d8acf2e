"""Skips each enclosing loop to its recorded turn, and restores the state in the innermost."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ..project import Project
from ..recording import snapshot_files
from ..recording.state import scopes
from ..tracking import randomness
from ..tracking.feeds import ORIGIN, Feed
from ..tracking.loops import Loop, LoopTracker
from . import shards
from .pairing import MISSING, Pair, Pairing
from .restoring import Changes, Restorer, ResumeError
from .seeking import advance


class Resumer:
    """`entry` is a snapshot as the recording lists it, with its file's full path."""

    def __init__(
        self, project: Project, tracker: LoopTracker, entry: dict[str, Any], seek: bool
    ) -> None:
        self._project, self._tracker, self._entry, self._seek = project, tracker, entry, seek
        self.changes = Changes(entry.get("changes"))
        self._snapshot: Any = None
        self._loops: list[Loop] = []
        self._restorations = 0
        self.is_done = False

    @property
    def is_under_way(self) -> bool:
        return bool(self._loops) and not self.is_done

    def enter(self, loop: Loop) -> None:
        level = len(self._loops)
        if self.is_done or self._tracker.stack[:-1] != self._loops:
            return
        if loop.position[:2] != self._entry["position"][level][:2]:
            return
        self._snapshot = self._snapshot or _load(self._entry["file"])
        if any(outer.resumed for outer in self._loops):
            # What this loop iterates over may depend on the turns that were skipped.
            self._restore()
        self._loops.append(loop)
        loop.feed = _following(Feed(), self._snapshot["marks"][level])

    def start(self, loop: Loop) -> None:
        if not self.is_under_way or loop is not self._loops[-1] or loop.feed is None:
            return
        index = self._entry["position"][len(self._loops) - 1][2]
        if loop.iterator is not None:
            advance(self._tracker.feeds, loop.feed, loop.iterator, index, self._seek)
        loop.index, loop.resumed = index - 1, index > 0
        if len(self._loops) == len(self._entry["position"]):
            self._restore()
            self._finish()

    def check(self, loop: Loop, is_leaving: bool) -> None:
        if self.is_under_way and loop in self._loops:
            index = self._entry["position"][self._loops.index(loop)][2]
            if is_leaving or loop.index > index:
                raise ResumeError("the program did not come to the recorded loop")

    def _finish(self) -> None:
        randomness.apply(self._snapshot["random"], {})
        self._tracker.step, self._tracker.backward_passes = self._snapshot["step"], 0
        for loop in self._loops:
            loop.trains = loop.site.trains = True
            if loop.feed:
                loop.feed.following = False
        self._snapshot, self.is_done = None, True

    def _restore(self) -> None:
        self._restorations += 1
        shards.reshard()
        pairing = self._pair()
        self._tracker.feeds.generators = {
            pair.node["id"]: pair.live for pair in pairing.of_kind("generator")
        }
        # Iterators are advanced first, because that also changes other state.
        before = randomness.capture({})
        moved = [(p.node, self._move(p, pairing)) for p in pairing.of_kind("iterator", "loader")]
        randomness.apply(before, {})
        pairing = self._pair() if moved else pairing
        restorer = Restorer(pairing, self.changes)
        for node, iterator in moved:
            restorer.replace(node, iterator)
        for name, frame, variables in scopes(self._project):
            for variable, node in self._snapshot["scopes"].get(name, {}).items():
                live = variables.get(variable, MISSING)
                value = restorer.value(node, live, self._path(name, variable))
                if value is not live:
                    _assign(frame, variables, variable, value)
        for pair in pairing.of_kind("generator"):
            randomness.set_state(pair.live, pair.node["state"])

    def _path(self, scope: str, variable: str) -> str:
        return f"{self._restorations}:{scope}//{variable}"

    def _pair(self) -> Pairing:
        pairing = Pairing()
        for name, _, variables in scopes(self._project):
            for variable, node in self._snapshot["scopes"].get(name, {}).items():
                pairing.add(node, variables.get(variable, MISSING), self._path(name, variable))
        return pairing

    def _move(self, pair: Pair, pairing: Pairing) -> Any:
        node, iterator, path = pair
        feeds = self._tracker.feeds
        if node["kind"] == "loader" and ORIGIN in vars(iterator):
            reference, passes, _ = vars(iterator)[ORIGIN]
            if passes != node["passes"] and reference() is not None:
                iterator = self._restart(node, reference(), pairing, path)
        feed = feeds.feed_of(iterator)
        if node["kind"] == "loader":
            feed.draws = iterator._num_yielded
        try:
            advance(feeds, _following(feed, node["marks"]), iterator, node["draws"], self._seek)
        except StopIteration:
            # The recorded run had also called `next` past the end.
            feed.draws = node["draws"]
        feed.following = False
        return iterator

    def _restart(self, node: Any, loader: Any, pairing: Pairing, path: str) -> Any:
        """A new pass over `loader`, shuffled as the recorded one was."""
        pairing.add(node["loader"], loader, f"{path}/loader")
        Restorer(pairing, self.changes).value(node["loader"], loader, f"{path}/loader")
        feeds = self._tracker.feeds
        randomness.apply(node["state"], feeds.generators)
        iterator = iter(loader)
        if ORIGIN in getattr(iterator, "__dict__", ()):
            reference = vars(iterator)[ORIGIN][0]
            vars(iterator)[ORIGIN] = (reference, node["passes"], node["state"])
        return iterator


def _load(path: str) -> Any:
    if not snapshot_files.is_whole(path):
        raise ResumeError("the snapshot is damaged or missing")
    return snapshot_files.load(path)


def _following(feed: Feed, marks: dict[Any, Any]) -> Feed:
    feed.marks, feed.following = dict(marks), True
    return feed


def _assign(frame: FrameType | None, variables: dict[str, Any], name: str, value: Any) -> None:
    if frame is None:
        variables[name] = value
        return
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):
        import ctypes

        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))

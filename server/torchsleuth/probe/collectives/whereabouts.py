"""Where a rank is: its frames, the turns of its loops, and how its latest loops ended."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Any, Dict, List, Tuple

from ..project import Project, callers
from ..tracking.loops import Loop, LoopTracker

# A rank's position, in the form that `Arrival` of `replay.observations` decodes.
Entry = Dict[str, Any]
# A file, a line and a function each, outermost first.
Places = List[Tuple[str, int, str]]

_MOST_ENDED = 6
_WRAPPER = os.path.join("torch", "nn", "parallel", "distributed.py")
_AUTOGRAD = os.path.join("torch", "autograd", "")


def places_of(frame: FrameType | None) -> Places:
    return [(f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in callers(frame)]


def main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


class Whereabouts:
    def __init__(self, project: Project, tracker: LoopTracker) -> None:
        self._project, self._tracker = project, tracker
        self._headers: dict[str, dict[str, Any] | None] = {}
        self._ended: dict[str, tuple[list[Any], bool]] = {}

    @property
    def step(self) -> int:
        return self._tracker.step

    def on_start(self, loop: Loop) -> None:
        if loop.site.name not in self._headers:
            filename, line, _ = places_of(sys._getframe())[-1]
            path = self._project.relative(filename)
            self._headers[loop.site.name] = {"path": path, "line": line} if path else None

    def on_exit(self, loop: Loop) -> None:
        self._ended.pop(loop.site.name, None)
        self._ended[loop.site.name] = (self._tracker.position, loop.exhausted)

    def header(self, site: str) -> dict[str, Any] | None:
        """Returns a loop's path and line, or None if it is in a library."""
        return self._headers.get(site)

    def entry(self, places: Places) -> Entry:
        """Uses the main thread's frames on autograd's threads, which have none of the user's."""
        relative, position = self._project.relative, self._tracker.position
        if not any(relative(filename) for filename, _, _ in places):
            places = places_of(main_frame())
        own = [index for index, place in enumerate(places) if relative(place[0])]
        ended = list(self._ended.values())[-_MOST_ENDED:]
        return {
            "within": _within(places[own[-1] + 1 :] if own else places),
            "stack": [
                {"path": relative(filename), "line": line, "function": function}
                for filename, line, function in map(places.__getitem__, own)
            ],
            "step": self._tracker.step,
            "position": position,
            "loops": [self._turn(position[: depth + 1]) for depth in range(len(position))],
            "ended": [{**self._turn(last), "is_exhausted": is_out} for last, is_out in ended],
        }

    def _turn(self, position: list[Any]) -> dict[str, Any]:
        site, entry, turn = position[-1]
        numbers = [number for _, *pair in position[:-1] for number in pair]
        return {"header": self.header(site), "execution": [*numbers, entry], "turn": turn}


def _within(library: Places) -> str:
    """Returns `backward`, DistributedDataParallel's `forward` or `wrapping`, or else ""."""
    if any(_AUTOGRAD in filename and "backward" in name for filename, _, name in library):
        return "backward"
    names = [name for filename, _, name in library if filename.endswith(_WRAPPER)]
    if "__init__" in names:
        return "wrapping"
    return "forward" if "forward" in names and "_run_ddp_forward" not in names else ""

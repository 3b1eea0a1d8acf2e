"""Keeps the errors that a run hit: those that ended it, and those that cost it a step."""

from __future__ import annotations

import linecache
import re
import time
import traceback
from types import FrameType
from typing import Any, Callable

from ..interception import is_own_file
from ..project import Project, callers
from . import skipped
from .loops import LoopTracker

Failure = Any  # A JSON object, described in docs/recording-format.md.

HARMLESS, AT_RISK, LOST = "harmless", "at risk", "lost"

_MOST_FAILURES = 20
_MOST_FRAMES = 100
_LONGEST_MESSAGE = 20_000
_CONTROL_FLOW = (StopIteration, StopAsyncIteration, ImportError, OSError, EOFError, Warning)
# When a handler names one of these, it is a test for presence, not a fault.
_LOOKUPS = ("KeyError", "Empty", "Full")
_TORCH_STEP = re.compile(r"torch[\\/](?:nn|autograd|optim)[\\/]")
_RAISE = re.compile(r"(?:^|:)\s*raise\b")
_REMOTE_FRAME = re.compile(r'^ +File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_REMOTE_START = re.compile(r"Original Traceback \(most|terminated with the following error:")
_REMOTE_ERROR = re.compile(r"^([A-Za-z_][\w.]*)(?:: |$)", re.MULTILINE)


class Failures:
    """`describe` turns an exception into an observation, or None.

    `awaited` names the exception that a replay is looking for. It is never dismissed as one that
    the program raises on purpose.
    """

    def __init__(
        self, project: Project, tracker: LoopTracker, describe: Callable[[BaseException], Any]
    ) -> None:
        self._project, self._tracker, self._describe = project, tracker, describe
        self.counted: dict[str, Failure] = {}
        # An error that left a loop. It is a failure unless the program turns out to go on.
        self.escaped: Failure = None
        self._latest: tuple[object, Failure] = (None, None)
        self._latest_counted: object = None
        self.awaited: str | None = None

    def all(self) -> list[Failure]:
        """Returns the failures as they would be reported if the process ended now."""
        escaped = self.escaped
        if not escaped:
            return list(self.counted.values())
        fatal = {**escaped, "count": escaped["count"] or 1, "swallowed": False}
        return list({**self.counted, fatal["key"]: fatal}.values())

    def escape(self, error: BaseException) -> None:
        is_ordinary = type(error).__module__.partition(".")[0] in ("builtins", "torch", "numpy")
        if is_ordinary and is_failure(error):
            self.escaped = self.entry(error)

    def cost(self, error: BaseException, guards_step: bool, is_named: bool) -> str:
        """Rates a caught error's effect. An `AT_RISK` step is lost unless `backward` follows."""
        escaped, self.escaped = self.escaped, None
        if not is_fault(error):
            return HARMLESS
        is_awaited = type(error).__name__ == self.awaited
        if not is_awaited:
            if is_named and self._is_signal(error):
                return HARMLESS
            if escaped and "out of memory" in escaped["message"]:
                # Probably a search for the batch size. It stays a failure only if no step follows.
                self.escaped = escaped
                return HARMLESS
        stack, places = self._tracker.stack, _places(error)
        left = (escaped or {}).get("position", ())[len(stack) :]
        ended_training = any(self._tracker.sites[name].trains for name, _, _ in left)
        in_torch = any(_TORCH_STEP.search(path) for path, _, _ in places)
        if guards_step and (stack or escaped):
            if is_awaited or in_torch or ended_training:
                return LOST
            return self._cost_by_source(places, has_left_loop=bool(left))
        if not any(loop.site.trains for loop in stack):
            return LOST if ended_training else HARMLESS
        return LOST if in_torch and not isinstance(error, (AttributeError, KeyError)) else HARMLESS

    def _cost_by_source(self, places: list[tuple[str, int, str]], has_left_loop: bool) -> str:
        handler, tracker = places[0][:2], self._tracker
        inner = [(path, line) for path, line, _ in places[1:] if self._project.relative(path)]
        skips = [skipped.skips_update(*place, False) for place in inner]
        if any(skips) or skipped.skips_update(*handler, True):
            if not skipped.falls_back(*handler):
                return LOST
        elif has_left_loop and any(skipped.is_meant_to_train(*place) for place in inner):
            return LOST
        if not tracker.stack or tracker.has_turn_trained:
            return HARMLESS
        trains = tracker.stack[-1].site.trains or skipped.is_meant_to_train(*handler)
        return AT_RISK if trains else HARMLESS

    def _is_signal(self, error: BaseException) -> bool:
        """Whether the error is control flow: the program's own `raise`, or a failed lookup."""
        path, line, _ = _places(error)[-1]
        if type(error).__name__ in _LOOKUPS:
            return not _TORCH_STEP.search(path)
        is_own = self._project.relative(path) is not None
        return is_own and bool(_RAISE.search(linecache.getline(path, line or 0)))

    def count(self, error: BaseException, swallowed: bool) -> Failure:
        failure = self.entry(error)
        if self._latest_counted != self._latest[0]:
            self._latest_counted = self._latest[0]
            failure["count"] += 1
        failure.update(last_step=self._tracker.step, swallowed=swallowed)
        self.add(failure)
        return failure

    def add(self, failure: Failure) -> None:
        if len(self.counted) < _MOST_FAILURES or not failure["swallowed"]:
            self.counted.setdefault(failure["key"], failure)

    def end_with(self, error: BaseException) -> None:
        """Records the `error` that ends the program, or the error that it merely wraps."""
        self.escaped = None
        inner = error.__cause__ or error.__context__
        if inner is not None and is_failure(inner):
            if isinstance(error, SystemExit) and is_failure(error):
                error = inner
            elif self._key(inner) in self.counted:
                self.count(inner, swallowed=False)
        if is_failure(error):
            self.count(error, swallowed=False)

    def new(self, key: str, exception: str, message: str, frames: list[Any]) -> Failure:
        return {
            "key": key,
            "exception": exception,
            "message": message[:_LONGEST_MESSAGE],
            "frames": frames[-_MOST_FRAMES:],
            "step": self._tracker.step,
            "last_step": self._tracker.step,
            "position": self._tracker.position,
            "time": time.time(),
            "count": 0,
            "swallowed": False,
        }

    def stack(self, frame: FrameType | None) -> list[Any]:
        """The frames down to `frame`, from the first that is the user's."""
        frames = [
            self._frame(f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in callers(frame)
        ]
        first = next((i for i, entry in enumerate(frames) if entry["user"]), len(frames))
        return frames[first:]

    def entry(self, error: BaseException) -> Failure:
        # Holding the exception itself would keep its frames' tensors alive.
        key = self._key(error)
        identity = (id(error), key, self._tracker.step)
        if self._latest[0] != identity:
            self._latest = (identity, self.counted.get(key) or self._read(key, error))
        return self._latest[1]

    def _key(self, error: BaseException) -> str:
        # Uses the whole stack, which unlike the traceback stays the same as the error propagates.
        head = error.__traceback__
        outer = callers(head.tb_frame.f_back if head else None)
        places = [(f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in outer]
        places += _places(error)
        own = [place for place in places if self._project.relative(place[0])]
        names = [
            f"{self._project.relative(path) or name}:{line}"
            for path, line, name in own[-1:] + places[-1:]
        ]
        return " ".join([type(error).__name__, *dict.fromkeys(names)])

    def _read(self, key: str, error: BaseException) -> Failure:
        head = error.__traceback__
        frames = self.stack(head.tb_frame.f_back if head else None)
        frames += [self._frame(*place) for place in _places(error)]
        if isinstance(error, SyntaxError) and self._project.relative(error.filename or "<none>"):
            # The file never ran, so it has no frame.
            frames.append(self._frame(error.filename or "", error.lineno or 0, "<module>"))
        exception, message = _name(type(error)), _message(error)
        remote = _REMOTE_START.search(message)
        if remote:
            # A worker's or a spawned rank's traceback arrives as text.
            found = list(_REMOTE_FRAME.finditer(message, remote.end()))
            last = _REMOTE_ERROR.search(message, found[-1].end()) if found else None
            if last:
                frames += [
                    self._frame(m[1], int(m[2]), m[3]) for m in found if not is_own_file(m[1])
                ]
                exception, message = last[1], message[last.end() :].strip()
        failure = self.new(key, exception, message, frames)
        failure["observation"] = self._describe(error)
        return failure

    def own_frame(self, path: str, line: int, function: str) -> dict[str, Any]:
        return self._frame(self._project.absolute(path), line, function)

    def _frame(self, filename: str, line: int, function: str) -> dict[str, Any]:
        path = self._project.relative(filename)
        return {
            "path": path or filename,
            "line": line or 0,
            "function": function,
            "source": linecache.getline(filename, line or 0).strip(),
            "user": path is not None,
        }


def is_failure(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return isinstance(error, Exception)


def is_fault(error: BaseException) -> bool:
    """Whether a caught error is a real fault, rather than control flow such as `StopIteration`."""
    return isinstance(error, Exception) and not isinstance(error, _CONTROL_FLOW)


def _places(error: BaseException) -> list[tuple[str, int, str]]:
    return [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_own_file(frame.f_code.co_filename)
    ]


def _name(kind: type) -> str:
    is_bare = kind.__module__ in ("builtins", "__main__")
    return kind.__qualname__ if is_bare else f"{kind.__module__}.{kind.__qualname__}"


def _message(error: BaseException) -> str:
    """Returns the error's text. For argparse's bare exit, that is the message that it printed."""
    for frame, _ in traceback.walk_tb(error.__traceback__) if isinstance(error, SystemExit) else ():
        if frame.f_globals.get("__name__") == "argparse" and frame.f_code.co_name == "error":
            return str(frame.f_locals.get("message"))
    try:
        return str(error)
    except Exception:
        return ""

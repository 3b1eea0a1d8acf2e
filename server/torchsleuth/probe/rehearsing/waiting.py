"""Notices a program that waits for input or sleeps too long, and the server's request to stop."""

from __future__ import annotations

import builtins
import contextlib
import os
import stat
import threading
import time
from typing import Any, Callable

from ..interception import Patches, after_import
from .stage import Stage
from .terms import UNREPORTED, WRAP_UP

_POLL_SECONDS = 0.25
_TURN_SECONDS = 1.0
_MOST_QUESTIONS = 20
_LONGEST_OWN_SLEEP = 60

_sleep = time.sleep


class Waiting:
    """`asked` is the place at which the program last looked for input, and the step."""

    def __init__(self, stage: Stage, folder: str, give_up: Callable[[str], None]) -> None:
        self._stage, self._folder, self._give_up = stage, folder, give_up
        self._marker = os.path.join(folder, f"{UNREPORTED}{os.getpid()}")
        self._questions = 0
        self.asked: dict[str, Any] | None = None
        self.is_time_up = False

    def install(self, report_now: Callable[[], None]) -> None:
        """`report_now` is called from another thread, if the program gets to no further turn."""
        Patches().wrap(builtins, "input", self._input)
        after_import("getpass", lambda module: Patches().wrap(module, "_raw_input", self._input))
        # A callable object, so that like the built-in it is not bound when stored in a class.
        vars(time)["sleep"] = _Sleep(self._on_sleep)
        with open(self._marker, "wb"):
            pass
        threading.Thread(target=self._listen, args=(report_now,), daemon=True).start()

    def has_reported(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._marker)

    def _listen(self, report_now: Callable[[], None]) -> None:
        while not os.path.exists(os.path.join(self._folder, WRAP_UP)):
            _sleep(_POLL_SECONDS)
        self.is_time_up = True
        _sleep(_TURN_SECONDS)
        report_now()

    def _input(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except EOFError:
            self._note_question()
            raise

    def reads_input(self, stream: Any) -> Any:
        """Notes a use of `sys.stdin`, unless the command itself pipes data into it."""
        with contextlib.suppress(OSError):
            if stat.S_ISCHR(os.fstat(0).st_mode):
                self._note_question()
        return stream

    def _note_question(self) -> None:
        stack = self._stage.cast.stack()
        self.asked = {"stack": stack, "step": self._stage.tracker.step}
        self._questions += 1
        if self._questions > _MOST_QUESTIONS and self._stage.is_programs_turn:
            self._give_up("input")

    def _on_sleep(self, seconds: Any) -> None:
        longest = max(self._stage.options.get("budget", 0), _LONGEST_OWN_SLEEP)
        if type(seconds) in (int, float) and seconds > longest and self._stage.is_programs_turn:
            self._give_up("sleep")


class _Sleep:
    def __init__(self, on_sleep: Callable[[Any], None]) -> None:
        self._on_sleep = on_sleep
        self.__name__ = self.__qualname__ = "sleep"
        self.__module__ = "time"

    def __call__(self, seconds: Any) -> None:
        self._on_sleep(seconds)
        _sleep(seconds)

    def __reduce__(self) -> str:
        return "sleep"

"""The server's side of a warm process, whose forks share one supervisor and one scratch folder."""

from __future__ import annotations

import itertools
import json
import os
import select
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from torchsleuth.probe import protection, storage
from torchsleuth.probe.protection.gateway import CARD
from torchsleuth.probe.protection.overlay import SHARED_MEMORY_LINK
from torchsleuth.replay.attempts import Runner
from torchsleuth.replay.commands import is_python
from torchsleuth.replay.launching import Ending, Launch, Supervised
from torchsleuth.replay.network.gateway import DOOR

_POLL_SECONDS = 0.02
# What the supervisor and the gateway keep in the scratch folder for as long as they run.
_LASTING = (CARD, DOOR, SHARED_MEMORY_LINK)


def can_be_warm(command: Sequence[str]) -> bool:
    """Whether trials can fork: only for plain Python on Linux.

    A fork would not repeat a launcher's own work, and on other systems torch does not survive one.
    """
    return sys.platform == "linux" and is_python(command[0])


class WarmProcess:
    """A process that imports torch early, with the `variables` that the program sets first."""

    def __init__(self, runner: Runner, root: Path, variables: Mapping[str, str]) -> None:
        work, self.variables = runner.new_work(), variables
        self._root, self._run, self._pristine = root, work / "run", work / "pristine"
        self.scratch, self.compiled = work / "scratch", self._run / storage.COMPILED
        self.compiled.mkdir(parents=True)
        self._pristine.mkdir()
        self._numbers, self._is_rehearsal = itertools.count(), runner.is_rehearsal
        self._answers: list[Any] = []
        environment = {**runner.environment(work / "none"), storage.WARM_VARIABLE: str(work)}
        with ExitStack() as stack:
            self._to = _pipe(self._run / storage.ORDERS, stack)
            self._from = _pipe(self._run / storage.ANSWERS, stack)
            if gateway := runner.gateway(str(self.scratch), environment):
                stack.callback(gateway.close)
            process = Supervised(runner.command, runner.cwd, environment, work)
            self._process = stack.enter_context(closing(process))
            self._ask_to_load({}, variables)
            self.close = stack.pop_all().close

    @property
    def is_alive(self) -> bool:
        return not self._process.has_ended()

    @property
    def is_idle(self) -> bool:
        return self._has_answered(0) and bool(self._answers)

    def load_ahead(self, modules: Mapping[str, str], variables: Mapping[str, str]) -> None:
        """Has an idle process import the modules that a run in progress has loaded so far."""
        self._ask_to_load(modules, variables)
        self._answers.clear()

    def load(
        self, modules: Mapping[str, str], variables: Mapping[str, str], stop: Callable[[], bool]
    ) -> bool:
        """Imports the rest of the run's `modules`. False if a fork would not be like that run."""
        self._ask_to_load(modules, variables)
        # One earlier order is always outstanding, and this one's answer covers it.
        if self._take_answer(stop) is None or self._take_answer(stop) != [None]:
            return False
        # Save the scratch folder, as libraries rely on the folders that they made on import.
        try:
            _copy(self.scratch, self._pristine)
        except OSError:
            return False
        return True

    def new_work(self) -> Path:
        """Returns an attempt's folder, and resets the scratch folder to how the imports left it."""
        for folder in (self.scratch, self.scratch / SHARED_MEMORY_LINK):
            for path in folder.iterdir() if folder.is_dir() else ():
                if folder != self.scratch or not path.name.startswith(_LASTING):
                    _remove(path)
        _copy(self._pristine, self.scratch)
        return self._run / str(next(self._numbers))

    def run(self, launch: Launch) -> Ending:
        self._order(plan=launch.environment[storage.PLAN_VARIABLE])
        try:
            was_cut_short = launch.wait(self._has_answered)
        finally:
            if not self._has_answered(0):
                self._order()
        answer = self._take_answer(lambda: False)
        code = None if answer is None or launch.is_done or was_cut_short else answer[0]
        return launch.ending(code, was_cut_short or answer is None, self._process.take_output())

    def _ask_to_load(self, modules: Mapping[str, str], variables: Mapping[str, str]) -> None:
        # The list goes in a file, as it could overflow a pipe that is not being read.
        file = str(self._run / f"modules-{next(self._numbers)}")
        wanted = {"root": str(self._root), "modules": modules, "variables": variables}
        storage.write_json(file, {**wanted, "is_rehearsal": self._is_rehearsal})
        self._order(modules=file)

    def _order(self, **order: str) -> None:
        os.write(self._to, json.dumps(order).encode() + b"\n")

    def _has_answered(self, within: float) -> bool:
        """Whether an answer has arrived or the process has died."""
        if not self._answers and select.select([self._from], [], [], within)[0]:
            self._answers += map(json.loads, os.read(self._from, 2**16).splitlines())
        return bool(self._answers) or not self.is_alive

    def _take_answer(self, stop: Callable[[], bool]) -> Any:
        """Waits for an answer, which is a list of one item. None if none will come."""
        while not self._has_answered(_POLL_SECONDS) and not stop():
            pass
        return self._answers.pop(0) if self._answers else None


def _pipe(path: Path, stack: ExitStack) -> int:
    os.mkfifo(path, storage.PRIVATE_FILE)
    # Open at both ends, so that neither side waits for the other to open it.
    handle = os.open(path, os.O_RDWR)
    stack.callback(os.close, handle)
    return handle


def _copy(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.name.startswith(_LASTING):
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, target / path.name, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy2(path, target / path.name, follow_symlinks=False)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        with suppress(OSError):
            path.chmod(storage.PRIVATE_FOLDER)
        protection.remove(str(path))
    else:
        path.unlink()

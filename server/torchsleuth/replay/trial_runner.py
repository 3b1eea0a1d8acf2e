"""Runs trials' attempts: uninspected, bounded, and if possible in forks of a warm process."""

from __future__ import annotations

import math
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchsleuth.findings import InputError
from torchsleuth.logs import Incident
from torchsleuth.probe.recording.memory import Memory
from torchsleuth.replay.attempts import Attempt, Plan, Runner, writing_scratch
from torchsleuth.replay.commands import obstacle
from torchsleuth.replay.documents import Json, read_message, reading
from torchsleuth.replay.judging import sameness
from torchsleuth.replay.messages import Needs
from torchsleuth.replay.records import RunRecord
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.warm import WarmProcess, can_be_warm

# The share of the memory free at the start that trials may use.
_MEMORY_SHARE = 0.75
# An edit may use extra memory: this many times the failed run's peak, plus the leeway.
_GROWTH, _LEEWAY_BYTES = 2, 2**30
# With less free memory, a second copy of the libraries could make the replay itself run out.
_LEAST_BYTES_FOR_WARMTH = 2 * 2**30
_REFUSED = re.compile(
    r"MemoryError|(?:can't|cannot|unable to) allocate|bad_alloc|out of memory"
    r"|can't start new thread",
    re.IGNORECASE,
)


class TrialRunner(Runner):
    """Runs the source that `parent` ran. An attempt is cut short once its time is up."""

    def __init__(self, request: ReplayRequest, parent: Runner) -> None:
        super().__init__(request, lambda message: None, parent.should_stop)
        self._parent, self.hash_seed = parent, parent.hash_seed
        self._warm: WarmProcess | None = None
        self._shown: Attempt | None = None
        self._needs = Needs()
        self._memory = Memory()
        self._limit = self._least_free = 0
        self._deadline = self._allowance = math.inf

    @property
    def seconds_left(self) -> float:
        """The seconds left of the whole replay's budget."""
        return 0.0 if self._parent.should_stop() else self._request.budget - self._parent.seconds

    @property
    def is_warm(self) -> bool:
        return self._warm is not None

    def new_work(self) -> Path:
        """Uses the parent's folder, the only one that is removed if the server is killed."""
        return self._parent.new_work()

    def environment(self, plan_file: Path) -> dict[str, str]:
        # Spinning idle threads would take cores from the tracer and from the replay running
        # alongside.
        return {"OMP_WAIT_POLICY": "PASSIVE", **super().environment(plan_file)}

    def warm_up(self) -> None:
        """Starts the warm process, whose imports then run in the background."""
        self.recording = self._parent.recording
        if self._warm or not can_be_warm(self.command) or obstacle(self.command, self.cwd):
            return
        if self._memory.room().free < _LEAST_BYTES_FOR_WARMTH:
            return
        with suppress(OSError, InputError):
            variables = self._needs.before_torch
            self._warm = WarmProcess(self, self._request.root.resolve(), variables)
            self._parent.on_imports = self._keep_up

    def _keep_up(self, imports: Path) -> None:
        with suppress(InputError), reading(imports.name):
            if self._needs == Needs():
                self._needs = read_message(Needs, imports)
                self._start_like_program()
            if self._warm and self._warm.is_idle:
                so_far = read_message(Needs, imports)
                imports.unlink()
                self._warm.load_ahead(so_far.modules, so_far.variables)

    def _start_like_program(self) -> None:
        """Restarts the warm process if the variables that torch reads on import differ."""
        if self._warm and self._warm.variables != self._needs.before_torch:
            self.cool_down()
        self.warm_up()

    def cool_down(self) -> None:
        """Ends the warm process, so that each later attempt starts its own interpreter."""
        if self._warm:
            self._warm.close()
        self._warm = self._parent.on_imports = None

    def follow(self, shown: Attempt) -> bool:
        """Takes `shown` as the run that trials vary. False if it would not fit in memory."""
        self._shown, main, self.recording = shown, shown.run.main, self._parent.recording
        with suppress(InputError), reading(shown.folder.name):
            self._needs = read_message(Needs, shown.folder / f"needs-{main and main.pid}")
        peak, free = self._needs.peak, self._memory.room().free
        spare = int(free * _MEMORY_SHARE) - peak * len(shown.run.processes)
        growth = min(spare, _GROWTH * peak + _LEEWAY_BYTES) if peak else spare
        self._limit = max(self._needs.reserved, peak) + growth
        # Free memory is watched too, as the limit is per process and ignores shared memory.
        self._least_free = int(free * (1 - _MEMORY_SHARE) / 2)
        return spare > 0

    def load_libraries(self) -> None:
        """Waits until the warm process has imported the run's libraries, or else ends it."""
        self._start_like_program()
        modules, variables = self._needs.modules, self._needs.variables
        if self._warm and not self._warm.load(modules, variables, self.should_stop):
            self.cool_down()

    def allow(self, seconds: float) -> None:
        """Sets a deadline, counted from now, that all the following attempts share."""
        self._deadline, self._allowance = time.monotonic() + seconds, seconds

    def should_stop(self) -> bool:
        is_short_of_memory = self._memory.room().free < self._least_free
        return time.monotonic() > self._deadline or is_short_of_memory or self._cancelled()

    def close(self) -> None:
        self.cool_down()

    def attempt(self, plan: Plan) -> Attempt:
        rewinds = plan.rewinds and (self._shown is None or self._shown.plan.rewinds)
        files = {**(self._shown.plan.files if self._shown else {}), **plan.files}
        plan = replace(plan, files=files, shown=False, rewinds=rewinds)
        if self._warm and not self._warm.is_alive:
            self.cool_down()
        if self._warm is None:
            return self._within_bounds(super().attempt(plan))
        with writing_scratch():
            launch = self._prepare(plan, self._warm.new_work(), str(self._warm.scratch))
        return self._within_bounds(self._conclude(plan, launch, self._warm.run(launch)))

    def _on_step(self, plan: Plan, step: int) -> None:
        """Renews the deadline at each step past the failing one, whose duration is unknown."""
        if plan.until == "step" and plan.target and step > plan.target.step:
            self.allow(self._allowance)

    def _within_bounds(self, attempt: Attempt) -> Attempt:
        """Counts a run that was refused memory as cut short, unless that is the known failure."""
        cause = attempt.run.cause
        if cause is None or not _REFUSED.search(cause.incident.headline):
            return attempt
        if any(sameness.reads_alike(known, cause.incident) for known in self._known_failures()):
            return attempt
        ending = replace(attempt.ending, exit_code=None, was_cut_short=True)
        return replace(attempt, run=RunRecord(), ending=ending)

    def _known_failures(self) -> list[Incident]:
        shown = self._shown.run.failures if self._shown else ()
        return [*super()._known_failures(), *(failure.incident for failure in shown)]

    def _instructions(self, plan: Plan) -> Json:
        processes = self._shown.run.processes if self._shown else ()
        trial = {"memory": self._limit, "compiled": self._warm and str(self._warm.compiled)}
        seeds = {process.role: process.seed for process in processes}
        return {**super()._instructions(plan), "seeds": seeds, "trial": trial}

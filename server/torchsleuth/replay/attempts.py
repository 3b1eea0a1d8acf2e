"""One run of the command within a replay: the plan that the probe is given, and what came of it."""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

from torchsleuth.findings import InputError
from torchsleuth.findings.command_line import COMMAND_LINE
from torchsleuth.logs import Incident
from torchsleuth.probe import protection, storage
from torchsleuth.probe.protection import journal, programs
from torchsleuth.replay import interference
from torchsleuth.replay.commands import obstacle, probe_environment, with_interpreter
from torchsleuth.replay.documents import Json
from torchsleuth.replay.edits import Files, Watched
from torchsleuth.replay.launching import Ending, Launch, NoRoomError
from torchsleuth.replay.measurements import ReplayFacts
from torchsleuth.replay.network.gateway import Gateway
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.records import RunRecord, read_attempt
from torchsleuth.replay.request import DeviceUnavailableError, ReplayRequest
from torchsleuth.replay.result import Method
from torchsleuth.replay.targets import Target

FIRST_ANSWER = "Past the failing step; checking the rest of the run"
_LEAST_FREE_BYTES = 2**20
_UNREAD_SCRIPT = re.compile(r"""can't open file ['"](?P<script>.*)['"]: \[.*?\] (?P<reason>.*\w)""")
_OVER_A_LIMIT = re.compile(r"File too large|Disk quota exceeded")


@dataclass(frozen=True)
class Plan:
    """What the probe is to do in one run of the command.

    `until` and `target` say where to stop. `files` replace the project's own, and `resume` maps
    each process to its snapshot. `shown` marks the run whose values the user sees, or debugs.
    `records` takes snapshots, as `torchsleuth run` does. `rewinds` hides the files that the
    recorded run created.
    """

    purpose: str
    until: str
    method: Method = "start"
    resume: Mapping[str, Json] = field(default_factory=dict)
    target: Target | None = None
    watched: Watched | None = None
    files: Files = field(default_factory=dict)
    shown: bool = True
    records: bool = False
    rewinds: bool = True

    @property
    def is_cleared(self) -> bool:
        """Whether the failing step has already passed from a snapshot."""
        return self.target is not None and self.target.is_cleared

    def progress_at(self, step: int) -> str:
        target = self.target
        is_past = target and target.patience is not None and step > target.step
        return f"{FIRST_ANSWER if is_past else self.purpose}: step {step:,}"


@dataclass(frozen=True)
class Attempt:
    """The result of running a plan.

    If the sandbox broke the run, it counts as cut short there, and `interference` says how.
    """

    plan: Plan
    folder: Path
    run: RunRecord
    ending: Ending
    held_back: tuple[tuple[str, int], ...] = ()
    interference: str | None = None

    @property
    def facts(self) -> ReplayFacts:
        return self.run.main.replay if self.run.main else ReplayFacts()

    @property
    def method(self) -> Method:
        return "start" if self.facts.resumed_at is None else self.plan.method

    @property
    def steps_executed(self) -> int:
        told = self.ending.progress.executed if self.ending.progress else 0
        return max(self.facts.steps_executed, told)

    @property
    def has_vanished(self) -> bool:
        """Whether the training process died without reporting its end, and was not stopped."""
        main = self.run.main
        return main is not None and not main.has_ended and not self.ending.was_cut_short

    @property
    def resume_problem(self) -> str | None:
        problems = (process.replay.resume_problem for process in self.run.processes)
        return next(filter(None, problems), None)

    def signalled(self, event: str) -> bool:
        """Whether the watched statement was `reached`, or `raised`, in any process."""
        return (self.folder / event).exists()


class Runner:
    """Makes the attempts of one replay, within its budget. `close` removes what they wrote."""

    def __init__(
        self, request: ReplayRequest, progress: Callable[[str], None], cancelled: Callable[[], bool]
    ) -> None:
        self._request, self._progress, self._cancelled = request, progress, cancelled
        self._started = time.monotonic()
        self._folder: Path | None = None
        self._numbers = itertools.count()
        self.hash_seed = str(int.from_bytes(os.urandom(4), "big"))
        self.recording: Recording | None = None
        self.on_imports: Callable[[Path], None] | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def command(self) -> tuple[str, ...]:
        recorded = self.recording.command if self.recording else ()
        return with_interpreter(self._request.command or recorded, self._python())

    @property
    def is_rehearsal(self) -> bool:
        return self._request.rehearsal is not None

    @property
    def cwd(self) -> Path:
        request = self._request
        return self.recording.cwd if self.recording else (request.cwd or request.root).resolve()

    def _python(self) -> str | None:
        main = self.recording.run.main if self.recording and not self._request.command else None
        return main.python if main and os.path.exists(main.python) else self._request.python

    def should_stop(self) -> bool:
        is_late = self._request.debug is None and self.seconds > self._request.budget
        return is_late or self._cancelled()

    def close(self) -> None:
        if self._folder:
            protection.remove(str(self._folder))

    def attempt(self, plan: Plan) -> Attempt:
        if reason := obstacle(self.command, self.cwd):
            raise InputError(f"this command cannot be replayed: {reason}")
        self._progress(plan.purpose)
        with writing_scratch():
            work = self.new_work()
            launch = self._prepare(plan, work, str(work / "scratch"))
            gateway = self.gateway(launch.scratch, launch.environment)
        with closing(gateway) if gateway else nullcontext():
            ending = launch.run()
        attempt = self._conclude(plan, launch, ending)
        protection.remove(launch.scratch)
        return attempt

    def new_work(self) -> Path:
        """Creates a folder for a supervisor to work in."""
        # Short names, as the path of a socket in there is limited to about a hundred bytes.
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="sleuth")).resolve()
        work = self._folder / str(next(self._numbers))
        (work / "scratch").mkdir(parents=True)
        return work

    def gateway(self, scratch: str, environment: Mapping[str, str]) -> Gateway | None:
        is_open = self._request.allow_network
        return None if is_open else Gateway(scratch, programs.allowed(environment))

    def _conclude(self, plan: Plan, launch: Launch, ending: Ending) -> Attempt:
        held, folder = journal.read(launch.scratch), launch.work / "run"
        attempt = Attempt(plan, folder, read_attempt(folder), ending, interference.listed(held))
        _check_room(attempt)
        _check_environment(attempt)
        return self._without_own_doing(attempt, held)

    def _known_failures(self) -> list[Incident]:
        recorded = self.recording.run.failures if self.recording else ()
        return [*(f.incident for f in recorded), *filter(None, [self._request.earlier])]

    def _without_own_doing(self, attempt: Attempt, held: list[journal.Held]) -> Attempt:
        ending, known = attempt.ending, self._known_failures()
        run, how = interference.without_own_doing(attempt.run, ending, held, known)
        if how is None:
            return attempt
        ending = replace(ending, exit_code=None, was_cut_short=True)
        return replace(attempt, run=run, ending=ending, interference=how)

    def _prepare(self, plan: Plan, work: Path, scratch: str) -> Launch:
        root, recording, folder = self._request.root.resolve(), self.recording, work / "run"
        folder.mkdir(parents=True)
        (folder / storage.NO_WRITE_FAILED).touch()
        processes = recording.run.processes if recording and plan.rewinds else ()
        # Sorted, so that a folder is hidden before anything is looked up in it.
        for path in sorted({path for process in processes for path in process.created}):
            # The recorded run created these, and might refuse to start, or resume from them, if it
            # found them there.
            with suppress(OSError):
                protection.hide(scratch, str(root / path))
        for path, content in plan.files.items():
            with suppress(FileNotFoundError):
                if content is None:
                    protection.hide(scratch, str(root / path))
                elif path != COMMAND_LINE:
                    protection.seed(scratch, str(root / path), content)
        manifest = storage.new_manifest(str(root), str(self.cwd), self.command, self._variables())
        storage.write_json(str(folder / storage.MANIFEST), manifest)
        document = {"manifest": manifest, "scratch": scratch, "folder": str(folder)}
        storage.write_json(str(work / "plan.json"), {**document, **self._instructions(plan)})
        return Launch(
            self.command,
            self.cwd,
            self.environment(work / "plan.json"),
            work,
            scratch,
            self.should_stop,
            lambda step: self._on_step(plan, step),
            self._request.debug if plan.shown else None,
            self.on_imports,
        )

    def _on_step(self, plan: Plan, step: int) -> None:
        self._progress(plan.progress_at(step))

    def environment(self, plan_file: Path) -> dict[str, str]:
        base = self._variables()
        extra = {
            storage.PLAN_VARIABLE: str(plan_file),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
        }
        if python := self._python():
            extra["PATH"] = os.pathsep.join([os.path.dirname(python), base.get("PATH", os.defpath)])
        return probe_environment(base, extra)

    def _variables(self) -> dict[str, str]:
        present = {**os.environ, **self._request.environment}
        recorded = dict(self.recording.environment) if self.recording else {}
        if "CUDA_VISIBLE_DEVICES" in present or self._request.device == "cuda":
            # The GPUs that were free for the recorded run may be busy now, so the user chooses.
            recorded.pop("CUDA_VISIBLE_DEVICES", None)
        return {"PYTHONHASHSEED": self.hash_seed, **present, **recorded}

    def _instructions(self, plan: Plan) -> Json:
        request, recording, target = self._request, self.recording, plan.target
        device: str | None = request.device or "any"
        if recording and not request.device:
            device = recording.forced_device or (
                recording.device if recording.device != "cpu" else None
            )
        cursor = request.cursor if plan.shown else None
        watched = asdict(plan.watched) if plan.watched else {}
        debugpy = find_spec("debugpy") if request.debug and plan.shown else None
        debug = {
            "role": target and target.role,
            "package": debugpy and os.path.dirname(debugpy.origin or ""),
            "path": watched.get("path"),
            "line": watched.get("line"),
        }
        return {
            "device": device,
            "had_gpu": recording is not None and _had_gpu(recording),
            "seeds": {p.role: p.seed for p in recording.run.processes} if recording else {},
            "rewordings": json.loads(plan.files.get(COMMAND_LINE) or b"[]"),
            "rehearsal": request.rehearsal,
            "until": plan.until,
            "target": target and asdict(target),
            "resume": plan.resume,
            "seeks": plan.method == "snapshot",
            "records": plan.records,
            "announces_imports": self.on_imports is not None,
            "watch": {**watched, "exception": target and target.exception},
            "cursor": cursor and {"path": cursor.path, "line": cursor.line},
            "shows_values": (plan.shown or plan.records) and request.debug is None,
            "debug": debug if request.debug and plan.shown else None,
        }


@contextmanager
def writing_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"the replay's scratch folder cannot be written: {error}") from error


def _check_room(attempt: Attempt) -> None:
    """Raises if the run failed on a full scratch folder, which is not the program's fault."""
    if attempt.run.failures or attempt.ending.exit_code:
        is_full = shutil.disk_usage(attempt.folder).free < _LEAST_FREE_BYTES
        if is_full or any(_OVER_A_LIMIT.search(f.incident.message) for f in attempt.run.failures):
            raise NoRoomError(attempt.folder.parent)


def _check_environment(attempt: Attempt) -> None:
    for facts in (process.replay for process in attempt.run.processes):
        if problem := facts.device_problem:
            raise DeviceUnavailableError(f"there is no GPU to replay on: {problem}")
        if problem := facts.debug_problem:
            raise InputError(
                f"debugpy could not be started in the program's interpreter: {problem}"
            )
    cause, main = attempt.run.cause, attempt.run.main
    if cause and main and cause.incident.message == "No module named 'torch'":
        raise InputError(f"{main.python} has no torch; choose the interpreter that you train with")
    if not attempt.run.processes and (unread := _UNREAD_SCRIPT.search(attempt.ending.output)):
        script, reason = Path(unread["script"]), unread["reason"]
        raise InputError(f"can't open file {script.name}: {reason} (in {script.parent})")


def _had_gpu(recording: Recording) -> bool:
    """Whether the recorded run had a GPU, or was a CPU replay of a run that had one."""
    main = recording.run.main
    return recording.device != "cpu" or bool(main and main.replay.had_gpu)

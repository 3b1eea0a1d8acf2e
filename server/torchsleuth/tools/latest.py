"""Finds the failure that `explain` takes when it is given none."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from torchsleuth import logs
from torchsleuth.findings import InputError
from torchsleuth.findings.phrases import counted
from torchsleuth.replay.commands import is_same_command
from torchsleuth.replay.edits import Edits
from torchsleuth.replay.recordings import Recording, Store
from torchsleuth.tools.answers import quoted

_LOG_NAME = re.compile(r".*\.(?:log|out|err)|(?:.*[-_.])?(?:logs?|output|stderr|traceback)\.txt")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_MOST_LOGS = 5
_MOST_FOLDERS = 2000
_MOST_IN_A_FOLDER = 2000
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


@dataclass(frozen=True)
class Failure:
    """A failure to explain. `origin` says where it was found."""

    incidents: Sequence[logs.Incident]
    origin: str
    is_recorded: bool = False


def latest_failure(root: Path, recognizes: Callable[[str], bool]) -> Failure | None:
    """Returns the failure in the newest log that has one, unless a recorded one is newer."""
    recording = _standing_failure(Store(root))
    recorded_at = recording.run.cause.time if recording and recording.run.cause else 0.0
    newer = sorted((log for log in _logs(root) if log[0] > recorded_at), reverse=True)
    for quiet, (modified, file) in enumerate(newer[:_MOST_LOGS]):
        with suppress(InputError):
            if incidents := logs.read_files([file], recognizes):
                name = quoted(file.relative_to(root).as_posix())
                since = f"; no failure in {counted(quiet, 'newer log')}" if quiet else ""
                return Failure(incidents, f"{name}, written {_ago(modified)}{since}")
    if recording is None:
        return None
    edits = Edits(recording, recording.root, {})
    moved = (edits.moved(failure.incident) for failure in recording.run.failures)
    origin = f"{command_of(recording)}, recorded {_ago(recorded_at)}"
    return Failure(
        [replace(incident, command=recording.shown_command) for incident in moved],
        origin if edits.is_cosmetic else f"{origin}; files have changed since",
        is_recorded=True,
    )


def command_of(recording: Recording) -> str:
    return quoted(shlex.join(recording.shown_command))


def _standing_failure(store: Store) -> Recording | None:
    """Returns the latest recorded failure whose command has not run well since."""
    healthy: list[Sequence[str]] = []
    for recording in store.list():
        if recording.is_healthy:
            healthy.append(recording.command)
        elif recording.run.cause and not any(
            is_same_command(recording.command, command) for command in healthy
        ):
            return recording
    return None


def _logs(root: Path) -> Iterator[tuple[float, Path]]:
    """Yields log files with their times, within limits that keep data sets from being walked.

    Ignore files are not obeyed, as they usually list the logs.
    """
    folders = deque([root])
    for _ in range(_MOST_FOLDERS):
        if not folders:
            return
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in islice(entries, _MOST_IN_A_FOLDER):
                path = Path(entry.path)
                if entry.is_dir(follow_symlinks=False) and _may_hold_logs(path):
                    folders.append(path)
                elif _LOG_NAME.fullmatch(entry.name) and entry.is_file():
                    yield entry.stat().st_mtime, path


def _may_hold_logs(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)
    return not (is_environment or folder.name.startswith((".", "node_modules")))


def _ago(moment: float) -> str:
    seconds = max(1.0, time.time() - moment)
    unit, length = next(pair for pair in _UNITS if pair[1] <= seconds)
    return f"{counted(int(seconds // length), unit)} ago"

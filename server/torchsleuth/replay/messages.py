"""The files that the probe writes, field for field. docs/recording-format.md describes them.

A field that was added after the first release of a format needs a default.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal

from torchsleuth.replay.documents import Count, FileName, Json, Moment, SystemText

# The enclosing loops, outermost first: each one's site, entry and turn.
Position = tuple[tuple[str, Count, int], ...]


@dataclass(frozen=True)
class Manifest:
    """`recording.json`, whose `version` has been checked."""

    started: Moment
    root: SystemText
    cwd: SystemText
    command: tuple[SystemText, ...]
    environment: dict[str, SystemText]
    device: str | None


@dataclass(frozen=True)
class FileEntry:
    """A file that the run read. It has a `sha256` if a copy was kept.

    A copy that `has_gaps` lacks the file's secrets, and `original` is then the whole file's hash.
    """

    sha256: FileName | None = None
    size: int | None = None
    modified: int | None = None
    has_gaps: bool = False
    original: str | None = None


@dataclass(frozen=True)
class SnapshotEntry:
    step: Count
    position: Position
    file: FileName


@dataclass(frozen=True)
class FrameEntry:
    path: SystemText
    line: int
    function: str
    source: str
    user: bool


@dataclass(frozen=True)
class FailureEntry:
    """One failure. `observation` has its own version, and is decoded only when needed."""

    key: str
    exception: str
    message: str
    frames: tuple[FrameEntry, ...]
    step: Count
    last_step: Count
    count: Count
    position: Position
    time: Moment
    swallowed: bool
    observation: Json | None = None


@dataclass(frozen=True)
class ProcessReport:
    """`process-*.json`."""

    status: Literal["running", "ended"]
    role: str
    rank: Count | None
    pid: Count
    seed: Count
    python: SystemText
    device: str
    steps: Count
    data_loops: tuple[str, ...]
    # `float` also reads the strings that stand for NaN and the infinities.
    losses: tuple[tuple[Count, Annotated[float, float]], ...]
    failures: tuple[FailureEntry, ...]
    snapshots: tuple[SnapshotEntry, ...]
    files: dict[SystemText, FileEntry]
    created: tuple[SystemText, ...]
    notes: tuple[str, ...]
    born: str = ""
    outside: tuple[SystemText, ...] = ()
    replay: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Progress:
    """The step that a replayed process is at, and how many steps it has `executed` itself."""

    step: Count
    executed: Count


@dataclass(frozen=True)
class Needs:
    """What a run needed, so that a warm process can get ready for it.

    `modules` maps names to files. The program set `variables`, some of them `before_torch` was
    imported. `peak` and `reserved` are bytes of memory.
    """

    modules: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    before_torch: dict[str, str] = field(default_factory=dict)
    peak: Count = 0
    reserved: Count = 0

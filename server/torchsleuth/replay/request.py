"""What a front end asks a replay to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from torchsleuth.findings import InputError, Location
from torchsleuth.logs import Incident

if TYPE_CHECKING:
    from torchsleuth.source.notebook import Notebook

Device = Literal["cpu", "cuda", "simulated-cuda"]
DEVICES: tuple[Device, ...] = get_args(Device)


def device_named(name: object) -> Device | None:
    return next((device for device in DEVICES if device == name), None)


class DeviceUnavailableError(InputError):
    """The interpreter has no such device. A front end can offer one of `alternatives`."""

    alternatives: tuple[Device, ...] = ("simulated-cuda", "cpu")


@dataclass(frozen=True)
class ReplayRequest:
    """`root` holds the user's source and `.torchsleuth/`.

    The run to replay is the one named by `recording`, else the latest of `command` in `cwd`, else
    the last recorded failure. A `command` that has no recording runs from the start, and is
    compared with `earlier`, the failure that its terminal showed, if there is one. So does a
    named recording of some other failure than `earlier`, with its own seeds. `python` is the
    interpreter that a bare `python` in the command stands for. `device` defaults to the recorded
    one, and without a recording to CUDA where there is one.

    `earlier_texts` are the files edited since that failure, as they were then: with them, a run
    that had no recorder can still have its fix judged. `replacements` are texts that the program
    reads in place of the files; bytes are taken as they are, and None removes the file. Both are
    keyed by path from the root.
    `cursor` asks for the tensors on that line. With `debug`, the program waits for a debugger on
    the loopback port that is passed to that callback. `budget` is in seconds. `environment` holds
    the variables of the terminal that the command ran in, which are laid over our own. With
    `allow_network`, the program sends what it likes, as in a real run.

    A `command` may be a notebook alone. `notebooks` and `earlier_notebooks` are for those what
    `replacements` and `earlier_texts` are for other files, and `cell` is the one that failed then.
    The replay itself sets `scripts`: a notebook's text, with the script that runs in its place.
    `rehearsal` holds the probe's options for a run that is shortened and measured.
    """

    root: Path
    cwd: Path | None = None
    command: tuple[str, ...] | None = None
    python: str | None = None
    device: Device | None = None
    recording: str | None = None
    earlier: Incident | None = None
    earlier_texts: Mapping[str, str] = field(default_factory=dict)
    replacements: Mapping[str, str | bytes | None] = field(default_factory=dict)
    cursor: Location | None = None
    debug: Callable[[int], None] | None = None
    budget: float = 1800.0
    environment: Mapping[str, str] = field(default_factory=dict)
    allow_network: bool = False
    notebooks: Mapping[str, Notebook] = field(default_factory=dict)
    earlier_notebooks: Mapping[str, Notebook] = field(default_factory=dict)
    cell: int | None = None
    scripts: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    rehearsal: Mapping[str, object] | None = None

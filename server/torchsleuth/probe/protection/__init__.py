"""The in-process part of keeping a replay from changing anything outside it.

Where the supervisor traces system calls, little is left to do here. Elsewhere, Python's own
functions are redirected to the overlay and the gateway, and the kernel refuses whatever bypasses
them.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Sequence

from . import commands, landlock, libraries, redirection, seatbelt, signals, sockets, trackers
from .answers import make_lenient
from .gateway import Gateway
from .operations import Operations
from .overlay import Entry, Overlay
from .programs import allowed
from .short_names import temporary_folder
from .shortcut import skip_tracer
from .trust import trust_gateway

__all__ = ["RENEWAL", "announce_renewal", "confine", "hide", "install", "remove", "seed"]

# Truncating this file in the scratch folder makes the tracer drop its cached state.
RENEWAL = "renewal"
_CONFINED = "TORCHSLEUTH_CONFINED"
_installed: dict[str, list[str]] = {}


def install(scratch: str, writable: Sequence[str] = ()) -> list[str]:
    """Protects this process permanently, and returns a sentence on each unusual gap.

    Call it before any thread starts. Only `scratch` and the `writable` folders are really written.
    """
    if not _installed:
        sys.dont_write_bytecode = True
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        gateway = Gateway.of(scratch)
        if _is_traced(scratch):
            skip_tracer(os.path.join(scratch, "files"))
            _installed[scratch] = []
        else:
            _installed[scratch] = _protect_python(scratch, writable, gateway)
        if gateway:
            trust_gateway(gateway)
            make_lenient(scratch)
            trackers.switch_off(scratch)
    return list(next(iter(_installed.values())))


def _is_traced(scratch: str) -> bool:
    """Under the tracer, and only there, the scratch folder's `files` mirrors the whole root."""
    return os.name != "nt" and os.path.exists(os.path.join(scratch, "files", "proc", "self"))


def _protect_python(scratch: str, writable: Sequence[str], gateway: Gateway | None) -> list[str]:
    overlay = Overlay(scratch, writable)
    is_confined = confine(scratch, writable)
    operations = Operations(overlay)
    libraries.use_private_temporary_folder(temporary_folder(overlay.scratch))
    redirection.redirect(operations)
    commands.redirect_commands(operations, scratch, is_confined)
    libraries.redirect_native_writers(operations)
    signals.hold_back(scratch)
    if gateway:
        sockets.reroute(scratch, gateway)
    if sys.platform != "linux":
        return []
    reach = (
        "and other programs can use the network"
        if is_confined
        else "can change files and use the network"
    )
    return [f"This system does not let a replay trace system calls, so native libraries {reach}."]


def confine(scratch: str, writable: Sequence[str] = ()) -> bool:
    """Has the kernel refuse other writes by this process and its children, if it can."""
    # Children inherit the restriction, and the kernel limits how many can be stacked.
    if os.environ.get(_CONFINED) != scratch:
        folders = [scratch, *writable]
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        if sys.platform == "darwin":
            is_bound = seatbelt.restrict(folders, bool(Gateway.of(scratch)) and not allowed())
        else:
            is_bound = landlock.restrict([*folders, "/dev", "/proc"])
        if is_bound:
            os.environ[_CONFINED] = scratch
    return os.environ.get(_CONFINED) == scratch


def announce_renewal(scratch: str) -> None:
    """Resets the tracer, for a warm process, once the next attempt's files are in place."""
    with contextlib.suppress(OSError):
        os.truncate(os.path.join(scratch, RENEWAL), 0)


def seed(scratch: str, path: str, data: bytes) -> None:
    """Makes the file at `path` hold `data` for the replay that uses `scratch`."""
    overlay = Overlay(scratch)
    _provide_folder(overlay, os.path.dirname(path))
    entry = _covered(overlay, path)
    with open(overlay.prepare(entry), "wb") as file:
        file.write(data)
    if entry.mode:
        os.chmod(entry.upper, stat.S_IMODE(entry.mode))


def hide(scratch: str, path: str) -> None:
    """Makes `path` missing for the replay that uses `scratch`."""
    overlay = Overlay(scratch)
    overlay.set_lower(_covered(overlay, path, follow=False), None)


def remove(folder: str) -> None:
    """Removes a scratch folder, although the program may have made parts of it read-only."""
    import shutil

    for above, names, _ in os.walk(folder):
        for path in (os.path.join(above, name) for name in names):
            with contextlib.suppress(OSError):
                if stat.S_ISDIR(os.lstat(path).st_mode):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def _provide_folder(overlay: Overlay, path: str) -> None:
    if os.path.dirname(path) != path:
        _provide_folder(overlay, os.path.dirname(path))
        entry = overlay.find(path)
        if not entry.mode and not entry.direct:
            os.mkdir(overlay.prepare(entry))


def _covered(overlay: Overlay, path: str, follow: bool = True) -> Entry:
    """Refuses paths that bypass the overlay: a recording's path via /proc could reach any file."""
    entry = overlay.find(path, follow)
    if entry.direct:
        raise FileNotFoundError(path)
    return entry

"""Intercepts the programs that a script starts, where system calls are not traced.

Simple `mkdir`, `rm`, `cp`, `mv` and `touch` commands are carried out on the overlay. Any other
program runs only if the kernel confines it, or it can do no harm.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from typing import Any

from ..interception import Patches, after_import
from . import journal, programs
from .operations import Operations
from .ownership import claim

_OPTIONS = {"mkdir": "pv", "rm": "rRfv", "cp": "rRafpv", "mv": "fv", "touch": ""}
_NEEDS_A_SHELL = re.compile(r"[|&;<>()$`{}~\n#]")
# Functions of `os` that start a program, with the position of their argument list.
_STARTERS = {
    "execv": 1,
    "execve": 1,
    "spawnv": 2,
    "spawnve": 2,
    "posix_spawn": 1,
    "posix_spawnp": 1,
}


def redirect_commands(operations: Operations, scratch: str, is_confined: bool) -> None:
    def is_held(command: Any, shell: bool, environment: Any = None) -> bool:
        words = _words(command, shell)
        if is_confined or programs.may_run(words, scratch, environment):
            return False
        name = os.path.basename(words[0]) if words else "a shell command"
        journal.note(scratch, "program", f"running {name}")
        return True

    def system(original: Any, command: Any) -> Any:
        status = _carry_out(command, shell=True)
        if status is None:
            return 0 if is_held(command, shell=True) else original(command)
        return status << 8 * (os.name != "nt")

    def start(original: Any, process: Any, args: Any, *more: Any, **options: Any) -> None:
        folder, shell = options.get("cwd"), options.get("shell", False)
        status = None if more else _carry_out(args, shell, folder)
        if status is not None or is_held(args, shell, options.get("env")):
            args = programs.stand_in(status or 0)
            options.update(shell=False, executable=None)
        if folder is not None:
            options["cwd"] = operations.enterable_path(folder)
        original(process, args, *more, **options)
        claim(scratch, "process", process.pid)

    def start_directly(position: int, original: Any, *args: Any, **options: Any) -> Any:
        if is_held(args[position], shell=False):
            args = (
                *args[: position - 1],
                sys.executable,
                programs.stand_in(0),
                *args[position + 1 :],
            )
        return original(*args, **options)

    patches = Patches()
    patches.wrap(os, "system", system)
    patches.wrap(os, "startfile", lambda original, path, *_, **__: is_held([path], shell=False))
    for name, position in _STARTERS.items():
        patches.wrap(os, name, functools.partial(start_directly, position))
    after_import("subprocess", lambda module: patches.wrap(module.Popen, "__init__", start))


def _carry_out(command: Any, shell: bool, folder: Any = None) -> int | None:
    """The command's exit status, or None if it is not one of the simple ones."""
    name, *words = _words(command, shell) or [""]
    flags = "".join(word[1:] for word in words if word.startswith("-"))
    paths = [os.path.join(folder or "", word) for word in words if not word.startswith("-")]
    if name not in _OPTIONS or not paths or not set(flags) <= set(_OPTIONS[name]):
        return None
    # These are imported late, since most programs never come here.
    import glob

    paths = [path for given in paths for path in (shell and sorted(glob.glob(given))) or [given]]
    target = paths.pop() if name in ("cp", "mv") else ""
    status = int(not paths)
    for path in paths:
        try:
            _apply(name, flags.lower(), path, target)
        except OSError:
            status = 1
    return status


def _words(command: Any, shell: bool) -> list[str]:
    import shlex

    if not shell and isinstance(command, (list, tuple)):
        return [os.fsdecode(word) for word in command]
    if not shell and os.name != "nt":
        return [os.fsdecode(command)]
    if not isinstance(command, str) or _NEEDS_A_SHELL.search(command):
        return []
    try:
        return [word.strip('"') for word in shlex.split(command, posix=os.name != "nt")]
    except ValueError:
        return []


def _apply(name: str, flags: str, path: str, target: str) -> None:
    import shutil

    is_folder = os.path.isdir(path) and not os.path.islink(path)
    if os.path.isdir(target):
        target = os.path.join(target, os.path.basename(path.rstrip(os.sep)))
    if name == "mkdir":
        os.makedirs(path, exist_ok="p" in flags)
    elif name == "touch":
        open(path, "a").close()
    elif name == "mv":
        shutil.move(path, target)
    elif name == "cp" and is_folder and set(flags) & set("ra"):
        for inner, _, files in list(os.walk(path)):
            copy = os.path.normpath(os.path.join(target, os.path.relpath(inner, path)))
            os.makedirs(copy, exist_ok=True)
            for file in files:
                shutil.copy(os.path.join(inner, file), copy)
    elif name == "cp":
        shutil.copy(path, target)
    elif is_folder and "r" in flags:
        shutil.rmtree(path)
    elif "f" not in flags or os.path.lexists(path):
        os.remove(path)

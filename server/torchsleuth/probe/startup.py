"""Decides from the environment whether this process is recorded, replayed or left alone."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from . import storage
from .secrecy import commands
from .secrecy.known import KNOWN


def start() -> None:
    # Removed, so that programs which a trial starts do not become warm processes themselves.
    warm = os.environ.pop(storage.WARM_VARIABLE, None)
    if warm:
        from .warm.forking import serve

        serve(warm)
    if storage.PLAN_VARIABLE in os.environ:
        _replay(is_fork=bool(warm))
        return
    manifest = _manifest()
    if manifest:
        from .recording.recorder import Recorder

        _prepare(manifest)
        folder = os.path.join(storage.recordings_folder(manifest["root"]), manifest["id"])
        # The arguments' hash is recorded, and a weak password could be guessed from it.
        Recorder(manifest, folder, commands.without_secrets(_arguments())).install()


def _replay(is_fork: bool) -> None:
    with open(os.environ[storage.PLAN_VARIABLE], encoding="utf-8") as file:
        plan = json.load(file)
    _prepare(plan["manifest"])
    arguments = _arguments()
    if plan.get("rewordings"):
        from .resuming.rewording import reword

        reword(plan["rewordings"])
    # A recording may identify the process by its arguments with the secrets left in.
    if storage.role_of(plan["manifest"]["root"], arguments) not in plan["seeds"]:
        arguments = commands.without_secrets(arguments)
    is_rehearsal = plan.get("rehearsal") is not None
    if is_rehearsal and "trial" in plan:
        from .rehearsing.rehearser import RehearsedTrial

        RehearsedTrial(plan, arguments, is_fork).install()
    elif is_rehearsal:
        from .rehearsing.rehearser import Rehearser

        Rehearser(plan, arguments).install()
    elif "trial" in plan:
        from .trials.trial import Trial

        Trial(plan, arguments, is_fork).install()
    else:
        from .resuming.replayer import Replayer

        Replayer(plan, arguments).install()


def _prepare(manifest: dict[str, Any]) -> None:
    _keep_empty_entry(manifest)
    # Done this early because a careful program removes its secrets from the environment.
    KNOWN.learn_environment(os.environ)
    KNOWN.learn_file(os.path.join(manifest["root"], storage.DOTENV))
    for command in (manifest["command"], _arguments()):
        commands.without_secrets(command, KNOWN)


def _keep_empty_entry(manifest: dict[str, Any]) -> None:
    """Puts the working folder on `sys.path` if a plain run would have had it there.

    When PYTHONPATH is unset, `PYTHONPATH=$PYTHONPATH:src` yields an empty entry, which means the
    working folder. Under the probe, the probe's folder fills that entry. The working folder goes
    last, because the script may have avoided the empty entry.
    """
    was_extended = storage.users_search_path(os.environ.get("PYTHONPATH", ""))
    if was_extended and "PYTHONPATH" not in manifest["environment"] and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def _manifest() -> dict[str, Any] | None:
    """Returns this process's manifest. In a recording terminal, each command is a new run."""
    if storage.RUN_VARIABLE in os.environ:
        return dict(json.loads(os.environ[storage.RUN_VARIABLE]))
    root = os.path.realpath(os.environ.get(storage.ROOT_VARIABLE, ""))
    cwd = os.path.realpath(os.getcwd())
    arguments = _arguments()
    is_inside = os.path.join(cwd, "").startswith(os.path.join(root, ""))
    is_ours = any(os.path.basename(word) == "torchsleuth" for word in arguments[:2])
    if storage.ROOT_VARIABLE not in os.environ or not is_inside or not arguments or is_ours:
        return None
    manifest = storage.new_manifest(root, cwd, [sys.executable, *arguments], os.environ)
    os.environ[storage.RUN_VARIABLE] = json.dumps(manifest)
    return manifest


def _arguments() -> list[str]:
    """What followed the interpreter on its command line, its own options included."""
    if hasattr(sys, "orig_argv"):
        return list(sys.orig_argv[1:])
    try:
        with open("/proc/self/cmdline", "rb") as file:
            return [os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]]
    except OSError:
        return list(getattr(sys, "argv", ()))

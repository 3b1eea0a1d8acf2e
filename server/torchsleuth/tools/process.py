"""One call of a tool, in a process of its own, for the MCP server and for the VS Code extension.

The caller writes one line of JSON: `{tool, arguments, root, python, allow_network}`. The answer is
any number of lines `{progress}`, and then one `{text, is_error}`. Closing standard input cancels
the call, and so does the caller's death.
"""

from __future__ import annotations

import _thread
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from shutil import which
from typing import Any

from torchsleuth.findings import InputError
from torchsleuth.replay.request import DeviceUnavailableError
from torchsleuth.tools.answers import quoted
from torchsleuth.tools.calls import Calls
from torchsleuth.tools.definitions import TOOLS

_SECONDS_BETWEEN_STEPS = 1.0
_SECONDS_TO_TIDY_UP = 5.0


def main() -> None:
    call = json.loads(sys.stdin.buffer.readline())
    # Nothing that this process starts or prints can reach the caller's pipes.
    requests, replies = os.dup(0), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_end_with, args=(requests,), daemon=True).start()

    def send(**message: object) -> None:
        with suppress(OSError):
            replies.write(json.dumps(message) + "\n")

    try:
        send(text=_answer(call, _thinned(lambda text: send(progress=text))), is_error=False)
    except DeviceUnavailableError as error:
        others = " or ".join(error.alternatives)
        send(text=f"error: {quoted(str(error))}\nSet `device` to {others}.", is_error=True)
    except InputError as error:
        send(text=f"error: {quoted(str(error))}", is_error=True)


def _end_with(requests: int) -> None:
    while os.read(requests, 1024):
        pass
    _thread.interrupt_main()
    # If the interrupt does not get through, exit. Each run's supervisor then ends its run.
    time.sleep(_SECONDS_TO_TIDY_UP)
    os._exit(1)


def _thinned(send: Callable[[str], None]) -> Callable[[str], None]:
    """Throttles progress messages, always passing on the start of a new phase."""
    last_phase, last_time = "", 0.0

    def progress(message: str) -> None:
        nonlocal last_phase, last_time
        phase = message.partition(":")[0]
        if phase != last_phase or time.monotonic() - last_time > _SECONDS_BETWEEN_STEPS:
            last_phase, last_time = phase, time.monotonic()
            send(message)

    return progress


def _answer(call: Mapping[str, Any], progress: Callable[[str], None]) -> str:
    tool = TOOLS[call["tool"]]
    arguments = tool.checked(call["arguments"])
    folder = os.path.join(call["root"], os.path.expanduser(arguments.pop("folder", "")))
    if not os.path.isdir(folder):
        raise InputError(f"{folder}: no such folder")
    os.chdir(folder)
    root = Path(folder).resolve()
    python = call.get("python") or _own_python(root)
    calls = Calls(root, python, progress, call.get("allow_network", False))
    text: str = getattr(calls, tool.name)(**arguments)
    return text


def _own_python(root: Path) -> str | None:
    """Finds the project's `.venv` or `venv` interpreter, which clients seldom activate."""
    folders = (root / name / inner for name in (".venv", "venv") for inner in ("bin", "Scripts"))
    return which("python", path=os.pathsep.join(map(str, folders)))

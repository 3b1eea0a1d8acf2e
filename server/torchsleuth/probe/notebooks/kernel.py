"""Gives a notebook's cells what a kernel would: its namespace, `await` and magics."""

from __future__ import annotations

import builtins
import contextlib
import os
import subprocess
import sys
from importlib.util import find_spec
from types import CodeType
from typing import Any

from .cells import MAGIC


def run(code: CodeType, namespace: dict[str, Any]) -> None:
    # With `__file__` set, a spawned worker would run the whole notebook again.
    del namespace["__file__"]
    os.environ["MPLBACKEND"] = "agg"
    sys.path[0] = ""
    shell = _ipython(namespace) if find_spec("IPython") else _PlainShell(namespace)

    def magic(text: str, is_assigned: bool = False) -> Any:
        frame = sys._getframe(1)
        # IPython looks for the variables of `{name}` and `$name` in its caller's frame.
        names = {**frame.f_locals, "__shell__": shell}
        return eval(_call_for(text, is_assigned), frame.f_globals, names)

    setattr(builtins, MAGIC, magic)
    awaited = eval(code, namespace)
    if awaited is not None:
        import asyncio

        asyncio.run(awaited)


def _call_for(text: str, is_assigned: bool) -> str:
    if text.startswith("!"):
        method = "getoutput" if is_assigned or text.startswith("!!") else "system"
        return f"__shell__.{method}({text.lstrip('!')!r})"
    first, _, body = text.partition("\n")
    name, _, arguments = first.lstrip("%").partition(" ")
    if text.startswith("%%"):
        return f"__shell__.run_cell_magic({name!r}, {arguments.strip()!r}, {body or 'pass'!r})"
    return f"__shell__.run_line_magic({name!r}, {arguments.strip()!r})"


def _ipython(namespace: dict[str, Any]) -> Any:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):  # type: ignore[misc]
        def init_virtualenv(self) -> None:
            """Does nothing, as a real kernel also ignores `VIRTUAL_ENV`."""

        def enable_gui(self, gui: Any = None) -> None:
            """Does nothing, as a replay shows no windows."""

        def enable_matplotlib(self, gui: Any = None) -> tuple[None, str]:
            return None, "agg"

        def system(self, cmd: str) -> None:
            """Avoids IPython's pseudo-terminal, whose commands only a traced replay can confine."""
            subprocess.call(self.var_expand(cmd, depth=1), shell=True)

        def showtraceback(self, *args: Any, **kwargs: Any) -> None:
            """Re-raises, since `%run` would otherwise print its script's error and go on."""
            raise

    config = Config({"HistoryManager": {"enabled": False}})
    before = dict(namespace)
    shell = Shell.instance(config=config, user_module=sys.modules["__main__"])
    vars(builtins)["get_ipython"] = shell.get_ipython
    # Snapshots follow every variable, and these would pull in the whole shell.
    for name in {"In", "Out", "_ih", "_oh", "exit", "quit", "get_ipython"} - set(before):
        namespace.pop(name, None)
    return shell


class _PlainShell:
    """For an interpreter without IPython. Other magics do nothing."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        vars(builtins)["display"] = lambda *values, **options: None

    def system(self, command: str) -> None:
        subprocess.call(self._expanded(command), shell=True)

    def getoutput(self, command: str) -> list[str]:
        return subprocess.getoutput(self._expanded(command)).splitlines()

    def run_line_magic(self, name: str, line: str) -> None:
        line = self._expanded(line)
        variable, _, value = line.partition("=" if "=" in line else " ")
        if name == "cd":
            with contextlib.suppress(OSError):
                os.chdir(os.path.expanduser(line.strip("\"'") or "~"))
        elif name in ("env", "set_env") and value:
            os.environ[variable.strip()] = value.strip()
        elif name in ("mkdir", "cp", "mv", "rm"):
            self.system(f"{name} {line}")

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name in ("bash", "sh"):
            subprocess.call([name, "-c", cell])
        elif name == "writefile":
            mode = "a" if line.startswith("-a") else "w"
            with open(line.split()[-1], mode, encoding="utf-8") as file:
                file.write(cell)

    def _expanded(self, text: str) -> str:
        with contextlib.suppress(Exception):
            return text.format_map(self._namespace)
        return text

"""Reads the user's command: which interpreter it starts, and whether the probe can get in."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from torchsleuth.findings import InputError
from torchsleuth.probe import storage
from torchsleuth.probe.protection.programs import isolating_option

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*(?:\.exe)?", re.IGNORECASE)
_SHELL_SYNTAX = re.compile(r"""[|&;<>()$`*?~\n]|^\s*\w+=""")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_OUTPUT_TAIL = re.compile(
    r"""(?:\s+[12&]?>>?\s*(?:&[12]|[^\s|&;'"]+)|\s*\|&?\s*tee(?:\s+[^\s|&;'"]+)*|\s+&)\s*$"""
)
_PATH_ASSIGNMENT = re.compile(r"^[^#\n]*?\bPYTHONPATH=(\S*)", re.MULTILINE)
_SCRIPT_BYTES = 2**16


def parse_command_line(line: str) -> tuple[str, ...]:
    """Splits a terminal's command line into arguments, dropping output redirections."""
    line = line.strip().removeprefix("nohup ")
    while tail := _OUTPUT_TAIL.search(line):
        line = line[: tail.start()]
    if os.name == "nt":
        words = [word.strip("\"'") for word in shlex.split(line.removeprefix("& "), posix=False)]
    elif _SHELL_SYNTAX.search(_QUOTED.sub("", line)):
        return (
            "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh",
            "-c",
            _keeping_path(line),
        )
    else:
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise InputError(f"the command cannot be read: {error}") from error
    if "--" in words and "run" in words[: words.index("--")] and "torchsleuth" in line:
        is_ours = any("torchsleuth" in word for word in words[: words.index("run")])
        words = words[words.index("--") + 1 :] if is_ours else words
    if not words:
        raise InputError("there is no command to replay")
    return tuple(words)


def _keeping_path(line: str) -> str:
    """Makes `PYTHONPATH=.` add to the path, as replacing it would shut the probe out."""
    return re.sub(r"(?<![\w$])PYTHONPATH=", 'PYTHONPATH="$PYTHONPATH":', line)


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def is_same_command(one: Sequence[str], other: Sequence[str]) -> bool:
    """Compares two commands, ignoring the interpreter and a launcher's absolute folder."""

    def essence(command: Sequence[str]) -> list[str]:
        words = list(command[1:] if len(command) > 1 and is_python(command[0]) else command)
        return [os.path.basename(words[0]) if os.path.isabs(words[0]) else words[0], *words[1:]]

    return essence(one) == essence(other)


def with_interpreter(command: Sequence[str], python: str | None) -> tuple[str, ...]:
    """Substitutes `python` for an interpreter that is a bare name or is missing here."""
    program, *arguments = command
    is_missing = os.path.isabs(program) and not os.path.exists(program)
    if is_python(program) and (is_missing or not os.path.dirname(program)):
        program = python or os.path.basename(program)
    return (program, *arguments)


def probe_environment(base: Mapping[str, str], extra: Mapping[str, str]) -> dict[str, str]:
    ours = (
        storage.ROOT_VARIABLE,
        storage.RUN_VARIABLE,
        storage.PLAN_VARIABLE,
        storage.WARM_VARIABLE,
    )
    environment = {**{name: base[name] for name in base if name not in ours}, **extra}
    parts = (storage.BOOT_FOLDER, storage.users_search_path(environment.get("PYTHONPATH", "")))
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, parts))}


def obstacle(command: Sequence[str], cwd: Path) -> str | None:
    """What would keep the probe out of this command, as far as can be seen without running it."""
    if is_python(command[0]):
        option = isolating_option(command[1:])
        return option and f"Python ignores PYTHONPATH or sitecustomize with {option}"
    texts = {"the command": " ".join(command)}
    for word in command[:3]:
        with suppress(OSError, ValueError):
            if word.endswith((".sh", ".bash")) and (cwd / word).is_file():
                with (cwd / word).open(errors="replace") as file:
                    texts[word] = file.read(_SCRIPT_BYTES)
    for name, text in texts.items():
        if any("PYTHONPATH" not in value for value in _PATH_ASSIGNMENT.findall(text)):
            return (
                f"{name} replaces PYTHONPATH; add to it instead, as in PYTHONPATH=$PYTHONPATH:src"
            )
    return None

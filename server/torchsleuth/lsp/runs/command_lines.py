"""Tells the commands that may be training runs from those that only show another's output."""

from __future__ import annotations

import re
from pathlib import PureWindowsPath

_ASSIGNMENT = re.compile(r"\w+=")
_SEPARATOR = re.compile(r"&&|\|\||;")
_PYTHON = re.compile(r"i?python[\d.]*w?|py|torchrun|accelerate|deepspeed|.*\.(?:py|sh)")
_SHELLS = {"bash", "sh", "zsh", "fish", "dash", "pwsh", "powershell", "cmd"}
_WRAPPERS = {"nohup", "time", "uv", "poetry", "pixi", "run", "env", "&", "--", "torchsleuth"}
_TOOLS = {"pip", "pytest", "venv", "-c"}
# A replay could neither look into nor protect what these start.
_ELSEWHERE = {"ssh", "docker", "podman", "kubectl", "sbatch", "srun", "qsub", "bsub", "sudo"}
_ONLOOKERS = {
    *("cat", "bat", "type", "get-content", "tail", "head", "less", "more", "grep", "rg", "echo"),
    *("printf", "watch", "git", "vi", "vim", "nvim", "nano", "tmux", "screen", "zellij", "cd"),
    *("mosh", "su", "journalctl", "curl", "salloc", "pip", "pip3", "jupyter", "source", "export"),
}


def can_be_replayed(command_line: str) -> bool:
    program, *rest = _last_command(command_line) or [""]
    if program == "torchsleuth":
        return rest[:1] == ["run"]
    if program in _SHELLS or _PYTHON.fullmatch(program):
        return program.endswith((".py", ".sh")) or any(not word.startswith("-") for word in rest)
    return bool(program)


def starts_python(command_line: str) -> bool:
    """Whether it is worth remembering as the project's command even though it did not fail."""
    words = [word for word in _last_command(command_line) if word not in _WRAPPERS | _SHELLS]
    is_python = bool(words and _PYTHON.fullmatch(words[0]))
    return is_python and not _TOOLS & set(words[:3]) and can_be_replayed(command_line)


def essence(command_line: str) -> list[str]:
    """Its words, which are the same whether or not the run is recorded."""
    recorder, separator, command = command_line.partition(" -- ")
    is_recorded = separator and "run" in recorder.partition("torchsleuth")[2].split()
    return (command if is_recorded else command_line).split()


def _last_command(command_line: str) -> list[str]:
    """The bare names of its words, up to any pipe, and less the variables that it sets."""
    commands = [part.partition("|")[0].split() for part in _SEPARATOR.split(command_line)]
    named = [[_bare(word) for word in words if not _ASSIGNMENT.match(word)] for words in commands]
    working = [words for words in named if words and words[0] not in _ONLOOKERS]
    is_remote = any(words[0] in _ELSEWHERE for words in working)
    return working[-1] if working and not is_remote else []


def _bare(word: str) -> str:
    return PureWindowsPath(word.strip("\"'")).name.lower().removesuffix(".exe")

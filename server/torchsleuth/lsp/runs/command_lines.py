"""What a command line runs, and whether two of them are the same run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from torchsleuth.lsp.runs.shell import Step, steps_of

_ASSIGNMENT = re.compile(r"\w+=")
_INTERPRETER = re.compile(r"python[\d.]*w?|py")
_PYTHON = re.compile(r"i?python[\d.]*w?|py|torchrun|accelerate|deepspeed|.*\.(?:py|sh)")
_SHELLS = {"bash", "sh", "zsh", "fish", "dash", "pwsh", "powershell", "cmd"}
_PREFIXES = {"nohup", "time", "env", "nice", "exec"}
_PROJECT_MANAGERS = {"uv", "poetry", "pixi"}
_TOOLS = {"pip", "pytest", "venv", "-c"}
# These start a program elsewhere, where a replay could neither inspect nor protect it.
_ELSEWHERE = {"ssh", "docker", "podman", "kubectl", "sbatch", "srun", "qsub", "bsub", "sudo"}
_ONLOOKERS = {
    *("cat", "bat", "type", "get-content", "tail", "head", "less", "more", "grep", "rg", "echo"),
    *("printf", "watch", "git", "vi", "vim", "nvim", "nano", "tmux", "screen", "zellij", "cd"),
    *("mosh", "su", "journalctl", "curl", "salloc", "pip", "pip3", "jupyter", "source", "export"),
    *("tee", "clear", "true", "disown", "."),
}
_WITHOUT_EFFECT = {"echo", "printf", "clear", "true"}
_COPIERS = {"tee", "cat"}
# These change how a run reports, and not what it computes.
_REPORTING_OPTION = re.compile(r"-[uBq]+")
_REPORTING_VARIABLES = {
    *("PYTHONUNBUFFERED", "PYTHONFAULTHANDLER", "PYTHONDONTWRITEBYTECODE"),
    *("CUDA_LAUNCH_BLOCKING", "TORCH_SHOW_CPP_STACKTRACES", "HYDRA_FULL_ERROR", "NCCL_DEBUG"),
}


@dataclass(frozen=True)
class Invocation:
    """A command in a normal form, so that different spellings of one run compare equal.

    `words` have no interpreter, and start with the script's full path, a launcher's name or
    Python's options. `before` are the other commands that the line runs first. `environment`
    identifies the interpreter, where that is known. It `shows_failure` unless the terminal could
    show neither its exit code nor its traceback, as in the background.
    """

    cwd: Path
    words: tuple[str, ...]
    variables: frozenset[str] = frozenset()
    before: tuple[tuple[str, ...], ...] = ()
    environment: str | None = field(default=None, compare=False)
    shows_failure: bool = field(default=True, compare=False)

    def is_same_as(self, other: Invocation) -> bool:
        environments = {self.environment, other.environment} - {None}
        return self == other and len(environments) <= 1

    @property
    def script(self) -> Path | None:
        """The file that Python or a launcher is given, by path or with `-m`."""
        for previous, word in zip(("", *self.words), self.words, strict=False):
            stem = self.cwd.joinpath(*word.split("."))
            modules = (f"{stem}.py", f"{stem}/__main__.py") if previous == "-m" else ()
            if file := next(filter(os.path.isfile, modules), word.endswith(".py") and word):
                return _resolved(self.cwd, file)
        return None


@lru_cache(maxsize=256)
def invocation_of(command_line: str, cwd: Path, python: str | None = None) -> Invocation:
    """Normalises a command line. `python` is what a bare `python` stood for, if known."""
    steps, cwd = steps_of(command_line), _resolved(cwd, ".")
    main = _main_index(steps)
    if main is None:
        return Invocation(cwd, tuple(command_line.split()))
    variables: list[str] = []
    before = []
    for step in steps[:main]:
        program, *rest = step.words
        if program == "cd" and len(rest) == 1:
            cwd = _resolved(cwd, rest[0])
        elif program == "export":
            variables += rest
        elif program in ("source", ".") and rest and rest[0].endswith("bin/activate"):
            python = str(_resolved(cwd, rest[0]).with_name("python"))
        elif step.is_piped or program not in _WITHOUT_EFFECT:
            before.append(tuple(step.words))
    assigned, words = _unwrapped(steps[main].words)
    if _PROJECT_MANAGERS & set(map(_bare, steps[main].words[: -len(words)])):
        python = None
    if _INTERPRETER.fullmatch(_bare(words[0])) and words[1:]:
        python = words[0] if os.path.dirname(words[0]) else python
        words = words[1:]
        while words[1:] and _REPORTING_OPTION.fullmatch(words[0]):
            words = words[1:]
    program, *arguments = words
    if program.endswith((".py", ".sh")):
        program = str(_resolved(cwd, program))
    elif os.path.dirname(program) and _PYTHON.fullmatch(_bare(program)):
        python, program = os.path.join(os.path.dirname(program), "python"), _bare(program)
    values = dict(each.partition("=")[::2] for each in (*variables, *assigned))
    return Invocation(
        cwd,
        (program, *arguments),
        frozenset(f"{name}={values[name]}" for name in values.keys() - _REPORTING_VARIABLES),
        tuple(before),
        _environment_of(cwd, python),
        _shows_failure(steps[main:]),
    )


def can_be_replayed(command_line: str) -> bool:
    """False for what only shows another program's output, or starts it on another machine."""
    program, *rest = _main_names(command_line) or [""]
    if program in _SHELLS or _PYTHON.fullmatch(program):
        return program.endswith((".py", ".sh")) or any(not word.startswith("-") for word in rest)
    return program not in ("", "torchsleuth")


def starts_python(command_line: str) -> bool:
    """Whether it is worth remembering as one of the project's commands though it did not fail."""
    words = [word for word in _main_names(command_line) if word not in _SHELLS]
    is_python = bool(words and _PYTHON.fullmatch(words[0]))
    return is_python and not _TOOLS & set(words[:3]) and can_be_replayed(command_line)


def _main_names(command_line: str) -> list[str]:
    steps = steps_of(command_line)
    main = _main_index(steps)
    return [] if main is None else list(map(_bare, _unwrapped(steps[main].words)[1]))


def _main_index(steps: Sequence[Step]) -> int | None:
    """The last command that does work of its own, and does not just filter another's output."""
    working = dict(_working(steps))
    is_remote = any(program in _ELSEWHERE for program in working.values())
    return None if is_remote else max(working, default=None)


def _working(steps: Sequence[Step]) -> Iterator[tuple[int, str]]:
    for index, step in enumerate(steps):
        words = _unwrapped(step.words)[1]
        is_filter = index > 0 and steps[index - 1].is_piped
        if words and not is_filter and _bare(words[0]) not in _ONLOOKERS:
            yield index, _bare(words[0])


def _unwrapped(words: list[str]) -> tuple[list[str], list[str]]:
    """Splits off a command's variables, and wrappers: `nohup`, `uv run`, `torchsleuth run`."""
    assigned = []
    while words:
        names = list(map(_bare, words[:4]))
        is_ours = _INTERPRETER.fullmatch(names[0]) and names[1:3] == ["-m", "torchsleuth"]
        if _ASSIGNMENT.match(words[0]):
            assigned.append(words[0])
            words = words[1:]
        elif is_ours:
            words = words[2:]
        elif names[:2] == ["torchsleuth", "run"]:
            has_options = "--" in words and words[2].startswith("-")
            words = words[words.index("--") + 1 :] if has_options else words[2:]
        elif names[0] in _PREFIXES and _is_program(words[1:]):
            words = words[1:]
        elif names[0] in _PROJECT_MANAGERS and names[1:2] == ["run"] and _is_program(words[2:]):
            words = words[2:]
        else:
            break
    return assigned, words


def _is_program(words: Sequence[str]) -> bool:
    """False if a wrapper has options, which may choose another environment and so must stay."""
    return bool(words) and not words[0].startswith("-")


def _shows_failure(steps: Sequence[Step]) -> bool:
    """Whether the terminal would show the first step's exit code or unfiltered traceback."""
    main = steps[0]
    if any(step.operator == "&" for step in steps):
        return False
    if main.errors == "terminal" or all(step.operator == "&&" for step in steps[:-1]):
        return True
    last = next((index for index, step in enumerate(steps) if not step.is_piped), 0)
    copies = (_bare(s.words[0]) in _COPIERS and s.output != "file" for s in steps[1 : last + 1])
    return main.errors == "pipe" and all(copies)


def _environment_of(cwd: Path, python: str | None) -> str | None:
    """Identifies an interpreter. A virtual environment's is a link, so its folder is used."""
    if not python or not os.path.dirname(python):
        return None
    folder = _resolved(cwd, os.path.dirname(python))
    if folder.name == "shims":  # pyenv and asdf choose the interpreter later.
        return None
    is_virtual = os.path.isfile(folder.parent / "pyvenv.cfg")
    return str(folder if is_virtual else _resolved(folder, os.path.basename(python)))


def _resolved(cwd: Path, path: str) -> Path:
    with suppress(OSError, ValueError):
        return Path(os.path.realpath(cwd / os.path.expanduser(path)))
    return cwd / path


def _bare(word: str) -> str:
    return PureWindowsPath(word).name.lower().removesuffix(".exe") or word

"""Decides which programs may run on systems that cannot confine their writes."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence

from ..storage import BOOT_FOLDER

ALLOW_VARIABLE = "TORCHSLEUTH_ALLOW"
_EXIT = ("-IS", "-c", "import sys; sys.exit(int(sys.argv[1]))")
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*w?|py|torchrun|accelerate|deepspeed")
_ISOLATING = re.compile(r"-[bBdiOqsuvx]*[EIS][a-zA-Z]*")
_QUESTION = re.compile(
    r"ver|uname.*|ldconfig -p|nvidia-smi(?: (?:-L|-q|--query|--format|--id)\S*)*|\S+ --version"
    r"|git (?:version|rev-parse|describe|cat-file)\b.*"
)
_COMPILER = re.compile(r"cc|gcc|[cg]\+\+|clang(?:\+\+)?|cl|nvcc|ptxas\S*")


def allowed(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The programs and addresses that the user has let a replay reach."""
    return [word.strip() for word in environment.get(ALLOW_VARIABLE, "").split(",") if word.strip()]


def isolating_option(arguments: Sequence[str]) -> str | None:
    """The option, among an interpreter's arguments, that keeps the probe out of it."""
    for word in arguments:
        if _ISOLATING.fullmatch(word):
            return word
        if not word.startswith("-") or word[:2] in ("-m", "-c"):
            break
    return None


def may_run(words: Sequence[str], scratch: str, environment: Mapping[str, str] | None) -> bool:
    """`words` is empty for a command that needs a shell."""
    if not words:
        return "shell" in allowed()
    name = re.sub(r"\.exe$", "", os.path.basename(words[0]).lower())
    if name in map(str.lower, allowed()) or tuple(words[1:-1]) == _EXIT:
        return True
    if _PYTHON.fullmatch(name):
        search_path = (os.environ if environment is None else environment).get("PYTHONPATH", "")
        return BOOT_FOLDER in search_path and not isolating_option(words[1:])
    if _COMPILER.fullmatch(name) and any(scratch in word for word in words):
        return True
    return bool(_QUESTION.fullmatch(" ".join([name, *words[1:]])))


def stand_in(status: int) -> list[str]:
    """A command that does nothing, and ends with that status."""
    return [sys.executable, *_EXIT, str(status)]

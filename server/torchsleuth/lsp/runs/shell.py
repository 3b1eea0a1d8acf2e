"""Splits a line that was typed in a shell into its commands. Nothing is expanded or run."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<merge>\d?>&[\d-])
    | (?P<redirection>[\d&*]?>>?|>&)
    | (?P<operator>&&|\|\||\|&|[|&;\n])
    | (?P<word>(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s|&;>])+)""",
    re.VERBOSE,
)


@dataclass
class Step:
    """One program with its arguments. `operator` is what follows it, such as `|` or `&&`.

    `output` and `errors` say where its two streams go: `terminal`, `pipe` or `file`.
    """

    words: list[str] = field(default_factory=list)
    operator: str = ""
    output: str = "pipe"
    errors: str = "terminal"

    @property
    def is_piped(self) -> bool:
        return self.operator in ("|", "|&")


def steps_of(line: str) -> list[Step]:
    steps, is_file_next = [Step()], False
    for token in _TOKEN.finditer(line.replace("\\\n", "")):
        step, text = steps[-1], token.group()
        if token.lastgroup == "word":
            step.words += [] if is_file_next else [_unquoted(text)]
        elif token.lastgroup == "operator" and step.words:
            step.operator = text
            step.errors = step.output if text == "|&" else step.errors
            steps.append(Step())
        elif text == "2>&1":
            step.errors = step.output
        elif token.lastgroup == "redirection":
            step.output = step.output if text[0] == "2" else "file"
            step.errors = "file" if text[0] in "2&*" or text == ">&" else step.errors
        is_file_next = token.lastgroup == "redirection"
    for step in steps:
        if not step.is_piped:
            step.output, step.errors = (
                "terminal" if stream == "pipe" else stream for stream in (step.output, step.errors)
            )
    return [step for step in steps if step.words]


def _unquoted(word: str) -> str:
    """Removes a word's quotes. On Windows, backslashes are kept, as they are part of paths."""
    if os.name != "nt":
        with suppress(ValueError):
            return "".join(shlex.split(word))
    return word.strip("\"'")

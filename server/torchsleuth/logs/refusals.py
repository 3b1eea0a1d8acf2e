"""Reads the errors that Hydra and argument parsers print without a traceback, and the command."""

from __future__ import annotations

import re
import shlex
from contextlib import suppress

from torchsleuth.logs.cleaning import Line
from torchsleuth.logs.events import Event, Kind

_LONGEST = 1500
_JOB = re.compile(r"Error executing job with overrides: \[(.*)\]$")
_TYPED = re.compile(
    r"(?:.{0,200}[$#>%] ?|\+ |!)(?:\w+=\S* )*(?:torchsleuth run -- )?"
    r"((?:python[\d.]*|torchrun|accelerate launch|uv run|bash|sh) [^|<>\\]*)(?:$|[|<>])"
)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_IN_TARGET = re.compile(r"Error in call to target '[^']{1,200}':$")
_REPRESENTED = re.compile(r"""(\w+)\(["']?(.*?)["']?\)(?:full_key: .*)?$""")
_REFUSAL = re.compile(
    r"In '[^']{1,200}': Could not (?:find|load|override) '|Could not (?:override|load|delete) '"
    r"|Could not (?:append to|delete from) config|Cannot find primary config '"
    r"|You must specify '[^']{1,200}', e\.g|Error locating target '|Error merging '"
    r"|(?:\S{1,200}: )?error: (?:unrecognized arguments|Validation failed|Parser key |Problems? "
    r"|Key [\"']|Option '|Group '|Subcommand '|argument -|the following arguments are required)"
)


class Refusals:
    """`command` is the last one after a prompt, or an empty string and Hydra's overrides."""

    def __init__(self) -> None:
        self.command: tuple[str, ...] = ()
        self._previous = ""

    def read(self, line: Line) -> Event | None:
        text, previous = line.text.strip(), self._previous
        self._previous = text
        if len(text) > _LONGEST:
            return None
        if job := _JOB.search(text):
            overrides = [one or other for one, other in _QUOTED.findall(job[1])]
            is_typed = self.command and self.command[0] and set(overrides) <= set(self.command)
            self.command = self.command if is_typed else ("", *overrides)
        elif re.search(r"\.py|\.sh| -m ", text) and (typed := _TYPED.match(text)):
            with suppress(ValueError):
                self.command = tuple(shlex.split(typed[1]))
        elif _IN_TARGET.match(previous) and (error := _REPRESENTED.match(text)):
            message = f"{error[2]}\n{previous}"
            return Event(Kind.NOTICE, message, line.number, line.number, line.stream, error[1])
        elif _REFUSAL.match(previous) and previous.endswith(":"):
            return self._refusal(f"{previous} {text}", line)
        elif _REFUSAL.match(text):
            return self._refusal(text, line)
        return None

    def _refusal(self, text: str, line: Line) -> Event | None:
        """After a colon, jsonargparse goes on in the next line."""
        if text.endswith(":") and "error: " in text:
            self._previous = text[-_LONGEST:]
            return None
        self._previous = ""
        return Event(Kind.NOTICE, text, line.number, line.number, line.stream)

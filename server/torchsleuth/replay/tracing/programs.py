"""Starts a program, or a script's interpreter, from where the overlay has it."""

from __future__ import annotations

import os
import stat
import struct
from functools import partial

from torchsleuth.probe.protection.overlay import Entry
from torchsleuth.replay.tracing.calls import Call, Handlers
from torchsleuth.replay.tracing.paths import Named, Paths

_LONGEST_FIRST_LINE = 256


def handlers(paths: Paths) -> Handlers:
    return {
        "execve": partial(_execute, paths, Named(0)),
        "execveat": partial(_execute, paths, Named(1, 0, flags=4)),
    }


def _execute(paths: Paths, named: Named, call: Call) -> None:
    program = paths.find(call, named)
    if program is None:
        return
    words = _interpreter_line(program)
    interpreter = paths.find_text(call, words[0], None, follows=True) if words else None
    if program.plain and (interpreter is None or interpreter.plain):
        return
    if interpreter:
        # Start the interpreter directly. The kernel would look for it outside the overlay, and
        # would tell the script its real path.
        given = _pointers(call, call.arguments[named.path + 1])
        pointers = [*map(call.push_text, words), call.arguments[named.path], *given[1:], 0]
        call.arguments[named.path + 1] = call.push(struct.pack(f"{len(pointers)}Q", *pointers))
    call.arguments[named.path] = call.push_text((interpreter or program).real)


def _interpreter_line(program: Entry) -> list[str]:
    """A script's interpreter, and the one argument that it may have."""
    if not stat.S_ISREG(program.mode) or not os.access(program.real, os.R_OK | os.X_OK):
        return []
    with open(program.real, "rb") as file:
        line = file.readline(_LONGEST_FIRST_LINE)
    words = line[2:].strip(b" \t\n").split(maxsplit=1) if line.startswith(b"#!") else []
    return [os.fsdecode(word) for word in words]


def _pointers(call: Call, address: int) -> list[int]:
    found: list[int] = []
    while address and (pointer := struct.unpack("Q", call.read(address + 8 * len(found), 8))[0]):
        found.append(pointer)
    return found

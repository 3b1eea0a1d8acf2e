"""The list of what a replay has held back, to which any of its processes may add."""

from __future__ import annotations

import contextlib
import json
import os
import time
from typing import NamedTuple

_FILE = "held-back"


class Held(NamedTuple):
    """`kind` is `request`, `connection`, `datagram`, `signal`, `write`, `program` or `answer`.

    An `answer` is a field that the program read from a held request's made-up response.
    """

    time: float
    kind: str
    what: str


def note(scratch: str, kind: str, what: str) -> None:
    with contextlib.suppress(OSError), open(os.path.join(scratch, _FILE), "ab", 0) as file:
        file.write(json.dumps([time.time(), kind, what]).encode() + b"\n")


def read(scratch: str) -> list[Held]:
    held = []
    with contextlib.suppress(OSError), open(os.path.join(scratch, _FILE), "rb") as file:
        for line in file:
            # A process may have been killed in the middle of a line.
            with contextlib.suppress(ValueError, TypeError):
                held.append(Held(*json.loads(line)))
    return held

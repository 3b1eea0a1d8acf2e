"""Makes all ranks of a job skip the same turns, since they would otherwise deadlock."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
import zlib
from typing import Any, Callable

from ...recording.ranks import current_rank

_POLL_SECONDS = 0.002
_HEAD_START_SECONDS = 4.0
_MOST_HEAD_STARTS = 3
_PARTING_SECONDS = 20.0


class Accord:
    """The first rank to propose a value decides, so no rank needs another to get there.

    Rank 0 has a head start, as it alone sees the branches that log, validate and save.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._waits_in_vain = 0
        # Whether rank 0 has gone on to a collective, and so will propose nothing here.
        self.is_overtaken: Callable[[], bool] = bool

    def settle(self, occasion: object, proposal: int, is_joint: bool) -> int:
        """Returns the agreed value. `is_joint` says that the loop likely runs on every rank."""
        rank = current_rank()
        if rank is None:
            return proposal
        text = ascii(occasion).encode()
        file = os.path.join(self._folder, f"pace-{zlib.crc32(text):08x}{zlib.adler32(text):08x}")
        if rank and is_joint and self._waits_in_vain < _MOST_HEAD_STARTS:
            has_come = _await([file], _HEAD_START_SECONDS, self.is_overtaken)
            self._waits_in_vain = 0 if has_come else self._waits_in_vain + 1
        with contextlib.suppress(FileExistsError), open(file, "x", encoding="ascii") as first:
            first.write(f"[{proposal}]")
        while True:
            with contextlib.suppress(ValueError), open(file, encoding="ascii") as settled:
                return int(json.load(settled)[0])
            time.sleep(_POLL_SECONDS)

    def part(self) -> None:
        """Once this rank has reported, waits until the others have."""
        rank, distributed = current_rank(), sys.modules.get("torch.distributed")
        if rank is not None:
            group: Any = distributed
            is_joined = hasattr(group, "is_initialized") and group.is_initialized()
            size = group.get_world_size() if is_joined else int(os.environ.get("WORLD_SIZE", 1))
            files = [
                os.path.join(self._folder, f"reported-{n}") for n in range(max(size, rank + 1))
            ]
            with open(files[rank], "wb"):
                pass
            _await(files, _PARTING_SECONDS)


def _await(files: list[str], seconds: float, is_futile: Callable[[], bool] = bool) -> bool:
    deadline = time.monotonic() + seconds
    while not all(map(os.path.exists, files)):
        if time.monotonic() > deadline or is_futile():
            return False
        time.sleep(_POLL_SECONDS)
    return True

"""Reads what a stalled rank waits for from torch's flight recorder, which is always on."""

from __future__ import annotations

import pickle
import sys
import time
from collections.abc import Iterator
from typing import Any

from .whereabouts import Places, main_frame

_STALL_SECONDS = 2.0
_LONGEST_WAIT = 10.0
# The first reads NCCL's collectives, and the second gloo's.
_DUMPS = ("_dump_nccl_trace", "_dump_fr_trace")


class Stalls:
    def __init__(self) -> None:
        self._seen: object = None
        self._since = self._wait = 0.0

    def is_due(self, step: int) -> bool:
        """Whether the main thread is stuck at one instruction. Repeats are reported ever slower."""
        frame, now = main_frame(), time.monotonic()
        seen = frame and (step, id(frame), frame.f_lasti)
        if seen != self._seen:
            self._seen, self._since, self._wait = seen, now, _STALL_SECONDS
        if now - self._since < self._wait:
            return False
        self._since, self._wait = now, min(self._wait * 1.25, _LONGEST_WAIT)
        return True


def unfinished(with_frames: bool) -> Iterator[tuple[str, int, str, int | None, Places]]:
    """Yields each group's oldest unfinished collective: group, number, name, size and frames."""
    c10d: Any = sys.modules["torch"]._C._distributed_c10d
    groups = set()
    for dump in (getattr(c10d, name) for name in _DUMPS if hasattr(c10d, name)):
        for entry in pickle.loads(dump(True, with_frames, True)).get("entries", ()):
            group, operation = entry["process_group"][0], entry["profiling_name"].split(":")[-1]
            is_over = entry["retired"] or entry["state"] == "completed"
            if is_over or entry.get("is_p2p") or group in groups:
                continue
            groups.add(group)
            frames = [(f["filename"], f["line"], f["name"]) for f in entry.get("frames", ())]
            operation = operation.replace("all_reduce_barrier", "barrier").strip("_")
            size = _elements(entry["input_sizes"]) if operation == "all_reduce" else None
            yield group, entry["collective_seq_id"], operation, size, frames[::-1]


def _elements(shapes: list[list[int]]) -> int:
    total = 0
    for shape in shapes:
        count = 1
        for length in shape:
            count *= length
        total += count
    return total

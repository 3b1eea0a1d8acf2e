"""Has every rank write its snapshots when one fails, before the launcher kills them."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any, Callable

_ALARM = "rank-failed"
_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 5.0


def current_rank() -> int | None:
    """None outside a job of several processes."""
    distributed: Any = sys.modules.get("torch.distributed")
    if hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return int(distributed.get_rank()) if distributed.get_world_size() > 1 else None
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdigit() and os.environ.get("WORLD_SIZE") != "1" else None


class Peers:
    """Watches for another rank's failure in a thread, as a collective may block the main one."""

    def __init__(self, folder: str, rank: int, write: Callable[[], None]) -> None:
        self._folder, self._write = folder, write
        self._busy = os.path.join(folder, f"rank-{rank}.unsaved")
        _touch(self._busy)
        threading.Thread(target=self._listen, name="torchsleuth", daemon=True).start()

    def _listen(self) -> None:
        while not os.path.exists(os.path.join(self._folder, _ALARM)):
            time.sleep(_POLL_SECONDS)
        self._write()
        self.leave()

    def alarm(self) -> None:
        _touch(os.path.join(self._folder, _ALARM))

    def leave(self) -> None:
        try:
            os.unlink(self._busy)
        except OSError:
            return

    def wait(self, own_seconds: float) -> None:
        self.leave()
        deadline = time.monotonic() + _PATIENCE_SECONDS + own_seconds
        while time.monotonic() < deadline:
            if not any(name.endswith(".unsaved") for name in os.listdir(self._folder)):
                return
            time.sleep(_POLL_SECONDS / 4)


def _touch(path: str) -> None:
    with open(path, "wb"):
        pass

"""This process as one rank of a job, from `init_process_group` until it leaves."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import time
from typing import Any, Callable

from ..interception import Patches
from ..tracking.failures import Failure, Failures, is_failure
from . import calls, stalls
from .ledger import LEFT, CollectiveLedger, Mismatch
from .whereabouts import Entry, Places, Whereabouts, places_of

EXCEPTION = "CollectiveMismatch"
_POLL_SECONDS = 0.2
# Once two ranks disagree, the others get this long to report their position.
_STRAGGLER_SECONDS = 3.0
# A grace period, as a stalled rank may be about to finish what a departed rank has finished.
_CONFIRMING_SECONDS = 1.0


class Job:
    """With `is_exact`, every collective is followed. `on_hang` is called from another thread."""

    def __init__(
        self,
        folder: str,
        whereabouts: Whereabouts,
        failures: Failures,
        on_hang: Callable[[Failure], None],
    ) -> None:
        self._folder, self._whereabouts = folder, whereabouts
        self._failures, self._on_hang = failures, on_hang
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._ledger: CollectiveLedger | None = None
        self._numbers: dict[str, int] = {}
        self._c10d: Any = None
        self.is_exact = self._is_unlisted = False
        self.rank, self.size = 0, 1

    def install(self, torch: Any, is_followed: Callable[[], bool]) -> None:
        self._c10d = getattr(torch.distributed, "distributed_c10d", None)

        def update(original: Any, group: Any) -> None:
            original(group)
            if group is not None and group.size() > 1 and is_followed():
                self._process = os.getpid()
                self.rank, self.size = group.rank(), group.size()
                self.is_exact = self.is_exact and calls.can_follow(torch)
                if self.is_exact:
                    calls.follow(torch)
                self._is_unlisted = True
                self.open_ledger()

        Patches().wrap(self._c10d, "_update_default_pg", update)
        for owner in (torch.distributed, self._c10d):
            Patches().wrap(owner, "destroy_process_group", self._destroy)
        calls.listeners.append(self._hear)

    def open_ledger(self) -> None:
        """Safe to call again: in a recording terminal, the folder appears at the first step."""
        if self._is_unlisted:
            with contextlib.suppress(OSError):
                self._join()

    def _join(self) -> None:
        port = "".join(filter(str.isdigit, os.environ.get("MASTER_PORT", "")))
        # A command may run several jobs in turn. All ranks number them in the same order.
        for count in itertools.count():
            stem = os.path.join(self._folder, f"collectives-{port}-{self.size}-{count}")
            with contextlib.suppress(FileExistsError):
                os.close(os.open(f"{stem}-{self.rank}", os.O_CREAT | os.O_EXCL, 0o600))
                break
        ledger = self._ledger = CollectiveLedger(stem, self.rank, self.size)
        self._numbers, self._is_unlisted = {}, False
        threading.Thread(target=self._watch, args=[ledger], name="torchsleuth", daemon=True).start()

    def _hear(self, collective: calls.Collective) -> None:
        if self._ledger is None or collective.is_between_two or os.getpid() != self._process:
            return
        members, group = self._members(collective.group), collective.group.group_name
        if len(members) < 2:
            return
        is_main = threading.current_thread() is threading.main_thread()
        with self._lock:
            number = self._numbers[group] = self._numbers.get(group, 0) + 1
            entry = self._entry(collective.operation, places_of(sys._getframe()))
            entry.update(group=group, members=members, number=number, size=collective.size)
            entry.update(root=collective.root, blocks=collective.blocks and is_main)
            is_stuck = self._enter(entry)
        # Never enters a mismatched collective, since gloo aborts the process if sizes differ.
        while is_stuck:
            time.sleep(60)

    def _members(self, group: Any) -> list[int]:
        return sorted(self._c10d._world.pg_group_ranks.get(group, ()))

    def _entry(self, operation: str, places: Places) -> Entry:
        entry = self._whereabouts.entry(places)
        entry.update(rank=self.rank, operation=operation, group="", members=[], number=0)
        return {**entry, "size": None, "root": None, "blocks": False}

    def _enter(self, entry: Entry) -> bool:
        """Writes the entry to the ledger, and returns whether the ranks now disagree."""
        with self._lock, contextlib.suppress(OSError, ValueError):
            if self._ledger:
                self._ledger.write(entry)
                return self._ledger.mismatch() is not None
        return False

    def is_overtaken(self) -> bool:
        """Whether rank 0 has left, or has come to a collective that this rank has not."""
        with self._lock:
            return self._ledger is not None and self._ledger.is_behind(0)

    def _destroy(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        group = kwargs.get("group", args[0] if args else None)
        if group is None or group is self._c10d.GroupMember.WORLD:
            self.leave()
        return original(*args, **kwargs)

    def leave(self) -> None:
        """Notes that this rank has ended. After a crash that is no mismatch, only fallout."""
        self._is_unlisted = False
        if self._ledger is None or os.getpid() != self._process:
            return
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        has_crashed = error is not None and (not isinstance(error, SystemExit) or is_failure(error))
        has_crashed |= any(f["exception"] and not f["swallowed"] for f in self._failures.all())
        entry = self._entry(LEFT, places_of(sys._getframe()))
        entry["last"] = self._ledger.latest.get(self.rank) if self.is_exact else None
        if not has_crashed and self._enter(entry):
            # Exiting would close the connections and kill the others before they report.
            time.sleep(60 if self.is_exact else 0)
        with self._lock:
            self._ledger.close()
            self._ledger = None

    def _watch(self, ledger: CollectiveLedger) -> None:
        """Polls in a thread, as a waiting rank runs no Python. The lowest such rank reports."""
        stalled, since = stalls.Stalls(), None
        while self._ledger is ledger:
            time.sleep(_POLL_SECONDS)
            # Nothing that goes wrong in here may show in the program's output.
            with contextlib.suppress(Exception):
                if not (self.is_exact or since or stalled.is_due(self._whereabouts.step)):
                    continue
                with self._lock:
                    found = self._look(ledger) if self._ledger is ledger else None
                since = found and (since or time.monotonic())
                if found and since and self._is_to_report(found, time.monotonic() - since):
                    self._on_hang(self._failure(found, ledger))
                    return

    def _is_to_report(self, found: Mismatch, seconds: float) -> bool:
        size = max(len(entry["members"]) for entry in found.row.values())
        least = 0.0 if self.is_exact else _CONFIRMING_SECONDS
        waiting = [rank for rank, entry in found.row.items() if entry["operation"] != LEFT]
        is_time = seconds >= (least if len(found.row) >= size else _STRAGGLER_SECONDS)
        return is_time and min(waiting) == self.rank

    def _look(self, ledger: CollectiveLedger) -> Mismatch | None:
        if self.is_exact:
            return ledger.mismatch()
        # Here the ledger holds only stalls, and an entry counts only while its stall lasts.
        current = {(group, number) for group, number, *_ in stalls.unfinished(False)}
        if not current <= self._numbers.items():
            groups = {group.group_name: group for group in self._c10d._world.pg_group_ranks}
            for group, number, operation, size, places in stalls.unfinished(True):
                self._numbers[group] = number
                entry = self._entry(operation, places)
                entry.update(group=group, members=self._members(groups[group]), number=number)
                ledger.write({**entry, "size": size})
        return ledger.mismatch(among=current)

    def _failure(self, found: Mismatch, ledger: CollectiveLedger) -> Failure:
        own = found.row[self.rank]
        arrivals = [entry for _, entry in sorted(found.row.items())]
        message = "the ranks wait for each other: " + "; ".join(map(_told, arrivals))
        frames = [self._failures.own_frame(**frame) for frame in own["stack"]]
        failure = self._failures.new(EXCEPTION, EXCEPTION, message, frames)
        parting = {
            "arrivals": arrivals,
            "first": [entry for _, entry in sorted(found.first.items())],
            "others": [entry for r, entry in sorted(ledger.latest.items()) if r not in found.row],
        }
        failure.update(count=1, step=own["step"], last_step=own["step"], position=own["position"])
        failure["observation"] = {"version": 1, "inspected": True, "parting": parting}
        return failure


def _told(entry: Entry) -> str:
    where = "".join(f" at {frame['path']}:{frame['line']}" for frame in entry["stack"][-1:])
    doing = "has left" if entry["operation"] == LEFT else f"is in {entry['operation']}"
    return f"rank {entry['rank']} {doing}{where}"

"""Finds a random generator from which all of a loader's workers draw the same numbers."""

from __future__ import annotations

import hashlib
import json
import mmap
import pickle
import sys
from typing import Any

from .. import peeking

_SLOT = 1024
_MOST_GENERATORS = 8


class WorkerDraws:
    """Create it before the workers are forked, so that they share its memory."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 2 * _SLOT)
        self._is_written = False

    def fetch(self, worker: int, dataset: Any, fetch: Any) -> Any:
        """Runs in a worker, and notes the generators that its first batch draws from."""
        if self._is_written or worker > 1:
            return fetch()
        self._is_written = True
        before = _states(dataset)
        batch = fetch()
        after = _states(dataset)
        drawn = [f"{k} {v} {after.get(k)}" for k, v in before.items() if v != after.get(k)]
        text = json.dumps(drawn[:_MOST_GENERATORS]).encode()
        if len(text) <= _SLOT:
            self._memory[worker * _SLOT : worker * _SLOT + len(text)] = text
        return batch

    def shared(self) -> str:
        """Returns the name of a generator whose draws were the same in two workers, or ""."""
        texts = [self._memory[at : at + _SLOT].rstrip(b"\0") for at in (0, _SLOT)]
        if not all(text.endswith(b"]") for text in texts):
            return ""
        first, second = (json.loads(text) for text in texts)
        return next((entry.split()[0] for entry in first if entry in second), "")


def _states(dataset: Any) -> dict[str, str]:
    found = {name: sys.modules.get(name) for name in ("random", "numpy.random")}
    states = {name: _state(module, ("getstate", "get_state")) for name, module in found.items()}
    states["torch"] = _state(sys.modules["torch"], ("get_rng_state",))
    holders = [dataset]
    for holder in holders:
        for name, value in list(peeking.named(peeking.instance_dict(holder)).items())[:32]:
            package, kind = peeking.class_name(type(value))
            if kind in ("Random", "RandomState", "Generator"):
                if package.partition(".")[0] in ("random", "numpy", "torch"):
                    states[f"self.{name}"] = _state(value, ("getstate", "get_state"))
            elif len(holders) < 32 and not peeking.is_built_in(type(value)):
                holders.append(value)
    return states


def _state(generator: Any, readers: tuple[str, ...]) -> str:
    read = next((getattr(generator, name) for name in readers if hasattr(generator, name)), None)
    state: Any = (
        read() if read else getattr(getattr(generator, "bit_generator", None), "state", None)
    )
    state = state.tolist() if hasattr(state, "tolist") else state
    return hashlib.sha256(pickle.dumps(state)).hexdigest()[:12]

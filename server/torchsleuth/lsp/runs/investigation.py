"""Has a worker explain a replay or a rehearsal, and tries the edits that it asks for."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from torchsleuth.engine.workers.process import WorkerError, WorkerProcess
from torchsleuth.lsp.worker.jobs import Analysis, ExplainRehearsal, ExplainReplay, Question

if TYPE_CHECKING:
    from torchsleuth.replay.trials import Trials

# How long the worker gets after a cancellation to put together what it has found.
_GRACE_SECONDS = 10.0


def investigate(
    job: ExplainReplay | ExplainRehearsal,
    trials: Trials | None,
    stop: threading.Event,
    again: Callable[..., object] = lambda texts: None,
) -> Analysis | None:
    """Blocks until the analysis is done. None if the worker died, so the earlier one stands."""
    worker, finished = WorkerProcess("investigating", "torchsleuth.lsp.worker"), threading.Event()

    def end_if_stuck() -> None:
        if stop.wait() and not finished.wait(_GRACE_SECONDS):
            worker.kill()

    threading.Thread(target=end_if_stuck, daemon=True).start()
    try:
        with closing(worker):
            said: Analysis | Question = worker.exchange(job)
            while isinstance(said, Question):
                method = again if said.method == "again" else getattr(trials, said.method)
                said = worker.exchange(method(*said.arguments))
            return said
    except WorkerError as error:
        logging.getLogger(__name__).warning("edits could not be tried: %s", error)
        return None
    finally:
        finished.set()

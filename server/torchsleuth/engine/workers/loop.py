"""The loop that a worker process runs. It ends when its input is closed."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import Any

from torchsleuth.engine.workers.process import WorkerError
from torchsleuth.findings import InputError

Performer = Callable[[Any], object]


def answer_jobs(start: Callable[[], Performer], tidy: Callable[[], None] = lambda: None) -> None:
    """`start` gives the function that does a job, and `tidy` runs once each answer is sent."""
    # Whatever a rule prints must stay out of the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    do = start()
    try:
        while True:
            answers.write(_answer(do, pickle.load(sys.stdin.buffer)))
            answers.flush()
            tidy()
    except (EOFError, OSError, pickle.UnpicklingError):
        os._exit(0)  # Nothing is unsaved, and freeing a large index takes seconds.


def _answer(do: Performer, job: object) -> bytes:
    try:
        return pickle.dumps(do(job), pickle.HIGHEST_PROTOCOL)
    except InputError as error:
        return pickle.dumps(InputError(str(error)))
    except Exception as error:
        traceback.print_exc()
        return pickle.dumps(WorkerError(f"{type(error).__name__}: {error}"))

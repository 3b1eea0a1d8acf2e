"""The worker that explains a replay or a rehearsal while trying edits, which takes long.

Only the server runs the user's program, so this worker sends it a `Question` for each trial, and
finally the analysis.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any, cast

from torchsleuth.findings import Outcome, Setback
from torchsleuth.lsp.worker.analysis import Index
from torchsleuth.lsp.worker.jobs import ExplainRehearsal, ExplainReplay, Question
from torchsleuth.rehearsal.rehearsing import Means
from torchsleuth.rehearsal.result import Rehearsal


class _RemoteTrials:
    def __init__(self, server: IO[bytes]) -> None:
        self._server = server

    def screen(self, texts: Mapping[str, str]) -> Outcome:
        return cast(Outcome, self._ask(Question("screen", (dict(texts),))))

    def setback(self) -> Setback | None:
        return cast(Setback | None, self._ask(Question("setback")))

    def judge(self, texts: Mapping[str, str]) -> Outcome:
        return cast(Outcome, self._ask(Question("judge", (dict(texts),))))

    def may_screen(self) -> bool:
        return bool(self._ask(Question("may_screen")))

    def may_judge(self) -> bool:
        return bool(self._ask(Question("may_judge")))

    def report(self, message: str) -> None:
        self._ask(Question("report", (message,)))

    def again(self, texts: Mapping[str, str]) -> Rehearsal | None:
        return cast(Rehearsal | None, self._ask(Question("again", (dict(texts),))))

    def _ask(self, question: Question) -> Any:
        _send(self._server, question)
        return _receive()


def _send(server: IO[bytes], message: object) -> None:
    server.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    server.flush()


def _receive() -> Any:
    with suppress(EOFError):
        return pickle.load(sys.stdin.buffer)
    os._exit(0)


def main() -> None:
    # Whatever a rule prints must stay out of the answers.
    server = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    job: ExplainReplay | ExplainRehearsal = _receive()
    index, remote = Index(job.snapshot.root), _RemoteTrials(server)
    if isinstance(job, ExplainReplay):
        _send(server, index.explain_replay(job, remote))
    else:
        trials = cast(Any, remote) if job.has_trials else None
        _send(server, index.explain_rehearsal(job, Means(trials, remote.again)))
    _receive()

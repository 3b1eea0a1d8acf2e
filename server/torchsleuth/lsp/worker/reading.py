"""The worker that reads the output of runs."""

from __future__ import annotations

from torchsleuth.engine.workers.collecting import Collector
from torchsleuth.engine.workers.loop import answer_jobs
from torchsleuth.logs import Incident, LogReader, read_files, read_text
from torchsleuth.lsp.worker.jobs import Reading, ReadLog, ReadOutput


class Readers:
    def __init__(self) -> None:
        self._readers: dict[str, LogReader] = {}

    def do(self, job: ReadOutput | ReadLog) -> object:
        return _read_whole(job) if isinstance(job, ReadLog) else self._read_on(job)

    def _read_on(self, job: ReadOutput) -> Reading:
        known = self._readers.pop(job.run_id, None)
        reader = known or LogReader()
        reader.feed(job.text)
        if job.is_last:
            reader.finish()
        else:
            self._readers[job.run_id] = reader
        return Reading(
            reader.incidents(), is_first=known is None, limits=tuple(reader.limits_met())
        )


def _read_whole(job: ReadLog) -> tuple[Incident, ...]:
    def is_known(message: str) -> bool:
        from torchsleuth.engine.engine import Engine  # Only a bare message needs the rules.

        return Engine().recognizes(message)

    log = job.log
    return read_text(log, is_known) if isinstance(log, str) else read_files([log], is_known)


def main() -> None:
    answer_jobs(lambda: Readers().do, Collector().tidy)

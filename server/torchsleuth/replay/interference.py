"""Tells a failure that the replay's own sandbox may have caused from one of the program's."""

from __future__ import annotations

import builtins
import re
import sys
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from torchsleuth.logs import Incident
from torchsleuth.probe.protection.answers import MADE_UP_ID, MARK
from torchsleuth.probe.protection.journal import Held
from torchsleuth.probe.protection.programs import ALLOW_VARIABLE
from torchsleuth.replay.launching import Ending
from torchsleuth.replay.records import FailureRecord, RunRecord, site_of

# How long after its last held-back request a network client may take to fail.
_AFTERMATH_SECONDS = 10.0
_MISTAKES = ("NameError", "UnboundLocalError", "SyntaxError", "IndentationError")
_LOST = (ConnectionError, TimeoutError, EOFError)
_COMPUTING = re.compile(r"[\\/](?:torch[\\/](?!hub|distributed)|numpy[\\/])")
_ABOUT_AN_ANSWER = re.compile(
    rf"\b200\b|status|\bresp\b|response|reply|\.json\(|\.recv|urlopen|{MADE_UP_ID}|{MARK}",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"Permission denied|Operation not permitted|readonly database|unable to open database",
    re.IGNORECASE,
)
_ALLOW_NETWORK = "--allow-network, or allowNetwork in an editor,"
_ADVICE = {
    **dict.fromkeys(("request", "connection"), f"; {_ALLOW_NETWORK} lets it through"),
    "program": f"; name it in {ALLOW_VARIABLE} to let it run",
}


def listed(held: Sequence[Held]) -> tuple[tuple[str, int], ...]:
    """Each thing that was held back, and how often."""
    return tuple(Counter(item.what for item in held if item.kind != "answer").items())


def without_own_doing(
    run: RunRecord,
    ending: Ending,
    held: Sequence[Held],
    known: Collection[Incident],
) -> tuple[RunRecord, str | None]:
    """Drops a failure that the sandbox may have caused, and returns a sentence saying so.

    `known` are the failures of the real run, which always count as the program's own.
    """
    is_traced = sys.platform == "linux" and not any(
        process.replay.unprotected for process in run.processes
    )
    failure = run.cause or _exit_of(ending)
    if failure is None or _is_own(failure, known):
        return run, None
    culprit = _culprit(failure, [item for item in held if item.time <= failure.time])
    if culprit:
        why = f"the replay had held back {culprit.what}{_ADVICE.get(culprit.kind, '')}"
    elif not is_traced and _REFUSED.search(failure.incident.message):
        why = "this system refuses the writes that a replay cannot redirect"
    else:
        return run, None
    processes = tuple(
        replace(process, failures=tuple(f for f in process.failures if f.time < failure.time))
        for process in run.processes
    )
    site, incident = failure.site, failure.incident
    place = f" at {site.path}:{site.line}" if site else ""
    said = incident.headline[:200] if run.cause else f"exit code {ending.exit_code}"
    return RunRecord(processes), (
        f"The program stopped{place} ({said}), which may be no fault of its own: {why}."
    )


def _exit_of(ending: Ending) -> FailureRecord | None:
    """Treats a non-zero exit as a failure, as a launcher or shell script has no traceback."""
    if (ending.exit_code or 0) <= 0:
        return None
    last_line = ending.output.strip().rpartition("\n")[2]
    return FailureRecord(Incident("exit", "SystemExit", last_line), time=time.time())


def _is_own(failure: FailureRecord, known: Collection[Incident]) -> bool:
    incident = failure.incident
    innermost = incident.frames[-1].path if incident.frames else ""
    operation = failure.observation and failure.observation.operation
    is_torchs = operation or _COMPUTING.search(innermost)
    is_plain = not incident.exception or incident.exception in _MISTAKES
    return bool(is_torchs) or is_plain or any(_is_alike(incident, other) for other in known)


def _is_alike(one: Incident, other: Incident) -> bool:
    sources = [site.source if (site := site_of(i)) else i.key for i in (one, other)]
    is_same_kind = one.exception.rpartition(".")[2] == other.exception.rpartition(".")[2]
    return is_same_kind and (one.message == other.message or sources[0] == sources[1])


def _culprit(failure: FailureRecord, before: list[Held]) -> Held | None:
    # What a skipped program or a made-up answer has left missing can matter at any time.
    lasting = ("program", "request") if any(i.kind == "answer" for i in before) else ("program",)
    for item in reversed(before):
        is_recent = failure.time - item.time < _AFTERMATH_SECONDS
        if item.kind in lasting or (is_recent and _can_follow(item.kind, failure.incident)):
            return item
    return None


def _can_follow(kind: str, incident: Incident) -> bool:
    """Whether holding back something of this kind could have caused the incident.

    A closed connection can break its client in any way. A made-up response breaks only code that
    reads it.
    """
    if kind in ("datagram", "answer"):
        return False
    site = site_of(incident)
    inner = incident.frames[incident.frames.index(site) :] if site else incident.frames
    error = getattr(builtins, incident.exception, None)
    is_clients = len(inner) > 1 or not isinstance(error, type) or issubclass(error, _LOST)
    return (
        error is SystemExit
        or (kind == "connection" and is_clients)
        or any(map(_ABOUT_AN_ANSWER.search, (incident.message, *(f.source for f in inner))))
    )

"""Failures that are a single line: kernel assertions, kills, timeouts and skipped steps."""

from __future__ import annotations

import re
from functools import lru_cache

from torchsleuth.logs.cleaning import Line
from torchsleuth.logs.events import Event, Kind
from torchsleuth.logs.syntax import KERNEL_ASSERTION, KERNEL_PLACE, KERNEL_THREAD

COLLECTIVE_TIMEOUT = (
    r"Watchdog caught collective operation timeout|Timed out waiting \d+ ?ms for"
    r"|Heartbeat monitor timed out|watchdog got stuck|NCCL operations have failed or timed out"
)
_LONGEST_NOTICE = 1500
_UNIT = r"(?:(?:mini|micro)?-?batch(?:es)?|steps?|iter(?:ation)?s?|updates?)\b"
_SKIPPED = re.compile(
    r"\b(?:skip(?:ping|ped)?|removed|dropp(?:ed|ing)|ignoring|discard(?:ed|ing))"
    rf" (?:(?:a|the|this|that|one|current|bad|failed|broken|training|\d+) ){{0,2}}{_UNIT}"
    rf"|\b{_UNIT}[ #:=]{{1,2}}\d.{{0,200}}\b(?:skipping|continuing|skipped\W*$)"
    rf"|\b{_UNIT} #?\d+\S{{0,8}} (?:was )?(?:failed|skipped|dropped)\b(?![ :=]+\w*\s?\d)"
    rf"|\b(?:error|exception|failed) (?:in|at|on|during|processing) (?:\w+ )?{_UNIT} #?\d",
    re.IGNORECASE,
)
_SKIPPING_WORD = re.compile("skip|remov|dropp|ignor|discard|continu|fail|error|exception")
_SKIPPED_ON_PURPOSE = re.compile(
    r"overflow|loss.?scale|resum|already|checkpoint|incomplete|warm.?up|fast.?forward"
    rf"|\b(?:0|no) {_UNIT}|(?:batches|steps|iterations|updates)\W{{1,3}}0\b"
    r"|too (?:long|short)|is empty|no valid|skipping (?:eval|valid|sav|log|test)",
    re.IGNORECASE,
)
_UNSUPPORTED_GPU = re.compile(
    r"is not compatible with the current PyTorch installation|PyTorch no longer supports this GPU"
)
_FAILURE = re.compile(
    rf"(?:\[Rank \d+\] )?(?:{COLLECTIVE_TIMEOUT})"
    r"|Exception \(either an error or timeout\) detected by watchdog"
    r"|THCudaCheck FAIL|cudaCheckError\(\) failed|cu(?:da|blas) runtime error ?[(:]"
    r"|CUDA error: |CUDA out of memory\. Tried|MPS backend out of memory"
    r"|Unexpected (?:bus error|segmentation fault) encountered in worker"
    r"|Detected \d+ oom[-_]kill|Exceeded (?:job|step) memory limit|Out of memory: Kill|OOMKilled"
    r"|(?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+ DUE TO|srun: error: \S+ tasks? [\d,-]+: "
    r"|TERM_(?:MEM|RUN)LIMIT|PBS: job killed|Signal \d+ \(SIG(?:SEGV|ABRT|BUS|ILL|FPE|KILL)\)"
    r"|(?:exitcode:|return code =) -(?:9|11)\b|exit code 13[479] \(interrupted by signal"
    r"|(?:^|(?<=\d )|(?<=\])|(?<=: ))(?:Segmentation fault|Bus error|Illegal instruction"
    r"|(?:Aborted|Floating point exception) +\(core dumped\)|Killed(?:$|: 9|  +\S))"
    r"|zsh: (?:killed|segmentation fault|bus error|abort) "
    r"|(?<=what\(\): )"
)
_SUPPOSED = re.compile(r"\bif (?:you|it|there)|in case|to (?:avoid|prevent)|retry", re.IGNORECASE)
_STEP = re.compile(
    r"(?<![a-z])(?:step|iter(?:ation)?|it|update)['\"]?[ :=#\[]{1,4}(\d{1,12})\b", re.IGNORECASE
)
_BATCH = re.compile(r"batch(?:_idx)?[ :=#]{1,3}(\d{1,12})\b|\| (\d{1,12})/\d+ \[", re.IGNORECASE)


def read_notice(line: Line) -> Event | None:
    text = line.text.strip()[:_LONGEST_NOTICE]
    if assertion := _kernel_assertion(text):
        return _event(Kind.KERNEL_ASSERTION, assertion, line)
    if (
        _SKIPPING_WORD.search(text.lower())
        and _SKIPPED.search(text)
        and not _SKIPPED_ON_PURPOSE.search(text)
    ):
        return _event(Kind.SKIPPED_STEP, text, line, step_in(text))
    if (failure := _FAILURE.search(text)) and not _SUPPOSED.search(text, 0, failure.start()):
        return _event(Kind.NOTICE, text[failure.start() :].strip(), line)
    if _UNSUPPORTED_GPU.search(text):
        return _event(Kind.UNSUPPORTED_GPU, text, line)
    return None


def is_notice(text: str) -> bool:
    return read_notice(Line(text, 0)) is not None


@lru_cache(maxsize=1)  # It is asked once for each loss in a line.
def step_in(text: str) -> int | None:
    found = _STEP.search(text, 0, _LONGEST_NOTICE) or _BATCH.search(text, 0, _LONGEST_NOTICE)
    return int(found[found.lastindex or 0]) if found else None


def _kernel_assertion(text: str) -> str | None:
    """Returns a kernel's assertion without its block and thread, so that repeats are equal."""
    assertion = KERNEL_ASSERTION.search(text) if "Assertion" in text else None
    if assertion is None:
        return None
    before = text[: assertion.start()]
    thread = KERNEL_THREAD.search(before)
    if before.strip("`*\"' ") and not re.search(r"\.cuh?:|thread:|\d\] $", before):
        return None
    place = KERNEL_PLACE.search(before)
    kernel = before[place.start() if place else 0 : thread.start() if thread else 0]
    return f"{kernel[:400]}Assertion `{assertion['condition'] or assertion['spliced']}` failed."


def _event(kind: Kind, message: str, line: Line, step: int | None = None) -> Event:
    return Event(kind, message, line.number, line.number, line.stream, step=step)

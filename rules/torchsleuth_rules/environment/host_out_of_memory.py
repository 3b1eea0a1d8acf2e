from __future__ import annotations

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding
from torchsleuth.findings.phrases import size_text
from torchsleuth_rules.environment.memory import (
    allocation_evidence,
    refused_tensor,
    related_allocations,
    size_in,
)

_SUSPICIOUS_BYTES = 64 * 2**30
_CHECK_SHAPES = "Check this line's shapes: one tensor so large usually comes from a wrong size."
_CONFIRM = "Confirm it with `dmesg`, or with the scheduler's account of the job."

_PROGRAM = """\
import torch

points = torch.zeros(1).expand(2**28)
distances = (points[:, None] - points[None, :]).abs()
"""


class HostOutOfMemory(Rule):
    """The machine, or the job's share of it, ran out of main memory.

    Either one allocation was refused, or the kernel or the scheduler killed the process, which
    leaves no traceback.
    """

    name = "host-out-of-memory"
    advice = (
        "Load samples on demand, not all at once, and use fewer loader workers.",
        "Ask the scheduler or the container for more memory.",
    )
    signatures = (
        Signature("DefaultCPUAllocator: (?:can.?t allocate|not enough) memory|posix_?memalign"),
        Signature(
            r"oom[-_ ]?kill|tasks? [\d,-]+: Out Of Memory|Exceeded (?:job|step) memory limit"
        ),
        Signature("Out of memory: Kill|TERM_MEMLIMIT|node running low on memory"),
        Signature(
            r"Unable to allocate [\d.]+ \w+ for an array|Cannot allocate memory|std::bad_?alloc"
        ),
        Signature("", exception=r"^(?:\w+\.)*_?(?:Array)?MemoryError$", priority=-1),
        Signature(
            r"(?P<unexplained>^(?:zsh: )?Killed\b|: Killed$|SIGKILL|code\W+-9\b)", priority=-2
        ),
    )
    examples = (
        Example(
            bad=_PROGRAM,
            fixed=_PROGRAM.replace(
                "points[:, None] - points[None, :]", "points[:8, None] - points[None, :8]"
            ),
            raises="allocate",
            static=False,
        ),
    )

    def diagnose(self, failure: Failure) -> Finding | None:
        message = failure.incident.message
        evidence = allocation_evidence(failure.observation)
        related = related_allocations(failure.observation)
        if requested := size_in("allocate {}", message):
            shape, sizes = refused_tensor(failure, requested)
            asked = f"this line asks for {size_text(requested)} of main memory, which was refused"
            return self.finding(
                f"{asked}: its result has the shape {shape}" if shape else asked,
                failure.site,
                certainty="likely" if requested >= _SUSPICIOUS_BYTES else "unknown",
                related=[*sizes, *related],
                evidence=evidence,
                advice=(_CHECK_SHAPES,) if requested >= _SUSPICIOUS_BYTES else (),
            )
        headline = "the process ran out of main memory"
        if "unexplained" in failure.details:
            headline = "the process was killed from outside, most often for using too much memory"
        advice = (_CONFIRM, *self.advice) if "unexplained" in failure.details else ()
        return self.finding(
            headline,
            failure.site,
            certainty="unknown",
            related=related,
            evidence=evidence,
            advice=advice,
        )

from __future__ import annotations

from torchsleuth.engine.rule import Failure, Rule, Signature
from torchsleuth.findings import Finding
from torchsleuth.findings.phrases import counted

_FIRST_CALL = (
    "This was the run's first collective call, so the ranks may not reach each other at all: "
    "run with `NCCL_DEBUG=INFO`, and check `NCCL_SOCKET_IFNAME`."
)


class CollectiveTimeout(Rule):
    """A rank waited for the others until its time ran out.

    All ranks must make the same collective calls in the same order. One that has crashed, has
    run out of batches, or is evaluating or saving alone leaves the rest waiting. The rank that
    reports the timeout is usually not the one at fault.
    """

    name = "collective-timeout"
    question = "hang"
    advice = (
        "Read every rank's log, and look for one that failed or fell silent first.",
        "Give all ranks the same number of batches, and keep collective calls out of `if rank == "
        "0` blocks.",
        "Raise `timeout` in `init_process_group` only if one rank really has that much work to "
        "do alone.",
    )
    signatures = (
        Signature(
            r"(?:Rank (?P<rank>\d+)\] )?Watchdog caught collective operation timeout"
            r"(?:: WorkNCCL\((?:SeqNum=(?P<sequence>\d+), )?OpType=(?P<operation>\w+),"
            r".{0,120}?Timeout\(ms\)=(?P<timeout>\d{1,12}))?"
        ),
        Signature(r"Timed out waiting (?P<timeout>\d{1,12}) ?ms for (?P<operation>\w+) operation"),
        Signature(
            "Heartbeat monitor timed out|watchdog got stuck|operations have failed or timed out"
        ),
        Signature(
            "failed to pass monitoredBarrier|Timed out initializing process group", priority=-1
        ),
        Signature("detected by watchdog|communicator was aborted.{0,100}Watchdog", priority=-1),
    )

    def diagnose(self, failure: Failure) -> Finding | None:
        details = failure.details
        who = f"rank {details['rank']}" if "rank" in details else "a rank"
        waited = f" {_duration(int(details['timeout']))}" if "timeout" in details else ""
        call = f"`{details['operation']}`" if "operation" in details else "a collective call"
        advice: tuple[str, ...] = self.advice
        if details.get("sequence") == "1":
            advice = (_FIRST_CALL, *advice)
        message = f"{who} waited{waited} in {call} for ranks that never joined it"
        return self.finding(message, failure.site, certainty="unknown", advice=advice)


def _duration(milliseconds: int) -> str:
    seconds = round(milliseconds / 1000)
    return counted(seconds // 60, "minute") if seconds >= 120 else counted(seconds, "second")

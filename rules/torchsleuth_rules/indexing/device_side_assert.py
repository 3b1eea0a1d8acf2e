from __future__ import annotations

from torchsleuth.engine.rule import Failure, Rule, Signature
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Operation
from torchsleuth_rules.indexing import lookups
from torchsleuth_rules.support.blame import apart_from, failing_operations
from torchsleuth_rules.support.names import short_name
from torchsleuth_rules.support.wording import callee

CHECKED = (
    "binary_cross_entropy",
    "cross_entropy",
    "nll_loss",
    "embedding",
    "index_select",
    "gather",
    "scatter",
    "scatter_add",
    "one_hot",
    "getitem",
    "setitem",
    "multinomial",
)
_NEEDS = {
    "binary_cross_entropy": "values from 0 to 1",
    "cross_entropy": "labels below the number of classes",
    "nll_loss": "labels below the number of classes",
    "one_hot": "labels below the number of classes",
    "embedding": "ids inside its table",
    "forward": "ids inside its tables, and labels below the number of classes",
    "multinomial": "probabilities that are finite and not negative",
}


class DeviceSideAssert(Rule):
    """A CUDA kernel rejected its input, and the log does not say which.

    Kernels run after the Python line that started them has returned, so the traceback shows
    where the error was noticed, not where it happened. The cause is nearly always a label, an
    index or a probability out of range. Every later CUDA call in the process fails too.
    """

    name = "device-side-assert"
    advice = (
        "Replay on the CPU, where the guilty operation raises at once and with its values.",
        "Look above the traceback for lines with `Assertion ... failed`: they name the kernel.",
        "Or run again with `CUDA_LAUNCH_BLOCKING=1`. In a notebook, restart the kernel first.",
    )
    signatures = (
        Signature(
            "device.?side assert(?:ion)? (?:was )?triggered|cudaErrorAssert", operations=CHECKED
        ),
        Signature(r"\S", kernel=True, priority=-5, operations=CHECKED),
    )

    def diagnose(self, failure: Failure) -> Finding:
        candidates = _candidates(failure)
        if not candidates:
            return self.finding(
                "a CUDA kernel rejected its input; this line is only where that surfaced",
                failure.site,
                certainty="unknown",
            )
        first, *others = candidates
        return self.finding(
            f"a CUDA kernel rejected its input; the nearest candidate is {callee(first.span)}, "
            f"which needs {_need(first)}",
            first.location,
            certainty="unknown",
            label="may have failed here; replay to be sure",
            related=apart_from(
                first.location,
                (
                    Related(other.location, f"another candidate: it needs {_need(other)}")
                    for other in others
                ),
            ),
        )


def _candidates(failure: Failure) -> list[Operation]:
    """One candidate for each place. Those that the source shows to be in range come last."""
    found = {o.location: o for o in failing_operations(failure) if o.location in failure.candidates}
    in_order = [found[place] for place in failure.candidates if place in found]
    return sorted(in_order, key=lookups.is_in_range)


def _need(operation: Operation) -> str:
    return _NEEDS.get(short_name(operation), "indices inside the tensor")

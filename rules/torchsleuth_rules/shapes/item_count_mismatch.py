from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Conflict, Facts
from torchsleuth.source.values import Sequence, describe
from torchsleuth_rules.libraries.contracts.reporting import ContractRule
from torchsleuth_rules.support.blame import amended, report
from torchsleuth_rules.support.clashes.doubts import is_reportable
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.observed import operand_evidence
from torchsleuth_rules.support.wording import code

_IMAGES = "images = torch.randn(4, 3, 8, 8)"


class ItemCountMismatch(ContractRule):
    """A shape, tuple or list has another number of items than the code takes from it.

    Most often a tensor has a dimension more or less than `batch, length, width = x.shape` or
    `x.shape[3]` assumes, or `chunk` makes another number of parts than there are names. A Gymnasium
    environment's `step` gives five values, where code for the old Gym takes four.
    """

    name = "item-count-mismatch"
    concerns = "size"
    advice = ("Find the step that added or dropped a dimension or an item.",)
    signatures = (
        Signature("(?:too many|not enough) values to unpack", priority=-3),
        Signature(r"(?:tuple|list) index out of range|^index -?\d+ is out of range$", priority=-3),
    )
    examples = (
        Example(
            bad=program(_IMAGES, "batch, width, length = images.shape"),
            fixed=program(_IMAGES, "batch, width, length = images.flatten(2).shape"),
            raises="too many values",
            near_misses=(program(_IMAGES, "batch, width, *rest = images.shape"),),
        ),
        Example(
            bad=program(_IMAGES, "width = images.mean(1).shape[3]"),
            fixed=program(_IMAGES, "width = images.mean(1, keepdim=True).shape[3]"),
            raises="index out of range",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        broken = [*super().check(facts)]
        yield from broken
        for conflict in facts.conflicts("unpack-mismatch", "sequence-index"):
            if any(conflict.operation.location.touches(f.location) for f in broken if f.location):
                continue
            source = next(iter(conflict.operation.operands.values()))
            if is_reportable(conflict) and not _may_have_grown(conflict):
                message = f"{conflict.message}: {code(source.span)} is {describe(source.value)}"
                yield report(self, conflict, message)

    def diagnose(self, failure: Failure) -> Finding | None:
        """Reports only a fault that the source shows, as any code can raise these errors."""
        if broken := self.broken_contract(failure):
            return broken
        seen = operand_evidence(failure.observation)
        return amended(failure.suspects[0], evidence=seen) if failure.suspects else None


def _may_have_grown(conflict: Conflict) -> bool:
    """Whether it is a list that code which was not followed could have filled."""
    operation = conflict.operation
    value = next(iter(operation.operands.values())).value
    if not isinstance(value, Sequence):
        return False
    return not value.items or (value.kind == "list" and not operation.trace.complete)

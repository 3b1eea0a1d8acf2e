from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Conflict, Facts
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.dataflow import parameters
from torchsleuth_rules.support.places import scope_of
from torchsleuth_rules.support.wording import code

_VALUES = "values = torch.randn(8)"


class EmptyTensorReduction(ClashRule):
    """A reduction or a join is given nothing to work on.

    `max`, `min` and `argmax` have no answer for an empty tensor, nor `cat` and `stack` for an
    empty list. A mask that selects nothing, an image with no objects or a loop that never ran
    comes before it.
    """

    name = "empty-tensor-reduction"
    concerns = "size"
    advice = (
        "Find out why the selection is empty. If that is legitimate, handle the empty case "
        "before this line.",
    )
    signatures = (
        Signature(
            r"tensor must have one dimension|cannot perform reduction function \w+ on (?:a "
            r")?tensor with no elements|operation does not have an identity"
        ),
        Signature(
            r"Expected reduction dim (?:to be specified for input\.numel|-?\d+ to have "
            r"non-zero size)"
        ),
        Signature(
            "expect(?:ed|s) a non-empty (?:list of Tensors|TensorList)|There were no "
            "tensor arguments to this function",
            operations=("cat", "stack"),
        ),
        Signature(
            "zero-size array to reduction operation|need at least one array to "
            "(?:concatenate|stack)"
        ),
        Signature(
            "(?P<verbatim>received an empty list of sequences"
            "|attempt to get arg(?:max|min) of an empty sequence"
            r"|quantile\(\) input tensor must be non-empty)"
        ),
    )
    operations = ("max", "min", "cat", "stack")
    examples = (
        Example(
            bad=program(_VALUES, "peak = values[8:].max()"),
            fixed=program(_VALUES, "peak = values[7:].max()"),
            raises="Expected reduction dim",
            near_misses=(program(_VALUES, "total = values[8:].sum()"),),
        ),
        Example(
            bad=program(
                "parts = []", "for i in range(3):", "    part = torch.ones(2)", "torch.stack(parts)"
            ),
            fixed=program(
                "parts = []",
                "for i in range(3):",
                "    parts.append(torch.ones(2))",
                "torch.stack(parts)",
            ),
            raises="non-empty TensorList",
        ),
        Example(
            bad=program(_VALUES, "large = values[values > 99]", "peak = large.max()"),
            fixed=program(_VALUES, "large = values[values > 99]", "peak = large.sum()"),
            raises="Expected reduction dim",
            static=False,
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        sure = {c.operation.location for c in facts.conflicts(self.name) if _is_beyond_doubt(c)}
        return (finding for finding in super().check(facts) if finding.raised_at in sure)

    def describe(self, clash: Clash) -> str | None:
        if "cat" in clash.name or "stack" in clash.name:
            parts = argument(clash.span, "tensors", 0)
            return f"{code(parts or 'the list')} is empty, so {clash.subject} has nothing to join"
        return (
            f"{clash.input.text} is empty, and {clash.subject} has no answer"
            if clash.sides
            else None
        )


def _is_beyond_doubt(conflict: Conflict) -> bool:
    """Whether the input is surely empty.

    Unseen code may fill a list, so a list counts only if nothing else mentions its name.
    """
    operation = conflict.operation
    if conflict.variant != "list" or not operation.context.sure:
        return operation.context.sure
    parts = operation.operands["tensors"].span
    scope = scope_of(parts)
    if parts.text in parameters(scope):
        return False
    mentions = (node for node in ast.walk(scope) if getattr(node, "id", None) == parts.text)
    return isinstance(parts.node, ast.Name) and len(list(mentions)) == 2

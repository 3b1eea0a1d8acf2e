import math
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import ONE, Number, Span, less
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.blame import amended, failing_operations
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.observed import operand_evidence
from torchsleuth_rules.support.steps import BACKWARD, first_at_each_place
from torchsleuth_rules.support.wording import code

STEP = (
    REGRESSION
    + """criterion = nn.MSELoss(reduction="none")
loss = criterion(model(x), y)
{backward}
"""
)


class NonScalarBackward(Rule):
    """`backward()` is called on a tensor with more than one element.

    A gradient is taken of one number. A loss with `reduction="none"`, or one gathered from
    several devices by `DataParallel`, holds several.
    """

    name = "non-scalar-backward"
    concerns = "size"
    advice = ("Reduce the loss with `mean()` or `sum()` before calling `backward()`.",)
    signatures = (
        Signature(
            "grad can be implicitly created only for scalar outputs",
            operations=("backward", "grad"),
        ),
    )
    examples = (
        Example(
            bad=STEP.format(backward="loss.backward()"),
            fixed=STEP.format(backward="loss.mean().backward()"),
            raises="only for scalar outputs",
            near_misses=(
                STEP.format(backward="loss.backward(torch.ones_like(loss))"),
                STEP.format(backward="loss[0].backward()"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for backward in first_at_each_place(facts.operations(BACKWARD)):
            loss = backward.tensor("input")
            if loss is None or loss.grad.requires is False or "gradient" in backward.operands:
                continue
            sizes = [size for size in loss.shape.dims if less(ONE, size) or _is_batch(size)]
            if not sizes:
                continue
            span = backward.operands["input"].span
            assumed = any(origin.is_assumed for size in sizes for origin in size.origins)
            sure = backward.context.sure and any(less(ONE, size) for size in sizes)
            yield self.finding(
                f"{code(span)} has shape {loss.shape}, but `backward()` needs a single number",
                backward.location,
                severity="error" if sure and not assumed else "warning",
                raised_at=backward.location,
                fixes=_reductions(span),
            )

    def diagnose(self, failure: Failure) -> Finding:
        evidence = operand_evidence(failure.observation)
        if failure.suspects:
            return amended(failure.suspects[0], evidence=evidence)
        backward = next(iter(failing_operations(failure, BACKWARD, "?.backward")), None)
        loss = backward and next(iter(backward.operands.values()), None)
        return self.finding(
            f"{code(loss.span) if loss else 'the loss'} holds several values, but `backward()` "
            "needs a single number",
            failure.site,
            evidence=evidence,
            fixes=_reductions(loss.span) if loss else (),
        )


def _is_batch(size: Number) -> bool:
    """Whether the size is a loader's batch size, which may be 1 but is not always."""
    from_loader = any(symbol.name == "batch" or symbol.varies for symbol in size.symbols.values())
    return from_loader and 1 < size.high < math.inf


def _reductions(loss: Span) -> list[Fix | None]:
    return [
        edits.make_fix(
            "Average the values",
            edits.append_call(loss, "mean()"),
            assumption="every value counts, and the gradient should not grow with the batch",
        ),
        edits.make_fix(
            "Add the values up",
            edits.append_call(loss, "sum()"),
            assumption="the learning rate was chosen for a summed loss",
        ),
    ]

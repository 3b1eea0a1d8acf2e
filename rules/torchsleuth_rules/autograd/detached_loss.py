from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Sequence, Span, Tensor
from torchsleuth_rules.autograd.switches import confinement, last_freeze, left_off
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import amended, failing_operations
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.lineage import operation_of
from torchsleuth_rules.support.observed import seen
from torchsleuth_rules.support.places import span_at
from torchsleuth_rules.support.steps import BACKWARD
from torchsleuth_rules.support.wording import code

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation
    from torchsleuth.replay.observations import Origin as Observed

STEP = (
    REGRESSION
    + """predicted = {predicted}
loss = (predicted - y).abs().mean()
loss.backward()
"""
)


class DetachedLoss(Rule):
    """The loss is not connected to any parameter.

    `detach()`, `item()`, `argmax`, a trip through NumPy, `torch.tensor(...)` and `no_grad` all
    cut the graph, as does freezing every parameter. Setting `requires_grad` on the loss
    silences the error, and the model then learns nothing.
    """

    name = "detached-loss"
    advice = (
        "Follow the loss back to the model's output, and remove the step that cuts the graph.",
    )
    signatures = (
        Signature(
            r"element \d+ of (?:tensors|variables) does not require grad",
            operations=("backward", "grad"),
        ),
        Signature(
            r"differentiated Tensors? (?:at index \d+ )?(?:appears to not have been "
            r"used|does not require grad)",
            operations=("grad",),
        ),
        Signature("none of output has requires_?grad=True", operations=("backward",)),
    )
    examples = (
        Example(
            bad=STEP.format(predicted="(torch.sigmoid(model(x)) > 0.5).float()"),
            fixed=STEP.format(predicted="torch.sigmoid(model(x))"),
            raises="does not require grad",
            near_misses=(STEP.format(predicted="model(x) * (model(x) > 0).float()"),),
        ),
        Example(
            bad=STEP.format(predicted="model(x).detach()"),
            fixed=STEP.format(predicted="model(x)"),
            raises="does not require grad",
            near_misses=(STEP.format(predicted="model(x) - model(x).detach().mean()"),),
        ),
        Example(
            bad=STEP.format(predicted="torch.tensor([model(row)[0] for row in x]).unsqueeze(1)"),
            fixed=STEP.format(predicted="torch.stack([model(row)[0] for row in x]).unsqueeze(1)"),
            raises="does not require grad",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for backward in facts.operations(BACKWARD):
            loss = backward.tensor("input")
            if freeze := last_freeze(backward):
                yield self._switched_off(freeze, backward, "freezes every parameter in the loss")
            if loss is None or loss.grad.requires is not False or loss.grad.cut is None:
                continue
            cut = _cutting_operation(backward, loss.grad.cut.span)
            if cut is None or (
                not cut.context.implies(backward.context)
                and not backward.context.implies(cut.context)
            ):
                continue
            if cut.context.grad_enabled is False and (switch := left_off(cut)):
                what = "is never undone, so later steps run without gradients"
                yield self._switched_off(switch, backward, what, confinement(switch))
                continue
            sure = backward.context.sure and not cut.context.assumptions
            yield self.finding(
                _message(code(cut.span), _name_of_loss(backward), cut.context.grad_enabled),
                cut.location,
                severity="error" if sure else "warning",
                raised_at=backward.location,
                label="no gradient flows through this",
                related=[Related(backward.location, "so there is nothing to differentiate here")],
                fixes=[_reconnection(cut.span, _joins_tensors(cut))]
                if cut.context.grad_enabled
                else [],
            )

    def _switched_off(
        self, switch: Operation, backward: Operation, what: str, fix: Fix | None = None
    ) -> Finding:
        return self.finding(
            f"{code(switch.span)} {what}",
            switch.location,
            raised_at=backward.location,
            related=[Related(backward.location, "so there is nothing to differentiate here")],
            fixes=[fix],
        )

    def diagnose(self, failure: Failure) -> Finding:
        cut = _observed_cut(failure.observation) if failure.observation else None
        if cut is None or cut.location is None:
            return next(iter(failure.suspects), None) or self._without_a_cut(failure)
        evidence = [seen(f"`{cut.operation}` took a tensor with a graph, and gave one without")]
        agreeing = [f for f in failure.suspects if f.location and f.location.touches(cut.location)]
        agreeing = agreeing or ([] if cut.grad_enabled else list(failure.suspects))
        if agreeing:
            return amended(agreeing[0], evidence=evidence)
        span = span_at(failure.facts, cut.location)
        return self.finding(
            _message(code(cut.expression or cut.operation), "the loss", cut.grad_enabled),
            cut.location,
            label="no gradient flows through this",
            evidence=evidence,
            fixes=[_reconnection(span)] if span and cut.grad_enabled else [],
        )

    def _without_a_cut(self, failure: Failure) -> Finding:
        constants = (c for call in failing_operations(failure, BACKWARD) for c in _constants(call))
        constant = next(constants, None)
        if constant is None:
            unread = "the loss is not connected to any parameter that requires a gradient"
            return self.finding(unread, failure.site, certainty="unknown")
        return self.finding(
            f"when the loss is only {code(constant.span)}, it is not connected to any parameter",
            constant.location,
            label="a constant has no gradient",
            advice=["Give such a batch `output.sum() * 0` as its loss, or leave the batch out."],
        )


def _constants(backward: Operation) -> Iterator[Operation]:
    """The zeros that stand in for the loss when there is nothing to score."""
    loss = backward.tensor("input")
    for origin in loss.origins if loss else ():
        made = operation_of(origin, backward) if origin.role == "operation" else None
        value = made.result if made else None
        if made and isinstance(value, Tensor) and _is_zero(value):
            yield made


def _is_zero(tensor: Tensor) -> bool:
    is_single = not tensor.shape.open and all(size.constant == 1 for size in tensor.shape.dims)
    is_zero = tensor.values.low == tensor.values.high == 0
    return is_single and is_zero and tensor.grad.requires is False


def _message(cut: str, loss: str, grad_enabled: bool | None) -> str:
    how = "cuts the graph" if grad_enabled is not False else "runs with gradients switched off"
    return f"{cut} {how}, so {loss} is not connected to any parameter"


def _name_of_loss(backward: Operation) -> str:
    """Under a framework the user wrote no `backward()`, and the span is the call that trains."""
    span = backward.operands["input"].span
    return "the loss" if span == backward.span else code(span)


def _cutting_operation(backward: Operation, span: Span) -> Operation | None:
    earlier = reversed(backward.trace.operations[: backward.order])
    return next((operation for operation in earlier if operation.span == span), None)


def _joins_tensors(cut: Operation) -> bool:
    data = cut.value("input") if cut.name == "torch.tensor" else None
    return isinstance(data, Sequence) and all(isinstance(item, Tensor) for item in data.elements)


def _observed_cut(observation: Observation) -> Observed | None:
    """The nearest step before the loss that had a graph going in and none coming out."""
    loss = next(iter(observation.tensors), None)
    origins = loss.origin.ancestry() if loss and loss.origin else ()
    return next(
        (o for o in origins if not o.requires_grad and any(i.requires_grad for i in o.inputs)), None
    )


def _reconnection(cut: Span, given_a_list: bool = False) -> Fix | None:
    node = cut.node
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Gt | ast.GtE):
        # Only a probability can stand in for its own threshold.
        if (
            "sigmoid" not in ast.unparse(node.left).lower()
            and ast.unparse(node.comparators[0]) != "0.5"
        ):
            return None
        return edits.make_fix(
            "Use the probabilities without a threshold",
            edits.unwrap(cut, node.left),
            assumption="the loss accepts soft predictions, and only the metric needs hard ones",
        )
    if given_a_list and isinstance(node, ast.Call) and not node.keywords:
        return edits.make_fix(
            "Join the values with `torch.stack`",
            arguments.call_instead(cut, "torch.stack"),
            assumption="the list holds tensors of one shape",
        )
    method = node.func if isinstance(node, ast.Call) and not node.args else node
    if isinstance(method, ast.Attribute) and method.attr in ("detach", "data"):
        return edits.make_fix(
            f"Remove `.{method.attr}`",
            edits.unwrap(cut, method.value),
            assumption="the parameters before this point are meant to be trained",
        )
    return None

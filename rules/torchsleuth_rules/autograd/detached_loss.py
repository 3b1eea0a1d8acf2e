from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, Tensor
from torchsleuth_rules.autograd.cuts import (
    constant_losses,
    cutting_operation,
    joins_tensors,
    left_behind,
    observed_cut,
)
from torchsleuth_rules.autograd.switches import confinement, last_freeze, left_off
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import amended, failing_operations
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.observed import seen
from torchsleuth_rules.support.places import child, span_at
from torchsleuth_rules.support.steps import BACKWARD
from torchsleuth_rules.support.wording import code

STEP = (
    REGRESSION
    + """predicted = {predicted}
loss = (predicted - y).abs().mean()
loss.backward()
"""
)
REWRAPPED = REGRESSION + "error = (model(x) - y).abs().mean()\n({loss}).backward()\n"


class DetachedLoss(Rule):
    """The loss is not connected to any parameter.

    `detach()`, `item()`, `argmax`, a trip through NumPy, `torch.tensor(...)` and `no_grad` all
    cut the graph, as does freezing every parameter. Setting `requires_grad` on the loss
    silences the error, and the model then learns nothing.
    """

    name = "detached-loss"
    concerns = "gradient"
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
        Example(
            bad=REWRAPPED.format(loss="torch.tensor(error.item(), requires_grad=True)"),
            fixed=REWRAPPED.format(loss="error"),
            symptom="model.weight.grad is None",
            near_misses=(REWRAPPED.format(loss="error / torch.tensor(error.item())"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for backward in facts.operations(BACKWARD):
            loss = backward.tensor("input")
            if freeze := last_freeze(backward):
                yield self._switched_off(freeze, backward, "freezes every parameter in the loss")
            if loss is None or _fails_earlier(backward, loss):
                continue
            if loss.grad.leaf and loss.grad.cut is None:
                yield from self._made_anew(backward, loss)
            if loss.grad.requires is not False or loss.grad.cut is None:
                continue
            cut = cutting_operation(backward, loss.grad.cut.span)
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
                fixes=[_reconnection(cut.span, joins_tensors(cut))]
                if cut.context.grad_enabled
                else [],
            )

    def _made_anew(self, backward: Operation, loss: Tensor) -> Iterator[Finding]:
        cut = left_behind(backward, loss)
        if cut is None or not backward.context.implies(cut.context):
            return
        # Under a test, a loss that trains nothing is a stand-in for one that cannot be used.
        if loss.grad.requires and backward.context.within("branch", "except"):
            return
        message = _message(code(cut.span), _name_of_loss(backward), True)
        if loss.grad.requires:
            message += "; `requires_grad` only silences the error, and nothing is trained"
        yield self.finding(
            message,
            cut.location,
            raised_at=None if loss.grad.requires else backward.location,
            label="no gradient flows through this",
            related=[Related(backward.location, "so there is nothing to differentiate here")],
            advice=self.advice,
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
        cut = observed_cut(failure.observation) if failure.observation else None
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
        constants = (
            c for call in failing_operations(failure, BACKWARD) for c in constant_losses(call)
        )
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


def _fails_earlier(backward: Operation, loss: Tensor) -> bool:
    """Whether the loss itself already rejects what was cut, such as the integers of `argmax`."""
    failing = (c.operation for c in backward.trace.conflicts if c.kind == "dtype-mismatch")
    return any(operation.result is loss for operation in failing)


def _message(cut: str, loss: str, grad_enabled: bool | None) -> str:
    how = "cuts the graph" if grad_enabled is not False else "runs with gradients switched off"
    return f"{cut} {how}, so {loss} is not connected to any parameter"


def _name_of_loss(backward: Operation) -> str:
    """Under a framework the user wrote no `backward()`, and the span is the call that trains."""
    span = backward.operands["input"].span
    return "the loss" if span == backward.span else code(span)


def _reconnection(cut: Span, given_a_list: bool = False) -> Fix | None:
    node = cut.node
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Gt | ast.GtE):
        # Only a probability can stand in for its own threshold.
        calls = (n for n in ast.walk(follow(child(cut, node.left))[-1].node) if hasattr(n, "func"))
        if "sigmoid" not in map(last_name, calls) and ast.unparse(node.comparators[0]) != "0.5":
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

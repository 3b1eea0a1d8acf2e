from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Tensor
from torchsleuth_rules.autograd.differentiated_inputs import off_the_graph
from torchsleuth_rules.autograd.switches import confinement, last_freeze, left_behind, left_off
from torchsleuth_rules.huggingface import adapters
from torchsleuth_rules.huggingface.clues import foreseen
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import amended
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.lineage import earlier_operations
from torchsleuth_rules.support.observed import operand_evidence
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.steps import BACKWARD
from torchsleuth_rules.support.wording import code

_NOTHING = "so there is nothing to differentiate here"
_CUT = "no gradient flows through this"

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
            r"(?P<differentiated>differentiated Tensors?) (?:at index \d+ )?"
            r"(?:appears to not have been used|does not require grad)",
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
        for train, clues in adapters.frozen_in_training(facts):
            yield from foreseen(self, adapters.FROZEN, clues, train)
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
            place = loss.grad.cut.span
            cut = next((o for o in earlier_operations(backward) if o.span == place), None)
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
                label=_CUT,
                related=[Related(backward.location, _NOTHING)],
            )

    def _made_anew(self, backward: Operation, loss: Tensor) -> Iterator[Finding]:
        cut = left_behind(backward, loss)
        if cut is None or not backward.context.implies(cut.context):
            return
        # In a branch or handler, such a loss is a deliberate stand-in for an unusable one.
        if loss.grad.requires and backward.context.within("branch", "except"):
            return
        message = _message(code(cut.span), _name_of_loss(backward), True)
        if loss.grad.requires:
            message += "; `requires_grad` only silences the error, and nothing is trained"
        yield self.finding(
            message,
            cut.location,
            raised_at=None if loss.grad.requires else backward.location,
            label=_CUT,
            related=[Related(backward.location, _NOTHING)],
            advice=self.advice,
        )

    def _switched_off(
        self, switch: Operation, backward: Operation, what: str, fix: Fix | None = None
    ) -> Finding:
        return self.finding(
            f"{code(switch.span)} {what}",
            switch.location,
            raised_at=backward.location,
            related=[Related(backward.location, _NOTHING)],
            fixes=[fix],
        )

    def diagnose(self, failure: Failure) -> Finding:
        unread = "the loss is not connected to any parameter that requires a gradient"
        finding = self.finding(unread, failure.site, certainty="unknown")
        evidence = operand_evidence(failure.observation)
        return amended(next(iter(failure.suspects), finding), evidence=evidence)

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from off_the_graph(site)
        node = site.reach.node
        is_cut = node.form.requires_grad is False and any(i.form.requires_grad for i in node.inputs)
        if site.reach.is_node and site.reach.role != "raises" and is_cut:
            is_list = node.operation == "tensor" and node.form.shape != node.inputs[0].form.shape
            yield Suspicion(_CUT, _reconnection(site, is_list))
        elif site.reach.link in ("", "same") and _is_a_zero(site):
            yield Suspicion("a constant has no gradient; `output.sum() * 0` has one")


def _is_a_zero(site: Site) -> bool:
    """Whether this is a constant zero tensor, often the loss when there is nothing to score."""
    match site.node:
        case ast.Call(function, [ast.Constant(0)]):
            return last_name(function) in ("tensor", "new_tensor")
        case ast.Call(function, [ast.Constant(1) | ast.Tuple([]) | ast.List([])]):
            return last_name(function) in ("zeros", "new_zeros")
    return False


def _fails_earlier(backward: Operation, loss: Tensor) -> bool:
    """Whether computing the loss already fails on the dtype, as with `argmax`'s integers."""
    failing = (c.operation for c in backward.trace.conflicts if c.kind == "dtype-mismatch")
    return any(operation.result is loss for operation in failing)


def _message(cut: str, loss: str, grad_enabled: bool | None) -> str:
    how = "cuts the graph" if grad_enabled is not False else "runs with gradients switched off"
    return f"{cut} {how}, so {loss} is not connected to any parameter"


def _name_of_loss(backward: Operation) -> str:
    """Names the loss in a message.

    Under a framework the user wrote no `backward()`, so the span is the training call, not a name.
    """
    span = backward.operands["input"].span
    return "the loss" if span == backward.span else code(span)


def _reconnection(site: Site, given_a_list: bool) -> Fix | None:
    cut, node = site.span, site.node
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Gt | ast.GtE):
        # The threshold can only be dropped if the value compared is a probability.
        is_squashed = calls_in(site.definition_of(child(cut, node.left)), "sigmoid")
        if not is_squashed and ast.unparse(node.comparators[0]) != "0.5":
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

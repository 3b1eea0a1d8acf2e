from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Rule
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts, Operation
from torchsleuth_rules.support import statements
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.examples import REGRESSION
from torchsleuth_rules.support.modes import model_call
from torchsleuth_rules.support.names import functional
from torchsleuth_rules.support.steps import BACKWARD, Loop, loops_around, whole_operations
from torchsleuth_rules.support.wording import callee

SCORING = (
    REGRESSION
    + """model.eval()
{before}for row in x:
    {indent}predicted = model(row){after}
"""
)
_WEIGHTED = functional("linear", "conv1d", "conv2d", "conv3d")
_NEEDS_GRADIENTS = (
    BACKWARD,
    "?.backward",
    "torch.autograd.grad",
    "torch.autograd.backward",
)


class EvalWithGradients(Rule):
    """An evaluation loop builds graphs that nothing uses.

    `eval()` does not switch gradients off; `no_grad` does. Without it each batch keeps its
    activations, which costs time and often more memory than training did. The results are right,
    so this is a hint.
    """

    name = "eval-with-gradients"
    examples = (
        Example(
            bad=SCORING.format(before="", indent="", after=""),
            fixed=SCORING.format(before="with torch.no_grad():\n    ", indent="    ", after=""),
            symptom="predicted.grad_fn is not None",
            near_misses=(SCORING.format(before="", indent="", after="\n    predicted.backward()"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for layer in whole_operations(facts, *_WEIGHTED):
            weight = layer.tensor("weight")
            evaluating = layer.training is False and layer.context.grad_enabled
            if not (evaluating and layer.trace.is_script and weight and weight.grad.requires):
                continue
            call = model_call(layer)
            around = (
                loop
                for loop in loops_around(layer)
                if loop.scope.span.location.touches(call.location)
            )
            loop = next(around, None)
            if loop is not None and not _is_differentiated(layer, loop):
                heading = "with {torch.no_grad}():"
                yield self.finding(
                    f"{callee(call)} is in evaluation mode but still records gradients",
                    call.location,
                    severity="hint",
                    fixes=[
                        make_fix(
                            "Run the loop under `torch.no_grad()`",
                            statements.indent_under(loop.scope.span, loop.scope.span, heading),
                            assumption="nothing later differentiates these results",
                        )
                    ],
                )


def _is_differentiated(layer: Operation, loop: Loop) -> bool:
    """Whether gradients are taken in the loop, or after it before training mode is back."""
    if loop.named(*_NEEDS_GRADIENTS):
        return True
    later = layer.trace.operations[layer.order :]
    turn = next((o for o in later if o.name in (*_NEEDS_GRADIENTS, "Module.train")), None)
    return turn is not None and turn.name != "Module.train"

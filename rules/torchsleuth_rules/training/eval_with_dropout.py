import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.rehearsal.gauges.modes import Scores, Use
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support import arguments, edits, stacks, statements
from torchsleuth_rules.support.calls import called, calls_in, library_name, plain_name
from torchsleuth_rules.support.examples import WITH_DROPOUT
from torchsleuth_rules.support.modes import dropouts, model_call
from torchsleuth_rules.support.places import (
    ancestors,
    child,
    function_of,
    statement_at,
    statement_of,
)
from torchsleuth_rules.support.steps import BACKWARD, first_at_each_place, loops_around
from torchsleuth_rules.support.wording import callee, named

SCORING = (
    WITH_DROPOUT
    + """for step in range(10):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
{before}with torch.no_grad():
    score = nn.functional.mse_loss(model(x), y)
    again = nn.functional.mse_loss(model(x), y)
"""
)
TARGETS_WHILE_TRAINING = (
    WITH_DROPOUT
    + """for step in range(10):
    with torch.no_grad():
        target = model(x)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), target).backward()
    optimizer.step()
"""
)
_FUNCTIONS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "scaled_dot_product_attention")
# An input that is run this many times between two steps suggests Monte Carlo dropout.
_SAMPLES = 3


class EvalWithDropout(Rule):
    """A model is evaluated with its dropout still on.

    `no_grad` does not change the mode of layers; `eval()` does. Scores then vary from call to
    call, and are worse than the model's real ones. Sampling with dropout is sometimes meant, so
    from the source alone this is a hint.

    A rehearsal follows the output, and warns if it is compared with targets, or collected over a
    loader, and never trained on. That includes batch statistics, and an `F.dropout` that is not
    told the mode. It is silent on teachers, on acting and sampling, on passes that only renew
    batch statistics, and on an input that is run three times or more, as in Monte Carlo dropout.
    """

    name = "eval-with-dropout"
    advice = ("Call `model.eval()` before evaluating, and `model.train()` before training again.",)
    examples = (
        Example(
            bad=SCORING.format(before=""),
            fixed=SCORING.format(before="model.eval()\n"),
            symptom="score != again",
            near_misses=(TARGETS_WHILE_TRAINING,),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        evaluating = (d for d in dropouts(facts) if d.training and d.context.grad_enabled is False)
        for dropout in first_at_each_place(evaluating):
            if dropout.layer and dropout.trace.is_script and not _feeds_training(dropout):
                call = model_call(dropout)
                yield self.finding(
                    f"{callee(call)} runs without gradients but in training mode, so its dropout "
                    "is still on",
                    call.location,
                    severity="hint",
                    related=[Related(dropout.layer.span.location, "this layer drops values")],
                    advice=self.advice,
                )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        scores = measured.readings.first(Scores)
        reported = set()
        for use in (use for use in scores.uses if _is_evaluation(use, scores)) if scores else ():
            found = self._in_training_mode if use.is_in_training_mode else self._deaf_to_mode
            finding = found(measured, use)
            if finding and finding.location not in reported:
                reported.add(finding.location)
                yield finding

    def _in_training_mode(self, measured: Measured, use: Use) -> Finding:
        statement = statement_at(measured.facts(), use.call[-1])
        call = next(iter(calls_in(statement, use.model.rpartition(".")[2])), None)
        effect = "its dropout is still on" if use.drops else "it uses each batch's own statistics"
        return self.finding(
            f"{callee(call) if call else named(use.model, 'the model')} is evaluated in "
            f"training mode, so {effect}",
            call.location if call else stacks.place_of(measured, use.call),
            label="runs in training mode",
            related=stacks.noted(measured, use.score, "this makes a score of it"),
            evidence=[_evidence(use)],
            fixes=[_switch_around(call)],
            advice=self.advice,
        )

    def _deaf_to_mode(self, measured: Measured, use: Use) -> Finding | None:
        """Reports a functional dropout that ignores `eval()`.

        A layer that is switched back to training, or an explicit `training` argument, is
        deliberate.
        """
        call = stacks.call_at(measured, use.operation, *_FUNCTIONS)
        if call is None or use.is_layer_training:
            return None
        is_attention = "scaled_dot_product_attention" in callee(call)
        if not library_name(call).startswith("torch.nn.functional."):
            return None
        if not is_attention and arguments.argument(call, "training", 2):
            return None
        share = arguments.argument(call, "dropout_p", 4)
        change = (
            edits.wrap(share, "{} if self.training else 0.0")
            if is_attention
            else arguments.set_argument(call, "training", "self.training")
        )
        function = function_of(call)
        is_method = function and "self" in (n.arg for n in _parameters(function))
        return self.finding(
            f"{callee(call)} is not told the model's mode, so it drops values in evaluation too",
            call.location,
            label="ignores `eval()`",
            related=stacks.noted(measured, use.call, "the model is evaluated here"),
            evidence=[_evidence(use)],
            fixes=[
                edits.make_fix(
                    "Drop values only in training",
                    change if is_method else (),
                    assumption="the dropout is not meant for sampling",
                )
            ],
        )


def _parameters(function: Span) -> list[ast.arg]:
    return function.node.args.args if isinstance(function.node, ast.FunctionDef) else []


def _is_evaluation(use: Use, scores: Scores) -> bool:
    if not use.call or use.repeats >= _SAMPLES or use.is_for_spread or use.repeats_training_batch:
        return False
    if scores.has_trained and not use.follows_updates:
        return False
    # GANs and actors are often run in training mode on purpose.
    if use.is_in_training_mode and scores.has_rivals and not use.is_over_data:
        return False
    if scores.has_trained and not use.is_trained and not (use.drops and use.score):
        return False
    is_collected = use.is_exported and use.is_over_data and not scores.has_rivals
    return bool(use.score) or is_collected


def _evidence(use: Use) -> Evidence:
    layer = named(use.layer_name, "a layer")
    did = "dropped values" if use.drops else "normalized by the batch"
    end = f"the score on {use.score[-1]}" if use.score else "predictions over a loader"
    return Evidence("rehearsal", f"{layer} {did} on the way to {end}, and nothing trained on that")


def _switch_around(call: Span | None) -> Fix | None:
    model = plain_name(called(call))
    if call is None or model is None:
        return None
    blocks = (node for node in ancestors(call) if isinstance(node, ast.With))
    block = next((node for node in blocks if "no_grad" in ast.unparse(node.items[0])), None)
    around = child(call, block) if block else statement_of(call)
    parts = [statements.insert_before(around, f"{model}.eval()")]
    if around and not any(isinstance(node, ast.Return) for node in ast.walk(around.node)):
        parts.append(statements.insert_after(around, f"{model}.train()"))
    return edits.make_fix(
        "Evaluate in evaluation mode",
        *parts,
        assumption="the score is not meant to be sampled",
    )


def _feeds_training(dropout: Operation) -> bool:
    """Whether a backward pass follows in the same pass of the same loop, as for a teacher."""
    loop = next(loops_around(dropout), None)
    return loop is not None and any(
        call.order > dropout.order and loop.pass_of(call) == loop.pass_of(dropout)
        for call in loop.named(BACKWARD)
    )

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Related
from torchsleuth.rehearsal.gauges.modes import LeftInEvaluation, Modes
from torchsleuth.rehearsal.readings import Readings, Stack
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, Tensor
from torchsleuth.source.values.modules import descendants
from torchsleuth_rules.support import stacks, statements
from torchsleuth_rules.support.calls import called, calls_in, method_owner, plain_name
from torchsleuth_rules.support.edits import Edits, make_fix
from torchsleuth_rules.support.examples import WITH_DROPOUT
from torchsleuth_rules.support.lineage import latest_before
from torchsleuth_rules.support.modes import mode_dependent, model_call
from torchsleuth_rules.support.places import function_of, statement_at
from torchsleuth_rules.support.steps import (
    BACKWARD,
    graph_of,
    loops_around,
    training_loop,
    whole_operations,
)
from torchsleuth_rules.support.wording import code, named

LOOP = (
    WITH_DROPOUT
    + """{before}for epoch in range(10):
    {start}loss = nn.functional.mse_loss(model(x), y)
    in_training_mode = model.training
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        print(nn.functional.mse_loss(model(x), y))
"""
)


class EvalNeverUndone(Rule):
    """Training goes on in evaluation mode after the first validation.

    `eval()` stays in force until `train()` is called. From the second epoch on, dropout is off
    and batch normalization uses frozen statistics, with no error.

    A validation before the first step does the same, and a rehearsal also finds a model that is
    trained as `from_pretrained` returned it.

    An `eval()` on a part of the model, or one that no evaluation follows, is taken to be meant, as
    for frozen batch normalization.
    """

    name = "eval-never-undone"
    examples = (
        Example(
            bad=LOOP.format(before="model.train()\n", start=""),
            fixed=LOOP.format(before="", start="model.train()\n    "),
            symptom="not in_training_mode",
            near_misses=(LOOP.format(before="model.eval()\n", start=""),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        trained: set[tuple[int, Span, tuple[Span, ...]]] = set()
        for layer in mode_dependent(facts):
            if not (layer.context.grad_enabled and layer.context.loops):
                continue
            key = (id(layer.layer), layer.span, layer.context.stack)
            if layer.training:
                trained.add(key)
            elif layer.training is False and key in trained:
                trained.remove(key)
                switch = _last_switch(layer)
                if switch and _is_trained(layer):
                    yield self._finding(switch, layer)
        for switch in whole_operations(facts, "Module.eval"):
            left = _left_by_periodic_validation(switch, facts) or _left_at_the_start(switch, facts)
            if left:
                yield self._finding(switch, left)

    def _finding(self, switch: Operation, layer: Operation) -> Finding:
        call = model_call(layer)
        model = called(call)
        is_whole_model = model and switch.span.text.startswith(f"{model.text}.")
        restart = f"{model.text}.train()" if model and is_whole_model else ""
        return self.finding(
            f"{code(switch.span)} is never undone, so later training steps run with "
            f"`{layer.layer.name if layer.layer else layer.name}` in evaluation mode",
            switch.location,
            related=[Related(call.location, "this trains in evaluation mode from then on")],
            fixes=[
                make_fix(
                    "Switch back before each training step",
                    statements.insert_before(call, restart) if restart else (),
                    assumption="no part of the model is meant to stay in evaluation mode",
                )
            ],
        )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        modes = measured.readings.first(Modes)
        faults = {left.switch[-1]: left for left in (modes.left if modes else ()) if _is_slip(left)}
        for left in faults.values():
            switch = stacks.call_at(measured, left.switch, "eval", "train", "from_pretrained")
            model = named(left.model, "the model")
            if left.is_of_loader:
                cause = (
                    "`from_pretrained` returns a model in evaluation mode, and no `train()` follows"
                )
            else:
                cause = f"{code(switch) if switch else 'this `eval()`'} is not undone"
            seen = (
                f"{named(left.layer, 'a layer')} ran in evaluation mode in "
                f"{left.updates} steps that trained {model}"
            )
            yield self.finding(
                f"{cause}, so {model} trains without dropout or batch statistics",
                stacks.place_of(measured, left.switch, "eval", "train", "from_pretrained"),
                label="leaves it in evaluation mode",
                related=stacks.noted(measured, left.training, "this trains in evaluation mode"),
                evidence=[Evidence("rehearsal", seen)],
                fixes=[
                    make_fix(
                        title, change, assumption="no part is meant to stay in evaluation mode"
                    )
                    for title, change in _restarts(measured, left, switch)
                ],
                advice=["Call `train()` on the model before training, and after each evaluation."],
            )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        modes = after.first(Modes)
        return bool(modes and modes.updates_in_training)


def _is_slip(left: LeftInEvaluation) -> bool:
    if not left.switch or left.is_confirmed:
        return False
    if left.is_of_loader:
        return not left.was_meant_to_train
    return bool(left.evaluation) and (left.was_meant_to_train or _is_made_for_evaluation(left))


def _is_made_for_evaluation(left: LeftInEvaluation) -> bool:
    """Whether the `eval()` is in a function that evaluates and does not train."""
    callers = left.switch[:-1]

    def is_under(stack: Stack) -> bool:
        return stack[: len(callers)] == callers

    return bool(callers) and is_under(left.evaluation) and not is_under(left.training)


def _restarts(
    measured: Measured, left: LeftInEvaluation, switch: Span | None
) -> Iterator[tuple[str, Edits]]:
    function = function_of(switch) if switch and _is_made_for_evaluation(left) else None
    owner = plain_name(method_owner(switch))
    if function and owner and not left.is_of_loader and isinstance(function.node, ast.FunctionDef):
        last = Span(function.file, function.node.body[-1])
        returns = isinstance(last.node, ast.Return)
        # Do not switch back before a `return` that itself runs the evaluation.
        if not (returns and left.evaluation[len(left.switch) - 1].touches(last.location)):
            insert = statements.insert_before if returns else statements.insert_after
            yield "Switch back after the evaluation", insert(last, f"{owner}.train()")
    forward = statement_at(measured.facts(), left.training[-1]) if left.training else None
    word = left.model.rpartition(".")[2]
    for call in calls_in(forward, word)[:1]:
        if model := plain_name(called(call)):
            restart = statements.insert_before(call, f"{model}.train()")
            yield "Switch back before each training step", restart


def _last_switch(layer: Operation) -> Operation | None:
    switch = latest_before(layer, "Module.eval")
    return switch if switch and switch.context.loops else None


def _left_by_periodic_validation(switch: Operation, facts: Facts) -> Operation | None:
    """Returns a trained layer that a periodic `eval()` affects, if no loop calls `train`."""
    tests = [scope for scope in switch.context.within("branch") if "%" in scope.span.text]
    loop = training_loop(switch) if tests else None
    if loop is None or switch.layer is None:
        return None
    code_around = (node for around in loops_around(switch) for node in around.code)
    if any(isinstance(n, ast.Attribute) and n.attr in ("train", "training") for n in code_around):
        return None
    switched = {part for _, part in descendants(switch.layer)}
    runs = [o for o in mode_dependent(facts) if o.layer in switched and o in loop.operations]
    if not any(o.order > switch.order and tests[-1] in o.context.scopes for o in runs):
        return None
    return next((o for o in runs if o.training and o.context.grad_enabled and _is_trained(o)), None)


def _left_at_the_start(switch: Operation, facts: Facts) -> Operation | None:
    """Returns a trained layer that an evaluation before training left in evaluation mode."""
    callers, model = switch.context.stack, switch.layer
    if model is None or not callers or switch.context.loops:
        return None
    earlier = (o for o in facts.operations("Module.train") if o.order < switch.order)
    if not any(o.layer is model and o.trace is switch.trace for o in earlier):
        return None
    switched = {part for _, part in descendants(model)}
    runs = [o for o in mode_dependent(facts) if o.layer in switched and o.order > switch.order]
    inside = [o for o in runs if o.context.stack[: len(callers)] == callers]
    later = next((o for o in runs if o.context.grad_enabled and o not in inside), None)
    if not inside or later is None or later.training is not False:
        return None
    is_latest = latest_before(later, "Module.eval") is switch
    return later if is_latest and _is_trained(later) else None


def _is_trained(layer: Operation) -> bool:
    loop = training_loop(layer)
    later = [call for call in loop.named(BACKWARD) if call.order > layer.order] if loop else []
    made = layer.result.grad.node if isinstance(layer.result, Tensor) else None
    return any(node is made for call in later[:1] for node in graph_of(call))

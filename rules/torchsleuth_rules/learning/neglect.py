"""Turns the reason why a weight is not updated into the line to change."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Fix, Location, Related
from torchsleuth.rehearsal.gauges.weights import Optimizer, Weight, Weights
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.learning import optimizer_edits
from torchsleuth_rules.learning.idle_weights import line_of
from torchsleuth_rules.learning.reasons import Reason
from torchsleuth_rules.support.calls import calls_in, given_to, method_owner
from torchsleuth_rules.support.dataflow import last_name, parameters, targets
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.places import (
    ancestors,
    child,
    function_name,
    parent,
    scope_of,
    statement_at,
    statement_of,
)
from torchsleuth_rules.support.stacks import nodes_that_ran, underlined
from torchsleuth_rules.support.statements import block_of
from torchsleuth_rules.support.wording import code

_KEEPS = "this keeps only the weights that it was given"


@dataclass(frozen=True)
class Cause:
    text: str
    place: Location
    related: tuple[Related, ...] = ()
    fix: Fix | None = None
    advice: str = ""
    may_be_meant: bool = False


def cause_of(
    reason: Reason, weights: Sequence[Weight], reading: Weights, measured: Measured
) -> Cause | None:
    optimizer = reason.optimizer
    if optimizer is None:
        return _by_hand(measured)
    if not optimizer.made:
        return None
    facts = measured.facts()
    if reason.kind == "replaced":
        return replaced(facts, optimizer.made, weights[0].made)
    if reason.kind == "unstepped":
        return _unstepped(optimizer, reading, measured)
    if reason.kind == "no-rate":
        return _without_rate(facts, optimizer, reason)
    if reason.kind == "unregistered" and (cause := _unregistered(reason, weights, measured)):
        return cause
    return _left_out(facts, optimizer, reason, weights)


def replaced(facts: Facts, built: Sequence[Location], made: Sequence[Location]) -> Cause:
    """Explains weights that were made after their optimizer was built.

    `built` and `made` are call stacks. The first frames that differ are the two statements that ran
    in the wrong order.
    """
    if made and (cause := rebound(facts, made[-1])):
        return replace(cause, related=(Related(underlined(facts, built[-1]), _KEEPS),))
    ways = [
        (a, b) for a, b in zip(built, made, strict=False) if (a.path, a.line) != (b.path, b.line)
    ]
    early, late = ways[0] if ways else (built[-1], (made or built)[-1])
    first, second = statement_at(facts, early), statement_at(facts, late)
    fix = optimizer_edits.reordering(first, second)
    if fix is None:
        early = built[-1]
        late = next((p for p in made[::-1] if not _is_construction(facts, p)), late)
    place = underlined(facts, early)
    related = [Related(underlined(facts, late), "the new weights are made here")]
    if early != built[-1]:
        related.append(Related(underlined(facts, built[-1]), _KEEPS))
    text = f"the optimizer is built on line {early.line}, before {line_of(late, early)} makes"
    advice = "Build the optimizer once the model is complete."
    return Cause(f"{text} these weights", place, tuple(related), fix, advice)


def rebound(facts: Facts, made: Location) -> Cause | None:
    statement = statement_at(facts, made)
    if statement is None or not isinstance(statement.node, ast.Assign):
        return None
    if last_name(statement.node.value) != "Parameter" or _is_construction(facts, made):
        return None
    text = "this makes a new parameter, while the optimizer keeps the old one"
    return Cause(text, statement.location, fix=optimizer_edits.overwriting(statement))


def _is_construction(facts: Facts, place: Location) -> bool:
    return function_name(statement_at(facts, place)) == "__init__"


def remade(facts: Facts, place: Location) -> Cause:
    text = "it is made anew, with random weights, on every forward pass"
    return Cause(text, underlined(facts, place), advice="Make it once, in `__init__`.")


def _left_out(
    facts: Facts, optimizer: Optimizer, reason: Reason, weights: Sequence[Weight]
) -> Cause:
    built, name = optimizer.made[-1], code(optimizer.name)
    statement, place = statement_at(facts, built), underlined(facts, built)
    made = tuple(Related(underlined(facts, at), "made here") for at in weights[0].made[-1:])
    if reason.kind == "unfrozen":
        text = f"{name} was built while these weights were frozen, and does not hold them"
        advice = "Give the optimizer all parameters, or call `add_param_group` when you unfreeze."
        return Cause(text, place, made, optimizer_edits.unfiltering(statement), advice)
    if not weights[0].layer and made and _is_construction(facts, made[0].location):
        text = "it is no parameter of its module, so the optimizer was not given it"
        advice = "Assign the `nn.Parameter` itself to the module, and move the module as a whole."
        return Cause(text, made[0].location, advice=advice, may_be_meant=reason.may_be_meant)
    fix = None if optimizer.is_shared else optimizer_edits.widening(statement, optimizer, weights)
    text = f"{name} is given "
    text += "the same weights as another optimizer" if optimizer.is_shared else "only other weights"
    advice = "If it is meant to stay as it is, `requires_grad_(False)` saves its gradients' cost."
    return Cause(text, place, made, fix, advice, reason.may_be_meant)


def _unregistered(reason: Reason, weights: Sequence[Weight], measured: Measured) -> Cause | None:
    paths = {place.path for place in weights[0].made}
    assignments = [
        span
        for span in nodes_that_ran(measured, [reason.container])
        if isinstance(span.node, ast.Assign | ast.AnnAssign) and span.file.path in paths
        for target in targets(span.node)
        if isinstance(target, ast.Attribute) and target.attr == reason.container
    ]
    if not assignments:
        return None
    made = weights[0].made[-1]
    nearest = min(assignments, key=lambda span: abs(span.location.line - made.line))
    text = "it is a plain container, which `parameters()` does not look into"
    fix = optimizer_edits.registering(nearest, holds_layers=bool(weights[0].layer))
    return Cause(text, nearest.location, fix=fix, may_be_meant=reason.may_be_meant)


def _without_rate(facts: Facts, optimizer: Optimizer, reason: Reason) -> Cause:
    built = optimizer.made[-1]
    constructor = _constructor(facts, built)
    rate = constructor.number("lr") if constructor else None
    origin = written_at(rate) if rate is not None and rate.constant == 0 else None
    is_scheduled = optimizer.scheduled and not (rate is not None and rate.constant == 0)
    place = underlined(facts, optimizer.scheduled[-1] if is_scheduled else built)
    related = (Related(place, "the optimizer is given it here"),) if origin else ()
    text = f"the learning rate was 0 in all {len(optimizer.rates)} steps of {code(optimizer.name)}"
    place = origin.span.location if origin else place
    return Cause(text, place, related, may_be_meant=reason.may_be_meant)


def _constructor(facts: Facts, built: Location) -> Operation | None:
    return next(
        (o for o in facts.operations("Optimizer.__init__") if o.location.touches(built)), None
    )


def _unstepped(optimizer: Optimizer, reading: Weights, measured: Measured) -> Cause | None:
    """Explains an optimizer that is never stepped.

    Its first step could come after the rehearsal ends, so the source must rule that out too.
    """
    facts = measured.facts()
    passes = [
        statement
        for place in reading.backward_lines
        if calls_in(statement := statement_at(facts, place), "backward", "manual_backward")
        if statement
    ]
    spans = list(nodes_that_ran(measured, ["step"]))
    # Ignore calls of the project's own functions, such as `train_step`: their bodies are searched.
    own = {span.node.name for span in spans if isinstance(span.node, ast.FunctionDef)} - {"step"}
    steps = [span for span in spans if _is_step(span) and last_name(span.node) not in own]
    if not passes or any(_may_step(call, optimizer, reading, passes, facts) for call in steps):
        return None
    built = underlined(facts, optimizer.made[-1])
    # A GAN has several backward passes. Blame the one that no update follows.
    bare = [each for each in passes if not _is_followed(each, reading.update_lines)]
    last = (bare or passes)[-1]
    fix = optimizer_edits.stepping(last, optimizer)
    related = (Related(built, "it is built here"),)
    return Cause(f"{code(optimizer.name)} is never stepped", last.location, related, fix)


def _is_step(span: Span) -> bool:
    return method_owner(span) is not None and last_name(span.node).endswith("step")


def _is_followed(backward: Span, updates: Sequence[Location]) -> bool:
    """Whether an update follows the backward pass in its block, before any `zero_grad`."""
    for node in block_of(backward):
        statement = child(backward, node)
        if statement.location > backward.location:
            if any(map(statement.location.touches, updates)):
                return True
            if calls_in(statement, "zero_grad"):
                break
    return False


def _may_step(
    call: Span, optimizer: Optimizer, reading: Weights, passes: list[Span], facts: Facts
) -> bool:
    statement, owner = statement_of(call), method_owner(call)
    if statement is None or owner is None:
        return True
    parts = (owner, *given_to(call))
    if optimizer.name.rpartition(".")[2] in {last_name(part.node) for part in parts}:
        return True
    is_scheduler = any(o.span == call for o in facts.operations("LRScheduler.step"))
    # A `step` that takes an argument and whose result is used is not an optimizer's: `env.step(a)`.
    if is_scheduler or (given_to(call) and not isinstance(parent(call), ast.Expr)):
        return False
    if any(statement.node in block_of(each) for each in passes):
        return bool(reading.update_lines) and any(map(_may_vary, parts))
    has_run = any(call.location.touches(place) for place in reading.update_lines)
    return not has_run or any(map(_may_vary, parts))


def _may_vary(span: Span) -> bool:
    """Whether the expression may refer to a different optimizer the next time it runs."""
    loops = (node for node in ancestors(span) if isinstance(node, ast.For))
    names = {last_name(part) for loop in loops for part in ast.walk(loop.target)}
    names.update(parameters(scope_of(span)))
    is_name = isinstance(span.node, ast.Name)
    return span.text in names if is_name else not isinstance(span.node, ast.Attribute)


def _by_hand(measured: Measured) -> Cause | None:
    """Finds a manual update that only rebinds the name: `w = w - lr * w.grad`.

    A program with no optimizer and no such line may want nothing but the gradients.
    """
    for span in nodes_that_ran(measured, ["grad"]):
        match span.node:
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(left), ast.Sub(), right)):
                if name == left and f"{name}.grad" in ast.unparse(right):
                    text = f"this gives the name {code(name)} a new tensor, and leaves the weight"
                    advice = "Change it in place, with `-=` under `torch.no_grad()`."
                    return Cause(text, span.location, advice=advice)
    return None

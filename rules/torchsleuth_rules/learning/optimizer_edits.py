"""Fixes that let an optimizer reach the weights that it has been missing."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Sequence

from torchsleuth.findings import Fix
from torchsleuth.rehearsal.gauges.weights import Optimizer, Weight
from torchsleuth.source.values import Span
from torchsleuth_rules.support import arguments, edits, statements
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import follow, last_name, targets
from torchsleuth_rules.support.places import child, scope_of

_TRAINED = "these weights are meant to be trained"


def reordering(built: Span | None, replaced: Span | None) -> Fix | None:
    """Moves the optimizer, and dependants such as its scheduler, below the replacement."""
    if built is None or replaced is None or not isinstance(replaced.node, ast.Assign | ast.Expr):
        return None
    block = statements.block_of(built)
    if replaced.node not in block or not isinstance(built.node, ast.Assign):
        return None
    start, end = block.index(built.node), block.index(replaced.node)
    moved, names = list[Span](), set[str]()
    for node in block[start : end + 1]:
        if node is built.node or names & {ast.unparse(part) for part in ast.walk(node)}:
            if node is replaced.node or not isinstance(node, ast.Assign):
                return None
            moved.append(child(built, node))
            names.update(ast.unparse(target) for target in targets(node))
    text = "\n".join(textwrap.dedent(" " * (s.location.column - 1) + s.text) for s in moved)
    return edits.make_fix(
        "Build the optimizer after the replacement",
        *map(statements.delete_statement, moved),
        statements.insert_after(replaced, text) if moved else (),
        assumption=_TRAINED,
    )


def overwriting(assignment: Span) -> Fix | None:
    """Turns `layer.weight = nn.Parameter(values)` into `layer.weight.data = values`."""
    target, values = (
        targets(assignment.node)[0],
        arguments.argument(calls_in(assignment)[0], "data", 0),
    )
    if values is None or not isinstance(target, ast.Attribute):
        return None
    text = f"{child(assignment, target).text}.data = {values.text}"
    return edits.make_fix(
        "Change the parameter's values instead",
        statements.replace_statement(assignment, text),
        assumption="no gradient is meant to flow through this line",
    )


def _given(statement: Span | None) -> Span | None:
    """The parameters that the optimizer on this line is given."""
    return arguments.argument(next(iter(calls_in(statement)), None), "params", 0)


def unfiltering(statement: Span | None) -> Fix | None:
    given = _given(statement)
    given = follow(given)[-1] if given else None
    if given is None or "requires_grad" not in given.text:
        return None
    whole = calls_in(given, "parameters")
    return edits.make_fix(
        "Give the optimizer the frozen parameters too",
        edits.replace(given, f"list({whole[0].text})") if len(whole) == 1 else (),
        assumption="the optimizer passes over them for as long as they have no gradient",
    )


def widening(statement: Span | None, optimizer: Optimizer, weights: Sequence[Weight]) -> Fix | None:
    given = _given(statement)
    if statement is None or given is None or last_name(given.node) != "parameters":
        return None
    owners = dict.fromkeys(_owner(weight.name) for weight in weights)
    known = {
        ast.unparse(node)
        for node in ast.walk(scope_of(statement))
        if isinstance(node, ast.Name | ast.Attribute) and node.lineno <= given.location.line
    }
    if not known.issuperset(owners):
        return None
    is_one_model = len(owners) == 1 and all(weight.model in optimizer.models for weight in weights)
    added = [f"*{owner}.parameters()" if weights[0].layer else owner for owner in owners]
    text = added[0][1:] if is_one_model else f"[*{given.text}, {', '.join(added)}]"
    return edits.make_fix(
        "Give the optimizer these weights too", edits.replace(given, text), assumption=_TRAINED
    )


def _owner(name: str) -> str:
    return name.replace("[", ".").partition(".")[0]


def registering(assignment: Span, holds_layers: bool) -> Fix | None:
    value = getattr(assignment.node, "value", None)
    if not isinstance(value, ast.List | ast.ListComp | ast.Dict | ast.DictComp):
        return None
    kind = "Module" if holds_layers else "Parameter"
    container = kind + ("Dict" if isinstance(value, ast.Dict | ast.DictComp) else "List")
    return edits.make_fix(
        f"Keep them in an `nn.{container}`",
        edits.wrap(child(assignment, value), f"{{torch.nn.{container}}}({{}})"),
        assumption="they are meant to be trained; checkpoints saved before will lack their weights",
    )


def stepping(backward: Span, optimizer: Optimizer) -> Fix | None:
    """Inserts `optimizer.step()` after the backward pass and any clipping.

    The optimizer is spelled as it is elsewhere in the same scope.
    """
    block = [child(backward, node) for node in statements.block_of(backward)]
    own = optimizer.name.rpartition(".")[2]
    spelled = (
        ast.unparse(node)
        for node in ast.walk(scope_of(backward))
        if isinstance(node, ast.Name | ast.Attribute) and last_name(node) == own
    )
    name = next(spelled, None)
    clips = [s for s in block if calls_in(s, "clip_grad_norm_", "clip_grad_value_")]
    last = max([backward, *clips], key=lambda statement: statement.location)
    is_scaled = bool(calls_in(backward, "scale"))
    return edits.make_fix(
        f"Call `{name}.step()`",
        statements.insert_after(last, f"{name}.step()") if name and not is_scaled else (),
        assumption="each backward pass is meant to be followed by an update",
    )

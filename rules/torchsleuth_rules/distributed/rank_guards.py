"""Finds collectives that only some ranks reach, and fixes that let all ranks reach them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts, Operation, Scope
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed import conditions
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child, file_lines, parent, statement_of
from torchsleuth_rules.support.wording import code

# Each collective, with the position of its `group` argument.
_COLLECTIVES = {
    "barrier": 0,
    "all_reduce": 2,
    "broadcast": 2,
    "reduce": 3,
    "all_gather": 2,
    "gather": 3,
    "all_gather_object": 2,
    "all_gather_into_tensor": 2,
    "broadcast_object_list": 2,
    "gather_object": 3,
    "scatter": 3,
    "reduce_scatter": 3,
    "reduce_scatter_tensor": 3,
}
_NAMES = [f"torch.distributed.{name}" for name in _COLLECTIVES]
_IS_DISTRIBUTED = {"is_initialized", "is_available", "get_world_size", "world_size"}


def guarded_collectives(facts: Facts) -> Iterator[tuple[Operation, Span, bool]]:
    """Yields each guarded collective, its rank test, and whether rank 0 is the caller."""
    for operation in _once_for_each_way(facts.operations(*_NAMES)):
        scopes = operation.context.within("branch", "guard", "assumed")
        sides = [(scope, _side(scope)) for scope in scopes]
        found = next(((scope, side) for scope, side in sides if side is not None), None)
        if found is None or _has_group(operation) or not facts.is_whole(operation.trace):
            continue
        scope, side = found
        inner = scopes[scopes.index(scope) + 1 :]
        is_plain = all(_IS_DISTRIBUTED & set(map(last_name, ast.walk(s.span.node))) for s in inner)
        if is_plain and not _may_be_answered(operation, scope.span, side, facts):
            yield operation, scope.span, side


def _once_for_each_way(operations: list[Operation]) -> list[Operation]:
    return list({operation.stack: operation for operation in reversed(operations)}.values())


def _side(scope: Scope) -> bool | None:
    """True if only rank 0 takes this arm, False if only other ranks do, else None."""
    side = conditions.side_of(scope.span)
    if side is None or scope.arm:
        return side
    return None if isinstance(scope.span.node, ast.BoolOp) else not side


def _has_group(operation: Operation) -> bool:
    call, position = operation.span.node, _COLLECTIVES[operation.name.rpartition(".")[2]]
    if not isinstance(call, ast.Call):
        return True
    return len(call.args) > position or any(k.arg in ("group", None) for k in call.keywords)


def _may_be_answered(operation: Operation, test: Span, side: bool, facts: Facts) -> bool:
    """Whether the other ranks may make a matching call elsewhere.

    For example, they wait at a barrier first, and rank 0 reaches its own barrier afterwards.
    """
    owner = parent(test)
    if not isinstance(owner, ast.If):
        return True
    is_in_body = conditions.side_of(test) == side
    other_arm = owner.orelse if is_in_body else owner.body
    calls = (n for node in other_arm for n in ast.walk(node) if isinstance(n, ast.Call))
    if any(last_name(call) not in ("print", "exit") for call in calls):
        return True
    name = operation.name.rpartition(".")[2]
    for other in operation.trace.operations:
        if other.name == operation.name:
            scopes = other.context.within("branch", "guard", "assumed")
            own = (s for s in scopes if s not in operation.context.scopes)
            if any(_side(s) != side and conditions.nature(s.span) == "rank" for s in own):
                return True
    words = {name, "wait_for_everyone"} if name == "barrier" else {name}
    for file in facts.files.mentioning(words):
        for node in file.nodes_mentioning(words):
            if isinstance(node, ast.Call) and last_name(node) in words:
                statement = statement_of(file.span(node))
                tests = (c.test for c in (conditions.around(statement) if statement else ()))
                others = (t for t in tests if t != test and conditions.nature(t) == "rank")
                if any(conditions.side_of(other) is not side for other in others):
                    return True
    return False


def on_every_rank(test: Span, call: Span) -> Fix | None:
    """Moves the statement of `call`, and its set-up, out from under the rank test."""
    owner, statement = parent(test), statement_of(call)
    if not isinstance(owner, ast.If) or owner.orelse or statement is None:
        return None
    parts = test.node.values if isinstance(test.node, ast.BoolOp) else [test.node]
    ranks = [part for part in parts if conditions.side_of(child(test, part)) is not None]
    if not ranks or statement.node not in owner.body or conditions.side_of(test) is None:
        return None
    index = owner.body.index(statement.node)
    before, own, after = (
        [_text(child(test, node)) for node in block]
        for block in (owner.body[:index], [statement.node], owner.body[index + 1 :])
    )
    if call.node not in (statement.node, getattr(statement.node, "value", None)):
        if any("gathered" in line for line in file_lines(test)) or own[0].count(call.text) != 1:
            return None
        own, after = [f"gathered = {call.text}"], [own[0].replace(call.text, "gathered"), *after]
    is_set_up = [isinstance(node, ast.Assign | ast.AnnAssign) for node in owner.body[:index]]
    guard = " and ".join(child(test, part).text for part in ranks)
    lead = before if all(is_set_up) else _under(guard, before)
    if any(is_set_up) and not all(is_set_up) and last_name(call.node) != "barrier":
        return None
    rest = " and ".join(
        edits.operand_text(child(test, p), "{} and 1") for p in parts if p not in ranks
    )
    block = [*lead, *own, *_under(guard, after)]
    text = "\n".join(_under(rest, block) if rest else block)
    whole = child(test, owner)
    if "#" in whole.text or '"""' in whole.text or "{torch" in text:
        return None
    return edits.make_fix(
        f"Run {code(call)} on every rank",
        statements.replace_statement(whole, text),
        assumption="every rank is meant to take part in it",
    )


def _text(statement: Span) -> str:
    indent = statement.location.column - 1
    first, *others = statement.text.splitlines()
    return "\n".join([first, *(line[:indent].lstrip() + line[indent:] for line in others)])


def _under(test: str, block: list[str]) -> list[str]:
    lines = [f"    {line}" for text in block for line in text.splitlines()]
    return [f"if {test}:", *lines] if block else []

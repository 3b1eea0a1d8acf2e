"""From the stacks in a reading to the calls that make up a step, and edits that reorder them."""

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Location, Related
from torchsleuth.rehearsal.readings import Stack
from torchsleuth.source.values import Span
from torchsleuth_rules.support import statements
from torchsleuth_rules.support.calls import calls_in, given_to, method_owner, plain_name
from torchsleuth_rules.support.edits import Edits
from torchsleuth_rules.support.places import header, in_same_function, statement_at, statement_of

CLIPS = ("clip_grad_norm_", "clip_grad_value_", "clip_grad_norm", "clip_gradients")


def call_at(measured: Measured, stack: Stack, *names: str) -> Span | None:
    """The call with one of these names on the innermost of the user's lines."""
    statement = statement_at(measured.facts(), stack[-1]) if stack else None
    calls = (call for call in calls_in(statement, *names) if call.location.touches(stack[-1]))
    return next(calls, None)


def place_of(measured: Measured, stack: Stack, *names: str) -> Location | None:
    """That call, or else the statement on the line."""
    if call := call_at(measured, stack, *names) if names else None:
        return call.location
    statement = statement_at(measured.facts(), stack[-1]) if stack else None
    if statement is None:
        return stack[-1] if stack else None
    return header(statement) if hasattr(statement.node, "body") else statement.location


def noted(measured: Measured, stack: Stack, note: str, *names: str) -> list[Related]:
    place = place_of(measured, stack, *names)
    return [Related(place, note)] if place else []


def optimizer_in(step: Span | None) -> str | None:
    """`optimizer` of `optimizer.step()` and of `scaler.step(optimizer)`."""
    owner, given = plain_name(method_owner(step)), given_to(step)
    if given and step and (whole := statement_of(step)):
        around = ast.Module(statements.block_of(whole), [])
        if any(ast.unparse(node) == f"{owner}.update()" for node in ast.walk(around)):
            return plain_name(given[0])
    return owner


def clear_after(step: Span | None) -> Edits:
    name = optimizer_in(step)
    return statements.insert_after(step, f"{name}.zero_grad()") if name else ()


def whole_statement(call: Span | None) -> Span | None:
    """Its statement, if that does no more than make the call and perhaps keep its result."""
    statement = statement_of(call) if call else None
    is_all = statement and call and getattr(statement.node, "value", None) is call.node
    return statement if is_all else None


def moved(call: Span | None, anchor: Span | None, *, after: bool = False) -> tuple[Edits, Edits]:
    """The parts of a fix that puts a statement before another in the same function."""
    statement = whole_statement(call)
    if statement is None or anchor is None or not in_same_function(statement, anchor):
        return (), ()
    text = statement.text if "\n" not in statement.text else ast.unparse(statement.node)
    insert = statements.insert_after if after else statements.insert_before
    return statements.delete_statement(statement), insert(anchor, text)


def subject(name: str, fallback: str) -> str:
    return f"`{name}`" if name else fallback

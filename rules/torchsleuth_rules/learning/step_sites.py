"""The calls that make up a step, and edits that reorder them."""

from __future__ import annotations

import ast

from torchsleuth.source.values import Span
from torchsleuth_rules.support import statements
from torchsleuth_rules.support.calls import given_to, method_owner, plain_name
from torchsleuth_rules.support.edits import Edits
from torchsleuth_rules.support.places import in_same_function, statement_of

CLIPS = ("clip_grad_norm_", "clip_grad_value_", "clip_grad_norm", "clip_gradients")


def optimizer_in(step: Span | None) -> str | None:
    """Returns the name `optimizer` from `optimizer.step()` or `scaler.step(optimizer)`."""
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
    """Returns the call's statement, if it only makes the call and perhaps assigns the result."""
    statement = statement_of(call) if call else None
    is_all = statement and call and getattr(statement.node, "value", None) is call.node
    return statement if is_all else None


def moved(call: Span | None, anchor: Span | None, *, after: bool = False) -> tuple[Edits, Edits]:
    """Returns the deletion and insertion that move a call before, or `after`, `anchor`."""
    statement = whole_statement(call)
    if statement is None or anchor is None or not in_same_function(statement, anchor):
        return (), ()
    text = statement.text if "\n" not in statement.text else ast.unparse(statement.node)
    insert = statements.insert_after if after else statements.insert_before
    return statements.delete_statement(statement), insert(anchor, text)

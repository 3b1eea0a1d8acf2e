"""Finds why a loss has no gradient when the interpreter has marked no cut in the graph."""

import ast

from torchsleuth.findings import Fix
from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Tensor
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.lineage import earlier_operations, latest_before, operation_of
from torchsleuth_rules.support.names import short_name
from torchsleuth_rules.support.places import function_of, parent, statement_of

_CUTS = ("item", "tensor", "detach", "data", "argmax", "gt", "ge", "lt", "le", "eq", "ne")


def left_behind(backward: Operation, loss: Tensor) -> Operation | None:
    """For a loss that starts a new graph, finds the operation that cut off the real graph."""
    for origin in reversed(loss.origins):
        step = operation_of(origin, backward) if origin.role == "operation" else None
        given = step.tensor("input") if step else None
        if step and given and given.grad.requires and given.grad.node and not given.grad.leaf:
            return step if short_name(step) in _CUTS else None
    return None


def left_off(cut: Operation) -> Operation | None:
    """The `set_grad_enabled(False)` that is still in force, when no `with` block would end it."""
    names = ("torch.set_grad_enabled", "torch.no_grad", "torch.inference_mode")
    last = latest_before(cut, *names)
    is_bare = last and last.name == names[0] and isinstance(parent(last.span), ast.Expr)
    mode = last.number("mode") if last and is_bare else None
    return last if mode is not None and mode.constant == 0 else None


def confinement(switch: Operation) -> Fix | None:
    function, statement = function_of(switch.span), statement_of(switch.span)
    if function is None or statement is None or parent(statement) is not function.node:
        return None
    return edits.make_fix(
        "Switch gradients off only inside this function",
        statements.insert_before(function, "@{torch.no_grad}()"),
        statements.delete_statement(switch.span),
        assumption="nothing in this function needs gradients",
    )


def last_freeze(backward: Operation) -> Operation | None:
    """The call that froze the last parameters, when the loss is made from frozen ones only."""
    loss = backward.tensor("input")
    if loss is None or loss.grad.requires is not False or loss.grad.cut is not None:
        return None
    spans = {origin.span for origin in loss.origins}
    weights = (user.tensor("weight") for user in earlier_operations(backward) if user.span in spans)
    if not any(weight and weight.role == "parameter" for weight in weights):
        return None
    freezes = filter(_freezes_parameters, earlier_operations(backward))
    return None if left_behind(backward, loss) else next(freezes, None)


def _freezes_parameters(operation: Operation) -> bool:
    if operation.name == "Module.requires_grad_":
        wanted = operation.number("requires_grad")
        return wanted is not None and wanted.constant == 0
    result = operation.result
    if operation.name != "Tensor.requires_grad_" or not isinstance(result, Tensor):
        return False
    return result.role == "parameter" and result.grad.requires is False

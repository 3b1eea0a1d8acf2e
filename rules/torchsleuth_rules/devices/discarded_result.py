import ast
import re
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule
from torchsleuth.findings import Edit, Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, Tensor
from torchsleuth_rules.devices import mismatches
from torchsleuth_rules.devices.mismatches import MOVES, DeviceClash
from torchsleuth_rules.devices.programs import HEAD, LOOP
from torchsleuth_rules.support.blame import amended
from torchsleuth_rules.support.calls import expects_an_error, method_owner
from torchsleuth_rules.support.dataflow import binder, last_name
from torchsleuth_rules.support.names import MODULE_CALL
from torchsleuth_rules.support.observed import operand_evidence
from torchsleuth_rules.support.places import (
    ancestors,
    end_of,
    in_same_function,
    mentions_of,
    span_at,
    start_of,
)
from torchsleuth_rules.support.scopes import is_local
from torchsleuth_rules.support.wording import code

# Modules have these methods too, and a module is changed in place by them.
CONVERSIONS = (*MOVES, *(f"Tensor.{name}" for name in ("float", "double", "half", "type")))
TENSOR_ONLY = (
    *(f"Tensor.{name}" for name in ("long", "type_as", "view", "contiguous", "detach", "expand")),
    *(f"torch.{name}" for name in ("reshape", "squeeze", "unsqueeze", "permute", "transpose")),
    *(f"torch.{name}" for name in ("masked_fill", "clamp", "scatter", "index_fill", "flatten")),
)
MASKING = """
import torch

scores = torch.ones(3)
{statement}
weights = scores.softmax(0)
"""


class DiscardedResult(Rule):
    """The result of `to()` or a similar method is thrown away.

    A module is moved in place, but a tensor is not: `x.to(device)`, `x.cuda()` and `x.float()`
    return a new tensor and leave `x` as it was.
    """

    name = "discarded-result"
    explains = ("device-mismatch", "dtype-mismatch")
    advice = ("Assign the result: `x = x.to(device)`.",)
    examples = (
        Example(
            bad=LOOP.format(moves="x.to(device)\n    y = y.to(device)"),
            fixed=LOOP.format(moves="x = x.to(device)\n    y = y.to(device)"),
            raises="same device",
            needs_cuda=True,
            near_misses=(HEAD + "model = nn.Linear(4, 2)\nmodel.to(device)\nprint(model)\n",),
        ),
        Example(
            bad=MASKING.format(statement="scores.masked_fill(torch.arange(3) > 1, -1e9)"),
            fixed=MASKING.format(
                statement="scores = scores.masked_fill(torch.arange(3) > 1, -1e9)"
            ),
            symptom="weights[2] > 0",
            near_misses=(
                MASKING.format(statement="scores.masked_fill_(torch.arange(3) > 1, -1e9)"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        discarded = [o for o in facts.operations(*CONVERSIONS, *TENSOR_ONLY) if o.discarded]
        caused: dict[Span, DeviceClash] = {}
        for found in mismatches.clashes(facts) if discarded else ():
            if move := mismatches.discarded_move(found):
                caused.setdefault(move.span, found)
        reported = set()
        for operation in discarded:
            receiver, clash = _receiver(operation), caused.get(operation.span)
            is_new = receiver is not None and operation.span not in reported
            if receiver and is_new and (clash or _is_mistake(operation, receiver)):
                reported.add(operation.span)
                yield self._finding(operation, receiver, clash)

    def _finding(self, operation: Operation, receiver: Span, clash: DeviceClash | None) -> Finding:
        is_sure = clash is not None and clash.conflict.proven
        outcome = "stays on the CPU" if clash else "stays as it was"
        meeting = [Related(clash.operation.location, "two devices meet here")] if clash else []
        return self.finding(
            f"the result of {code(operation.span)} is thrown away, so {code(receiver)} {outcome}",
            operation.location,
            certainty="proven" if is_sure else "likely",
            raised_at=clash.operation.location if clash else None,
            label="returns a new tensor",
            related=meeting,
            fixes=[_assignment(operation, receiver)],
        )

    def diagnose(self, failure: Failure) -> Finding | None:
        found = [*failure.suspects, *(f for f in failure.source_findings if _feeds(f, failure))]
        return amended(found[0], evidence=operand_evidence(failure.observation)) if found else None


def _receiver(operation: Operation) -> Span | None:
    owner, given = method_owner(operation.span), operation.operands.get("input")
    is_assignable = owner and isinstance(owner.node, ast.Name | ast.Attribute | ast.Subscript)
    return owner if given and given.span == owner and is_assignable else None


def _is_mistake(operation: Operation, receiver: Span) -> bool:
    tensor = operation.tensor("input")
    if tensor is None or _is_deliberate(operation) or not _is_read_later(receiver, operation.span):
        return False
    if operation.name in TENSOR_ONLY:
        return not tensor.presumed or operation.name.endswith(("masked_fill", "squeeze", "clamp"))
    if tensor.presumed:
        return _is_unpacked(receiver) and _is_computed_with(receiver, operation)
    return _changes(tensor, operation)


def _changes(tensor: Tensor, operation: Operation) -> bool:
    result = operation.result
    if not isinstance(result, Tensor):
        return False
    dtypes = [each.dtype and each.dtype.name for each in (tensor, result)]
    devices = [each.device and (each.device.kind, each.device.key) for each in (tensor, result)]
    return dtypes[0] != dtypes[1] or devices[0] != devices[1]


def _is_deliberate(operation: Operation) -> bool:
    """Whether the result is dropped on purpose.

    A notebook displays the value, and a test or a `try` only checks that the call works.
    """
    if operation.location.path.endswith(".ipynb") and operation.name not in MOVES:
        return True
    around = ancestors(operation.span)[1:2]
    is_attempt = any(isinstance(node, ast.Try) and len(node.body) == 1 for node in around)
    return is_attempt or expects_an_error(operation.span)


def _is_unpacked(receiver: Span) -> bool:
    """Whether the variable is a field that a `for` loop unpacks from a batch.

    A whole batch may be an object that moves in place, but its fields are tensors.
    """
    statement = binder(receiver)
    node = statement.node if statement else None
    if not isinstance(node, ast.For):
        return False
    batch = node.target
    if last_name(node.iter) == "enumerate" and isinstance(batch, ast.Tuple):
        batch = batch.elts[-1]
    return isinstance(batch, ast.Tuple | ast.List) and last_name(node.iter) not in ("items", "zip")


def _is_computed_with(receiver: Span, move: Operation) -> bool:
    """Whether the value is later passed to a model or torch function, and so is no module."""
    given = {m.node for m in mentions_of(receiver) if m.location > move.location}
    return any(
        name != "self" and operand.span.node in given
        for later in move.trace.operations[move.order :]
        if later.name in ("?", MODULE_CALL) or later.name.startswith("torch.nn.functional.")
        for name, operand in later.operands.items()
    )


def _is_read_later(receiver: Span, call: Span) -> bool:
    if not isinstance(receiver.node, ast.Name):
        return True
    later = (m.node for m in mentions_of(receiver) if m.location >= end_of(call.location))
    return any(isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) for node in later)


def _assignment(operation: Operation, receiver: Span) -> Fix | None:
    tensor = operation.tensor("input")
    # Rebinding a parameter would replace what the optimizer trains.
    if tensor is None or tensor.role == "parameter" or (tensor.grad.leaf and tensor.grad.requires):
        return None
    if isinstance(receiver.node, ast.Name) and not is_local(receiver):
        return None  # Assigning would make the name a local that is read before it is set.
    edit = Edit(start_of(operation.location), f"{receiver.text} = ")
    assumption = "the lines that follow were written for the new tensor"
    return Fix(f"Assign the result to {code(receiver)}", (edit,), assumption)


def _feeds(finding: Finding, failure: Failure) -> bool:
    """Whether a conversion's tensor is used by a later line of the traceback in its function."""
    call = span_at(failure.facts, finding.location)
    owner = method_owner(call)
    if call is None or owner is None:
        return False
    is_move = last_name(call.node) in ("to", "cuda")
    if is_move != bool(re.search("(?i)device|cuda|backend", failure.incident.message)):
        return False
    name = re.escape(owner.text)
    lines = filter(None, (span_at(failure.facts, place) for place in failure.stack))
    return any(
        in_same_function(line, call)
        and line.location > call.location
        and re.search(rf"\b{name}(?!\w)", line.text)
        for line in lines
    )

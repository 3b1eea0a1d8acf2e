"""Finds calls that need a leaf, a tensor with a gradient or a plain value, and get another."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Tensor, tensors_in
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.pytorch.calls import (
    constant,
    faults,
    is_decided,
    unprotected,
)
from torchsleuth_rules.support.edits import append_call, make_fix
from torchsleuth_rules.support.lineage import earlier_operations, producer
from torchsleuth_rules.support.wording import callee, code


def _without_gradient(facts: Facts) -> Iterator[Fault]:
    for call in unprotected(facts, "Tensor.retain_grad", "Tensor.register_hook"):
        tensor = call.tensor("0")
        if tensor is None or tensor.grad.requires is not False or not call.trace.is_script:
            continue
        is_switched_off = call.context.grad_enabled is False
        if is_switched_off or is_decided(call):
            why = "it is computed with gradients off" if is_switched_off else "it requires none"
            yield from faults(call, f"{callee(call.span)} needs a gradient, but {why}")


def _constant_inputs(facts: Facts) -> Iterator[Fault]:
    for call in filter(is_decided, unprotected(facts, "torch.autograd.grad")):
        output, inputs = call.tensor("input"), tensors_in(call.value("inputs"))
        if output and output.grad.requires and any(one.grad.requires is False for one in inputs):
            message = (
                f"no gradient can be taken for {code(call.operands['inputs'].span)}, which does "
                "not require grad; call `requires_grad_()` before computing with it"
            )
            yield from faults(call, message)


def _learnt_integers(facts: Facts) -> Iterator[Fault]:
    names = ("torch.nn.Parameter", "Tensor.requires_grad_", "torch.tensor", "torch.arange")
    for call in filter(is_decided, unprotected(facts, *names)):
        tensor, is_default = call.result, call.name in names[:2]
        dtype = tensor.dtype.name if isinstance(tensor, Tensor) and tensor.dtype else ""
        if constant(call, "requires_grad", is_default) and ("int" in dtype or dtype == "bool"):
            yield from faults(call, f"only floats can require grad, and this tensor is {dtype}")


def _frozen_results(facts: Facts) -> Iterator[Fault]:
    for call in filter(is_decided, unprotected(facts, "Tensor.requires_grad_")):
        tensor = call.tensor("input")
        is_set = not isinstance(call.span.node, ast.Call) or constant(call, "requires_grad") == 0
        if tensor and tensor.grad.requires and tensor.grad.leaf is False and is_set:
            message = (
                "only a leaf's `requires_grad` can be set, and this tensor is computed from "
                "others that require grad; `detach()` gives a leaf"
            )
            yield from faults(call, message)


def _copied_results(facts: Facts) -> Iterator[Fault]:
    for call in unprotected(facts, "copy.deepcopy"):
        tensor = call.tensor("computed")
        if tensor is None or not call.trace.is_script:
            continue
        kept = _kept_by(tensor, call)
        given = (kept or call).operands["value"]
        detached = append_call(given.span, "detach()") if isinstance(given.value, Tensor) else ()
        fix = make_fix("Detach it", detached, assumption="no gradient is needed through it")
        message = f"{code(given.span)} holds a part of the graph, which `deepcopy` cannot copy"
        if kept:
            message = f"this keeps a part of the graph on a module, so {code(call.span)} fails"
        yield from faults(call, message, None if kept else fix, at=(kept or call).location)


def _kept_by(tensor: Tensor, before: Operation) -> Operation | None:
    last = tensor.origins[-1:]
    stores = (op for op in earlier_operations(before) if op.name == "python.setattr")
    return next((op for op in stores if (t := op.tensor("value")) and t.origins[-1:] == last), None)


def _dumped_tensors(facts: Facts) -> Iterator[Fault]:
    for call in unprotected(facts, "json.dumps"):
        tensor = call.tensor("tensor")
        if tensor is None or not call.trace.is_script:
            continue
        step = producer(tensor, call)
        sort = "a tensor" if tensor.library == "torch" else "an array"
        method = "item()" if tensor.rank == 0 else "tolist()"
        made = code(step.span) if step else "a part of this"
        message = f"{made} is {sort}, which {callee(call.span)} cannot write; use `{method}`"
        yield from faults(call, message, at=step.location if step else None)


CONTRACTS = (
    Contract(
        "invalid-argument",
        (r"can't retain_grad on Tensor|cannot register a hook on a tensor",),
        in_traces=_without_gradient,
    ),
    Contract("invalid-argument", (r"only change requires_grad flags",), in_traces=_frozen_results),
    Contract("invalid-argument", (), in_traces=_copied_results),
    Contract("invalid-argument", (), in_traces=_dumped_tensors),
    Contract("invalid-argument", (), in_traces=_constant_inputs),
    Contract("dtype-mismatch", (), in_traces=_learnt_integers),
)

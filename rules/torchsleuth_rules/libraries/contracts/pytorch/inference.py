"""Tensors that are made under `inference_mode`, and later needed for a backward pass."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Tensor, tensors_in
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.pytorch.calls import faults
from torchsleuth_rules.support.places import ancestors
from torchsleuth_rules.support.wording import code

# Operations that always make a new tensor. A cast or reshape may return one made outside.
_ALWAYS_NEW = {
    *("add", "sub", "mul", "div", "matmul", "cat", "stack", "clone", "mean", "sum", "exp"),
    *("linear", "conv1d", "conv2d", "embedding", "layer_norm", "batch_norm", "normalize"),
    *("cos", "sin", "tanh", "sigmoid", "relu", "gelu", "softmax", "log_softmax", "argmax"),
    *("zeros", "ones", "rand", "randn", "arange", "tril", "triu"),
}


def _saved_for_backward(facts: Facts) -> Iterator[Fault]:
    switches = facts.operations("torch.inference_mode")
    if not switches or any(switch.operands for switch in switches):
        return
    nodes = {switch.span.node for switch in switches}
    for made in (op for trace in facts.traces if trace.is_script for op in trace.operations):
        tensor = made.result
        if made.context.grad_enabled is not False or not isinstance(tensor, Tensor):
            continue
        saver = next((op for op in tensor.storage.savers if _is_tracked(op, made)), None)
        is_new = made.name.rpartition(".")[2] in _ALWAYS_NEW and made.written is None
        if saver and is_new and (place := _switch_around(made, nodes)):
            message = (
                f"{code(made.span)} runs in this mode, so its result cannot be saved for backward "
                f"at {saver.location}; use `no_grad`, or clone the result outside"
            )
            switch = next(switch for switch in switches if switch.span.node is place)
            yield from faults(saver, message, at=switch.location)


def _is_tracked(saver: Operation, made: Operation) -> bool:
    context = saver.context
    is_sure = context.grad_enabled and context.autocast is False and not context.speculative
    is_learnt = any(result.grad.requires for result in tensors_in(saver.result))
    return bool(is_sure and is_learnt and context.implies(made.context))


def _switch_around(made: Operation, switches: set[ast.AST]) -> ast.AST | None:
    for span in (made.span, *made.context.stack):
        for node in ancestors(span):
            managers = [item.context_expr for item in getattr(node, "items", ())]
            for manager in switches.intersection((*managers, *getattr(node, "decorator_list", ()))):
                return manager
    return None


CONTRACTS = (Contract("invalid-argument", (), in_traces=_saved_for_backward),)

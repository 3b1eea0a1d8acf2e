"""Lists and sums that collect the terms of a loss, and keep them after `backward()`."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Sequence, Span
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.steps import (
    BACKWARD,
    Loop,
    graph_of,
    nodes_in,
    training_loop,
    whole_operations,
)


class UnresetTerms(NamedTuple):
    """A list or sum that `store` adds to, and that `use` turns into the loss."""

    store: Operation
    use: Span
    backward: Operation


def lists_never_emptied(facts: Facts) -> Iterator[UnresetTerms]:
    for backward in whole_operations(facts, BACKWARD):
        loop = training_loop(backward)
        if loop is None or len(backward.operands) > 1 or not loop.repeats(backward):
            continue
        for use in _lists_behind(backward):
            stores = [
                store
                for store in loop.named("python.accumulate")
                if last_name(store.operands["target"].span.node) == last_name(use.node)
            ]
            later = next((store for store in stores if store.order > backward.order), None)
            holds_graphs = later and any(nodes_in(later.operands["target"].value))
            if holds_graphs and _only_grows(loop, stores, use):
                yield UnresetTerms(stores[0], use, backward)


def _lists_behind(backward: Operation) -> Iterator[Span]:
    return (
        operand.span
        for node in graph_of(backward)
        if node.operation
        for operand in node.operation.operands.values()
        if isinstance(operand.value, Sequence)
        and isinstance(operand.span.node, ast.Name | ast.Attribute)
        and any(nodes_in(operand.value))
    )


def _only_grows(loop: Loop, stores: list[Operation], use: Span) -> bool:
    """Whether the loop only adds to the list. Any other mention of it might empty it."""
    known = {use.node, *(store.operands["target"].span.node for store in stores)}
    return all(
        node in known
        for node in loop.code
        if isinstance(node, ast.Name | ast.Attribute) and last_name(node) == last_name(use.node)
    )


def totals_never_reset(facts: Facts) -> Iterator[UnresetTerms]:
    """Yields sums that get `backward()` every few steps and that the loop never resets."""
    for backward in whole_operations(facts, BACKWARD):
        loop = training_loop(backward)
        if loop is None or len(backward.operands) > 1 or not _is_periodic(backward):
            continue
        read = ast.walk(backward.operands["input"].span.node)
        names = {node.id for node in read if isinstance(node, ast.Name)}
        for store in loop.named("python.accumulate"):
            total, added = store.operands["target"].span, store.tensor("value")
            is_local = store.context.function == backward.context.function
            is_read = isinstance(total.node, ast.Name) and total.node.id in names
            if is_local and is_read and added and added.grad.requires and loop.never_resets(store):
                yield UnresetTerms(store, total, backward)


def _is_periodic(backward: Operation) -> bool:
    tests = (scope.span.node for scope in backward.context.within("branch"))
    return any(isinstance(node, ast.Mod) for test in tests for node in ast.walk(test))

"""Whether a value that is added to a list or a total goes on into the same step's loss."""

import ast

from torchsleuth.source.facts import Operation
from torchsleuth.source.values import GraphNode, Sequence, Value
from torchsleuth_rules.support.places import in_same_function, is_part_of, mentions_of
from torchsleuth_rules.support.steps import graph_behind, graph_of, nodes_in


def may_feed_the_loss(accumulation: Operation, backward: Operation) -> bool:
    """Whether the loss may use the accumulated value, so that detaching it stops learning."""
    value = accumulation.operands["value"]
    kept = set(nodes_in(value.value))
    users = [node.operation for node in graph_of(backward) if node.operation]
    if any(user.span == accumulation.span for user in users):
        return True
    if any(is_part_of(value.span, u.span) and is_part_of(u.span, accumulation.span) for u in users):
        return True
    lists = (o.value for user in users for o in user.operands.values())
    if any(isinstance(held, Sequence) and not kept.isdisjoint(graphs_in(held)) for held in lists):
        return True
    # A value used under another name may have been read from the list, by index or in a loop.
    later = (o for user in users if user.order > accumulation.order for o in user.operands.values())
    is_renamed = any(o.text != value.text and kept & set(nodes_in(o.value)) for o in later)
    return is_renamed and _may_be_read_between(accumulation, backward)


def graphs_in(value: Value) -> set[GraphNode]:
    return {node for root in nodes_in(value) for node in graph_behind(root)}


def _may_be_read_between(accumulation: Operation, backward: Operation) -> bool:
    target = accumulation.operands["target"].span
    if not isinstance(target.node, ast.Name) or not in_same_function(target, backward.span):
        return True
    first, last = target.node.lineno, backward.location.line
    return any(m != target and first <= m.location.line <= last for m in mentions_of(target))

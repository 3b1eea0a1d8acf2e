"""A state of several tensors, such as an LSTM's, of which one is detached and another is not."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torchsleuth.provenance.sharing import Passes, Use, ancestry, tensors_within
from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Sequence, Span, Tensor
from torchsleuth_rules.autograd.naming import holders, index_in, spans_of
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.calls import method_owner, plain_name
from torchsleuth_rules.support.dataflow import last_name, targets
from torchsleuth_rules.support.places import ancestors, child, scope_of, statement_of

_DETACHING = ("Tensor.detach", "Tensor.data", "Tensor.detach_")


@dataclass(frozen=True)
class HalfDetached:
    """`detached` and `kept` name the two tensors. `change` detaches the second, at `place`."""

    detached: str
    kept: str
    place: Span
    change: edits.Edits


def half_detached(passes: Passes) -> HalfDetached | None:
    """Finds the first undetached part of a state, with edits that detach all such parts."""
    ways = {way.tensor.identity: way for way in reversed(passes.ways_in)}
    found = [_half_of(passes, way) for way in passes.ways_in if ways[way.tensor.identity] is way]
    if not found or found[0] is None:
        return None
    return replace(found[0], change=tuple(e for half in found if half for e in half.change))


def _half_of(passes: Passes, use: Use) -> HalfDetached | None:
    for cut in _sibling_cuts(passes, use):
        statement, other = statement_of(cut.span), _receiver(cut.span)
        if statement and other and not _cuts_within_a_step(passes, use, cut):
            found = next(_completions(use, cut, statement, other), None)
            if found:
                return found
    return None


def _sibling_cuts(passes: Passes, use: Use) -> Iterator[Operation]:
    """Yields the calls that detach another tensor of the same graph for the later step."""
    users = (node.operation for node in passes.later if node.operation)
    taken = [
        tensor
        for user in users
        if user.order > passes.first.order
        for operand in user.operands.values()
        for tensor in tensors_within(operand.value)
    ]
    places = {tensor.grad.cut.span for tensor in taken if tensor.grad.cut}
    graph = ancestry(use.tensor)
    for cut in reversed(use.user.trace.operations[: use.user.order]):
        is_taken = cut.name in _DETACHING and cut.span in places
        if is_taken and graph & ancestry(cut.tensor("input")):
            yield cut


def _cuts_within_a_step(passes: Passes, use: Use, cut: Operation) -> bool:
    """Whether a loss still needs the tensor's graph after `cut`, as in a loop over time."""
    rest = {n.operation for n in passes.earlier if n.operation and n.operation.order > cut.order}
    read = (t for user in rest for o in user.operands.values() for t in tensors_within(o.value))
    if any(tensor.identity == use.tensor.identity for tensor in read):
        return True
    user = use.user
    runs = sum(spans_of(o) == spans_of(user) and o.layer is user.layer for o in passes.between)
    inner = {loop.span for loop in user.context.loops} - {
        loop.span for loop in passes.second.context.loops
    }
    return runs > 1 and any(loop.span in inner for loop in cut.context.loops)


def _receiver(cut: Span) -> Span | None:
    return child(cut, cut.node.value) if isinstance(cut.node, ast.Attribute) else method_owner(cut)


def _completions(use: Use, cut: Operation, statement: Span, other: Span) -> Iterator[HalfDetached]:
    """Yields ways to detach the tensor.

    The first choice is where it is passed on beside its sibling. The last is a new statement.
    """
    names = _names_beside(other, use, cut)
    around = (n for n in ancestors(cut.span) if isinstance(n, ast.Tuple | ast.List | ast.Dict))
    display = next(around, None)
    block = statements.block_of(statement)
    passed_on: list[ast.expr] = [*getattr(display, "elts", getattr(display, "values", ()))]
    passed_on += (s.value for s in block if isinstance(s, ast.Assign) and not display)
    for span in (child(statement, node) for node in passed_on):
        if span.text in names and (display or _stores_alike(span, statement)):
            yield HalfDetached(other.text, span.text, span, edits.append_call(span, "detach()"))
    is_rebound = [child(statement, t).text for t in targets(statement.node)] == [other.text]
    if not names or not (is_rebound or cut.discarded):
        return
    name = names[0]
    # An item cannot be assigned if its container is a tuple.
    in_place = cut.discarded and isinstance(other.node, ast.Subscript)
    line = f"{name}.detach_()" if in_place else f"{name} = {name}.detach()"
    for useless in (child(statement, node) for node in block):
        if useless.text == f"{name}.detach()":
            change = statements.replace_statement(useless, line)
            yield HalfDetached(other.text, name, useless, change)
    yield HalfDetached(other.text, name, statement, statements.insert_after(statement, line))


def _stores_alike(value: Span, model: Span) -> bool:
    """Whether both statements store into the same object.

    For example, `self.c = c` matches `self.h = h.detach()`, but `output = c` does not.
    """
    own = statement_of(value)
    pair = [ast.dump(getattr(t, "value", t)) for s in (own, model) if s for t in targets(s.node)]
    return len(pair) == 2 and pair[0] == pair[1]


def _names_beside(other: Span, use: Use, cut: Operation) -> list[str]:
    """Returns names for the undetached tensor, in the style of its sibling `other`."""
    node, tensor = other.node, use.tensor
    if isinstance(node, ast.Subscript):
        base = child(other, node.value).text
        return [f"{base}[{key}]" for key in _keys_of(use)]
    if isinstance(node, ast.Attribute):
        places = (cut.span, *spans_of(use.user))
        held = (h for span in places for h in holders(tensor, cut, child(span, scope_of(span))))
        words = (last_name(h.node) for h in held if isinstance(h.node, ast.Attribute))
        owner = child(other, node.value).text
        return [f"{owner}.{word}" for word in dict.fromkeys(words) if word != node.attr]
    return [name for name in _variables(tensor, cut, other) if name != other.text]


def _variables(tensor: Tensor, cut: Operation, near: Span) -> list[str]:
    held = holders(tensor, cut, child(near, scope_of(near)))
    return [h.text for h in held if isinstance(h.node, ast.Name) and plain_name(h)]


def _keys_of(use: Use) -> list[str]:
    """Returns the tensor's subscript as the user writes it, or else its index in the state."""
    state = use.operand.value
    index = index_in(state, use.tensor) if isinstance(state, Sequence) else None
    parts = getattr(use.operand.span.node, "elts", ())
    node = parts[index] if index is not None and index < len(parts) else use.operand.span.node
    if isinstance(node, ast.Subscript) and (parts or index is None):
        return [child(use.operand.span, node.slice).text]
    return [] if index is None else [str(index)]

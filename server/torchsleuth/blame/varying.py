"""Varies the settings behind a passing edit, to expose one that passed by coincidence."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.edits.terms import parsed
from torchsleuth.blame.reach import Reach
from torchsleuth.blame.sides import definition_of
from torchsleuth.blame.slicing import Slice
from torchsleuth.blame.suspects import Guess
from torchsleuth.findings import Edit
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.provenance.graph import PARAMETER
from torchsleuth.source.values import Span

_MOST_VARIED = 2
_DEEPEST = 4
_OFTEN_EQUAL = 4  # Two settings as small as this may well be equal by chance.


def variations_of(guess: Guess, cut: Slice) -> list[Edit]:
    """Returns edits that each double the value of a name that the guess adds or removes."""
    candidate, reach = guess.candidate, guess.reach
    new = parsed(candidate.text) if candidate and candidate.shift else None
    if candidate is None or reach is None or new is None:
        return []
    before, after = _names(candidate.span.node), _names(new)
    changed = [*sorted(after - before), *sorted(before - after)]
    mentions = {spelling(n): n for n in ast.walk(cut.flow.scope_of(reach.span)) if _is_read(n)}
    spans = (Span(reach.span.file, mentions[name]) for name in changed if name in mentions)
    settings = (next(_settings_behind(span, reach, cut, _DEEPEST), None) for span in spans)
    free = (span for span in settings if span and not _is_tied(span, cut))
    edits = (Edit(span.location, str(2 * vars(span.node)["value"])) for span in free)
    apart = [edit for edit in edits if not edit.location.touches(candidate.span.location)]
    return list(dict.fromkeys(apart))[:_MOST_VARIED]


def _is_tied(setting: Span, cut: Slice) -> bool:
    """Whether the data or another literal has the same value, so that doubling it always fails."""
    value = vars(setting.node)["value"]
    given = (node for node in cut.graph.crash.ancestry() if node.operation != PARAMETER)
    if any(value in (node.form.shape or ())[1:] for node in given if not node.inputs):
        return True
    twins = (node for node in cut.reached if type(node) is ast.Constant and node.value == value)
    return value > _OFTEN_EQUAL and any(node is not setting.node for node in twins)


def _names(expression: ast.AST) -> set[str]:
    if name := spelling(expression):
        return {name}
    return {name for part in ast.iter_child_nodes(expression) for name in _names(part)}


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def _settings_behind(span: Span, reach: Reach, cut: Slice, depth: int) -> Iterator[Span]:
    definition = definition_of(span, reach, cut.flow)
    node = definition.node
    if isinstance(node, ast.Constant) and type(node.value) is int and node.value > 0:
        yield definition
    elif isinstance(node, ast.BinOp) and depth:
        for part in (node.left, node.right):
            if not isinstance(part, ast.Constant):
                yield from _settings_behind(Span(definition.file, part), reach, cut, depth - 1)

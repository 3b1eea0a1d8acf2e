"""The first hidden state of a recurrent layer, which must be (layers, batch, width)."""

from __future__ import annotations

import ast
import re

from torchsleuth.findings import Fix
from torchsleuth_rules.shapes.alignment import CREATORS
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.clashes.batches import fixed_batch, putting_batch_first
from torchsleuth_rules.support.clashes.clash import Built, Clash, Side, Size, Step, same
from torchsleuth_rules.support.clashes.history import RESHAPES, path_while, shaped_by
from torchsleuth_rules.support.clashes.reading import Reading
from torchsleuth_rules.support.clashes.written import receiver, size_arguments, whole_number
from torchsleuth_rules.support.edits import make_fix, operand_text, replace, wrap
from torchsleuth_rules.support.literals import literal_at

_MEANINGS = {-3: "layers times directions", -2: "the batch", -1: "the hidden size"}
_RECURRENT = ("lstm", "gru", "rnn", "rnn_tanh", "rnn_relu")
_CREATORS = (*CREATORS, "new_zeros")
_TOLD = re.compile(r"size [(\[]([\d, ]+)[)\]], got [(\[]([\d, ]+)")


def wrong_state(clash: Clash) -> Reading | None:
    state = clash.side("hx", "hx[0]", *list(clash.sides)[1:2])
    axis, found, expected = _difference(clash)
    if axis is None:
        message = f"the state {state.described} does not fit {clash.input.described}"
        return Reading(message, clash.location) if clash.sides else None
    if axis == -2 and clash.is_short_batch(expected, found):
        return fixed_batch(clash, state, expected, found)
    message = (
        f"{clash.subject} needs a state of size {expected} for {_MEANINGS[axis]}, "
        f"but {state.described} has {found}"
    )
    is_turned = axis == -2 and same(found, clash.input.size(0))
    if is_turned and clash.layer and (reading := _batch_first(message, clash.layer)):
        return reading
    step = shaped_by(state)
    if step is None:
        return Reading(message, clash.location)
    place = step.location if step.name in _CREATORS else clash.location
    return Reading(message, place, fixes=[_resized(clash, axis, found, expected)])


def misread_states(message: str, scores: Side, target: Side) -> Reading | None:
    """Scores made from a recurrent layer's results, in which the batch is not where it seems."""
    path = path_while(scores)
    recurrent = next((step for step in path if step.name in _RECURRENT and step.layer), None)
    if recurrent is None or recurrent.layer is None:
        return None
    step = next((s for s in path if _keeps_every_layer(s, recurrent, target)), None)
    if step is not None:
        is_idle = step.name == "squeeze"
        effect = "removes nothing" if is_idle else "keeps the state of every layer and direction"
        fixes = [_last_state(step, recurrent.layer)]
        return Reading(f"{step.text} {effect}, so {message}", step.location, fixes=fixes)
    is_batch_first = same(next(iter(recurrent.before), None), target.size(0))
    if not is_batch_first or not same(scores.size(0), next(iter(recurrent.before[1:]), None)):
        return None
    return _batch_first(message, recurrent.layer)


def _keeps_every_layer(step: Step, recurrent: Step, target: Side) -> bool:
    """Final states are (layers, batch, width), so these only work on those of one layer."""
    if step.name == "squeeze":
        return step.dims == step.before
    is_flattened = step.name in RESHAPES and len(step.before) == 3 and len(step.dims) == 2
    may_be_output = step.before[:2] == recurrent.before[:2]
    is_state = is_flattened and recurrent in step.inputs and not may_be_output
    return is_state and same(step.before[1], target.size(0)) and same(step.before[2], step.dims[1])


def _last_state(step: Step, layer: Built) -> Fix | None:
    states = receiver(step.span) if step.layer is None else None
    if states is None or not _runs_one_way(layer):
        return None
    edits = replace(step.span, f"{operand_text(states, '{}[-1]')}[-1]")
    return make_fix("Take the last layer's state", edits, assumption="only that state is wanted")


def _runs_one_way(layer: Built) -> bool:
    """The last layer of a bidirectional one has two states."""
    call = layer.span.node if layer.span else None
    if not isinstance(call, ast.Call) or any(keyword.arg is None for keyword in call.keywords):
        return False
    flag = argument(layer.span, "bidirectional", 6)
    return flag is None or literal_at(flag) is False


def _batch_first(message: str, layer: Built) -> Reading | None:
    if argument(layer.span, "batch_first"):
        return None
    fix = putting_batch_first(layer.span)
    return Reading(message, layer.location, "reads the batch from dimension 1", fixes=[fix])


def _difference(clash: Clash) -> tuple[int | None, Size | None, Size | None]:
    if clash.conflict is not None:
        return clash.conflict.dim, clash.found, clash.expected
    told = _TOLD.search(clash.message)
    wanted, given = (
        [int(n) for n in re.findall(r"\d+", text)] for text in (told.groups() if told else ("", ""))
    )
    axes = range(-len(wanted), 0) if len(wanted) == len(given) <= len(_MEANINGS) else ()
    return next(
        ((at, given[at], wanted[at]) for at in axes if given[at] != wanted[at]), (None,) * 3
    )


def _resized(clash: Clash, axis: int, found: Size | None, expected: Size | None) -> Fix | None:
    """An LSTM has two states, and one edit mends both."""
    states = [side for name, side in clash.sides.items() if name.startswith("hx")]
    steps = {step.location: step for side in states if (step := shaped_by(side))}
    edits = []
    for step in steps.values():
        sizes = size_arguments(step.span, of_tensor=False) if step.name in _CREATORS else []
        if len(sizes) != len(step.dims) or not isinstance(expected, int) or axis == -2:
            return None
        is_double = (
            isinstance(found, int) and expected == 2 * found and whole_number(sizes[axis]) is None
        )
        edits.append(
            wrap(sizes[axis], "2 * {}") if is_double else replace(sizes[axis], str(expected))
        )
    return make_fix(f"Make that size {expected}", *edits, assumption="the layer is as intended")

"""Misuses of accelerate's `prepare`, which returns its arguments wrapped and in order."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.findings import Edit
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Span
from torchsleuth_rules.huggingface.clues import clue
from torchsleuth_rules.support.calls import given_to, plain_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.names import LOADER
from torchsleuth_rules.support.places import child, parent, start_of


def misused(facts: Facts) -> Iterator[tuple[str, list[Suspicion]]]:
    for prepare in facts.operations("accelerate.Accelerator.prepare"):
        call = prepare.span
        names = [plain_name(given) or "" for given in given_to(call)]
        if not all(names):
            continue
        if swapped := list(_swapped(call, names)):
            yield "the results of `prepare` are taken in another order than it gives them", swapped
        elif prepare.discarded and _wraps_something(prepare):
            edit = Edit(start_of(call.location), f"{', '.join(names)} = ")
            fix = make_fix("Keep the results", [edit], assumption="the names may be bound here")
            note = "the loader stays on the CPU, and is not split among the processes"
            yield "the results of `prepare` are thrown away", list(clue(call, note, fix))


def _swapped(call: Span, names: list[str]) -> Iterator[Suspicion]:
    match parent(call):
        case ast.Assign([ast.Tuple(parts) | ast.List(parts)]):
            taken = [child(call, part) for part in parts]
            texts = [target.text for target in taken]
            if texts != names and sorted(texts) == sorted(names):
                wrong = [(t, name) for t, name in zip(taken, names, strict=True) if t.text != name]
                edits = [Edit(target.location, name) for target, name in wrong]
                fix = make_fix("Take them in order", edits, assumption="no swap was meant")
                yield from clue(wrong[0][0], f"gets the prepared `{wrong[0][1]}`", fix)


def _wraps_something(prepare: Operation) -> bool:
    """Whether a loader is prepared. A model is moved in place, so its result may be dropped."""
    values = (operand.value for operand in prepare.operands.values())
    return any(isinstance(value, Instance) and LOADER in value.kinds for value in values)

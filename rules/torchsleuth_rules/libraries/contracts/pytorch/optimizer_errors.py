"""Maps optimizer errors to the setup mistakes to look for when the interpreter saw none."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from torchsleuth.blame.site import Suspicion
from torchsleuth.engine.matching import normalized
from torchsleuth.engine.rule import Failure
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.pytorch import optimizer_setups as setups
from torchsleuth_rules.support.suspicions import RIVAL

_Reader = Callable[[setups.Setup], Iterable[Suspicion]]

# For each error pattern: its meaning, the advice, and the function that finds suspect lines.
_OWN: dict[str, tuple[str, str, _Reader]] = {
    "some parameters appear in more than one parameter group": (
        "a parameter is in two of the optimizer's groups",
        "Fill the groups in one pass over `model.named_parameters()`, which names a shared "
        "weight once.",
        setups.overlapping_groups,
    ),
    "initial_?lr.? is not specified in param_?groups": (
        "the scheduler is told to resume, but its optimizer is a new one",
        "Leave `last_epoch` at -1, and resume with the `load_state_dict` of both.",
        setups.resumed_schedule,
    ),
    r"Tried to step \d+ times. The specified number of total steps": (
        "the schedule has run out",
        "Give `OneCycleLR` the number of calls of its `step()`, over all epochs.",
        setups.short_cycle,
    ),
    "(?<!Sparse)(?:Adam|RMSprop|Adadelta|Rprop)\\w{0,2} does not support sparse gradients": (
        "the optimizer is given a sparse gradient, which it cannot use",
        "Give sparse embeddings to a `SparseAdam` of their own, or make them dense.",
        setups.sparse_gradients,
    ),
    "SparseAdam does not support dense gradients": (
        "`SparseAdam` is given a dense gradient, which it cannot use",
        "Give it only embeddings with `sparse=True`, and the rest to another optimizer.",
        setups.dense_gradients,
    ),
    "optimizer can only optimize Tensors, but one of the params is (?!omegaconf)": (
        "the optimizer is given something other than a tensor",
        "Give the optimizer one flat list of parameters, or a list of groups.",
        setups.not_tensors,
    ),
}
# Errors that other rules report. If the flag is set, an optimizer's code must have raised it.
_OF_OTHERS: tuple[tuple[str, bool, _Reader], ...] = (
    ("same device|expected device|cuda.{0,80}cpu|cpu.{0,80}cuda", True, setups.state_left_behind),
    ("must match the size|match the broadcast shape", True, setups.state_of_other_weights),
    ("loaded state dict .{0,40}parameter group", False, setups.other_groups),
    ("optimizer got an empty parameter list", False, setups.no_parameters),
)
_IN_OPTIMIZER = re.compile(r"torch[/\\]optim[/\\]")


def optimizer_clues(failure: Failure) -> Iterator[Suspicion]:
    is_inside = any(_IN_OPTIMIZER.search(frame.path) for frame in failure.incident.frames[-1:])
    message = normalized(failure.incident.message)
    own = ((error, False, read) for error, (_, _, read) in _OWN.items())
    for error, must_be_inside, read in (*own, *_OF_OTHERS):
        is_met = (is_inside or not must_be_inside) and re.search(error, message, re.IGNORECASE)
        if is_met and failure.facts:
            yield from read(setups.Setup(failure, failure.facts))


def _faults(told: str, read: _Reader, failure: Failure) -> Iterator[Fault]:
    """Yields a fault for the strongest clue, and for any that is nearly as strong."""
    clues = read(setups.Setup(failure, failure.facts)) if failure.facts else ()
    ranked = sorted(clues, key=lambda found: -found.strength)
    for found in ranked:
        if found.place and found.strength >= ranked[0].strength - RIVAL:
            fixes = tuple(other.fix for other in ranked if other.place == found.place)
            yield Fault(f"{told}: this {found.note}", found.place, fixes)


CONTRACTS = tuple(
    Contract("invalid-argument", (error,), in_run=partial(_faults, told, read), advice=advice)
    for error, (told, advice, read) in _OWN.items()
)

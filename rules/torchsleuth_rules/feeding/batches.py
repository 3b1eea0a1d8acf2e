"""What a rehearsal saw of the batches, and which of them came again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack

FEWEST_ALIKE = 6


@dataclass(frozen=True)
class Loader:
    """What the first pass over a training loader showed.

    `batches` and `samples` are fingerprints. `method` is the user's `__iter__` or `__getitem__`,
    and `sampler` is where a `DistributedSampler` was made. `restarts` counts the steps at which the
    loader was started again and gave the same batch.
    """

    made: Stack = ()
    started: Stack = ()
    method: Stack = ()
    initializer: Stack = ()
    sampler: Stack = ()
    dataset: str = ""
    workers: int = 0
    streams: bool = False
    is_shuffled: bool = False
    restarts: int = 0
    batches: tuple[int, ...] = ()
    samples: tuple[int, ...] = ()
    rows: int = 0
    distinct_rows: int = 0
    distinct_by_worker: int = 0
    shared_generator: str = ""


@dataclass(frozen=True)
class Seed:
    """A seed that a global generator was given before `times` different steps."""

    stack: Stack = ()
    seed: str = ""
    times: int = 0


@dataclass(frozen=True)
class Batches(Reading):
    """The batches that one rank trained on.

    `steps` has a fingerprint of each step's inputs and targets. `stack` is the call of the model.
    """

    gauge = "batches"

    stack: Stack = ()
    is_replicated: bool = False
    steps: tuple[int, ...] = ()
    loaders: tuple[Loader, ...] = ()
    seeds: tuple[Seed, ...] = ()


def has_repeats(readings: Sequence[Batches]) -> bool:
    first = readings[0]
    return (
        steps_repeat(first)
        or bool(same_on_all_ranks(readings) or overlap_of_ranks(readings))
        or any(
            loader.restarts or loader.shared_generator or is_stuck(loader) or workers_repeat(loader)
            for loader in first.loaders
        )
    )


def is_stuck(loader: Loader) -> bool:
    """Whether the loader always gives the same batch, apart from a shorter last one."""
    return len(loader.batches) >= FEWEST_ALIKE - 2 and len(set(loader.batches[:-1])) == 1


def workers_repeat(loader: Loader) -> bool:
    """Whether the workers repeat each other's data.

    Sampling with replacement does not count: it repeats within a worker as much as between two.
    """
    if loader.workers < 2 or len(loader.batches) < 2:
        return False
    turns = range(0, len(loader.batches) - 1, loader.workers)
    twins = sum(loader.batches[at] == loader.batches[at + 1] for at in turns)
    if twins * 2 > len(turns) and not is_stuck(loader):
        return True
    is_each_new = loader.distinct_by_worker >= 0.99 * loader.rows
    return loader.streams and is_each_new and loader.distinct_rows <= 0.85 * loader.rows


def steps_repeat(batches: Batches) -> bool:
    return len(batches.steps) >= FEWEST_ALIKE and len(set(batches.steps)) <= 0.6 * len(
        batches.steps
    )


def same_on_all_ranks(readings: Sequence[Batches]) -> int:
    """The number of batches that are equal on all ranks, or 0 unless nearly all are.

    The loaders' batches are compared too, since each rank may add its own noise to them.
    """
    by_step = [reading.steps for reading in readings]
    by_loader = [next((loader.batches for loader in r.loaders), ()) for r in readings]
    for lists in (by_step, by_loader) if len(readings) > 1 else ():
        turns = list(zip(*lists, strict=False))
        same = [turn for turn in turns if len(set(turn)) == 1]
        if len(set(same)) >= 3 and len(same) >= 0.9 * len(turns):
            return len(same)
    return 0


def overlap_of_ranks(readings: Sequence[Batches]) -> int:
    """Counts the samples that two ranks share because each shuffles the whole dataset.

    Returns 0 if repeats in the data itself could explain them.
    """
    loaders = [reading.loaders[0] for reading in readings[:2] if reading.loaders]
    if len(loaders) < 2 or not all(loader.is_shuffled for loader in loaders):
        return 0
    overlap = len(set(loaders[0].samples) & set(loaders[1].samples))
    repeated = sum(len(loader.samples) - len(set(loader.samples)) for loader in loaders)
    return overlap if overlap >= 10 * (repeated + 1) else 0

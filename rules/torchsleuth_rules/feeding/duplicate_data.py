from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Location, Related, Severity
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Span
from torchsleuth_rules.feeding import repeats
from torchsleuth_rules.feeding.repeats import Batches, Loader, Seed
from torchsleuth_rules.feeding.tracing import Sources, parts, place_of
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.names import LOADER
from torchsleuth_rules.support.places import child, header, parent
from torchsleuth_rules.support.steps import BACKWARD, loops_around
from torchsleuth_rules.support.wording import code

TRAINING = """
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

torch.manual_seed(0)
rows = torch.randn(64, 4)
model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
seen = []


def train_on(x):
    seen.append(x.sum().item())
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

"""
STREAM = (
    TRAINING
    + """
class Stream(IterableDataset):
    def __iter__(self):
        {body}


for x in DataLoader(Stream(), batch_size=8, num_workers={workers}):
    train_on(x)
"""
)
STEPS = (
    TRAINING
    + """
loader = DataLoader(TensorDataset(rows), batch_size={size})
batches = iter(loader)
for step in range(8):
    train_on(next({source})[0])
"""
)
_SHARED = """worker = torch.utils.data.get_worker_info()
        yield from rows[worker.id :: worker.num_workers]"""
_REPEATED = "len(set(seen)) < len(seen)"
_FEWEST = 6
# With any of these about, what a dataset goes through may divide itself.
_SELF_DIVIDING = {
    *("get_worker_info", "worker_init_fn", "datasets", "webdataset", "torchdata", "streaming"),
    *("litdata", "Queue", "queue", "zmq", "socket", "redis", "kafka", "getpid", "ray"),
}


class DuplicateData(Rule):
    """Training sees the same batches where it should see different ones.

    Each worker of a `DataLoader` runs the whole of an `IterableDataset`, unless that divides itself
    by `get_worker_info()`. Ranks without a `DistributedSampler` read the same data, and workers or
    ranks that are seeded alike draw the same numbers. `next(iter(loader))`, a seed that is set
    inside the loop, or a `__getitem__` that ignores its index gives one batch over and over.

    A rehearsal compares fingerprints of the batches. Later epochs, validation and training on the
    whole dataset at once are left alone, as are ranks that share a batch to divide the model.
    """

    name = "duplicate-data"
    examples = (
        Example(
            bad=STREAM.format(body="yield from rows", workers=2),
            fixed=STREAM.format(body=_SHARED, workers=2),
            symptom=_REPEATED,
            near_misses=(
                STREAM.format(body="yield from rows", workers=1),
                STREAM.format(body="yield from torch.randn(64, 4)", workers=2),
            ),
        ),
        Example(
            bad=STEPS.format(size=8, source="iter(loader)"),
            fixed=STEPS.format(size=8, source="batches"),
            symptom=_REPEATED,
            near_misses=(STEPS.format(size=64, source="iter(loader)"),),
            static=False,
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for made in facts.operations(LOADER):
            workers, dataset = made.number("num_workers"), made.value("dataset")
            count = workers.constant if workers else None
            if not (count and count > 1 and isinstance(dataset, Instance) and dataset.cls):
                continue
            bodies = (vars(cls.span.node)["body"] for cls in dataset.cls.order[:1])
            method = next(
                (n for b in bodies for n in b if getattr(n, "name", "") == "__iter__"), None
            )
            if method and _is_undivided(made, dataset, facts):
                stream = child(dataset.cls.span, method)
                source = repeats.first_loop(stream)
                yield self.finding(
                    f"`{dataset.name}` does not divide its data between the {count:.0f} workers, "
                    f"so each sample comes {count:.0f} times",
                    source.location if source else header(stream),
                    related=[Related(made.location, "each of its workers runs `__iter__`")],
                    fixes=[repeats.sharding(stream)],
                )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        readings = measured.readings.each(Batches)
        if not readings or not _has_repeats(readings):
            return
        sources, first = Sources.of(measured), readings[0]
        found = [
            *(finding for loader in first.loaders for finding in self._of_loader(loader, sources)),
            *self._of_steps(first, sources),
            *self._of_ranks(readings, sources),
        ]
        yield from sorted(found, key=lambda finding: finding.severity == "hint")[:1]

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        readings = after.each(Batches)
        return bool(readings) and not _has_repeats(readings)

    def _found(
        self,
        seen: str,
        cause: str,
        place: Location | None,
        *related: Related | None,
        fix: Fix | None = None,
        severity: Severity = "warning",
    ) -> Finding:
        return self.finding(
            f"{seen}: {cause}" if cause else seen,
            place,
            severity=severity,
            related=[r for r in related if r and place and r.location.line != place.line],
            evidence=[Evidence("rehearsal", seen)],
            fixes=[fix],
        )

    def _of_loader(self, loader: Loader, sources: Sources) -> Iterator[Finding]:
        call = sources.call(loader.made, "DataLoader")
        place = place_of(call, loader.made)
        made = Related(place, "the loader is made here") if place else None
        method = sources.definition(loader.method)
        seed = _seed_of(loader, sources)
        if loader.restarts >= _FEWEST - 2:
            restart = repeats.restart_in([p for s in sources.at(loader.started) for p in parts(s)])
            yield self._found(
                f"{loader.restarts + 1} steps in a row trained on the loader's first batch",
                f"{code(restart) if restart else 'this'} starts it again each time",
                place_of(restart, loader.started),
                made,
            )
        elif _is_stuck(loader):
            seen = f"the loader gave one same batch {len(loader.batches)} times"
            if method and not loader.streams and (lookup := repeats.in_place_of_index(method)):
                cause = f"`{loader.dataset}.__getitem__` does not use the index that it is given"
                yield self._found(seen, cause, lookup.location, made)
            elif method and (seeds := repeats.seedings(sources.run_by(method))):
                yield self._reseeded(seen, seeds[0], "for every sample")
            else:
                yield self._found(seen, "", place, severity="hint")
        elif _workers_repeat(loader):
            seen = f"{loader.distinct_rows} of the first {loader.rows} samples were distinct"
            body = sources.run_by(method) if method else []
            knows_worker = any(last_name(span.node) == "get_worker_info" for span in body)
            is_endless = any(isinstance(span.node, ast.While) for span in body)
            if loader.streams and not (seed and repeats.has_draw(body) and is_endless):
                source = method and repeats.first_loop(method)
                is_resampled = is_endless and len(set(loader.batches)) == len(loader.batches)
                yield self._found(
                    seen,
                    f"each of the {loader.workers} workers goes through the same data of "
                    f"`{loader.dataset}`",
                    source.location if source else header(method) if method else place,
                    made,
                    Related(seed.location, "every worker gets this seed") if seed else None,
                    fix=repeats.sharding(method) if method and not knows_worker else None,
                    severity="hint" if is_resampled else "warning",
                )
            else:
                cause = f"the {loader.workers} workers draw the same random numbers"
                yield self._found(seen, cause, seed.location if seed else place, made)
        elif loader.shared_generator:
            yield self._found(
                f"two workers drew the same numbers from `{loader.shared_generator}`",
                "their batches get the same random changes",
                seed.location if seed else place,
                made,
            )

    def _reseeded(self, seen: str, seed: Span, when: str) -> Finding:
        is_statement = isinstance(parent(seed), ast.Expr)
        return self._found(
            seen,
            f"{code(seed)} starts the random numbers again {when}",
            seed.location,
            fix=edits.make_fix(
                "Do not seed here",
                statements.delete_statement(seed) if is_statement else (),
                assumption="the run is seeded once, at its start",
            ),
        )

    def _of_steps(self, batches: Batches, sources: Sources) -> Iterator[Finding]:
        """Alike steps are a fault only with a sign that the loop was meant to get new data."""
        steps, loop = batches.steps, repeats.loop_around(batches.stack, sources)
        if not _steps_repeat(batches) or loop is None:
            return
        distinct = len(set(steps))
        seen = f"{len(steps)} steps trained on " + (
            "one same batch" if distinct == 1 else f"only {distinct} different batches"
        )
        body = sources.run_by(loop)
        inside = set(body)
        making = [span for span in sources.behind(sources.at(batches.stack)) if span in inside]
        lines = {(span.file.path, span.location.line): span for span in reversed(body)}
        seeds = [
            call
            for seed in batches.seeds
            if seed.times > 1 and all((p.path, p.line) in lines for p in seed.stack[-1:])
            if (call := sources.call(seed.stack, "manual_seed", "seed"))
        ]
        is_constant = distinct <= 2
        seeds += repeats.own_seedings(making) if is_constant else []
        is_drawn = repeats.has_draw(making) and not batches.loaders
        is_shuffled = is_constant and any(loader.restarts for loader in batches.loaders)
        if seeds and (is_drawn or is_shuffled):
            yield self._reseeded(seen, seeds[0], "inside the loop")
        elif is_constant and not batches.loaders and (restart := _new_generator(making, sources)):
            yield self._found(seen, f"{code(restart)} starts again each time", restart.location)
        elif is_constant:
            has_news = any(len(set(loader.batches)) >= _FEWEST for loader in batches.loaders)
            if variable := repeats.unused_variable(loop, has_news):
                place = place_of(sources.statement(batches.stack), batches.stack)
                cut = next((s for s in making if isinstance(s.node, ast.Subscript)), None)
                yield self._found(
                    seen,
                    f"the loop never reads {code(variable)}",
                    cut.location if cut else place,
                    Related(variable.location, "this changes from step to step"),
                )

    def _of_ranks(self, readings: Sequence[Batches], sources: Sources) -> Iterator[Finding]:
        same = _same_on_all_ranks(readings)
        overlap = _overlap_of_ranks(readings)
        if not same and not overlap:
            return
        first = readings[0]
        seen = f"all {len(readings)} ranks trained on the same {same} batches"
        seen = seen if same else f"{overlap} samples of one epoch went to more than one rank"
        loader = next(iter(first.loaders), None)
        method = loader and sources.definition(loader.method)
        making = sources.behind(sources.at(first.stack))
        is_random = repeats.has_draw(sources.run_by(method) if method else [])
        if loader and not (is_random and (loader.streams or loader.sampler)):
            stack = loader.sampler or loader.made
            place = place_of(sources.call(stack, "DistributedSampler", "DataLoader"), stack)
            cause = "this loader has no `DistributedSampler`"
            if loader.sampler:
                cause = "this sampler gives each of them the same share"
            elif loader.streams and method:
                cause = f"`{loader.dataset}` does not divide its data between them"
                place = (repeats.first_loop(method) or method).location
        else:
            shared = [s for s in first.seeds if all(s.seed in _seeds(r) for r in readings)]
            own = (
                _seed_of(loader, sources)
                if loader
                else next(iter(repeats.own_seedings(making)), None)
            )
            seed = own or (_seeding_in(shared, sources) if shared else None)
            is_seeded = seed is not None and (is_random or repeats.has_draw(making))
            cause = f"{code(seed)} seeds them alike" if seed and is_seeded else ""
            loop = repeats.loop_around(first.stack, sources)
            place = seed.location if seed and cause else header(loop) if loop else None
        # Without a wrapper that averages gradients, they may be dividing the model.
        severity: Severity = "warning" if first.is_replicated else "hint"
        yield self._found(seen, cause, place, severity=severity)


def _seeding_in(seeds: list[Seed], sources: Sources) -> Span | None:
    return sources.call(seeds[-1].stack, "manual_seed", "seed", "seed_everything", "set_seed")


def _seeds(batches: Batches) -> set[str]:
    return {seed.seed for seed in batches.seeds}


def _has_repeats(readings: Sequence[Batches]) -> bool:
    first = readings[0]
    return (
        _steps_repeat(first)
        or bool(_same_on_all_ranks(readings) or _overlap_of_ranks(readings))
        or any(
            loader.restarts
            or loader.shared_generator
            or _is_stuck(loader)
            or _workers_repeat(loader)
            for loader in first.loaders
        )
    )


def _is_stuck(loader: Loader) -> bool:
    """The last batch may be shorter."""
    return len(loader.batches) >= _FEWEST - 2 and len(set(loader.batches[:-1])) == 1


def _workers_repeat(loader: Loader) -> bool:
    """A sampler that draws with replacement repeats within a worker as much as between two."""
    if loader.workers < 2 or len(loader.batches) < 2:
        return False
    turns = range(0, len(loader.batches) - 1, loader.workers)
    twins = sum(loader.batches[at] == loader.batches[at + 1] for at in turns)
    if twins * 2 > len(turns) and not _is_stuck(loader):
        return True
    is_each_new = loader.distinct_by_worker >= 0.99 * loader.rows
    return loader.streams and is_each_new and loader.distinct_rows <= 0.85 * loader.rows


def _steps_repeat(batches: Batches) -> bool:
    return len(batches.steps) >= _FEWEST and len(set(batches.steps)) <= 0.6 * len(batches.steps)


def _same_on_all_ranks(readings: Sequence[Batches]) -> int:
    """How many batches were, if nearly all. Each rank may add noise of its own to a loader's."""
    by_step = [reading.steps for reading in readings]
    by_loader = [next((loader.batches for loader in r.loaders), ()) for r in readings]
    for lists in (by_step, by_loader) if len(readings) > 1 else ():
        turns = list(zip(*lists, strict=False))
        same = [turn for turn in turns if len(set(turn)) == 1]
        if len(set(same)) >= 3 and len(same) >= 0.9 * len(turns):
            return len(same)
    return 0


def _overlap_of_ranks(readings: Sequence[Batches]) -> int:
    """Where each shuffles the whole dataset in its own way. The data itself may have repeats."""
    loaders = [reading.loaders[0] for reading in readings[:2] if reading.loaders]
    if len(loaders) < 2 or not all(loader.is_shuffled for loader in loaders):
        return 0
    overlap = len(set(loaders[0].samples) & set(loaders[1].samples))
    repeated = sum(len(loader.samples) - len(set(loader.samples)) for loader in loaders)
    return overlap if overlap >= 10 * (repeated + 1) else 0


def _seed_of(loader: Loader, sources: Sources) -> Span | None:
    """Where its workers, or else its dataset, make or seed a generator."""
    method = sources.definition(loader.method)
    owner = method and parent(method)
    places = (
        sources.definition(loader.initializer) or sources.call(loader.initializer),
        method,
        child(method, owner) if method and owner else None,
    )
    found = (seed for place in places if place for seed in repeats.seedings(sources.run_by(place)))
    return next(found, None)


def _new_generator(making: list[Span], sources: Sources) -> Span | None:
    """`next(batches())`, where `batches` yields in a loop."""
    restart = repeats.restart_in(making)
    body = sources.run_by(restart) if restart else []
    return restart if any(isinstance(span.node, ast.Yield) for span in body) else None


def _is_undivided(made: Operation, dataset: Instance, facts: Facts) -> bool:
    """Whether the script trains on it, and nothing in it can differ from one worker to the next."""
    trace = made.trace
    backward = (operation for operation in trace.operations if operation.name == BACKWARD)
    is_trained_on = any(
        loop.scope.subject is made.result for b in backward for loop in loops_around(b)
    )
    if not (trace.is_script and is_trained_on and dataset.cls) or "**" in made.operands:
        return False
    if not any(kind.endswith("IterableDataset") for kind in dataset.cls.libraries):
        return False
    paths = {trace.path, *trace.reached.values(), *(c.span.file.path for c in dataset.cls.order)}
    if any(file and file.words & _SELF_DIVIDING for file in map(facts.syntax, paths)):
        return False
    body = Sources(facts, paths).run_by(dataset.cls.span)
    draws = [span for span in body if repeats.has_draw([span])]
    # What is drawn from a generator with a seed of its own is the same in every worker.
    is_fixed = all("generator=" in draw.text for draw in draws) and bool(repeats.seedings(body))
    is_simulated = any(last_name(span.node) in ("step", "reset") for span in body)
    return (not draws or is_fixed) and not is_simulated and len(dataset.cls.order) == 1

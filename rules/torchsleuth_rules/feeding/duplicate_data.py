from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Location, Related, Severity
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Instance, Span
from torchsleuth_rules.feeding import repeats, streams
from torchsleuth_rules.feeding.batches import (
    FEWEST_ALIKE,
    Batches,
    Loader,
    has_repeats,
    is_stuck,
    overlap_of_ranks,
    same_on_all_ranks,
    steps_repeat,
    workers_repeat,
)
from torchsleuth_rules.feeding.tracing import Sources, parts, place_of
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.names import LOADER
from torchsleuth_rules.support.places import child, header, parent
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
_SEEDERS = ("manual_seed", "seed", "seed_everything", "set_seed")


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
            if method and streams.is_undivided(made, dataset, facts):
                stream = child(dataset.cls.span, method)
                source = streams.first_loop(stream)
                yield self.finding(
                    f"`{dataset.name}` does not divide its data between the {count:.0f} workers, "
                    f"so each sample comes {count:.0f} times",
                    source.location if source else header(stream),
                    related=[Related(made.location, "each of its workers runs `__iter__`")],
                    fixes=[streams.sharding(stream)],
                )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        readings = measured.readings.each(Batches)
        if not readings or not has_repeats(readings):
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
        return bool(readings) and not has_repeats(readings)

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
        seed = repeats.seed_of(loader, sources)
        if loader.restarts >= FEWEST_ALIKE - 2:
            restart = repeats.restart_in([p for s in sources.at(loader.started) for p in parts(s)])
            yield self._found(
                f"{loader.restarts + 1} steps in a row trained on the loader's first batch",
                f"{code(restart) if restart else 'this'} starts it again each time",
                place_of(restart, loader.started),
                made,
            )
        elif is_stuck(loader):
            seen = f"the loader gave one same batch {len(loader.batches)} times"
            if method and not loader.streams and (lookup := repeats.in_place_of_index(method)):
                cause = f"`{loader.dataset}.__getitem__` does not use the index that it is given"
                yield self._found(seen, cause, lookup.location, made)
            elif method and (seeds := repeats.seedings(sources.run_by(method))):
                yield self._reseeded(seen, seeds[0], "for every sample")
            else:
                yield self._found(seen, "", place, severity="hint")
        elif workers_repeat(loader):
            seen = f"{loader.distinct_rows} of the first {loader.rows} samples were distinct"
            body = sources.run_by(method) if method else []
            knows_worker = any(last_name(span.node) == "get_worker_info" for span in body)
            is_endless = any(isinstance(span.node, ast.While) for span in body)
            if loader.streams and not (seed and repeats.has_draw(body) and is_endless):
                source = method and streams.first_loop(method)
                is_resampled = is_endless and len(set(loader.batches)) == len(loader.batches)
                yield self._found(
                    seen,
                    f"each of the {loader.workers} workers goes through the same data of "
                    f"`{loader.dataset}`",
                    source.location if source else header(method) if method else place,
                    made,
                    Related(seed.location, "every worker gets this seed") if seed else None,
                    fix=streams.sharding(method) if method and not knows_worker else None,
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
        """Reports repeated steps, but only with a sign that the loop was meant to get new data."""
        steps, loop = batches.steps, repeats.loop_around(batches.stack, sources)
        if not steps_repeat(batches) or loop is None:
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
        elif (
            is_constant
            and not batches.loaders
            and (restart := repeats.new_generator(making, sources))
        ):
            yield self._found(seen, f"{code(restart)} starts again each time", restart.location)
        elif is_constant:
            has_news = any(len(set(loader.batches)) >= FEWEST_ALIKE for loader in batches.loaders)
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
        same = same_on_all_ranks(readings)
        overlap = overlap_of_ranks(readings)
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
                place = (streams.first_loop(method) or method).location
        else:
            common = set.intersection(*({s.seed for s in r.seeds} for r in readings))
            shared = [s.stack for s in first.seeds if s.seed in common]
            own = (
                repeats.seed_of(loader, sources)
                if loader
                else next(iter(repeats.own_seedings(making)), None)
            )
            seed = own or (sources.call(shared[-1], *_SEEDERS) if shared else None)
            is_seeded = seed is not None and (is_random or repeats.has_draw(making))
            cause = f"{code(seed)} seeds them alike" if seed and is_seeded else ""
            loop = repeats.loop_around(first.stack, sources)
            place = seed.location if seed and cause else header(loop) if loop else None
        # Without a wrapper that averages gradients, the ranks may be splitting the model instead.
        severity: Severity = "warning" if first.is_replicated else "hint"
        yield self._found(seen, cause, place, severity=severity)

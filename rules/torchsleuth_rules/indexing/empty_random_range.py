from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import NONE, Number, Origin, Span, Tensor, describe
from torchsleuth_rules.indexing.populations import Population, population_at, population_of
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.blame import amended, report
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.clashes.batches import dropping_last
from torchsleuth_rules.support.dataflow import binder, last_name, own_statements
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import literal_at, set_literal
from torchsleuth_rules.support.places import function_of, is_quoted
from torchsleuth_rules.support.statements import insert_after
from torchsleuth_rules.support.wording import callee, code

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation, Setting

_PROGRAM = """
import numpy as np
import torch
from torch.utils.data import DataLoader


def contrast(rows):
    count = rows.size(0)
    others = (np.arange(count) + 1 + np.random.randint(0, count - 1, size=count)) % count
    return (rows * rows[others]).sum()


for batch in DataLoader(torch.randn({rows}, 3), batch_size=4{options}):
    loss = contrast(batch)
"""


class EmptyRandomRange(Rule):
    """A random draw is asked for from a range with nothing in it.

    `randint(0, n - 1)` in NumPy and torch excludes its upper bound, so it has nothing to draw
    when `n` is 1. Sampling more items than there are fails in the same way. Widening the range
    stops this error, but may hand the next line an index that is out of range.
    """

    name = "empty-random-range"
    concerns = "size"
    advice = (
        "Find out why the population is so small here: often a batch holds a single row.",
        "If that is legitimate, skip this term for such batches.",
    )
    signatures = (
        Signature(r"\bhigh <= 0|\blow >= high", operations=("randint",)),
        Signature(
            r"max must be greater than min, but got: min = (?P<low>-?\d+), max = "
            r"(?P<high>-?\d+)",
            operations=("randint",),
        ),
        Signature(
            r"expects .?from.? to be less than .?to.?, but got from=(?P<low>-?\d+) >= "
            r"to=(?P<high>-?\d+)",
            operations=("randint",),
        ),
        Signature(
            r"empty range (?:for|in) rand(?:range"
            r"|int)(?:\(\))? ?(?:\((?P<low>-?\d+), ?(?P<high>-?\d+))?",
            operations=("randint", "randrange"),
        ),
        Signature(
            "a.? (?:must be greater than 0|cannot be empty|must be a positive integer) "
            "unless no samples|Cannot choose from an empty sequence",
            operations=("choice",),
        ),
        Signature(
            "Sample larger than population|Cannot take a larger sample than population",
            operations=("sample", "choice"),
        ),
        Signature("cannot sample n_?sample > prob_?dist", operations=("multinomial",)),
    )
    examples = (
        Example(
            bad=_PROGRAM.format(rows=9, options=""),
            fixed=_PROGRAM.format(rows=9, options=", drop_last=True"),
            raises="high <= 0|low >= high",
            near_misses=(_PROGRAM.format(rows=10, options=""),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for conflict in facts.conflicts(self.name):
            yield self._from_source(conflict, facts)

    def diagnose(self, failure: Failure) -> Finding:
        seen = failure.observation
        population = population_at(failure)
        if failure.suspects:
            finding = failure.suspects[0]
        else:
            # Skipping a term that fails on every step would hide a run that learns nothing.
            is_rare = failure.incident.count == 1 and not failure.incident.swallowed
            facts = failure.facts if population and not is_quoted(population.draw) else None
            finding = self.finding(
                _headline(population) if population else "a random draw has an empty range",
                population.draw.location if population and facts else failure.site,
                certainty="likely" if facts else "unknown",
                fixes=[_guarded(population, facts) if facts and is_rare else None],
                advice=self.advice,
            )
        return amended(finding, evidence=_evidence(seen, population), related=_settings(seen))

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        """Suspects the draw itself, which has to allow for a legitimately small population."""
        if site.is_crash:
            yield Suspicion("does not allow for so few", strength=0.5)

    def _from_source(self, conflict: Conflict, facts: Facts) -> Finding:
        draw, size = conflict.operation.span, conflict.found
        if conflict.variant == "population":
            wanted, there = (describe(side or NONE) for side in (size, conflict.expected))
            asked = f"{callee(draw)} is asked for {wanted} different items"
            return report(self, conflict, f"{asked}, but there are only {there}")
        population = population_of(draw)
        loader = next((o for o in (size.origins if size else ()) if o.role == "batch"), None)
        if conflict.certain:
            budget = _budget(size) if population.least == 2 else None
            when, fixes = ", as it is on every step" if budget else "", [_doubled(budget)]
        else:
            when = ", as in the last batch" if loader else ""
            fixes = [_guarded(population, facts), _dropping_last(loader)]
        return report(self, conflict, _headline(population) + when, fixes=fixes, advice=self.advice)


def _headline(population: Population) -> str:
    draw = callee(population.draw)
    pool = argument(population.draw, "population", 0)
    if population.count is None or population.least is None:
        is_pool = pool and last_name(population.draw.node) in ("sample", "choice", "choices")
        if pool and is_pool:
            return f"{draw} needs more items than {code(pool)} holds"
        return f"{draw} has an empty range to draw from"
    return f"{draw} has nothing to draw when {code(population.count)} is {population.least - 1}"


def _budget(size: object) -> Origin | None:
    """The only default or config value that the size depends on, if there is just one."""
    origins = size.origins if isinstance(size, Number) else ()
    settings = {origin.span: origin for origin in origins if origin.role in ("default", "config")}
    return next(iter(settings.values())) if len(settings) == 1 else None


def _doubled(budget: Origin | None) -> Fix | None:
    value = literal_at(budget.span) if budget else None
    if budget is None or type(value) is not int or value < 1:
        return None
    return make_fix(
        f"Raise `{budget.note}` to {2 * value}, so that a batch has at least two rows",
        set_literal(budget.span, 2 * value),
        assumption="batches of twice the size fit in memory",
    )


def _dropping_last(loader: Origin | None) -> Fix | None:
    span = loader.span if loader else None
    return dropping_last(span) if library_name(span).endswith("DataLoader") else None


def _guarded(population: Population | None, facts: Facts) -> Fix | None:
    """Adds an early return of zero to a function that computes one term of a loss."""
    if population is None or population.count is None or population.least is None:
        return None
    count, function = population.count, function_of(population.draw)
    rows = population.rows
    if (
        function is None
        or rows is None
        or not _is_tensor(rows, facts)
        or not _returns_scalar(function, facts)
    ):
        return None
    statement = binder(count)
    if statement is None or statement.node not in getattr(function.node, "body", ()):
        return None
    guard = f"if {count.text} < {population.least}:\n    return {rows.text}.sum() * 0.0"
    return make_fix(
        f"Count this term as zero when {code(count)} is below {population.least}",
        insert_after(statement, guard),
        assumption="such batches are rare; if every batch is this small, the term is never trained",
    )


def _is_tensor(rows: Span, facts: Facts) -> bool:
    """Whether `rows` is seen used as a torch tensor, rather than a list or an array."""
    function = function_of(rows)
    lines = range(rows.location.line, function.location.last_line + 1) if function else ()
    return any(
        isinstance(operand.value, Tensor) and operand.value.library == "torch"
        for line in lines
        for operation in facts.operations_at(rows.file.path, line)
        for operand in operation.operands.values()
        if operand.text == rows.text
    )


def _returns_scalar(function: Span, facts: Facts) -> bool:
    returns = [node for node in own_statements(function.node) if isinstance(node, ast.Return)]
    results: list[Operation] = [
        operation
        for node in returns
        for operation in facts.operations_at(function.file.path, node.lineno)
        if operation.span.node is node.value
    ]
    ranks = {getattr(operation.result, "rank", None) for operation in results}
    return len(returns) == 1 and ranks == {0}


def _evidence(seen: Observation | None, population: Population | None) -> list[Evidence]:
    if seen is None:
        return []
    count = seen.value(population.count.text) if population and population.count else None
    lines = observed.value_evidence([*([count] if count else []), *seen.operands, *seen.values])
    if count is not None:
        lines += (
            observed.seen(
                f"{observed.setting_name(setting)} is configured as {setting.value}, "
                f"but {code(count.label)} is {count.text} here"
            )
            for setting in _batch_sizes(seen)
            if setting.value != count.scalar
        )
    return lines


def _batch_sizes(seen: Observation) -> list[Setting]:
    settings = (*seen.settings, *(seen.batch.settings if seen.batch else ()))
    sizes = {s.name: s for s in settings if "batch_size" in s.name and type(s.value) is int}
    return list(sizes.values())[:2]


def _settings(seen: Observation | None) -> list[Related | None]:
    return [
        observed.related_at(setting.location, f"{observed.setting_name(setting)} is declared here")
        for setting in (_batch_sizes(seen) if seen else ())
    ]

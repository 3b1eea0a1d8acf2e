from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import Number, Span, less
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.arguments import set_argument
from torchsleuth_rules.support.blame import amended, apart_from, report
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.lineage import earlier_operations, runs_before
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.names import LOADER, LOADER_PASS
from torchsleuth_rules.support.places import ancestors, child, is_quoted, loop_of
from torchsleuth_rules.support.wording import code
from torchsleuth_rules.training.counters import divisor_at, increments, rounded_down, why_nothing

_PROGRAM = """
import torch
from torch.utils.data import DataLoader

total, batches = 0.0, 0
for batch in DataLoader(torch.randn({rows}, 3), batch_size=32, drop_last={drop_last}):
    total += batch.mean().item()
    batches += 1
print(total / batches)
"""


class EmptyStatisticDivision(Rule):
    """A statistic is divided by a count that is still zero.

    The count stays at zero when no batch was processed: the loader was empty, or every step was
    skipped. After swallowed errors this is only fallout, and a guard here would hide a run that
    learns nothing.
    """

    name = "empty-statistic-division"
    advice = (
        "Find out why nothing was counted: look for skipped steps, an empty split, or "
        "`drop_last=True` with fewer samples than one batch.",
    )
    signatures = (
        Signature("division (?:or modulo )?by zero|modulo by zero", exception="ZeroDivisionError"),
    )
    examples = (
        Example(
            bad=_PROGRAM.format(rows=20, drop_last=True),
            fixed=_PROGRAM.format(rows=20, drop_last=False),
            raises="division by zero",
            near_misses=(_PROGRAM.format(rows=40, drop_last=True),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for division in facts.operations("python.divide"):
            divisor = division.number("right")
            if divisor and divisor.same(0) and not division.context.within("branch", "try"):
                loader = next(filter(_drops_everything, earlier_operations(division)), None)
                rounded = rounded_down(division.operands["right"].span, division.context.stack)
                if loader is not None:
                    yield self._empty_loader(division, loader)
                elif (counted := _counted_pass(division)) and (share := _emptying_share(counted)):
                    yield self._empty_split(division, counted, share)
                elif rounded and division.trace.is_script:
                    yield self._rounded_down(division, rounded)

    def diagnose(self, failure: Failure) -> Finding:
        divisor = divisor_at(failure)
        if failure.suspects:
            finding = failure.suspects[0]
        elif divisor is None:
            message = "a division by zero, most likely by a count of batches or samples"
            finding = self.finding(message, failure.site, certainty="unknown")
        else:
            finding = self._from_run(failure, divisor)
        return amended(finding, evidence=observed.operand_evidence(failure.observation))

    def _from_run(self, failure: Failure, divisor: Span) -> Finding:
        headline = f"{code(divisor)} is still 0, so nothing was counted"
        if is_quoted(divisor) or failure.incident.follows:
            return self.finding(headline, failure.site, certainty="unknown")
        counted = [Related(place.location, "it is counted here") for place in increments(divisor)]
        loader, cause = _dropping_loader(failure), why_nothing(divisor, failure)
        if loader is not None:
            place, why = _dropping(loader), ": this loader drops a batch that is not full"
        else:
            place, why = (cause[0], f": {code(cause[0])} {cause[1]}") if cause else (divisor, "")
        return self.finding(
            headline + why,
            place.location,
            certainty="likely" if why else "unknown",
            related=apart_from(place.location, counted[:3]),
            fixes=[_keeping_last(loader)] if loader else (),
        )

    def _rounded_down(self, division: Operation, count: Span) -> Finding:
        return report(
            self,
            Conflict(self.name, division, "", found=division.value("right")),
            f"{code(count)} rounds down to 0, and a statistic is then divided by it",
            count.location,
            related=[Related(division.location, "divides by zero here")],
        )

    def _empty_split(self, division: Operation, loader_pass: Operation, share: Span) -> Finding:
        loader, samples = loader_pass.operands["samples"].span, loader_pass.value("samples")
        return report(
            self,
            Conflict(self.name, division, "", found=samples),
            f"{code(division.operands['right'].span)} stays 0: a share of {share.text} "
            "leaves the loader no samples",
            share.location,
            related=[
                Related(loader.location, "this loader gives no batch"),
                Related(division.location, "divides by zero here"),
            ],
        )

    def _empty_loader(self, division: Operation, loader: Operation) -> Finding:
        rows, size = _rows(loader), loader.number("batch_size")
        divisor = division.operands["right"].span
        return report(
            self,
            Conflict(self.name, division, "", found=rows, expected=size),
            f"{code(divisor)} stays 0: the loader drops its only batch, as {rows} samples do not "
            f"fill a batch of {size}",
            _dropping(loader).location,
            related=[Related(division.location, "divides by zero here")],
            fixes=[_keeping_last(loader)],
        )


def _rows(loader: Operation) -> Number | None:
    passes = (
        o for o in loader.trace.operations if o.name == LOADER_PASS and o.layer is loader.result
    )
    return next((operation.number("samples") for operation in passes), None)


def _counted_pass(division: Operation) -> Operation | None:
    """The latest pass over a loader whose batches or samples the divisor counts."""
    written = division.operands["right"].span
    counting = {loop for place in increments(written) for loop in ancestors(place)}
    divisor = follow(written)[-1]
    node = divisor.node
    if isinstance(node, ast.Call) and last_name(node) == "len" and node.args:
        counting.add(follow(child(divisor, node.args[0]))[-1].node)
    count = division.number("right")
    sources = {origin.span for origin in count.origins} if count else set()
    passes = (o for o in earlier_operations(division) if o.name == LOADER_PASS)
    counted = (o for o in passes if loop_of(o.span) in counting or _emptying_share(o) in sources)
    return next(counted, None)


def _emptying_share(loader_pass: Operation) -> Span | None:
    """The one fraction from which its number of samples is worked out to be 0."""
    samples = loader_pass.number("samples")
    spans = {origin.span for origin in samples.origins} if samples and samples.same(0) else set()
    shares = [s for s in spans if isinstance(value := literal_at(s), float) and 0 <= value <= 1]
    return shares[0] if len(shares) == 1 else None


def _drops_last(operation: Operation) -> bool:
    flag = operation.number("drop_last") if operation.name == LOADER else None
    return bool(flag and flag.constant)


def _drops_everything(operation: Operation) -> bool:
    if not _drops_last(operation):
        return False
    rows, size = _rows(operation), operation.number("batch_size")
    return bool(rows and size and less(rows, size))


def _dropping_loader(failure: Failure) -> Operation | None:
    """The loader that was last iterated before the division, if it may have been left empty."""
    facts = failure.facts
    if facts is None:
        return None
    for frame in reversed(failure.stack):
        passes = [o for o in facts.operations(LOADER_PASS) if runs_before(o, frame)]
        if passes:
            built = (o for o in facts.operations(LOADER) if o.result is passes[-1].layer)
            return next(filter(_drops_last, built), None)
    return None


def _dropping(loader: Operation) -> Span:
    return loader.operands["drop_last"].span


def _keeping_last(loader: Operation) -> Fix | None:
    return make_fix(
        "Keep the last batch",
        set_argument(loader.span, "drop_last", "False"),
        assumption="the model and the statistics can take a short batch",
    )

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import Span, less
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.blame import amended, report
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.edits import make_fix, replace
from torchsleuth_rules.support.lineage import earlier_operations
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.names import LOADER_PASS
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.suspicions import FAIR, SURE
from torchsleuth_rules.support.wording import code
from torchsleuth_rules.training.counters import divisor_at, increments

_WRAPPERS = ("len", "enumerate", "tqdm", "iter", "range", "zip")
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
    concerns = "size"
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
            count, divisor = division.number("right"), division.operands["right"].span
            if not (count and count.same(0)) or division.context.within("branch", "try"):
                continue
            last = follow(divisor, division.context.stack)[-1]
            empty = next(filter(_gives_nothing, earlier_operations(division)), None)
            if empty is not None:
                yield self._after(empty, division)
            elif division.trace.is_script and _rounds_down(last.node):
                message = f"{code(last)} rounds down to 0, and a statistic is then divided by it"
                yield report(self, Conflict(self.name, division, "", found=count), message)

    def _after(self, empty: Operation, division: Operation) -> Finding:
        rows, size = empty.number("samples"), empty.number("batch_size")
        has_none = rows is not None and rows.same(0)
        why = (
            "has no samples" if has_none else f"has {rows} samples, and drops a batch below {size}"
        )
        return report(
            self,
            Conflict(self.name, division, "", found=rows, expected=None if has_none else size),
            f"{code(division.operands['right'].span)} is still 0, after a loader that {why}",
            related=[Related(empty.operands["samples"].location, "this loader gives no batch")],
        )

    def diagnose(self, failure: Failure) -> Finding:
        message = "a division by zero, most likely by a count of batches or samples"
        if divisor := divisor_at(failure):
            message = f"{code(divisor)} is still 0, so nothing was counted"
        unread = self.finding(message, failure.site, certainty="unknown")
        evidence = observed.operand_evidence(failure.observation)
        return amended(next(iter(failure.suspects), unread), evidence=evidence)

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        is_divisor = all(step.link == "same" for step in [*site.reach.way_back()][:-2])
        if _rounds_down(site.node) and not site.is_crash:
            if site.number == 0 or (is_divisor and site.number is None):
                yield Suspicion("rounds down to 0", strength=SURE)
        elif library_name(site.span).endswith("DataLoader"):
            yield from _dropping(site)
        elif share := _emptying_share(site):
            note = f"a share of {share.text} leaves one part with no samples"
            yield Suspicion(note, place=share.location, strength=SURE)
        elif source := _counted(site):
            yield Suspicion("this is empty", None, site.definition_of(source).location, FAIR)
        elif _is_never_raised(site):
            yield Suspicion("nothing ever adds to it", strength=SURE)


def _rounds_down(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv)


def _is_never_raised(site: Site) -> bool:
    is_below = isinstance(site.parent, ast.BinOp) and site.parent.right is site.node
    is_plain = is_below and isinstance(site.node, ast.Name) and not site.reach.hops
    return (
        is_plain
        and literal_at(site.definition_of(site.span)) == 0
        and not any(increments(site.span))
    )


def _is_share(span: Span) -> bool:
    return isinstance(value := literal_at(span), float) and 0 <= value <= 1


def _gives_nothing(reading: Operation) -> bool:
    """Whether the loader yields no batch.

    A length of 0 counts only if a split's fraction caused it, as unseen code may fill a dataset.
    """
    rows = reading.number("samples") if reading.name == LOADER_PASS else None
    if rows is None:
        return False
    drops, size = reading.number("drop_last"), reading.number("batch_size")
    is_dropped = drops and drops.constant and size and less(rows, size)
    return bool(is_dropped or (rows.same(0) and any(_is_share(o.span) for o in rows.origins)))


def _dropping(loader: Site) -> Iterator[Suspicion]:
    flag = argument(loader.span, "drop_last")
    if flag is not None and literal_at(loader.definition_of(flag)):
        fix = make_fix(
            "Keep the last batch",
            replace(flag, "False"),
            assumption="the model and the statistics can take a short batch",
        )
        yield Suspicion("drops a batch that is not full", fix, flag.location)


def _emptying_share(site: Site) -> Span | None:
    """Returns `share` in `count = int(share * total)`, if it selects none or all."""
    match site.node, site.parent:
        case ast.Call(_, [ast.BinOp(left, ast.Mult(), right)]), ast.Assign([ast.Name(count)]):
            factors = (site.definition_of(child(site.span, node)) for node in (left, right))
            share = next(filter(_is_share, factors), None)
            is_extreme = share and (site.sizes.get(count) == 0 or literal_at(share) == 1)
            return share if is_extreme else None
    return None


def _counted(site: Site) -> Span | None:
    """Returns what a counting loop iterates over, or what the divisor is the length of."""
    node = site.node
    is_looped = getattr(site.parent, "iter", None) is node and not site.reach.steps
    if not (is_looped or (last_name(node) == "len" and not site.reach.hops)):
        return None
    while isinstance(node, ast.Call) and last_name(node) in _WRAPPERS and node.args:
        node = node.args[0]
    return child(site.span, node) if last_name(node) != "len" else None

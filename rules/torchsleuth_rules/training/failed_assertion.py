from __future__ import annotations

import ast
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix
from torchsleuth.source.facts import Facts, Operand, Operation
from torchsleuth.source.values import Number, Sequence, Span, describe
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.blame import amended, failing_operations, report
from torchsleuth_rules.support.clashes.sites import other_size
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix, replace
from torchsleuth_rules.support.literals import literal_at, written_at
from torchsleuth_rules.support.places import child, is_quoted, parent, raised_statement
from torchsleuth_rules.support.suspicions import FAIR, mended, suspected
from torchsleuth_rules.support.wording import code, listed

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation, Value

_ASSERT = "python.assert"
_RESTS_ON = "the assertion rests on this setting"
_KEEP_IT = ("Correct whichever side is wrong. Deleting the assertion only moves the failure.",)

_PROGRAM = """
import torch

FEATURES = {features}


def standardize(rows):
    assert rows.size(1) == FEATURES
    return rows - rows.mean(0)


standardize(torch.randn(8, 3, 4).flatten(1))
"""


class FailedAssertion(Rule):
    """An `assert` in the project's own code does not hold.

    The assertion states what its author relied on, and something earlier broke that. Deleting
    it only moves the failure to a place where it is harder to understand.
    """

    name = "failed-assertion"
    concerns = "size"
    advice = (
        "Replay to see the values on both sides of the assertion, then follow the wrong one back.",
    )
    signatures = (Signature("", exception="AssertionError", user_raised=True, priority=-4),)
    examples = (
        Example(
            bad=_PROGRAM.format(features=10),
            fixed=_PROGRAM.format(features=12),
            raises="AssertionError",
            near_misses=(_PROGRAM.format(features="int(torch.tensor([12.5]).sort()[0])"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for conflict in facts.conflicts(self.name):
            operation = conflict.operation
            if _is_broken(operation) and not _may_have_grown(operation):
                test = operation.operands["test"].span
                message = _message(test, _inferred_sides(operation))
                yield report(self, conflict, message, test.location, advice=_KEEP_IT)

    def diagnose(self, failure: Failure) -> Finding:
        seen, test = failure.observation, _asserted(failure)
        evidence = observed.value_evidence(seen.values if seen else ())
        broken = next(filter(_is_broken, failing_operations(failure, _ASSERT)), None)
        agrees = broken and all(_agrees(broken.operands[side], seen) for side in ("left", "right"))
        if agrees and failure.suspects:
            return amended(failure.suspects[0], evidence=evidence)
        measured = listed(
            line.message for line in observed.value_evidence(_measured_sides(failure))
        )
        inferred = _inferred_sides(broken) if broken and agrees else ""
        own_words = failure.incident.message.strip().partition("\n")[0]
        return self.finding(
            _message(test, measured or inferred or own_words),
            test.location if test and not is_quoted(test) else failure.site,
            certainty="unknown",
            evidence=evidence,
            advice=_KEEP_IT if seen or inferred else (),
        )

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        match [value.scalar for value in _measured_sides(failure)]:
            case [int(left), int(right)] if left != right:
                return left, right
        return None

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        reach = site.reach
        names = literal_at(site.span) if isinstance(site.node, ast.List) else None
        if isinstance(names, list) and names and (wanted := other_size(site, len(names))):
            note = f"lists {len(names)}, where {wanted} are expected"
            yield from mended(note, _completed(site, names, wanted))
        if isinstance(site.parent, ast.keyword) and site.parent.arg == "default":
            wanted = other_size(site, site.number)
            if not (reach.is_condition or reach.steps) and (wanted or not site.violation.sizes):
                edits = replace(site.span, str(wanted)) if wanted else ()
                fix = make_fix(f"Set it to {wanted}", edits, assumption="the other side is right")
                yield from suspected(_RESTS_ON, 1.25 if wanted else 1, fix)
        for place in site.cut.graph.settings if site.is_crash else ():
            # Config files are not part of the slice, so their settings are suspected here.
            if site.cut.flow.index.syntax(place.path) is None:
                yield Suspicion(_RESTS_ON, place=place, strength=FAIR)


def _is_broken(operation: Operation) -> bool:
    """Whether the assertion compares two sizes that differ, rather than checking a flag."""
    result, sides = operation.result, [operation.operands.get(name) for name in ("left", "right")]
    if operation.name != _ASSERT or not (isinstance(result, Number) and result.constant == 0):
        return False
    if not all(side and isinstance(side.value, Number | Sequence) for side in sides):
        return False
    written = [written_at(side.value) for side in sides if side]
    is_demand = all(written) and any(isinstance(s.span.node, ast.Constant) for s in sides if s)
    return not is_demand


def _may_have_grown(operation: Operation) -> bool:
    """Whether a length is compared, and a call that was not followed could have added to it."""
    sides = (operation.operands[name].span.node for name in ("left", "right"))
    return not operation.trace.complete and any(last_name(side) == "len" for side in sides)


def _agrees(side: Operand, seen: Observation | None) -> bool:
    value = seen.value(side.text) if seen else None
    if value is None or not isinstance(side.value, Number) or side.value.constant is None:
        return True
    return value.scalar == side.value.constant


def _completed(site: Site, names: list[object], wanted: int) -> Fix | None:
    """Completes a list of names from the one dictionary that has them among `wanted` keys."""
    holders = map(parent, site.cut.flow.index.members(str(names[0])))
    tables = (holder.keys for holder in holders if isinstance(holder, ast.Dict))
    keyed = ([getattr(key, "value", None) for key in keys] for keys in tables)
    fitting = [keys for keys in keyed if len(keys) == wanted and all(n in keys for n in names)]
    if len(fitting) != 1 or not all(isinstance(key, str) for key in fitting[0]):
        return None
    missing = listed(code(str(key)) for key in fitting[0] if key not in names)
    return make_fix(
        f"Add {missing} to the list",
        replace(site.span, json.dumps(fitting[0], ensure_ascii=False)),
        assumption=f"the data is right to include {missing}",
    )


def _asserted(failure: Failure) -> Span | None:
    statement = raised_statement(failure)
    node = statement.node if statement else None
    return child(statement, node.test) if statement and isinstance(node, ast.Assert) else None


def _message(test: Span | None, reason: str) -> str:
    headline = f"the assertion {code(test)} fails" if test else "an assertion fails"
    return f"{headline}: {reason}" if reason else headline


def _inferred_sides(operation: Operation) -> str:
    """Describes the compared values, except for literals and values that are not known."""
    sides = (operation.operands[name] for name in ("left", "right"))
    told = ((side.span, describe(side.value)) for side in sides if literal_at(side.span) is ...)
    return listed(
        f"{code(span)} is {value}" for span, value in told if value not in ("", "?", span.text)
    )


def _measured_sides(failure: Failure) -> list[Value]:
    seen, test = failure.observation, _asserted(failure)
    if seen is None or test is None:
        return []
    node = test.node
    parts = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node]
    texts = (child(test, part).text for part in parts if not isinstance(part, ast.Constant))
    return [*filter(None, map(seen.value, texts))]

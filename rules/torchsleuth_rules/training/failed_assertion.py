from __future__ import annotations

import ast
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Conflict, Facts, Operand, Operation
from torchsleuth.source.values import Number, Origin, Sequence, Span, describe, equal
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.blame import (
    amended,
    failing_operations,
    related_source,
    report,
)
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix, replace
from torchsleuth_rules.support.literals import literal_at, set_literal, written_at
from torchsleuth_rules.support.places import child, is_quoted, raised_statement, statement_of
from torchsleuth_rules.support.wording import code, listed

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation

_ASSERT = "python.assert"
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
        for operation in facts.operations(_ASSERT):
            context = operation.context
            is_reached = not context.within("branch", "try", "except")
            if (
                operation.trace.is_script
                and is_reached
                and _is_broken(operation)
                and not _may_have_grown(operation)
            ):
                yield self._from_source(operation, facts)

    def diagnose(self, failure: Failure) -> Finding:
        seen, facts = failure.observation, failure.facts
        broken = next(filter(_is_broken, failing_operations(failure, _ASSERT)), None)
        agrees = broken and all(_agrees(broken.operands[side], seen) for side in ("left", "right"))
        finding = (
            self._from_source(broken, facts)
            if broken and facts and agrees
            else self._from_run(failure)
        )
        return amended(finding, evidence=observed.value_evidence(seen.values if seen else ()))

    def _from_source(self, operation: Operation, facts: Facts) -> Finding:
        left, right = operation.operands["left"], operation.operands["right"]
        test = operation.operands["test"].span
        differing = _differing(left, right)
        cause = _setting_behind(*differing)
        sides = [side for side in (left, right) if not isinstance(side.span.node, ast.Constant)]
        values = listed(f"{code(side.span)} is {describe(side.value)}" for side in sides)
        return report(
            self,
            Conflict(
                self.name, operation, "", found=differing[0].value, expected=differing[1].value
            ),
            f"the assertion {code(test)} fails: {values}",
            cause.location if cause else test.location,
            related=(
                Related(test.location, "the assertion is here"),
                *(related_source(s.value, f"{code(s.span)} comes from here") for s in sides),
            ),
            fixes=[_matching(cause, test, *differing, facts) if cause else None],
            advice=_KEEP_IT,
        )

    def _from_run(self, failure: Failure) -> Finding:
        seen, test = failure.observation, _asserted(failure)
        own_words = failure.incident.message.strip().partition("\n")[0]
        sides = _sides(test) if test else []
        reason = _observed_sides(seen, sides) or own_words
        message = f"the assertion {code(test)} fails" if test else "an assertion fails"
        return self.finding(
            f"{message}: {reason}" if reason else message,
            test.location if test and not is_quoted(test) else failure.site,
            certainty="unknown",
            advice=_KEEP_IT if seen else (),
        )

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        seen, test = failure.observation, _asserted(failure)
        values = [seen.value(side.text) for side in _sides(test)] if seen and test else []
        match [value and value.scalar for value in values]:
            case [int(left), int(right)] if left != right:
                return left, right
        return None

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        reach, parent = site.reach, site.parent
        if isinstance(parent, ast.keyword) and parent.arg == "default":
            sizes = site.violation.sizes
            if not (reach.is_condition or reach.steps) and (not sizes or site.number in sizes):
                yield Suspicion("the assertion rests on this setting")
        elif reach.is_node and reach.role == "creates" and None in (reach.node.form.shape or ()):
            yield Suspicion("its size depends on the data")


def _is_broken(operation: Operation) -> bool:
    """Whether it compares two sizes that disagree, and does not just demand a flag."""
    result, sides = operation.result, [operation.operands.get(name) for name in ("left", "right")]
    if not isinstance(result, Number) or result.constant is None or result.constant:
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


def _differing(left: Operand, right: Operand) -> tuple[Operand, Operand]:
    """Of two shapes, the first sizes that differ; anything else as it is."""
    if isinstance(left.value, Sequence) and isinstance(right.value, Sequence):
        for one, other in zip(left.value.items, right.value.items, strict=False):
            if isinstance(one, Number) and isinstance(other, Number) and equal(one, other) is False:
                return Operand(one, left.span), Operand(other, right.span)
    return left, right


def _agrees(side: Operand, seen: Observation | None) -> bool:
    value = seen.value(side.text) if seen else None
    if value is None or not isinstance(side.value, Number) or side.value.constant is None:
        return True
    return value.scalar == side.value.constant


def _setting_behind(left: Operand, right: Operand) -> Origin | None:
    """What the user chose: a flag or config value, else a constant from outside the assertion."""
    statement = statement_of(left.span)
    written = [origin for side in (right, left) if (origin := written_at(side.value))]
    origins = [*written, *left.value.origins, *right.value.origins]
    settings = [origin for origin in origins if origin.role in ("default", "config")]
    outside = [o for o in written if statement and not o.location.touches(statement.location)]
    return next(iter(settings or outside), None)


def _matching(cause: Origin, test: Span, left: Operand, right: Operand, facts: Facts) -> Fix | None:
    node = test.node
    if not isinstance(node, ast.Compare) or not isinstance(node.ops[0], ast.Eq):
        return None
    for own, other in ((left, right), (right, left)):
        wanted = other.value.integer if isinstance(other.value, Number) else None
        is_independent = all(origin.span != cause.span for origin in other.value.origins)
        if wanted is None or not is_independent:
            continue
        if isinstance(cause.span.node, ast.List):
            return _completed(cause.span, wanted, facts)
        if written_at(own.value) == cause:
            return make_fix(
                f"Change {cause.span.text} to {wanted}",
                set_literal(cause.span, wanted),
                assumption=f"{code(other.span)} is the side that is right",
            )
    return None


def _completed(names: Span, wanted: int, facts: Facts) -> Fix | None:
    """For a list of names that leaves out some keys of the one table that has `wanted` of them."""
    given = literal_at(names)
    if not isinstance(given, list) or not 0 < len(given) < wanted:
        return None
    tables = (
        [key.value for key in statement.value.keys if isinstance(key, ast.Constant)]
        for syntax in facts.files.mentioning([str(given[0])])
        for statement in syntax.tree.body
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Dict)
    )
    fitting = [keys for keys in tables if len(keys) == wanted and all(n in keys for n in given)]
    if len(fitting) != 1 or not all(isinstance(key, str) for key in fitting[0]):
        return None
    missing = listed(code(str(key)) for key in fitting[0] if key not in given)
    return make_fix(
        f"Add {missing} to the list",
        replace(names, json.dumps(fitting[0], ensure_ascii=False)),
        assumption=f"the data is right to include {missing}",
    )


def _asserted(failure: Failure) -> Span | None:
    statement = raised_statement(failure)
    node = statement.node if statement else None
    return child(statement, node.test) if statement and isinstance(node, ast.Assert) else None


def _sides(test: Span) -> list[Span]:
    node = test.node
    parts = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node]
    return [child(test, part) for part in parts if not isinstance(part, ast.Constant)]


def _observed_sides(seen: Observation | None, sides: list[Span]) -> str:
    values = [seen.value(side.text) for side in sides] if seen else []
    return listed(observed.describe_value(value) for value in values if value)

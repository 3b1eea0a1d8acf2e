"""Finds einops patterns that are invalid for any input, and fixes the usual slips."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, Text
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.support.arguments import add_argument, remove_argument, rename_keyword
from torchsleuth_rules.support.clashes.doubts import is_reportable
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import set_literal, written_at
from torchsleuth_rules.support.scopes import is_rebound
from torchsleuth_rules.support.wording import callee

_AXIS = re.compile(r"[^\W\d]\w*")


def _flawed(facts: Facts) -> Iterator[Fault]:
    for conflict in facts.conflicts("invalid-argument"):
        call, pattern = conflict.operation, conflict.operation.value("pattern")
        is_flawed = call.name.startswith("einops.") and conflict.variant == "pattern"
        if is_flawed and isinstance(pattern, Text) and is_reportable(conflict):
            origin = written_at(pattern)
            written = origin.span if origin else None
            fixes = tuple(_repairs(call, pattern.value or "", written, conflict.message))
            is_in_text = written is not None and "size" not in conflict.message
            place = written.location if written and is_in_text else call.location
            message = f"{callee(call.span)} refuses `{pattern.value}`: {conflict.message}"
            yield Fault(message, place, fixes, raised_at=call.location)


def _repairs(
    call: Operation, pattern: str, written: Span | None, flaw: str
) -> Iterator[Fix | None]:
    def rewritten(text: str, assumption: str) -> Fix | None:
        return make_fix(f"Write `{text}`", set_literal(written, text), assumption=assumption)

    left, _, right = pattern.partition("->")
    old, new = _AXIS.findall(left), _AXIS.findall(right)
    lost, added = [a for a in old if a not in new], [a for a in new if a not in old]
    sized = [word.arg for word in getattr(call.span.node, "keywords", ()) if word.arg]
    named = flaw.partition("`")[2].partition("`")[0]
    groups = [_AXIS.findall(group) for group in re.findall(r"\(([^)]*)\)", left)]
    open_groups = [free for g in groups if len(free := [a for a in g if a not in sized]) > 1]
    unsized = [*(open_groups[0] if open_groups else ()), *(a for a in added if a not in sized)]
    if "," in pattern:
        yield rewritten(" ".join(pattern.replace(",", " ").split()), "each comma parts two axes")
    elif "only on the" in flaw and len(lost) == len(added) == 1:
        renamed = re.sub(rf"\b{added[0]}\b", lost[0], right)
        yield rewritten(f"{left}->{renamed}", f"`{added[0]}` and `{lost[0]}` are the same axis")
    elif "not in the pattern" in flaw:
        # Only the user knows which axis has that length, so offer a fix for each.
        for axis in unsized:
            renaming = rename_keyword(call.span, named, axis)
            yield make_fix(f"Give it to `{axis}`", renaming, assumption=f"it is `{axis}`'s length")
        if not unsized:
            removal = remove_argument(call.span, named)
            yield make_fix(f"Remove `{named}`", removal, assumption="the pattern is as meant")
    elif "needs a size" in flaw:
        for axis in (axis for axis in unsized if is_rebound(axis, call.span)):
            passed = add_argument(call.span, f"{axis}={axis}")
            yield make_fix(
                f"Pass `{axis}={axis}`", passed, assumption="it holds that axis's length"
            )


CONTRACTS = (
    Contract(
        "invalid-argument",
        (
            r"Identifiers only on one side|Unexpected identifiers on the|duplicate dimension",
            r"Axis \w+ is not used in transform|Could not infer sizes for|Specify sizes for new",
            r"Non-unitary anonymous axes|Ellipsis (?:found in right|inside parenthesis)",
            r"Unknown character .|Invalid axis identifier|Unknown reduction \w+\. Expect",
            r"Axis composition is one-level|Brackets are not balanced|Imbalanced parentheses in ex",
        ),
        in_traces=_flawed,
        advice="Name each axis once on each side, and pass the length of every axis that the "
        "tensor's shape does not settle. `reduce` drops axes, and `repeat` adds them.",
    ),
)

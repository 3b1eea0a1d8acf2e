"""Datasets of sliding windows, whose length counts windows that run past the end of the data."""

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Rule
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Conflict
from torchsleuth.source.values import Number, Span, is_none
from torchsleuth_rules.support.blame import report
from torchsleuth_rules.support.edits import make_fix, shift
from torchsleuth_rules.support.places import child, function_of, parent
from torchsleuth_rules.support.wording import code


def overrun(rule: Rule, conflict: Conflict) -> Finding | None:
    """For a conflict between a loader's first sample and its last."""
    loader, sample = conflict.operation.layer, conflict.operation.operand("sample")
    short, full = conflict.found, conflict.expected
    if not (loader and sample and isinstance(short, Number) and isinstance(full, Number)):
        return None
    drops_last = loader.attributes.get("drop_last")
    reads_all = is_none(loader.attributes.get("sampler")) and not getattr(drops_last, "constant", 0)
    method, missing = function_of(sample.span), (full - short).integer or 0
    length = _length_beside(method) if method and _is_window(sample.span) else None
    if method is None or length is None or not reads_all or missing <= 0:
        return None
    has_stride = any(isinstance(node, ast.Mult) for node in ast.walk(method.node))
    return report(
        rule,
        conflict,
        f"the dataset's last windows run past the end: {code(sample.span)} then has size {short} "
        f"rather than {full}",
        length.location,
        label="counts too many windows",
        related=[Related(sample.location, "a slice past the end comes out short")],
        fixes=[
            make_fix(
                "Count only the whole windows",
                () if has_stride else shift(length, -missing),
                assumption="a window that does not fit is not meant to be a sample",
            )
        ],
    )


def _is_window(span: Span) -> bool:
    parts = (node for node in ast.walk(span.node) if isinstance(node, ast.Slice))
    return any(part.lower and part.upper for part in parts)


def _length_beside(method: Span) -> Span | None:
    """What `__len__` returns, if the method is its class's `__getitem__`."""
    members = getattr(parent(method), "body", ())
    if getattr(method.node, "name", "") != "__getitem__":
        return None
    lengths = (member for member in members if getattr(member, "name", "") == "__len__")
    ends = [node.value for m in lengths for node in ast.walk(m) if isinstance(node, ast.Return)]
    return child(method, ends[0]) if len(ends) == 1 and ends[0] else None

"""Datasets of sliding windows, whose length counts windows that run past the end of the data."""

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Rule
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Conflict, Operation
from torchsleuth.source.values import Instance, Number, Span, Value, is_none
from torchsleuth_rules.support.blame import report
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import assigned_value, last_name, parameters
from torchsleuth_rules.support.edits import make_fix, shift
from torchsleuth_rules.support.places import child, function_name, function_of
from torchsleuth_rules.support.wording import code

_SIZE_KEEPING = ("tensor", "as_tensor", "from_numpy", "float", "long", "clone", "unsqueeze")


def overrun(rule: Rule, conflict: Conflict) -> Finding | None:
    """For a conflict between a loader's first sample and its last."""
    iteration = conflict.operation
    loader, sample = iteration.layer, iteration.operand("sample")
    fields = _field_sizes(iteration)
    if not (loader and sample and fields and _reads_all(loader)):
        return None
    method, length = function_of(sample.span), _length_of(loader.attributes.get("dataset"))
    if method is None or length is None or not cuts_windows(sample.span):
        return None
    short, full = fields[-1]  # The `sample` is the last field that differs.
    missing = max(whole - last for last, whole in fields)
    is_dense = _slides_by_one(method)
    # An empty window does not tell how far past the end it starts.
    is_measured = all(last > 0 for last, _ in fields)
    if short >= full or not _mixes_sizes(iteration, is_dense and missing > 1, is_measured):
        return None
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
                shift(length, -missing) if is_dense and is_measured else (),
                assumption="a window that does not fit is not meant to be a sample",
            )
        ],
    )


def _field_sizes(iteration: Operation) -> list[tuple[int, int]]:
    """The size in the last sample and in the first, of each field in which they differ."""
    conflicts = (c for c in iteration.trace.conflicts if c.operation is iteration)
    sizes = ((_integer(c.found), _integer(c.expected)) for c in conflicts)
    return [(last, first) for last, first in sizes if last is not None and first is not None]


def _integer(value: Value | None) -> int | None:
    return value.integer if isinstance(value, Number) else None


def _reads_all(loader: Instance) -> bool:
    drops_last = loader.attributes.get("drop_last")
    keeps_last = is_none(drops_last) or _integer(drops_last) == 0
    return keeps_last and is_none(loader.attributes.get("sampler"))


def _mixes_sizes(iteration: Operation, has_many_sizes: bool, ends_in_part: bool) -> bool:
    """Whether a batch holds windows of two sizes. A short one that is left over alone stacks."""
    if has_many_sizes or _integer(iteration.value("shuffle")):
        return True
    count, size = _integer(iteration.value("samples")), _integer(iteration.value("batch_size"))
    return bool(ends_in_part and count and size and count % size != 1)


def _windows(span: Span) -> list[ast.Slice]:
    parts = (node for node in ast.walk(span.node) if isinstance(node, ast.Slice))
    return [part for part in parts if part.lower and part.upper]


def cuts_windows(sample: Span) -> bool:
    """Bounds that are clipped say that windows of several sizes are meant."""
    is_clipped = calls_in(function_of(sample), "min", "max")
    return function_name(sample) == "__getitem__" and bool(_windows(sample)) and not is_clipped


def _slides_by_one(method: Span) -> bool:
    """Whether each further sample moves its windows by one, and so costs them one element."""
    keeps_sizes = all(last_name(call.node) in _SIZE_KEEPING for call in calls_in(method))
    return keeps_sizes and all(
        part.step is None
        and _is_shifted_index(part.lower, method)
        and _is_shifted_index(part.upper, method)
        for part in _windows(method)
    )


def _is_shifted_index(node: ast.AST | None, method: Span) -> bool:
    """Whether it is the sample's index, give or take what is the same for every sample."""
    indices = parameters(method.node)[1:]
    names = (name for name in ast.walk(method.node) if isinstance(name, ast.Name))
    assigned = [name.id for name in names if isinstance(name.ctx, ast.Store)]

    def is_steady(part: ast.expr) -> bool:
        return not any(last_name(name) in indices + assigned for name in ast.walk(part))

    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        if is_steady(node.right):
            return _is_shifted_index(node.left, method)
        is_added = isinstance(node.op, ast.Add) and is_steady(node.left)
        return is_added and _is_shifted_index(node.right, method)
    if not isinstance(node, ast.Name):
        return False
    if node.id in indices:
        return node.id not in assigned
    value = assigned_value(child(method, node)) if assigned.count(node.id) == 1 else None
    return value is not None and _is_shifted_index(value.node, method)


def _length_of(dataset: Value | None) -> Span | None:
    """What the `__len__` that is in force returns."""
    for cls in dataset.cls.order if isinstance(dataset, Instance) and dataset.cls else ():
        for member in cls.span.node.body if isinstance(cls.span.node, ast.ClassDef) else ():
            if isinstance(member, ast.FunctionDef) and member.name == "__len__":
                ends = [node.value for node in ast.walk(member) if isinstance(node, ast.Return)]
                return child(cls.span, ends[0]) if len(ends) == 1 and ends[0] else None
    return None

"""Finds windows that run past the end of the data, due to `__len__` or a random start."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.reach import Reach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.blame.slicing import Slice
from torchsleuth.engine.rule import Rule
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Conflict, Operation
from torchsleuth.source.values import Instance, Number, Span, Value, is_none
from torchsleuth.source.values.base import is_torchs_own
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.blame import report
from torchsleuth_rules.support.calls import calls_in, library_name
from torchsleuth_rules.support.dataflow import last_name, parameters
from torchsleuth_rules.support.edits import Edits, make_fix, replace, shift
from torchsleuth_rules.support.places import (
    child,
    function_name,
    function_of,
    in_same_function,
    scope_of,
)
from torchsleuth_rules.support.suspicions import SURE, suspected
from torchsleuth_rules.support.wording import code

_SIZE_KEEPING = ("tensor", "as_tensor", "from_numpy", "float", "long", "clone", "unsqueeze")
_DRAWS = ("randint", "integers", "randrange", "randperm", "permutation", "choice")
_CONVERTING = ("int", "item", "tolist")
_MOST_FOLLOWED = 40


def overrun(rule: Rule, conflict: Conflict) -> Finding | None:
    """Reports a dataset whose last sample is a shorter window than its first."""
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
        related=[Related(sample.location, "a slice past the end comes out short")],
        fixes=[
            make_fix(
                "Count only the whole windows",
                shift(length, -missing) if is_dense and is_measured else (),
                assumption="a window that does not fit is not meant to be a sample",
            )
        ],
    )


def counts_too_many(site: Site) -> Iterator[Suspicion]:
    """Suspects the `__len__` of a dataset whose fixed-width windows sometimes come out short."""
    if isinstance(site.parent, ast.Return) and function_name(site.span) == "__len__":
        sliced = (
            r.span for r in site.cut.reached.values() if isinstance(r.span.node, ast.Subscript)
        )
        if any(map(cuts_windows, sliced)):
            yield Suspicion("counts too many windows", strength=SURE)


def _field_sizes(iteration: Operation) -> list[tuple[int, int]]:
    """Returns (size in the last sample, size in the first) for each field that differs."""
    conflicts = (c for c in iteration.trace.conflicts if c.operation is iteration)
    sizes = ((_integer(c.found), _integer(c.expected)) for c in conflicts)
    return [(last, first) for last, first in sizes if last is not None and first is not None]


def _integer(value: Value | None) -> int | None:
    return value.integer if isinstance(value, Number) else None


def _reads_all(loader: Instance) -> bool:
    drops_last = loader.attributes.get("drop_last")
    keeps_last = is_none(drops_last) or _integer(drops_last) == 0
    return keeps_last and is_torchs_own(loader.attributes.get("sampler"))


def _mixes_sizes(iteration: Operation, has_many_sizes: bool, ends_in_part: bool) -> bool:
    """Whether some batch holds windows of two sizes. A short one alone in its batch is fine."""
    if has_many_sizes or _integer(iteration.value("shuffle")):
        return True
    count, size = _integer(iteration.value("samples")), _integer(iteration.value("batch_size"))
    return bool(ends_in_part and count and size and count % size != 1)


def _windows(span: Span) -> list[ast.Slice]:
    parts = (node for node in ast.walk(span.node) if isinstance(node, ast.Slice))
    return [part for part in parts if part.lower and part.upper]


def cuts_windows(sample: Span) -> bool:
    """Whether the sample is a fixed-width slice. `min` or `max` suggests that widths may vary."""
    is_clipped = calls_in(function_of(sample), "min", "max")
    return function_name(sample) == "__getitem__" and bool(_windows(sample)) and not is_clipped


def _slides_by_one(method: Span) -> bool:
    """Whether each next sample shifts its windows by exactly one element."""
    nodes = [*ast.walk(method.node)]
    assigned = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    varying = {*parameters(method.node)[1:], *assigned}

    def is_shift(node: ast.AST) -> bool:
        if isinstance(node, ast.Subscript) and _windows(child(method, node)):
            return True
        is_sum = isinstance(getattr(node, "op", None), ast.Add | ast.Sub)
        may_stretch = isinstance(node, ast.BinOp | ast.AugAssign | ast.Subscript) and not is_sum
        return not may_stretch or varying.isdisjoint(map(last_name, ast.walk(node)))

    keeps_sizes = all(last_name(call.node) in _SIZE_KEEPING for call in calls_in(method))
    return keeps_sizes and all(map(is_shift, nodes)) and not any(w.step for w in _windows(method))


def _length_of(dataset: Value | None) -> Span | None:
    """Returns the expression that the dataset's own or inherited `__len__` returns."""
    for cls in dataset.cls.order if isinstance(dataset, Instance) and dataset.cls else ():
        for member in cls.span.node.body if isinstance(cls.span.node, ast.ClassDef) else ():
            if isinstance(member, ast.FunctionDef) and member.name == "__len__":
                ends = [node.value for node in ast.walk(member) if isinstance(node, ast.Return)]
                return child(cls.span, ends[0]) if len(ends) == 1 and ends[0] else None
    return None


def starts_too_late(site: Site) -> Iterator[Suspicion]:
    """Suspects a random start that lets some fixed-width windows run past the end."""
    window, draw = site.span, _draw_of_start(site.reach, site.cut)
    bound = _highest(draw) if draw else None
    if bound is None:
        return
    length = bound.node
    while isinstance(length, ast.BinOp) and isinstance(length.op, ast.Add | ast.Sub):
        length = length.left
    # The targets' window often lies one further than the inputs'.
    alike = (n for n in ast.walk(scope_of(window)) if _cuts_same(n, window.node))
    reaches = [reach for node in alike if (reach := _reach_of(child(window, node)))]
    edits: Edits = ()
    if reaches and len({width for width, _ in reaches}) == 1:
        width, extra = max(reaches)
        extra -= library_name(draw) != "random.randint"  # Only `random.randint` includes its bound.
        text = child(bound, length).text + "".join(f" - {term}" for term in width)
        edits = replace(bound, text + (f" {'+-'[extra > 0]} {abs(extra)}" if extra else ""))
    fix = make_fix(
        "Draw only the starts of whole windows",
        edits if in_same_function(window, bound) else (),
        assumption="a window that does not fit is not meant to be a sample",
    )
    yield from suspected("draws starts whose windows run past the end", SURE, fix, bound)


def has_drawn_windows(site: Site) -> bool:
    return any(_draw_of_start(reach, site.cut) for reach in site.cut.reached.values())


def _draw_of_start(reach: Reach, cut: Slice) -> Span | None:
    """Returns the random draw that a fixed-width slice's start comes from, if any."""
    if not isinstance(reach.span.node, ast.Subscript) or not _reach_of(reach.span):
        return None
    start = _windows(reach.span)[0].lower
    queue = [(child(reach.span, start), reach.callers)] if start else []
    for span, callers in queue:
        is_call = isinstance(span.node, ast.Call)
        if is_call and last_name(span.node) in _DRAWS:
            return span
        if len(queue) < _MOST_FOLLOWED and (not is_call or last_name(span.node) in _CONVERTING):
            queue += ((link.span, link.callers) for link in cut.flow.links(span, callers, None))
    return None


def _highest(draw: Span) -> Span | None:
    """Returns the draw's upper bound. The last argument of `torch.randint` is the size instead."""
    given = getattr(draw.node, "args", [])
    has_size = library_name(draw) == "torch.randint" and not argument(draw, "size")
    bounds = (given[:-1] if has_size else given)[: 1 if last_name(draw.node) == "choice" else 2]
    return argument(draw, "high") or (child(draw, bounds[-1]) if bounds else None)


def _cuts_same(node: ast.AST, window: ast.AST) -> bool:
    bases = [ast.dump(n.value) for n in (node, window) if isinstance(n, ast.Subscript)]
    return len(bases) == 2 and bases[0] == bases[1]


def _reach_of(cut: Span) -> tuple[tuple[str, ...], int] | None:
    """Returns how far a slice ends past `i`: `x[i + 1 : i + 1 + w]` gives `(("w",), 1)`."""
    parts = _windows(cut)
    if len(parts) != 1 or not (parts[0].lower and parts[0].upper):
        return None
    lower, upper = (_terms(end) for end in (parts[0].lower, parts[0].upper))
    names = [[ast.unparse(t) for t in end if not _is_whole(t)] for end in (lower, upper)]
    if not names[0] or names[0][0] not in names[1] or len(upper) < 2:
        return None
    names[1].remove(names[0][0])
    return tuple(sorted(names[1])), sum(ast.literal_eval(t) for t in upper if _is_whole(t))


def _terms(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return [*_terms(node.left), *_terms(node.right)]
    return [node]


def _is_whole(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int

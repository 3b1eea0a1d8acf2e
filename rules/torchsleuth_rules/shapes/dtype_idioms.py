"""Suspicions about how a tensor came to have the wrong dtype."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.provenance.graph import PARAMETER
from torchsleuth_rules.shapes.casts import (
    CASTS,
    cast_assumption,
    cast_at_source,
    cast_to,
    plain_dtype,
)
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import (
    calls_in,
    given_to,
    is_function_call,
    library_name,
    plain_name,
    receiver,
)
from torchsleuth_rules.support.clashes.sites import operation_at
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import append_call, make_fix, operand_text, replace, unwrap
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.names import LARGEST_HALF
from torchsleuth_rules.support.places import child, statement_of
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, mended, suspected

_ENTRIES = ("from_numpy", "tensor", "as_tensor", "Tensor")
_HALVES = ("float16", "bfloat16")
_WRITES = ("index_add", "index_copy", "index_put", "scatter", "scatter_add", "masked_scatter")
_STORES = ("", "setitem", "__setitem__", "index_put", "index_put_")
_CLASS_LOSSES = ("cross_entropy", "nll_loss")
_INDEXING = ("gather", "scatter", "index_select", "one_hot")


def wrong_from_the_start(site: Site) -> Iterator[Suspicion]:
    """Suspects the place where data enters torch with the dtype that later fails."""
    name, reach = last_name(site.node), site.reach
    is_torch = library_name(site.span).startswith("torch.")
    is_entry = is_torch and (name in _ENTRIES or reach.role == "creates")
    is_cast = name in CASTS and reach.role == "decides"
    dtypes = _odd_and_wanted(site) if reach.is_node and (is_entry or is_cast) else None
    if dtypes is None:
        return
    found, wanted = dtypes
    is_carried = reach.strand == found or (reach.strand is None and name in _ENTRIES)
    if not is_carried or reach.node.form.dtype not in (found, ""):
        return
    if any(_takes_column(later.span.node) for later in reach.way_back() if later.is_node):
        return  # The other columns may need the type that they have.
    note = f"{found or 'not ' + wanted} from here on"
    # A cast follows, which would undo one inserted here.
    if getattr(site.parent, "attr", "") in CASTS:
        if site.parent and plain_dtype(last_name(site.parent)) == found:
            yield Suspicion(note)
            yield from _either_side(site, site.index.parents[site.parent], found, wanted)
        return
    fix = make_fix(
        f"Convert it to {wanted} where it is made",
        cast_at_source(site.span, wanted),
        assumption=cast_assumption(found, wanted),
    )
    yield from mended(note, fix) if is_entry and reach.strand else suspected(note, 1, fix)


def _either_side(site: Site, cast: ast.AST, found: str, wanted: str) -> Iterator[Suspicion]:
    """Offers to change an explicit cast or, in case it is deliberate, the layer's dtype."""
    recast = cast_to(child(site.span, cast), wanted)
    title, assumption = f"Convert it to {wanted} instead", cast_assumption(found, wanted)
    yield from mended(f"made {found} here", make_fix(title, recast, assumption=assumption))
    layer = site.cut.graph.crash.building
    built = site.cut.span_at(layer.place) if layer and found == "float64" else None
    if built and library_name(built).startswith("torch.nn."):
        assumption = "float64 is meant, and no other layer needs float32"
        fix = make_fix("Convert the layer to float64", cast_to(built, found), assumption=assumption)
        yield Suspicion(f"has {wanted} weights", fix, built.location, RIVAL)


def _takes_column(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(_, ast.Tuple([*_, ast.Constant(int())]) | ast.Constant(int())):
            return True
    return False


def _is_stored(site: Site) -> bool:
    return "stored" in site.violation.details or site.violation.variant == "in-place"


def stored_in_place(site: Site) -> Iterator[Suspicion]:
    is_in_place = isinstance(site.node, ast.AugAssign) or last_name(site.node).endswith("_")
    if is_in_place and _is_stored(site) and site.reach.role == "raises" and not site.reach.hops:
        yield Suspicion("works in place, so the result has to keep its tensor's type")


def written_in_another_precision(site: Site) -> Iterator[Suspicion]:
    """Suspects a write by index, which does not cast, between dtypes that autocast chose."""
    statement = statement_of(site.span) if site.is_crash else None
    dtypes = {source.form.dtype for source in site.cut.graph.crash.inputs}
    if statement is None or dtypes & {"float64", "bool"}:
        return
    if dtypes.isdisjoint(_HALVES) and not site.cut.flow.index.calls("autocast"):
        return
    writes = [call for call in calls_in(statement) if last_name(call.node).rstrip("_") in _WRITES]
    if writes:
        target, source = receiver(writes[0]), given_to(writes[0])[-1]
    elif isinstance(statement.node, ast.Assign) and site.cut.graph.crash.operation in _STORES:
        item, source = statement.node.targets[0], child(statement, statement.node.value)
        target = child(statement, item.value) if isinstance(item, ast.Subscript) else None
    else:
        return
    if name := plain_name(target):
        fix = make_fix(
            f"Convert it to the type of `{name}`",
            append_call(source, f"to({name}.dtype)"),
            assumption=f"the precision of `{name}` is enough",
        )
        yield from suspected(f"has another precision than `{name}`", FAIR, fix, source)


def _odd_and_wanted(site: Site) -> tuple[str, str] | None:
    """Returns (wrong dtype, needed dtype), from the operation: errors name them in either order."""
    crash = site.cut.graph.crash
    # A binary cross-entropy with an integer target raises the same error as an in-place write.
    if "overflow" in site.violation.details or (
        _is_stored(site) and "entropy" not in crash.operation
    ):
        return None
    data = [s.form.dtype for s in crash.inputs if s.operation != PARAMETER]
    weights = [s.form.dtype for s in crash.inputs if s.operation == PARAMETER]
    if crash.operation.startswith((*_CLASS_LOSSES, *_INDEXING)):
        data, wanted = data[1:2] or data, "int64"
    elif crash.operation.startswith("embedding"):
        wanted = "int64"
    else:
        wanted = next(filter(None, weights), "float32")
    told = [plain_dtype(site.violation.details.get(name)) for name in ("got", "expected")]
    odd = next((dtype for dtype in (*data, *told) if dtype and dtype != wanted), "")
    # A mask or a count has the right type for its other uses.
    is_fine_elsewhere = odd == "bool" or (odd == "int64" and not weights and len(data) < 2)
    return None if is_fine_elsewhere or not (odd or wanted == "int64") else (odd, wanted)


def subtracted_mask(site: Site) -> Iterator[Suspicion]:
    """Suspects `1 - mask`, which inverted a mask when comparisons still returned uint8."""
    match site.node:
        case ast.BinOp(ast.Constant(1), ast.Sub(), right) if site.reach.role == "raises":
            for title, template, meaning in (
                ("Invert it with `~`", "~{}", "the result is used as a mask"),
                ("Convert it to float first", "1 - {}.float()", "the result is used as numbers"),
            ):
                text = template.format(operand_text(child(site.span, right), template))
                fix = make_fix(title, replace(site.span, text), assumption=meaning)
                if any(source.form.dtype == "bool" for source in site.reach.node.inputs):
                    yield from mended("torch has refused to subtract a bool since 1.2", fix)


def classes_chosen(site: Site) -> Iterator[Suspicion]:
    """Suspects an `argmax` whose result is given to a class loss in place of the scores."""
    crash = site.cut.graph.crash
    if operation_at(site) != "argmax" or crash.operation not in _CLASS_LOSSES:
        return
    given = next(iter(crash.inputs), None)
    if given and given.form.dtype == "int64" and site.reach.node in given.ancestry():
        scores = receiver(site.span)
        fix = make_fix(
            "Pass the scores themselves",
            unwrap(site.span, scores.node) if scores else (),
            assumption="nothing but the loss reads this result",
        )
        yield Suspicion("gives class numbers, where the loss needs a score for each class", fix)


def overflowing_fill(site: Site) -> Iterator[Suspicion]:
    """Suspects a `masked_fill` value, such as -1e9, that is too large for float16."""
    if "overflow" not in site.violation.details or "masked_fill" not in last_name(site.node):
        return
    value = argument(site.span, "value", 1 + is_function_call(site.span))
    number, filled = literal_at(value) if value else None, plain_name(receiver(site.span))
    if filled and isinstance(number, int | float) and number < -LARGEST_HALF:
        fix = make_fix(
            "Fill with the lowest number of its type",
            replace(value, f"{{torch.finfo}}({filled}.dtype).min"),
            assumption="the number only has to be far below every score",
        )
        yield from mended("the filler was chosen for float32", fix)

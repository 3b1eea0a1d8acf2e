"""Suspicions about operands that do not broadcast.

No fix here truncates data or a padding mask to make it fit.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import combinations, islice

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.provenance.arithmetic import spelling, whole_number
from torchsleuth.provenance.graph import PARAMETER, Shape
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.clashes.sites import (
    CREATORS,
    is_measured,
    is_operand,
    operation_at,
    other_size,
    shapes_into,
    written_sizes,
)
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix, shift, wrap
from torchsleuth_rules.support.places import function_name
from torchsleuth_rules.support.suspicions import FAIR, mended
from torchsleuth_rules.support.wording import code

_MOST_READINGS = 2
_NEAREST = 32


def missing_axes(site: Site) -> Iterator[Suspicion]:
    """Suspects an operand that would broadcast if dimensions of size 1 were inserted."""
    if not is_operand(site) or not site.shape or None in site.shape:
        return
    small, large = site.shape, max(shapes_into(site.cut.graph.crash), key=len)
    places = combinations(range(len(large)), len(small))
    matches = [axes for axes in places if tuple(large[axis] for axis in axes) == small]
    # Of two dimensions of one length, a padding mask belongs to the last: the keys.
    for axes in sorted(matches, key=lambda axes: (axes[0], -axes[-1]))[:_MOST_READINGS]:
        parts = [":" if axis in axes else "None" for axis in range(axes[0], len(large))]
        fix = make_fix(
            f"Line {code(site.span)} up with dimension {' and '.join(map(str, axes))}",
            wrap(site.span, f"{{}}[{', '.join(parts)}]") if "None" in parts else (),
            assumption="it is meant to repeat along the other dimensions",
        )
        yield from mended("lacks a dimension", fix)


def short_table(site: Site) -> Iterator[Suspicion]:
    """Suspects a table made in `__init__`, such as of positions, that is shorter than the input."""
    if last_name(site.node) not in CREATORS or function_name(site.span) != "__init__":
        return
    low, high = sorted(site.violation.sizes or (0, 0))
    sizes = written_sizes(site)
    entries = whole_number(sizes[-2].node, site.sizes) if sizes[1:] else 0
    if entries is None:
        stored = (s.form.shape for s in site.cut.graph.crash.inputs if s.operation == PARAMETER)
        entries = next((shape[-2] for shape in stored if shape and len(shape) == len(sizes)), None)
    if entries == low > 1:
        fix = make_fix(
            "Give the table one more entry",
            shift(sizes[-2], 1) if high == low + 1 else (),
            assumption="no input needs more; checkpoints of the old size will not fit",
        )
        yield Suspicion(f"holds only {low} entries", fix)


def uncut_table(site: Site) -> Iterator[Suspicion]:
    """Suspects a position table or causal mask that is not cut to the input's length."""
    shape = site.shape or ()
    if len(shape) < 2 or not is_operand(site):
        return
    wanted = other_size(site, shape[-2])
    if wanted is None or wanted > (shape[-2] or 0) or any(size != 1 for size in shape[:-2]):
        return
    is_mask = shape[-1] == shape[-2] and _is_causal_for_any_input(site)
    source = next(s for s in site.cut.graph.crash.inputs if s.form.shape == shape)
    is_stored = source.operation == PARAMETER or spelling(site.node).startswith("self.")
    data = _operand_ending(site, (wanted, wanted if is_mask else shape[-1]))
    if data and (is_mask or is_stored):
        cuts = f": {data}.size(-2), : {data}.size(-1)" if is_mask else f": {data}.size(-2), :"
        fix = make_fix(
            f"Use as many positions as {code(data)} has",
            wrap(site.span, f"{{}}[..., {cuts}]"),
            assumption="there is one entry for each position, from the first",
        )
        yield from mended("is not cut to the input's length", fix)


def _operand_ending(site: Site, end: Shape) -> str:
    """Returns the name of an operand of the failing call whose shape ends with `end`."""
    others = (Site(reach, site.cut) for reach in islice(site.cut.reached.values(), _NEAREST))
    fitting = (other for other in others if (other.shape or ())[-2:] == end and is_operand(other))
    return next((name for other in fitting if (name := spelling(other.node))), "")


def _is_causal_for_any_input(site: Site) -> bool:
    """Whether the mask is causal and has a fixed size, rather than one taken from the input.

    If a mask sized from the input does not fit, the wrong size was taken, and cutting is no fix.
    """
    others = [Site(r, site.cut) for r in site.cut.reached.values() if r.is_node]
    alike = [other for other in others if (other.shape or ())[-2:] == (site.shape or ())[-2:]]
    is_causal = any(operation_at(other) in ("tril", "triu") for other in alike)
    sizes = ((other, size) for other in alike for size in written_sizes(other))
    return is_causal and not any(is_measured(*pair) for pair in sizes)


def listed_constants(site: Site) -> Iterator[Suspicion]:
    """Suspects a literal list of per-channel or per-class numbers that has the wrong length."""
    numbers = getattr(site.node, "elts", ())
    are_numbers = all(isinstance(n, ast.Constant) and type(n.value) is float for n in numbers)
    if len(numbers) < 2 or not are_numbers or (wanted := other_size(site, len(numbers))) is None:
        return
    # If the other operand also has this size, the length is right and the axis is wrong.
    if sum(len(numbers) in shape for shape in shapes_into(site.cut.graph.crash)) < 2:
        yield Suspicion(f"lists {len(numbers)} values, where {wanted} are needed")


def class_weights(site: Site) -> Iterator[Suspicion]:
    is_loss = site.reach.role == "layer" and library_name(site.span).endswith("Loss")
    given = argument(site.span, "weight", 0) or argument(site.span, "pos_weight")
    if not (is_loss and given):
        return
    shapes = (source.form.shape or () for source in site.cut.graph.crash.inputs)
    weights = site.reach.node.form.shape or ()
    is_odd = len(weights) == 1 and sum(weights[0] in shape for shape in shapes) == 1
    if is_odd or "classes" in site.violation.details:
        place = site.definition_of(given).location
        yield Suspicion("these weights are not one for each class", None, place, FAIR)

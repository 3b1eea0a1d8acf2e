from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import islice

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Fix
from torchsleuth.source.facts import Conflict, Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.shapes.convolutions import missing_padding
from torchsleuth_rules.shapes.stacked_batches import counts_on_new_axis, stacked_batches
from torchsleuth_rules.shapes.windows import has_drawn_windows, starts_too_late
from torchsleuth_rules.support.arguments import rename_method, set_argument
from torchsleuth_rules.support.calls import given_to, library_name, plain_name
from torchsleuth_rules.support.clashes.batches import bare_squeeze, fixed_batch
from torchsleuth_rules.support.clashes.clash import Clash, dims_text
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.clashes.sites import is_operand, shapes_into
from torchsleuth_rules.support.edits import make_fix, replace, wrap
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.suspicions import mended, suspected
from torchsleuth_rules.support.wording import code

_RESIZERS = ("interpolate", "upsample", "conv_transpose")
_NEAREST = 8
_SKIP = ("skip = torch.randn(1, 2, 7, 7)", "low = F.max_pool2d(skip, 2)")
_MERGE = "merged = torch.cat([up, skip], dim=1)"
_PARTS = "a, b = torch.randn(4, 3), torch.randn(4, 5)"
_LOSSES = "losses = [torch.randn(3).mean() for _ in range(4)]"


class ConcatShapeMismatch(ClashRule):
    """Tensors that are joined differ in a dimension that must match.

    `cat` needs equal sizes in every dimension but the joined one, and `stack` in all of them.
    In encoder-decoder networks, an odd input size makes the upsampled tensor differ from its
    skip connection by one.
    """

    name = "concat-shape-mismatch"
    concerns = "size"
    advice = (
        "Check the `dim` argument, then pad or interpolate the parts to a common size.",
        "Join single numbers with `stack`, not `cat`.",
    )
    signatures = (
        Signature(
            r"Sizes of tensors must match except in dimension (?P<dim>\d+)(?:\. (?:Expected "
            r"size|Got) (?P<expected>\d+) (?:but got size|and) (?P<got>\d+))?",
            operations=("cat", "stack"),
        ),
        Signature(
            r"Tensors must have same number of dimensions(?:: got (?P<expected_rank>\d+) "
            r"and (?P<rank>\d+))?",
            operations=("cat",),
        ),
        Signature(
            r"zero-dimensional (?:tensor \(at position \d+\)|arrays) cannot be concatenated",
            operations=("cat",),
        ),
        Signature(
            r"stack expects each tensor to be equal size(?:, but got \[(?P<left_shape>[\d, "
            r"]*)\] at entry \d+ and \[(?P<right_shape>[\d, ]*)\])?",
            operations=("stack",),
        ),
        Signature(
            "all (?:the )?input array(?:s must have| dimensions)",
            operations=("concatenate", "stack"),
        ),
        Signature(
            r"expected sequence of length (?P<expected>\d+) at dim (?P<rows>\d+) "
            r"\(got (?P<got>\d+)\)"
        ),
        Signature("(?P<verbatim>requested array has an inhomogeneous shape)"),
    )
    operations = ("cat", "stack")
    examples = (
        Example(
            bad=program(*_SKIP, "up = F.interpolate(low, scale_factor=2)", _MERGE),
            fixed=program(*_SKIP, "up = F.interpolate(low, size=skip.shape[2:])", _MERGE),
            raises="Sizes of tensors must match",
        ),
        Example(
            bad=program(_PARTS, "both = torch.cat([a, b])"),
            fixed=program(_PARTS, "both = torch.cat([a, b], dim=1)"),
            raises="Sizes of tensors must match",
            near_misses=(program(_PARTS, "grown = torch.cat([torch.tensor([]), a, a])"),),
        ),
        Example(
            bad=program(_PARTS, "both = torch.cat([a, torch.ones(4)], dim=1)"),
            fixed=program(_PARTS, "both = torch.cat([a, torch.ones(4, 1)], dim=1)"),
            raises="same number of dimensions",
        ),
        Example(
            bad=program(_LOSSES, "every = torch.cat(losses)"),
            fixed=program(_LOSSES, "every = torch.stack(losses)"),
            raises="zero-dimensional tensor",
        ),
    )

    def conflicts(self, facts: Facts) -> list[Conflict]:
        stacks = map(stacked_batches, facts.operations("torch.stack"))
        return [*super().conflicts(facts), *filter(None, stacks)]

    def disagreement(self, failure: Failure) -> tuple[int, int] | None:
        return failure.numbers("got", "expected") or failure.numbers("left_shape", "right_shape")

    def describe(self, clash: Clash) -> str | None:
        if clash.variant == "batches":
            sizes = f"{clash.found} rather than {clash.expected}"
            return f"{clash.subject} needs parts of one size, but the last batch holds {sizes}"
        if clash.variant == "scalar" or "zero-dimensional" in clash.message:
            return f"{clash.subject} cannot join tensors with no dimensions"
        found, expected = (
            clash.number("got") or clash.found,
            clash.number("expected") or clash.expected,
        )
        if "rows" in clash.details:
            return f"rows of lengths {expected} and {found} cannot make one tensor"
        shapes = clash.dims("left_shape"), clash.dims("right_shape")
        if shapes[0] is not None and shapes[1] is not None:
            found, expected = dims_text(shapes[1]), dims_text(shapes[0])
        sides = [side for side in clash.sides.values() if side.dims != (0,)]
        odd = [side for side in sides[1:] if side.dims != sides[0].dims] or sides[1:]
        odd.sort(key=lambda side: found not in side.dims)
        sizes = f": {expected} against {found}" if found and expected else ""
        if not (odd or sizes):
            return None
        parts = f"{sides[0].described} and {odd[0].described}" if odd else "its parts"
        return f"{clash.subject if clash.span else 'this line'} cannot join {parts}{sizes}"

    def repairs(self, clash: Clash) -> list[Fix | None]:
        stack = clash.operation if clash.variant == "batches" else None
        return [_end_to_end(clash.span)] if stack and not counts_on_new_axis(stack) else []

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from _ragged_parts(site)
        yield from starts_too_late(site)
        yield from fixed_batch(site)
        yield from bare_squeeze(site)
        yield from missing_padding(site)
        yield from _rounded_size(site)
        yield from _default_axis(site)


def _rounded_size(site: Site) -> Iterator[Suspicion]:
    """Suspects an upsampled tensor that is one short, because halving rounded an odd size down."""
    low, high = sorted(site.violation.sizes or (0, 0))
    is_listed = isinstance(site.parent, ast.List | ast.Tuple)
    if high != low + 1 or low % 2 or not is_listed or not is_operand(site):
        return
    own = next(s for s in site.cut.graph.crash.inputs if s.form.shape == site.shape)
    is_enlarged = any(n.operation.startswith(_RESIZERS) for n in islice(own.ancestry(), _NEAREST))
    names = [plain_name(child(site.span, node)) for node in getattr(site.parent, "elts", ())]
    others = [name for name in names if name and name != site.span.text]
    if is_enlarged and low in (site.shape or ())[2:] and others:
        fix = make_fix(
            f"Resize {code(site.span)} to match {code(others[0])}",
            wrap(
                site.span, f"{{torch.nn.functional.interpolate}}({{}}, size={others[0]}.shape[2:])"
            ),
            assumption="the two differ only because an odd size was rounded",
        )
        yield from mended(f"{high} was halved and doubled to {low}", fix)


def _default_axis(site: Site) -> Iterator[Suspicion]:
    """Suspects a `cat` with no `dim`. Blame cannot find this, as there is no number to change."""
    if not site.is_crash or library_name(site.span) != "torch.cat" or given_to(site.span)[1:]:
        return
    columns = zip(*shapes_into(site.reach.node), strict=False)
    axes = [axis for axis, sizes in enumerate(columns) if len(set(sizes)) > 1]
    if len(axes) == 1 and axes[0]:
        fix = make_fix(
            f"Join along dimension {axes[0]}",
            set_argument(site.span, "dim", str(axes[0])),
            assumption="the parts have the intended shapes",
        )
        yield from mended("joins along dimension 0", fix)


def _ragged_parts(site: Site) -> Iterator[Suspicion]:
    """Suspects a `stack` of uneven parts: batches to concatenate, or sequences to pad."""
    if site.reach.role != "raises" or site.reach.hops or library_name(site.span) != "torch.stack":
        return
    told = (site.violation.details.get(name, "") for name in ("left_shape", "right_shape"))
    first, second = (re.findall(r"\d+", text) for text in told)
    if not (first and second and first[1:] == second[1:]):
        return
    batch, given = site.cut.graph.last_batch, given_to(site.span)
    if batch is not None and str(batch.full) == first[0]:
        is_alone = len(given) == 1 and not isinstance(site.parent, ast.Attribute)
        fix = _end_to_end(site.span) if is_alone else None
        yield from suspected("its parts are batches, and the last is short", 1, fix)
    elif len(given) == 1 and not has_drawn_windows(site):
        padding = f"{{torch.nn.utils.rnn.pad_sequence}}({given[0].text}, batch_first=True)"
        fix = make_fix(
            "Pad the parts to the longest",
            replace(site.span, padding),
            assumption="0 is a harmless padding value",
        )
        is_open = isinstance(given[0].node, ast.Name | ast.ListComp)
        yield from mended("its parts differ in length", fix if is_open else None)


def _end_to_end(stack: Span | None) -> Fix | None:
    return make_fix(
        "Put the batches end to end with `cat`",
        rename_method(stack, "cat"),
        assumption="what follows takes one row for each sample",
    )

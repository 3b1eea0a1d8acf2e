from __future__ import annotations

from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings import Fix
from torchsleuth_rules.shapes.feeding import fed_wrongly, unflattened, unusual_input
from torchsleuth_rules.support.arguments import rename_method
from torchsleuth_rules.support.clashes.clash import Clash, Side, same
from torchsleuth_rules.support.clashes.history import made_at, shaped_by, sized_by
from torchsleuth_rules.support.clashes.layers import (
    layer_taking,
    related_constructor,
    resized_input,
)
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.edits import append_call, make_fix

PRODUCTS = ("linear", "matmul", "mm", "mv", "addmm")


_IMAGES = "x = F.max_pool2d(nn.Conv2d(3, 4, 3, padding=1)(torch.randn(2, 3, 16, 16)), 2)"
_STATES = "out, _ = nn.LSTM(4, width, batch_first=True, bidirectional=True)(torch.randn(2, 5, 4))"
_PAIR = "q, k = torch.randn(2, 5, 8), torch.randn(2, 7, 8)"
_RAISES = "shapes cannot be multiplied"


class MatmulShapeMismatch(ClashRule):
    """The inner sizes of a matrix product differ.

    `Linear(in_features, out_features)` needs the last dimension of its input to be
    `in_features`, and `a @ b` needs the columns of `a` to equal the rows of `b`. The line to
    change is usually the layer's constructor, or the flattening before it.
    """

    name = "matmul-shape-mismatch"
    concerns = "size"
    advice = (
        "In `(AxB and CxD)`, B is the width that arrived and C the width that the layer was "
        "built for.",
        "After convolutions, recompute the flattened width for this input size, or pool to a "
        "fixed size.",
    )
    signatures = (
        Signature(
            r"mat1 and mat2 shapes cannot be multiplied(?: \((?P<rows>\d+) ?x ?(?P<got>\d+) "
            r"and (?P<expected>\d+) ?x ?(?P<columns>\d+)\))?",
            operations=PRODUCTS,
        ),
        Signature(
            r"size mismatch, m1: \[(?P<rows>\d+) x (?P<got>\d+)\], m2: \[(?P<expected>\d+) "
            r"x (?P<columns>\d+)\]",
            operations=PRODUCTS,
        ),
        Signature(
            r"size mismatch, (?:m1|\[|got )|mat1 dim 1 must match mat2 dim 0|a and b must "
            r"have same reduction dim",
            priority=-1,
            operations=PRODUCTS,
        ),
        Signature(
            r"first two dimensions of batch2 tensor to be: \[\d+, (?P<got>\d+)\] but got: "
            r"\[\d+, (?P<expected>\d+)\]",
            operations=("bmm", "matmul"),
        ),
        Signature(
            r"while checking arguments for b(?:add)?b?mm|batch2_?sizes\[0\] == bs|batch[12] "
            r"must be a 3D tensor|(?:self|mat[12]) must be a matrix",
            operations=("bmm", "mm", "matmul"),
        ),
        Signature(
            r"inconsistent tensor size, expected tensor \[(?P<got>\d+)\] and src "
            r"\[(?P<expected>\d+)\]",
            operations=("dot", "matmul"),
        ),
        Signature(
            r"size of dimension does not match previous size|einsum\(\): (?:operands do not "
            r"broadcast|subscript \w has size|the number of subscripts)",
            operations=("einsum",),
        ),
        Signature(
            r"matmul: Input operand \d has a mismatch|shapes \([\d, ]+\) and \([\d, ]+\) "
            r"not aligned",
            operations=("matmul", "dot"),
        ),
        Signature(
            r"(?P<verbatim>bilinear\(\): input\d size does not match"
            "|X1 and X2 must have the same number of columns|1D tensors expected, but got"
            r"|both arguments to \w+ need to be at least 1D)"
        ),
    )
    operations = ("linear", "matmul", "mm", "bmm", "addmm", "mv", "dot", "einsum", "attention")
    examples = (
        Example(
            bad=program(_IMAGES, "head = nn.Linear(4 * 7 * 7, 10)", "y = head(x.flatten(1))"),
            fixed=program(_IMAGES, "head = nn.Linear(4 * 8 * 8, 10)", "y = head(x.flatten(1))"),
            raises=_RAISES,
            near_misses=(
                program(_IMAGES, "y = nn.LazyLinear(10)(x.flatten(1))"),
                program(_IMAGES, "head = nn.Linear(x[0].numel(), 10)", "y = head(x.view(2, -1))"),
            ),
        ),
        Example(
            bad=program(_IMAGES, "head = nn.Linear(256, 10)", "y = head(x)"),
            fixed=program(_IMAGES, "head = nn.Linear(256, 10)", "y = head(x.flatten(1))"),
            raises=_RAISES,
        ),
        Example(
            bad=program("width = 6", _STATES, "y = nn.Linear(width, 3)(out)"),
            fixed=program("width = 6", _STATES, "y = nn.Linear(2 * width, 3)(out)"),
            raises=_RAISES,
        ),
        Example(
            bad=program(_PAIR, "scores = torch.bmm(q, k)"),
            fixed=program(_PAIR, "scores = torch.bmm(q, k.transpose(-2, -1))"),
            raises="first two dimensions of batch2",
        ),
    )

    def fits(self, clash: Clash) -> bool:
        weight = clash.side("weight")
        told = (clash.number("columns"), clash.number("expected"))
        pairs = zip(weight.dims, told, strict=True) if weight.rank == 2 else ()
        return all(own == size or size is None or isinstance(own, str) for own, size in pairs)

    def read(self, clash: Clash) -> Reading | None:
        if clash.sides and clash.name not in ("linear", "bilinear"):
            return _product(clash)
        data, weight = clash.input, clash.side("weight")
        data = clash.side(clash.named[0]) if clash.name == "bilinear" and clash.named else data
        found = clash.found or clash.number("got") or data.size(-1)
        expected = clash.expected or clash.number("expected") or weight.size(-1)
        sizes = {"in_features": clash.number("expected"), "out_features": clash.number("columns")}
        layer = clash.layer or layer_taking(clash.facts, "Linear", **sizes)
        if found is None or expected is None:
            return None
        gets = f"{data.described} has {found}" if clash.sides else f"its input has {found}"
        message = f"{layer.name if layer else 'the layer'} takes {expected} features, but {gets}"
        reading = fed_wrongly(message, data, expected) or unflattened(
            message, data, expected, layer
        )
        reading = reading or unusual_input(clash, message, found)
        if reading is not None or layer is None:
            return reading or Reading(message, clash.location, related=[made_at(weight.step)])
        maker = shaped_by(data)
        place, fixes = resized_input(clash, layer, found, expected, maker)
        related = [made_at(maker), related_constructor(layer)]
        return Reading(message, place, f"{found} features arrive", related, fixes)


def _product(clash: Clash) -> Reading | None:
    sides = [clash.sides[name] for name in clash.named if name in clash.sides]
    first, second = [*(sides or list(clash.sides.values())), Side("other"), Side("other")][:2]
    found = clash.found or clash.number("got") or first.size(-1)
    expected = clash.expected or clash.number("expected") or second.size(-2)
    message = f"{first.described} cannot be multiplied by {second.described}"
    if clash.variant == "rank":
        message = f"{clash.subject} takes {expected} dimensions, but gets {first.described}"
    elif found is not None and expected is not None and found != expected:
        message += f": {found} against {expected}"
    related = [made_at(sized_by(first, found)), made_at(sized_by(second, expected))]
    is_matrix_product = clash.name in ("matmul", "mm", "bmm") and clash.variant != "rank"
    if is_matrix_product and len(second.dims) > 1 and same(second.size(-1), found):
        fix = make_fix(
            f"Transpose {second.text}",
            append_call(second.span, "transpose(-2, -1)"),
            assumption="the product is meant to run over the last dimension of both",
        )
        return Reading(message, clash.location, related=related, fixes=[fix])
    made = shaped_by(second) if second.is_weight else None
    fixes = [_any_rank(clash)] if clash.variant == "rank" or "must be a" in clash.message else []
    return Reading(message, made.location if made else clash.location, related=related, fixes=fixes)


def _any_rank(clash: Clash) -> Fix | None:
    return make_fix(
        "Use `matmul`, which takes any number of dimensions",
        rename_method(clash.span, "matmul") if clash.name in ("mm", "bmm") else (),
        assumption="the leading dimensions are batches",
    )

"""Repairs for operands that do not broadcast. None cuts a padding mask or data down to fit."""

from __future__ import annotations

import ast
import re
from itertools import combinations

from torchsleuth.findings import Fix, Location
from torchsleuth.source.values import Span, Tensor
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.clashes.clash import Clash, Side, Size, Step, same
from torchsleuth_rules.support.clashes.history import latest, path_while
from torchsleuth_rules.support.clashes.written import plain_name, size_arguments, whole_number
from torchsleuth_rules.support.dataflow import follow
from torchsleuth_rules.support.edits import append_call, make_fix, shift, wrap
from torchsleuth_rules.support.literals import set_literal, set_number
from torchsleuth_rules.support.places import child, function_name, span_at
from torchsleuth_rules.support.wording import code

_MOST_READINGS = 2
CREATORS = ("zeros", "ones", "empty", "randn", "rand")


def aligned(small: Side, large: Side) -> list[Fix]:
    """The ways to give `small` dimensions of size 1, so that its own meet their equals."""
    if not small.rank or not large.rank or small.rank >= large.rank or small.name == "index":
        return []
    matches = [
        axes
        for axes in combinations(range(large.rank), small.rank)
        if all(same(size, large.dims[axis]) for size, axis in zip(small.dims, axes, strict=True))
    ]
    # Of two dimensions of one length, a padding mask belongs to the last: the keys.
    matches.sort(key=lambda axes: (axes[0], -axes[-1]))
    fixes = (_with_new_axes(small, large, axes) for axes in matches[:_MOST_READINGS])
    return [fix for fix in fixes if fix]


def _with_new_axes(small: Side, large: Side, axes: tuple[int, ...]) -> Fix | None:
    parts = [":" if axis in axes else "None" for axis in range(axes[0], len(large.dims))]
    edits = wrap(small.span, f"{{}}[{', '.join(parts)}]")
    if parts.count("None") == 1 and not (small.step and small.step.is_numpy):
        at = parts.index("None")
        edits = append_call(small.span, f"unsqueeze({-1 if at == len(parts) - 1 else at})")
    return make_fix(
        f"Line {small.text} up with {'dimension' if len(axes) == 1 else 'dimensions'} "
        f"{' and '.join(map(str, axes))} of {large.text}",
        edits,
        assumption="it is meant to repeat along the other dimensions",
    )


def same_size_convolution(step: Step, axis: int) -> Fix | None:
    call = step.layer.span if step.layer and re.fullmatch(r"conv\dd", step.name) else None
    kernel = whole_number(argument(call, "kernel_size", 2))
    if kernel is None or kernel == 1 or kernel % 2 == 0 or -axis > int(step.name[4]):
        return None
    if argument(call, "dilation", 5) or whole_number(argument(call, "stride", 3)) not in (None, 1):
        return None
    return make_fix(
        f"Pad by {kernel // 2}, which keeps the size",
        set_argument(call, "padding", str(kernel // 2), 4),
        assumption="the convolution is meant to keep the size of its input",
    )


def restored_size(step: Step, size: Size | None, wanted: Size | None) -> Fix | None:
    """A strided convolution maps two sizes to one, and its transpose gives the smaller."""
    call = step.layer.span if step.layer and step.name.startswith("conv_transpose") else None
    is_one_short = isinstance(size, int) and wanted == size + 1
    if (
        not is_one_short
        or argument(call, "stride", 3) is None
        or argument(call, "output_padding", 5)
    ):
        return None
    return make_fix(
        "Pass `output_padding=1`",
        set_argument(call, "output_padding", "1"),
        assumption="the layer is meant to undo a strided convolution",
    )


def resized_table(clash: Clash, table: Span, size: Size | None, wanted: Size | None) -> Fix | None:
    """Grows a table of positions or the like, which `table` creates with `size` entries."""
    made = next(iter(calls_in(table, *CREATORS)), None)
    operations = (
        clash.facts.operations(*(f"torch.{word}" for word in CREATORS)) if clash.facts else []
    )
    tensor = next((op.result for op in operations if op.span == made), None)
    written = size_arguments(made, of_tensor=False)
    if not isinstance(tensor, Tensor) or len(written) != tensor.rank or not isinstance(wanted, int):
        return None
    found = [at for at, own in enumerate(tensor.shape.dims) if own.integer == size]
    if len(found) != 1 or not isinstance(size, int) or wanted < size:
        return None
    number, span = tensor.size(found[0]), written[found[0]]
    return make_fix(
        f"Give the table {wanted} entries",
        shift(span, 1) if wanted == size + 1 else set_number(number, wanted, span),
        assumption=f"no input needs more than {wanted}; checkpoints of the old size will not fit",
    )


def first_positions(table: Side, data: Side, axis: int) -> Fix | None:
    """A table with an entry for each position, the same for every sample, may outlast the input."""
    size, wanted, name = table.size(axis), data.size(axis), plain_name(data.span)
    is_shared = table.dims[:axis] in ((), (1,)) and axis == -2 and plain_name(table.span)
    if not (
        is_shared and name and isinstance(size, int) and isinstance(wanted, int) and size > wanted
    ):
        return None
    return make_fix(
        f"Use as many positions as {data.text} has",
        wrap(table.span, f"{{}}[{':, ' * (len(table.dims) - 2)}: {name}.size(-2)]"),
        assumption="the table holds one entry for each position, from the first",
    )


def first_corner(mask: Side, scores: Side) -> Fix | None:
    """A causal mask for the longest sequence holds the one for any shorter in its corner."""
    name, size, wanted = plain_name(scores.span), mask.size(-1), scores.size(-1)
    are_square = same(mask.size(-2), size) and same(scores.size(-2), wanted)
    if not (are_square and name and _is_causal_for_any_input(mask)):
        return None
    if not (isinstance(size, int) and isinstance(wanted, int) and size > wanted):
        return None
    product = latest(scores, lambda step: step.name in ("matmul", "bmm"))
    if product is not None and product.before[-1:] == (size,):
        return None  # The positions were summed over, so the scores are what is wrong.
    return make_fix(
        f"Use as much of the mask as {scores.text} needs",
        wrap(mask.span, f"{{}}[..., : {name}.size(-2), : {name}.size(-1)]"),
        assumption="the queries and the keys both start at the first position",
    )


def _is_causal_for_any_input(mask: Side) -> bool:
    """One that is measured from the input should fit it, so the wrong size was measured."""
    triangle = latest(mask, lambda step: step.name in ("tril", "triu"))
    if triangle is None:
        return False
    sizes = size_arguments(path_while(mask)[-1].span, of_tensor=False)
    is_written = bool(sizes) and all(whole_number(follow(size)[-1]) for size in sizes)
    return is_written or function_name(triangle.span) == "__init__"


def analogous_key(
    clash: Clash, culprit: Side, other: Side, place: Location, other_place: Location | None
) -> Fix | None:
    """For a mask read by `"src_flags"` and data by `"tgt"`: `"tgt_flags"`, if the file has it."""
    own, theirs = (span_at(clash.facts, at) for at in (place, other_place))
    for mask, data in ((own, theirs), (culprit.span, other.span)):
        keys = _strings(mask)
        if mask is None or data is None or len(keys) != 1 or clash.facts is None:
            continue
        key = ast.literal_eval(keys[0].text)
        stem = re.split(r"[\W_]", (_strings(data) or [data])[0].text.strip("'\""))[0]
        wanted = stem + key[len(re.split(r"[\W_]", key)[0]) :]
        text = clash.facts.project.text(mask.file.path)
        if wanted not in (key, stem) and re.search(f"""["']{re.escape(wanted)}["']""", text):
            return make_fix(
                f"Read {code(wanted)} instead of {code(key)}",
                set_literal(keys[0], wanted),
                assumption=f"{code(wanted)} is the field that goes with {code(stem)}",
            )
    return None


def _strings(span: Span | None) -> list[Span]:
    nodes = ast.walk(span.node) if span else ()
    found = (n for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    return [child(span, node) for node in found] if span else []

"""Edits to how a tensor is laid out: another axis, another order, another function."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

from torchsleuth.blame.site import Candidate, Site
from torchsleuth.provenance.arithmetic import spelling, whole_number
from torchsleuth.provenance.graph import Shape
from torchsleuth.provenance.index import last_name

_AXIS_KEYWORD = re.compile(r"(?:start_|end_)?dim[012]?|axis[12]?|dims|axes|dimension")
# Functions whose first integer arguments are axes.
_TAKING_AXES = re.compile(
    r"(?:log_?)?softm(?:ax|in)|(?:cum|nan)?(?:sum|prod|mean)|a?(?:arg)?(?:max|min)|logsumexp|std|var"
    r"|(?:un)?squeeze_?|expand_dims|(?:un)?flatten|(?:con)?cat(?:enate)?|stack|size|transpose_?"
    r"|swap(?:axes|dims)|move(?:axis|dim)|all|any|unbind|gather|scatter\w*|index_\w+|select|narrow"
    r"|(?:arg)?sort|median|flip|GLU|glu",
    re.IGNORECASE,
)
_SHAPING = ("view", "reshape", "expand", "repeat", "zeros", "ones", "randn", "rand", "empty")
_WHOLE_ORDERS = ("permute", "transpose")
_CONFUSED = {
    "stack": ("cat",),
    "cat": ("stack",),
    "mm": ("matmul",),
    "bmm": ("matmul",),
    "squeeze": ("unsqueeze",),
    "unsqueeze": ("squeeze",),
    "append": ("extend",),
    "BatchNorm1d": ("BatchNorm2d",),
    "BatchNorm2d": ("BatchNorm1d",),
}
_DISPLAYS = (ast.List, ast.Tuple, ast.ListComp)
_USUAL_RANK = 3
_WORD = re.compile(r"\([^()]*\)|\.\.\.|\w+")


def is_axis(site: Site) -> bool:
    """Whether the expression is a literal that names an axis."""
    value, parent = whole_number(site.node, {}), site.parent
    if value is None or abs(value) > 6 or isinstance(site.node, ast.BinOp):
        return False
    if isinstance(parent, ast.Tuple | ast.List):
        parent = site.index.parents[parent]
    if isinstance(parent, ast.keyword):
        return bool(_AXIS_KEYWORD.fullmatch(parent.arg or ""))
    if isinstance(parent, ast.Subscript):
        measure = parent.value.func if isinstance(parent.value, ast.Call) else parent.value
        return last_name(measure) in ("shape", "size")
    name = last_name(parent.func) if isinstance(parent, ast.Call) else ""
    return name == "permute" or bool(_TAKING_AXES.fullmatch(name))


def other_axes(site: Site) -> Iterator[Candidate]:
    if isinstance(site.parent, ast.UnaryOp) or not is_axis(site):
        return
    old = whole_number(site.node, {}) or 0
    call = next(n for n in site.index.ancestors(site.node) if type(n) in (ast.Call, ast.Subscript))
    name = last_name(call.func) if isinstance(call, ast.Call) else "size"
    if name == "permute":
        return
    measured = _measured(site, call) if name == "size" else None
    shape = measured or (_input_shape(site) if name != "size" else None)
    is_adding = name.startswith(("unsqueeze", "stack", "expand_dims"))
    rank = len(shape) + is_adding if shape is not None else max(_USUAL_RANK, abs(old) + 2)
    axes = [whole_number(given, {}) for given in getattr(call, "args", ())][-2:]
    for axis in range(rank):
        new = axis - rank if (old < 0 < axis) or (old == 0 and axis == rank - 1 > 1) else axis
        if -rank <= old < rank and axis == old % rank:
            continue
        if name.startswith(("transpose", "swap")) and {axis, axis - rank} & set(axes):
            continue
        is_next = min(abs(axis - old), abs(axis - rank - old)) == 1
        traits = {"other_axis", *(["next_axis"] if is_next else [])}
        if name.startswith(("transpose", "swap")) and len({(n or 0) % rank for n in axes}) == 1:
            traits.add("did_nothing")
        if shape is not None and not -rank <= old < rank:
            traits.add("meets")
        elif shape is not None and not is_adding:
            traits |= _exchange(site, shape[old], shape[axis])
        yield site.replaced(str(new), traits)


def _measured(site: Site, call: ast.AST) -> Shape | None:
    measure = call.func if isinstance(call, ast.Call) else getattr(call, "value", call)
    measure = measure.func if isinstance(measure, ast.Call) else measure
    shape = site.sizes.get(f"{spelling(getattr(measure, 'value', measure))}.shape")
    return shape if isinstance(shape, tuple) else None


def _input_shape(site: Site) -> Shape | None:
    """Returns the shape of the first input of the operation that the expression is written in."""
    node = site.reach.node
    is_inside = not site.reach.hops and site.reach.role != "layer" and node.inputs
    return node.inputs[0].form.shape if is_inside else None


def _exchange(site: Site, first: int | None, second: int | None) -> set[str]:
    """Returns the traits of swapping two sizes: whether they are the two that disagree, or one."""
    sizes = set(site.violation.sizes or ())
    if first is None or second is None or not sizes:
        return set()
    return (
        {"meets"} if {first, second} == sizes else {"touches"} if sizes & {first, second} else set()
    )


def other_orders(site: Site) -> Iterator[Candidate]:
    node = site.node
    is_call = isinstance(node, ast.Call)
    items: list[ast.expr] = getattr(node, "args" if is_call else "elts", [])
    if not isinstance(node, ast.Call | ast.Tuple | ast.List):
        return
    is_order = isinstance(node, ast.Call) and last_name(node.func) in _WHOLE_ORDERS
    owner = site.parent.func if isinstance(site.parent, ast.Call) and not is_call else None
    is_order |= owner is not None and last_name(owner) in _WHOLE_ORDERS
    shape = _input_shape(site) if is_order else None
    for first, second in combinations(items, 2) if is_order and items[2:] else pairwise(items):
        values = [whole_number(item, site.sizes) for item in (first, second)]
        texts = [site.text_of(item) for item in (first, second)]
        is_no_size = any(isinstance(getattr(item, "value", None), str) for item in (first, second))
        is_no_size |= any(_is_fraction(item) for item in (first, second))
        is_no_size |= isinstance(first, _DISPLAYS) and values[1] is not None
        is_slicing = isinstance(site.parent, ast.Subscript) and site.parent.slice is node
        if texts[0] == texts[1] or is_no_size or (is_order and not items[2:]):
            continue
        if values[0] == values[1] and values[0] is not None:
            continue
        # A number cannot stand for a tensor, and the source would not show that it fails.
        if is_call and values != [None, None] and any(f"{t}.shape" in site.sizes for t in texts):
            continue
        is_shaping = isinstance(node, ast.Call) and last_name(node.func) in _SHAPING
        is_listed = is_shaping or (not is_call and isinstance(site.parent, ast.Call))
        is_shaping |= is_listed and last_name(getattr(site.parent, "func", node)) in _SHAPING
        are_numbers = None not in values or is_shaping or (is_listed and values != [None, None])
        traits = {"sizes_swapped" if are_numbers and not is_slicing else "arguments_swapped"}
        if shape is not None and None not in values:
            values = [shape[axis or 0] if abs(axis or 0) < len(shape) else None for axis in values]
        is_range = isinstance(node, ast.Call) and last_name(node.func) == "range"
        if is_range or (site.reach.role == "layer" and not site.reach.hops):
            traits.add("rare")
        traits |= _exchange(site, *values) | _trade(site, texts)
        yield site.rewritten({first: texts[1], second: texts[0]}, traits)


def _trade(site: Site, names: Sequence[str]) -> set[str]:
    """Returns the traits of swapping two tensors, from the sizes in which their shapes differ."""
    first, second = (site.sizes.get(f"{name}.shape") for name in names)
    if not (isinstance(first, tuple) and isinstance(second, tuple)):
        return set()
    pairs = zip(first[::-1], second[::-1], strict=False)
    return {trait for a, b in pairs if a != b for trait in _exchange(site, a, b)}


def _is_fraction(node: ast.expr) -> bool:
    return isinstance(getattr(getattr(node, "operand", node), "value", None), float)


def other_patterns(site: Site) -> Iterator[Candidate]:
    """Swaps neighbouring axes in an einsum or einops pattern."""
    node, text = site.node, site.span.text
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str) and "->" in text):
        return
    if isinstance(site.parent, ast.JoinedStr):
        return
    result = site.reach.node.form.shape or () if not site.reach.hops else ()
    is_spaced = bool(re.search(r"\w \w|\) \w|\w \(", node.value))
    words = list((_WORD if is_spaced else re.compile(r"[A-Za-z]")).finditer(text))
    inner = list(re.finditer(r"\w+", text)) if is_spaced else []
    swaps = {(a.span(), b.span()) for found in (words, inner) for a, b in pairwise(found)}
    outputs = [word.start() for word in words if word.start() > text.index("->")]
    sizes = dict(zip(outputs, result, strict=False)) if len(outputs) == len(result) else {}
    for (start, middle), (restart, end) in sorted(swaps):
        if not text[middle:restart].strip():
            swapped = text[restart:end] + text[middle:restart] + text[start:middle]
            traits = {"pattern_swapped", *([] if start > text.index("->") else ["rare"])}
            traits |= _exchange(site, sizes.get(start), sizes.get(restart))
            yield Candidate(site.span, text[:start] + swapped + text[end:], frozenset(traits))


def other_unpackings(site: Site) -> Iterator[Candidate]:
    """Swaps neighbouring targets of an unpacking assignment or loop, or reverses an iterable."""
    parent = site.parent
    if isinstance(parent, ast.Assign | ast.For) and site.node is _assigned(parent):
        target = parent.targets[0] if isinstance(parent, ast.Assign) else parent.target
        for first, second in pairwise(getattr(target, "elts", ())):
            texts = site.text_of(first), site.text_of(second)
            if texts[0] != texts[1]:
                rare = ["rare"] * ("_" in texts)
                yield site.rewritten(
                    {first: texts[1], second: texts[0]},
                    {"targets_swapped", *rare, *_trade(site, texts)},
                )
    is_zipped = isinstance(parent, ast.Call) and last_name(parent.func) == "zip"
    is_walked = isinstance(parent, ast.For) and site.node is parent.iter
    if (is_zipped or is_walked) and site.is_read and spelling(site.node):
        yield site.replaced(f"reversed({site.span.text})", {"targets_swapped", "rare"})


def _assigned(statement: ast.Assign | ast.For) -> ast.expr:
    return statement.value if isinstance(statement, ast.Assign) else statement.iter


def other_functions(site: Site) -> Iterator[Candidate]:
    """Replaces a function by one that is often confused with it, such as `stack` by `cat`."""
    function = site.node.func if isinstance(site.node, ast.Call) else None
    if isinstance(function, ast.Attribute):
        for other in _CONFUSED.get(function.attr, ()):
            text = f"{site.text_of(function).removesuffix(function.attr)}{other}"
            yield site.rewritten({function: text}, {"other_function"})

"""Edits to a tensor's dtype, memory layout or autograd history."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Candidate, Site
from torchsleuth.blame.violation import Property
from torchsleuth.source.values import Span

_CASTS = {"float32": "float", "float64": "double", "int64": "long", "bool": "bool"}
_REARRANGING = {
    *("squeeze", "unsqueeze", "transpose", "permute", "t", "T", "flatten", "view", "reshape"),
}
# The methods and attributes that can be left out of an expression, by what they change.
_DROPPABLE: dict[Property | None, set[str]] = {
    "dtype": {*_CASTS.values(), "half", "int", "byte", "to", "type", "astype"},
    "device": {"cpu"},
    "gradient": {"detach", "data", "item"},
}
_AUGMENTED: dict[type[ast.operator], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
}


def dropped_calls(site: Site) -> Iterator[Candidate]:
    node = site.node
    method = node.func if isinstance(node, ast.Call) else node
    droppable = _DROPPABLE.get(site.violation.property, _REARRANGING)
    if not (isinstance(method, ast.Attribute) and method.attr in droppable and site.is_read):
        return
    is_module = site.index.syntax.qualified_name(method) is not None
    kept = next(iter(getattr(node, "args", ())), None) if is_module else method.value
    if kept is not None and not isinstance(kept, ast.Starred) and not _is_idle(site, kept):
        trait = "call_dropped" if droppable is _REARRANGING else "conversion_dropped"
        yield site.replaced(site.text_of(kept), {trait})


def _is_idle(site: Site, kept: ast.AST) -> bool:
    """Whether dropping the call would leave only `x = x`."""
    parent = site.parent
    targets = parent.targets if isinstance(parent, ast.Assign) else []
    return [site.text_of(target) for target in targets] == [site.text_of(kept)]


def flipped_flags(site: Site) -> Iterator[Candidate]:
    node, parent = site.node, site.parent
    keyword = parent.arg if isinstance(parent, ast.keyword) else None
    if isinstance(node, ast.Constant) and isinstance(node.value, bool):
        is_about_memory = site.violation.property == "storage"
        if keyword in ("keepdim", "keepdims", "batch_first") or (is_about_memory and node.value):
            yield site.replaced(str(not node.value), {"flag_flipped"})
        elif keyword not in ("bias", "inplace", "requires_grad", "shuffle"):
            traits = {"flag_flipped", "rare", *["switches_off"] * node.value}
            traits |= {"avoids_branch"} if _chooses_a_number(site) else set()
            yield site.replaced(str(not node.value), traits)
    elif isinstance(node, ast.Call) and site.violation.property != "storage":
        reach = site.reach
        given = [source.form.shape for source in reach.node.inputs] if reach.is_node else []
        axes = [word for word in node.keywords if word.arg in ("dim", "axis", "keepdim")]
        has_lost_one = site.shape is not None and len(given) == 1 and given[0] is not None
        is_reduced = has_lost_one and len(site.shape or ()) < len(given[0] or ())
        if is_reduced and [word.arg for word in axes] == ["dim"] and axes[0] is node.keywords[-1]:
            text = f"{site.text_of(axes[0])}, keepdim=True"
            yield site.rewritten({axes[0]: text}, {"flag_added"})


def _chooses_a_number(site: Site) -> bool:
    """Whether the flag selects a size. Flipping it would then only avoid the wrong size."""
    parents = ((r.span.node, site.cut.flow.index.parent(r.span)) for r in site.reach.way_back())
    choices = (up for node, up in parents if isinstance(up, ast.IfExp) and up.test is node)
    is_setting = isinstance(site.parent, ast.Assign | ast.AnnAssign | ast.Tuple)
    return is_setting and any(choices)


def casts(site: Site) -> Iterator[Candidate]:
    form = site.reach.form
    if form is None or not site.is_read or site.reach.is_condition:
        return
    others = {operand.form.dtype for operand in site.cut.graph.crash.inputs}
    method = getattr(getattr(site.node, "func", None), "attr", "")
    is_recast = getattr(site.parent, "attr", "") in _DROPPABLE["dtype"]
    for dtype, cast in _CASTS.items():
        traits = {"cast", *(["meets"] if dtype in others else [])}
        if dtype == form.dtype or is_recast or (dtype == "float64" and dtype not in others):
            continue
        if dtype == "float64" or (form.requires_grad and dtype != "float32"):
            traits.add("rare")
        if method in _CASTS.values():
            receiver = vars(vars(site.node)["func"])["value"]
            text = site.operand(receiver, ast.Attribute(receiver, "", ast.Load()))
            yield site.replaced(f"{text}.{cast}()", traits)
        else:
            yield site.extended(f"{cast}()", traits)


def floor_divisions(site: Site) -> Iterator[Candidate]:
    match site.node:
        case ast.BinOp(left, ast.Div(), right):
            sides = site.operand(left, site.node), site.operand(right, site.node)
            yield site.replaced(" // ".join(sides), {"other_operator"})


def _is_written_to(site: Site) -> bool:
    """Whether its statement only writes to it, so that a write to a copy would be lost."""
    span, index = site.span, site.cut.flow.index
    writes = False
    while around := index.parent(span):
        if isinstance(around, ast.Expr):
            return writes
        if span.node not in (getattr(around, "value", None), getattr(around, "func", None)):
            break
        if not isinstance(around, ast.Attribute | ast.Subscript | ast.Call):
            break
        if isinstance(getattr(around, "ctx", None), ast.Store):
            return True
        writes |= getattr(around, "attr", "").endswith("_")
        span = Span(span.file, around)
    return False


def copies(site: Site) -> Iterator[Candidate]:
    if _is_written_to(site):
        return
    if site.reach.form is not None and site.is_read and not site.reach.is_condition:
        call = "contiguous()" if site.violation.property == "layout" else "clone()"
        yield site.extended(call, {"copy_added"})


def detachments(site: Site) -> Iterator[Candidate]:
    """Adds `detach()`, but only where a graph outlives its step: it mends nothing else."""
    form, reuse = site.reach.form, site.cut.graph.reuse
    if reuse is None or not reuse.is_carried or form is None or not form.requires_grad:
        return
    route = site.cut.route(reuse.user, reuse.source)
    if reuse.is_trained and route.is_made_once:
        return  # Those weights would never learn.
    is_traced = bool(route.spans)
    is_kept = site.reach.node.order <= reuse.source.order or not is_traced
    if is_kept and site.is_read and not site.reach.is_condition:
        is_stored = isinstance(site.parent, ast.Assign) and not site.reach.is_node
        yield site.extended("detach()", {"detached", *(["at_assignment"] if is_stored else [])})


def out_of_place(site: Site) -> Iterator[Candidate]:
    node = site.node
    if isinstance(node, ast.AugAssign) and type(node.op) in _AUGMENTED:
        if isinstance(node.target, ast.Name | ast.Attribute) and site.reach.is_node:
            name = site.text_of(node.target)
            value = site.operand(node.value, ast.BinOp(node.target, node.op, node.value))
            text = f"{name} = {name} {_AUGMENTED[type(node.op)]} {value}"
            yield Candidate(site.span, text, frozenset({"out_of_place"}))
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and site.is_read:
        method = node.func.attr
        if method.endswith("_") and not method.endswith("__"):
            text = site.text_of(node.func).removesuffix("_")
            yield site.rewritten({node.func: text}, {"out_of_place"})

"""Edits to whole numbers: another name, a term more or less, one off, or the value itself."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.blame.edits.axes import is_axis
from torchsleuth.blame.edits.borrowing import borrowed_terms
from torchsleuth.blame.edits.effects import TELLING, effect_of, shift_of, wanted_at
from torchsleuth.blame.edits.terms import parsed, terms_at
from torchsleuth.blame.site import Candidate, Site
from torchsleuth.provenance.arithmetic import combined, spelling, whole_number
from torchsleuth.provenance.index import last_name
from torchsleuth.source.precedence import binding, demanded

_SIGNS: dict[type[ast.operator], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
}
_STRICTNESS: dict[type[ast.cmpop], str] = {ast.Lt: "<=", ast.LtE: "<", ast.Gt: ">=", ast.GtE: ">"}
_SMALL_FACTORS = (2, 3, 4)
_LARGEST_SLIP = 8
_CHANCE_DIFFERENCE = 2  # A difference this small is matched by some name by chance.


def other_numbers(site: Site) -> Iterator[Candidate]:
    for candidate in _other_numbers(site):
        new = _value_of(candidate, site)
        if new != 0 or not _must_be_positive(site):
            yield replace(candidate, shift=shift_of(site, new))


def _value_of(candidate: Candidate, site: Site) -> int | None:
    return whole_number(node, site.sizes) if (node := parsed(candidate.text)) else None


def _must_be_positive(site: Site) -> bool:
    """Whether this is a layer's width, kernel or stride. The interpreter would accept 0 there."""
    keyword = site.parent if isinstance(site.parent, ast.keyword) else None
    call = site.index.parents[keyword] if keyword else site.parent
    name = last_name(call.func).lower() if isinstance(call, ast.Call) else ""
    if not any(kind in name for kind in ("conv", "pool", "linear")):
        return False
    if keyword is not None:
        return "padding" not in (keyword.arg or "")
    return site.node in vars(call)["args"][: 2 if "pool" in name else 4]


def _other_numbers(site: Site) -> Iterator[Candidate]:
    node = site.node
    is_signed = isinstance(site.parent, ast.UnaryOp) and isinstance(node, ast.Constant)
    if not isinstance(node, ast.expr) or not site.is_read or is_signed or is_axis(site):
        return
    if isinstance(node, ast.BinOp) and type(node.op) in (*_SIGNS, ast.Pow):
        yield from _simpler(site, node)
    for borrowed in borrowed_terms(site) if site.shape is None or _is_index(site) else ():
        effect = effect_of(site, _value_of(borrowed, site))
        yield replace(borrowed, traits=borrowed.traits | effect)
    if site.number is None:
        yield from _unseen_numbers(site, node)
        return
    yield from _nearby(site, node, site.number)
    yield from _renamed(site, node, site.number)
    yield from _with_more_terms(site, node, site.number)


def _unseen_numbers(site: Site, node: ast.expr) -> Iterator[Candidate]:
    """Edits a number whose value was not seen, or a tensor of indices, judging by its place."""
    if isinstance(node, ast.Constant | ast.Tuple | ast.List) or site.whole is not node:
        return
    if (_is_count(site) or _is_index(site)) and not _ends_in_a_literal(node):
        yield from (_grown(site, node, kind, "1", {"one_off"}) for kind in (ast.Add, ast.Sub))
    operands = (node.left, node.right) if isinstance(node, ast.BinOp) else ()
    if site.shape is None and not site.reach.is_node and any(map(_is_literal, operands)):
        yield _grown(site, node, ast.Mult, "2", {"factor_added", "effect_unknown"})
        yield _grown(site, node, ast.FloorDiv, "2", {"divisor_added", "effect_unknown"})


def _is_literal(node: ast.AST) -> bool:
    return whole_number(node, {}) is not None


def _is_index(site: Site) -> bool:
    """Whether the site is a subscript, in a failure about a value out of range."""
    index = site.parent if isinstance(site.parent, ast.Tuple) else site.node
    is_index = index is not None and getattr(site.index.parents.get(index), "slice", 0) is index
    return is_index and site.violation.property == "values"


def other_comparisons(site: Site) -> Iterator[Candidate]:
    match site.node:
        case ast.Compare(left, [sign], [right]) if type(sign) in _STRICTNESS:
            sides = site.operand(left, site.node), site.operand(right, site.node)
            yield site.replaced(f" {_STRICTNESS[type(sign)]} ".join(sides), {"one_off", "rare"})


def _is_count(site: Site) -> bool:
    """Whether the site is an argument of `range` or a bound of a slice."""
    parent = site.parent
    is_range = isinstance(parent, ast.Call) and spelling(parent.func) == "range"
    return is_range or isinstance(parent, ast.Slice)


def _simpler(site: Site, node: ast.BinOp) -> Iterator[Candidate]:
    is_listed = any(isinstance(part, ast.List | ast.Slice) for part in ast.walk(node))
    if not _is_count(site) and (site.shape is not None or site.reach.is_node or is_listed):
        return
    for kept, dropped in ((node.left, node.right), (node.right, node.left)):
        if kept is node.left or isinstance(node.op, ast.Add | ast.Mult):
            is_one = isinstance(node.op, ast.Add | ast.Sub) and whole_number(dropped, {}) == 1
            family = "divisor_dropped" if isinstance(node.op, ast.FloorDiv) else "term_dropped"
            traits = {"one_dropped" if is_one else family}
            traits |= effect_of(site, whole_number(kept, site.sizes))
            if whole_number(dropped, {}) is None:
                traits.add("loses_name")
            yield site.replaced(site.text_of(kept), traits)
    left, right = whole_number(node.left, site.sizes), whole_number(node.right, site.sizes)
    for kind, sign in _SIGNS.items() if left is not None and right is not None else ():
        assert left is not None and right is not None
        effect = effect_of(site, combined(kind, left, right))
        if kind is not type(node.op) and effect & TELLING and 1 not in (left, right):
            new = ast.BinOp(node.left, kind(), node.right)
            text = f"{site.operand(node.left, new)} {sign} {site.operand(node.right, new)}"
            yield site.replaced(text, {"other_operator", *effect})


def _nearby(site: Site, node: ast.expr, value: int) -> Iterator[Candidate]:
    is_literal = whole_number(node, {}) is not None and not isinstance(node, ast.BinOp)
    is_term = isinstance(site.parent, ast.BinOp) and isinstance(site.parent.op, ast.Add | ast.Sub)
    literal = "small_literal" if abs(value) <= 2 else "literal"
    window = {"window"} if site.is_window else set()
    for kind, new in ((ast.Add, value + 1), (ast.Sub, value - 1)):
        traits = {"one_off", *effect_of(site, new)}
        if _is_count(site) or isinstance(site.parent, ast.Compare):
            traits.add("bound")
        traits |= window
        if is_literal and not (is_term and not new):
            yield site.replaced(str(new), {*traits, literal})
        elif not is_term and not is_literal and not _ends_in_a_literal(node):
            yield _grown(site, node, kind, "1", traits | _patching(site))
    if is_literal and value == 2 and not is_term:
        yield site.replaced("0", {literal, *effect_of(site, 0), *window})
    for wanted in wanted_at(site, value):
        if abs(wanted - value) > 1 and (wanted >= 0 or value < 0):
            # Outside a layer's arguments, a number up to 2 is hardly a slip for a large size.
            is_leap = abs(value) <= 2 and wanted > _LARGEST_SLIP
            is_leap &= site.reach.role != "layer" or isinstance(site.parent, ast.IfExp)
            kind_of_edit = "hard_coded" if is_leap or not _is_literal(node) else literal
            yield site.replaced(str(wanted), {kind_of_edit, *effect_of(site, wanted)})


def _ends_in_a_literal(node: ast.expr) -> bool:
    """Whether it is like `n - 1`, where the literal is edited in place of the whole sum."""
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    return is_sum and isinstance(vars(node)["right"], ast.Constant)


def _renamed(site: Site, node: ast.expr, value: int) -> Iterator[Candidate]:
    lost = {"loses_name"} if site.is_only_use else set()
    if isinstance(node, ast.BinOp):
        lost.add("loses_arithmetic")
    siblings = _texts_given_beside(site)
    if not isinstance(node, ast.Constant) and site.span.text in siblings:
        lost.add("was_repeated")
    kind = "named_literal" if _is_literal(node) else "other_name"
    for term in terms_at(site):
        effect = effect_of(site, term.value)
        is_plain = "stranger" not in term.traits or "unused_name" in term.traits
        is_plain &= not _is_literal(node)
        if "measured" in term.traits and not effect & {"solved", "meets"}:
            continue
        if abs(term.value - value) <= _CHANCE_DIFFERENCE:
            effect -= {"shifts", "inverse"}
        if term.value != value and (effect & TELLING or is_plain):
            repeated = ["is_repeated"] * (term.text in siblings)
            yield site.replaced(term.text, {kind, *effect, *term.traits, *lost, *repeated})


def _texts_given_beside(site: Site) -> list[str]:
    """Returns the call's other arguments. A half-adapted copy often passes one value twice."""
    call = site.index.parents[site.parent] if isinstance(site.parent, ast.keyword) else site.parent
    given = [*call.args, *(k.value for k in call.keywords)] if isinstance(call, ast.Call) else []
    return [site.text_of(node) for node in given if node is not site.node]


def _with_more_terms(site: Site, node: ast.expr, value: int) -> Iterator[Candidate]:
    if _is_literal(node):
        return
    inside = {"within_sum"} if isinstance(site.parent, ast.BinOp) else set()
    inside |= _patching(site)
    kind: type[ast.operator]
    for factor in _SMALL_FACTORS:
        for kind in (ast.Mult, ast.FloorDiv):
            effect = effect_of(site, combined(kind, value, factor))
            if effect & TELLING or (factor == 2 and "within_sum" not in inside):
                traits = {"factor_added" if kind is ast.Mult else "divisor_added", *effect, *inside}
                rare = {"rare"} if factor > 2 else set()
                yield _grown(site, node, kind, str(factor), traits | rare)
    for term in terms_at(site) if "within_sum" not in inside else ():
        if term.text == site.span.text or "measured" in term.traits:
            continue
        for kind in _SIGNS:
            effect = effect_of(site, combined(kind, value, term.value))
            is_apt = "shifts" if kind in (ast.Add, ast.Sub) else "scales"
            if (
                effect & {"solved", "meets", is_apt}
                and term.value > 1
                and {"shifts", "inverse"} - effect
            ):
                new = ast.BinOp(node, kind(), term.node)
                is_loose = binding(term.node, term.text) < demanded(new, term.node)
                text = f"({term.text})" if is_loose else term.text
                rare = {"rare", *inside} if kind is ast.Sub or is_loose else inside
                yield _grown(site, node, kind, text, {"term_added", *effect, *term.traits, *rare})
        effect = effect_of(site, value + 2 * term.value)
        if effect & {"solved", "meets"} and spelling(term.node):
            traits = {"term_added", "rare", *effect, *term.traits, *inside}
            yield _grown(site, node, ast.Add, f"2 * {term.text}", traits)


def _patching(site: Site) -> set[str]:
    """Marks arithmetic added to a computed variable, which would better be edited at its source."""
    links = site.cut.flow.links(site.span, site.reach.callers, site.reach.node.owner)
    values = [link.span.node for link in links if link.kind == "same"]
    is_worked_out = any(not isinstance(value, ast.Constant) for value in values)
    is_own = any(site.index.scopes.get(value) is site.index.scopes[site.node] for value in values)
    is_member = isinstance(site.node, ast.Attribute)
    return {"patches_variable"} if is_worked_out and (is_own or is_member) else set()


def _grown(
    site: Site, node: ast.expr, kind: type[ast.operator], term: str, traits: set[str]
) -> Candidate:
    left = site.operand(node, ast.BinOp(node, kind(), ast.Constant(1)))
    return site.replaced(f"{left} {_SIGNS[kind]} {term}", traits)

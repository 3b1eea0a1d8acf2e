"""Python's errors about an object of the wrong kind, and the lines that made it so."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from itertools import takewhile

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.findings import Edit
from torchsleuth.provenance.flow import Link
from torchsleuth.source.syntax import FUNCTIONS
from torchsleuth.source.values import Span
from torchsleuth_rules.environment.data_errors import collated_as_it_is
from torchsleuth_rules.environment.same_object import Way, operands, ways_from
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.calls import (
    called,
    calls_in,
    given_to,
    is_function_call,
    library_name,
)
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import ancestors, child, function_name, header, statement_of
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, SURE, suspected
from torchsleuth_rules.support.wording import code

_PLAIN = "list|tuple|dict|generator|int|float|str"
KINDS = (
    rf"'(?P<kind>{_PLAIN})' object has no attribute '(?P<wanted>\w+)'",
    r"(?:must be Tensor, not|expected Tensor .{0,50}but got) (?P<kind>list|tuple|dict|float|int)\b",
)
ERRORS = (
    *KINDS,
    rf"'(?!(?:{_PLAIN}|NoneType|OrderedDict)')(?P<owner>[A-Z]\w*)' object has no attribute "
    r"'(?P<unset>\w+)'",
    r"(?:(?P<holder>\w+)\.)?(?P<callee>\w+)\(\) (?:got an unexpected keyword argument"
    r"|missing \d+ required|takes (?:from \d+ to )?\d+ positional)",
    r"'(?P<shadow>bool|int|float|str|list|dict|Tensor|numpy\.\w+)' object is not callable",
    r"(?P<scalar>iteration over a 0-d|len\(\) of (?:a 0-d|unsized)"
    r"|'(?:float|int)' object is not iter)",
)
_DISPLAYS: dict[type, str] = {
    **dict.fromkeys((ast.List, ast.ListComp), "list"),
    **dict.fromkeys((ast.Dict, ast.DictComp), "dict"),
    ast.Tuple: "tuple",
    ast.GeneratorExp: "generator",
}
_RESULTS = {
    "tolist": ("list",),
    "list": ("list",),
    "sorted": ("list",),
    "dict": ("dict",),
    "item": ("float", "int"),
    "float": ("float",),
    "int": ("int",),
    "tuple": ("tuple",),
}
_PAIRING = ("LSTM", "GRU", "RNN", "LSTMCell", "MultiheadAttention")
_METHODS = ("train", "eval", "cuda", "parameters", "modules", "children", "type", "apply")
_MOST_STEPS = 40


def wrong_kind(site: Site) -> Iterator[Suspicion]:
    """Follows the failing operand back, while it is the same object, to what made it."""
    if not site.is_crash:
        return
    kind, wanted = site.violation.details["kind"], site.violation.details.get("wanted")
    for way in ways_from(site, operands(site)):
        yield from _maker(site, way, kind, is_named=bool(wanted))
        if wanted and isinstance(way[-1].span.node, ast.Name):
            yield from collated_as_it_is(site, way[-1].span, kind)


def _maker(site: Site, way: Way, kind: str, *, is_named: bool) -> Iterator[Suspicion]:
    span = way[-1].span
    node = span.node
    if len(way) == 1:
        return
    if isinstance(node, ast.Tuple) and len(node.elts) == 1 and kind == "tuple":
        fix = edits.make_fix(
            "Remove the comma", edits.unwrap(span, node.elts[0]), assumption="one value is meant"
        )
        yield from suspected("the comma makes it a tuple", SURE, fix, span)
    elif kind == "tuple" and isinstance(node, ast.Call) and _gives_several(site, way[-1]):
        yield Suspicion("gives a tuple, which is kept whole", None, span.location, FAIR)
    elif _is_of(kind, span):
        # Other callers rely on what a function returns, so a `return` is a weaker suspect.
        is_returned = isinstance(site.cut.flow.index.parent(span), ast.Return)
        is_cut = last_name(node) == "item"
        is_plain = (is_returned and kind != "list") or (kind in ("list", "dict") and not is_named)
        strength = FAIR if is_cut else RIVAL if is_plain else 1
        yield Suspicion(f"gives a plain `{kind}`", None, span.location, strength)
    elif isinstance(node, ast.Call) and not site.cut.flow.index.definitions(last_name(node)):
        given = given_to(span)
        is_foreign = not library_name(span).startswith(("torch.", "numpy.", "builtins."))
        if is_foreign and len(given) == 1 and isinstance(given[0].node, ast.List | ast.Tuple):
            items = ", ".join(child(span, item).text for item in given[0].node.elts)
            if items and _is_of(kind, given[0]):
                fix = edits.make_fix(
                    "Pass them one by one",
                    (Edit(given[0].location, items),),
                    assumption="it takes any number of arguments",
                )
                yield from suspected(f"is given a {kind}, and hands one back", FAIR, fix, span)


def _is_of(kind: str, span: Span) -> bool:
    node = span.node
    if isinstance(node, ast.Constant):
        return type(node.value).__name__ == kind
    if isinstance(node, ast.Call):
        is_cast = isinstance(node.func, ast.Attribute) and node.func.attr in ("float", "int")
        return kind in _RESULTS.get(last_name(node), ()) and not is_cast
    return _DISPLAYS.get(type(node)) == kind


def _gives_several(site: Site, link: Link) -> bool:
    """Whether it calls a function, a module or a layer that returns a tuple."""
    flow, call = site.cut.flow, link.span
    callee = child(call, vars(call.node)["func"])
    links = [found for span in (call, callee) for found in flow.links(span, link.callers, None)]
    values = [found for found in links if found.kind in ("same", "guess")]
    for found in values:
        node = found.span.node
        if last_name(node) in _PAIRING or (isinstance(node, ast.Tuple) and len(node.elts) > 1):
            return True
        further = flow.links(found.span, found.callers, None) if len(values) < _MOST_STEPS else ()
        values += [other for other in further if other.kind in ("same", "guess")]
    is_ranking = last_name(call.node) in ("max", "min") and len(given_to(call)) > 1
    return is_ranking and library_name(call).startswith("torch.")


def unset_attribute(site: Site) -> Iterator[Suspicion]:
    """Suspects the lines of the class that set the missing attribute but had not run."""
    details, index = site.violation.details, site.cut.flow.index
    for store in index.members(details["unset"]) if site.is_crash else ():
        around = ancestors(store)
        owner = next((node for node in around if isinstance(node, ast.ClassDef)), None)
        is_related = owner and (owner.name == details["owner"] or owner in ancestors(site.span))
        statement = statement_of(store)
        if not (is_related and statement and store.text.startswith("self.")):
            continue
        inside = takewhile(lambda node: not isinstance(node, FUNCTIONS), around)
        is_conditional = any(isinstance(node, ast.If | ast.Try) for node in inside)
        method = function_name(store)
        when = "only sometimes" if is_conditional else "and had not got this far"
        strength = RIVAL if is_conditional and method == "__init__" else 1
        note = f"`{method}` sets {code(store)}, {when}"
        yield Suspicion(note, None, statement.location, strength)


def refused_call(site: Site) -> Iterator[Suspicion]:
    """Suspects a project function that a library calls, since only the function can change."""
    name, holder = site.violation.details["callee"], site.violation.details.get("holder")
    if not site.is_crash or name.startswith("__") or name == "forward":
        return
    index = site.cut.flow.index
    found = [d for d in index.definitions(name) if isinstance(d.node, FUNCTIONS)]
    own = [d for d in found if holder in (None, getattr(index.parent(d), "name", None))]
    if len(own) == 1 and not index.calls(name):
        yield Suspicion("does not take what it is called with", None, header(own[0]), FAIR)


def shadowed_function(site: Site) -> Iterator[Suspicion]:
    """Suspects a value that has taken the name of a function or an `nn.Module` method."""
    index = site.cut.flow.index
    for callee in filter(None, map(called, calls_in(site.span) if site.is_crash else ())):
        name = last_name(callee.node)
        if isinstance(callee.node, ast.Name):
            stores = [way[-1].span for way in ways_from(site, [callee]) if len(way) == 2]
            is_function = index.definitions(name) or len(stores) > 1 or name in vars(builtins)
        else:
            # `eval` calls `train`.
            members = index.members("train" if name == "eval" else name)
            stores = [member for member in members if member.text.startswith("self.")]
            is_function = index.definitions(name) or name in _METHODS
        for store in stores if is_function else ():
            if not isinstance(store.node, ast.Lambda):
                yield Suspicion("takes the name of a function", None, store.location, 1)


def squeezed_away(site: Site) -> Iterator[Suspicion]:
    if isinstance(site.node, ast.Call) and last_name(site.node) == "squeeze":
        is_bare = len(given_to(site.span)) == is_function_call(site.span)
        if is_bare and not site.reach.is_condition:
            yield Suspicion("also drops the axis of a batch of one", strength=FAIR)

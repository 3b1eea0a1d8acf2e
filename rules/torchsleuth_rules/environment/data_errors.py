"""Python's errors about datasets and their loaders, which are raised far from their cause."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.source.syntax import DEFINITIONS
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import add_argument, argument
from torchsleuth_rules.support.calls import calls_in, method_owner, plain_name
from torchsleuth_rules.support.dataflow import assigned_value, last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.places import ancestors, child, function_name, header
from torchsleuth_rules.support.suspicions import FAIR, SURE, suspected
from torchsleuth_rules.support.wording import code

ERRORS = (
    r"(?P<past>list index out of range|single positional indexer is out-of-bounds)",
    r"(?P<rows>Column \d+ named \S+ expected length \d+ but got length)",
    r"(?P<shares>Sum of input lengths does not equal)",
    r"Can.t (?:pickle|get) local object .(?:[\w.<>]+\.)?(?P<home>\w+)\.<locals>\.<?(?P<local>\w+)",
    r"Can.t pickle <function <(?P<local>lambda)>",
)
_ROUNDING = ("int", "round", "floor", "ceil")


def other_length(site: Site) -> Iterator[Suspicion]:
    """Suspects a `__len__` that measures something other than what `__getitem__` indexes."""
    if not site.is_crash or function_name(site.span) != "__getitem__":
        return
    lookups = (node for node in ast.walk(site.node) if isinstance(node, ast.Subscript))
    indexed = {spelling(node.value).removesuffix(".iloc") for node in lookups}
    owner = next((n for n in ancestors(site.span) if isinstance(n, ast.ClassDef)), None)
    for method in owner.body if owner else ():
        is_length = getattr(method, "name", "") == "__len__"
        for length in site.cut.flow.returns_of(child(site.span, method)) if is_length else ():
            own = sorted(name for name in indexed if name.startswith("self."))
            if own and length.text not in (f"len({name})" for name in own):
                note = f"promises more samples than {code(own[0])} has"
                yield Suspicion(note, None, length.location, 1)


def rounded_shares(site: Site) -> Iterator[Suspicion]:
    """Suspects `random_split` lengths that are each rounded, and so may miss the total."""
    if isinstance(site.node, ast.List | ast.Tuple) and len(site.node.elts) > 1:
        if not calls_in([*site.reach.way_back()][-1].span, "random_split"):
            return
        shares = [site.definition_of(child(site.span, item)) for item in site.node.elts]
        if all(last_name(share.node) in _ROUNDING for share in shares):
            note = "is rounded, where it has to be all that the others leave"
            yield Suspicion(note, None, shares[-1].location, FAIR)


def columns_kept(site: Site) -> Iterator[Suspicion]:
    """Suspects a batched `map` that keeps the old columns, and so cannot change the row count."""
    for call in calls_in(site.span, "map") if site.is_crash else ():
        if argument(call, "batched") and not argument(call, "remove_columns"):
            table = plain_name(method_owner(call))
            fix = make_fix(
                "Remove the old columns",
                add_argument(call, f"remove_columns={table}.column_names") if table else (),
                assumption="the function returns every column that is needed",
            )
            yield from suspected("keeps the old columns beside another number of rows", SURE, fix)


def local_function(site: Site) -> Iterator[Suspicion]:
    """Suspects the local function or lambda that could not be pickled.

    Pickle, and so `torch.save` or a spawned worker, finds a function only by its name.
    """
    if not site.is_crash:
        return
    details, index = site.violation.details, site.cut.flow.index
    home, name = details.get("home"), details["local"]
    modules = [child(site.span, site.index.syntax.tree)]
    found = []
    for scope in index.definitions(home) if home else modules:
        for node in ast.walk(scope.node):
            is_named = isinstance(node, DEFINITIONS) and node.name == name
            is_own = index.of(scope.file.path).scopes.get(node) is scope.node
            if is_own and (is_named or (name == "lambda" and isinstance(node, ast.Lambda))):
                found.append(child(scope, node))
    for span in found:
        note = "cannot be pickled, as it has no name at the top of a module"
        yield Suspicion(note, None, header(span), SURE if len(found) == 1 else 1)


def collated_as_it_is(site: Site, name: Span, kind: str) -> Iterator[Suspicion]:
    """Suspects the sample field that the loader did not turn into a tensor.

    A loader stacks only numbers and arrays: strings give a tuple, and lists give a list.
    """
    loops = (node for node in ancestors(name) if isinstance(node, ast.For))
    groups = (n for loop in loops for n in ast.walk(loop.target) if isinstance(n, ast.Tuple))
    fields = next((g.elts for g in groups if name.text in map(spelling, g.elts)), None)
    if fields is None or kind not in ("tuple", "list"):
        return
    position = [spelling(field) for field in fields].index(name.text)
    for reach in site.cut.reached.values():
        sample = reach.span.node
        if isinstance(sample, ast.Tuple) and len(sample.elts) == len(fields):
            is_returned = isinstance(site.cut.flow.index.parent(reach.span), ast.Return)
            if is_returned and function_name(reach.span) == "__getitem__":
                field = child(reach.span, sample.elts[position])
                note = f"is no number or array, so the loader gives a {kind} of them"
                yield Suspicion(note, None, (assigned_value(field) or field).location, FAIR)

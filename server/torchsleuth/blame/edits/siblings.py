"""Edits taken from nearby code: a similar call's option, another key, an unused layer."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Candidate, Site
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.provenance.index import last_name

_MOST_SIBLINGS = 8


def like_siblings(site: Site) -> Iterator[Candidate]:
    """Copies an option from a call that differs only in its first argument and that option."""
    call = site.node
    if not isinstance(call, ast.Call) or not (call.keywords or call.args[1:]):
        return
    own, scope = _options(call), site.index.scopes[call]
    namesakes = site.index.calls[last_name(call.func)]
    siblings = [other for other in namesakes if site.index.scopes[other] is scope]
    for sibling in siblings[:_MOST_SIBLINGS]:
        assert isinstance(sibling, ast.Call)
        theirs = _options(sibling)
        differing = [
            key for key in own.keys() | theirs.keys() if _dumped(own, key) != _dumped(theirs, key)
        ]
        # Layers normally differ from their neighbours in their positional sizes.
        if len(differing) != 1 or (site.reach.role == "layer" and isinstance(differing[0], int)):
            continue
        (key,) = differing
        if key in own and key in theirs and not isinstance(theirs[key], ast.Starred):
            are_literal = [isinstance(options[key], ast.Constant) for options in (own, theirs)]
            lost = ["hard_coded"] if are_literal == [False, True] else []
            lost += ["literal"] if all(are_literal) and isinstance(key, int) else []
            yield site.replaced(site.text_of(theirs[key]), {"like_sibling", *lost}, own[key])
        elif isinstance(key, str) and key in theirs and call.keywords:
            last = call.keywords[-1]
            text = f"{site.text_of(last)}, {key}={site.text_of(theirs[key])}"
            yield site.rewritten({last: text}, {"like_sibling"})


def other_keys(site: Site) -> Iterator[Candidate]:
    """Replaces a string key by another key of a dict that defines it."""
    node, members = site.node, site.index.members
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value):
        return
    is_key = isinstance(site.parent, ast.Subscript | ast.Call)
    homes = [site.index.parents[entry] for entry in members.get(node.value, ())] if is_key else []
    tables = [home for home in homes if isinstance(home, ast.Dict)]
    around = site.index.parents.get(site.parent) if site.parent else None
    entries: list[ast.AST] = [*around.values] if isinstance(around, ast.Dict) else []
    earlier = (
        entries[: entries.index(site.parent)] if site.parent and site.parent in entries else []
    )
    is_copy = any(ast.dump(entry) == ast.dump(site.parent or node) for entry in earlier)
    for key in [key for table in tables for key in table.keys][:_MOST_SIBLINGS]:
        if isinstance(key, ast.Constant) and key.value != node.value:
            is_idle = site.index.syntax.text.count(site.text_of(key)) == 1
            traits = {"other_key", *["unused_name"] * is_idle, *["was_repeated"] * is_copy}
            yield site.replaced(site.text_of(key), traits)


def idle_layers(site: Site) -> Iterator[Candidate]:
    """Uses a layer that the class builds but never reads, in place of another or on a tensor."""
    is_called = isinstance(site.parent, ast.Call) and site.parent.func is site.node
    is_layer = is_called and spelling(site.node).startswith("self.")
    if not (is_layer or (site.is_read and site.shape is not None)):
        return
    home = next((n for n in site.index.ancestors(site.node) if isinstance(n, ast.ClassDef)), None)
    if home is None or getattr(site.index.scopes[site.node], "name", "") == "__init__":
        return
    if home not in site.cut.memory:
        site.cut.memory[home] = list(_idle_in(home, site))
    for name in site.cut.memory[home]:
        text = name if is_layer else f"{name}({site.span.text})"
        yield site.replaced(text, {"idle_layer", *["rare"] * (not is_layer)})


def _idle_in(home: ast.ClassDef, site: Site) -> Iterator[str]:
    for node in ast.walk(home):
        match node:
            case ast.Assign([ast.Attribute(ast.Name("self"), name)], ast.Call(built)):
                is_layer = (site.index.syntax.qualified_name(built) or "").startswith("torch.nn.")
                if is_layer and not site.index.attributes_read[name]:
                    yield f"self.{name}"


def _options(call: ast.Call) -> dict[int | str, ast.expr]:
    named = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    return {**dict(enumerate(call.args[1:])), **named}  # type: ignore[dict-item]


def _dumped(options: dict[int | str, ast.expr], key: int | str) -> str:
    return ast.dump(options[key]) if key in options else ""

"""Edits that make a call like its sibling: one in the same function that does the same work."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Candidate, Site
from torchsleuth.provenance.index import last_name

_MOST_SIBLINGS = 8


def like_siblings(site: Site) -> Iterator[Candidate]:
    """The two differ in their data, which comes first, and in one option."""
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
        # A layer's sizes differ from its neighbours' as a matter of course.
        if len(differing) != 1 or (site.reach.role == "layer" and isinstance(differing[0], int)):
            continue
        (key,) = differing
        if key in own and key in theirs and not isinstance(theirs[key], ast.Starred):
            are_literal = [isinstance(options[key], ast.Constant) for options in (own, theirs)]
            lost = ["hard_coded"] if are_literal == [False, True] else []
            yield site.replaced(site.text_of(theirs[key]), {"like_sibling", *lost}, own[key])
        elif isinstance(key, str) and key in theirs and call.keywords:
            last = call.keywords[-1]
            text = f"{site.text_of(last)}, {key}={site.text_of(theirs[key])}"
            yield site.rewritten({last: text}, {"like_sibling"})


def _options(call: ast.Call) -> dict[int | str, ast.expr]:
    named = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    return {**dict(enumerate(call.args[1:])), **named}  # type: ignore[dict-item]


def _dumped(options: dict[int | str, ast.expr], key: int | str) -> str:
    return ast.dump(options[key]) if key in options else ""

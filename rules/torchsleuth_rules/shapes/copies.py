"""Suspicions about a line that was copied from another, and only half adapted."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.provenance.graph import PARAMETER
from torchsleuth_rules.support.arguments import rename_method
from torchsleuth_rules.support.clashes.sites import is_failing, suspected
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.wording import code

_MOST_CHOICES = 2


def repeated_layer(site: Site) -> Iterator[Suspicion]:
    """The layer is given what it has itself made, on an earlier line of the same function."""
    crash = site.reach.node
    if not is_failing(site) or crash.building is None:
        return
    uses = (
        n for n in crash.ancestry() if n.building is crash.building and n.operation != PARAMETER
    )
    earlier = next((n for n in uses if n.callers == crash.callers and n.place < crash.place), None)
    if earlier is None or earlier.place.touches(crash.place):
        return
    fixes = (
        make_fix(
            f"Call {code(name)} instead",
            rename_method(site.span, name),
            assumption=f"{code(name)}, which nothing in this file uses, was meant",
        )
        for name in _unused_layers(site, crash.building.kind)[:_MOST_CHOICES]
    )
    yield from suspected(f"this layer was already applied on line {earlier.place.line}", *fixes)


def _unused_layers(site: Site, kind: str) -> list[str]:
    """Attributes of the class around the site that are set where such a layer is built."""
    home = next((n for n in site.index.ancestors(site.node) if isinstance(n, ast.ClassDef)), None)
    settings = (n for n in ast.walk(home or ast.Pass()) if isinstance(n, ast.Assign))
    targets = (node.targets[0] for node in settings if last_name(node.value) == kind)
    names = (target.attr for target in targets if isinstance(target, ast.Attribute))
    return [name for name in names if not site.index.attributes_read.get(name)]

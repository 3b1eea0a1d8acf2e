"""Where a project writes the entries of a detector's targets."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.calls import calls_in, given_to, library_name, method_owner
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.places import ancestors, child, scope_of
from torchsleuth_rules.support.statements import insert_before
from torchsleuth_rules.support.suspicions import SURE, suspected

_MAKERS = ("tensor", "as_tensor", "from_numpy", "array", "asarray", "stack", "BoundingBoxes")
_METHODS = ("float", "long", "int", "to", "type", "view", "reshape", "clone", "astype")
_COLLATE_POSITION = 6
_LONGEST_CHAIN = 6
_KEEPING = "def keep_apart(samples):\n    return tuple(zip(*samples))\n\n"


class Entry(NamedTuple):
    """An entry of a target. `made` builds its tensor, and `rows` are the data that go in."""

    made: Span
    rows: tuple[Span, ...]

    @property
    def source(self) -> Span:
        return self.rows[0] if len(self.rows) == 1 else self.made


def entries(file: Syntax, key: str) -> Iterator[Entry]:
    """Yields the target entries under `key`, except predictions and those only moved or cast."""
    for node in file.nodes_mentioning({f'"{key}"', f"'{key}'", f"{key}="}):
        for value in map(file.span, _values_under(key, node)):
            is_passed_on = f"'{key}']" in ast.unparse(follow(value)[-1].node)
            words = {getattr(n, "value", None) for n in ast.walk(scope_of(value))}
            if "scores" not in words and not (is_passed_on and isinstance(node, ast.Assign)):
                made = follow(value)[-1]
                yield Entry(made, tuple(_rows(made)))


def _values_under(key: str, node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Dict(keys, values):
            return [v for k, v in zip(keys, values, strict=True) if getattr(k, "value", 0) == key]
        case ast.Assign([ast.Subscript(slice=ast.Constant(name))], value) if name == key:
            return [value]
        case ast.Call(ast.Name("dict"), keywords=keywords):
            return [word.value for word in keywords if word.arg == key]
    return []


def _rows(made: Span) -> Iterator[Span]:
    """Follows a tensor back through conversions to the elements of its list."""
    name = data = made
    for _ in range(_LONGEST_CHAIN):
        word = last_name(data.node) if isinstance(data.node, ast.Call) else ""
        is_maker = word in _MAKERS or word.endswith("Tensor")
        inner = given_to(data)[:1] if is_maker else [method_owner(data)] * (word in _METHODS)
        if not (inner and inner[0]):
            break
        name, data = inner[0], follow(inner[0])[-1]
    if isinstance(data.node, ast.ListComp):
        yield child(data, data.node.elt)
    elif isinstance(data.node, ast.List) and not data.node.elts:
        for call in calls_in(child(data, scope_of(data)), "append"):
            if call.text.startswith(f"{name.text}.append("):
                yield from given_to(call)
    elif data != made:
        yield data


def uses_detectors(facts: Facts) -> bool:
    return any("torchvision" in file.text for file in facts.files.mentioning(["detection"]))


def stacking_loaders(file: Syntax) -> Iterator[Span]:
    for node in file.nodes_mentioning({"DataLoader"}):
        if _stacks(file.span(node)):
            yield file.span(node)


def _stacks(call: Span) -> bool:
    is_loader = library_name(call).endswith(".DataLoader")
    return is_loader and not argument(call, "collate_fn", _COLLATE_POSITION)


def kept_apart(loader: Span) -> Fix | None:
    module, outermost = ancestors(loader)[:-3:-1]
    edits = [set_argument(loader, "collate_fn", "keep_apart")]
    if not any(getattr(node, "name", "") == "keep_apart" for node in vars(module)["body"]):
        edits.append(insert_before(child(loader, outermost), _KEEPING))
    return make_fix(
        "Keep each image and its target apart",
        *edits,
        assumption="the loop treats a batch as a tuple of images and one of targets",
    )


def stacked_targets(site: Site) -> Iterator[Suspicion]:
    """Suspects a loader that stacks a detector's targets, which must stay in a list.

    Padding is no fix, as it would add boxes with no area.
    """
    if _stacks(site.span) and feeds_a_detector(site):
        note = "a detector's images and targets must not be stacked"
        yield from suspected(note, SURE, kept_apart(site.span))


def feeds_a_detector(site: Site) -> bool:
    files = [*filter(None, map(site.cut.flow.index.syntax, site.cut.paths))]
    imported = (name for file in files for name in file.imports.values())
    is_there = any(".detection" in name for name in imported) or any(
        "models.detection" in file.text for file in files
    )
    return is_there and any(next(entries(file, "boxes"), None) for file in files)

"""Compares a failure with the same call when it worked, and with the source that last worked."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from torchsleuth.blame.changes import Change, changes_between
from torchsleuth.blame.reach import Reach
from torchsleuth.blame.slicing import Slice
from torchsleuth.blame.ties import ties_on
from torchsleuth.blame.violation import Violation
from torchsleuth.findings import InputError
from torchsleuth.findings.command_line import COMMAND_LINE
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.provenance.graph import Form, Node
from torchsleuth.source.project import Project


class Earlier(Protocol):
    """The source as it last worked. `label` says when that was."""

    @property
    def label(self) -> str: ...

    def text(self, path: str) -> str | None: ...

    def holds_secret(self, path: str, lines: str) -> bool: ...


class Twin:
    """The inputs of the failing call on the last occasion that it succeeded."""

    def __init__(self, cut: Slice) -> None:
        twin = self._twin = cut.graph.twin
        self._cut = cut
        self._forms: dict[tuple[object, ...], set[Form]] = {}
        self._buildings: set[Node] = set()
        self._reached: dict[ast.AST, Reach] = {}
        if twin is not None:
            self._reached = Slice(cut.graph, twin, Violation(), cut.flow).reached
            for node in twin.ancestry():
                self._forms.setdefault(_key(node), set()).add(node.form)
                self._buildings.update(filter(None, [node.building]))

    @property
    def is_same_call(self) -> bool:
        """Whether this same layer or line has succeeded before, which points to its input."""
        crash, twin = self._cut.graph.crash, self._twin
        return twin is not None and (twin.building, twin.owner) == (crash.building, crash.owner)

    def traits(self, reach: Reach) -> set[str]:
        if self._twin is None:
            return set()
        if reach.span.node not in self._reached:
            return {"off_twin"}
        node = reach.node
        if reach.role == "layer":
            return {"worked"} if (node.building or node) in self._buildings else set()
        if reach.role == "raises":
            return {"raised_once"}
        if self._agrees(node):
            return {"worked"}
        return {"parts_from_twin"} if all(map(self._agrees, node.inputs)) else set()

    def _agrees(self, node: Node) -> bool:
        describe = self._cut.violation.describe
        return describe(node.form) in map(describe, self._forms.get(_key(node), ()))


def _key(node: Node) -> tuple[object, ...]:
    return node.operation, node.place


def changes_on(cut: Slice, project: Project, earlier: Earlier) -> Iterator[tuple[Change, Reach]]:
    """Yields each change since the source last worked that touches the slice, with its reach."""
    settings = dict.fromkeys(cut.graph.settings, next(iter(cut.reached.values())))
    for tie in reversed(ties_on(cut)):
        spans = filter(None, (tie.setting.span, tie.setting.alias))
        settings.update((span.location, tie.reach) for span in spans)
    for path in dict.fromkeys([*cut.paths, *(place.path for place in settings)]):
        # In a new file every line has changed, so its changes point to nothing.
        if path == COMMAND_LINE or not (before := earlier.text(path)):
            continue
        try:
            changes = changes_between(path, before, project.text(path))
        except InputError:
            continue
        own = [reach for reach in cut.reached.values() if reach.span.file.path == path]
        for change in changes:
            reach = next((reach for reach in own if _concerns(change, reach, cut)), None)
            reach = reach or next(
                (r for p, r in settings.items() if change.location.touches(p)), None
            )
            # A secret that has been taken out is neither quoted nor put back.
            is_secret = reach is not None and earlier.holds_secret(path, change.was)
            if reach is not None:
                yield replace(change, was="<removed>", undo=()) if is_secret else change, reach


def _concerns(change: Change, reach: Reach, cut: Slice) -> bool:
    """Whether a change bears on a reached expression.

    A change that does not overlap it, such as a deletion, counts if it binds or calls its name.
    """
    node = reach.span.node
    place = reach.span.location
    if not change.is_deletion and not hasattr(node, "body") and place.touches(change.location):
        return True
    scope = cut.flow.scope_of(reach.span)
    is_around = isinstance(scope, ast.Module) or (
        reach.span.file.location(scope).touches(change.location)
    )
    is_later = place.line >= change.location.line or change.is_deletion
    name = spelling(node)
    return name in change.names and ((is_around and is_later) or name.startswith("self."))

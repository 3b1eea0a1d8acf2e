"""Finds the config key or command-line argument that gives an expression its value.

Libraries carry such values in ways that the source does not show, but they keep the name. So a
setting and an expression are tied by name and by value.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from torchsleuth.blame.reach import Reach
from torchsleuth.blame.slicing import Slice
from torchsleuth.provenance.arithmetic import spelling, whole_number
from torchsleuth.provenance.index import last_name
from torchsleuth.provenance.settings import Setting
from torchsleuth.source.values import Span

_OF_TENSORS = ("shape", "size", "dtype", "device", "ndim", "data")
_DECLARING = ("add_argument", "option", "field")
_BUILDERS = re.compile("instantiate|^call$|^cli$|^run$|^Fire$|CLI$")
_MOST_RIVALS = 3


class Tie(NamedTuple):
    """A setting, and the expression that it feeds.

    With `is_named`, the expression is the value itself, not a container or something built from it.
    Without `is_certain`, other keys would explain the value as well.
    """

    reach: Reach
    setting: Setting
    is_named: bool = True
    is_certain: bool = True


def ties_on(cut: Slice) -> list[Tie]:
    """Returns the slice's ties, nearest first."""
    if Tie not in cut.memory:
        cut.memory[Tie] = list(_Tier(cut).ties()) if cut.graph.given else []
    ties: list[Tie] = cut.memory[Tie]
    return ties


def overridden_on(cut: Slice) -> dict[ast.AST, Tie]:
    """Returns the defaults on the slice, and their parts, that a setting has replaced."""
    tied = {tie.reach: tie for tie in ties_on(cut) if tie.is_named and tie.is_certain}
    found = {}
    for reach in cut.reached.values() if tied else ():
        for step in takewhile(lambda step: not step.is_node, reach.way_back()):
            if step.previous in tied and step.link != "part" and _is_default(step.span, cut):
                found[reach.span.node] = tied[step.previous]
    return found


def _is_default(span: Span, cut: Slice) -> bool:
    """Whether it is the default of a flag, a parameter or a field."""
    if isinstance(span.node, ast.Call) and last_name(span.node.func) in _DECLARING:
        return True
    parent, outer, *_ = (*islice(cut.flow.index.ancestors(span), 2), None, None)
    return isinstance(parent, ast.arguments) or isinstance(outer, ast.ClassDef)


class _Tier:
    def __init__(self, cut: Slice) -> None:
        self._cut = cut
        self._sizes: tuple[int, ...] = cut.violation.sizes or ()
        self._by_name: dict[str, list[Setting]] = defaultdict(list)
        for setting in cut.graph.given:
            self._by_name[setting.key[-1]].append(setting)

    def ties(self) -> Iterator[Tie]:
        for reach in self._cut.reached.values():
            names = self._names_read(reach)
            named = self._chosen(reach, names) if names and names[-1] in self._by_name else []
            for setting in named:
                is_whole = len(named) == 1 and not setting.is_item
                if is_whole and type(setting.value) is int and (name := spelling(reach.span.node)):
                    self._cut.learn_size(reach, name, setting.value)
                yield Tie(reach, setting, not setting.is_item, _is_one_key(named))
            if reach.is_node and reach.role == "layer":
                built = self._of_layer(reach)
                yield from (Tie(reach, s, False, _is_one_key(built)) for s in built)

    def _names_read(self, reach: Reach) -> tuple[str, ...]:
        """Returns the path read, such as `("cfg", "width")`, or a class and its parameter.

        It is empty if the source itself shows where the value comes from.
        """
        flow, node = self._cut.flow, reach.span.node
        names = _path_of(node)
        if not names or names[-1] not in self._by_name:
            return ()
        links = flow.links(reach.span, reach.callers, reach.node.owner)
        given = [k.span for k in links if k.kind == "same" and not _is_default(k.span, self._cut)]
        if len(names) > 1:
            return () if names[:-1] == ("self",) and given else names
        scope = flow.scope_of(reach.span)
        parameters = {getattr(p, "arg", "") for p in ast.walk(getattr(scope, "args", ast.Pass()))}
        around = (n for n in flow.index.ancestors(reach.span) if isinstance(n, ast.ClassDef))
        owner = getattr(next(around, scope), "name", "")
        callees = (owner, getattr(scope, "name", ""))
        is_given = any(self._is_argument(span, callees) for span in given)
        return (owner, names[0]) if names[0] in parameters and not is_given else ()

    def _is_argument(self, span: Span, callees: tuple[str, str]) -> bool:
        """Whether it goes to the callee, unlike `cfg.model` in `instantiate(cfg.model)`."""
        call = self._cut.flow.index.parent(span)
        if not isinstance(call, ast.Call) or last_name(call.func) in callees:
            return True
        return not _BUILDERS.search(last_name(call.func))

    def _chosen(self, reach: Reach, names: tuple[str, ...]) -> list[Setting]:
        sizes = self._cut.sizes_at(reach)
        if f"{spelling(getattr(reach.span.node, 'value', reach.span.node))}.shape" in sizes:
            return []
        number = whole_number(reach.span.node, sizes)
        is_inferred = not self._cut.graph.is_measured
        owners = {names[0], reach.node.owner.kind if reach.node.owner else ""}

        def fits(setting: Setting) -> bool:
            value = setting.value
            if setting.is_item:
                return type(value) is int and value in self._sizes
            if setting.is_in_force or (number is not None and not is_inferred):
                return number in (None, value) and (
                    number is not None or names[-1] not in _OF_TENSORS
                )
            is_seen = (names[-1], value) in self._cut.graph.seen
            return is_seen or self._is_on_its_side(reach, setting)

        def likeness(setting: Setting) -> tuple[int, ...]:
            pairs = zip(setting.key[::-1], names[::-1], strict=False)
            shared = len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
            owned = (
                0 if not setting.owner or len(names) > 2 else 1 if setting.owner in owners else -1
            )
            is_written = setting.span.location in self._cut.graph.settings
            return (
                is_written,
                setting.is_in_force,
                shared,
                owned,
                setting.span.file.path.startswith("<"),
            )

        fitting = [setting for setting in self._by_name[names[-1]] if fits(setting)]
        best = max(map(likeness, fitting), default=None)
        chosen = {s.span.location: s for s in reversed(fitting) if likeness(s) == best}
        return [*chosen.values()][::-1][:_MOST_RIVALS]

    def _is_on_its_side(self, reach: Reach, setting: Setting) -> bool:
        """Matches by size alone: a layer has the expected size, and its input the other."""
        if type(setting.value) is not int or setting.value not in self._sizes:
            return False
        if self._cut.graph.settings:  # The source shows the failure, and where its sizes are set.
            return setting.span.location in self._cut.graph.settings
        if self._cut.violation.breach:
            return reach.side == "bound" and setting.value == self._sizes[0]
        is_failing_layer = reach.role == "layer" and not reach.steps
        return (
            self._cut.graph.crash.building is None or setting.value == self._sizes[is_failing_layer]
        )

    def _of_layer(self, reach: Reach) -> list[Setting]:
        """Returns the settings of a layer: those under its `_target_`, or passed to it by `**`."""
        kind = (reach.node.building or reach.node).kind
        spread = [k.value for k in getattr(reach.span.node, "keywords", ()) if k.arg is None]
        groups = {names[-1] for names in map(_path_of, spread) if names}
        return [
            setting
            for setting in self._cut.graph.given
            if (kind and setting.owner == kind) or groups.intersection(setting.key[-2:-1])
            if self._is_on_its_side(reach, setting)
        ][:_MOST_RIVALS]


def _is_one_key(settings: list[Setting]) -> bool:
    return len({(setting.span.file.path, setting.key) for setting in settings}) == 1


def _path_of(node: ast.AST) -> tuple[str, ...]:
    match node:
        case ast.Name(name):
            return (name,)
        case (
            ast.Attribute(owner, name)
            | ast.Subscript(owner, ast.Constant(str(name)))
            | ast.Call(ast.Attribute(owner, "get" | "pop"), [ast.Constant(str(name)), *_])
            | ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *_])
        ):
            return *(_path_of(owner) or ("",)), name
    return ()

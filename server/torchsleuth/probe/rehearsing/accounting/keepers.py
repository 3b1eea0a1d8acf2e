"""Finds the variables that hold on to the growing memory. It runs none of the program's code."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ... import peeking
from ...project import callers
from ...recording import health
from ..cast import variables_of
from .ledger import Site

if TYPE_CHECKING:
    from ..stage import Stage
    from .accountant import Accountant

_MOST_OBJECTS, _MOST_MEMBERS, _MOST_NODES, _DEPTH = 30_000, 128, 20_000, 6
_LEAST_ITEMS = 3


class Keeper:
    """A variable that holds the tensors made at `sites`, for at most `limit` turns if bounded.

    One that `is_keyed` may be a cache, which stops growing once it has seen every key. If it
    `is_refilled`, skipping turns replaces its contents with repeats.
    """

    def __init__(self, name: str, sites: set[Site]) -> None:
        self.name, self.sites = name, sites
        self.has_graph = self.is_scalar = self.is_refilled = self.is_keyed = False
        self.limit = 0


def find_keepers(
    stage: Stage, accountant: Accountant, sites: set[Site], nodes: list[int]
) -> list[Keeper]:
    """`nodes` are the numbers of autograd's next node at the start of each turn of the loop."""
    entries = list(accountant.ledger.entries.values())
    in_graphs = {entry.site for entry in entries if entry.recorded} & sites
    lists, totals = [], []
    for name, value in _reachable(stage):
        is_tensor = issubclass(type(value), torch.Tensor)
        items = [[value]] if is_tensor else [list(_tensors(item)) for item in _newest(value)]
        items = [item for item in items if item]
        if len(items) < (1 if is_tensor else _LEAST_ITEMS):
            continue
        held = [{e.site for e in map(accountant.entry_of, item) if e} & sites for item in items]
        keeper = Keeper(name, set().union(*held))
        graphs = [tensor for item in items for tensor in item if tensor.grad_fn is not None]
        keeper.has_graph = bool(graphs) and _reaches(graphs, range(nodes[0], nodes[-3]))
        keeper.is_scalar = all(tensor.numel() == 1 for tensor in graphs)
        keeper.sites |= in_graphs if keeper.has_graph else set()
        if is_tensor and (keeper.has_graph or _is_pile(accountant, value, sites)):
            keeper.is_refilled = not keeper.has_graph
            totals.append(keeper)
        elif not is_tensor and (keeper.has_graph or sum(map(bool, held)) >= _LEAST_ITEMS):
            longest = peeking.length_limit(value) or 0
            keeper.limit = (
                longest * (len(nodes) - 1) // max(len(peeking.items(value)), len(nodes) - 1)
            )
            keeper.is_refilled = longest > 0
            keeper.is_keyed = issubclass(type(value), dict) and not _counts_up(value)
            lists.append(keeper)
    return [*lists, *totals]


def _is_pile(accountant: Accountant, tensor: Any, sites: set[Site]) -> bool:
    """Whether this one tensor is most of its line's live memory, as when `cat` keeps growing it."""
    entry = accountant.entry_of(tensor)
    if entry is None or entry.site not in sites:
        return False
    return 2 * entry.counted > accountant.ledger.by_site[entry.site]


def _counts_up(mapping: Any) -> bool:
    keys = peeking.items(mapping)
    return all(type(key) is int for key in keys) and keys == sorted(keys)


def _reaches(tensors: list[Any], numbers: range) -> bool:
    nodes = islice(health.graph(tensors), _MOST_NODES)
    return any(hasattr(node, "_sequence_nr") and node._sequence_nr() in numbers for node in nodes)


def _newest(value: Any) -> list[Any]:
    base = peeking.container_base(type(value))
    if base in (list, deque, dict):
        return list(islice(reversed(list(dict.values(value)) if base is dict else value), 16))
    return []


def _tensors(item: Any, depth: int = 2) -> Iterator[Any]:
    """Yields the tensors of one item, such as a transition. A long list in it counts separately."""
    if issubclass(type(item), torch.Tensor):
        yield item
    elif depth and peeking.container_base(type(item)) not in (list, deque):
        for _, part in islice(_members(item), 16):
            yield from _tensors(part, depth - 1)
    elif depth and len(peeking.items(item)) <= 2:
        yield from (part for part in peeking.items(item) if issubclass(type(part), torch.Tensor))


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    base = peeking.container_base(kind)
    if base is dict:
        for key, part in list(islice(dict.items(value), _MOST_MEMBERS)):
            yield f"[{key!r}]" if type(key) in (str, int) else "[...]", part
    elif base is not None:
        for index, part in enumerate(list(islice(base.__iter__(value), 8))):
            yield f"[{index}]", part
    elif not issubclass(kind, (type, ModuleType, FunctionType, torch.Tensor)):
        for name, part in peeking.named(peeking.instance_dict(value)).items():
            if name in ("_modules", "_buffers") and issubclass(type(part), dict):
                yield from ((f".{key}", member) for key, member in list(dict.items(part)))
            elif name != "_parameters":
                yield f".{name}", part


def _reachable(stage: Stage) -> Iterator[tuple[str, Any]]:
    """Yields objects under their shortest names: the user's variables first, then libraries'."""
    own = stage.cast.frames()
    scopes = [*map(variables_of, reversed(own)), *stage.project.modules().values()]
    others = [frame for frame in callers(sys._getframe()) if frame not in own]
    seen = {id(frame.f_globals) for frame in own}
    for roots in (scopes, [variables_of(frame) for frame in reversed(others)]):
        named = (item for scope in roots for item in peeking.named(scope).items())
        waiting = deque((name, value, 0) for name, value in named if not name.startswith("__"))
        while waiting and len(seen) < _MOST_OBJECTS:
            name, value, depth = waiting.popleft()
            if id(value) not in seen and type(value) not in (int, float, str, bool):
                seen.add(id(value))
                yield name, value
                members = _members(value) if depth < _DEPTH else ()
                waiting.extend((name + key, part, depth + 1) for key, part in members)

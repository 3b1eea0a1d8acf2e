"""Finds the program's counters and growing lists, and adds what skipped turns would have."""

from __future__ import annotations

import ast
import ctypes
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from itertools import cycle, islice
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple

from ... import peeking
from ...interception import Patches
from ...project import Project, callers
from .rewriting import FRAMEWORKS

# In these modules' objects, every integer may be a counter.
_BOOKKEEPERS = (
    "lightning.pytorch.loops.",
    "pytorch_lightning.loops.",
    "transformers.trainer",
    "ignite.engine.",
    "torch.optim.lr_scheduler",
)
_PLAIN_HOLDERS = {"Namespace", SimpleNamespace.__name__}
_OF_A_MODULE = {"_modules", "_parameters", "_buffers"}
_DEEPEST, _MOST_HOLDERS, _MOST_MEMBERS, _FEW = 9, 2000, 400, 8
_MOST_NUMBERS, _MOST_OBJECTS, _MOST_BYTES = 200_000, 20_000, 2**27
_OPTIMIZED = 1


class Tally(NamedTuple):
    """A number, or the length of a container or of an array's `axis`.

    `holder` is a frame, or a dict.
    """

    key: str
    holder: Any
    name: Any
    value: Any
    amount: int
    axis: int = 0


class Tallies:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._counted: set[str] = set()
        self._schedulers: Any = weakref.WeakValueDictionary()
        self._kinds: dict[type, str] = {}

    def install(self, torch: Any) -> None:
        schedulers = torch.optim.lr_scheduler
        base = getattr(schedulers, "LRScheduler", schedulers._LRScheduler)
        Patches().wrap(base, "__init__", self._make_scheduler)

    def _make_scheduler(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        self._schedulers[id(scheduler)] = scheduler
        original(scheduler, *args, **kwargs)

    def learn(self, tree: ast.Module) -> None:
        """Finds the names that the source counts up or down. Only those are advanced by a skip."""
        counted, unruly = set(), set()
        for node in ast.walk(tree):
            counted |= _counts(node)
            if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Mod):
                unruly.add(_label(node.target))
            elif isinstance(node, ast.If):
                # A counter that the other arm resets, like early stopping's, follows the data.
                for one, other in ((node.body, node.orelse), (node.orelse, node.body)):
                    unruly |= {n for s in one for n in _counts(s)} & _resets(other)
            elif isinstance(node, (ast.For, ast.While)):
                counts = {name for statement in node.body for name in _counts(statement)}
                for choice in (part for part in node.body if isinstance(part, ast.If)):
                    unruly |= (counts & _resets(choice.body)) - set(
                        map(_label, ast.walk(choice.test))
                    )
        self._counted |= counted - unruly

    def read(self) -> Iterator[Tally]:
        """Yields the tallies reachable from the running frames, nearest first."""
        pending: deque[tuple[str, Any, dict[Any, Any], bool, int]] = deque()
        for frame in reversed(callers(sys._getframe())):
            is_framework = frame.f_globals.get("__name__") in FRAMEWORKS
            if is_framework or self._project.relative(frame.f_code.co_filename):
                holder = frame if frame.f_code.co_flags & _OPTIMIZED else frame.f_locals
                pending.append((frame.f_code.co_name, holder, _locals(frame), is_framework, 0))
        for path, names in self._project.modules().items():
            pending.append((path, names, names, False, 0))
        for key, scheduler in list(self._schedulers.items()):
            pending.append((str(key), vars(scheduler), vars(scheduler), True, 0))
        seen: set[int] = set()
        while pending and len(seen) < _MOST_HOLDERS:
            path, holder, members, is_kept, depth = pending.popleft()
            if id(holder) in seen:
                continue
            seen.add(id(holder))
            for name, value in list(islice(members.items(), _MOST_MEMBERS)):
                if type(name) not in (str, int) or name in _OF_A_MODULE or str(name)[:2] == "__":
                    continue
                key, amount = f"{path}/{name}", self._amount(name, value, is_kept)
                if amount is not None:
                    yield Tally(key, holder, name, value, amount)
                for axis, size in enumerate(_sizes(value)):
                    yield Tally(f"{key}:{axis}", holder, name, value, size, axis)
                inner = self._inside(value) if depth < _DEEPEST else None
                if inner:
                    pending.append((key, inner[0], inner[1], inner[2], depth + 1))

    def _amount(self, name: Any, value: Any, is_kept: bool) -> int | None:
        kind = type(value)
        if kind is int:
            return int(value) if is_kept or name in self._counted else None
        if kind in (list, deque, dict, set) or kind.__module__ == "collections":
            return len(value) if hasattr(kind, "__len__") else None
        return None

    def _inside(self, value: Any) -> tuple[Any, dict[Any, Any], bool] | None:
        """Returns the value's holder, its members, and whether `_BOOKKEEPERS` owns them."""
        kind = type(value)
        if issubclass(kind, dict):
            return (value, dict(islice(dict.items(value), 4 * _FEW)), False)
        if kind in (list, tuple):
            return (value, dict(enumerate(value)), False) if len(value) <= _FEW else None
        if kind not in self._kinds:
            self._kinds[kind] = self._owner(kind)
        members = peeking.instance_dict(value) if self._kinds[kind] else None
        return (members, members, self._kinds[kind] == "bookkeeper") if members else None

    def _owner(self, kind: type) -> str:
        if any(str(base.__module__).startswith(_BOOKKEEPERS) for base in kind.__mro__):
            return "bookkeeper"
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        is_own = kind.__module__ == "__main__" or (file and self._project.relative(file))
        return "user" if is_own or kind.__name__ in _PLAIN_HOLDERS else ""


def add_to(tally: Tally, more: int, recent: int) -> bool:
    """Advances a tally, and returns whether it could. A container repeats its `recent` items."""
    value = tally.value
    if type(value) is int:
        _assign(tally, value + more)
    elif more < 0 or recent < 0:
        return False
    elif type(value) in (list, deque):
        items = list(islice(reversed(value), recent))[::-1]
        if not items or len(value) + more > most_repeats(items[0]):
            return False
        value.extend(islice(cycle(items), more))
    elif _sizes(value) and _bytes(value) * (tally.amount + more) <= _MOST_BYTES * tally.amount:
        size = tally.amount
        taken = [*range(size), *islice(cycle(range(size - recent, size)), more)]
        _assign(tally, value[(*[slice(None)] * tally.axis, taken)])
    else:
        return False
    return True


def most_repeats(item: Any) -> int:
    """Limits the repeats, as the program may go on to sum, plot or save them all."""
    return _MOST_NUMBERS if type(item) in (int, float, bool) else _MOST_OBJECTS


def _bytes(array: Any) -> int:
    return int(array.nbytes if hasattr(array, "nbytes") else array.numel() * array.element_size())


def _sizes(value: Any) -> list[int]:
    """Returns the first two sizes: predictions grow on axis 0, and generated tokens on axis 1."""
    if peeking.class_name(type(value))[1] not in ("Tensor", "ndarray"):
        return []
    try:
        return [int(size) for size in value.shape[:2]]
    except (TypeError, RuntimeError):
        return []


def _locals(frame: FrameType) -> dict[str, Any]:
    names = frame.f_locals
    copied = dict(names)
    # Clears the frame's cached copy, which would keep the batch alive, unless the program has it.
    if frame.f_code.co_flags & _OPTIMIZED and type(names) is dict and sys.getrefcount(names) <= 3:
        names.clear()
    return copied


def _assign(tally: Tally, value: Any) -> None:
    holder = tally.holder
    if type(holder) is FrameType:
        holder.f_locals[tally.name] = value
        if sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(holder), ctypes.c_int(0))
        _locals(holder)
    elif type(holder) is not tuple:
        holder[tally.name] = value


def _label(node: Any) -> Any:
    if isinstance(node, ast.Subscript):
        key: Any = node.slice
        while isinstance(key, ast.AST) and not isinstance(key, ast.Attribute):
            key = getattr(key, "value", getattr(key, "s", None))
        return key
    return getattr(node, "attr", getattr(node, "id", None))


def _counts(node: Any) -> set[Any]:
    if isinstance(node, ast.AugAssign) and isinstance(node.op, (ast.Add, ast.Sub)):
        return {_label(node.target)}
    if isinstance(node, ast.Assign) and isinstance(
        getattr(node.value, "op", 0), (ast.Add, ast.Sub)
    ):
        total: Any = node.value
        return {_label(node.targets[0])} & {_label(total.left), _label(total.right)}
    return set()


def _resets(block: list[ast.stmt]) -> set[Any]:
    targets = [target for statement in block for target in getattr(statement, "targets", ())]
    return {_label(part) for target in targets for part in getattr(target, "elts", [target])}

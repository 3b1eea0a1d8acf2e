"""The program's modules and optimizers: where each was made, and what the user calls it."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Iterator
from itertools import islice
from types import FrameType
from typing import Any, Dict, List

from ..interception import Patches
from ..project import Project, callers
from ..recording import peeking

# The user's frames, outermost first, each with a `path` and a `line`.
Stack = List[Dict[str, Any]]

_MOST_MEMBERS = 64


class Cast:
    """Nothing is kept alive by being listed here."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._modules: Any = weakref.WeakValueDictionary()
        self._optimizers: Any = weakref.WeakValueDictionary()
        self._made: dict[int, Stack] = {}

    def install(self, torch: Any) -> None:
        # A deep copy, such as a moving average, is never constructed.
        for name in ("__init__", "__setstate__"):
            Patches().wrap(torch.nn.Module, name, self._make_module)

    def _make_module(self, original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        self._modules[id(module)] = module
        self._made[id(module)] = self.stack()

    def add_optimizer(self, optimizer: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer
        self._made[id(optimizer)] = self.stack()

    @property
    def modules(self) -> list[Any]:
        return list(self._modules.values())

    @property
    def optimizers(self) -> list[Any]:
        return list(self._optimizers.values())

    @property
    def models(self) -> list[Any]:
        """The modules that are part of no other."""
        modules = self.modules
        parts = {id(part) for module in modules for part in _children(module).values()}
        return [module for module in modules if id(module) not in parts]

    def frames(self) -> list[FrameType]:
        """The user's own that are running, outermost first."""
        relative = self._project.relative
        return [frame for frame in callers(sys._getframe()) if relative(frame.f_code.co_filename)]

    def stack(self) -> Stack:
        relative = self._project.relative
        return [{"path": relative(f.f_code.co_filename), "line": f.f_lineno} for f in self.frames()]

    def made_at(self, member: Any) -> Stack:
        return self._made.get(id(member), [])

    def names(self) -> dict[int, str]:
        """Such as `model.fc.weight`, by the `id` of each module, weight and optimizer. It is slow.

        Names come from the variables of the running frames, and else from classes.
        """
        names: dict[int, str] = {}
        variables = self.variables()
        for model in sorted(self.models, key=lambda model: id(model) not in variables):
            _name_parts(model, variables.get(id(model), type(model).__name__), variables, names)
        for optimizer in self.optimizers:
            names[id(optimizer)] = variables.get(id(optimizer), type(optimizer).__name__)
        return names

    def variables(self) -> dict[int, str]:
        """The best name for each value that a variable holds, by its `id`."""
        return dict(reversed(list(self._variables())))

    def _variables(self) -> Iterator[tuple[int, str]]:
        """The best names first: a variable's own, and then those of what it holds."""
        scopes = [variables_of(frame) for frame in self.frames()]
        scopes += self._project.modules().values()
        found = [item for scope in scopes for item in peeking.named(scope).items()]
        found = [(name, value) for name, value in found if not name.startswith("_")]
        yield from ((id(value), name) for name, value in found if name != "self")
        for name, value in found:
            members = () if callable(value) else peeking.instance_dict(value).items()
            if type(value) is not type(sys):
                for key, member in islice(list(members), _MOST_MEMBERS):
                    yield id(member), f"{name}.{key}"


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, a function would hold on to what `f_locals` showed, tensors included."""
    shown = frame.f_locals
    variables = dict(shown)
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(shown) is dict and not frame.f_trace:
        shown.clear()
    return variables


def _children(module: Any) -> dict[str, Any]:
    return {
        name: part for name, part in vars(module).get("_modules", {}).items() if part is not None
    }


def _name_parts(module: Any, name: str, variables: dict[int, str], names: dict[int, str]) -> None:
    if id(module) in names:
        return
    names[id(module)] = name
    for table in ("_parameters", "_buffers"):
        for key, tensor in vars(module).get(table, {}).items():
            if tensor is not None:
                names.setdefault(id(tensor), f"{name}.{key}")
    for key, part in _children(module).items():
        _name_parts(part, f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", variables, names)

"""The program's modules and optimizers: where each was made, and what the user calls it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from itertools import islice
from types import FrameType
from typing import Any, Dict, List

from .. import peeking
from ..project import Project, callers
from ..resuming.register import Register, children, own_tensors

# The user's frames, outermost first, each with a `path` and a `line`.
Stack = List[Dict[str, Any]]

_MOST_MEMBERS = 64


class Cast(Register):
    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project
        self._made: dict[int, Stack] = {}

    def add_module(self, module: Any) -> None:
        super().add_module(module)
        self._made[id(module)] = self.stack()

    def add_optimizer(self, optimizer: Any) -> None:
        super().add_optimizer(optimizer)
        self._made[id(optimizer)] = self.stack()

    @property
    def models(self) -> list[Any]:
        """The modules that are part of no other."""
        modules = self.modules
        parts = {id(part) for module in modules for part in children(module).values()}
        return [module for module in modules if id(module) not in parts]

    def frames(self) -> list[FrameType]:
        """Returns the user's running frames, outermost first."""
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
            _name_parts(model, variables.get(id(model), type(model).__name__), names)
        for optimizer in self.optimizers:
            names[id(optimizer)] = variables.get(id(optimizer), type(optimizer).__name__)
        return names

    def variables(self) -> dict[int, str]:
        """The best name for each value that a variable holds, by its `id`."""
        return dict(reversed(list(self._variables())))

    def _variables(self) -> Iterator[tuple[int, str]]:
        """Yields ids with names, best first: variables, and then their attributes."""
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
    """Reads the locals, and clears the copy that would keep tensors alive before Python 3.13."""
    shown = frame.f_locals
    variables = dict(shown)
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(shown) is dict and not frame.f_trace:
        shown.clear()
    return variables


def _name_parts(module: Any, name: str, names: dict[int, str]) -> None:
    if id(module) in names:
        return
    names[id(module)] = name
    for key, tensor in own_tensors(module).items():
        names.setdefault(id(tensor), f"{name}.{key}")
    for key, part in children(module).items():
        _name_parts(part, f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", names)


def forward_code(module: Any) -> Any:
    """Returns the code of `forward`, or None for a scripted module or a native one."""
    return getattr(getattr(type(module), "forward", None), "__code__", None)

"""Learns secrets from the names of the program's variables, as in `args.password`."""

from __future__ import annotations

from collections import deque
from types import FunctionType, ModuleType
from typing import Any

from .. import peeking
from ..project import Project
from ..secrecy.known import KNOWN, is_secret_value
from .state import scopes

_DEEPEST = 3
_WIDEST = 512
_MOST_HOLDERS = 300


def learn_from_variables(project: Project) -> None:
    pending = deque((variables, 0) for _, _, variables in scopes(project))
    for _ in range(_MOST_HOLDERS):
        if not pending:
            return
        variables, depth = pending.popleft()
        for name, value in peeking.named(variables).items():
            if type(value) is str:
                KNOWN.learn([value] if is_secret_value(name, value) else (), is_urgent=False)
            elif depth < _DEEPEST and name[:1] != "_":
                inner = _variables_of(value)
                pending += [(inner, depth + 1)] if 0 < dict.__len__(inner) <= _WIDEST else []


def _variables_of(value: Any) -> dict[Any, Any]:
    if issubclass(type(value), (type, ModuleType, FunctionType)):
        return {}
    found: dict[Any, Any] = value if issubclass(type(value), dict) else peeking.instance_dict(value)
    return found

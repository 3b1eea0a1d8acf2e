"""Each module here holds a gauge, which is found without being listed."""

from __future__ import annotations

import importlib
import os

from ..gauge import Gauge


def all_gauges() -> list[type[Gauge]]:
    names = sorted(name[:-3] for name in os.listdir(__path__[0]) if name.endswith(".py"))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names if name[0] != "_"]
    return [
        member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Gauge)
        if member.__module__ == module.__name__
    ]

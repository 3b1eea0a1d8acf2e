"""What a run needed, for a warm process to get ready: its libraries, variables and memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..recording import peeking
from ..recording.memory import own_use


def changed_since(before: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if before.get(name) != value}


def loaded_modules() -> dict[str, str]:
    """The file of each, in the order of their loading. A lazy stand-in is asked nothing."""
    found = {}
    for name, module in list(sys.modules.items()):
        is_module = issubclass(type(module), ModuleType)
        spec = dict.get(peeking.instance_dict(module), "__spec__") if is_module else None
        if type(spec) is ModuleSpec and spec.name == name and spec.has_location and spec.origin:
            found[name] = spec.origin
    return found


def needs(at_start: Mapping[str, str], before_torch: Mapping[str, str]) -> dict[str, Any]:
    """`before_torch` are the variables that the program had set when it imported torch."""
    peak, reserved = own_use()
    return {
        "modules": loaded_modules(),
        "before_torch": dict(before_torch),
        "variables": changed_since(at_start),
        "peak": peak,
        "reserved": reserved,
    }

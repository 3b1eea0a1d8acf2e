"""Notes a run's libraries, environment variables and memory use, to prepare a warm process."""

from __future__ import annotations

import os
import sys
import time
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, Callable

from ..interception import Patches
from ..project import Project, callers
from ..recording.memory import own_use

_ANNOUNCING_SECONDS = 0.5
_namespace_of = vars(ModuleType)["__dict__"].__get__


def loaded_modules() -> dict[str, str]:
    """Maps modules to their files, in import order, without triggering any lazy module."""
    found = {}
    for name, module in list(sys.modules.items()):
        is_module = issubclass(type(module), ModuleType)
        spec = dict.get(_namespace_of(module), "__spec__") if is_module else None
        if type(spec) is ModuleSpec and spec.name == name and spec.has_location and spec.origin:
            found[name] = spec.origin
    return found


class Needs:
    """`announce` is called with the needs so far, periodically while the program imports."""

    def __init__(self, project: Project, announce: Callable[[object], None] | None) -> None:
        self._project, self._announce = project, announce
        self._variables: dict[str, str] = {}
        self._before_torch: dict[str, str] = {}
        self._process, self._announced_at = os.getpid(), 0.0

    def install(self) -> None:
        Patches().wrap(type(os.environ), "__setitem__", self._set_variable)

    def _set_variable(self, original: Any, environment: Any, key: Any, value: Any) -> None:
        original(environment, key, value)
        # Skips variables that a library sets on import, as it sets them in the warm process too.
        if not any(map(self._is_library_loading, callers(sys._getframe()))):
            self._variables[os.fsdecode(key)] = os.fsdecode(value)

    def _is_library_loading(self, frame: FrameType) -> bool:
        is_module = frame.f_code.co_name == "<module>"
        is_imported = is_module and frame.f_globals.get("__name__") != "__main__"
        return is_imported and not self._project.relative(frame.f_code.co_filename)

    def on_torch(self) -> None:
        self._before_torch = dict(self._variables)
        if self._announce:
            finder: Any = self
            sys.meta_path.insert(0, finder)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Finds no module. It is on `sys.meta_path` only to be called at each import."""
        is_due = time.monotonic() - self._announced_at > _ANNOUNCING_SECONDS
        if is_due and self._announce and os.getpid() == self._process:
            self._announced_at = time.monotonic()
            self._announce(self.so_far())

    def so_far(self) -> dict[str, Any]:
        peak, reserved = own_use()
        return {
            "modules": loaded_modules(),
            "before_torch": self._before_torch,
            "variables": dict(self._variables),
            "peak": peak,
            "reserved": reserved,
        }

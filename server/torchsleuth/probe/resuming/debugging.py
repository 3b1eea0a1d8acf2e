"""Waits for a debugger, on the loopback interface only."""

from __future__ import annotations

import os
import sys

from .. import storage
from .messages import tell


def wait_for_debugger(folder: str, fallback: str | None) -> None:
    """`fallback` is the folder of a debugpy package, for an interpreter that has none."""
    from importlib.util import find_spec, module_from_spec, spec_from_file_location

    if find_spec("debugpy") is None and fallback:
        spec = spec_from_file_location("debugpy", os.path.join(fallback, "__init__.py"))
        if spec and spec.loader:
            sys.modules["debugpy"] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules["debugpy"])
    import debugpy

    # debugpy's adapter is a Python process too, and must not be replayed.
    plan = os.environ.pop(storage.PLAN_VARIABLE)
    try:
        debugpy.configure(subProcess=False)
        _, port = debugpy.listen(("127.0.0.1", 0))
    finally:
        os.environ[storage.PLAN_VARIABLE] = plan
    tell(folder, "debug-port", port)
    debugpy.wait_for_client()

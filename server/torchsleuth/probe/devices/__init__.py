"""Runs a program on another device than the one that it was written for.

`cpu` puts whatever is meant for CUDA on the CPU. `simulated-cuda` does too, but remembers where
each tensor is meant to be, and fails where CUDA would. `cuda` makes kernel launches block.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable

from ..interception import after_import

__all__ = [
    "NAMES",
    "cuda_problem",
    "cuda_requested",
    "device_of",
    "install",
    "is_simulated",
    "uninstall",
]

NAMES = ("cpu", "cuda", "simulated-cuda")


class _Current:
    name = ""
    had_gpu = False
    stand_in: Any = None


def install(name: str, had_gpu: bool = False) -> None:
    """Takes effect when torch is imported, or at once if it has been.

    If the recorded run `had_gpu`, CUDA is reported as available, so the program takes the same
    path.
    """
    if name not in NAMES:
        raise ValueError(f"unknown device {name!r}: choose one of {', '.join(NAMES)}")
    uninstall()
    _Current.name, _Current.had_gpu = name, had_gpu
    if name == "cuda":
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    else:
        after_import("torch", _activate)


def _activate(torch: Any) -> None:
    if _Current.stand_in is None and _Current.name in ("cpu", "simulated-cuda"):
        from .stand_in import StandIn

        _Current.stand_in = StandIn(_Current.name == "simulated-cuda", _Current.had_gpu)


def uninstall() -> None:
    if _Current.stand_in is not None:
        _Current.stand_in.close()
    _Current.name, _Current.stand_in = "", None


def device_of(tensor: Any) -> str:
    """Returns the device that the program sees, even while interception is off."""
    pretended = _Current.stand_in and _Current.stand_in.placement.pretended(tensor)
    return str(pretended or tensor.device)


def cuda_requested() -> bool:
    """Whether the program put something on CUDA that was kept on the CPU instead."""
    return bool(_Current.stand_in and _Current.stand_in.placement.initialized)


def is_simulated() -> bool:
    return _Current.name == "simulated-cuda"


def cuda_problem() -> str | None:
    """Why this interpreter cannot use a real GPU, if it cannot."""
    import torch

    if torch.version.cuda is None and getattr(torch.version, "hip", None) is None:
        return f"this interpreter's torch {torch.__version__} was built without CUDA"
    return None if _ask_apart(torch.cuda.is_available) else "torch finds no usable CUDA device"


def _ask_apart(question: Callable[[], bool]) -> bool:
    """Asks in a fork: the driver reads `CUDA_VISIBLE_DEVICES` once, and it may be set later."""
    if not hasattr(os, "fork"):
        return question()
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.write(writing, b"y" if question() else b"n")
        finally:
            os._exit(0)
    os.close(writing)
    answer = os.read(reading, 1)
    os.close(reading)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    return answer == b"y"

"""Replaces CUDA random generators with CPU ones."""

from __future__ import annotations

from typing import Any

import torch

from ..interception import Patches
from .placement import CPU, Placement, is_cuda

_Generator: Any = torch._C.Generator


class _Placed(_Generator):  # type: ignore[misc]
    """A generator that remembers its intended `device`. A copy forgets it, and is not checked."""

    device: Any = None


def adapt(placement: Placement, patches: Patches) -> None:
    class StandsIn(type):
        def __call__(cls, device: Any = CPU) -> Any:
            name = placement.resolve(device)
            if not placement.simulated or not (is_cuda(name) or name == CPU):
                return _Generator(CPU if is_cuda(name) else device)
            generator = _Placed()
            generator.device = torch.device(device)
            return generator

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, _Generator)

    patches.set(torch, "Generator", StandsIn("Generator", (), {"__module__": "torch"}))


def check(generator: Any, device: str) -> None:
    """Raises unless the generator can fill a tensor on `device`."""
    if isinstance(generator, _Placed) or generator is torch.default_generator:
        wanted, found = device.partition(":")[0], generator.device.type
        if wanted != found and wanted in (CPU, "cuda"):
            raise RuntimeError(
                f"Expected a '{wanted}' device type for generator but found '{found}'"
            )

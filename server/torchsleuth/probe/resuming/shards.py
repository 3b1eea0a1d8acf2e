"""Restores a rank's own part of a `DTensor`. Nothing here waits for another rank."""

from __future__ import annotations

import sys
from typing import Any

from ..recording.health import local_part


def reshard() -> None:
    """Shards weights again that `fully_shard` left gathered after a forward with no backward."""
    registry = sys.modules.get("torch.distributed._composable_state")
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    for module in list(getattr(registry, "_module_state_mapping", ())):
        if isinstance(module, kind):
            module.reshard()


def filled_like(model: Any, data: Any) -> Any:
    """Makes a `DTensor` of `data` with the layout and process groups of the live tensor `model`."""
    made = sys.modules["torch"].empty_like(model.detach(), dtype=data.dtype)
    local_part(made).copy_(data)
    return made

"""Turns experiment trackers off, or to offline mode.

The gateway holds back every tracker's requests, but these would hang or fail on its made-up
answers.
"""

from __future__ import annotations

import os
from typing import Any

from ..interception import Patches, after_import

_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Without it, the hub's downloads are plain GET requests.
    "HF_HUB_DISABLE_XET": "1",
}


def switch_off(scratch: str) -> None:
    os.environ.update(_OFF, COMET_OFFLINE_DIRECTORY=os.path.join(scratch, "tmp"))

    # A `mode` argument in the script overrides the environment, so it is replaced too.
    def force(library: str, function: str, mode: str) -> None:
        def in_mode(original: Any, *args: Any, **kwargs: Any) -> Any:
            return original(*args, **{**kwargs, "mode": mode})

        after_import(library, lambda module: Patches().wrap(module, function, in_mode))

    force("wandb", "init", "disabled")
    force("swanlab", "init", "disabled")
    force("neptune", "init_run", "debug")

"""Turns torch.compile off, since compiled code hides its operations and line numbers."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..interception import Patches, after_import


def install() -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    after_import("torch._dynamo", _keep_wrappers)


def _keep_wrappers(dynamo: Any) -> None:
    """Keeps compiled models wrapped, or they would lack `_orig_mod` and have other state keys."""
    frames = getattr(dynamo, "eval_frame", None)

    def decorate(original: Any, decorator: Any, compiled: Any) -> Any:
        if isinstance(compiled, sys.modules["torch"].nn.Module):
            return dynamo.eval_frame.OptimizedModule(compiled, decorator)
        return original(decorator, compiled)

    Patches().wrap(getattr(frames, "_NullDecorator", None), "__call__", decorate)

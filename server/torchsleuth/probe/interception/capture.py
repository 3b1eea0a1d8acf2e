"""Knows when a CUDA graph is being captured. Importing this loads no torch."""

from __future__ import annotations

import sys
from typing import Any


def is_capturing_graph() -> bool:
    """During a capture, any GPU work of ours would join the program's graph or break it."""
    cuda: Any = sys.modules.get("torch.cuda")
    is_asked = hasattr(cuda, "is_current_stream_capturing") and cuda.is_initialized()
    return bool(is_asked and cuda.is_current_stream_capturing())

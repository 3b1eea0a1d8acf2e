"""Keeps torch.compile out of the recorder, which a compiled step calls at a graph break."""

from __future__ import annotations

from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from ..interception import is_own_file


def exempt(dynamo: Any, passing: list[Any], closed: list[Any]) -> None:
    """Stops dynamo from compiling the given functions, classes and modules.

    Those in `passing` call the program's code, which must still be compiled. For those in `closed`,
    nothing that they call is compiled either.
    """
    frames: Any = getattr(dynamo, "eval_frame", None)
    if not hasattr(frames, "skip_code"):
        return
    for code in _codes(passing + closed):
        frames.skip_code(code)
    if all(hasattr(frames, name) for name in ("set_code_exec_strategy", "FrameExecStrategy")):
        skip = frames.FrameAction.SKIP
        for code in _codes(closed):
            frames.set_code_exec_strategy(code, frames.FrameExecStrategy(skip, skip))


def _codes(owners: list[Any]) -> Iterator[CodeType]:
    for owner in owners:
        for member in (owner, *vars(owner).values()):
            if isinstance(member, FunctionType) and is_own_file(member.__code__.co_filename):
                yield member.__code__

"""Joins the tracebacks of one failure: re-raised from another process, or chained in a handler."""

from __future__ import annotations

import re
from dataclasses import replace

from torchsleuth.logs.events import LONGEST_MESSAGE, MOST_FRAMES, Event
from torchsleuth.logs.incident import Frame

_WRAPPER_NAME = re.compile(r"ProcessRaisedException|RemoteTraceback|RayTaskError")
_WRAPPER_MESSAGE = re.compile(
    r"Caught \w+ in |-- Process \d+ terminated with the following|failed in the TorchScript"
    r"|^\w+Error:$"
)
_CONTROL_FLOW = re.compile(r"(?:^|\.)(?:Stop\w*Iteration|Empty|Full|GeneratorExit)$")
_FROM_TORCH = re.compile(r"(?:Runtime|Memory|Accelerator)Error$")
_LONGEST_CHAIN = 8


def wraps_another(event: Event, *, is_glued: bool) -> bool:
    """Whether this error only wraps the traceback that follows it."""
    if event.message.count("\n") > 3:
        return False
    return bool(
        _WRAPPER_NAME.search(event.exception)
        or _WRAPPER_MESSAGE.search(event.message)
        or (is_glued and not event.message and event.exception != "AssertionError")
    )


def unwrapped(wrapper: Event, inner: Event) -> Event:
    frames = _joined(wrapper, inner)
    return replace(
        wrapper, exception=inner.exception, message=inner.message, frames=frames, end=inner.end
    )


def chained(first: Event, second: Event) -> Event:
    """`second` was raised while `first` was being handled.

    Where the user's code caught `first`, that is the cause. Where a library did, the two are one
    failure, which the library has reworded.
    """
    whole = replace(second, start=first.start, preface=first.preface, handling=first.handling)
    if _CONTROL_FLOW.search(first.exception):
        return whole
    if first.headline == second.headline:
        frames = first.frames if first.user_frame else _joined(second, first)
        return replace(whole, frames=frames)
    if first.user_frame:
        return replace(
            second, handling=first if _length(first) < _LONGEST_CHAIN else first.handling
        )
    if _FROM_TORCH.search(first.exception):
        message = f"{first.message}\n{second.headline}"
        frames = _joined(second, first)
        return replace(
            whole, exception=first.exception, message=message[:LONGEST_MESSAGE], frames=frames
        )
    return replace(whole, message=f"{second.message}\n{first.headline}")


def _joined(outer: Event, inner: Event) -> tuple[Frame, ...]:
    frames, half = outer.frames + inner.frames, MOST_FRAMES // 2
    return frames[:half] + frames[half:][-half:]


def _length(event: Event) -> int:
    return 1 + (_length(event.handling) if event.handling else 0)

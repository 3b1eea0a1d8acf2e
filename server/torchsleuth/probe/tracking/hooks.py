"""What rewritten code calls, through the built-in name `__torchsleuth__`.

Each hook does nothing while torch.compile traces it, so that graphs come out as they would have.
"""

from __future__ import annotations

import builtins
import contextlib
from typing import TYPE_CHECKING, Any, Callable, cast

from ..interception import hide_own_frames

if TYPE_CHECKING:
    from ..resuming.watching import Watch
    from .loops import Tracker

NAME = "__torchsleuth__"

tracker = cast("Tracker", None)
watch = cast("Watch", None)


def _never() -> bool:
    return False


is_compiling: Callable[[], bool] = _never


def loop(site: str) -> Any:
    if is_compiling():
        return contextlib.nullcontext()
    return tracker.enter(site)


def over(site: str, iterable: Any) -> Any:
    if is_compiling():
        return iterable
    return tracker.over(site, iterable)


def turn(site: str) -> bool:
    if not is_compiling():
        tracker.turn_while(site)
    return True


def draw(function: Any, source: Any, *default: Any) -> Any:
    if is_compiling():
        return function(source, *default)
    try:
        return tracker.feeds.draw(function, source, default)
    except BaseException as error:
        if not isinstance(error, StopIteration):
            hide_own_frames(error)
        raise


def mark(site: str) -> None:
    if not is_compiling():
        tracker.feeds.mark(site)


def caught(guards_step: bool) -> None:
    if not is_compiling():
        tracker.caught(guards_step)


def entered() -> None:
    if not is_compiling():
        watch.on_chance()


def reached(names: tuple[str, ...]) -> None:
    if not is_compiling():
        watch.on_reached(names)


def raised() -> None:
    if not is_compiling():
        watch.on_raised()


def publish() -> None:
    # A class, since torch.compile accepts no module among the built-ins.
    functions: Any = (loop, over, turn, draw, mark, caught, entered, reached, raised)
    setattr(builtins, NAME, type(NAME, (), {f.__name__: staticmethod(f) for f in functions}))

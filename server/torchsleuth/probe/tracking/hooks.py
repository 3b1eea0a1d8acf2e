"""What rewritten code calls, through the built-in name `__torchsleuth__`.

Each hook does nothing while torch.compile traces it, so that graphs come out as they would have.
"""

from __future__ import annotations

import builtins
import contextlib
import zlib
from collections.abc import Iterator
from threading import get_ident
from typing import TYPE_CHECKING, Any, Callable, cast

from ..interception import hide_own_frames

if TYPE_CHECKING:
    from .loops import LoopTracker

NAME = "__torchsleuth__"


class StatementListener:
    """Hears of the one statement that a replay watches."""

    def on_chance(self) -> None:
        """The block that holds the statement has been entered."""

    def on_reached(self, names: tuple[str, ...]) -> None:
        """The statement is about to run, and reads the variables with these names."""

    def on_raised(self) -> None:
        """The statement has raised an exception."""


class GuardListener:
    """Hears of the guards that an edit has added."""

    def on_diverted(self, leaves: bool) -> None:
        """A guard skips the rest of the turn, and perhaps `leaves` the loop."""


tracker = cast("LoopTracker", None)
watch = StatementListener()
passes = GuardListener()

# A class, since torch.compile accepts no module among the built-ins.
_published = type(NAME, (), {})
# Loops whose source has a training call. They are never idle, as they may skip turns, then train.
stepping_sites: set[str] = set()
_declared: set[str] = set()
_handing_over: set[int] = set()


def idle_flag(site: str) -> str:
    """Returns the name of the flag that tells rewritten code to run a loop untracked."""
    return f"idle_{zlib.crc32(site.encode(errors='replace')):08x}"


def set_idle(site: str, is_idle: bool) -> None:
    setattr(_published, idle_flag(site), is_idle)


def declare(site: str, is_stepping: bool) -> None:
    """Rewritten code needs this for each of its loops before it runs."""
    _declared.add(site)
    if is_stepping:
        stepping_sites.add(site)
    else:
        set_idle(site, False)


def declared_in(path: str) -> dict[str, bool]:
    return {site: site in stepping_sites for site in list(_declared) if site.startswith(path + ":")}


def _never() -> bool:
    return False


is_compiling: Callable[[], bool] = _never


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Turns the hooks off while the probe itself calls the program's code."""
    global is_compiling
    before, is_compiling = is_compiling, lambda: True
    try:
        yield
    finally:
        is_compiling = before


def loop(site: str) -> Any:
    if is_compiling():
        return contextlib.nullcontext()
    return tracker.enter(site)


def over(site: str, iterable: Any) -> Any:
    if is_compiling():
        return iterable
    return tracker.over(site, iterable)


def turn(site: str, has_plain_form: bool) -> bool:
    """Starts a turn of a `while` loop. False makes it continue in its untracked copy."""
    if is_compiling() or tracker.turn_while(site) or not has_plain_form:
        return True
    _handing_over.add(get_ident())
    return False


def was_handed_over() -> bool:
    if is_compiling() or get_ident() not in _handing_over:
        return False
    _handing_over.remove(get_ident())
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


def caught(guards_step: bool, is_named: bool) -> None:
    if not is_compiling():
        tracker.caught(guards_step, is_named)


def entered() -> None:
    if not is_compiling():
        watch.on_chance()


def reached(names: tuple[str, ...]) -> None:
    if not is_compiling():
        watch.on_reached(names)


def raised() -> None:
    if not is_compiling():
        watch.on_raised()


def diverted(leaves: bool) -> None:
    if not is_compiling():
        passes.on_diverted(leaves)


def extend(**members: Any) -> None:
    """Publishes extra hooks, which only a rehearsal's rewriting refers to."""
    for name, value in members.items():
        setattr(_published, name, value)


def publish() -> None:
    recording: Any = (loop, over, turn, was_handed_over, draw, mark, caught)
    for function in (*recording, entered, reached, raised, diverted):
        setattr(_published, function.__name__, staticmethod(function))
    setattr(builtins, NAME, _published)

"""`Contract`, a requirement of a library, and `Fault`, a place that breaks one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Fix, Location, Related
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span


@dataclass(frozen=True)
class Fault:
    """A place that breaks a contract, from release `since` of `library` if those are given.

    `clue` is a word in the error that it raises, and `owner` is the class that contains it.
    `is_silent` means that it raises nothing, and `is_idle` that the project never runs the code.
    """

    message: str
    location: Location
    fixes: tuple[Fix | None, ...] = ()
    raised_at: Location | None = None
    related: tuple[Related, ...] = ()
    library: str = ""
    since: str = ""
    clue: str = ""
    owner: Span | None = None
    is_silent: bool = False
    is_idle: bool = False


@dataclass(frozen=True)
class Contract:
    """A requirement of a library. `errors` are patterns for the errors that breaking it raises.

    `in_file` searches each file that contains one of `words`, `in_traces` searches what the
    interpreter saw, and last `in_run` searches a failed run. Set `advice` only if the errors can
    have no other cause: they are then explained even when no fault is found.
    """

    rule: str
    errors: tuple[str, ...]
    words: tuple[str, ...] = ()
    in_file: Callable[[Syntax, Facts], Iterable[Fault]] = lambda file, facts: ()
    in_traces: Callable[[Facts], Iterable[Fault]] = lambda facts: ()
    in_run: Callable[[Failure], Iterable[Fault]] = lambda failure: ()
    advice: str = ""

"""Steps that each undo one kind of damage, until every traceback reads as CPython prints it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from torchsleuth.logs.cleaning.characters import (
    remove_markup,
    remove_powershell_wrapper,
    strip_terminal_codes,
    unquote_csv,
)
from torchsleuth.logs.cleaning.faulthandler import rewrite_faulthandler
from torchsleuth.logs.cleaning.flattening import unescape_newlines, unflatten
from torchsleuth.logs.cleaning.ipython import rewrite_ipython, rewrite_plain_ipython
from torchsleuth.logs.cleaning.line import Line
from torchsleuth.logs.cleaning.message_first import rewrite_message_first
from torchsleuth.logs.cleaning.prefixes import split_at_rank_tags, strip_prefixes
from torchsleuth.logs.cleaning.pytest_report import rewrite_pytest
from torchsleuth.logs.cleaning.rich_box import rewrite_rich
from torchsleuth.logs.cleaning.wrapping import join_broken_frames, unwrap

__all__ = ["Line", "clean"]

Step = Callable[[list[Line]], Iterable[Line]]

_FOR_THE_PASSAGE: tuple[Step, ...] = (
    unquote_csv,
    unescape_newlines,
    strip_terminal_codes,
    remove_powershell_wrapper,
    strip_prefixes,
    unwrap,
    split_at_rank_tags,
    remove_markup,
)
_FOR_EACH_PROCESS: tuple[Step, ...] = (
    join_broken_frames,
    rewrite_rich,
    rewrite_pytest,
    unflatten,
    rewrite_plain_ipython,
    rewrite_ipython,
    rewrite_message_first,
    rewrite_faulthandler,
)


def clean(texts: Sequence[str]) -> list[Line]:
    """The lines of one passage, in order and without the blank ones."""
    lines = [Line(text, number) for number, text in enumerate(texts) if text]
    streams = defaultdict(list)
    for line in _apply(_FOR_THE_PASSAGE, lines):
        streams[line.stream].append(line)
    cleaned = [line for stream in streams.values() for line in _apply(_FOR_EACH_PROCESS, stream)]
    return sorted(cleaned, key=attrgetter("number"))


def _apply(steps: Iterable[Step], lines: list[Line]) -> list[Line]:
    for step in steps:
        lines = list(step(lines))
    return [line for line in lines if line.text.strip()]

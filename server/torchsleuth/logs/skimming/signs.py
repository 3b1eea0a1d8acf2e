"""Finds the templates of a block whose lines may belong to a failure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from torchsleuth.logs.cleaning.characters import plain_text
from torchsleuth.logs.metrics import LossReadings, is_finite, is_row_with_nan
from torchsleuth.logs.notices import is_notice
from torchsleuth.logs.skimming import clues
from torchsleuth.logs.skimming.allowance import Allowance
from torchsleuth.logs.skimming.templates import Block, reduced
from torchsleuth.logs.syntax import find_exception

MOST_TEMPLATES = 10_000
_LINES_CHECKED = 4  # For each template, since its numbers may matter: `skipped 0 batches`.
_LONGEST_CHECKED = 4000
_MOST_A_BLOCK = 16  # A flood may have endlessly many different templates.
_MOST_LOST_LOSSES = 4
_FINITE_AFTER = rb"""(?<![a-z_/]%s)[ :='"\[]{1,12}(?:tensor)?\."""
_READING = re.compile(r" ?\d+\.\d")  # As in `MeanAbsoluteError: 0.31`.


class Sign(NamedTuple):
    """`reach` is how many lines to read after it, and `lost` names its losses that are NaN."""

    reach: int
    lost: tuple[str, ...] = ()


_NOTICE, _TRACEBACK = Sign(8), Sign(60)
_LISTING = Sign(400)  # pytest lists a whole function between two frames.
_CERTAIN = (
    (clues.LISTING, _LISTING),
    (clues.HEADER, _TRACEBACK),
    (clues.FRAME, _TRACEBACK),
    (clues.TERMINATED, _NOTICE),
)


class SignFinder:
    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._known: dict[int, Sign] = {}  # By hash, since a template may be very long.
        self._cleared: set[int] = set()
        self._wordings: set[bytes] = set()
        self._lost_losses: list[str] = []

    def signs_in(self, block: Block) -> dict[bytes, Sign]:
        for memory in (self._known, self._cleared, self._wordings):
            if len(memory) > MOST_TEMPLATES:
                memory.clear()
        if self._allowance.is_spent:
            self._allowance.was_spent = True
            signs = self._confirmed(block, set(self._new_kinds(block)))
        else:
            signs = self._confirmed(block, set(clues.templates_with(block.searchable, clues.CLUES)))
        return self._recoveries(block, signs) | signs

    def _new_kinds(self, block: Block) -> Iterator[bytes]:
        if self._allowance.is_overdrawn:
            return
        found = clues.new_wordings(block.searchable, self._wordings)
        for wording, template in islice(found, _MOST_A_BLOCK):
            self._wordings.add(wording)
            yield template

    def _confirmed(self, block: Block, suspects: set[bytes]) -> dict[bytes, Sign]:
        signs = {t: sign for t in suspects if (sign := self._known.get(hash(t)) or _certain(t))}
        doubtful = suspects - signs.keys()
        cleared = sorted(template for template in doubtful if hash(template) in self._cleared)
        doubtful.difference_update(cleared[_MOST_A_BLOCK:])
        for template, indexes in block.last_indexes(doubtful, _LINES_CHECKED).items():
            checked = [block.lines[index][-_LONGEST_CHECKED:] for index in indexes]
            if sign := next(filter(None, map(_sign, checked)), None):
                signs[template] = sign
            elif hash(template) not in self._cleared:
                self._cleared.add(hash(template))
                self._allowance.spend(checked)
        self._known.update((hash(template), sign) for template, sign in signs.items())
        return signs

    def _recoveries(self, block: Block, signs: dict[bytes, Sign]) -> dict[bytes, Sign]:
        """Finds the lines where a NaN loss is finite again, which cancels that failure."""
        lost = sorted({name for sign in signs.values() for name in sign.lost})
        watched = list(dict.fromkeys([*lost, *self._lost_losses]))[:_MOST_LOST_LOSSES]
        recoveries: dict[bytes, Sign] = {}
        self._lost_losses = []
        for name in watched:
            word = reduced(name)
            finite = {word: clues.pattern_of(word, _FINITE_AFTER % re.escape(word))}
            found = clues.templates_with(block.searchable, finite)
            templates = list(islice(found, _MOST_A_BLOCK))
            recoveries.update(dict.fromkeys(templates, _NOTICE))
            if name in lost or not templates:
                self._lost_losses.append(name)
        return recoveries


def _certain(template: bytes) -> Sign | None:
    return next((sign for pattern, sign in _CERTAIN if pattern.search(template)), None)


def _sign(line: str) -> Sign | None:
    text = plain_text(line).strip()
    error = find_exception(text)
    if error and not _READING.match(text, error.end()):
        return _TRACEBACK
    lost = tuple(name for name, value in LossReadings().read(text) if not is_finite(value))
    return Sign(_NOTICE.reach, lost) if lost or is_row_with_nan(text) or is_notice(text) else None

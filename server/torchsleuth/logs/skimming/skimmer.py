"""Cuts out the passages around a log's signs of failure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from torchsleuth.logs.skimming.allowance import Allowance, effort
from torchsleuth.logs.skimming.passages import Passage, Postponed
from torchsleuth.logs.skimming.signs import MOST_TEMPLATES, Sign, SignFinder
from torchsleuth.logs.skimming.tally import SAMPLES
from torchsleuth.logs.skimming.templates import Block

_LINES_BEFORE = 12
_ALWAYS_READ = 200  # Lines at each end, so that a paste is read whole even if it is damaged.
_KEPT_CHARACTERS = 2**16
_LONG_LINE = 2000  # A longer line counts as several.
_READ_IN_FULL = 1_000_000  # Parsing effort, after which repeats are only counted.
_PASSAGE_LINES = 1000
_PASSAGE_CHARACTERS = 2**20


class Skimmer:
    """Chooses the lines to parse.

    A diverged run may print `nan` on every line for days, and a handler a traceback on every step.
    So once a sign is familiar, its lines are only counted, and just the last of them is read.
    """

    def __init__(self, allowance: Allowance) -> None:
        self.open_passage = Passage(is_news=True)
        self._allowance = allowance
        self._finder = SignFinder(allowance)
        self._postponed = Postponed()
        self._times_read: Counter[int] = Counter()
        self._effort = 0
        self._size = 0
        self._reach = _ALWAYS_READ
        self._passed = ""  # The end of what was passed over since the last line that was read.
        self._is_thinning = False

    def skim(self, text: str) -> Iterator[Passage]:
        """Takes whole lines, each ended by a line feed, and yields the passages they complete."""
        self._allowance.earn(text)
        block = Block(text)
        signs = self._finder.signs_in(block)
        self._is_thinning |= self._allowance.is_spent
        if not signs and self._reach <= 0:
            yield from self._pass_over(text)
            return
        done = 0
        for index, is_news in self._chosen(block, signs):
            yield from self._advance(block, signs, done, index)
            self._look_back(_LINES_BEFORE)
            template, done = block.templates[index], index
            self._reach = max(self._reach, 1 + signs[template].reach)
            self.open_passage.is_news |= is_news
            self.open_passage.repeats.add(template)
        yield from self._advance(block, signs, done, len(block.lines))

    def catch_up(self) -> Iterator[Passage]:
        """Yields every postponed passage. Only `open_passage` then remains to be parsed."""
        return self._postponed.release()

    def finish(self) -> Iterator[Passage]:
        """Ends the log. Its last lines are always read, to see whether the run recovered."""
        self._look_back(_ALWAYS_READ)
        self.open_passage.is_news = True
        return self._close(is_last=False)

    def _chosen(self, block: Block, signs: dict[bytes, Sign]) -> Iterator[tuple[int, bool]]:
        """Yields the index of each sign to read, and whether it is still unfamiliar."""
        if len(self._times_read) > MOST_TEMPLATES:
            self._times_read.clear()
        last = {indexes[0] for indexes in block.last_indexes(signs, 1).values()}
        if all(map(self._is_familiar, signs)):
            self._is_thinning |= bool(signs)
            yield from ((index, False) for index in sorted(last))
            return
        for index, template in enumerate(block.templates):
            if template in signs:
                is_news = not self._is_familiar(template)
                self._times_read[hash(template)] += is_news
                self._is_thinning |= not is_news
                if is_news or index in last:
                    yield index, is_news

    def _is_familiar(self, template: bytes) -> bool:
        return self._effort > _READ_IN_FULL and self._times_read[hash(template)] >= SAMPLES

    def _advance(
        self, block: Block, signs: dict[bytes, Sign], start: int, end: int
    ) -> Iterator[Passage]:
        """Reads as far as the latest sign reaches, and passes over the rest."""
        lines, templates = block.lines, block.templates
        while start < end and self._reach > 0:
            self._reach -= 1 + len(lines[start]) // _LONG_LINE
            self._read([lines[start]])
            if templates[start] in signs:
                self.open_passage.seen[templates[start]] += 1
            start += 1
            if len(self.open_passage.lines) >= _PASSAGE_LINES or self._size >= _PASSAGE_CHARACTERS:
                yield from self._close(is_last=False)
        if start < end:
            kept = lines[max(start, end - _ALWAYS_READ) : end]
            yield from self._pass_over("\n".join([*kept, ""]))
            passed = Counter(templates[start:end])
            self.open_passage.seen.update({t: passed[t] for t in passed.keys() & signs.keys()})

    def _pass_over(self, text: str) -> Iterator[Passage]:
        self._passed += text[-_KEPT_CHARACTERS:]
        is_cut = len(self._passed) >= _KEPT_CHARACTERS
        if is_cut:
            self._passed = self._passed[-_KEPT_CHARACTERS:].partition("\n")[2]
        is_open = self.open_passage.lines or self.open_passage.is_news
        if is_open and (is_cut or self._passed.count("\n") > _LINES_BEFORE):
            yield from self._close(is_last=True)

    def _look_back(self, most: int) -> None:
        """Reads the last `most` skipped lines, or from a traceback's header if one is nearby."""
        if not self._passed:
            return
        lines = self._passed.split("\n")[-_ALWAYS_READ - 1 : -1]
        header = next((i for i, line in enumerate(lines) if "raceback" in line), len(lines) + 2)
        self._read(lines[max(0, min(header - 2, len(lines) - most)) :])
        self._passed = ""

    def _read(self, lines: list[str]) -> None:
        self.open_passage.lines += lines
        self._effort += effort(lines)
        self._size += sum(map(len, lines))

    def _close(self, *, is_last: bool) -> Iterator[Passage]:
        # A passage that was cut only for its length counts as news, so that no part is dropped.
        passage, self.open_passage = self.open_passage, Passage(is_news=not is_last)
        passage.is_last, passage.is_excerpt = is_last, self._is_thinning
        passage.is_news |= not is_last
        self.open_passage.is_excerpt, self._size = self._is_thinning, 0
        return self._postponed.add(passage)

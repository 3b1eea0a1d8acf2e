"""The streaming reader: text goes in as it arrives, and incidents can be asked for at any time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy

from torchsleuth.logs.grouping import group
from torchsleuth.logs.incident import Incident
from torchsleuth.logs.ledger import MOST_ENTRIES
from torchsleuth.logs.lines import LONGEST_LINE, LineBuffer
from torchsleuth.logs.parser import Parser
from torchsleuth.logs.pastes import LONGEST_PASTE, read_bare_message
from torchsleuth.logs.skimming import Allowance, Passage, Skimmer


class LogReader:
    """Reads one log, or several in turn. Chunks may be split anywhere.

    `is_known` says whether a line is a library's error message. It is asked only about a short
    text in which nothing else was found: a message pasted without its exception's name.
    """

    def __init__(self, is_known: Callable[[str], bool] | None = None) -> None:
        self._is_known = is_known
        self._buffer = LineBuffer()
        self._allowance = Allowance()
        self._skimmer = Skimmer(self._allowance)
        self._parser = Parser()
        self._stream = ""
        self._files = 0
        self._beginning = ""
        self._is_finished = False
        self._incidents: tuple[Incident, ...] | None = ()

    def feed(self, text: str) -> None:
        self._is_finished = False
        self._beginning += text[: LONGEST_PASTE + 1 - len(self._beginning)]
        for block in self._buffer.write(text):
            self._skim(block)

    def finish(self) -> None:
        """Marks the end of the text, so that a last line without a line end is read too."""
        self._skim(self._buffer.take(is_last=True))
        self._parse(self._skimmer.finish())
        self._parser.close(is_final=True)
        self._skimmer = Skimmer(self._allowance)
        self._is_finished, self._incidents = True, None

    def start_file(self, rank: int | None = None) -> None:
        """What is fed next is another file of the same run, written by `rank` if that is known."""
        self.finish()
        self._allowance.renew()
        self._files += 1
        self._stream = f"file {self._files}" if rank is None else str(rank)

    def incidents(self) -> tuple[Incident, ...]:
        """The failures so far, in the order in which the run hit them."""
        self._skim(self._buffer.take())
        self._parse(self._skimmer.catch_up())
        # A caller that asks as it goes may feed one terminal for weeks, so it gets a fresh
        # allowance.
        self._allowance.renew()
        if self._incidents is None:
            parser = deepcopy(self._parser)
            parser.read(self._skimmer.open_passage, self._stream)
            parser.close(is_final=False)
            self._incidents = group(parser.ledger)
            if self._is_finished and self._is_known and not parser.ledger.entries:
                self._incidents = read_bare_message(self._beginning, self._is_known)
        return self._incidents

    def limits_met(self) -> Iterator[str]:
        """A sentence for each limit that the log went past."""
        if self._buffer.has_broken_a_line:
            yield f"a line of {LONGEST_LINE:,} characters or more was read in pieces"
        if self._allowance.was_spent:
            yield (
                "the log has too many different lines about failures to read them all, "
                "so counts are too low and a rare failure may be missing"
            )
        if self._parser.ledger.is_full:
            yield (
                f"the log has more than {MOST_ENTRIES} different failures, "
                f"so only the first and the last {MOST_ENTRIES // 2} are kept"
            )

    def _skim(self, block: str) -> None:
        before = len(self._skimmer.open_passage.lines)
        self._parse(self._skimmer.skim(block) if block else ())
        if len(self._skimmer.open_passage.lines) != before:
            self._incidents = None

    def _parse(self, passages: Iterable[Passage]) -> None:
        for passage in passages:
            self._allowance.spend(passage.lines, pieces=self._parser.read(passage, self._stream))
            self._incidents = None


def read_text(text: str, is_known: Callable[[str], bool] | None = None) -> tuple[Incident, ...]:
    reader = LogReader(is_known)
    reader.feed(text)
    reader.finish()
    return reader.incidents()

"""Turns the passages of one log into events, and enters them in a ledger."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import islice

from torchsleuth.logs.cleaning import Line, clean
from torchsleuth.logs.events import Event, Kind
from torchsleuth.logs.ledger import Ledger, key_of
from torchsleuth.logs.metrics import LossReadings, is_finite, shows_progress
from torchsleuth.logs.notices import read_notice, step_in
from torchsleuth.logs.refusals import Refusals
from torchsleuth.logs.skimming import Passage, Tally
from torchsleuth.logs.tracebacks import TracebackParser

_MOST_STREAMS = 4096
_MOST_READINGS = 16  # Of losses in one line.
_GAP = 100  # Added to the position after a skipped stretch, so that its two sides are not adjacent.
_FROM_BACKWARD = re.compile(r"backward|gradient|returned nan", re.IGNORECASE)


class Parser:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self._tracebacks: dict[str, TracebackParser] = {}
        self._position = 0
        self._losses = LossReadings()
        self._tally = Tally()
        self._refusals = Refusals()
        self._is_excerpt = False

    def read(self, passage: Passage, default_stream: str = "") -> int:
        """Parses a passage, and returns how many lines it had after cleaning."""
        self.ledger.repeat(self._tally.start(passage))
        self._is_excerpt = passage.is_excerpt
        lines = clean(passage.lines)
        for line in lines:
            self._position += 1
            self._tally.place(line.number, self._position)
            stream = line.stream or default_stream
            self._read_line(Line(line.text, self._position, line.width, stream, line.glued))
        if passage.is_last:
            self.close(is_final=not passage.is_excerpt)
        return len(lines)

    def close(self, *, is_final: bool) -> None:
        """Ends the open tracebacks. With `is_final`, one without a message counts as cut off."""
        self._position += _GAP
        for tracebacks in self._tracebacks.values():
            tracebacks.close(is_final=is_final)
            self._collect(tracebacks)
        self._tracebacks.clear()
        self._refusals = Refusals()  # The skipped stretch may hold another command.

    def _read_line(self, line: Line) -> None:
        if line.stream not in self._tracebacks:
            if len(self._tracebacks) >= _MOST_STREAMS:
                self.close(is_final=False)
            self._tracebacks[line.stream] = TracebackParser(line.stream)
        tracebacks = self._tracebacks[line.stream]
        # Kernels print whenever they like, also in the middle of a traceback.
        notice = read_notice(line) if "] Assertion" in line.text else None
        if notice is None:
            was_traceback = tracebacks.read(line)
            self._collect(tracebacks)
            if was_traceback:
                return
            notice = self._refusals.read(line) or read_notice(line)
        if notice:
            self._enter(notice)
        elif shows_progress(line.text):
            self.ledger.last_progress = line.number
        self._read_losses(line)

    def _collect(self, tracebacks: TracebackParser) -> None:
        for event in tracebacks.events:
            if _is_from_backward(event):
                # The forward traceback is a warning, which torchrun prints without a prefix.
                unprefixed = self._tracebacks.get("", tracebacks)
                frames = tracebacks.take_forward_frames() or unprefixed.take_forward_frames()
                event = replace(event, forward_frames=frames)
            if self._is_excerpt and self.ledger.holds_whole_of(event):
                self.ledger.repeat(self._tally.usual_at(event.named_at or event.start))
            else:
                self._enter(event)
        tracebacks.events.clear()

    def _enter(self, event: Event) -> None:
        self.ledger.enter(replace(event, command=self._refusals.command))
        part: Event | None = event
        while part:
            self._tally.learn(part.named_at or part.start, key_of(part))
            part = part.handling

    def _read_losses(self, line: Line) -> None:
        for name, value in islice(self._losses.read(line.text), _MOST_READINGS):
            if is_finite(value):
                self.ledger.loss_recovered(name, line.number)
            else:
                message = f"{name} is {value}\n{line.text.strip()[:300]}"
                number, step = line.number, step_in(line.text)
                self._enter(Event(Kind.NAN_METRIC, message, number, number, step=step))


def _is_from_backward(event: Event) -> bool:
    texts = (event.message, *(frame.function for frame in event.frames))
    return any(map(_FROM_BACKWARD.search, texts))

"""Reads the probe's JSON."""

from __future__ import annotations

from torchsleuth.findings import InputError
from torchsleuth.replay.observations.decoding import Decoder
from torchsleuth.replay.observations.failures import Observation
from torchsleuth.replay.observations.values import LineValues, Origin

VERSION = 1


def parse_observation(document: object) -> Observation:
    """A malformed field is dropped; another version is refused."""
    if not isinstance(document, dict) or document.get("version") != VERSION:
        raise InputError("the replay's observation was written by another version of torchsleuth")
    decoder = Decoder(Origin, document.get("origins"))
    return decoder.decode(Observation, document) or Observation()


def parse_line_values(document: object) -> tuple[LineValues, ...]:
    """Reads what the probe captured line by line, leaving out whatever is malformed."""
    decoder = Decoder(Origin, None)
    entries = document if isinstance(document, list) else []
    return tuple(filter(None, (decoder.decode(LineValues, entry) for entry in entries)))

"""Reads the probe's JSON."""

from __future__ import annotations

from torchsleuth.findings import InputError
from torchsleuth.replay.decoding import salvage, salvage_graph
from torchsleuth.replay.observations.failures import Observation
from torchsleuth.replay.observations.values import LineValues, Origin

VERSION = 1


def parse_observation(document: object) -> Observation:
    """Decodes an observation, dropping malformed fields. Raises for another version."""
    if not isinstance(document, dict) or document.get("version") != VERSION:
        raise InputError("the replay's observation was written by another version of torchsleuth")
    return salvage_graph(Observation, document, Origin, document.get("origins")) or Observation()


def parse_line_values(document: object) -> tuple[LineValues, ...]:
    """Reads what the probe captured line by line, leaving out whatever is malformed."""
    return salvage(tuple[LineValues, ...], document) or ()

"""Findings, fixes and locations: plain data that every other package may import."""

from torchsleuth.findings.finding import (
    Certainty,
    Evidence,
    Finding,
    Related,
    Role,
    Severity,
    Stop,
    Witness,
)
from torchsleuth.findings.fix import Edit, Fix, Outcome, Safety, apply_edits
from torchsleuth.findings.location import Location, bare_lines, split_lines
from torchsleuth.findings.problem import InputError, Problem
from torchsleuth.findings.setback import Setback

__all__ = [
    "Certainty",
    "Edit",
    "Evidence",
    "Finding",
    "Fix",
    "InputError",
    "Location",
    "Outcome",
    "Problem",
    "Related",
    "Role",
    "Safety",
    "Setback",
    "Severity",
    "Stop",
    "Witness",
    "apply_edits",
    "bare_lines",
    "split_lines",
]

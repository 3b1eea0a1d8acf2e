"""Keeps the secrets of a command line out of views, pickers and reports."""

from __future__ import annotations

import shlex
from functools import lru_cache

from torchsleuth.findings import InputError
from torchsleuth.probe.secrecy.commands import PLACEHOLDER, without_secrets
from torchsleuth.probe.secrecy.known import Secrets


@lru_cache(maxsize=256)
def shown_line(line: str) -> str:
    """Returns the line as it was typed, with a placeholder for each secret."""
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    known = Secrets()
    without_secrets(words, known)
    return known.without(line, PLACEHOLDER)


def runnable(typed: str) -> str:
    """Returns a new command, unless it was edited from a shown one and lacks its secret."""
    if PLACEHOLDER in typed:
        raise InputError(f"`{PLACEHOLDER}` stands for a secret; type the secret in its place")
    return typed

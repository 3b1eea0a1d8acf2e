"""Fills the gaps that secrets left in a kept copy, from the project as it is now."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

from torchsleuth.probe import storage
from torchsleuth.probe.notebooks.cells import is_notebook
from torchsleuth.probe.secrecy import commands, copies
from torchsleuth.probe.secrecy.known import Secrets, as_bytes
from torchsleuth.probe.secrecy.spotting import REMOVED
from torchsleuth.replay import documents
from torchsleuth.replay.notebooks.scripts import code_in

# How much of the text before and after a gap has to be found again; None is all of it.
_BEFORE, _AFTER = (None, 64, 24, 12), (None, 24, 4, 1)


def filled(
    copy: bytes, original: str | None, root: Path, path: str, command: Sequence[str]
) -> bytes | None:
    """Returns the file as the run read it, or None if a secret cannot be found.

    `original` is the file's hash. Without it, whatever now stands in each gap is accepted.
    """
    current = b""
    with suppress(OSError, ValueError, RuntimeError):
        current = documents.read_member((root / path).resolve())
    if is_notebook(path, copy):
        current = code_in(current)
    parts = copy.split(REMOVED.encode())
    found = _in_place(parts, current)
    if original is None:
        return _joined(parts, found) if all(found) else None
    guesses = _guesses(parts, found, _secrets_at_hand(root, path, current, command))
    return next((whole for whole in guesses if sha256(whole).hexdigest() == original), None)


def _guesses(parts: list[bytes], found: list[bytes], secrets: Iterator[bytes]) -> Iterator[bytes]:
    yield _joined(parts, found)
    # An edit has touched a gap's line, and may have moved the secret elsewhere.
    for secret in dict.fromkeys([*filter(None, found), *secrets]):
        yield _joined(parts, [value or secret for value in found])
        yield secret.join(parts)


def _secrets_at_hand(
    root: Path, path: str, current: bytes, command: Sequence[str]
) -> Iterator[bytes]:
    known = Secrets()
    copies.study(path, current, known)
    known.learn_file(str(root / storage.DOTENV))
    known.learn_environment(os.environ)
    commands.without_secrets(command, known)
    yield from map(as_bytes, known)


def _joined(parts: list[bytes], values: list[bytes]) -> bytes:
    return b"".join(part + value for part, value in zip(parts, [*values, b""], strict=True))


def _in_place(parts: list[bytes], current: bytes) -> list[bytes]:
    """Returns, for each gap, the text now between the same surroundings, or empty bytes."""
    values, cursor = [], 0
    for before, after in pairwise(parts):
        start, cursor = _find_gap(current, cursor, before, after) or (cursor, cursor)
        values.append(current[start:cursor])
    return values


def _find_gap(text: bytes, cursor: int, before: bytes, after: bytes) -> tuple[int, int] | None:
    for lead in (before[-size:] if size else before for size in _BEFORE):
        if (found := text.find(lead, cursor)) < 0:
            continue
        start = found + len(lead)
        line_end = text.find(b"\n", start) % (len(text) + 1)
        if not after:
            return start, line_end
        for trail in (after[:size] for size in _AFTER):
            if (end := text.find(trail, start + 1, line_end + len(trail))) >= 0:
                return start, end
    return None

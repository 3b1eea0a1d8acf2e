"""Remembers which fixes a replay listed, as trials within a budget may rank them otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from torchsleuth.findings import Fix, InputError
from torchsleuth.probe import storage
from torchsleuth.replay.decoding import decode
from torchsleuth.replay.documents import read_document, reading
from torchsleuth.replay.recordings import Store

_FILE = "listed-fixes.json"


def remember(root: Path, recording: str, fixes: Sequence[Fix]) -> None:
    with suppress(OSError, InputError):
        file = Store(root).get(recording).folder / _FILE
        storage.write_json(str(file), {"fixes": [_digest(fix) for fix in fixes]})


def recall(root: Path, recording: str, fixes: Sequence[Fix], number: int) -> Fix | None:
    """The one of `fixes` that was last listed with that number, from 1."""
    with suppress(InputError), reading(recording):
        document = read_document(Store(root).get(recording).folder / _FILE)
        listed = decode(tuple[str, ...], document["fixes"])
        return next((fix for fix in fixes if _digest(fix) in listed[number - 1 : number]), None)
    return None


def _digest(fix: Fix) -> str:
    """Hashes a fix rather than storing it, as an edit's text may hold a secret."""
    return sha256(ascii(fix.edits or fix.command).encode()).hexdigest()

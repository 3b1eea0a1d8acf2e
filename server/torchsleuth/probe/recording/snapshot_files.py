"""Writes snapshots to disk, and reads them back."""

from __future__ import annotations

import sys
from typing import Any

from .. import storage
from .contents import read_entries
from .spool import Spool
from .unpacking import unpack


def save(spool: Spool, path: str) -> None:
    import zipfile

    with storage.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        member = zipfile.ZipInfo(storage.SNAPSHOT_MEMBER)
        with archive.open(member, "w", force_zip64=True) as packed:
            for chunk in spool.chunks():
                packed.write(chunk)


def load(file: Any) -> Any:
    import zipfile

    with zipfile.ZipFile(file) as archive:
        if storage.SNAPSHOT_MEMBER in archive.namelist():
            with archive.open(storage.SNAPSHOT_MEMBER) as packed:
                entries = read_entries(packed)
            # The last entry lists the indices of the entries that make up the state's pickle.
            chunks = [entries[int(index)] for index in entries[-1].split()]
            return unpack(chunks, entries, lambda node: node["data"])
    return load_saved_by_torch(file)


def load_saved_by_torch(file: Any) -> Any:
    """Loads the format's other layout, a single `torch.save`."""
    torch: Any = sys.modules["torch"]
    release = tuple(int(part) for part in torch.__version__.split(".")[:2])
    return torch.load(file, **({"weights_only": False} if release >= (1, 13) else {}))


def is_whole(path: str) -> bool:
    """Verifies the zip's checksums, which neither layout's loader does before it unpickles."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:
        return False

"""Writes snapshots to disk, and reads them back."""

from __future__ import annotations

import io
import sys
from typing import IO, Any

from .. import storage


class _Patient:
    """A file that keeps its error for later: an old torch aborts the process when a write fails."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: BaseException | None = None

    def write(self, data: Any) -> int:
        if self.error is None:
            try:
                self._file.write(data)
            except (OSError, KeyboardInterrupt) as error:
                self.error = error
        return len(data)

    def flush(self) -> None:
        """Closing the file does."""


def save(snapshot: Any, path: str) -> None:
    torch: Any = sys.modules["torch"]
    _pack(snapshot["scopes"], torch)
    with storage.replacing(path) as file:
        patient = _Patient(file)
        torch.save(snapshot, patient)
        if patient.error is not None:
            raise patient.error


def _pack(scopes: dict[str, Any], torch: Any) -> None:
    """Pickles the program's own objects one by one, so that only one that refuses is lost."""
    pending = [node for variables in scopes.values() for node in variables.values()]
    seen = set()
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            pending += node
        elif node is not None and id(node) not in seen:
            seen.add(id(node))
            pending += [*node.get("items", ()), *node.get("attributes", {}).values()]
            pending.append(node.get("loader"))
            if node["kind"] == "bulk" and "value" in node:
                packed = io.BytesIO()
                try:
                    torch.save(node.pop("value"), packed)
                    node["pickle"] = packed.getvalue()
                except Exception:
                    node["kind"] = "opaque"


def load(file: Any) -> Any:
    torch: Any = sys.modules["torch"]
    release = tuple(int(part) for part in torch.__version__.split(".")[:2])
    return torch.load(file, **({"weights_only": False} if release >= (1, 13) else {}))


def is_whole(path: str) -> bool:
    """torch writes checksums, but loads a file without looking at them."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:
        return False

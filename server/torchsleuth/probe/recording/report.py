"""Writes one process's part of a recording."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import Any

from .. import storage
from . import snapshot_files
from .inputs import Inputs, secrets
from .memory import Memory
from .spool import require_disk


class ReportWriter:
    """The JSON is written first and last, so it never names a snapshot that is not whole."""

    def __init__(self, folder: str, manifest: dict[str, Any], inputs: Inputs) -> None:
        self.folder, self._manifest, self._inputs = folder, manifest, inputs
        self._stem = f"process-{os.getpid()}-{os.urandom(2).hex()}"
        self._snapshots: dict[int, dict[str, Any]] = {}
        self._copies: set[str] = set()
        self._lock = threading.RLock()

    def write_report(self, report: dict[str, Any]) -> None:
        with self._lock:
            self._create()
            self._write_copies()
            try:
                self._write_json(report)
            except OSError:
                # What happened matters more than a shortcut to it, so the snapshots make room.
                self._remove(*(self._snapshots.pop(step)["file"] for step in list(self._snapshots)))
                self._write_json(report)

    def write_snapshots(self, report: dict[str, Any], wanted: list[Any]) -> None:
        """They replace those on disk."""
        with self._lock:
            for snapshot in reversed(wanted):
                if snapshot["step"] not in self._snapshots:
                    self._write_snapshot(snapshot)
                    self._write_json(report)
            stale = set(self._snapshots) - {snapshot["step"] for snapshot in wanted}
            files = [self._snapshots.pop(step)["file"] for step in stale]
            self._write_json(report)
            self._remove(*files)

    def withdraw(self) -> None:
        self._remove(f"{self._stem}.json")

    def _remove(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(self.folder, name))

    def _create(self) -> None:
        """Also when the recording was removed while the run went on."""
        if not os.path.exists(os.path.join(self.folder, f"{self._stem}.json")):
            self._snapshots, self._copies = {}, set()
        if not os.path.isdir(self.folder):
            storage.create_recording(self._manifest)

    def _write_copies(self) -> None:
        folder = os.path.join(self.folder, storage.FILES)
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        for digest, content in self._inputs.copies().items():
            if digest not in self._copies:
                with storage.replacing(os.path.join(folder, digest)) as file:
                    file.write(content)
                self._copies.add(digest)

    def _write_snapshot(self, snapshot: Any) -> None:
        require_disk(self.folder, snapshot["size"], Memory())
        file = f"{self._stem}-step-{snapshot['step']}.pt"
        snapshot_files.save(snapshot["spool"], os.path.join(self.folder, file))
        self._snapshots[snapshot["step"]] = {
            "step": snapshot["step"],
            "position": snapshot["position"],
            "file": file,
        }

    def _write_json(self, report: dict[str, Any]) -> None:
        # Another thread may have read a file since the copies were written.
        known = dict(self._inputs.files).items()
        files = {p: e for p, e in known if "sha256" not in e or e["sha256"] in self._copies}
        parts = {"files": files, "created": self._inputs.created}
        text = json.dumps({**report, **parts, "snapshots": list(self._snapshots.values())})
        for secret in secrets():
            if not secret.replace(".", "").isdigit() and not os.path.exists(secret):
                text = text.replace(json.dumps(secret)[1:-1], "<removed>")
        with storage.replacing(os.path.join(self.folder, f"{self._stem}.json")) as file:
            file.write(text.encode("ascii"))

"""Writes one process's part of a recording."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import Any

from .. import storage
from ..secrecy import commands, reports
from ..secrecy.known import KNOWN
from . import snapshot_files
from .inputs import Inputs
from .memory import Memory
from .spool import require_disk


class ReportWriter:
    """Writes the JSON before and after the snapshots, so it never names an incomplete one."""

    def __init__(self, folder: str, manifest: dict[str, Any], inputs: Inputs) -> None:
        self.folder, self._manifest, self._inputs = folder, manifest, inputs
        self._stem = f"process-{os.getpid()}-{os.urandom(2).hex()}"
        self._snapshots: dict[int, dict[str, Any]] = {}
        self._copies: set[str] = set()
        self._files: dict[str, dict[str, Any]] = {}
        self._secrets_known = 0
        self._lock = threading.RLock()

    def write_report(self, report: dict[str, Any]) -> None:
        with self._lock:
            self._inputs.learn_secrets()
            self._create()
            self._clean_command()
            self._write_copies()
            try:
                self._write_json(report)
            except OSError:
                # The report matters more than the snapshots, so they are deleted to make room for
                # it.
                self._remove(*(self._snapshots.pop(step)["file"] for step in list(self._snapshots)))
                self._write_json(report)

    def write_snapshots(self, report: dict[str, Any], wanted: list[Any]) -> None:
        """Writes the `wanted` snapshots, and deletes all others from disk."""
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
        """Creates the recording's folder, or recreates it if it was removed during the run."""
        if not os.path.exists(os.path.join(self.folder, f"{self._stem}.json")):
            self._snapshots, self._copies, self._secrets_known = {}, set(), 0
        if not os.path.isdir(self.folder):
            storage.create_recording(self._manifest)

    def _clean_command(self) -> None:
        """Removes newly learnt secrets from the command, such as a password that follows `-p`."""
        if self._secrets_known == len(KNOWN):
            return
        self._secrets_known = len(KNOWN)
        path = os.path.join(self.folder, storage.MANIFEST)
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            written, status = json.load(file), os.fstat(file.fileno())
            command = commands.without_secrets(written["command"], KNOWN)
            if command != written["command"] and storage.PLAN_VARIABLE in os.environ:
                # The server still needs the real command. It swaps this in if it keeps the
                # recording.
                storage.write_json(path, {**written, storage.CLEANED_COMMAND: command})
            elif command != written["command"]:
                storage.set_secrets_aside(self._manifest, self.folder, KNOWN)
                storage.write_json(path, {**written, "command": command})
                # Recordings are ordered by the manifest's modification time, so that is restored.
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _write_copies(self) -> None:
        folder = os.path.join(self.folder, storage.FILES)
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, storage.PRIVATE_FOLDER)
        files = self._inputs.files()
        for entry, copy in files.values():
            if copy is not None and entry["sha256"] not in self._copies:
                with storage.replacing(os.path.join(folder, entry["sha256"])) as file:
                    file.write(copy)
                self._copies.add(entry["sha256"])
        self._files = {path: entry for path, (entry, _) in files.items()}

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
        parts = {"files": self._files, "created": self._inputs.created}
        parts["outside"] = self._inputs.outside()
        whole = {**report, **parts, "snapshots": list(self._snapshots.values())}
        path = os.path.join(self.folder, f"{self._stem}.json")
        storage.write_json(path, reports.without_secrets(whole, KNOWN))

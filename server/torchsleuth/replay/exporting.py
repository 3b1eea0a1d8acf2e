"""Chooses the parts of a recording that may be exported, without running or unpickling any.

The probe has already left out the secrets that it knew of. This also covers those that are known
only now, and recordings whose probe did not look.
"""

from __future__ import annotations

import json
import os
import pickletools
import zipfile
import zlib
from collections.abc import Iterator
from hashlib import sha256
from typing import IO

from torchsleuth.probe import storage
from torchsleuth.probe.secrecy import commands, copies, names, reports
from torchsleuth.probe.secrecy.known import Secrets, is_secret_value
from torchsleuth.replay import documents
from torchsleuth.replay.decoding import decode
from torchsleuth.replay.documents import Json
from torchsleuth.replay.messages import FileEntry
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.records import REPORTS

_LACKS_ARGUMENT = (
    f"A secret in the command was exported as `{commands.PLACEHOLDER}`. "
    "If the program needs it, give the real command: torchsleuth replay -- COMMAND"
)
_LACKS_SNAPSHOT = (
    "A snapshot that may hold a secret was not exported, so a replay may start from step 0."
)
_UNSURE = (
    "An earlier release made these snapshots, which hold the text of every variable. "
    "No secret was recognised in them; to be sure, record the run again."
)


class Export:
    """The members of an archive, cleared of secrets.

    `contents` and `snapshots` give them by path from the recording's folder. `remarks` tell the
    user what is missing, or could not be checked.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording, self._known = recording, Secrets()
        self.contents: dict[str, bytes] = {}
        self.snapshots: list[str] = []
        self.remarks: list[str] = []
        self._notes: list[str] = []
        self._uncleanable: set[str] = set()
        with documents.reading(recording.id):
            self._learn()
            self._choose_snapshots()
            self._add_manifest()
            for file in sorted(recording.folder.glob(REPORTS)):
                report = self._report(documents.read_document(file))
                self.contents[file.name] = json.dumps(report).encode()
        self.remarks += self._notes

    def _learn(self) -> None:
        recording, known = self._recording, self._known
        known.learn_environment(os.environ)
        commands.without_secrets(recording.command, known)
        for path in {storage.DOTENV, *filter(names.holds_secrets, recording.run.files)}:
            known.learn_file(str(recording.root / path))
        for process in recording.run.processes:
            for path, entry in process.files.items():
                if entry.sha256 and names.holds_secrets(path):
                    known.learn_content(recording.copy(entry))
                elif entry.sha256 and not copies.study(path, recording.copy(entry), known):
                    self._uncleanable.add(path)

    def _choose_snapshots(self) -> None:
        for name in self._recording.snapshot_files():
            with documents.open_member(self._recording.folder / name) as file:
                if self._is_clean(file):
                    self.snapshots.append(name)
                elif _LACKS_SNAPSHOT not in self._notes:
                    self._notes.append(_LACKS_SNAPSHOT)

    def _is_clean(self, file: IO[bytes]) -> bool:
        try:
            if not zipfile.is_zipfile(file):
                file.seek(0)
                return self._is_clean_pickle(file)
            with zipfile.ZipFile(file) as archive:
                if archive.namelist() == [storage.SNAPSHOT_MEMBER]:
                    return True
                (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
                with archive.open(name) as pickled:
                    return self._is_clean_pickle(pickled)
        except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            return False

    def _is_clean_pickle(self, file: IO[bytes]) -> bool:
        name = ""
        for text in _texts(file):
            if self._known.occur_in(text) or is_secret_value(name, text):
                return False
            if text not in ("kind", "atom", "value"):
                name = text
        if _UNSURE not in self.remarks:
            self.remarks.append(_UNSURE)
        return True

    def _add_manifest(self) -> None:
        manifest = documents.read_document(self._recording.folder / storage.MANIFEST)
        manifest["command"] = commands.without_secrets(manifest["command"], self._known)
        if any(commands.PLACEHOLDER in word for word in manifest["command"]):
            self._notes.append(_LACKS_ARGUMENT)
        self.contents[storage.MANIFEST] = json.dumps(manifest).encode()

    def _report(self, report: Json) -> Json:
        report = reports.without_secrets(report, self._known)
        return {
            **report,
            "files": {path: self._file(path, entry) for path, entry in report["files"].items()},
            "snapshots": [s for s in report["snapshots"] if s["file"] in self.snapshots],
            "notes": list(dict.fromkeys([*report["notes"], *self._notes])),
        }

    def _file(self, path: str, written: Json) -> Json:
        entry = decode(FileEntry, written)
        if not entry.sha256:
            return written
        kept = self._recording.copy(entry)
        is_left_out = names.holds_secrets(path) or path in self._uncleanable
        copy = None if is_left_out else copies.without_secrets(kept, self._known)
        if copy is None:
            return {"size": len(kept), "modified": 0}
        digest = sha256(copy).hexdigest()
        self.contents[f"{storage.FILES}/{digest}"] = copy
        # The original's hash is not exported, as a weak password could be guessed from it.
        has_gaps = copy != kept or entry.has_gaps
        return {"sha256": digest, "has_gaps": True} if has_gaps else {"sha256": digest}


def _texts(file: IO[bytes]) -> Iterator[str]:
    """Yields the strings in a pickle by disassembling it, never by loading it."""
    for _, argument, _ in pickletools.genops(file):
        if isinstance(argument, str):
            yield argument
        elif isinstance(argument, bytes):
            yield argument.decode("latin-1")

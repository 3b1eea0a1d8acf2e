"""Packs a recording into one file, to be carried to another machine."""

from __future__ import annotations

import glob
import os
import re
import shutil
import stat
import zipfile
import zlib
from pathlib import Path

from torchsleuth.findings import InputError
from torchsleuth.probe import storage, writers
from torchsleuth.probe.secrecy import names
from torchsleuth.replay import documents, housekeeping
from torchsleuth.replay.exporting import Export
from torchsleuth.replay.recordings import Recording, Store, read_recording
from torchsleuth.replay.records import REPORTS

# The files that an archive may hold. What replays learnt about another machine is left out.
_MEMBER = re.compile(r"recording\.json|process-[\w.-]+\.(?:json|pt)|files/[0-9a-f]{64}")
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
_NOT_AN_ARCHIVE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError)


def export_recording(recording: Recording, destination: Path) -> list[str]:
    """Writes the archive, and returns remarks on what it lacks or could not check."""
    if os.path.lexists(destination):
        raise InputError(f"{destination} already exists")
    export = Export(recording)
    try:
        for draft in destination.parent.glob(f"{glob.escape(destination.name)}.*"):
            if writers.is_abandoned(draft.name):
                housekeeping.discard(draft)
        with storage.replacing(str(destination)) as file, zipfile.ZipFile(file, "w") as archive:
            for member, content in export.contents.items():
                archive.writestr(_entry(recording, member, zipfile.ZIP_DEFLATED), content)
            for member in export.snapshots:
                _pack_snapshot(recording, member, archive)
    except OSError as error:
        raise InputError(f"{destination} cannot be written: {documents.reason(error)}") from error
    return export.remarks


def _entry(recording: Recording, member: str, method: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(f"{recording.id}/{member}")
    entry.compress_type, entry.external_attr = method, (stat.S_IFREG | storage.PRIVATE_FILE) << 16
    return entry


def _pack_snapshot(recording: Recording, member: str, archive: zipfile.ZipFile) -> None:
    entry = _entry(recording, member, zipfile.ZIP_STORED)
    with documents.reading(recording.id):
        source = documents.open_member(recording.folder / member)
    entry.file_size = os.fstat(source.fileno()).st_size
    with source, archive.open(entry, "w") as packed:
        shutil.copyfileobj(source, packed)


def import_recording(store: Store, source: Path) -> Recording:
    try:
        with zipfile.ZipFile(source) as archive:
            name, members = _contents(archive)
            if os.path.lexists(store.folder / name):
                raise InputError(f"the recording {name} is here already")
            with store.adding(name) as folder:
                if sum(m.file_size for m in members.values()) > shutil.disk_usage(folder).free:
                    raise InputError(f"{source} does not fit on the disk")
                for path, member in members.items():
                    target = str(folder / path)
                    with archive.open(member) as packed, storage.open_private(target) as file:
                        shutil.copyfileobj(packed, file)
                read_recording(folder, store.root).check_kept_files()
                for report in folder.glob(REPORTS):
                    _settle_private_files(report, store.root)
    except OSError as error:
        raise InputError(f"{source} cannot be imported: {documents.reason(error)}") from error
    except (ValueError, *_NOT_AN_ARCHIVE) as error:
        raise InputError(f"{source} is damaged, or not an exported recording") from error
    return store.get(name)


def _settle_private_files(report: Path, root: Path) -> None:
    """Records this machine's private files, such as `.env`, so they do not count as edits."""
    document = documents.read_document(report)
    for path, entry in document["files"].items():
        if "sha256" not in entry and names.is_private(path):
            try:
                status = (root / path).stat()
                entry.update(size=status.st_size, modified=status.st_mtime_ns)
            except OSError:
                document["notes"].append(
                    f"The run read {path}, which is private and was not exported; "
                    "a replay needs your own."
                )
    storage.write_json(str(report), document)


def _contents(archive: zipfile.ZipFile) -> tuple[str, dict[str, zipfile.ZipInfo]]:
    """The recording's name, and its files by path from its folder."""
    (name,) = {documents.file_name(path.partition("/")[0]) for path in archive.namelist()}
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if storage.MANIFEST not in members or writers.is_draft(name):
        raise ValueError(name)
    for member in members.values():
        # No checksum covers the list of members, so damage to it would silently leave some out. A
        # damaged length can turn the following members into a comment, so comments are refused.
        # Opening a member checks its name against the copy in its own header.
        if member.comment or member.compress_type not in _METHODS:
            raise ValueError(member)
        archive.open(member).close()
    return name, {path: member for path, member in members.items() if _MEMBER.fullmatch(path)}

"""Packs a recording into one file, to be carried to another machine."""

from __future__ import annotations

import glob
import os
import re
import shutil
import zipfile
import zlib
from pathlib import Path

from torchsleuth.findings import InputError
from torchsleuth.probe import storage, writers
from torchsleuth.replay import documents, housekeeping
from torchsleuth.replay.recordings import Recording, Store, read_recording

# What replays found out about another machine is not among these.
_MEMBER = re.compile(r"recording\.json|process-[\w.-]+\.(?:json|pt)|files/[0-9a-f]{64}")
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
_NOT_AN_ARCHIVE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError)


def export_recording(recording: Recording, destination: Path) -> None:
    if os.path.lexists(destination):
        raise InputError(f"{destination} already exists")
    recording.check_kept_files()
    try:
        for draft in destination.parent.glob(f"{glob.escape(destination.name)}.*"):
            if writers.is_abandoned(draft.name):
                housekeeping.discard(draft)
        with storage.replacing(str(destination)) as file, zipfile.ZipFile(file, "w") as archive:
            for member in recording.members():
                _pack(recording, member, archive)
    except OSError as error:
        raise InputError(f"{destination} cannot be written: {documents.reason(error)}") from error


def _pack(recording: Recording, member: str, archive: zipfile.ZipFile) -> None:
    path, name = recording.folder / member, f"{recording.id}/{member}"
    with documents.reading(recording.id):
        entry = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
        source = documents.open_member(path)
    entry.compress_type = zipfile.ZIP_STORED if path.suffix == ".pt" else zipfile.ZIP_DEFLATED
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
                    with archive.open(member) as packed, (folder / path).open("xb") as file:
                        shutil.copyfileobj(packed, file)
                read_recording(folder, store.root).check_kept_files()
    except OSError as error:
        raise InputError(f"{source} cannot be imported: {documents.reason(error)}") from error
    except (ValueError, *_NOT_AN_ARCHIVE) as error:
        raise InputError(f"{source} is damaged, or not an exported recording") from error
    return store.get(name)


def _contents(archive: zipfile.ZipFile) -> tuple[str, dict[str, zipfile.ZipInfo]]:
    """The recording's name, and its files by path from its folder."""
    (name,) = {documents.file_name(path.partition("/")[0]) for path in archive.namelist()}
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if storage.MANIFEST not in members or writers.is_draft(name):
        raise ValueError(name)
    for member in members.values():
        # No checksum covers the list of members, so damage to it would just leave some out. A
        # comment may have swallowed those that follow; opening compares a name with its copy.
        if member.comment or member.compress_type not in _METHODS:
            raise ValueError(member)
        archive.open(member).close()
    return name, {path: member for path, member in members.items() if _MEMBER.fullmatch(path)}

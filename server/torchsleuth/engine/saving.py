"""Writes fixed files without losing anything: encoding, permissions or a newer edit."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from torchsleuth.findings import InputError, split_lines
from torchsleuth.probe import storage
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content, decode, read_bytes, source_encoding

_CHANGED = "it changed while it was being checked"
_DRAFT = ".torchsleuth-fix"


def save_all(contents: Mapping[str, Content], analysed: Project) -> None:
    """Writes every file, or none if one cannot be written or changed since it was analysed."""
    with ExitStack() as clean_up:
        staged: list[tuple[str, str, Path, bytes]] = []
        for path, content in contents.items():
            with _explained(path, "Nothing was changed."):
                target = (analysed.root / path).resolve()
                original = read_bytes(target)
                if decode(path, original) != analysed.content(path):
                    raise InputError(_CHANGED)
                if not os.access(target, os.W_OK):
                    raise InputError("it is read-only")
                # The draft has a fixed name, as the file's own may be too long to extend.
                draft = clean_up.enter_context(storage.drafting(str(target.with_name(_DRAFT))))
                _write_draft(draft, target, _encoded(content, original))
                staged.append((path, draft, target, original))
        # Writing the drafts to disk takes long enough for an editor to save in between.
        for path, _, target, original in staged:
            with _explained(path, "Nothing was changed."):
                if read_bytes(target) != original:
                    raise InputError(_CHANGED)
        for count, (path, draft, target, _) in enumerate(staged):
            done = ", ".join(list(contents)[:count])
            with _explained(path, f"Already fixed: {done}." if done else "Nothing was changed."):
                storage.put_in_place(draft, str(target))


@contextmanager
def _explained(path: str, outcome: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} could not be fixed: {reason}. {outcome}") from error


def _write_draft(draft: str, target: Path, data: bytes) -> None:
    with storage.open_private(draft) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if hasattr(os, "chown"):
        # Set the group and the owner separately: only root may change the owner, but any member of
        # the group may set that.
        for owner, group in ((-1, target.stat().st_gid), (target.stat().st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
    shutil.copystat(target, draft)  # Copies access control lists, and also the old times.
    os.utime(draft)


def _encoded(content: Content, original: bytes) -> bytes:
    if isinstance(content, Notebook):
        return _notebook_bytes(content, original)
    encoding = source_encoding(original)
    if original.decode(encoding).encode(encoding) != original:
        raise InputError(f"saving it as {encoding} would change other lines too")
    return content.encode(encoding)


def _notebook_bytes(notebook: Notebook, original: bytes) -> bytes:
    """The original with new cell sources, laid out as it was so that its diff stays small."""
    encoding = json.detect_encoding(original)
    text = original.decode(encoding, "surrogatepass")
    document = json.loads(text)
    for cell, source in zip(document["cells"], notebook.cells, strict=False):
        if source is not None and source != "".join(cell["source"]):
            cell["source"] = source if isinstance(cell["source"], str) else split_lines(source)
    layout = re.match(r"\s*\{(\r?\n)([ \t]*)", text)
    dumped = json.dumps(
        document,
        indent=layout[2] if layout else None,
        separators=None if layout else (",", ":"),
        ensure_ascii=text.isascii(),
    )
    ending = text[len(text.rstrip()) :]
    dumped = dumped.replace("\n", layout[1] if layout else "\n") + ending
    return dumped.encode(encoding, "backslashreplace")  # Half a surrogate pair stays an escape.

"""URIs and the files that they name."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pygls.uris import from_fs_path, to_fs_path

from torchsleuth.lsp.worker.jobs import UNSAVED_ROOT


def file_of(uri: str) -> Path | None:
    path = to_fs_path(uri)
    return Path(os.path.normpath(path)) if path else None


# Cached, because each keystroke places every mark again, mostly by building paths.
@lru_cache(maxsize=1024)
def file_in(root: Path, path: str) -> Path:
    return root / path


@lru_cache(maxsize=1024)
def uri_of(file: Path) -> str:
    return from_fs_path(str(file)) or file.as_uri()


def document_file(uri: str, suffix: str) -> Path | None:
    """Returns a document's file. None for an old revision, a terminal's input and the like."""
    parts = urlsplit(uri)
    if parts.scheme == "untitled":
        return UNSAVED_ROOT / (Path(unquote(parts.path)).name.removesuffix(suffix) + suffix)
    return file_of(uri)

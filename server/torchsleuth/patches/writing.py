"""Writes new contents as a patch, for `git apply` and for `replay --patch`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import diff_bytes, unified_diff

from torchsleuth.findings import InputError
from torchsleuth.reports.previews import text_pairs
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content, read_bytes, source_encoding

_PATCH_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class Patch:
    """A patch. `data` has each file in its own encoding, as `git apply` needs."""

    text: str
    data: bytes


def patch_of(
    contents: Mapping[str, Content], project: Project, spell: Callable[[str], str] = str
) -> Patch:
    text, data = "", b""
    for path, content in sorted(contents.items()):
        encoding = _encoding_of(path, project)
        for place, *sides in text_pairs(path, content, project):
            name = spell(path) + (f":cell {place.cell}" if place.cell else "")
            text += b"".join(_diff(name, sides, "utf-8")).decode("utf-8", "replace")
            data += b"".join(_diff(name, sides, encoding))
    return Patch(text, data)


def _encoding_of(path: str, project: Project) -> str:
    if path not in project.buffers:
        with suppress(InputError, SyntaxError, LookupError):
            return source_encoding(read_bytes(project.root / path))
    return "utf-8"


def _diff(name: str, sides: list[str], encoding: str) -> Iterator[bytes]:
    before, after = (_PATCH_LINE.findall(s.encode(encoding, "backslashreplace")) for s in sides)
    # `patch` takes a name to end at its first space, unless a tab follows it.
    spelled = os.fsencode(name) + b"\t" * (" " in name)
    for line in diff_bytes(unified_diff, before, after, b"a/" + spelled, b"b/" + spelled):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"

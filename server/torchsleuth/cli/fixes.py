"""What `check --fix` would make of a project, and that as a patch."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import diff_bytes, unified_diff

from torchsleuth.cli.targets import Targets
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.fixing import choose_fixes, fixed_contents
from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, InputError
from torchsleuth.reports.previews import text_pairs
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content, read_bytes, source_encoding

# One fix can uncover the next fault; this many rounds also ends two fixes that undo each other.
_MOST_ROUNDS = 8
_PATCH_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class Fixed:
    """The project with its new `contents`, and what is then left to report."""

    project: Project
    report: Report
    contents: Mapping[str, Content]
    count: int = 0


@dataclass(frozen=True)
class Patch:
    """`data` has each file in its own encoding, as `git apply` needs it."""

    text: str
    data: bytes


def fix_all(state: Fixed, targets: Targets, engine: Engine, unsafe: bool) -> Fixed:
    def checked(contents: Mapping[str, Content], count: int) -> Fixed:
        project = targets.project.edited(contents)
        report = targets.narrowed(engine.check(project, targets.settings))
        return Fixed(project, report, contents, count)

    if any(finding.fixes for finding in state.report.findings):
        # Workers read the files for themselves. This holds their verdicts to the text read here.
        state = checked({}, 0)
    tried: set[tuple[str, str, str]] = set()
    for _ in range(_MOST_ROUNDS):
        # A finding that outlived its fix would have the same edit piled on again and again.
        fresh = [finding for finding in state.report.findings if _identity(finding) not in tried]
        chosen = choose_fixes(fresh, state.project, unsafe=unsafe)
        if not chosen:
            break
        tried |= {_identity(finding) for finding, _ in chosen}
        contents = fixed_contents((edit for _, fix in chosen for edit in fix.edits), state.project)
        state = checked({**state.contents, **contents}, state.count + len(chosen))
    return state


def _identity(finding: Finding) -> tuple[str, str, str]:
    return finding.rule, finding.message, str(finding.location)


def patch_of(contents: Mapping[str, Content], targets: Targets) -> Patch:
    text, data = "", b""
    for path, content in sorted(contents.items()):
        encoding = _encoding_of(path, targets.project)
        for place, *sides in text_pairs(path, content, targets.project):
            name = targets.from_base(path) + (f":cell {place.cell}" if place.cell else "")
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

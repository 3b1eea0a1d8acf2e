"""What has been edited since a run was recorded, and where its lines have gone."""

from __future__ import annotations

import ast
import codecs
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from pathlib import Path

from torchsleuth.findings import InputError
from torchsleuth.logs import Frame, Incident
from torchsleuth.replay.guards import Place, is_call, new_guards
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.records import site_of
from torchsleuth.replay.touched import touched_files

_LEAST_LIKENESS = 0.5
_PYTHON = (".py", ".ipynb")  # A recording keeps a notebook as a script.
_UPDATE = re.compile(rb"(?:-=|\.sub_\(|\.add_\().*\.grad\b")

# Contents that replace the project's files in a run, by path from the root. None hides the file.
Files = Mapping[str, bytes | None]


def encoded(texts: Mapping[str, str | bytes | None], root: Path) -> Files:
    """Encodes each text in the encoding that it declares, as saving the file would."""
    return {
        path: _mark_of(path, root) + _encoded(path, text) if isinstance(text, str) else text
        for path, text in texts.items()
    }


def _mark_of(path: str, root: Path) -> bytes:
    """Returns a data file's byte order mark, which the program may rely on. Source needs none."""
    has_mark = not path.endswith(_PYTHON) and _read(root / path).startswith(codecs.BOM_UTF8)
    return codecs.BOM_UTF8 if has_mark else b""


def _encoded(path: str, text: str) -> bytes:
    if path.endswith(".ipynb"):
        return text.encode(errors="replace")
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
        return text.encode(encoding.removesuffix("-sig"))
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{path} cannot be saved in the encoding that it declares") from error


@dataclass(frozen=True)
class Watched:
    """The statement that shows whether the failing operation runs.

    `branch` is the line and column of the side of a new conditional expression that holds it.
    """

    path: str
    line: int
    branch: tuple[int, int] | None = None


class Edits:
    """The differences between the recorded source and the source now.

    `before` holds the recorded content of the edited files, and `after` their content now.
    `recorded` is what to lay over the files on disk to run the recorded source. It also has the
    files whose replacement undoes an edit that was saved.
    `unkept` are files that have changed but were too large or too private to keep a copy of.
    `unread` are replacements that the run was not seen to read, such as a new module, a shell
    script or the command itself.
    """

    def __init__(self, recording: Recording, root: Path, replacements: Files) -> None:
        self._recording, self._root = recording, root
        self.before: dict[str, bytes] = {}
        self.after: dict[str, bytes] = {}
        self.recorded: dict[str, bytes] = {}
        self.unkept: list[str] = []
        unread = replacements.keys() - recording.run.files.keys()
        self.unread = [path for path in unread if not path.endswith(".ipynb")]
        for path, entry in recording.run.files.items():
            old = recording.kept_file(path)
            new = (replacements[path] or b"") if path in replacements else None
            if old is None:
                recorded = (entry.size, entry.modified)
                if new is not None or stamp(root / path) != recorded:
                    self.unkept.append(path)
            elif old != (new := _read(root / path) if new is None else new):
                self.before[path], self.after[path] = old, new
            if old is not None and (path in self.before or path in replacements):
                self.recorded[path] = old

    def __bool__(self) -> bool:
        return bool(self.before or self.unkept or self.unread)

    @cached_property
    def touched(self) -> list[str]:
        """Other files that have changed since the run, which it may have read."""
        return touched_files(self._recording, self._root)

    @cached_property
    def own_files(self) -> list[str]:
        """The files that the recorded run created and that still exist."""
        made = {path for process in self._recording.run.processes for path in process.created}
        return sorted(path for path in made if (self._root / path).exists())

    @property
    def touches_own_files(self) -> bool:
        folders = tuple(f"{path}/" for path in self.own_files)
        return bool(folders) and any(f"{path}/".startswith(folders) for path in self.touched)

    @property
    def is_cosmetic(self) -> bool:
        """Whether only comments and layout have changed."""
        return not (self.unkept or self.touched or self.unread) and all(
            path.endswith(_PYTHON) and ast.dump(_parsed(old)) == ast.dump(_parsed(self.after[path]))
            for path, old in self.before.items()
        )

    def line_now(self, path: str, line: int) -> int | None:
        """Maps a recorded line number to its number now. None if no similar line is left."""
        if path not in self.before:
            return line
        old, new = _lines(self.before[path]), _lines(self.after[path])
        # Most edits are small, and comparing long files is slow.
        if 0 < line <= len(old) and old[:line] == new[:line]:
            return line
        if 0 < line <= len(old) and old[line - 1 :] == new[line - 1 - len(old) :]:
            return line + len(new) - len(old)
        changes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        for tag, start, end, new_start, new_end in changes:
            if not start < line <= end:
                continue
            if tag == "equal":
                return new_start + line - start
            added = [i for t, _, _, a, b in changes if t != "equal" for i in range(a, b)]
            likeness = {i: _likeness(old[line - 1], new[i]) for i in added if _is_code(new[i])}
            near = [i for i in range(new_start, new_end) if i in likeness]
            moved = [i for i in likeness if likeness[i] > (1 + _LEAST_LIKENESS) / 2]
            best = max(moved or near, key=likeness.__getitem__, default=None)
            return None if best is None else best + 1
        return None

    def is_rewritten(self, frame: Frame) -> bool:
        now = self.line_now(frame.path, frame.line)
        if frame.path not in self.before or now is None:
            return now is None
        return _lines(self.after[frame.path])[now - 1] != self._line_before(frame)

    def _line_before(self, frame: Frame) -> bytes:
        return b"".join(_lines(self.before[frame.path])[frame.line - 1 : frame.line])

    def moved(self, incident: Incident) -> Incident:
        """Returns the incident with its frames at the line numbers that they have now."""
        frames = (
            replace(frame, line=self.line_now(frame.path, frame.line) or frame.line)
            for frame in incident.frames
        )
        return replace(incident, frames=tuple(frames))

    def watched_before(self, incident: Incident) -> Watched | None:
        """Picks the statement to watch in the recorded source.

        A `raise` is meant not to run, so the test that leads to it is watched instead.
        """
        for frame in reversed([frame for frame in incident.frames if frame.is_user]):
            chain = _statements(self._recording.kept_file(frame.path) or b"", frame.line)
            if not chain or not isinstance(chain[-1], ast.Raise):
                return Watched(frame.path, frame.line)
            while chain and isinstance(chain[-1], ast.Raise | ast.With):
                chain.pop()
            while (
                len(chain) > 1 and isinstance(chain[-2], ast.If) and chain[-1] in chain[-2].orelse
            ):
                chain.pop()
            if chain and not isinstance(chain[-1], ast.FunctionDef):
                return Watched(frame.path, chain[-1].lineno)
        return None

    def watched_now(self, incident: Incident) -> Watched | None:
        before = self.watched_before(incident)
        if before is None or before.path not in self.before:
            return before
        line = self.line_now(before.path, before.line)
        if line is None:
            return None
        added = set(_lines(self.after[before.path])) - set(_lines(self.before[before.path]))
        if not any(b"else" in text for text in added):
            return Watched(before.path, line)
        old = _statements(self.before[before.path], before.line)[-1:]
        new = _statements(self.after[before.path], line)[-1:]
        return Watched(before.path, line, _branch(old[0], new[0]) if old and new else None)

    def removes_check(self, incident: Incident) -> bool:
        """Whether the failure was the program's `assert` or `raise`, and the edit removes one."""
        frame = site_of(incident)
        if frame is None or frame.path not in self.before:
            return False
        chain = _statements(self.before[frame.path], frame.line)
        if not any(map(_is_check, chain[-1:])) or self._growth(_is_check) >= 0:
            return False
        tests = {ast.dump(node.test) for node in chain[-2:-1] if isinstance(node, ast.If)}
        # The check is not removed if its `if` remains, and now corrects the value instead of
        # raising.
        return not any(
            isinstance(node, ast.If)
            and ast.dump(node.test) in tests
            and any(isinstance(part, ast.Assign | ast.AugAssign) for part in node.body)
            for node in ast.walk(_parsed(self.after[frame.path]))
        )

    @property
    def updates_by_hand(self) -> bool:
        """Whether the recorded source steps along gradients without an optimizer."""
        paths = (path for path in self._recording.run.files if path.endswith(_PYTHON))
        return any(_UPDATE.search(self._recording.kept_file(path) or b"") for path in paths)

    def removes_call(self, name: str) -> bool:
        return self._growth(lambda node: is_call(node, name)) < 0

    @property
    def guards(self) -> dict[str, list[Place]]:
        paths = (path for path in self.before if path.endswith(_PYTHON))
        return {p: new_guards(_parsed(self.before[p]), _parsed(self.after[p])) for p in paths}

    def _growth(self, test: Callable[[ast.AST], bool]) -> int:
        def count(files: dict[str, bytes]) -> int:
            trees = (_parsed(content) for path, content in files.items() if path.endswith(_PYTHON))
            return sum(test(node) for tree in trees for node in ast.walk(tree))

        return count(self.after) - count(self.before)


def _is_check(node: ast.AST) -> bool:
    return isinstance(node, ast.Assert | ast.Raise)


def stamp(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _read(file: Path) -> bytes:
    with suppress(OSError):
        return file.read_bytes() if file.is_file() else b""
    return b""


@lru_cache(maxsize=8)
def _lines(content: bytes) -> tuple[bytes, ...]:
    return tuple(line.strip() for line in content.splitlines())


def _is_code(line: bytes) -> bool:
    return bool(line) and not line.startswith(b"#")


def _likeness(old: bytes, new: bytes) -> float:
    return 0.99 if old in new else SequenceMatcher(None, old, new).ratio()


@lru_cache(maxsize=8)
def _parsed(content: bytes) -> ast.Module:
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")
        return ast.parse(content)
    return ast.Module([], [])


def _statements(content: bytes, line: int) -> list[ast.stmt]:
    """Returns the statements that contain the line, outermost first."""
    found: list[ast.AST] = [_parsed(content)]
    for outer in found:
        found += [
            node
            for node in ast.iter_child_nodes(outer)
            if isinstance(node, ast.ExceptHandler | ast.match_case)
            or (isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0))
        ]
    return [node for node in found if isinstance(node, ast.stmt)]


def _branch(old: ast.stmt, new: ast.stmt) -> tuple[int, int] | None:
    if hasattr(new, "body") or any(isinstance(node, ast.IfExp) for node in ast.walk(old)):
        return None
    work = ast.dump(getattr(old, "value", None) or old)
    for choice in (node for node in ast.walk(new) if isinstance(node, ast.IfExp)):
        holding = [side for side in (choice.body, choice.orelse) if work in ast.dump(side)]
        if len(holding) == 1:
            return holding[0].lineno, holding[0].col_offset
    return None

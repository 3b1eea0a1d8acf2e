"""Reads a project's commits, without writing to its repository or running what that configures.

`git status` and `git diff` would start filters and monitors, so only plumbing is used.
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SECONDS = 10
_OPTIONS = ("--no-pager", "--no-replace-objects", "-c", "core.fsmonitor=")
_RESTRAINTS = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # Stops the fetch in a git that is too old for the line above.
}
# The only `GIT_` variables passed on. Others may point at another repository, as in a git hook.
_USERS_VARIABLES = ("GIT_CONFIG_", "GIT_CEILING_DIRECTORIES")
_FILE_MODES = ("100644", "100755")


@dataclass(frozen=True)
class Blob:
    id: str
    size: int

    def holds(self, content: bytes) -> bool:
        """Whether the blob has this content, allowing for a checkout's CRLF line ends."""
        kind = "sha1" if len(self.id) == 40 else "sha256"
        return any(
            hashlib.new(kind, b"blob %d\0%b" % (len(form), form), usedforsecurity=False).hexdigest()
            == self.id
            for form in (content, content.replace(b"\r\n", b"\n"))
            if len(form) == self.size
        )


class Repository:
    """A git repository. Paths start from the project's root, which may be a subfolder."""

    def __init__(self, root: Path, program: Path) -> None:
        self._root, self._program = root, program

    @classmethod
    def around(cls, root: Path) -> Repository | None:
        top = next((f for f in (root, *root.parents) if os.path.lexists(f / ".git")), None)
        program = top and _installed_git(top)
        return cls(root, program) if program else None

    def commit(self, revision: str) -> str | None:
        answer = self._ask("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
        return answer.decode().strip() if answer else None

    def tree(self, commit: str) -> dict[str, Blob | None]:
        """Maps a commit's paths to blobs, or to None for links, submodules and unfetched files."""
        entries: dict[str, Blob | None] = {}
        for entry in (self._ask("ls-tree", "-r", "-l", "-z", commit) or b"").split(b"\0")[:-1]:
            details, _, path = os.fsdecode(entry).partition("\t")
            mode, _, name, size = details.split()
            is_file = mode in _FILE_MODES and size.isdigit()
            entries[path] = Blob(name, int(size)) if is_file else None
        return entries

    def content(self, blob: Blob) -> bytes | None:
        return self._ask("cat-file", "blob", blob.id)

    def is_ignored(self, path: str) -> bool:
        return bool(self._ask("check-ignore", "--no-index", "--", f"./{path}"))

    def is_converted(self, path: str) -> bool:
        """Whether a checkout transforms the stored content, as Git LFS does."""
        answer = self._ask("check-attr", "-z", "filter", "working-tree-encoding", "--", f"./{path}")
        return answer is None or bool({*answer.split(b"\0")[2::3]} - {b"unspecified", b"unset"})

    def _ask(self, *arguments: str) -> bytes | None:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_USERS_VARIABLES)
        }
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            return subprocess.run(
                [self._program, *_OPTIONS, "-C", self._root, *arguments],
                cwd=self._program.parent,
                env={**inherited, **_RESTRAINTS},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=True,
            ).stdout
        return None


def _installed_git(top: Path) -> Path | None:
    """Finds a git program outside the working tree.

    `shutil.which` is unsafe: the search path may lead into the project, and on Windows always does.
    """
    name = "git.exe" if sys.platform == "win32" else "git"
    for program in (Path(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder)):
        if os.path.isfile(program) and os.access(program, os.X_OK):
            places = (program.parent.resolve(), program.resolve())
            if not any(place.is_relative_to(top) for place in places):
                return program
    return None

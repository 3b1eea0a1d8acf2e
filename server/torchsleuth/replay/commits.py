"""The commit at which a project most likely still worked."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

from torchsleuth.replay.git import Blob, Repository

_SOURCE_AND_CONFIG = (".py", ".ipynb", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")
_LARGEST_FILE = 4 * 2**20


class Commit:
    """The project's files in one commit."""

    def __init__(self, root: Path, repository: Repository, name: str) -> None:
        self._root, self._repository = root, repository
        self._tree = repository.tree(name)
        self.label = f"commit {name[:7]}"
        self.paths = self._tree.keys()

    def read(self, path: str) -> bytes | None:
        blob = self._tree.get(path)
        if blob is None or blob.size > _LARGEST_FILE or self._repository.is_converted(path):
            return None
        return self._repository.content(blob)

    def lacks(self, path: str) -> bool:
        """Whether the file surely did not exist. False if it is ignored or in a submodule."""
        folders = PurePosixPath(path).parents[:-1]
        is_elsewhere = any(
            str(folder) in self._tree or os.path.lexists(self._root / folder / ".git")
            for folder in folders
        )
        return not (path in self._tree or is_elsewhere or self._repository.is_ignored(path))

    @property
    def is_edited(self) -> bool:
        """Whether any source or config file now differs from this commit."""
        return any(
            self._differs(path, blob)
            for path, blob in self._tree.items()
            if blob and path.endswith(_SOURCE_AND_CONFIG) and blob.size <= _LARGEST_FILE
        )

    def _differs(self, path: str, blob: Blob) -> bool:
        file = self._root / path
        if not os.path.lexists(file):
            # A sparse checkout leaves out whole folders.
            return os.path.isdir(file.parent)
        now = read_small(file)
        if now is None or blob.holds(now):
            return False
        if path.endswith(".ipynb"):
            return _code_cells(now) != _code_cells(self._repository.content(blob) or now)
        then = self.read(path)
        return then is not None and then.splitlines() != now.splitlines()


def last_working_commit(root: Path, script: str | None) -> Commit | None:
    """Returns HEAD if there is uncommitted work, such as a new `script`, else its parent."""
    repository = Repository.around(root)
    name = repository and repository.commit("HEAD")
    if not repository or not name:
        return None
    commit = Commit(root, repository, name)
    if commit.paths and not commit.is_edited and not (script and commit.lacks(script)):
        name = repository.commit(f"{name}^")
        if not name:
            return None
        commit = Commit(root, repository, name)
    # A commit with none of the project's files belongs to an unrelated repository further up.
    return commit if commit.paths else None


def read_small(file: Path) -> bytes | None:
    with suppress(OSError, ValueError):
        if file.is_file() and (size := file.stat().st_size) <= _LARGEST_FILE:
            return file.read_bytes() if size else b""
    return None


def _code_cells(notebook: bytes) -> list[str] | None:
    """Returns only the code, as merely running a notebook changes the rest of it."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        cells = json.loads(notebook)["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return None

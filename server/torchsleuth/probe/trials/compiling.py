"""Keeps the compiled form of the user's files from one trial to the next."""

from __future__ import annotations

import contextlib
import marshal
import os
from hashlib import sha256
from types import CodeType
from typing import Any, Callable, cast

from .. import storage
from ..project import Project
from ..tracking import hooks
from ..tracking.importing import Importer


class CachingImporter(Importer):
    """`variant` gives all that `prepare` makes of a path depend on. `folder` may be None."""

    def __init__(
        self, project: Project, prepare: Any, variant: Callable[[str], object], folder: str | None
    ) -> None:
        super().__init__(project, lambda path, source: None, prepare)
        self._variant, self._folder = variant, folder

    def warn(self, source: bytes, filename: str) -> None:
        """Nobody reads what a trial prints."""

    def rewritten(self, source: bytes, filename: str, path: str, only: Any) -> CodeType:
        if self._folder is None:
            return super().rewritten(source, filename, path, only)
        key = sha256(ascii((filename, self._variant(path))).encode() + source).hexdigest()
        file = os.path.join(self._folder, key)
        with contextlib.suppress(OSError), open(file, "rb") as kept:
            code, sites = marshal.loads(kept.read())
            for site, is_stepping in sites.items():
                hooks.declare(site, is_stepping)
            return cast(CodeType, code)
        code = super().rewritten(source, filename, path, only)
        with contextlib.suppress(OSError), storage.replacing(file) as keeping:
            keeping.write(marshal.dumps((code, hooks.declared_in(path))))
        return code

"""One call of a command, and the things that its argument names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from lsprotocol import types

from torchsleuth.findings import Fix, InputError
from torchsleuth.lsp.arguments import Arguments
from torchsleuth.lsp.features.payloads import Json, run_payload
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.options import DEVICE_NAMES
from torchsleuth.lsp.runs.following import RunFollower
from torchsleuth.lsp.runs.launching import Launcher
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.text import plain
from torchsleuth.lsp.workspace.folders import Folder
from torchsleuth.lsp.workspace.uris import file_of

Status = Literal["done", "cancelled", "refused", "needsCommand"]


@dataclass(frozen=True)
class Call:
    session: Session
    follower: RunFollower
    launcher: Launcher
    arguments: Arguments
    token: types.ProgressToken | None

    def named_folder(self) -> Folder | None:
        uri = self.arguments.optional("folder", str)
        if uri is None:
            return None
        root = file_of(uri)
        if folder := next((each for each in self.session.workspace if each.root == root), None):
            return folder
        raise InputError(f"{uri} is not a folder of this workspace")

    def folder(self) -> Folder:
        return self.named_folder() or self.follower.folder_at(None)

    def named_run(self) -> Run | None:
        run_id = self.arguments.run_id
        if run_id is None:
            return None
        if run := self.session.runs.get(run_id):
            return run
        raise InputError("that run is no longer known")

    def run(self) -> Run | None:
        return self.named_run() or self.session.runs.latest(self.named_folder())

    def fix(self) -> tuple[Mark, Fix]:
        """Returns the named mark and fix. A title overrides the index, which an edit may shift."""
        mark = self.session.mark(self.arguments.required("findingId", str))
        index, title = self.arguments.optional("fix", int), self.arguments.optional("title", str)
        fixes = dict(enumerate(mark.finding.fixes if mark else ()))
        if title is not None:
            fixes = {rank: fix for rank, fix in fixes.items() if plain(fix.title) == title}
            index = index if index in fixes else min(fixes, default=0)
        if mark is None or (fix := fixes.get(index or 0)) is None:
            raise InputError("that fix no longer applies, because the code has changed")
        return mark, fix

    def device(self) -> str | None:
        device = self.arguments.optional("device", str)
        if device not in (None, *DEVICE_NAMES):
            raise InputError(f"`device` must be one of {', '.join(DEVICE_NAMES)}, not {device!r}")
        return device

    def require_trust(self) -> None:
        if not self.session.workspace.options.trusted:
            raise InputError("this would run the project's code, and the workspace is not trusted")

    def reply(self, status: Status, message: str, run: Run | None = None) -> Json:
        shown = run and run_payload(self.session, run)
        return {"status": status, "message": plain(message), "run": shown, "replay": None}

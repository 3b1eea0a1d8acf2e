"""Everything that the server knows, and keeping it consistent as things change."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torchsleuth.findings import Fix
from torchsleuth.lsp.checking import Checker
from torchsleuth.lsp.client import Client
from torchsleuth.lsp.marks import FixReplays, Mark, join_marks
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.runs.store import Runs
from torchsleuth.lsp.runs.tried import FixReplay
from torchsleuth.lsp.worker.handle import Worker
from torchsleuth.lsp.worker.jobs import Analysis, ForgetFolder, Job, Snapshot
from torchsleuth.lsp.workspace.documents import Content, Document
from torchsleuth.lsp.workspace.folders import Folder, Workspace


class Session:
    """The server's state. `on_refresh` is called once per burst of changes, to publish them."""

    def __init__(self, client: Client, workspace: Workspace, analyst: Worker) -> None:
        self.client = client
        self.workspace = workspace
        self.analyst = analyst
        self.runs = Runs()
        self.fix_replays: FixReplays = {}
        self.checkers: dict[Folder, Checker] = {}
        self.on_refresh: Callable[[], None] = lambda: None
        self._marks: list[Mark] | None = None
        self._is_refresh_due = False

    @property
    def marks(self) -> list[Mark]:
        if self._marks is None:
            self._marks = join_marks(self.workspace, self.runs, self.fix_replays)
        return self._marks

    def mark(self, mark_id: str) -> Mark | None:
        return next((mark for mark in self.marks if mark.id == mark_id), None)

    def remember(self, mark: Mark, fix: Fix, replay: FixReplay) -> None:
        """Stores a fix's replay, and forgets the replays of marks that have gone."""
        known = {each.id for each in self.marks}
        kept = {key: each for key, each in self.fix_replays.items() if key[0] in known}
        self.fix_replays = {**kept, (mark.id, fix.title): replay}
        self.refresh()

    def checker(self, folder: Folder) -> Checker:
        if folder not in self.checkers:
            wanted = partial(self.paths_of_runs, folder)
            self.checkers[folder] = Checker(
                folder, self.workspace, self.client, self.analyst, wanted, self.refresh
            )
        return self.checkers[folder]

    def paths_of_runs(self, folder: Folder) -> frozenset[str]:
        return frozenset(path for run in self.runs if run.folder is folder for path in run.paths)

    def is_stale(self, run: Run) -> bool:
        """Whether a file that its latest replay or rehearsal looked at has been edited."""
        return self.workspace.revision(run.folder, run.replay_basis).has_changes

    def changed(self, folder: Folder, *, relist: bool = False, at_once: bool = False) -> None:
        """Schedules a check of the folder. `relist` says that files may have come or gone."""
        self._marks = None
        folder.listing += relist
        if folder in self.workspace:  # It may have been removed while a run was explained.
            self.checker(folder).changed(at_once=at_once)

    def document_typed_in(self, document: Document | None) -> None:
        if document and (folder := self.workspace.owner(document)):
            folder.keystrokes += 1
            self.changed(folder)

    def document_changed(self, document: Document | None, *, at_once: bool = False) -> None:
        if document and (folder := self.workspace.owner(document)):
            self.changed(folder, at_once=at_once)

    def document_closed(self, document: Document | None) -> None:
        if document and (folder := self.workspace.owner(document)):
            self.changed(folder)
            self.forget_if_unused(folder)

    def forget_if_unused(self, folder: Folder) -> None:
        has_runs = any(run.folder is folder for run in self.runs)
        if folder.is_loose and not has_runs and not self.workspace.open_in(folder):
            self.forget(folder)

    def forget(self, folder: Folder) -> None:
        if folder not in self.workspace:
            return
        self.workspace.remove(folder)
        self.runs.forget_folder(folder)
        if checker := self.checkers.pop(folder, None):
            checker.close()
        self.client.in_background(self.analyst.do(ForgetFolder(folder.root)))
        self.refresh()

    def snapshot_of(self, folder: Folder, buffers: dict[str, Content]) -> Snapshot:
        """Returns the folder as it is on disk, overlaid with `buffers` instead of unsaved edits."""
        return replace(self.workspace.snapshot(folder), buffers=buffers)

    async def analyse(self, folder: Folder, job: Job[Analysis]) -> Analysis:
        return self.adopt(folder, await self.analyst.do(job))

    def adopt(self, folder: Folder, analysis: Analysis) -> Analysis:
        """Takes in a run's files and checks again, as the last check may not have seen them."""
        self.log_problems(analysis)
        folder.contents.update(analysis.contents)
        self.changed(folder, at_once=True)
        return analysis

    def log_problems(self, analysis: Analysis) -> None:
        """Logs problems without a warning, as a rule's crash only makes a run's finding vaguer."""
        for problem in analysis.problems:
            self.client.log(str(problem))

    def refresh(self) -> None:
        self._marks = None
        if not self._is_refresh_due:
            self._is_refresh_due = True
            asyncio.get_running_loop().call_soon(self._refresh_now)

    def close(self) -> None:
        for checker in self.checkers.values():
            checker.close()
        self.analyst.close()

    def _refresh_now(self) -> None:
        self._is_refresh_due = False
        self.on_refresh()

"""What replays with a fix have shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchsleuth.findings import Finding, Outcome
from torchsleuth.lsp.workspace.documents import Content

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult


@dataclass(frozen=True)
class FixReplay:
    """A replay of a fix that the user asked for. `basis` holds its files, without the fix.

    `failure` is a new failure that the run met, with its places in those files.
    """

    result: ReplayResult
    basis: Mapping[str, Content]
    failure: Finding | None = None


@dataclass(frozen=True)
class Tried:
    """The latest verdict on a fix. It has no `replay` if the fix was tried automatically."""

    outcome: Outcome
    is_stale: bool
    replay: FixReplay | None = None
    got_further: bool = False

    @property
    def worked(self) -> bool:
        """Whether it cleared its failure, even if another lies behind that one."""
        is_cleared = self.outcome == "passed" or (self.replay and self.replay.result.edit_worked)
        return bool(is_cleared) and not self.is_stale

    @property
    def failed(self) -> bool:
        is_judged = self.outcome in ("reproduced", "hidden", "next-failure", "failed")
        return is_judged and not (self.worked or self.got_further or self.is_stale)

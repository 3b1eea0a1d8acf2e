"""What an editor knows of a run beyond its findings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult


@dataclass(frozen=True)
class Standing:
    """`title` names the run, and `activity` is what is being done with it, such as `Replaying`.

    It is `closed_by` a later run that did not fail, or by the user. `edited` are the files that
    have changed since its verdict. `tried` are the replays of fixes, by incident and title.
    """

    title: str = ""
    activity: str = ""
    closed_by: Literal["pass", "dismissal"] | None = None
    edited: tuple[str, ...] = ()
    tried: Mapping[tuple[str | None, str], ReplayResult] = field(default_factory=dict)

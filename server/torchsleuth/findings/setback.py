"""How a run with an edit failed, compared with the run without it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Setback:
    """`when` compares it with the original failure. `before` and `after` are the messages.

    `is_behind` says that the edit cleared the original failure, and this one lay behind it.
    """

    when: Literal["earlier", "then", "later"]
    before: str = ""
    after: str = ""
    is_behind: bool = False

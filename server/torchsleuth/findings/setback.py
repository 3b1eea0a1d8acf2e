"""How a run with an edit failed, beside how it failed without."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Setback:
    """`when` is against the unedited failure, whose message is `before`."""

    when: Literal["earlier", "then", "later"]
    before: str = ""
    after: str = ""

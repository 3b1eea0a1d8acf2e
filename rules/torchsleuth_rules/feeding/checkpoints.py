"""What a rehearsal saw of the checkpoints that a program read."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack
from torchsleuth_rules.support.wording import code


@dataclass(frozen=True)
class Gap:
    """`count` matrices ahead of loaded ones were `renamed`, `filtered` out or `replaced`.

    They lie in that many `runs`. The first is `key` in the file, and `own_key`, `made` there.
    """

    kind: str
    count: int
    runs: int
    key: str
    own_key: str
    made: Stack = ()

    @property
    def is_slip(self) -> bool:
        """One part may be filtered out on purpose, and one layer be swapped for another."""
        if self.kind == "filtered":
            return self.runs > 1
        return self.count > 1 and (self.kind == "renamed" or bool(self.made))


@dataclass(frozen=True)
class Checkpoint:
    """What had become of its `total` weight matrices at the next backward pass.

    It was `loaded` into the `receiver`, where `matched` names were found and `arrived` values.
    `strays` were left out there under another name, such as `key` for `own_key`, and of their
    places some are `still_lacking`. The `lost` were `redrawn` at random. The trained `model` has
    `fitting` weights that no checkpoint has filled. It `is_used` if any reached a forward pass.
    """

    name: str = ""
    read: Stack = ()
    total: int = 0
    is_used: bool = True
    is_resumed: bool = False
    is_pretrained: bool = False
    loaded: Stack = ()
    is_given: bool = False
    receiver: str = ""
    is_receiver_trained: bool = False
    is_receiver_frozen: bool = False
    is_receiver_loaded: bool = False
    is_receiver_following: bool = False
    matched: int = 0
    arrived: int = 0
    strays: int = 0
    still_lacking: int = 0
    key: str = ""
    own_key: str = ""
    group: tuple[str, ...] = ()
    lost: int = 0
    is_first_lost: bool = False
    redrawn: Stack = ()
    model: str = ""
    built: Stack = ()
    fitting: int = 0
    gap: Gap | None = None

    @property
    def title(self) -> str:
        return code(self.name) if self.name else "the checkpoint"

    @property
    def is_redrawn(self) -> bool:
        """The last layers may be, on purpose."""
        is_most = self.lost * 2 > self.arrived > 0
        return is_most and (self.is_first_lost or self.lost * 5 >= self.arrived * 4)

    @property
    def is_refused(self) -> bool:
        is_mostly = self.still_lacking >= 2 and self.still_lacking > self.arrived
        is_wholly = bool(self.loaded) and not self.matched and not self.is_receiver_loaded
        return is_mostly or (is_wholly and not self.is_used and self.is_receiver_trained)

    @property
    def has_gap(self) -> bool:
        return self.gap is not None and self.gap.is_slip

    @property
    def is_whole(self) -> bool:
        return self.is_used and not (self.is_redrawn or self.is_refused or self.has_gap)

    @property
    def is_unused(self) -> bool:
        return (not self.is_used or self.is_receiver_following) and self.fitting * 2 >= max(
            self.total, 1
        )


@dataclass(frozen=True)
class Loading(Reading):
    gauge = "loading"

    checkpoints: tuple[Checkpoint, ...] = ()

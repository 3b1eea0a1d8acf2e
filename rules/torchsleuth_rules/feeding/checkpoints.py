"""What a rehearsal saw of the checkpoints that a program read."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack
from torchsleuth_rules.support.wording import code


@dataclass(frozen=True)
class Gap:
    """A set of `count` matrices that were not loaded, although later ones were.

    Their `kind` is "renamed", "filtered" or "replaced", and they form `runs` unbroken runs. The
    first is called `key` in the file and `own_key` in the model, and is built at `made`.
    """

    kind: str
    count: int
    runs: int
    key: str
    own_key: str
    made: Stack = ()

    @property
    def is_slip(self) -> bool:
        """Whether the gap looks accidental. One filtered part or one swapped layer may be meant."""
        if self.kind == "filtered":
            return self.runs > 1
        return self.count > 1 and (self.kind == "renamed" or bool(self.made))


@dataclass(frozen=True)
class Checkpoint:
    """What had become of a checkpoint's `total` weight matrices by the next backward pass.

    At `loaded` it went into the module `receiver`, where `matched` names and `arrived` values were
    found. `strays` matrices were left out because their names differ, such as `key` against the
    model's `own_key`, and `still_lacking` of their places were never filled. `lost` matrices were
    reinitialised at random, at `redrawn`. The trained `model` has `fitting` weights that no
    checkpoint has filled. `is_used` says whether any matrix reached a forward pass.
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
        """Whether most weights were reinitialised. Redoing only the last layers may be meant."""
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

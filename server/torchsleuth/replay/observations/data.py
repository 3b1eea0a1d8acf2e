"""The sample that a failure came from, and the others like it."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.findings import Location

_STRAY_SHARE, _WIDESPREAD_SHARE = 0.01, 0.1
_FEWEST_TO_JUDGE = 5
# A bad value with more than this share of a typical class's samples is a class of its own.
_STRAY_VALUE_SHARE = 0.1
_MOST_CLASSES = 30


@dataclass(frozen=True)
class DataFile:
    """A data file. `path` is from the root, if under it. `is_made` means the run created it."""

    path: str
    is_made: bool = False

    @property
    def location(self) -> Location | None:
        return None if self.is_made else Location(self.path, 1)


@dataclass(frozen=True)
class Row(DataFile):
    """A row of a data file. `number` counts from 0, and `text` is abridged.

    `line` is 0 in a file without lines. `may_edit` means that the lines hold only this row and no
    secret, and `checksum` is then theirs. `is_paired` means that the row may be joined to the rest
    of its sample by position.
    """

    number: int = 0
    line: int = 0
    last_line: int = 0
    text: str = ""
    may_edit: bool = False
    checksum: int = 0
    is_paired: bool = False

    @property
    def location(self) -> Location | None:
        return None if self.is_made else Location(self.path, self.line or 1)


@dataclass(frozen=True)
class BadSamples:
    """`bad` of `scanned` samples, out of `total`, have the fault that the dataset's `item` has.

    `kind` is `range`, `nan`, `form` (not the `usual` one), `length` (above a bound) or `error`
    (raised as it is fetched). `value` is what `field` of the item has. `levels` pair whole values
    with the number of samples that have them, as a `Violation`'s histogram does, and
    `usual_count` is the median of those numbers. With `is_two_tone`, the bad samples are images
    that hold nothing valid but 0. With `is_at_edge`, the first or last sample is among them.

    The item is made from `files`, and from one of `candidates` rows, of which `rows` are the
    first. With `is_in_row`, they hold the offending value itself. `other_rows` and `other_files`
    have the same fault. `trouble` says why a file could not be searched.
    """

    kind: str
    field: str = ""
    item: int = 0
    value: str = ""
    usual: str = ""
    bad: int = 0
    scanned: int = 0
    total: int | None = None
    is_complete: bool = False
    levels: tuple[tuple[int, ...], ...] = ()
    usual_count: int = 0
    is_two_tone: bool = False
    is_at_edge: bool = False
    files: tuple[DataFile, ...] = ()
    other_files: tuple[DataFile, ...] = ()
    rows: tuple[Row, ...] = ()
    candidates: int = 0
    are_identical: bool = False
    is_in_row: bool = False
    other_rows: tuple[Row, ...] = ()
    other_row_count: int = 0
    trouble: str = ""

    @property
    def is_stray(self) -> bool:
        """Whether so few samples have the fault that they are wrong, and the code is right."""
        is_alone = self.bad == 1 and self.is_complete and self.scanned >= _FEWEST_TO_JUDGE
        is_rare = is_alone or self.bad <= _STRAY_SHARE * self.scanned
        return is_rare and self.kind != "length" and not self._may_be_meant

    @property
    def has_foreign_rows(self) -> bool:
        """Whether too many rows have the value to be strays, as when it marks a test set."""
        expected = self.bad * max(1, (self.total or 0) / max(1, self.scanned))
        return self.candidates + self.other_row_count > 2 * expected + 1

    @property
    def is_widespread(self) -> bool:
        return self.bad > 1 and self.bad >= _WIDESPREAD_SHARE * self.scanned

    @property
    def _may_be_meant(self) -> bool:
        """Whether the bad value may be a real class that is merely rare.

        Examples are the last of many classes or ids, and the last class when they count from 1.
        """
        counts = {pair[0]: pair[-1] for pair in self.levels if pair}
        value = int(self.value) if self.value.isdecimal() else -1
        below = max((level for level in counts if level < value), default=0)
        if value < 0 or value not in counts or value > 2 * below + 1:
            return False
        is_usual = counts[value] > max(1, _STRAY_VALUE_SHARE * self.usual_count)
        return is_usual or 0 not in counts or len(counts) > _MOST_CLASSES

"""Checks that tell whether a sample would fail in the way that the run did."""

from __future__ import annotations

import collections
from typing import Any, NamedTuple

import torch

from ..inspection.summaries import leaves
from .samples import Samples
from .values import MISSING, Plain, plain

# What a NaN becomes when it is cast to int64 on x86.
_CAST_NAN = -(2**63)


class Check:
    """`read` returns an item's "reading": a number or a few words on its fault, or None if fine."""

    kind = ""
    field = ""
    sought: Any = None  # The failing sample's reading, if the failure shows it.

    def read(self, samples: Samples, item: Any) -> Any:
        raise NotImplementedError

    def read_error(self, error: Exception) -> Any:
        return None

    def is_bad(self, reading: Any, usual: Any) -> bool:
        return reading is not None

    def offending(self, reading: Any) -> Plain | None:
        """The value to look for in the sample's row, assuming that it was loaded unchanged."""
        return None

    def prepare(self, samples: Samples, batch: list[Any]) -> bool:
        """Looks at the failing batch's items, and returns whether a scan is worthwhile."""
        return True

    def is_telling(self, bad: int, scanned: int) -> bool:
        """Whether this share of bad samples is consistent with their causing the failure."""
        return True


class Bounds(NamedTuple):
    """A field's valid range. If `only` is set, that is the one value known to be invalid."""

    low: float
    high: float
    ignored: float | None = None
    only: float | None = None

    def exclude(self, value: float) -> bool:
        is_outside = not self.low <= value <= self.high and value != self.ignored
        return is_outside and self.only in (None, value)


class OutOfRange(Check):
    """Finds elements of `field` outside the bounds. `levels` counts the samples with each value.

    `part` is the tensor that failed, if it was only part of the batch's field, such as one column.
    `is_two_tone` stays true while every bad sample is an image of 0 and one other value.
    """

    kind = "range"

    def __init__(self, field: str, bounds: Bounds, sought: float, part: Any = None) -> None:
        self.field, self.sought, self._bounds, self._part = field, sought, bounds, part
        self._column: int | None = None
        self.levels: collections.Counter[Plain] = collections.Counter()
        self.is_two_tone = True

    def prepare(self, samples: Samples, batch: list[Any]) -> bool:
        if self._part is None:
            return True
        part = self._part.reshape(-1).tolist()
        rows = [self._values(samples, item).reshape(-1).tolist() for item in batch]
        columns = [at for at, column in enumerate(zip(*rows)) if list(column) == part]
        if columns:
            self._column = columns[0]
            return True
        # The rest of the field may have other bounds, so it must hold no further offenders.
        exclude = self._bounds.exclude
        return sum(map(exclude, part)) == sum(exclude(value) for row in rows for value in row)

    def _values(self, samples: Samples, item: Any) -> Any:
        given = samples.field(item, self.field)
        values = torch.as_tensor(plain(given) if type(given) is str else given)
        return values if self._column is None else values.reshape(-1)[self._column]

    def read(self, samples: Samples, item: Any) -> Any:
        values = self._values(samples, item)
        distinct = [values.item()] if values.numel() == 1 else values.unique().tolist()
        if not values.is_floating_point() or all(v.is_integer() for v in distinct):
            distinct = [*map(int, distinct)]
            self.levels.update(distinct)
        found = next((MISSING if v != v else v for v in distinct if self._bounds.exclude(v)), None)
        if found is not None:
            self.is_two_tone &= values.dim() > 2 and set(distinct) <= {0, found}
        return found

    def offending(self, reading: Any) -> Plain | None:
        return MISSING if reading == _CAST_NAN else plain(reading)


class NotFinite(Check):
    kind = "nan"

    def __init__(self, field: str) -> None:
        self.field = field

    def read(self, samples: Samples, item: Any) -> Any:
        values = torch.as_tensor(samples.field(item, self.field))
        return None if values.isfinite().all() else "NaN" if values.isnan().any() else "infinity"

    def offending(self, reading: Any) -> Plain | None:
        return MISSING


class BadBoxes(Check):
    """Items with a box whose second corner is not beyond its first."""

    kind = "range"

    def read(self, samples: Samples, item: Any) -> Any:
        for name, leaf in leaves(item):
            if name.endswith("['boxes']") and torch.is_tensor(leaf):
                boxes = leaf.reshape(-1, 4)
                for box in boxes[(boxes[:, 2:] <= boxes[:, :2]).any(dim=1)].tolist():
                    return f"the box [{', '.join(format(number, 'g') for number in box)}]"
        return None


class Raises(Check):
    kind = "error"

    def __init__(self, exception: str) -> None:
        self._exception = exception

    def read(self, samples: Samples, item: Any) -> Any:
        return None

    def read_error(self, error: Exception) -> Any:
        return self._exception if type(error).__name__ == self._exception else None

    def is_telling(self, bad: int, scanned: int) -> bool:
        """If every fetch fails, the cause may only be that the ended run's files are gone."""
        return bad < scanned


class Unstackable(Check):
    """Items whose form differs from the usual one, in the first field that differs in the batch."""

    kind = "form"

    def prepare(self, samples: Samples, batch: list[Any]) -> bool:
        names = dict.fromkeys(
            name for item in batch if item is not None for name, _ in leaves(item)
        )
        if any(name.endswith("['boxes']") for name in names):
            return False  # Images are meant to differ in how many boxes they have.
        for self.field in names:
            forms = [self.read(samples, item) for item in batch]
            if len(set(forms)) > 1 and samples.collate:
                # This raises if alike items fail too, which rules out the difference as the cause.
                usual = max(forms, key=lambda form: (form != "None", forms.count(form)))
                samples.collate([item for item, form in zip(batch, forms) if form == usual])
                return True
        return False

    def read(self, samples: Samples, item: Any) -> Any:
        leaf = dict(leaves(item)).get(self.field)
        if leaf is None or not (getattr(leaf, "shape", ()) or type(leaf) is list):
            return "None" if leaf is None else "text" if isinstance(leaf, str) else "a number"
        return f"shape {tuple(leaf.shape)}" if type(leaf) is not list else f"length {len(leaf)}"

    def is_bad(self, reading: Any, usual: Any) -> bool:
        return reading is not None and reading != usual


class OddSize(Check):
    """Items whose size along `axis` of a batch is not the usual one, or is above `most`."""

    def __init__(self, field: str, axis: int, most: int | None) -> None:
        self.kind = "form" if most is None else "length"
        self.field, self._axis, self._most = field, axis, most

    def is_telling(self, bad: int, scanned: int) -> bool:
        """Blaming sizes is a guess, so it counts only if the odd samples are the exception."""
        return bad < scanned if self._most is not None else bad <= max(1, scanned // 10)

    def read(self, samples: Samples, item: Any) -> Any:
        shape = tuple(samples.field(item, self.field).shape)
        if self._most is None:
            return f"shape {shape[1:]}"
        return shape[self._axis] if shape[self._axis] > self._most else None

    def is_bad(self, reading: Any, usual: Any) -> bool:
        return reading is not None and (self._most is not None or reading != usual)

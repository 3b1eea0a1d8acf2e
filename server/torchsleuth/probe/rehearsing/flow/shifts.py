"""Finds out from their elements whether a target is its input shifted by some positions."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import Any, NamedTuple

_MOST_ROWS, _MOST_PLACES, _MOST_FEATURES, _FARTHEST = 16, 64, 32, 24
# Token sequences are compared further, as a prompt without labels may be long.
_MOST_TOKENS = 4096
# With fewer changes along the target, it could agree by chance.
_LEAST_CHANGES = 10


class Shift(NamedTuple):
    """Axes are given as those of rows, features and places, once tensors are made `cubic`.

    `shape` is the target's, unflattened.
    """

    distance: int
    input_axes: tuple[int, ...]
    shape: tuple[int, ...]
    target_axes: tuple[int, ...]


def cubic(shape: Any) -> tuple[int, ...]:
    return (*shape, 1, 1, 1)[:3]


def find_shift(given: Any, target: Any, ignored: int | None) -> Shift | None:
    """Returns the shift, with distance 0 if the target equals the input, or None if unrelated."""
    if given.dim() > 3 or not 0 < target.dim() <= 3 or target.is_sparse:
        return None
    if not (given.numel() and target.numel()):
        return None
    cube = given.reshape(cubic(given.shape))
    unshifted = None
    for input_axes in permutations(range(3)):
        rows, features, places = (cube.shape[axis] for axis in input_axes)
        # Features come after the rows, and a token has none.
        is_flat = not given.is_floating_point() and given.dim() < 3
        if places < 3 or input_axes[1] < input_axes[0] or (is_flat and features > 1):
            continue
        most = _MOST_TOKENS if is_flat else _MOST_PLACES
        series = cube.permute(input_axes)[:_MOST_ROWS, :_MOST_FEATURES, :most]
        for shape, target_axes in _layouts(tuple(target.shape), rows, features, places):
            wanted = target.reshape(shape).permute(target_axes)
            missing = places - wanted.shape[2]
            wanted = wanted[:_MOST_ROWS, :_MOST_FEATURES, :most].to(series.device)
            distance = _distance(series, wanted, ignored)
            if distance and missing <= distance:
                return Shift(distance, input_axes, shape, target_axes)
            if distance == 0 and missing <= 1:
                unshifted = unshifted or Shift(0, input_axes, shape, target_axes)
    return unshifted


def _layouts(
    shape: tuple[int, ...], rows: int, features: int, places: int
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    shapes = [cubic(shape)]
    if len(shape) < 3 and shape[0] % rows == 0:
        length, width = shape[0] // rows, cubic(shape)[1]
        shapes += [(rows, length, width), (length, rows, width)]
        if len(shape) == 1 and length % features == 0:
            shapes.append((rows, length // features, features))
    for own in dict.fromkeys(shapes):
        for axes in permutations(range(3)):
            is_as_long = places / 2 <= own[axes[2]] <= places
            if is_as_long and own[axes[0]] == rows and own[axes[1]] <= features:
                yield own, axes


def _distance(series: Any, wanted: Any, ignored: int | None) -> int | None:
    is_free = wanted != wanted if ignored is None else wanted == ignored
    changes = (wanted[..., 1:] != wanted[..., :-1]) & ~is_free[..., 1:]
    series, wanted = series.float(), wanted.float()
    # Rows that were shifted and then padded end with a target that their input lacks.
    is_padding = (series == series[..., -1:]).flip(2).long().cumprod(2).flip(2).bool()
    for distance in range(min(_FARTHEST, series.shape[2] // 2) + 1):
        length = min(wanted.shape[2], series.shape[2] - distance)
        later = slice(distance, distance + length)
        agrees = wanted[:, :, None, :length] == series[:, None, :, later]
        is_excused = is_free[:, :, None, :length] | is_padding[:, None, :, later]
        proofs = (agrees[..., 1:] & changes[:, :, None, : length - 1]).sum((0, 3))
        if ((agrees | is_excused).all(3).all(0) & (proofs >= _LEAST_CHANGES)).any():
            return distance
    return None

"""Normalizes values, so that a file's cell compares equal to the same part of a sample."""

from __future__ import annotations

import collections
import ctypes
import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, Union

from ..inspection.evaluation import as_number, is_array, is_tensor, members_of

Plain = Union[int, float, str]

MISSING = "nan"
_MISSING_TEXTS = {"", "na", "n/a", "null", "none", "inf", "-inf"}
_NUMBERS = re.compile(r"[\[(]?\s*-?[\d.][-+\d.eE,;\s]*[\])]?")
_SEPARATORS = re.compile(r"[\[\](),;\s]+")
_LONGEST_NUMBER = 32
_DEEPEST = 4


def plain(value: Any) -> Plain | None:
    """Floats are rounded to float32, as in most samples. Returns None for a non-scalar."""
    if isinstance(value, str):
        return _short_text(value) if len(value) <= _LONGEST_NUMBER else _text(value)
    number = as_number(value)
    if number is None:
        return MISSING if value is None else None
    if isinstance(number, float) and not math.isfinite(number):
        return MISSING
    return int(number) if number == int(number) else ctypes.c_float(number).value


def _text(text: str) -> str:
    return " ".join(text.lower().split())


@functools.lru_cache(maxsize=1 << 14)
def _short_text(text: str) -> Plain | None:
    try:
        return plain(float(text) if re.search(r"[^-\d\s]", text) else int(text))
    except ValueError:
        return MISSING if _text(text) in _MISSING_TEXTS else _text(text)


def parts(value: Any, name: str, most: int, depth: int = _DEEPEST) -> Iterator[tuple[str, Plain]]:
    """Yields a value's scalars with unique names, taking at most `most` from each container."""
    single = plain(value)
    if single is not None:
        yield name, single
    if depth and (single is None or (type(single) is str and _NUMBERS.fullmatch(single))):
        for key, member in itertools.islice(_members(value, most), most):
            yield from parts(member, f"{name}[{key}]", most, depth - 1)


def _members(value: Any, most: int) -> Any:
    if isinstance(value, str):
        words = [word for word in _SEPARATORS.split(value) if word]
        return enumerate(words if len(words) > 1 else ())
    if is_tensor(value) or is_array(value):
        return enumerate(value.reshape(-1)[:most].tolist())
    if isinstance(value, (list, tuple)):
        return enumerate(value)
    if isinstance(value, (dict, collections.UserDict)) or type(value).__name__ == "Series":
        return value.items()
    return members_of(value).items() if hasattr(type(value), "__dataclass_fields__") else ()

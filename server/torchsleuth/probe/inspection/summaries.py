"""Describes one value as JSON. Tensors must be read with interception off."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

from .. import devices
from ..interception.capture import is_capturing_graph
from ..recording.health import local_part, sharding_of
from .evaluation import as_number, is_array, is_module, is_tensor, length_of, members_of
from .sizes import SECRET
from .syntax import Json

_MOST_ITEMS = 16
_LONGEST_STRING = 120
_LARGEST_ID = 10**6  # A smaller number is never a secret, even under a name like `pad_token`.


def number(value: Any) -> Any:
    """JSON has no NaN or infinity, so those are spelled out."""
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def scalar(value: Any, name: str = "") -> Any:
    """A number, a string or one of torch's names, ready for JSON; None for anything else."""
    is_long = type(value) is int and abs(value) > _LARGEST_ID
    if (type(value) is str or is_long) and SECRET.search(name.rstrip("'\"]")):
        return None
    if type(value) is str:
        return value[:_LONGEST_STRING]
    if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
        return short_name(value)
    return number(as_number(value))


def items(value: Any, name: str = "") -> list[Any] | None:
    if not issubclass(type(value), (list, tuple)) or not 0 < (length_of(value) or 0) <= _MOST_ITEMS:
        return None
    found = [scalar(item, name) for item in value]
    return None if None in found else found


def setting(name: str, value: Any) -> Json | None:
    single, several = scalar(value, name), items(value, name)
    if single is None and several is None:
        return None
    return {"name": name, "value": single, "items": several or []}


def short_name(dtype: Any) -> str:
    return str(dtype).replace("torch.", "")


def summarize(value: Any, name: str = "") -> Json:
    """The fields of a `Value` that the value alone decides. `name` only helps to spot secrets."""
    summary: Json = {"type": type(value).__name__, "length": length_of(value)}
    if is_tensor(value):
        summary.update(_tensor(value))
    elif is_array(value):
        summary.update(shape=list(value.shape), dtype=str(value.dtype), **_array_range(value))
    else:
        summary.update(scalar=scalar(value, name), items=items(value, name))
    summary["text"] = "None" if value is None else _text(summary, type(value) is str)
    return {key: entry for key, entry in summary.items() if entry is not None}


def _tensor(tensor: Any) -> Json:
    summary = {
        "dtype": short_name(tensor.dtype),
        "device": devices.device_of(tensor),
        "requires_grad": tensor.requires_grad,
    }
    try:
        summary.update(
            shape=[int(size) for size in tensor.shape], contiguous=tensor.is_contiguous()
        )
        own = local_part(tensor)
        if own is not tensor:
            summary["sharding"] = sharding_of(tensor).partition(" as ")[2]
        if own.numel() and not own.is_complex() and not is_capturing_graph():
            summary.update(_tensor_range(own.detach()))
        if tensor.numel() != 1:
            summary.pop("scalar", None)
    except (RuntimeError, TypeError):
        pass  # It has no values to read, or its CUDA context is dead.
    return summary


def _tensor_range(tensor: Any) -> Json:
    summary: Json = {"scalar": number(tensor.item())} if tensor.numel() == 1 else {}
    if tensor.is_floating_point():
        tensor = tensor.float() if tensor.element_size() < 4 else tensor
        finite = tensor.isfinite()
        if not finite.all():
            summary.update(nan_count=int(tensor.isnan().sum()), inf_count=int(tensor.isinf().sum()))
            tensor = tensor[finite]
    if tensor.numel():
        summary.update(minimum=tensor.min().item() + 0, maximum=tensor.max().item() + 0)
    return summary


def _array_range(array: Any) -> Json:
    numpy = sys.modules["numpy"]
    if type(array) is not numpy.ndarray or array.dtype.kind not in "biuf":
        return {}
    finite = array[numpy.isfinite(array)]
    nans = int(numpy.isnan(array).sum())
    summary = {"nan_count": nans, "inf_count": array.size - finite.size - nans}
    if finite.size:
        summary.update(minimum=as_number(finite.min() + 0), maximum=as_number(finite.max() + 0))
    return summary


def _text(summary: Json, is_string: bool) -> str:
    single = summary.get("scalar")
    if "dtype" in summary:
        return _array_text(summary)
    if single is not None:
        return repr(single) if is_string else _number_text(single)
    if summary.get("items"):
        return str(summary["items"])
    length = summary["length"]
    return str(summary["type"]) if length is None else f"{summary['type']} of {length}"


def _array_text(summary: Json) -> str:
    parts = [f"{summary['dtype']}{summary.get('shape', '')}"]
    if summary.get("device", "cpu") != "cpu":
        parts.append(f"on {summary['device']}")
    if "sharding" in summary:
        parts.append(f"split as {summary['sharding']}, here")
    if "scalar" in summary:
        return " ".join([*parts, f"= {_number_text(summary['scalar'])}"])
    if summary.get("minimum") is not None:
        low, high = _number_text(summary["minimum"]), _number_text(summary["maximum"])
        parts.append(f"equal to {low}" if low == high else f"from {low} to {high}")
    for key, word in (("nan_count", "NaN"), ("inf_count", "infinite")):
        if summary.get(key):
            parts.append(f"({summary[key]} {word})")
    return " ".join(parts)


def _number_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def leaves(value: Any, path: str = "", depth: int = 3) -> Iterator[tuple[str, Any]]:
    """What a sample or batch holds, each under a name like `[0]`, `['target']` or `.src`."""
    members = _members(value) if depth else None
    if members is None:
        yield path, value
    else:
        for key, member in members[: 4 * _MOST_ITEMS]:
            yield from leaves(member, path + key, depth - 1)


def _members(value: Any) -> list[tuple[str, Any]] | None:
    kind = type(value)
    if issubclass(kind, dict):
        return [(f"[{key!r}]", item) for key, item in dict.items(value) if type(key) in (str, int)]
    if kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        is_flat = all(scalar(item) is not None for item in value[:_MOST_ITEMS])
        return (
            None if is_flat and kind is list else [(f"[{i}]", v) for i, v in enumerate(value[:64])]
        )
    members = {} if is_tensor(value) or is_module(value) or callable(value) else members_of(value)
    if isinstance(members.get("data"), dict):
        return _members(members["data"])
    held = [(f".{key}", item) for key, item in members.items() if is_tensor(item)]
    return held or None

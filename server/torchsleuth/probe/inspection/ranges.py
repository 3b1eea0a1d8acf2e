"""Checks values before a CUDA kernel asserts on them, since an assert destroys the CUDA context."""

from __future__ import annotations

import math
from typing import Any, Callable, Dict, NamedTuple

import torch

from .summaries import number
from .syntax import Json

_MOST_ELEMENTS = 8
_HISTOGRAM_END = 24
_INDEX_TYPES = (torch.int64, torch.int32)


class Limit(NamedTuple):
    """`tensor`, the operand named `operand`, must lie between `low` and `high`, both included.

    `error` and `wording` are what torch raises on a CPU, with `{}` for the first bad value.
    """

    kind: str
    operand: str
    tensor: Any
    low: float
    high: float
    error: type[Exception]
    wording: str
    bound_by: str = ""
    dimension: int | None = None
    ignore_index: int | None = None

    def outside(self) -> Any:
        values = self.tensor.detach()
        values = values.float() if values.element_size() < 4 else values
        outside = ~((values >= self.low) & (values <= self.high))
        return outside if self.ignore_index is None else outside & (values != self.ignore_index)

    def exception(self) -> Exception:
        return self.error(self.wording.format(self.tensor[self.outside()].flatten()[0].item()))

    def as_json(self) -> Json:
        outside, values = self.outside().cpu(), self.tensor.detach().cpu()
        places = outside.nonzero(as_tuple=False)[:_MOST_ELEMENTS].tolist()
        described = {
            **{key: getattr(self, key) for key in ("kind", "operand", "bound_by", "dimension")},
            "low": self.low,
            "high": number(self.high),
            "ignore_index": self.ignore_index,
            "count": int(outside.sum()),
            "total": values.numel(),
            "elements": [{"index": i, "value": number(values[tuple(i)].item())} for i in places],
        }
        if not values.is_floating_point():
            distinct, counts = values.unique(return_counts=True)
            pairs = torch.stack([distinct.long(), counts], dim=1)
            if len(pairs) > 2 * _HISTOGRAM_END:
                pairs = torch.cat([pairs[:_HISTOGRAM_END], pairs[-_HISTOGRAM_END:]])
            described["histogram"] = pairs.tolist()
        return described


Arguments = Dict[str, Any]
_Limits = Callable[[Arguments], "list[Limit | None]"]


def broken_limit(name: str, arguments: Arguments) -> Limit | None:
    """The first limit that a call's values break. Malformed calls are left to torch."""
    try:
        limits = LIMITS[name](arguments) if name in LIMITS else []
        return next((limit for limit in limits if limit and bool(limit.outside().any())), None)
    except (AttributeError, IndexError, KeyError, TypeError, RuntimeError):
        return None


def _is_index(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in _INDEX_TYPES


def _class_targets(arguments: Arguments) -> list[Limit | None]:
    scores, target = arguments["input"], arguments["target"]
    dimension = min(1, scores.dim() - 1)
    expected = scores.shape[:dimension] + scores.shape[dimension + 1 :]
    if target.dtype not in (torch.int64, torch.uint8) or target.shape != expected:
        return []
    high, wording = scores.size(dimension) - 1, "Target {} is out of bounds."
    limit = Limit(
        "class-target", "target", target, 0, high, IndexError, wording, "input", dimension
    )
    return [limit._replace(ignore_index=arguments.get("ignore_index", -100))]


def _one_hot(arguments: Arguments) -> list[Limit | None]:
    name = "tensor" if "tensor" in arguments else "input"
    values, classes = arguments[name], arguments.get("num_classes", -1)
    negative = bool((values < 0).any())
    wording = "Class values must be " + (
        "non-negative." if negative else "smaller than num_classes."
    )
    high = math.inf if classes == -1 else int(classes) - 1
    return [Limit("class-target", name, values, 0, high, RuntimeError, wording, "num_classes")]


def _embedding(arguments: Arguments) -> list[Limit | None]:
    name = "input" if arguments["weight"].is_floating_point() else "weight"
    table = "weight" if name == "input" else "input"
    high, wording = arguments[table].size(0) - 1, "index out of range in self"
    limit = Limit("embedding-index", name, arguments[name], 0, high, IndexError, wording, table, 0)
    return [limit if _is_index(arguments[name]) else None]


def _probabilities(arguments: Arguments) -> list[Limit | None]:
    if arguments["input"].shape != arguments["target"].shape:
        return []
    wording = "all elements of {} should be between 0 and 1"
    # Only torch 2 checks the target.
    names = ("input",) if torch.__version__.startswith("1.") else ("input", "target")
    return [
        Limit("probability", name, arguments[name], 0, 1, RuntimeError, wording.format(name))
        for name in names
    ]


def _along(
    source: Any, dimension: int, name: str, index: Any, wraps: bool, error: type[Exception]
) -> Limit | None:
    if not _is_index(index):
        return None
    dimension %= max(source.dim(), 1)
    size = source.size(dimension) if source.dim() else 1
    wording = f"index {{}} is out of bounds for dimension {dimension} with size {size}"
    low = -size if wraps else 0
    return Limit("index", name, index, low, size - 1, error, wording, "input", dimension)


def _by_dimension(wraps: bool, error: type[Exception], wording: str = "") -> _Limits:
    def limits(arguments: Arguments) -> list[Limit | None]:
        source, dimension = arguments["input"], arguments["dim"]
        limit = _along(source, dimension, "index", arguments["index"], wraps, error)
        return [limit._replace(wording=wording) if limit and wording else limit]

    return limits


def _flat(arguments: Arguments) -> list[Limit | None]:
    index, size = arguments.get("index", arguments.get("indices")), arguments["input"].numel()
    wording = f"out of range: tried to access index {{}} on a tensor of {size} elements."
    return [Limit("index", "index", index, -size, size - 1, IndexError, wording, "input")]


def _subscript(arguments: Arguments) -> list[Limit | None]:
    source, index = arguments["input"], arguments.get("index", arguments.get("indices"))
    parts = index if isinstance(index, tuple) else (index,)
    limits, dimension = [], 0
    for position, part in enumerate(parts):
        if part is Ellipsis:
            dimension = source.dim() - sum(map(_dimensions_taken, parts[position + 1 :]))
            continue
        name = f"index[{position}]" if isinstance(index, tuple) else "index"
        if dimension < source.dim():
            limits.append(_along(source, dimension, name, _as_index(part), True, IndexError))
        dimension += _dimensions_taken(part)
    return limits


def _as_index(part: Any) -> Any:
    is_plain = type(part) is int or (type(part) is list and all(type(i) is int for i in part))
    return torch.as_tensor(part, device="cpu") if is_plain or hasattr(part, "flags") else part


def _dimensions_taken(part: Any) -> int:
    part = _as_index(part)
    if isinstance(part, torch.Tensor) and part.dtype in (torch.bool, torch.uint8):
        return int(part.dim())
    return int(part is not None and not isinstance(part, bool))


_STRICT = _by_dimension(False, RuntimeError)
_SELECTING = _by_dimension(False, IndexError, "index out of range in self")
_WRITERS: dict[str, _Limits] = {
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), _STRICT),
    "index_add": _SELECTING,
    "index_copy": _by_dimension(False, IndexError),
    "index_fill": _by_dimension(True, IndexError),
    "index_put": _subscript,
}
LIMITS: dict[str, _Limits] = {
    **_WRITERS,
    **{f"{name}_": limits for name, limits in _WRITERS.items()},
    **dict.fromkeys(("cross_entropy", "nll_loss"), _class_targets),
    **dict.fromkeys(("embedding", "embedding_bag"), _embedding),
    **dict.fromkeys(("getitem", "setitem"), _subscript),
    "one_hot": _one_hot,
    "binary_cross_entropy": _probabilities,
    "index_select": _SELECTING,
    "gather": _STRICT,
    "take": _flat,
}

"""Measures the share of an optimizer's 16-bit weights that one of its steps changes."""

from __future__ import annotations

import sys
from typing import Any

from ...recording.checksums import plain_values
from ...resuming.register import holdings
from .births import Births

_MOST_TENSORS = 32
_SAMPLE = 509
_FIRST_UPDATES = 8


class Rounding:
    """For one optimizer. It samples the elements, and counts only those that have a gradient."""

    def __init__(self, births: Births) -> None:
        self._births = births
        self._before: list[tuple[Any, Any, Any]] = []
        self._updates = 0
        self.shares: list[float] = []
        self.facts: dict[str, Any] = {}

    def before(self, optimizer: Any) -> None:
        self._updates, self._before = self._updates + 1, []
        if self._updates > _FIRST_UPDATES and (self._updates % 8 or not self.shares):
            return
        narrow = [(w, group) for w, group in holdings(optimizer) if _is_narrow(w)]
        narrow.sort(key=lambda pair: -pair[0].numel())
        for weight, group in narrow[:: len(narrow) // _MOST_TENSORS + 1]:
            values, gradient = _sample(weight), _sample(weight.grad)
            if values is not None and gradient is not None:
                self._before.append((weight, group, (values, gradient != 0)))

    def after(self, optimizer: Any) -> None:
        before, self._before = self._before, []
        total = changed = within_reach = 0.0
        torch: Any = sys.modules["torch"]
        for weight, group, (values, counts) in before:
            now, scale = _sample(weight), weight.numel() / values.numel()
            # Half the distance to the next number is between a quarter and a half of this.
            gap = values.abs() * torch.finfo(weight.dtype).eps
            total += scale * int(counts.sum())
            changed += scale * int(((now != values) & counts).sum())
            within_reach += scale * int(((gap / 3 < _peak_rate(group)) & counts).sum())
        if not total:
            return
        (weight, group, _), kind = before[0], type(optimizer)
        self.shares.append(changed / total)
        self.facts = {
            "shares": self.shares,
            "dtype": str(weight.dtype).rpartition(".")[2],
            "typed": self._births.of(weight).typed,
            "peak": _peak_rate(group),
            "has_schedule": "initial_lr" in group,
            "within_reach": within_reach / total,
            "is_normalized": "exp_avg_sq" in optimizer.state.get(weight, ()),
            "is_plain": kind.__module__.startswith(("torch.optim", "transformers.")),
        }


def _peak_rate(group: dict[str, Any]) -> float:
    return max(float(group.get(key) or 0) for key in ("lr", "initial_lr", "max_lr"))


def _is_narrow(weight: Any) -> bool:
    is_dense = weight.grad is not None and not weight.grad.is_sparse
    return bool(is_dense and weight.element_size() == 2)


def _sample(tensor: Any) -> Any:
    values = plain_values(tensor)
    if values is None:
        return None
    # An odd stride, so that the sample does not stay in one column.
    return values.reshape(-1)[:: values.numel() // _SAMPLE | 1].float()

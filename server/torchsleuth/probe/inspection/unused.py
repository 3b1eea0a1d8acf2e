"""Names the parameters that `DistributedDataParallel` reports by number."""

from __future__ import annotations

import re
from typing import Any

import torch

_NUMBERS = re.compile(r"indices which did not receive grad for rank \d+:([\d ]+)")
_MOST_PARTS = 32


def unused_parts(message: str, running: list[Any]) -> list[tuple[str, Any]]:
    """The largest parts of the model that got no gradient: their names, and their modules."""
    found = _NUMBERS.search(message)
    wrappers = [module for module in running if "reducer" in vars(module)]
    if not (found and wrappers):
        return []
    model, names = wrappers[-1].module, _reduced_names(wrappers[-1])
    unused = [names[int(number)] for number in found[1].split()]
    used = {prefix for name in set(names).difference(unused) for prefix in _prefixes(name)}
    parts = dict.fromkeys(next(p for p in _prefixes(name) if p not in used) for name in unused)
    layers = dict(torch.nn.Module.named_modules(model))
    return [(p, layers.get(p, layers.get(p.rpartition(".")[0]))) for p in parts][:_MOST_PARTS]


def _reduced_names(wrapper: Any) -> list[str]:
    """Names the parameters in DDP's buckets: those that were trainable when it was built."""
    buckets = wrapper.reducer._get_zeros_like_grad_buckets()
    held = {id(weight) for bucket in buckets for weight in bucket.parameters()}
    weights = torch.nn.Module.named_parameters(wrapper.module)
    return [name for name, weight in weights if id(weight) in held]


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]

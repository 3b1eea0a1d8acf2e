"""The accounts as the JSON that `torchsleuth.rehearsal.gauges.memory` reads."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import torch

from .accountant import Accountant
from .growth import stack_json
from .ledger import ACTIVATIONS, Allocation

_MOST_HOLDINGS = 200


def summarize(accountant: Accountant) -> dict[str, Any] | None:
    held = accountant.ledger.at_peak()
    if not held:
        return None
    is_real = accountant.is_real
    return {
        "peak": sum(size for _, size in held),
        "holdings": _holdings(held),
        "growths": [g for g in accountant.growths.reading() if _matters(g, accountant.card)],
        "blow_up": _blow_up(accountant, held),
        "unused_graph": _unused_graph(held),
        "batch": _batch(held),
        "is_supposed": accountant.is_supposed,
        "capacity": torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
        if is_real
        else None,
        "hollow_since": accountant.hollow_since,
    }


def _matters(growth: dict[str, Any], card: int | None) -> bool:
    if growth["is_one_graph"]:
        return card is not None and growth["start"] + growth["per_step"] * growth["turns"] > card
    return not growth["turns"] or growth["per_step"] * growth["turns"] >= growth["start"] // 100


def _holdings(held: list[tuple[Allocation, int]]) -> list[dict[str, Any]]:
    groups: dict[Any, list[tuple[Allocation, int]]] = defaultdict(list)
    for entry, size in held:
        groups[entry.kind, entry.owner[:1]].append((entry, size))
    ranked = sorted(groups, key=lambda key: -sum(size for _, size in groups[key]))
    for kind, line in ranked[_MOST_HOLDINGS:]:
        if line:
            groups[kind, ()] += groups.pop((kind, line))
    holdings = []
    for (kind, line), members in groups.items():
        largest = max(members, key=lambda member: member[1])[0]
        holdings.append(
            {
                "kind": kind,
                "size": sum(size for _, size in members),
                "stack": stack_json(largest.owner if line else ()),
                "count": len(members),
                "shape": list(largest.shape),
                "dtype": str(largest.dtype).rpartition(".")[2],
            }
        )
    return sorted(holdings, key=lambda holding: -holding["size"])


def _blow_up(accountant: Accountant, held: list[tuple[Allocation, int]]) -> dict[str, Any] | None:
    sizes: Any = Counter()
    for entry, size in held:
        if entry.shape and entry.shape.numel() in accountant.blow_ups:
            sizes[entry.shape.numel()] += size
    if not sizes:
        return None
    elements, size = sizes.most_common(1)[0]
    site, shape, operands = accountant.blow_ups[elements]
    return {"size": size, "stack": stack_json(site), "shape": list(shape), "operands": operands}


def _unused_graph(held: list[tuple[Allocation, int]]) -> dict[str, Any] | None:
    idle = [(e.forward, size) for e, size in held if e.recorded and e.forward]
    idle = [(forward, size) for forward, size in idle if not forward.is_used]
    if not idle:
        return None
    site = max(idle, key=lambda pair: pair[1])[0].site
    return {"size": sum(size for _, size in idle), "stack": stack_json(site)}


def _batch(held: list[tuple[Allocation, int]]) -> dict[str, Any] | None:
    """Describes the batch of the model call that holds the most activation memory."""
    sizes: Any = Counter()
    for entry, size in held:
        if entry.kind is ACTIVATIONS and entry.forward:
            sizes[entry.forward] += size
    if not sizes:
        return None
    forward = sizes.most_common(1)[0][0]
    drawn, loader = forward.loader or (0, ())
    return {
        "rows": forward.rows,
        "stack": stack_json(forward.site),
        "trains": forward.is_used,
        "drawn": drawn,
        "loader": stack_json(loader),
    }

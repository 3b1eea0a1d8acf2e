"""Runs taped operations again on the original and changed inputs, and compares the results."""

from __future__ import annotations

from functools import partial
from typing import Any, List, NamedTuple

import torch

from ...interception.tensors import tensors_in
from ...tracking import randomness
from .tape import Op, TapedValue, is_readable, lineage, mapped, results_of

# Small tensors are copied, since a buffer such as a running mean is written without a trace.
_MOST_COPIED = 1 << 14
_ROUNDING = 1e-5
_SAMPLE = 1024
# The golden ratio: the fractional parts of its multiples spread evenly, and never repeat.
GOLDEN = 0.618034

# One value's tensor in each run, the unchanged run first. None if that run's change missed it.
_Lanes = List[Any]


class Unrepeatable(Exception):
    """The operations do not run on the changed input, so nothing is known."""


class Change(NamedTuple):
    """For each variant, which elements of a value `moved`, and `by` how much."""

    moved: list[Any]
    by: list[Any]


def varied(tensor: Any, axis: int, where: Any) -> Any:
    """Returns the tensor with other values at the positions on `axis` that `where` marks."""
    return replaced(tensor, where.view([-1 if at == axis else 1 for at in range(tensor.dim())]))


def replaced(tensor: Any, where: Any) -> Any:
    """Replaces elements where `where` is true by others of the tensor, so all stay valid."""
    flat = tensor.reshape(-1)
    other = flat.flip(0)
    for distance in (1, 3, len(flat) // 2 + 2):
        other = torch.where(other == flat, flat.roll(distance), other)
    return torch.where(where.to(tensor.device), other.view(tensor.shape), tensor)


def rerun(variants: dict[TapedValue, list[Any]], ends: list[TapedValue], see: Any) -> None:
    """Calls `see(value, change)` for each value that the varied ones reach, up to the ends.

    `change` is a function, as comparing costs as much as computing. Every operation gets the same
    random numbers in each run, and the program's generators end as they were.
    """
    reached = set(variants)
    for value in lineage(ends):
        if value.op and not reached.isdisjoint(value.op.operands) and not _is_mask(value):
            reached.add(value)
    values = lineage(ends, lambda v: v not in variants and (v.held is None or v in reached))
    results: dict[Op, list[TapedValue]] = {}
    for value in values:
        if value.op and value not in variants and (value.held is None or value in reached):
            results.setdefault(value.op, []).append(value)
    last_use = {operand: op for op in results for operand in op.operands}
    lanes: dict[TapedValue, _Lanes] = {
        source: [source.held, *own] for source, own in variants.items()
    }
    count = max(map(len, lanes.values()))
    for source in variants:
        see(source, partial(_change, lanes[source]))
    states = {key: s for key, s in randomness.capture({}).items() if key in ("torch", "cuda")}
    try:
        for op, made in results.items():
            outcomes = _run_lanes(op, lanes, count, states)
            for value in made:
                lanes[value] = own = [outcome and outcome[value.index] for outcome in outcomes]
                if value in reached:
                    see(value, partial(_change, own))
            for operand in op.operands:
                if last_use[operand] is op:
                    lanes.pop(operand, None)
    except (RuntimeError, IndexError, ValueError, TypeError, AssertionError) as error:
        raise Unrepeatable from error
    finally:
        randomness.apply(states, {})


def _is_mask(value: TapedValue) -> bool:
    return value.held is not None and value.held.dtype == torch.bool


def _run_lanes(op: Op, lanes: dict[TapedValue, _Lanes], count: int, states: Any) -> list[Any]:
    def operand(value: TapedValue, lane: int) -> Any:
        own = lanes.get(value, [value.held] * count)
        tensor = own[0] if own[lane] is None else own[lane]
        if not is_readable(tensor):
            raise Unrepeatable
        may_be_written = value.op is None and tensor.numel() <= _MOST_COPIED
        return tensor.clone() if may_be_written or value in op.written else tensor

    outcomes: list[Any] = []
    for lane in range(count):
        if lane and all(v not in lanes or lanes[v][lane] is None for v in op.operands):
            outcomes.append(None)
            continue
        own = partial(operand, lane=lane)
        args = mapped(op.args, TapedValue, own)
        kwargs = {key: mapped(given, TapedValue, own) for key, given in op.kwargs.items()}
        randomness.apply(states, {})
        if op.name == "batch_norm":
            outcomes.append([_with_fixed_statistics(operand(op.operands[0], 0), op, args, kwargs)])
        else:
            outcomes.append(_run(op, args, kwargs))
    return outcomes


def _run(op: Op, args: Any, kwargs: Any) -> list[Any]:
    try:
        return results_of(op, args, op.function(*args, **kwargs))
    except RuntimeError:
        # The operands' dtypes differ, which autocast reconciled in the original run.
        if len({t.dtype for t in tensors_in(args) if t.is_floating_point()}) < 2:
            raise
    args = mapped(args, torch.Tensor, _widened)
    kwargs = {key: mapped(given, torch.Tensor, _widened) for key, given in kwargs.items()}
    return results_of(op, args, op.function(*args, **kwargs))


def _widened(tensor: Any) -> Any:
    return tensor.float() if tensor.is_floating_point() else tensor


def _with_fixed_statistics(unchanged: Any, op: Op, args: Any, kwargs: Any) -> Any:
    """Runs batch norm with fixed statistics, so its intended mixing does not hide other mixing."""
    rows = unchanged.transpose(0, 1).reshape(unchanged.shape[1], -1).float()
    mean, variance = rows.mean(1), rows.var(1, unbiased=False)
    scale = [kwargs.get(name) for name in ("weight", "bias")]
    weight, bias = (None if tensor is None else tensor.float() for tensor in scale)
    normal = torch.nn.functional.batch_norm(args[0].float(), mean, variance, weight, bias)
    return normal.to(args[0].dtype)


def _change(lanes: _Lanes) -> Change | None:
    """Compares each changed run with the unchanged one. None if they cannot be compared."""
    before = lanes[0]
    after = [before if tensor is None else tensor for tensor in lanes[1:]]
    is_odd = before.layout != torch.strided or not before.numel()
    if is_odd or any(tensor.shape != before.shape for tensor in after):
        return None
    if not (before.is_floating_point() or before.is_complex()):
        by = [(tensor != before).float() for tensor in after]
        return Change([distance > 0 for distance in by], by)
    by = [(tensor - before).abs().float() for tensor in after]
    size = before.abs().float()
    flat = size.reshape(-1)
    sample = flat[:: len(flat) // _SAMPLE | 1]
    # The huge values of masked scores are left out of the typical size.
    usual = torch.where(sample < 1e4, sample, torch.zeros_like(sample)).mean()
    noise = size.add_(usual).mul_(max(torch.finfo(before.dtype).eps, _ROUNDING))
    return Change([distance > noise for distance in by], by)


def along(moved: Any, axis: int) -> Any:
    """For each place on the axis, whether anything there moved."""
    return moved.transpose(0, axis).reshape(moved.shape[axis], -1).any(1)

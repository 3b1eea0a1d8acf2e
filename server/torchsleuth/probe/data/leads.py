"""Works out, at the moment of a failure, which samples to check and what to look for."""

from __future__ import annotations

import re
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..inspection import ranges
from ..inspection.detectors import detector_inputs
from ..inspection.evaluation import as_number, is_array, is_tensor, members_of
from ..inspection.history import History
from ..inspection.loaders import FAILED_DRAW, Loaders
from ..inspection.steps import Step
from ..inspection.summaries import leaves
from ..inspection.tracker import FAILED_CALL, OperationCall
from ..interception.tensors import tensors_in
from .checks import BadBoxes, Bounds, Check, NotFinite, OddSize, OutOfRange, Raises, Unstackable
from .lineage import Lineage
from .samples import Columns, Samples

_MOST_ANCESTORS = 4000
_KEEPING = {
    *("to", "cuda", "cpu", "long", "int", "float", "type", "clone", "detach", "contiguous", "pad"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "permute", "t", "getitem"),
}
_TWO_SIZES = re.compile(r"\((\d+)\) must match the .{0,24}\((\d+)\)")


class Lead(NamedTuple):
    """`keys` index the failing batch's samples. If there are none, any failing sample will do."""

    samples: Samples
    check: Check
    keys: Sequence[int] = ()


class Leads:
    def __init__(self, history: History, loaders: Loaders, lineage: Lineage) -> None:
        self._history, self._loaders, self._lineage = history, loaders, lineage

    def of_error(self, error: BaseException, frames: list[FrameType]) -> Lead | None:
        """`frames` are the user's, innermost first."""
        failed, call = vars(error).get(FAILED_DRAW), vars(error).get(FAILED_CALL)
        if failed:
            draw, was_collating, exception = failed
            return self._drawn(draw, Unstackable() if was_collating else Raises(exception))
        if "positive height and width" in str(error):
            return self._of_boxes(error)
        mapping = self._lineage.failed_mapping(error)
        if mapping:
            return Lead(Samples(mapping[0]), Raises(type(error).__name__), mapping[1])
        if not isinstance(call, OperationCall):
            return None
        arguments = dict(call.arguments())
        operands = filter(None, map(self._history.steps.get, tensors_in(arguments.values())))
        ancestors = [*dict.fromkeys(s for own in operands for s in own.ancestry(_MOST_ANCESTORS))]
        limit = ranges.broken_limit(call.name, arguments)
        if limit is None:
            sizes = _TWO_SIZES.search(str(error))
            numbers = sizes.groups() if sizes else re.findall(r"\d+", str(error)[:400])
            # A positional table is sliced to the batch's length, but the batch is not its ancestor.
            steps = [*ancestors, *(self._loaders.latest_fields if sizes else ())]
            return self._of_size(steps, [*map(int, numbers)], is_bound=bool(sizes))
        step = self._history.steps.get(limit.tensor)
        if step is None:
            return None
        sizes_told = [int(limit.high) + 1, int(step.maximum) + 1] if limit.kind[:3] == "emb" else []
        return (
            self.of_bad_value(step, frames)
            or self._of_range(limit, step, ancestors, frames)
            or self._of_size([*self._loaders.latest_fields], sizes_told, is_bound=True)
        )

    def of_bad_value(self, result: Step, frames: list[FrameType]) -> Lead | None:
        """Returns a lead if the NaN or infinity was already in the data."""
        ancestors = list(result.ancestry(_MOST_ANCESTORS))
        spoiled = [step for step in ancestors if not step.is_finite]
        for step in spoiled:
            if step.draw and (step.has_nan or not result.has_nan):
                return self._drawn(step.draw, NotFinite(step.field_name))
        columns, name, _ = self._columns([s for s in spoiled if s.has_nan], ancestors, frames)
        return Lead(Samples(columns), NotFinite(name)) if columns else None

    def _of_boxes(self, error: BaseException) -> Lead | None:
        given = detector_inputs([frame for frame, _ in traceback.walk_tb(error.__traceback__)])
        steps = filter(None, (self._history.steps.get(tensor) for _, tensor, _ in given))
        draws = (s.draw for step in steps for s in step.ancestry(_MOST_ANCESTORS) if s.draw)
        draw = next(draws, None)
        return self._drawn(draw, BadBoxes()) if draw else None

    def _drawn(self, draw: Any, check: Check) -> Lead | None:
        source = self._loaders.source_of(draw)
        return Lead(Samples(*source), check, draw.keys) if source else None

    def _of_range(
        self, limit: ranges.Limit, step: Step, ancestors: list[Step], frames: list[FrameType]
    ) -> Lead | None:
        value = limit.tensor[limit.outside()].flatten()[0].item()
        way = _way_back(step, value)

        def check(field: str, since: _Since, part: Any = None) -> Check:
            shift = since.shift
            ignored = None if limit.ignore_index is None else limit.ignore_index - shift
            only = value - shift if since.is_altered else None
            bounds = Bounds(limit.low - shift, limit.high - shift, ignored, only)
            return OutOfRange(field, bounds, value - shift, part)

        for holder, since in way.items():
            if holder.draw:
                is_part = limit.tensor.numel() < torch.Size(holder.shape).numel()
                part = limit.tensor.detach().cpu() - since.shift if is_part else None
                return self._drawn(holder.draw, check(holder.field_name, since, part))
        whole_rows = [own for own in way if own.shape[1:] == step.shape[1:]]
        columns, name, holder = self._columns(whole_rows, ancestors, frames)
        if columns:
            return Lead(Samples(columns), check(name, way[holder]))
        records, name, keys = _records_behind(limit.tensor, frames)
        return Lead(Samples(records), check(name, _Since()), keys) if records else None

    def _of_size(self, steps: Sequence[Step], numbers: list[int], is_bound: bool) -> Lead | None:
        """Before any batch has passed, one sample is blamed only for exceeding a limit on size."""
        for step in steps if is_bound or self._history.era else ():
            for axis, size in enumerate(step.shape if step.draw else ()):
                if axis and size in numbers:
                    most = min(numbers) if is_bound and size > min(numbers) else None
                    return self._drawn(step.draw, OddSize(step.field_name, axis, most))
        return None

    def _columns(
        self, holders: list[Step], ancestors: list[Step], frames: list[FrameType]
    ) -> tuple[Columns | None, str, Any]:
        """Finds the longest tensor that the value was sliced from, and others of its length."""
        steps, feeding = self._history.steps, set(ancestors)
        tensors = [
            (name, value)
            for name, value in _variables(frames)
            if is_tensor(value) and value.dim() and not value.requires_grad
            if steps.get(value) in feeding
        ]
        sliced = {s.parents[0] for s in ancestors if s.operation == "getitem" and s.parents}
        held = [pair for pair in tensors if steps.get(pair[1]) in sliced.intersection(holders)]
        if not held:
            return None, "", None
        name, whole = max(held, key=lambda pair: len(pair[1]))
        alongside = {own: tensor for own, tensor in tensors if len(tensor) == len(whole)}
        return Columns({**alongside, name: whole}), f"[{name!r}]", steps.get(whole)


class _Since(NamedTuple):
    """How a tensor's values changed before the failure: an added offset, or any other change."""

    shift: float = 0
    is_altered: bool = False


def _way_back(step: Step, value: float) -> dict[Step, _Since]:
    """Returns the earlier steps that the offending value may have come through."""
    way, queue = {step: _Since()}, [step]
    for later in queue:
        is_shift = later.operation.rstrip("_") in ("add", "sub") and len(later.parents) == 1
        is_masked = any("bool" in str(parent.dtype) for parent in later.parents)
        is_altered = is_masked or not (is_shift or later.operation in _KEEPING)
        sources = later.parents[:1] if later.operation == "getitem" else later.parents
        for earlier in sources if len(way) < _MOST_ANCESTORS and not later.draw else ():
            if earlier in way or None in (earlier.minimum, later.minimum) or earlier.requires_grad:
                continue
            shift = way[later].shift + (later.maximum - earlier.maximum if is_shift else 0)
            if earlier.minimum <= value - shift <= earlier.maximum:
                way[earlier] = _Since(shift, way[later].is_altered or is_altered)
                queue.append(earlier)
    return way


def _variables(frames: list[FrameType]) -> list[tuple[str, Any]]:
    scopes = (
        scope
        for frame in frames
        for scope in (frame.f_globals, members_of(frame.f_locals.get("self")), frame.f_locals)
    )
    return list({id(pair[1]): pair for scope in scopes for pair in list(scope.items())}.values())


def _records_behind(labels: Any, frames: list[FrameType]) -> tuple[Any, str, list[int]]:
    """For a hand-made batch, finds the list of records, the labels' field, and the batch's keys."""
    wanted = labels.tolist() if labels.dim() == 1 else []
    lists = [v for _, v in _variables(frames) if type(v) is list and v and wanted]
    for batch in (own for own in lists if len(own) == len(wanted)):
        fields = [dict(leaves(record)) for record in batch]
        for name in filter(None, fields[0]):
            if [_number(own.get(name)) for own in fields] != wanted:
                continue
            members = set(map(id, batch))
            for whole in sorted(lists, key=len, reverse=True):
                keys = [key for key, record in enumerate(whole) if id(record) in members]
                if keys and whole is not batch:
                    return whole, name, keys
    return None, "", []


def _number(value: Any) -> Any:
    if is_tensor(value) or is_array(value):
        return value.item() if not value.shape else None
    return int(value) if type(value) is str and re.fullmatch(r"-?\d+", value) else as_number(value)

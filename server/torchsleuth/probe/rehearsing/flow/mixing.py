"""Changes one group of samples, then the other. A value that moves both times mixes samples."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .rerun import GOLDEN, Change, along, rerun, varied
from .step import ATTENTION, CLASS_LOSSES, RECURRENT, SOFTMAXES, TapedStep, as_given, operands_of
from .tape import MOVES, RESHAPES, TRANSPOSITIONS, TapedValue, lineage

_POOLING = {"mean", "sum", "max", "amax", "min", "amin", "norm", "normalize", "logsumexp"}
_SPREADS = {"std", "var", "std_mean", "var_mean"}
_ATTENDING = {ATTENTION, *RECURRENT}
_JOINS = {"cat", "concat", "stack", "vstack", "repeat", "repeat_interleave", "tile"}
_SPREADING = {*MOVES, "expand", "expand_as", "repeat", "mean"}


class SampleLayout(NamedTuple):
    """The possible batch sizes, those of shuffled batches, and the batch axis of some inputs."""

    sizes: set[int]
    shuffled_sizes: set[int]
    axes: dict[TapedValue, int]


class _Spread(NamedTuple):
    """How the two groups of samples affect a value. Along its `axes` they stay apart."""

    is_mixed: bool
    is_seen: bool
    axes: tuple[int, ...]
    distance: float


class Mixing:
    """`has_reached` says whether a change of samples ever reached a prediction.

    `is_decided` says that the samples of the largest such input were seen to stay apart, or to mix
    by mistake. It is false if they mix in a way that may be intended, or the batch axis is in
    doubt.
    """

    def __init__(self, step: TapedStep, batch: SampleLayout) -> None:
        self._step, self._batch = step, batch
        scores = [c.prediction for c in step.comparisons if c.op.name in CLASS_LOSSES]
        self._ends = list(dict.fromkeys([*step.outputs, *scores]))
        self.has_reached = self.is_decided = False

    def fault(self) -> dict[str, Any] | None:
        for entry in dict.fromkeys(map(as_given, self._step.entries)):
            is_first = not self.has_reached
            fault, is_decided = self._fault_in(self._pieces(entry) or [entry])
            self.is_decided = is_decided if is_first or fault else self.is_decided
            if fault:
                return fault
        return None

    def _pieces(self, entry: TapedValue) -> list[TapedValue]:
        """Returns the views or copies of the batch that were concatenated into `entry`, if any."""
        joined = entry
        while joined.op and joined.op.name not in _JOINS:
            alike = [o for o in operands_of(joined) if o.is_data and o.shape[:1] == entry.shape[:1]]
            if len(alike) != 1:
                return []
            joined = as_given(alike[0])
        pieces = [o for o in operands_of(joined) if o.is_data and o.held is not None]
        counts = {piece.shape[0] if len(piece.shape) > 1 else 0 for piece in pieces}
        count = counts.pop() if len(counts) == 1 else 0
        is_stack = joined.op is not None and joined.op.name == "stack"
        rows = entry.shape[0] * (count if is_stack else 1)
        is_beside = is_stack and joined.op and joined.op.argument(1, "dim")
        if entry in self._batch.axes or is_beside or not 1 < count < rows:
            return []
        # Not if each piece is itself one sample, with its video frames along that axis.
        shapes, times = [end.shape for end in self._ends], rows // count
        is_batch = count in (self._batch.sizes or [count]) and any(s[0] == count for s in shapes)
        is_sample = any(_has_samples(shape, times, False) for shape in shapes)
        return list(dict.fromkeys(pieces)) if is_batch and not is_sample else []

    def _fault_in(self, sources: list[TapedValue]) -> tuple[dict[str, Any] | None, bool]:
        """If the batch axis is not known for sure, any axis that stays unmixed clears the model."""
        source = sources[0]
        shape, batch = source.shape, self._batch
        drawn = _drawn_sizes(source)
        sizes = {own.shape[axis] for own, axis in batch.axes.items()} or drawn or batch.sizes
        axes = [axis for axis in (0, 1) if shape[axis] in sizes]
        if source in batch.axes:
            axes = [batch.axes[source]]
        if not axes and self._has_places_second(source):
            axes = [0]
        is_known = bool(axes)
        if not is_known:
            is_one_sequence = shape[1] == 1 and len(shape) == 2 + source.is_float
            if shape[0] == 1 or is_one_sequence:
                return None, False
            axes = [0, 1]
        elif axes == [1] and source not in batch.axes:
            axes = [0, 1]
        found: dict[str, Any] | None = None
        for axis in axes:
            count = shape[axis]
            if count < 2 or any(other.shape[axis] != count for other in sources):
                continue
            spreads = self._spreads(sources, axis, set(self._ends))
            ends = [end for end in self._ends if end in spreads and spreads[end].is_seen]
            self.has_reached = self.has_reached or bool(ends)
            wrong = [end for end in ends if spreads[end].is_mixed or not spreads[end].axes]
            is_apart = len(wrong) < len(ends)
            # Repacked episodes have no batch axis of their own, yet the layer handles them rightly.
            is_unmixed = bool(ends) and not any(spreads[end].is_mixed for end in ends)
            if is_unmixed and not is_apart and found and found["kind"] == "sequence":
                return None, False
            # Ignores outputs without a batch axis, such as a statistic for an auxiliary loss.
            wrong = [end for end in wrong if _has_samples(end.shape, count, is_known)]
            if is_apart and not wrong:
                return None, is_known or found is None
            if wrong:
                is_random = is_known and count in drawn | batch.shuffled_sizes
                fault = self._first_fault(sources, axis, wrong[0], is_random)
                if fault is None:
                    return None, False
                found = found or fault
        return found, found is not None

    def _has_places_second(self, source: TapedValue) -> bool:
        """Whether a positional table is added along axis 1, which makes axis 0 the batch."""
        for value in self._step.values:
            is_sum = value.op is not None and value.op.name in ("add", "add_")
            if is_sum and len(value.shape) == 3 and value.shape[:2] == source.shape[:2]:
                tables = [operand.shape for operand in operands_of(value) if not operand.is_data]
                if source.shape[1] > 1 and {value.shape[1:], (1, *value.shape[1:])} & set(tables):
                    return True
        return False

    def _spreads(
        self, sources: list[TapedValue], axis: int, wanted: set[TapedValue] | None
    ) -> dict[TapedValue, _Spread]:
        # The groups follow no regular pattern, which a reshape by its period would preserve.
        some = torch.arange(sources[0].shape[axis]) * GOLDEN % 1 < 1 / 3
        spreads = {}

        def see(value: TapedValue, compare: Any) -> None:
            change = compare() if wanted is None or value in wanted else None
            if change is not None:
                spreads[value] = _spread(change)

        variants = {s: [varied(s.held, axis, where) for where in (some, ~some)] for s in sources}
        rerun(variants, self._ends, see)
        return spreads

    def _first_fault(
        self, sources: list[TapedValue], axis: int, end: TapedValue, is_random: bool
    ) -> dict[str, Any] | None:
        """Describes the first operation that mixes, or returns None if that is often intended."""
        spreads, count = self._spreads(sources, axis, None), sources[0].shape[axis]
        path = [value for value in lineage([end]) if value in spreads]
        mixed = next((value for value in path if spreads[value].is_mixed), None)
        guilty = _scrambling(mixed or end, spreads, count)
        kind, turn = "scrambled", None
        if guilty is None and mixed is not None:
            guilty, kind = mixed, self._kind(mixed, end, spreads, count, is_random)
            turn = _transposition(mixed)
        if guilty is None or guilty.op is None or not kind:
            return None
        return {
            "kind": kind,
            "act": self._step.describe(guilty.op),
            "result": list(guilty.shape),
            "axis": next((a for a in _axes_into(guilty, spreads, count)), 0),
            "samples": count,
            "distance": spreads[end].distance,
            "turn": turn and turn.op and self._step.describe(turn.op),
        }

    def _kind(
        self,
        mixed: TapedValue,
        end: TapedValue,
        spreads: dict[TapedValue, _Spread],
        count: int,
        is_random: bool,
    ) -> str:
        op = mixed.op
        if op is None or not _axes_into(mixed, spreads, count):
            return ""
        if op.name in _ATTENDING:
            shape = op.operands[0].shape
            is_first = getattr(op.module, "batch_first", True)
            is_one_sequence = len(shape) < 3 or sorted(shape[:-1])[-2] == 1
            if is_one_sequence and not (is_random and (len(shape) < 3 or not is_first)):
                return ""
            return "sequence"
        if op.name in SOFTMAXES:
            return "softmax"
        if op.name not in _POOLING or end not in self._step.outputs:
            return ""
        is_fault = _rejoins(mixed, end, spreads) and not self._is_statistic(mixed, spreads, count)
        return "pooling" if is_fault else ""

    def _is_statistic(
        self, pooled: TapedValue, spreads: dict[TapedValue, _Spread], count: int
    ) -> bool:
        """Whether pooling over the batch looks deliberate.

        Hand-written batch norm also takes a spread, or keeps a running mean. A GAN's critic appends
        what it pooled, and quantisation scales by one number.
        """
        assert pooled.op is not None
        size, module = torch.Size(pooled.shape).numel(), pooled.op.module
        uses = {user.op.name for user in self._step.users.get(pooled, ()) if user.op}
        if size == 1 and (pooled.op.name != "mean" or uses != {"sub"}):
            return True
        buffers = () if module is None else module.buffers(recurse=False)
        if any(buffer.numel() == size for buffer in buffers):
            return True
        for value in spreads:
            op = value.op
            if op and op.module is pooled.op.module and op.frames != pooled.op.frames:
                is_over_samples = count in op.operands[0].shape and count not in value.shape
                is_moment = op.name in _SPREADS or (op.name == pooled.op.name and is_over_samples)
                if is_moment and spreads[value].is_mixed:
                    return True
        pending = [pooled]
        while pending:
            users = [user for user in self._step.users.get(pending.pop(), ()) if user.op]
            if any(user.op and user.op.name == "cat" for user in users):
                return True
            pending += [user for user in users if user.op and user.op.name in _SPREADING]
        return False


def _spread(change: Change) -> _Spread:
    some, others = change.moved
    is_mixed = bool((some & others).any())
    axes = () if is_mixed else range(some.dim())
    apart = tuple(axis for axis in axes if not (along(some, axis) & along(others, axis)).any())
    distance = torch.min(*change.by)[some & others].max() if is_mixed else 0
    return _Spread(is_mixed, bool(some.any() and others.any()), apart, float(distance))


def _rejoins(pooled: TapedValue, end: TapedValue, spreads: dict[TapedValue, _Spread]) -> bool:
    """Whether the pooled value is combined with per-sample values again."""
    joins = (value for value in lineage([end]) if value in spreads and spreads[value].is_mixed)
    return any(
        operand in spreads and spreads[operand].axes
        for value in joins
        if value is not pooled or (pooled.op and pooled.op.name == "normalize")
        for operand in operands_of(value)
    )


def _has_samples(shape: tuple[int, ...], count: int, is_known: bool) -> bool:
    return count in shape[: 1 + (len(shape) > 2)] or (is_known and shape[0] % count == 0)


def _axes_into(value: TapedValue, spreads: dict[TapedValue, _Spread], count: int) -> list[int]:
    """Returns the axes of the value's operands that have one entry per sample."""
    operands = [operand for operand in operands_of(value) if operand in spreads]
    return [a for operand in operands for a in spreads[operand].axes if operand.shape[a] == count]


def _scrambling(
    last: TapedValue, spreads: dict[TapedValue, _Spread], count: int
) -> TapedValue | None:
    """Finds the reshape that spread the samples over other axes, unless that was undone."""

    def is_orderly(value: TapedValue) -> bool:
        spread = spreads.get(value)
        return spread is None or any(value.shape[axis] == count for axis in spread.axes)

    for value in lineage([last], lambda value: not is_orderly(value)):
        if value.op and value.op.name in RESHAPES and count in value.shape:
            before = value.op.operands[0]
            if not is_orderly(value) and before in spreads and spreads[before].axes:
                is_swap = sorted(before.shape) == sorted(value.shape)
                if is_swap or not spreads[value].axes:
                    return value
    return None


def _transposition(value: TapedValue) -> TapedValue | None:
    """Finds a transposition that the program itself made just before the layer."""
    assert value.op is not None
    earlier = value.op.operands[0]
    while earlier.op and earlier.op.name in MOVES:
        if earlier.op.name in TRANSPOSITIONS and earlier.op.module is not value.op.module:
            return earlier
        earlier = earlier.op.operands[0]
    return None


def _drawn_sizes(source: TapedValue) -> set[int]:
    """Returns how many rows were picked at random for the input, as in `data[order[:32]]`."""
    while source.op and source.op.name in MOVES:
        source = source.op.operands[0]
    if source.op is None or source.op.name not in ("getitem", "index_select"):
        return set()
    picks = [index.held for index in source.op.operands[1:] if len(index.shape) == 1]
    picks = [pick for pick in picks if pick is not None and pick.dtype == torch.long]
    return {len(pick) for pick in picks if (pick[1:] < pick[:-1]).any()}

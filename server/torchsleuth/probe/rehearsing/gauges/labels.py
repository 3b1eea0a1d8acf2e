"""Counts each training batch's labels, and measures their shift against its tokens."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from ... import peeking
from ...inspection.pausing import plain_torch
from ..flow.shifts import find_shift
from ..gauge import Gauge, ModuleCall
from ..targets import ClassLoss, hear_class_losses, starts_late

_MOST_BATCHES = 256
_MOST_ALIGNED = 8
_MOST_LOSSES_ALIGNED = 8
_MOST_INPUTS = 8
_LIBRARY_IGNORES = -100


class _Batch:
    """What was seen between two backward passes. Only its tokens are tensors."""

    def __init__(self, turn: Any) -> None:
        self.turn = turn
        self.given: list[Any] = []
        self.looked_up: list[Any] = []
        self.calls = self.losses = self.labels = 0
        self.is_full: bool | None = None
        self.is_nan = False
        self.distances: set[int] = set()
        self.weighted: list[bool] = []

    @property
    def tokens(self) -> list[Any]:
        return [*self.looked_up, *self.given]


class Labels(Gauge):
    name = "labels"

    def install(self, torch: Any) -> None:
        self._torch = torch
        self._batch = _Batch(None)
        self._loss = math.nan
        self._counts: Counter[str] = Counter()
        self._distances: Counter[int] = Counter()
        self._kept: set[int] = set()
        self._facts: dict[str, Any] = {}
        self._losses_before = 0
        self._skipping: str | None = None
        self._has_trained = self._has_sampled = False
        hear_class_losses(self, torch, self._hear)

    def before_call(self, call: ModuleCall) -> None:
        is_lookup = isinstance(call.module, self._torch.nn.Embedding)
        if (call.parent is not None and not is_lookup) or self._counts["batches"] >= _MOST_BATCHES:
            return
        batch = self._current()
        if call.parent is None:
            batch.calls += not is_lookup
            self._losses_before = batch.losses
        if not self._torch.is_grad_enabled():
            self._has_sampled |= not self._has_trained
            return
        mask = call.kwargs.get("attention_mask")
        given = [call.kwargs.get("input_ids"), *call.args[:1]]
        with plain_torch():
            if self._is_plain(mask) and mask.dim() == 2:
                batch.is_full = bool(mask.all())
            for tokens in given if not self._is_criterion(call.module) else ():
                if self._is_plain(tokens) and not tokens.is_floating_point():
                    kept = batch.looked_up if is_lookup else batch.given
                    kept += [tokens][: _MOST_INPUTS - len(kept)]

    def _is_criterion(self, module: Any) -> bool:
        return isinstance(module, self._torch.nn.modules.loss._Loss)

    def _is_plain(self, value: Any) -> bool:
        torch = self._torch
        if type(value) is not torch.Tensor or value.layout != torch.strided:
            return False
        is_mapped = getattr(getattr(torch._C, "_functorch", 0), "is_functorch_wrapped_tensor", None)
        is_odd = getattr(value, "is_meta", False) or getattr(value, "is_nested", False)
        return not is_odd and not (is_mapped and is_mapped(value))

    def _current(self) -> _Batch:
        """Returns this turn's batch. One that was skipped for lack of labels is counted here."""
        stack, batch = self.stage.tracker.stack, self._batch
        loops = [loop for loop in stack if loop.site.trains]
        loops = loops or [loop for loop in stack if loop.site.has_batches][:1] or stack[:1]
        turn = loops[-1].position if loops else None
        if batch.turn != turn and (not batch.losses or not batch.labels):
            if batch.losses:
                self._count(batch, math.nan)
                self._skipping = batch.turn and batch.turn[0]
            self._batch = _Batch(turn)
        return self._batch

    def _hear(self, loss: ClassLoss) -> None:
        with plain_torch():
            if not self._is_plain(loss.targets) or self._counts["batches"] >= _MOST_BATCHES:
                return
            batch = self._current()
            if loss.filler is not None and not batch.tokens:
                return
            self._note(batch, loss.targets, loss.ignored, loss.result)
            classes = loss.scores.shape[1 if loss.scores.dim() > 1 else 0]
            self._facts.setdefault("classes", int(classes))
            if self._may_align(batch) and not starts_late(loss.scores):
                skipped = loss.ignored if loss.filler is None else loss.filler
                self._align(batch, loss.targets, skipped, 0)
            if loss.result.dim():
                loss.result.register_hook(lambda gradient: self._weigh(batch.weighted, gradient))

    def _weigh(self, weighted: list[bool], gradient: Any) -> None:
        """A mask that is applied after the loss shows as zeros in the loss's gradient."""
        with self.stage.measuring(self), plain_torch():
            if self._is_plain(gradient):
                weighted.append(bool((gradient.abs() > 0).any()))

    def _note(self, batch: _Batch, targets: Any, ignored: int, result: Any) -> None:
        kept = targets[targets != ignored]
        batch.losses += 1
        batch.labels += kept.numel()
        is_empty = not kept.numel() and targets.numel() > 0
        batch.is_nan |= is_empty and bool((result.detach() != result.detach()).any())
        self._counts["places"] += targets.numel()
        self._counts["labels"] += kept.numel()
        if kept.numel() and len(self._kept) < 2:
            self._kept |= {int(kept.min()), int(kept.max())}
        if "stack" not in self._facts or (is_empty and "has_empty_stack" not in self._facts):
            is_sequence = any(
                tokens.dim() == 2 and targets.numel() > len(tokens) for tokens in batch.tokens
            )
            self._facts.update(
                stack=self.stage.cast.stack(), ignored=int(ignored), is_sequence=is_sequence
            )
            self._facts.update({"has_empty_stack": True} if is_empty else {})
        if len(self._kept) == 1 and kept.numel():
            edges = [tokens[:, :: max(1, tokens.shape[1] - 1)] for tokens in _rows(batch.tokens)]
            self._counts["padded"] += any(bool((edge == kept[0]).any()) for edge in edges)

    def _may_align(self, batch: _Batch) -> bool:
        has_enough = sum(self._distances.values()) >= _MOST_ALIGNED or self._counts["batches"] > 32
        return not has_enough and batch.losses <= _MOST_LOSSES_ALIGNED

    def _align(self, batch: _Batch, targets: Any, ignored: int, further: int) -> None:
        # The tokens that were looked up come first, as a model may shift its input.
        for inputs in (batch.looked_up, batch.given):
            found = (find_shift(tokens, targets, ignored) for tokens in inputs if tokens.dim() < 3)
            known = sorted(shift.distance + further for shift in found if shift)
            if known:
                # With an encoder and a decoder, the tokens that the targets follow by 1 count.
                batch.distances.add(1 if 1 in known else known[0])
                return

    def after_call(self, call: ModuleCall) -> None:
        """Reads the labels of a library's model, which may compute its loss in a custom way."""
        labels, batch = call.kwargs.get("labels"), self._batch
        if labels is None or not self._torch.is_grad_enabled():
            return
        package, name = peeking.class_name(type(call.module))
        is_causal = name.endswith(("ForCausalLM", "LMHeadModel"))
        if not is_causal or not package.startswith(("transformers.", "peft.")):
            return
        with plain_torch():
            if not self._is_plain(labels) or call.kwargs.get("shift_labels") is not None:
                return
            self._facts.setdefault("shifter", name)
            loss = call.output.get("loss") if isinstance(call.output, dict) else None
            if batch.losses == self._losses_before and self._is_plain(loss):
                self._note(batch, labels[..., 1:], _LIBRARY_IGNORES, loss)
                if self._may_align(batch):
                    self._align(batch, labels, _LIBRARY_IGNORES, 1)

    def before_backward(self, losses: list[Any]) -> None:
        with plain_torch():
            is_known = self._batch.losses and all(self._is_plain(loss) for loss in losses)
            self._loss = sum(float(x.detach().abs().sum()) for x in losses) if is_known else 1.0

    def after_backward(self, losses: list[Any]) -> None:
        running = [loop.site.name for loop in self.stage.tracker.stack]
        if not self._has_trained and self._skipping and self._skipping not in running:
            # What was counted as skipped batches were the pieces of one loss.
            self._counts.clear()
            self._facts.pop("is_first_nan_empty", None)
        self._has_trained = True
        if self._batch.losses:
            self._count(self._batch, self._loss)
        self._batch = _Batch(self._batch.turn)

    def _count(self, batch: _Batch, loss: float) -> None:
        """A batch counts as empty only if its loss shows it, as another term may still train."""
        is_nan = math.isnan(loss)
        is_masked = len(batch.weighted) == batch.losses and not any(batch.weighted)
        # After sampling from the model, the loss's weights are RL advantages, which may be 0.
        may_be_advantages = (self._has_sampled or batch.calls > 3) and not is_nan
        is_masked = is_masked and bool(batch.tokens) and not may_be_advantages
        has_none = not batch.labels or is_masked or (batch.is_nan and is_nan)
        is_empty = has_none and (is_nan or loss == 0 or "shifter" in self._facts)
        if is_nan:
            self._facts.setdefault("is_first_nan_empty", is_empty)
        counted = {
            "batches": True,
            "empty": is_empty,
            "masked": is_empty and is_masked and bool(batch.labels),
            "full": is_empty and batch.is_full is True,
            "short": is_empty and batch.is_full is False,
        }
        self._counts.update({name: int(counts) for name, counts in counted.items()})
        self._distances.update(batch.distances)

    def reading(self) -> dict[str, Any] | None:
        if not self._counts["batches"]:
            return None
        return {
            **self._facts,
            **self._counts,
            "distances": sorted(self._distances.elements()),
            "only_label": min(self._kept) if len(self._kept) == 1 else None,
        }


def _rows(tokens: list[Any]) -> list[Any]:
    return [tensor for tensor in tokens if tensor.dim() == 2]

"""Follows what a model computes with dropout or batch statistics, to see what it is used for.

Only the first few calls from each place are followed, each until its result reaches a backward
pass or a few hundred operations have gone by.
"""

from __future__ import annotations

import weakref
from typing import Any

from ...tracking.loops import first_tensor
from ..cycle.hearing import Places, heard
from ..cycle.marks import mark
from ..gauge import Gauge, ModuleCall
from ..stage import Stage

_CALLS_FOLLOWED = 2
_MOST_PLACES = 48
_OPERATIONS_AFTER = 400
_MOST_INPUTS = 256

# The stages by which a model's output becomes a score.
_PREDICTION, _DIFFERENCE, _COMPARISON = 1, 2, 3
_COMPARING = ("eq", "ne", "equal", "kl_div", "bincount")
_SIZING = ("abs", "abs_", "pow", "pow_", "square", "norm", "linalg_norm", "linalg_vector_norm")
_SPREADS = ("std", "var", "std_mean", "var_mean", "quantile")
_EXPORTS = ("numpy", "tolist", "__array__")
# The position and name of the argument that turns dropout on, and those of the probability.
_DROPPING = {
    "dropout": (2, "training", 1, "p"),
    "dropout1d": (2, "training", 1, "p"),
    "dropout2d": (2, "training", 1, "p"),
    "dropout3d": (2, "training", 1, "p"),
    "alpha_dropout": (2, "training", 1, "p"),
    "scaled_dot_product_attention": (4, "dropout_p", 4, "dropout_p"),
    "multi_head_attention_forward": (13, "training", 10, "dropout_p"),
    "lstm": (6, "train", 5, "dropout"),
    "gru": (6, "train", 5, "dropout"),
}


class _Use:
    """The calls of one model from one place."""

    def __init__(self, model: Any, stack: Any) -> None:
        self.model = weakref.ref(model)
        self.followed = 0
        self.inputs: dict[Any, int] = {}
        self.loop: Any = None
        self.batch: Any = None
        self.facts: dict[str, Any] = {"call": stack, "is_in_training_mode": bool(model.training)}


class Scores(Gauge):
    name = "scores"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._places = Places(self)
        self._uses: dict[tuple[int, int, bool], _Use] = {}
        self._following: _Use | None = None
        self._derived: dict[int, tuple[Any, dict[_Use, int]]] = {}
        self._left = 0
        self._is_listening = False
        self._latest_trained: Any = None
        self._batches_vary = False
        self._updated: list[int] = []
        self._has_new_gradients = False

    def install(self, torch: Any) -> None:
        from ...interception import calls, tensors

        self._torch, self._calls, self._tensors_in = torch, calls, tensors.tensors_in

    def before_call(self, call: ModuleCall) -> None:
        model, loops = call.module, self.stage.tracker.stack
        if call.parent is not None or self.stage.is_in_backward or not _has_weights(model):
            return
        self._listen(self._left > 0)
        key = (self._places.here(), id(model), bool(model.training))
        if key not in self._uses and len(self._uses) < _MOST_PLACES:
            self._uses[key] = _Use(model, self._places.stacks[key[0]])
        use = self._uses.get(key)
        self._following = None
        if use is None:
            return
        given = first_tensor([call.args, call.kwargs])
        batch = (tuple(given.shape), mark(given)) if isinstance(given, self._torch.Tensor) else None
        if use.facts.get("trains"):
            self._batches_vary |= use.batch not in (None, batch)
            self._latest_trained = use.batch = batch
            return
        self._count(use, batch)
        use.loop = loops[-1].site if loops else None
        use.facts["follows_updates"] = bool(self.stage.updates)
        use.facts["repeats_training_batch"] = self._batches_vary and batch == self._latest_trained
        if use.followed < _CALLS_FOLLOWED:
            use.followed += 1
            self._following, self._left = use, _OPERATIONS_AFTER
            self._listen(True)

    def _count(self, use: _Use, batch: Any) -> None:
        if batch is not None and len(use.inputs) < _MOST_INPUTS:
            use.inputs[batch] = use.inputs.get(batch, 0) + 1
            use.facts["repeats"] = max(use.facts.get("repeats", 0), use.inputs[batch])

    def _hear(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        if self._left > 0 and not self.stage.is_in_backward:
            heard(self, self._on_operation, name, args, kwargs, result)

    def _on_operation(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        given = self._tensors_in([*args, *kwargs.values()])
        known = [self._stages(tensor) for tensor in given]
        stages: dict[_Use, int] = {}
        for use in {use for each in known for use in each}:
            stages[use] = self._advance(use, name, given, [each.get(use, 0) for each in known])
        use_now, call = self._following, self.stage.call
        if use_now is not None and call is not None and _is_random(name, args, kwargs):
            stages.setdefault(use_now, _PREDICTION)
            self._note_layer(use_now, name, call)
        made = self._tensors_in([args[0] if name == "setitem" else result]) if stages else []
        for tensor in made:
            self._derived[id(tensor)] = (weakref.ref(tensor), stages)
            for use, stage in stages.items():
                if stage == _COMPARISON and tensor.numel() == 1 and "score" not in use.facts:
                    use.facts["score"] = self.stage.cast.stack()
        if call is None and name[:1] != ".":
            self._left -= 1
            if self._left <= 0:
                self._stop()

    def _stages(self, tensor: Any) -> dict[_Use, int]:
        reference, stages = self._derived.get(id(tensor), (None, {}))
        return stages if reference is not None and reference() is tensor else {}

    def _advance(self, use: _Use, name: str, given: list[Any], stages: list[int]) -> int:
        stage = max(stages)
        is_loss = name.endswith("_loss") or "cross_entropy" in name
        if is_loss and not all(stages[:2]):
            return _COMPARISON
        if self.stage.call is not None and self.stage.call.parent is not None:
            return stage
        is_inside = self.stage.call is not None and _has_weights(self.stage.call.module)
        if is_inside:
            return stage
        if name in _SPREADS and stage == _PREDICTION:
            use.facts["is_for_spread"] = True
        if name in _EXPORTS:
            use.facts["is_exported"] = True
        if name == "grad":
            use.facts["trains"] = True
        pair = given[:2]
        meets_target = len(pair) == 2 and not all(stages[:2]) and _are_alike(*pair)
        if meets_target and name in _COMPARING:
            return _COMPARISON
        if meets_target and name in ("sub", "rsub"):
            return max(stage, _DIFFERENCE)
        is_squared = name == "mul" and stages == [_DIFFERENCE, _DIFFERENCE]
        return _COMPARISON if stage == _DIFFERENCE and (name in _SIZING or is_squared) else stage

    def _note_layer(self, use: _Use, name: str, call: ModuleCall) -> None:
        drops = name != "batch_norm"
        if "layer" not in use.facts or (drops and not use.facts["drops"]):
            layer, cast = call.module, self.stage.cast
            use.facts.update(layer=id(layer), drops=drops, is_layer_training=bool(layer.training))
            use.facts["operation"] = cast.stack()

    def after_call(self, call: ModuleCall) -> None:
        use = self._following
        if call.parent is None and use is not None:
            self._following = None
            if (
                "layer" in use.facts
                and "model" not in use.facts
                and not self._is_sure_to_train(call)
            ):
                names = self.stage.cast.names()
                use.facts["model"] = names.get(id(call.module), "")
                use.facts["layer_name"] = names.get(use.facts["layer"], "")
                held = set(map(id, self.stage.cast.held))
                use.facts["is_trained"] = not held.isdisjoint(map(id, call.module.parameters()))
            if not self._derived:
                self._stop()

    def _is_sure_to_train(self, call: ModuleCall) -> bool:
        return bool(self._torch.is_grad_enabled() and not self.stage.updates)

    def before_backward(self, losses: list[Any]) -> None:
        for use in {use for loss in losses for use in self._stages(loss)}:
            use.facts["trains"] = True
        self._has_new_gradients = True

    def before_update(self, optimizer: Any) -> None:
        if self._has_new_gradients:
            self._updated = [*self._updated[-15:], id(optimizer)]
        self._has_new_gradients = False
        for use in self._uses.values():
            use.inputs.clear()

    def on_step(self) -> None:
        self._stop()

    def _stop(self) -> None:
        """Stops following. The listener cannot be removed inside a torch call, so that waits."""
        self._derived.clear()
        self._left = 0

    def _listen(self, is_wanted: bool) -> None:
        if is_wanted != self._is_listening:
            self._is_listening = is_wanted
            self._calls.set_listening(self._hear, is_wanted)

    def reading(self) -> dict[str, Any] | None:
        if not self._uses:
            return None
        pairs = zip(self._updated, self._updated[1:])
        uses = [
            {
                **use.facts,
                "is_over_data": bool(use.loop and use.loop.has_batches and not use.loop.trains),
            }
            for use in self._uses.values()
            if "model" in use.facts and not use.facts.get("trains")
        ]
        return {
            "uses": uses,
            "has_trained": bool(self.stage.tracker.all_passes),
            "has_rivals": sum(one != other for one, other in pairs) > 1,
        }


def _has_weights(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _are_alike(one: Any, other: Any) -> bool:
    """Whether both hold one value per sample, unlike a mean or a bound."""
    if one.numel() == other.numel():
        return bool(one.numel() > 1)
    is_of_ranks = not one.is_floating_point() and not other.is_floating_point()
    return is_of_ranks and min(one.numel(), other.numel()) > 1


def _is_random(name: str, args: Any, kwargs: Any) -> bool:
    def given(position: int, keyword: str) -> Any:
        return args[position] if position < len(args) else kwargs.get(keyword)

    if name == "batch_norm":
        return given(1, "running_mean") is not None and given(5, "training") is True
    if name not in _DROPPING:
        return False
    flag, flag_name, share, share_name = _DROPPING[name]
    if name in ("lstm", "gru"):
        # A packed sequence comes with one more argument.
        shift = int(not isinstance(args[3], bool))
        flag, share = flag + shift, share + shift
        if args[share - 1] < 2:
            return False
    is_on = given(flag, flag_name) or (name == "dropout" and kwargs.get("train"))
    return bool(is_on and given(share, share_name))

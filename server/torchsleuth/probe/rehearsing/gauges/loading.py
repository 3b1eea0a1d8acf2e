"""Whether the weights of a checkpoint are in the model when its training begins."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Any

from ...inspection.pausing import plain_torch
from ...interception import Patches, after_import
from ...interception.patching import wrapping
from ..checkpoints import Checkpoint, SavedWeight, SavedWeights, weight_of, weights_in, weights_of
from ..gauge import Gauge, ModuleCall

_MOST_CHECKPOINTS = 16
_MOST_LOADS = 8
_LOOKS = 2


class Loading(Gauge):
    name = "loading"

    def install(self, torch: Any) -> None:
        self._torch = torch
        self._checkpoints: list[Checkpoint] = []
        self._loads = 0
        self._is_within = False
        # What `load_state_dict` has put anywhere, perhaps after the program had converted it.
        self._given: list[SavedWeights] = []
        self._looks: dict[int, int] = {}
        self._called: Any = weakref.WeakValueDictionary()
        self._draws = Patches()
        patches = Patches()
        patches.wrap(torch, "load", self._read)
        patches.wrap(torch.nn.Module, "load_state_dict", self._load)
        patches.wrap(torch.optim.Optimizer, "load_state_dict", self._resume)
        after_import(
            "safetensors.torch", lambda found: patches.wrap(found, "load_file", self._read)
        )
        after_import("transformers.modeling_utils", self._watch_pretrained)

    @property
    def _listens(self) -> bool:
        is_alive = self.name not in self.stage.faults
        return is_alive and self.stage.is_programs_turn and not self._is_within

    @property
    def _open(self) -> list[Checkpoint]:
        return [checkpoint for checkpoint in self._checkpoints if not checkpoint.is_judged]

    def _add(self, name: Any, weights: list[SavedWeight]) -> Checkpoint:
        is_path = isinstance(name, (str, os.PathLike))
        name = os.path.basename(os.fspath(name).rstrip("/")) if is_path else ""
        checkpoint = Checkpoint(name, self.stage.cast.stack(), weights)
        if len(self._checkpoints) < _MOST_CHECKPOINTS:
            self._checkpoints.append(checkpoint)
            self._looks.clear()
            if not self._draws:
                self._draws.wrap(self._torch.Tensor, "normal_", self._redraw)
                self._draws.wrap(self._torch.Tensor, "uniform_", self._redraw)
                self._draws.wrap(self._torch.nn.init, "orthogonal_", self._redraw)
        return checkpoint

    def _read(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        content = original(*args, **kwargs)
        if self._listens and len(self._checkpoints) < _MOST_CHECKPOINTS:
            with self.stage.measuring(self), plain_torch():
                weights = list(weights_in(content))
                # Only what looks like a state dict counts, as data sets are saved in the same way.
                if any("." in weight.key or "weight" in weight.key for weight in weights):
                    self._add((*args, *kwargs.values())[0], weights)
        return content

    def _load(self, original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        self._looks.clear()
        # Loads are capped, since a target network is loaded again and again.
        if not self._listens or (self._loads >= _MOST_LOADS and not self._open):
            return original(module, *args, **kwargs)
        is_own = bool(self.stage.project.relative(sys._getframe(2).f_code.co_filename))
        before = SavedWeights([])
        with self.stage.measuring(self), plain_torch():
            before = SavedWeights(weights_of(module))
        result = original(module, *args, **kwargs)
        with self.stage.measuring(self), plain_torch():
            self._loads += 1
            state = args[0] if args else kwargs["state_dict"]
            self._note_load(module, before, state, result, is_own)
        return result

    def _note_load(
        self, module: Any, before: SavedWeights, state: Any, result: Any, is_own: bool
    ) -> None:
        own, given = weights_of(module), list(weights_in(state))
        missing = set(getattr(result, "missing_keys", ()))
        unexpected = set(getattr(result, "unexpected_keys", ()))
        matched = [weight for weight in own if weight.key not in missing]
        sources = [c for c in self._open if any(map(c.weights.equal_to, given))]
        if not sources and own and not matched and (is_own or not state):
            sources = self._open[-1:] if self._open and not given else [self._add(None, given)]
        self._given.append(
            SavedWeights([weight for weight in matched if not before.equal_to(weight)])
        )
        lacking = SavedWeights([weight for weight in own if weight.key in missing])
        strays = [w for w in given if not w.group and w.key in unexpected and lacking.fitting(w)]
        # If a key filter matched nothing in the file, the model is loaded with its own values.
        is_idle = bool(matched) and not self._given[-1].all
        for checkpoint in sources or (self._open[-1:] if is_idle else ()):
            arrived = [weight for weight in matched if checkpoint.weights.equal_to(weight)]
            if arrived or not checkpoint.facts.get("arrived"):
                checkpoint.note_arrival(module, arrived)
                checkpoint.facts.update(
                    loaded=self.stage.cast.stack(),
                    receiver=self.stage.cast.names().get(id(module), type(module).__name__),
                    arrived=len(arrived),
                    first=arrived[0].key if arrived else "",
                    matched=len(state) - len(unexpected),
                    strays=len(strays),
                    is_given=bool(sources),
                    **_renaming(SavedWeights(strays or checkpoint.weights.all), lacking.all or own),
                )
                checkpoint.lacking = list(filter(SavedWeights(strays).fitting, lacking.all))

    def _resume(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        for checkpoint in self._open[-1:]:
            checkpoint.facts["is_resumed"] = True
        return original(*args, **kwargs)

    def _watch_pretrained(self, library: Any) -> None:
        method = vars(library.PreTrainedModel)["from_pretrained"].__func__
        library.PreTrainedModel.from_pretrained = classmethod(wrapping(method, self._pretrained))

    def _pretrained(self, original: Any, kind: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._listens:
            return original(kind, *args, **kwargs)
        wants_report = kwargs.pop("output_loading_info", False)
        self._is_within = True
        try:
            result = original(kind, *args, output_loading_info=True, **kwargs)
        finally:
            self._is_within = False
        model, report = result if isinstance(result, tuple) else (result, None)
        with self.stage.measuring(self), plain_torch():
            if report:
                self._note_pretrained(model, report, args[0] if args else None)
        return result if wants_report else model

    def _note_pretrained(self, model: Any, report: Any, name: Any) -> None:
        own, missing = weights_of(model), set(report["missing_keys"])
        arrived = [weight for weight in own if weight.key not in missing]
        unexpected = sorted(report["unexpected_keys"])
        checkpoint = self._add(name, arrived)
        checkpoint.note_arrival(model, arrived)
        checkpoint.facts.update(
            loaded=checkpoint.facts["read"],
            receiver=type(model).__name__,
            is_pretrained=True,
            is_given=True,
            arrived=len(arrived),
            matched=len(arrived),
            first=arrived[0].key if arrived else "",
        )
        # Only if most keys differ: a replaced head also causes a few missing and unexpected ones.
        if len(arrived) * 4 < len(own) and len(unexpected) * 2 >= len(own):
            checkpoint.lacking = [weight for weight in own if weight.key in missing]
            checkpoint.facts.update(
                strays=len(checkpoint.lacking), key=unexpected[0], own_key=checkpoint.lacking[0].key
            )

    def _redraw(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        tensor: Any = args[0] if args else kwargs.get("tensor")
        if self.may_measure:
            with self.stage.measuring(self), plain_torch():
                is_plain = type(tensor) in (self._torch.Tensor, self._torch.nn.Parameter)
                for checkpoint in self._open if is_plain else ():
                    weight = checkpoint.weights.has_shape(tensor.shape) and weight_of("", tensor)
                    known = weight and checkpoint.weights.equal_to(weight)
                    if known:
                        checkpoint.redrawn.setdefault(known.key, self.stage.cast.stack())
        return original(*args, **kwargs)

    def before_call(self, call: ModuleCall) -> None:
        if call.parent is not None or all(c.is_used for c in self._checkpoints):
            return
        looks = self._looks[id(call.module)] = self._looks.get(id(call.module), 0) + 1
        if looks <= _LOOKS:
            with plain_torch():
                weights = weights_of(call.module)
            for checkpoint in self._checkpoints:
                found = [own for own in map(checkpoint.weights.equal_to, weights) if own]
                checkpoint.is_used |= any(own.key not in checkpoint.redrawn for own in found)
        if self._open and self._torch.is_grad_enabled():
            self._called[id(call.module)] = call.module

    def after_backward(self, losses: list[Any]) -> None:
        """Judges now, while the weights are still those of the first forward pass."""
        if not self._open:
            return
        self._draws.undo()
        called = list(self._called.values())
        self._called.clear()
        with plain_torch():
            models = [(model, weights_of(model)) for model in self._wholes(called)]
            for checkpoint in self._open:
                checkpoint.is_judged = True
                self._judge(checkpoint, models)

    def _wholes(self, called: list[Any]) -> list[Any]:
        """Returns the models around the `called` modules, as a trainer may call only parts."""
        parts = {id(module) for module in called}
        return [m for m in self.stage.cast.models if any(id(p) in parts for p in m.modules())]

    def _is_loaded(self, weight: SavedWeight) -> bool:
        known = [*self._given, *(checkpoint.weights for checkpoint in self._checkpoints)]
        return any(weights.equal_to(weight) for weights in known)

    def _judge(self, checkpoint: Checkpoint, models: list[tuple[Any, list[SavedWeight]]]) -> None:
        weights, facts = checkpoint.weights, checkpoint.facts
        present = SavedWeights([weight for _, own in models for weight in own])
        checkpoint.is_used |= any(map(present.equal_to, weights.all)) and not checkpoint.redrawn
        fresh = [(m, [w for w in own if not self._is_loaded(w)]) for m, own in models]
        unloaded = SavedWeights([weight for _, own in fresh for weight in own])
        model, fitting = max(
            ((m, [w for w in own if weights.fitting(w)]) for m, own in fresh),
            key=lambda pair: len(pair[1]),
            default=(None, []),
        )
        lost = [w for w in weights.all if w.key in checkpoint.redrawn and not present.equal_to(w)]
        receiver = checkpoint.receiver and checkpoint.receiver()
        trained = {id(part) for model, _ in models for part in model.modules()}
        groups = [weight.group for weight in weights.all]
        facts.update(
            total=max(map(groups.count, set(groups)), default=0),
            fitting=len(fitting),
            gap=checkpoint.gap(self._is_loaded, self.stage.cast),
            still_lacking=sum(unloaded.equal_to(w) is not None for w in checkpoint.lacking),
            lost=len(lost) if any(unloaded.has_shape(w.shape) for w in lost) else 0,
            is_first_lost=any(w.key.endswith(facts.get("first") or "?") for w in lost),
            redrawn=checkpoint.redrawn[lost[0].key] if lost else [],
            is_receiver_trained=id(receiver) in trained,
            is_receiver_frozen=receiver is not None
            and not any(weight.requires_grad for weight in receiver.parameters()),
            is_receiver_loaded=receiver is not None
            and any(map(self._is_loaded, weights_of(receiver))),
        )
        if model is not None:
            cast = self.stage.cast
            facts.update(model=cast.names().get(id(model), ""), built=cast.made_at(model))
            facts.update({} if "key" in facts else _renaming(weights, fitting))

    def on_step(self) -> None:
        """Tells a moving average, which changes without an optimizer, from a fixed teacher."""
        for checkpoint in self._checkpoints:
            checkpoint.steps += checkpoint.is_judged
            receiver = checkpoint.receiver and checkpoint.receiver()
            if receiver is not None and checkpoint.steps == 4 and checkpoint.facts["fitting"]:
                groups = (group for o in self.stage.cast.optimizers for group in o.param_groups)
                held = {id(weight) for group in groups for weight in group["params"]}
                with plain_torch():
                    own = weights_of(receiver)
                is_free = held.isdisjoint(map(id, receiver.parameters()))
                has_moved = bool(own) and not any(map(checkpoint.weights.equal_to, own))
                checkpoint.facts["is_receiver_following"] = is_free and has_moved

    def reading(self) -> dict[str, Any] | None:
        judged = [{**c.facts, "is_used": c.is_used} for c in self._checkpoints if c.is_judged]
        return {"checkpoints": judged} if judged else None


def _renaming(saved: SavedWeights, own: list[SavedWeight]) -> dict[str, Any]:
    """Returns the checkpoint's and the model's names for one same weight."""
    for weight in own:
        found = saved.fitting(weight)
        if found:
            return {"key": found.key, "own_key": weight.key, "group": list(found.group)}
    return {}

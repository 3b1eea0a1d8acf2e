"""Layers that are trained in evaluation mode, and the call that left them in it."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from ...tracking.loops import first_tensor
from ..cast import forward_code
from ..cycle.hearing import Places, around
from ..cycle.watched import weights_of
from ..gauge import Gauge, ModuleCall
from ..stage import Stage


class _Switch:
    """One call of `eval()`. `first_run` is where a layer of its `module` then ran first."""

    def __init__(self, module: Any, place: int) -> None:
        self.module, self.place = weakref.ref(module), place
        self.is_of_loader, self.is_by_flag = _is_under("from_pretrained"), not _is_under("eval")
        self.first_run: tuple[int, bool] | None = None


class _Layer:
    def __init__(self, layer: Any) -> None:
        self.layer = weakref.ref(layer)
        self.is_training = bool(layer.training)
        self.was_meant_to_train = False
        # The call that took it out of training mode, and the latest.
        self.switches: tuple[_Switch, _Switch] | None = None
        # Since its last update: the models that it ran in with gradients, by place.
        self.runs: dict[int, Any] = {}
        self.ran_in_training = False
        self.streak = 0
        # Where it has run with gradients in training mode.
        self.trained_at: set[int] = set()


class Modes(Gauge):
    name = "modes"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._places = Places(self)
        self._layers: dict[int, _Layer] = {}
        self._depends: dict[type, bool] = {}
        self._place: int | None = None
        self._left: dict[tuple[int, int], dict[str, Any]] = {}
        self._in_training = 0

    def install(self, torch: Any) -> None:
        self._torch = torch
        around(self, torch.nn.Module, "train", self._before_switch, self._after_switch)

    def _layer(self, module: Any) -> _Layer | None:
        known = self._layers.get(id(module))
        if known is not None and known.layer() is module:
            return known
        if not self._depends_on_mode(module):
            return None
        self._layers[id(module)] = _Layer(module)
        return self._layers[id(module)]

    def _depends_on_mode(self, module: Any) -> bool:
        nn, kind = self._torch.nn, type(module)
        if isinstance(module, nn.modules.dropout._DropoutNd):
            return bool(module.p)
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            return bool(module.track_running_stats)
        if isinstance(module, (nn.RNNBase, nn.MultiheadAttention)):
            return bool(module.dropout) and getattr(module, "num_layers", 2) > 1
        if kind not in self._depends:
            code = forward_code(module)
            names = getattr(code, "co_names", ())
            is_own = bool(names and self.stage.project.relative(code.co_filename))
            self._depends[kind] = is_own and {"training", "dropout"} <= set(names)
        # A module with a `dropout` layer is left out, since that layer is tracked itself.
        return self._depends[kind] and "dropout" not in module._modules

    def _before_switch(self, args: Any, kwargs: Any) -> None:
        for layer in filter(None, map(self._layer, args[0].modules())):
            layer.is_training = bool(getattr(layer.layer(), "training", False))

    def _after_switch(self, args: Any, kwargs: Any) -> None:
        is_on = args[1] if len(args) > 1 else kwargs.get("mode", True)
        switch = None if is_on else _Switch(args[0], self._places.here())
        for layer in filter(None, map(self._layer, args[0].modules())):
            if switch is None:
                layer.was_meant_to_train, layer.switches = True, None
            elif layer.is_training:
                layer.switches = (switch, switch)
            elif layer.switches and not self._is_meant_to_undo(switch, *layer.switches):
                layer.switches = (layer.switches[0], switch)

    def _is_meant_to_undo(self, switch: _Switch, first: _Switch, latest: _Switch) -> bool:
        """Whether it is the `train(was_training)` that ends an evaluation, not a chosen mode."""
        end, start = (self._places.stacks[each.place] for each in (switch, first))
        is_pair = first.place == latest.place and bool(end and start) and end[:-1] == start[:-1]
        # A call above the `eval()` is not that: it sets the mode for the next turn's training.
        is_below = is_pair and end[-1]["line"] > start[-1]["line"]
        return switch.is_by_flag and is_below and switch.module() is first.module()

    def before_call(self, call: ModuleCall) -> None:
        if call.parent is None:
            self._place = None

    def after_call(self, call: ModuleCall) -> None:
        layer = self._layer(call.module)
        if layer is None or self.stage.is_in_backward:
            return
        output = first_tensor(call.output)
        learns = bool(getattr(output, "requires_grad", False))
        if call.module.training:
            layer.ran_in_training |= learns
            layer.was_meant_to_train |= learns
            layer.switches = None
            if learns:
                layer.trained_at.add(self._outer_place(call))
        elif layer.switches:
            root = call
            while root.parent is not None:
                root = root.parent
            place = self._outer_place(call)
            for switch in layer.switches:
                switch.first_run = switch.first_run or (place, self._torch.is_grad_enabled())
            if learns:
                layer.runs.pop(place, None)
                layer.runs[place] = weakref.ref(root.module)

    def _outer_place(self, call: ModuleCall) -> int:
        """Where the model was called, without the frames of its `forward` methods."""
        if self._place is not None:
            return self._place
        codes = set()
        link: ModuleCall | None = call
        while link is not None:
            codes.add(forward_code(link.module))
            link = link.parent
        frames = self.stage.cast.frames()
        depth = next((n for n, frame in enumerate(frames) if frame.f_code in codes), len(frames))
        self._place = self._places.here(depth)
        return self._place

    def before_update(self, optimizer: Any) -> None:
        held = {id(weight) for weight in weights_of(optimizer)}
        is_held: dict[int, bool] = {}
        counted = set()
        for layer in self._layers.values():
            place, reference = next(reversed(list(layer.runs.items())), (-1, None))
            model = reference() if reference else None
            if layer.ran_in_training:
                counted.add((-1, -1))
                layer.streak = 0
            elif model is not None:
                if id(model) not in is_held:
                    is_held[id(model)] = not held.isdisjoint(map(id, model.parameters()))
                if not is_held[id(model)]:
                    continue
                layer.streak += 1
                counted |= self._note(layer, model, place)
            layer.runs, layer.ran_in_training = {}, False
        self._in_training += (-1, -1) in counted
        for key in counted & self._left.keys():
            self._left[key]["updates"] += 1

    def _note(self, layer: _Layer, model: Any, place: int) -> set[tuple[int, int]]:
        # The first update may follow a validation with gradients on, so it counts only at a line
        # that has trained before.
        if not layer.switches or (layer.streak < 2 and place not in layer.trained_at):
            return set()
        first, latest = layer.switches
        key = (first.place, latest.place)
        if key not in self._left:
            switched = first.module()
            if switched is None or not any(part is model for part in switched.modules()):
                return set()
            names = self.stage.cast.names()
            self._left[key] = {
                "switch": self._places.stacks[first.place],
                "training": self._places.stacks[place],
                "layer": names.get(id(layer.layer()), ""),
                "model": names.get(id(model), ""),
                "updates": layer.streak - 1,
                "was_meant_to_train": layer.was_meant_to_train,
                "is_of_loader": first.is_of_loader,
                "evaluation": self._evaluation(first, layer),
                "is_confirmed": first is not latest and not self._evaluation(latest, layer),
            }
        return {key}

    def _evaluation(self, switch: _Switch, layer: _Layer) -> Any:
        """Returns the stack of the evaluation that followed the switch, or [] if training did."""
        if switch.first_run is None:
            return []
        place, has_gradients = switch.first_run
        is_of_training = has_gradients and place in (layer.trained_at or layer.runs)
        is_new_phase = has_gradients and layer.streak > 1 and place in layer.runs
        return [] if is_of_training or is_new_phase else self._places.stacks[place]

    def reading(self) -> dict[str, Any] | None:
        if not self.stage.updates:
            return None
        return {"left": list(self._left.values()), "updates_in_training": self._in_training}


def _is_under(function: str) -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None

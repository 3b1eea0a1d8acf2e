"""Notices weights that never change, by checking them a few times in a whole run.

Nothing is patched for this, so it knows less than a rehearsal, such as which weights were loaded.
It reports only two cases that are never intended: an optimizer holds the weights of a removed layer
while the model's own stay unchanged, or the optimizers change nothing at all.
"""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .. import peeking
from ..interception.capture import is_capturing_graph
from ..project import Project
from .checksums import checksum
from .modes import NoModes
from .state import scopes

_FIRST_LOOK, _SPACING = 4, 4
_FEWEST_STEPS = 8
# The steps needed while the loop still runs: more than any accumulation or warm-up takes.
_MANY_STEPS = 1000
_MOST_FOLLOWED = 8
_STRAYS = "the optimizer holds weights that are no longer in the model"
# By `id`, as comparing classes may run a metaclass's code.
_OF_NO_INTEREST = set(map(id, (int, float, str, bool, type(None), ModuleType, FunctionType, type)))
_DEEPEST, _WIDEST, _MOST_HOLDERS = 4, 256, 300


class Sighting(NamedTuple):
    step: int
    checksum: float | None


class Weight(NamedTuple):
    tensor: Any
    layer: str
    model: int
    is_training: bool


class Stillness:
    """`due` is the step of the next check. Weights are identified by `id`."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._first: dict[int, Sighting] = {}
        self._moved: set[int] = set()
        self._has_learned = self._is_in_doubt = False
        self._looked_at = 0
        self._versions: int | None = None
        self._remark = ""
        self.due: float = _FIRST_LOOK

    def on_step(self, step: int) -> None:
        if step >= self.due:
            self.due = step * _SPACING
            self._look(step, has_ended=False)

    def on_loop_end(self, step: int) -> None:
        """Checks once more if still undecided, since the model may be freed after its loop."""
        if self._is_in_doubt and step - self._looked_at > self._looked_at // 16:
            self._look(step, has_ended=True)

    def last_word(self, step: int) -> str:
        """Returns the final remark. It checks again, as the only update may come after the loop."""
        if self._remark:
            self._look(step, has_ended=True)
        return self._remark

    def _look(self, step: int, has_ended: bool) -> None:
        if is_capturing_graph():
            return
        self._looked_at, self._is_in_doubt = step, False
        # An error on an unusual model only loses the remark, and must not stop the recording.
        with contextlib.suppress(Exception), NoModes():
            weights, optimizers = _members(self._project)
            groups = [group for optimizer in optimizers for group in optimizer["param_groups"]]
            held = {id(weight): weight for group in groups for weight in group["params"]}
            if not held:
                return
            self._remark = ""
            self._look_for_strays(weights, held, step)
            if not self._has_learned and not self._remark:
                has_rate = any(group.get("lr", 1) for group in groups)
                self._look_for_life(list(held.values()), has_rate, step, has_ended)

    def _look_for_strays(self, weights: dict[int, Weight], held: dict[int, Any], step: int) -> None:
        kind = sys.modules["torch"].nn.Parameter
        gone = [w for key, w in held.items() if key not in weights and type(w) is kind]
        gone = [weight for weight in gone if weight.requires_grad and weight.grad is None]
        in_use = {weight.model for key, weight in weights.items() if key in held}
        unheld = [
            weight
            for key, weight in (weights.items() if gone else ())
            if key not in held and weight.is_training and weight.tensor.requires_grad
            if weight.model in in_use or weight.tensor.grad is not None
        ]
        followed = _spread(unheld)
        if followed:
            steps = self._still_for([*_spread(gone), *(each.tensor for each in followed)], step)
            layers = list(dict.fromkeys(weight.layer for weight in unheld))
            more = f" and {len(layers) - 1} more" if len(layers) > 1 else ""
            if steps >= _FEWEST_STEPS:
                self._say(f"`{layers[0]}`{more} never changed in {steps:,} steps", _STRAYS)

    def _look_for_life(self, held: list[Any], has_rate: bool, step: int, has_ended: bool) -> None:
        followed = _spread([weight for weight in held if weight.requires_grad])
        steps = self._still_for(followed, step)
        # Version counters also reveal weights that were changed and restored between two checks.
        versions = sum(weight._version for weight in held)
        was_written, self._versions = self._versions not in (None, versions), versions
        self._has_learned = steps < 0 or (has_rate and was_written)
        if (
            followed
            and not self._has_learned
            and steps >= (_FEWEST_STEPS if has_ended else _MANY_STEPS)
        ):
            why = "no update reached them" if has_rate else "the learning rate is 0"
            self._say(f"The optimizer's weights never changed in {steps:,} steps", why)

    def _still_for(self, tensors: list[Any], step: int) -> int:
        """Returns for how many steps all have been unchanged, or -1 if one has ever changed."""
        since = 0
        for tensor in tensors:
            now = None if id(tensor) in self._moved else checksum(tensor)
            first = self._first.setdefault(id(tensor), Sighting(step, now))
            if now is None or now != first.checksum:
                self._moved.add(id(tensor))
                return -1
            since = max(since, first.step)
        self._is_in_doubt = True
        return step - since

    def _say(self, what: str, why: str) -> None:
        self._remark = f"{what}: {why}. `torchsleuth rehearse` finds the line."


def _spread(found: list[Any]) -> list[Any]:
    return found[:: len(found) // _MOST_FOLLOWED + 1]


def _members(project: Project) -> tuple[dict[int, Weight], list[dict[str, Any]]]:
    """The weights and the optimizers' attributes that the program's variables lead to."""
    torch: Any = sys.modules["torch"]
    weights: dict[int, Weight] = {}
    optimizers, seen = [], set()
    pending = deque(("", variables, 0) for _, _, variables in scopes(project))
    for _ in range(_MOST_HOLDERS):
        if not pending:
            break
        prefix, variables, depth = pending.popleft()
        for key, value in peeking.named(variables).items():
            kind, name = type(value), f"{prefix}{key}"
            if id(value) in seen or key[:2] == "__" or id(kind) in _OF_NO_INTEREST:
                continue
            seen.add(id(value))
            if issubclass(kind, torch.nn.Module):
                _add_weights(value, name, id(value), weights, seen)
            elif issubclass(kind, torch.Tensor):
                # A parameter that a variable still holds is in use, even outside a module.
                weights.setdefault(id(value), Weight(value, name, 0, False))
                continue
            elif issubclass(kind, torch.optim.Optimizer):
                attributes = peeking.instance_dict(value)
                if "param_groups" in attributes:
                    optimizers.append(attributes)
                    continue
            inner = _parts(value) if depth < _DEEPEST else {}
            pending += [(f"{name}.", inner, depth + 1)] if inner else []
    return weights, optimizers


def _parts(value: Any) -> dict[str, Any]:
    kind = type(value)
    if kind is list or kind is tuple:
        return {str(index): item for index, item in enumerate(value)} if len(value) <= 8 else {}
    found = {} if issubclass(kind, (type, ModuleType)) else peeking.instance_dict(value)
    found = value if kind is dict else found
    return found if dict.__len__(found) <= _WIDEST else {}


def _add_weights(
    module: Any, name: str, model: int, weights: dict[int, Weight], seen: set[int]
) -> None:
    own = peeking.instance_dict(module)
    for tensor in _table(own, "_parameters").values():
        if tensor is not None:
            weights[id(tensor)] = Weight(tensor, name, model, own.get("training") is True)
    for key, part in _table(own, "_modules").items():
        if part is not None and id(part) not in seen:
            seen.add(id(part))
            _add_weights(part, f"{name}.{key}", model, weights, seen)


def _table(attributes: dict[str, Any], name: str) -> dict[str, Any]:
    found: Any = attributes.get(name)
    return peeking.named(found) if issubclass(type(found), dict) else {}

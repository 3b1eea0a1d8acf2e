"""Keeps a record of each trainable weight and each optimizer, also after they are freed."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ...peeking import container_base, items
from ...recording.checksums import checksum, plain_values
from ...resuming.register import holdings, own_weights
from ..cast import Cast, Stack
from .births import Birth, Births

# The second argument of these losses is the target.
_LOSSES = ("MseLoss", "SmoothL1Loss", "HuberLoss", "L1Loss", "BinaryCrossEntropy", "KlDiv")
_MOST_LOOSE = 64
_LARGEST_LOOSE = 2**20
_MOST_NODES = 50_000


class Account:
    """One weight's record. `passes` counts the backward passes that gave it a gradient.

    `sat_out` counts the first updates after such a pass, by any optimizer, and `followers` are
    those optimizers. `offered` counts its own optimizer's updates in which it had a gradient, and
    `starved` those for which it had only ever had zeros or none.
    """

    def __init__(self, weight: Any, birth: Birth, owner: Any) -> None:
        self.birth, self.shape, self.first = birth, tuple(weight.shape), checksum(weight)
        self.owner = None if owner is None else weakref.ref(owner)
        self.name = self.layer = self.container = ""
        self.model = self.passes = self.sat_out = self.offered = self.starved = 0
        self.has_changed = self.has_gradient = self.is_nonzero = self.is_waiting = False
        self.is_evaluated = self.is_prediction = self.is_target = self.is_traced = False
        # The nearest matrix stands in for a bias or a norm's scale, whose values tell no origin.
        self.matrix = self
        self.mark: Any = None
        self.rate = 0.0
        self.holders: set[int] = set()
        self.followers: set[int] = set()
        self.cuts: list[dict[str, Any]] = []

    @property
    def learns(self) -> bool:
        return self.has_changed and self.is_nonzero

    @property
    def likeness(self) -> Any:
        """Equal for weights that began as copies of each other."""
        return (self.matrix.shape, self.matrix.first) if self.matrix.first else self

    def compare(self, weight: Any) -> None:
        """Notes whether the weight has changed. One that cannot be read counts as changed."""
        if not self.has_changed:
            self.has_changed = self.first is None or checksum(weight) != self.first

    def note_gradient(self, weight: Any) -> None:
        self.has_gradient = True
        if not self.is_nonzero:
            values = plain_values(weight.grad)
            self.is_nonzero = values is None or bool(values.max() != 0 or values.min() != 0)


class Stepper:
    """An optimizer. `frozen` has the weights that needed no gradient when it was made."""

    def __init__(self, optimizer: Any, order: int, stack: Stack, frozen: set[Birth]) -> None:
        self.optimizer, self.order, self.stack = weakref.ref(optimizer), order, stack
        self.frozen = frozen
        self.name = type(optimizer).__name__
        self.scheduled: Stack = []
        self.rates: list[float] = []
        self.has_strays = self.holds_layers = False
        self.models: set[int] = set()


class WeightLedger:
    def __init__(self, cast: Cast, births: Births) -> None:
        self._cast, self._births = cast, births
        self._loose: dict[int, Any] = {}
        self.accounts: dict[Birth, Account] = {}
        self.steppers: list[Stepper] = []

    def add_optimizer(self, optimizer: Any) -> None:
        weights = self._cast.weights
        frozen = {self._births.of(weight) for weight in weights if not weight.requires_grad}
        order = next(self._births.clock)
        stepper = Stepper(optimizer, order, self._cast.stack(), frozen)
        stepper.holds_layers = _holds_any(optimizer, weights)
        self.steppers.append(stepper)

    def stepper(self, optimizer: Any) -> Stepper | None:
        return next((s for s in reversed(self.steppers) if s.optimizer() is optimizer), None)

    def account(self, weight: Any) -> Account | None:
        return self.accounts.get(self._births.of(weight))

    def open_accounts(self) -> Iterator[tuple[Any, Account]]:
        """Yields the live trainable weights that have not yet been seen to learn."""
        found = {id(w): (w, None) for w in (*self._loose.values(), *self._cast.held)}
        found.update((id(w), (w, m)) for m in self._cast.modules for w in own_weights(m).values())
        for weight, owner in found.values():
            account = self.account(weight)
            if account is None and weight.requires_grad and weight.is_leaf and _is_made(weight):
                birth = self._births.of(weight)
                account = self.accounts[birth] = Account(weight, birth, owner)
            if account and not account.learns:
                yield weight, account

    def read_graph(self, losses: list[Any]) -> list[Any]:
        """Notes which weights only make targets, and returns the parameters behind the losses."""
        starts = [loss.grad_fn for loss in losses if getattr(loss, "grad_fn", None)]
        seen = set(starts)
        targets: list[Any] = []
        predicting, others = _leaves(starts, seen, targets), _leaves(targets, seen, None)
        known = set(map(id, self._cast.weights))
        kind = sys.modules["torch"].nn.Parameter
        parameters = [leaf for leaf in (*predicting, *others) if isinstance(leaf, kind)]
        for leaf in parameters:
            is_loose = id(leaf) not in known and not self._births.of(leaf).is_passing
            if is_loose and len(self._loose) < _MOST_LOOSE and leaf.numel() <= _LARGEST_LOOSE:
                self._loose[id(leaf)] = leaf
        roles = {**{id(leaf): False for leaf in others}, **{id(leaf): True for leaf in predicting}}
        for weight, account in self.open_accounts():
            account.is_prediction |= roles.get(id(weight)) is True
            account.is_target |= roles.get(id(weight)) is False
        return parameters

    def note_holders(self) -> None:
        """Notes each weight's optimizers, and "strays": held weights in no model that learns."""
        models = [[self.account(w) for w in _weights_in(model)] for model in self._cast.models]
        learning = [model for model in models if any(a and a.has_gradient for a in model)]
        in_use = {account for model in learning for account in model}
        for stepper in self.steppers:
            held = [self.account(weight) for weight, _ in holdings(stepper.optimizer())]
            for account in filter(None, held):
                account.holders.add(stepper.order)
            if held:
                stepper.has_strays = any(
                    a and a not in in_use and (a.owner or a.passes < 2) for a in held
                )

    def describe(self) -> None:
        """Names and the like, which can only be found while the program runs. It is slow."""
        names, containers = self._cast.names(), _containers(self._cast.modules)
        variables = self._cast.variables() if self._loose else {}
        for stepper in self.steppers:
            stepper.name = names.get(id(stepper.optimizer()), stepper.name)
        for weight, account in self.open_accounts():
            owner = account.owner() if account.owner else None
            account.name = names.get(id(weight)) or variables.get(id(weight), "Parameter")
            account.layer = names.get(id(owner), "")
            account.is_evaluated = owner is not None and not owner.training
            account.container = containers.get(id(weight), "")
        for model in self._cast.models:
            accounts = [a for a in map(self.account, _weights_in(model)) if a]
            matrix = next((account for account in accounts if len(account.shape) > 1), None)
            for account in accounts:
                matrix = account if len(account.shape) > 1 else matrix
                account.model, account.matrix = accounts[0].birth.order, matrix or account
                account.container = containers.get(id(model), account.container)
            for stepper in self.steppers if accounts else ():
                if _holds_any(stepper.optimizer(), _weights_in(model)):
                    stepper.models.add(accounts[0].model)


def _holds_any(optimizer: Any, weights: list[Any]) -> bool:
    return not {id(weight) for weight, _ in holdings(optimizer)}.isdisjoint(map(id, weights))


def _is_made(weight: Any) -> bool:
    return not type(weight).__name__.startswith("Uninitialized")


def _weights_in(model: Any) -> list[Any]:
    """Avoids `model.parameters()`, which a model may override."""
    parts = sys.modules["torch"].nn.Module.named_modules(model)
    return [weight for _, part in parts for weight in own_weights(part).values()]


def _leaves(pending: list[Any], seen: set[Any], targets: list[Any] | None) -> list[Any]:
    """Walks the graph to its leaves. Edges into losses' targets go to `targets`, if given."""
    found = []
    while pending and len(seen) < _MOST_NODES:
        node = pending.pop()
        seen.add(node)
        found += [node.variable] if hasattr(type(node), "variable") else []
        edges = [inner for inner, _ in node.next_functions]
        if targets is not None and edges[:1] != [None] and type(node).__name__.startswith(_LOSSES):
            edges, aside = edges[:1], edges[1:2]
            targets += filter(None, aside)
        fresh = {inner for inner in edges if inner is not None} - seen
        seen |= fresh
        pending += fresh
    return found


def _containers(modules: list[Any]) -> dict[int, str]:
    """Maps what a module keeps in a plain list or dict to the attribute that holds it."""
    found: dict[int, str] = {}
    for module in modules:
        for key, value in list(vars(module).items()):
            is_own = key in ("_parameters", "_modules", "_buffers", "_flat_weights")
            if not is_own and container_base(type(value)) and len(value) <= 1024:
                members = dict.values(value) if isinstance(value, dict) else items(value)
                found.update((id(member), key) for member in members)
    return found

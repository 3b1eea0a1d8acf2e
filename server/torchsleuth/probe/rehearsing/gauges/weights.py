"""Follows each weight until it has had a gradient and has changed, which most do in one step."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from ...inspection.pausing import plain_torch
from ...interception import Patches, calls
from ...resuming.register import holdings
from ..gauge import Gauge
from ..stage import Stage
from ..weighing.births import Birth, Births
from ..weighing.cuts import CutTracer
from ..weighing.ledger import Account, Stepper, WeightLedger
from ..weighing.rounding import Rounding

_FIRST_PASSES = 6
# Weights are traced once they have had no gradient for this many of their optimizer's updates.
_PATIENCE = 2
_MOST_TRACED_STEPS = 6
_MOST_TRACES = 3
_MOST_REPORTED = 2000
_MOST_CUTS = 4


class WeightsGauge(Gauge):
    name = "weights"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._births = Births(stage, self._on_wrap)
        self._ledger = WeightLedger(stage.cast, self._births)
        self._roundings: dict[Stepper, Rounding] = {}
        self._passes = self._traces = self._traced_steps = 0
        self._tracer: CutTracer | None = None
        self._patches = Patches()
        self._traced: dict[int, Account] = {}
        self._passing: Counter[tuple[Any, ...]] = Counter()
        self._counted: set[Birth] = set()
        self._backwards: list[Any] = []
        self._updates: list[Any] = []

    def install(self, torch: Any) -> None:
        self._births.install(torch)
        schedulers = torch.optim.lr_scheduler
        base = getattr(schedulers, "LRScheduler", None) or schedulers._LRScheduler
        Patches().wrap(base, "__init__", self._schedule)
        Patches().wrap(torch.optim.Optimizer, "__init__", self._make_optimizer)

    def _make_optimizer(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        with self.stage.measuring(self), plain_torch():
            self._ledger.add_optimizer(optimizer)

    def _schedule(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        original(scheduler, *args, **kwargs)
        stepper = self._ledger.stepper(getattr(scheduler, "optimizer", self))
        if stepper:
            stepper.scheduled = self.stage.cast.stack()

    def before_backward(self, losses: list[Any]) -> None:
        self._passes += 1
        _add(self._backwards, self.stage.cast.stack()[-1:])
        with plain_torch():
            if self._passes <= _FIRST_PASSES:
                self._count_new(self._ledger.read_graph(losses))
            for weight, account in self._ledger.open_accounts():
                account.mark = _mark(weight)
            if self._tracer:
                self._note_cuts(self._tracer, losses)

    def _count_new(self, parameters: list[Any]) -> None:
        """Counts lines that make a new weight for each pass, which no `Account` can follow."""
        held = set(map(id, self.stage.cast.held))
        births = {self._births.of(w) for w in parameters if id(w) not in held} - self._counted
        self._counted |= births
        self._passing.update({(_frozen(birth.stack), birth.is_passing) for birth in births})

    def _note_cuts(self, tracer: CutTracer, losses: list[Any]) -> None:
        """Keeps the cuts of the last loss before an update, as a GAN's first is cut on purpose."""
        found: dict[int, list[Any]] = {}
        for key, cut in tracer.reaching(losses):
            _add(found.setdefault(key, []), cut)
        for key, cuts in found.items():
            if not self._traced[key].is_traced:
                self._traced[key].cuts = cuts[-_MOST_CUTS:]

    def after_backward(self, losses: list[Any]) -> None:
        is_due = False
        with plain_torch():
            for weight, account in self._ledger.open_accounts():
                if _mark(weight) not in (None, account.mark):
                    account.note_gradient(weight)
                    account.passes += 1
                    account.is_waiting = True
                    if _is_power_of_two(account.passes):
                        account.compare(weight)
                    is_due |= account.passes > 2 and not (account.has_changed or account.name)
            if is_due or _is_power_of_two(self._passes):
                self._ledger.note_holders()
            if is_due:
                self._ledger.describe()

    def before_update(self, optimizer: Any) -> None:
        stepper = self._ledger.stepper(optimizer)
        if stepper is None:
            return
        _add(self._updates, self.stage.cast.stack()[-1:])
        with plain_torch():
            rates = {id(w): float(group.get("lr") or 0) for w, group in holdings(optimizer)}
            stepper.rates.append(max(rates.values(), default=0.0))
            for weight, account in self._ledger.open_accounts():
                if account.is_waiting:
                    account.is_waiting = False
                    account.sat_out += 1
                    account.followers.add(stepper.order)
                if id(weight) in rates:
                    account.holders.add(stepper.order)
                    account.rate = max(account.rate, rates[id(weight)])
                    if weight.grad is not None:
                        account.note_gradient(weight)
                        account.offered += 1
                    account.starved += weight.requires_grad and not account.is_nonzero
            self._roundings.setdefault(stepper, Rounding(self._births)).before(optimizer)

    def after_update(self, optimizer: Any) -> None:
        stepper = self._ledger.stepper(optimizer)
        if stepper is None:
            return
        with plain_torch():
            self._roundings[stepper].after(optimizer)
            accounts = list(self._ledger.open_accounts())
            for weight, account in accounts:
                if stepper.order in account.holders and _is_power_of_two(account.offered):
                    account.compare(weight)
                if account.starved and _is_power_of_two(account.starved):
                    account.compare(weight)
            self._steer_tracer(stepper, accounts)
        # Listeners are switched here, the only point that is surely outside any torch call.
        if bool(self._patches) != (self._tracer is not None):
            self._patches.undo()
            if self._tracer:
                self._patches.wrap(sys.modules["torch"], "from_numpy", self._from_numpy)
            calls.set_listening(self._hear, self._tracer is not None)

    def _steer_tracer(self, stepper: Stepper, accounts: list[tuple[Any, Account]]) -> None:
        """Tracing is slow, so it runs from one update to the next, for starved weights only."""
        for account in self._traced.values():
            account.is_traced |= stepper.order in account.holders
        if self._tracer and not all(account.is_traced for account in self._traced.values()):
            return
        starved = {id(w): a for w, a in accounts if a.starved and not a.is_nonzero}
        self._tracer, self._traced = None, {k: a for k, a in starved.items() if not a.is_traced}
        is_due = any(account.starved >= _PATIENCE for account in self._traced.values())
        if is_due and self._traces < _MOST_TRACES:
            self._traces, self._traced_steps = self._traces + 1, 0
            self._tracer = CutTracer(self.stage, list(self._traced))
            self._ledger.describe()
        else:
            self._traced = {}

    def _from_numpy(self, original: Any, array: Any) -> Any:
        result = original(array)
        self._hear("from_numpy", (), {}, result)
        return result

    def _hear(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        stage = self.stage
        if self._tracer and stage.is_programs_turn and not stage.is_in_backward:
            with stage.measuring(self), plain_torch():
                self._tracer.hear(name, args, kwargs, result)

    def _on_wrap(self, data: Any, weight: Any) -> None:
        self._hear("Parameter", (data,), {}, weight)

    def on_step(self) -> None:
        if self._tracer:
            self._tracer.end_step()
            self._traced_steps += 1
            if self._traced_steps > _MOST_TRACED_STEPS:
                self._tracer = None

    def reading(self) -> dict[str, Any] | None:
        if not self._passes:
            return None
        with plain_torch():
            for weight, account in self._ledger.open_accounts():
                account.compare(weight)
        accounts = list(self._ledger.accounts.values())
        idle = [a for a in accounts if a.name and (a.cuts or a.passes) and not a.learns]
        originals = {account.likeness: account.matrix for account in accounts if account.learns}
        return {
            "passes": self._passes,
            "learning": sum(account.learns for account in accounts),
            "idle": [self._described(account, originals) for account in idle[:_MOST_REPORTED]],
            "optimizers": [self._summed_up(each, accounts) for each in self._ledger.steppers],
            "remade": [
                {"stack": [dict(place) for place in stack], "passes": passes, "is_layer": is_layer}
                for (stack, is_layer), passes in self._passing.items()
                if passes > 1
            ],
            "backward_lines": [place for stack in self._backwards for place in stack],
            "update_lines": [place for stack in self._updates for place in stack],
        }

    def _described(self, account: Account, originals: dict[Any, Account]) -> dict[str, Any]:
        birth = account.birth
        plain = ("name", "layer", "container", "model", "passes", "sat_out", "offered", "starved")
        flags = ("has_changed", "has_gradient", "is_nonzero", "is_evaluated")
        return {
            **{key: getattr(account, key) for key in (*plain, *flags, "rate", "cuts")},
            "order": birth.order,
            "made": birth.stack,
            "is_copy": originals.get(account.likeness, account.matrix) is not account.matrix,
            "is_loaded": birth.is_loaded,
            "is_target": account.is_target and not account.is_prediction,
            "holders": sorted(account.holders),
            "followers": sorted(account.followers),
            "frozen_for": [each.order for each in self._ledger.steppers if birth in each.frozen],
        }

    def _summed_up(self, stepper: Stepper, accounts: list[Account]) -> dict[str, Any]:
        held = [account for account in accounts if stepper.order in account.holders]
        rounding = self._roundings.get(stepper)
        return {
            "name": stepper.name,
            "order": stepper.order,
            "made": stepper.stack,
            "scheduled": stepper.scheduled,
            "rates": stepper.rates,
            "models": sorted(stepper.models),
            "holds_layers": stepper.holds_layers,
            "learning": sum(account.learns for account in held),
            "has_strays": stepper.has_strays,
            "is_shared": bool(held) and all(len(account.holders) > 1 for account in held),
            "rounding": rounding.facts if rounding else None,
        }


def _mark(weight: Any) -> tuple[int, int] | None:
    """Returns a value that changes once a backward pass has added to the gradient."""
    gradient = weight.grad
    return None if gradient is None else (id(gradient), gradient._version)


def _is_power_of_two(count: int) -> bool:
    return count > 0 and not count & (count - 1)


def _frozen(stack: Any) -> tuple[Any, ...]:
    return tuple(tuple(place.items()) for place in stack)


def _add(known: list[Any], entry: Any) -> None:
    if entry not in known:
        known.append(entry)

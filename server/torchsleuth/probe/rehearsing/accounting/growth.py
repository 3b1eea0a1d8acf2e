"""Finds the lines whose tensors pile up from turn to turn of a loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .keepers import Keeper, find_keepers
from .ledger import Site

if TYPE_CHECKING:
    from ...tracking.loops import Loop
    from ..stage import Stage
    from .accountant import Accountant

# The first turn is not counted, since it allocates gradients and the optimizer's state.
_LEAST_RISES = 3
_LEAST_SHARE_RISING = 0.6
_OPENING = 4
_MOST_SAMPLES = 128
_MOST_PASSES = 4


class Pass:
    """One execution of a loop. `samples` hold the live bytes by site as each turn began.

    For each sample, `turns` has the turn's number in the real run, `highs` its peak, and `nodes`
    its first autograd node. `starts` has the turn of each enclosing pass (`around`) in which this
    began.
    """

    def __init__(self, loop: Loop, around: list[Pass]) -> None:
        self.loop, self.around, self.index = loop, around, -1
        self.starts = [len(p.samples) + (p.index != p.loop.index) for p in around]
        self.samples: list[dict[Site, int]] = []
        self.turns: list[int] = []
        self.highs: list[int] = []
        self.nodes: list[int] = []
        self.keepers: list[Keeper] | None = None
        self.first_rates: dict[Site, int] = {}
        self.course: Any = None
        self.last_turn = self.foreseen_turns = 0

    def rates(self) -> dict[Site, int]:
        """Returns bytes per turn for the lines whose memory never fell and is still rising."""
        samples, rates = self.samples[1:], {}
        for site in samples[-1] if len(samples) > _LEAST_RISES else ():
            if samples[-1][site] > samples[-3].get(site, 0):
                sizes = [sample.get(site, 0) for sample in samples]
                changes = [after - before for before, after in zip(sizes, sizes[1:])]
                rises = sorted(change for change in changes if change > 0)
                enough = max(_LEAST_RISES, _LEAST_SHARE_RISING * len(changes))
                if min(changes) >= 0 and len(rises) >= enough:
                    # The median, since after skipped turns a growing tensor jumps by many turns'
                    # worth.
                    rates[site] = rises[len(rises) // 2] * len(rises) // len(changes)
        return rates


class Growths:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        # The number of loops around the running model. Loops inside it are not followed.
        self.depth = 0
        self._running: list[Pass] = []
        self._passes: dict[str, list[Pass]] = {}
        self._differentiated: dict[int, tuple[int, int]] = {}

    def follow(self, accountant: Accountant, node: int) -> None:
        """Called before each allocation. `node` is the number of autograd's next node."""
        loops, running = self._stage.tracker.stack, self._running
        if self._stage.call is not None:
            loops = loops[: self.depth]
        if running and loops and running[-1].loop is loops[-1]:
            if running[-1].index == loops[-1].index:
                return
        elif not (running or loops):
            return
        ledger = accountant.ledger
        ledger.strike_loans()
        ledger.settle()
        for each in running:
            if each.highs:
                each.highs[-1] = max(each.highs[-1], ledger.high)
        ledger.high = 0
        kept = [each for each, loop in zip(running, loops) if each.loop is loop]
        self._running = running = kept
        for loop in loops[len(kept) :]:
            running.append(self._begin(loop, list(running)))
        for each in running:
            if each.index != each.loop.index:
                self._sample(each, accountant, node)

    def _sample(self, each: Pass, accountant: Accountant, node: int) -> None:
        loop, real = each.loop, self._stage.real
        each.index, each.last_turn = loop.index, real.turn(loop)
        each.course, each.foreseen_turns = real.courses.get(loop), real.turns(loop)
        if len(each.samples) < _MOST_SAMPLES:
            each.samples.append(dict(accountant.ledger.by_site))
            each.turns.append(each.last_turn)
            each.highs.append(0)
            each.nodes.append(node)
            each.first_rates = each.rates() if each.keepers is None else each.first_rates
            if each.first_rates and each.keepers is None:
                each.keepers = self._keepers(accountant, each, set(each.first_rates))

    def _length(self, each: Pass) -> int:
        """Returns the loop's number of turns in the real run, or 0 if that is not known."""
        was_left = each.course is not None and each.course.route.was_left
        is_unfinished = was_left or each.loop in self._stage.tracker.stack
        has_no_last = each.loop.exhausted and each.index == each.loop.index
        return each.foreseen_turns if is_unfinished else each.last_turn + 1 - has_no_last

    def _begin(self, loop: Loop, around: list[Pass]) -> Pass:
        each, earlier = Pass(loop, around), self._passes.setdefault(loop.site.name, [])
        if len(earlier) < _MOST_PASSES:
            earlier.append(each)
        else:
            each.keepers = []
        return each

    def _keepers(self, accountant: Accountant, each: Pass, sites: set[Site]) -> list[Keeper]:
        known = (other.keepers for other in self._passes[each.loop.site.name])
        return next(filter(None, known), None) or find_keepers(
            self._stage, accountant, sites, each.nodes
        )

    def reading(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        claimed: set[Site] = set()
        for passes in sorted(self._passes.values(), key=lambda some: -len(some[0].around)):
            each = next((p for p in passes if p.first_rates), passes[0])
            refilled = {site for k in each.keepers or () if k.is_refilled for site in k.sites}
            rates = {site: rate for site, rate in each.first_rates.items() if site in refilled}
            rates = {s: rate for s, rate in {**rates, **each.rates()}.items() if s not in claimed}
            is_one_graph = bool(rates) and not each.loop.trains and self._is_differentiated(each)
            # In one graph, only summed losses count: each could be backpropagated at once.
            keepers = each.keepers or []
            if rates and (not is_one_graph or (keepers and all(k.is_scalar for k in keepers))):
                claimed.update(rates)
                described = self._describe(each, passes, rates)
                found += [{**growth, "is_one_graph": is_one_graph} for growth in described]
        return sorted(found, key=lambda growth: -growth["per_step"])

    def note_backward(self, task: int, node: int) -> None:
        first, last = self._differentiated.get(task, (node, node))
        self._differentiated[task] = min(first, node), max(last, node)

    def _is_differentiated(self, each: Pass) -> bool:
        """Whether one backward pass covers the loop's turns, as for a loop over time steps."""
        begin, end = each.nodes[1], each.nodes[-1]
        return any(first < end and last >= begin for first, last in self._differentiated.values())

    def _describe(
        self, each: Pass, passes: list[Pass], rates: dict[Site, int]
    ) -> list[dict[str, Any]]:
        rate, first, found = sum(rates.values()), each.samples[0], []
        inherited = sum(first.get(site, 0) for site in rates)
        start = (
            max(high - rate * turn for turn, high in zip(each.turns[:_OPENING], each.highs))
            - inherited
        )
        for keeper in [*(each.keepers or ()), Keeper("", set(rates))]:
            own = {site: rates.pop(site) for site in keeper.sites if site in rates}
            if own:
                turns = self._turns(each, passes, own, keeper)
                limited = [n for n in (turns, keeper.limit) if n]
                found.append(
                    {
                        "per_step": sum(own.values()),
                        "stack": stack_json(max(own, key=lambda site: own[site])),
                        "trains": each.loop.trains,
                        "start": start,
                        "turns": min(limited, default=0),
                        "keepers": [k.name for k in each.keepers or () if k.sites & set(own)][:8],
                        "with_graph": keeper.has_graph,
                        "by_key": keeper.is_keyed,
                    }
                )
        return found

    def _turns(self, each: Pass, passes: list[Pass], sites: dict[Site, int], keeper: Keeper) -> int:
        """Returns for how many turns the growth would last in the real run, or 0 if unknown."""
        turns = self._length(each)
        for depth in reversed(range(len(each.around))):
            outer = each.around[depth]
            turn_of = {c.starts[depth]: c for c in reversed(passes) if outer in c.around}
            pairs = [(c, turn_of[at + 1]) for at, c in turn_of.items() if at + 1 in turn_of]
            is_regular = len(turn_of) >= min(len(outer.samples) - 1, _MOST_PASSES)
            if not (pairs and is_regular) or not all(
                _is_inherited(a, b, sites, keeper) for a, b in pairs
            ):
                break
            turns *= self._length(outer) or 1
        return turns


def _is_inherited(earlier: Pass, later: Pass, sites: dict[Site, int], keeper: Keeper) -> bool:
    """Whether what one pass piled up is still there once the next is under way."""
    if not earlier.samples or len(later.samples) < 2:
        return False
    *before, after = (
        sum(s.get(site, 0) for site in sites) for s in (*earlier.samples, later.samples[1])
    )
    return after > (1.5 * sum(sites.values()) if keeper.limit else max(before))


def stack_json(site: Site) -> list[dict[str, Any]]:
    return [{"path": path, "line": line} for path, line in reversed(site) if path]

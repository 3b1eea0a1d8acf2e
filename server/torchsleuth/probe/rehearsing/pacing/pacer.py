"""Follows the loops that train or run a model, and leaves out the turns that are not chosen."""

from __future__ import annotations

import ast
import contextlib
import time
from collections import Counter, deque
from collections.abc import Iterator
from itertools import cycle, islice
from threading import get_ident
from typing import TYPE_CHECKING, Any, Callable

from ... import inspection
from ...interception import Patches, hide_own_frames
from ...recording.ranks import current_rank
from ...tracking import hooks
from ...tracking.loops import Loop
from ..terms import OPENING
from . import rewriting
from .accord import Accord
from .choosing import INFERS, LEAVE, SHORT_INFERENCE, TRAINS, WARM_UP, WARMS_UP, Chooser
from .course import STEPS, UPDATES, Course, Route
from .coverage import Coverage
from .gates import Gate, Gates
from .sources import LoaderIterators
from .tallies import Tallies, most_repeats

if TYPE_CHECKING:
    from ..stage import Stage

# Beyond this many backward passes in one turn, the training loop is in an untracked library.
_MOST_PASSES_IN_A_TURN = 100
_MOST_NOTED = 40
# By whether the first attempt reached a stream's end, since later attempts must do the same.
_DRAIN_SECONDS = {None: 2.0, True: 20.0, False: 0.0}


class Pacer:
    """The options may list the loops to run `whole`, and the lines whose errors are `excused`."""

    def __init__(self, stage: Stage, folder: str, stop: Callable[[str], None]) -> None:
        self._stage, self._tracker, self._real = stage, stage.tracker, stage.real
        self._options, self._stop = stage.options, stop
        self.accord = Accord(folder)
        self._loaders, self._tallies = LoaderIterators(), Tallies(stage.project)
        self._gates = Gates(self._is_heard, self._on_gate)
        self._coverage = Coverage()
        self._routes: dict[tuple[str, str], Route] = {}
        self._latest_kinds: dict[str, str] = {}
        # For each running loop: the counts of inferences and draws at its start, and its grad mode.
        self._before: dict[Loop, tuple[int, int, bool]] = {}
        self._gathered: dict[str, Course] = {}
        self._is_trained: dict[tuple[int, int], bool] = {}
        self._calls: Counter[tuple[Any, ...]] = Counter()
        self._torch: Any = None
        self._inferences = self._passes_at_turn = 0
        self._has_drained = False
        self._chooser = Chooser(stage, self._coverage)
        # Only for the server, to tell what running more would cost.
        self._step_times: deque[float] = deque(maxlen=64)

    def publish(self) -> None:
        hooks.extend(
            is_pacing=False,
            is_leaving=False,
            marks=self._coverage.marks,
            excused=contextlib.suppress(Exception, SystemExit),
            operand=self._gates.operand,
            compared=self._gates.compared,
            looked_up=self._gates.looked_up,
            bisected=self._gates.bisected,
            divided=self._gates.divided,
            grew=self._grew,
            leaves=self._leaves,
            through=self._through,
            filled=self._filled,
        )

    def install(self, torch: Any) -> None:
        self._torch = torch
        self._loaders.install(torch)
        self._tallies.install(torch)
        Patches().wrap(torch.nn.Module, "__call__", self._call)
        Patches().wrap(torch.optim.lr_scheduler.OneCycleLR, "get_lr", self._get_rate)

    def _get_rate(self, original: Any, scheduler: Any) -> Any:
        """Adds a gate for `OneCycleLR`, the only scheduler that raises past its last step."""
        self._gates.operand("OneCycleLR", 0, scheduler.last_epoch)
        self._gates.compared(("OneCycleLR", ">", True, ()), scheduler.total_steps)
        return original(scheduler)

    def prepare(self, path: str, tree: ast.Module) -> None:
        if path in rewriting.FRAMEWORKS:
            rewriting.prepare_framework(path, tree)
            return
        self._tallies.learn(tree)
        excused = [line for file, line in self._options.get("excused", ()) if file == path]
        self._coverage.blocks += rewriting.prepare_own(path, tree, excused)

    def _call(*given: Any, **kwargs: Any) -> Any:
        self, original, module = given[:3]
        if self._stage.call is None and self._stage.is_programs_turn:
            is_inference = not self._torch.is_grad_enabled() or not module.training
            if (is_inference or self._is_over_batches()) and not self._makes_data(module):
                self._inferences += 1
        return original(*given[2:], **kwargs)

    def _makes_data(self, module: Any) -> bool:
        """Whether the call prepares data: before training, any untrained model's call does."""
        stack = self._tracker.stack
        if self._tracker.all_passes or (stack and self._is_frameworks(stack[-1])):
            return False
        optimizers = self._stage.cast.optimizers
        key = (id(module), len(optimizers))
        if key not in self._is_trained:
            groups = (group for each in optimizers for group in each.param_groups)
            held = {id(weight) for group in groups for weight in group["params"]}
            with inspection.paused():
                weights = (weight for weight in module.parameters() if id(weight) in held)
                self._is_trained[key] = any(weight.requires_grad for weight in weights)
        return not self._is_trained[key]

    def _is_over_batches(self) -> bool:
        """Whether the loop draws batches. If not, a model with gradients may be unrolling."""
        before = self._before.get(self._tracker.stack[-1]) if self._tracker.stack else None
        return before is not None and before[1] != self._loaders.draws

    def on_enter(self, loop: Loop) -> None:
        if self._torch is not None and self._stage.call is None and not self._stage.is_in_backward:
            may_train = self._torch.is_grad_enabled()
            self._before[loop] = (self._inferences, self._loaders.draws, may_train)

    def on_exit(self, loop: Loop) -> None:
        self._before.pop(loop, None)
        course = self._real.courses.pop(loop, None)
        if course is not None:
            course.route.ran += course.ran + (loop.iterator is not None and not loop.exhausted)
            course.route.seconds += time.monotonic() - course.began
            if course.skips and "[" in loop.site.name:
                self._gathered[loop.site.name] = course
        if loop.trains:
            self._real.note_pass(loop)
        self._show_state(without=loop)

    def _show_state(self, without: Loop | None = None) -> None:
        courses = self._real.courses
        is_leaving = any(course.is_leaving for course in courses.values())
        hooks.extend(is_pacing=bool(courses), is_leaving=is_leaving)
        is_training = any(loop.trains for loop in self._tracker.stack if loop is not without)
        hooks.extend(
            marks=self._coverage.marks_in_training if is_training else self._coverage.marks
        )

    def on_step(self) -> None:
        self._step_times.append(time.monotonic())
        for course in self._real.courses.values():
            course.quiet_turns = 0
        is_whole = "*" in self._options.get("whole", ())
        if (
            self._tracker.all_passes - self._passes_at_turn > _MOST_PASSES_IN_A_TURN
            and not is_whole
        ):
            self._stop("unfollowed")

    def on_turn(self, loop: Loop) -> None:
        if loop.trains:
            self._passes_at_turn = self._tracker.all_passes
        kind = self._kind(loop)
        if not kind:
            return
        course = self._real.courses.get(loop)
        if course is None or course.route.kind != kind:
            course = self._begin(loop, kind, course)
        whole = self._options.get("whole", ())
        course.quiet_turns += 1
        # Checks only now and then in a long loop without steps, like an RL episode, for speed.
        is_resting = course.quiet_turns > WARM_UP and course.quiet_turns % WARM_UP >= OPENING
        if loop.site.name in whole or "*" in whole or is_resting:
            return
        try:
            with inspection.paused(), hooks.suspended():
                self._pace(course, kind)
        except Exception as error:
            self._stage.faults.setdefault("pacing", repr(error)[:300])
            course.let_go()
            self._leave(course)
        finally:
            course.let_go()

    def _kind(self, loop: Loop) -> str:
        """Empty for a loop that has to run as it is, such as one that prepares data."""
        if loop.trains:
            return TRAINS
        before, latest = self._before.get(loop), self._latest_kinds.get(loop.site.name, "")
        if before is None:
            return ""
        inferences, draws, may_train = before
        if self._inferences == inferences:
            return latest if loop.index < 2 and latest != WARMS_UP else ""
        if self._tracker.all_passes:
            return INFERS
        if not may_train:
            return INFERS
        if self._loaders.draws != draws:
            return INFERS if loop.index >= OPENING else ""
        return WARMS_UP if loop.index >= WARM_UP - OPENING else ""

    def _is_frameworks(self, loop: Loop) -> bool:
        return loop.site.name.partition(":")[0] in rewriting.FRAMEWORKS

    def _begin(self, loop: Loop, kind: str, former: Course | None) -> Course:
        """Starts a course. A loop can change kind, as from warming up to training."""
        name = loop.site.name
        self._latest_kinds[name] = kind
        stack = self._stage.cast.stack()
        if (name, kind) not in self._routes:
            self._routes[name, kind] = Route(name, kind, stack[-1] if stack else None)
        route = self._routes[name, kind]
        route.passes += 1
        course = self._real.courses[loop] = Course(loop, route, self._loaders)
        if kind != TRAINS:
            # Counted by caller, as one rank may also run the loop from a call that only it makes.
            call = (name, loop.first_step, *(frame["line"] for frame in stack[:-1]))
            self._calls[call] += 1
            course.origin = (call, self._calls[call])
        if former and former.skipped:
            former.route.ran += former.ran
            course.skipped = loop.index
        elif former:
            former.route.passes -= 1
        self._show_state()
        return course

    def _is_heard(self) -> bool:
        return not hooks.is_compiling() and self._stage.is_programs_turn

    def _on_gate(self, gate: Gate, value: int) -> None:
        is_nested = False
        for loop in reversed(self._tracker.stack):
            course = self._real.courses.get(loop)
            if course is not None and course.is_watched:
                course.see_gate(gate, value, is_nested)
                is_nested |= loop.index > 0 or loop.site.trains

    def _grew(self, place: str) -> None:
        if self._is_heard() and self._tracker.stack:
            course = self._real.courses.get(self._tracker.stack[-1])
            if course is not None and course.is_watched and course.route.kind == TRAINS:
                course.see_growth(place)

    def _pace(self, course: Course, kind: str) -> None:
        real, loop = self._real, course.loop
        course.look(self._tallies.read(), real.step, self._stage.updates + real.skipped_updates)
        if kind == TRAINS and loop is self._tracker.stack[0]:
            gap, steps = course.rate(STEPS)
            real.foreseen_steps = real.step + (course.turns_left() or 0) * steps // gap
        if not loop.index or (kind == TRAINS and self._tracker.step < OPENING):
            return
        occasion = (loop.site.name, loop.first_step, course.origin, loop.index)
        turns = self.accord.settle(occasion, self._chooser.propose(course, kind), kind == TRAINS)
        if not turns:
            return
        turns = self._drained(course, turns)
        if kind == TRAINS and self._chooser.opening is None:
            self._chooser.opening = self._tracker.step
        if course.route.first_cut is None:
            course.route.first_cut = self._tracker.step
        if turns == LEAVE:
            self._leave(course)
        else:
            course.skip(turns)
            steps, updates = (turns * n // gap for gap, n in map(course.rate, (STEPS, UPDATES)))
            if kind == TRAINS:
                real.note_skip(steps, updates)
        self._stage.tell("on_skip", loop)

    def _drained(self, course: Course, turns: int) -> int:
        """Reads a stream to its last batch if that is quick, at most once for each loop."""
        streams, left = [s for s in course.streams() if s.is_decisive], course.turns_left()
        is_at_end = turns == LEAVE if left is None else turns == left - 1
        if len(streams) != 1 or not is_at_end or course.route.was_drained:
            return turns
        if current_rank() is not None or course.loop is not self._tracker.stack[-1]:
            return turns
        course.route.was_drained = True
        seconds = _DRAIN_SECONDS[self._options.get("drains")]
        rest = self._loaders.drain(streams[0].iterator, seconds)
        self._has_drained |= rest > 0
        return max(0, rest - 1 - course.skipped) if rest and left is None else turns

    def _leave(self, course: Course) -> None:
        course.route.was_left = True
        course.skip(0)
        if course.loop.iterator is not None:
            course.loop.iterator = iter(())
        elif course.streams() and self._is_frameworks(course.loop) and not course.is_dried:
            # Ends the stream instead, since a framework validates when its data runs out.
            course.is_dried, course.aimless_turns = True, 0
            for stream in course.streams():
                self._loaders.dry(stream.iterator)
        else:
            course.is_leaving = True
            self._show_state()

    def _leaves(self, is_endless: bool) -> bool:
        is_main = get_ident() == self._tracker.feeds.thread and not hooks.is_compiling()
        course = self._real.courses.get(self._tracker.stack[-1]) if is_main else None
        if course is None or not course.is_leaving:
            return False
        if is_endless:
            self._stop("endless")
        return True

    def _through(self, name: str, iterable: Any) -> Any:
        """Tracks a comprehension like a loop, once an optimizer exists or training has begun."""
        site, stage = self._tracker.sites.get(name), self._stage
        if (site and site.is_idle) or stage.call or not stage.is_programs_turn:
            return iterable
        if hooks.is_compiling() or not (self._tracker.all_passes or stage.cast.optimizers):
            return iterable
        is_short = type(iterable) in (list, tuple, range) and not iterable[SHORT_INFERENCE:][:1]
        return iterable if is_short else self._followed(name, iterable)

    def _followed(self, name: str, iterable: Any) -> Iterator[Any]:
        try:
            with self._tracker.enter(name):
                yield from self._tracker.over(name, iterable)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _filled(self, name: str, items: list[Any]) -> list[Any]:
        course = self._gathered.pop(name, None)
        if course and items and len(items) == course.ran:
            if course.turn > most_repeats(items[0]):
                return items
            for index, turns in reversed(course.skips):
                items[index:index] = islice(cycle(items[:index]), turns)
        return items

    def facts(self) -> dict[str, Any]:
        running = {course.route: course for course in list(self._real.courses.values())}
        times = list(self._step_times)
        gaps = sorted(later - earlier for earlier, later in zip(times, times[1:]))
        loops = []
        for route in list(self._routes.values())[:_MOST_NOTED]:
            course = running.get(route)
            loops.append(
                {
                    "place": route.place,
                    "seconds": route.seconds,
                    "site": route.name,
                    "kind": route.kind,
                    "passes": route.passes,
                    "ran": route.ran + (course.ran + 1 if course else 0),
                    "skipped": route.skipped,
                    "first_cut": route.first_cut,
                    "was_left": route.was_left,
                    "unfilled": sorted(route.unfilled)[:_MOST_NOTED],
                }
            )
        return {
            "loops": loops,
            "has_drained": self._has_drained,
            "opening": self._chooser.opening,
            "landings": [{"step": step, "real": real} for step, real in self._real.landings],
            "step_seconds": gaps[len(gaps) // 2] if gaps else 0.0,
            "unreached": self._coverage.unreached(),
        }

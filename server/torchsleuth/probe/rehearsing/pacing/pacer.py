"""Decides which turns run: by counts and never by the clock, so that a course can be repeated."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from itertools import cycle, islice
from threading import get_ident
from typing import TYPE_CHECKING, Any, Callable

from ... import inspection
from ...interception import Patches, hide_own_frames
from ...tracking import hooks
from ...tracking.loops import Loop
from . import rewriting
from .accord import Accord
from .course import STEPS, UPDATES, Course, Route
from .coverage import Coverage
from .gates import Gate, Gates
from .sources import Loaders
from .tallies import Tallies, most_repeats

if TYPE_CHECKING:
    from ..stage import Stage

TRAINS, INFERS, WARMS_UP = "trains", "infers", "warms up"
_LEAVE = -1

# The opening, in which nothing that trains is left out, ends at any of these steps and updates.
_OPENING = (16, 4)
_LONG_OPENINGS = ((32, 4), (48, 2), (160, 0))
# Steps after the opening. From the first on no branch is visited twice, from the second on none
# is sought, and from the third on the loops are left.
_THRIFTY, _HURRIED, _SPENT = 24, 72, 160
# Of a loop that a library keeps to itself.
_MOST_PASSES_IN_A_TURN = 100
# The turns that a loop's first pass begins with, and a later one.
_FIRST_TURNS = {TRAINS: (3, 2), INFERS: (4, 2), WARMS_UP: (256, 256)}
# How many more it gets when no end is in sight.
_PATIENCE = {TRAINS: (12, 3), INFERS: (32, 8)}
_EPISODE = 512
_SHORT_INFERENCE = 12
_MOST_TRIES = 3
_LONGEST_WINDOW = 8
_MOST_NOTED = 40


class Pacer:
    """The options may list the loops to run `whole`, and the lines whose errors are `excused`.

    `opening` is the step at which skipping began, which another run can be told to repeat.
    """

    def __init__(self, stage: Stage, folder: str, stop: Callable[[str], None]) -> None:
        self._stage, self._tracker, self._real = stage, stage.tracker, stage.real
        self._options, self._stop = stage.options, stop
        self.accord = Accord(folder)
        self._loaders, self._tallies = Loaders(), Tallies(stage.project)
        self._gates = Gates(lambda: stage.is_programs_turn, self._on_gate)
        self._coverage = Coverage()
        self._routes: dict[str, Route] = {}
        # Of each running loop: the inferences and the loaders' draws before it, and its grad mode.
        self._before: dict[Loop, tuple[int, int, bool]] = {}
        self._gathered: dict[str, Course] = {}
        self._torch: Any = None
        self._inferences = self._passes_at_turn = 0
        self._opening: int | None = None

    def publish(self) -> None:
        hooks.extend(
            is_pacing=False,
            is_leaving=False,
            marks=self._coverage.marks,
            excused=contextlib.suppress(Exception, SystemExit),
            operand=self._gates.operand,
            compared=self._gates.compared,
            leaves=self._leaves,
            through=self._through,
            filled=self._filled,
        )

    def install(self, torch: Any) -> None:
        self._torch = torch
        self._loaders.install(torch)
        self._tallies.install(torch)
        Patches().wrap(torch.nn.Module, "__call__", self._call)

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
            self._inferences += 1 if is_inference else self._is_over_batches()
        return original(*given[2:], **kwargs)

    def _is_over_batches(self) -> bool:
        """A model with gradients may be unrolling one step, unless each turn has its own batch."""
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
            ran = loop.index + (loop.iterator is not None and not loop.exhausted)
            course.route.ran += ran
            course.route.longest = max(course.route.longest, ran + course.skipped)
            if course.skips and "[" in loop.site.name:
                self._gathered[loop.site.name] = course
        if loop.trains:
            self._real.note_pass(loop)
        self._show_state()

    def _show_state(self) -> None:
        courses = self._real.courses
        is_leaving = any(course.is_leaving for course in courses.values())
        hooks.extend(is_pacing=bool(courses), is_leaving=is_leaving)
        is_training = any(loop.trains for loop in self._tracker.stack)
        hooks.extend(
            marks=self._coverage.marks_in_training if is_training else self._coverage.marks
        )

    def on_step(self) -> None:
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
        course = self._real.courses.get(loop) or self._begin(loop, kind)
        if loop.trains or not loop.site.trains:
            course.route.kind = kind
        whole = self._options.get("whole", ())
        if loop.site.name in whole or "*" in whole:
            return
        try:
            with inspection.paused(), hooks.suspended():
                self._pace(course, kind)
        except Exception as error:
            self._stage.faults.setdefault("pacing", repr(error)[:300])
            self._leave(course)
        finally:
            course.let_go()

    def _kind(self, loop: Loop) -> str:
        """Empty for a loop that has to run as it is, such as one that prepares data."""
        if loop.trains:
            return TRAINS
        before, route = self._before.get(loop), self._routes.get(loop.site.name)
        if before is None:
            return ""
        inferences, draws, may_train = before
        if self._inferences == inferences:
            return route.kind if route and not loop.index and route.kind != WARMS_UP else ""
        if self._tracker.all_passes:
            return INFERS
        if not self._stage.cast.optimizers and not self._is_frameworks(loop):
            # The model is making the data.
            return ""
        if not may_train or (self._loaders.draws != draws and not loop.site.trains):
            return INFERS if not may_train or self._inferences - inferences >= loop.index else ""
        return WARMS_UP if loop.index >= _FIRST_TURNS[WARMS_UP][0] - _OPENING[0] else ""

    def _is_frameworks(self, loop: Loop) -> bool:
        return loop.site.name.partition(":")[0] in rewriting.FRAMEWORKS

    def _begin(self, loop: Loop, kind: str) -> Course:
        name = loop.site.name
        if name not in self._routes:
            stack = self._stage.cast.stack()
            self._routes[name] = Route(name, stack[-1] if stack else {})
        self._routes[name].passes += 1
        course = self._real.courses[loop] = Course(loop, self._routes[name], self._loaders)
        self._show_state()
        return course

    def _on_gate(self, gate: Gate, value: int) -> None:
        is_nested = False
        for loop in reversed(self._tracker.stack):
            course = self._real.courses.get(loop)
            if course is not None and course.is_watched:
                course.see_gate(gate, value, is_nested)
                is_nested |= loop.index > 0 or loop.site.trains

    def _pace(self, course: Course, kind: str) -> None:
        real, loop = self._real, course.loop
        course.look(self._tallies.read(), real.step, self._stage.updates + real.skipped_updates)
        if kind == TRAINS and loop is self._tracker.stack[0]:
            gap, steps = course.rate(STEPS)
            real.foreseen_steps = real.step + (course.turns_left() or 0) * steps // gap
        if not loop.index or (kind == TRAINS and self._tracker.step < _OPENING[0]):
            return
        occasion = (loop.site.name, loop.first_step, loop.entry, loop.index)
        turns = self.accord.settle(occasion, self._propose(course, kind), kind == TRAINS)
        if not turns:
            return
        if kind == TRAINS and self._opening is None:
            self._opening = self._tracker.step
        if course.route.first_cut is None:
            course.route.first_cut = self._tracker.step
        if turns == _LEAVE:
            self._leave(course)
        else:
            course.skip(turns)
            steps, updates = (turns * n // gap for gap, n in map(course.rate, (STEPS, UPDATES)))
            if kind == TRAINS:
                real.note_skip(steps, updates)
        self._stage.tell("on_skip", loop)

    def _has_had_opening(self) -> bool:
        step, stage = self._tracker.step, self._stage
        if self._opening is not None or self._options.get("opening") is not None:
            return bool(self._opening is not None or step >= self._options["opening"])
        updates = stage.updates if stage.cast.optimizers else step
        enough = _LONG_OPENINGS if stage.wants_steps else (_OPENING, *_LONG_OPENINGS)
        return any(step >= steps and updates >= least for steps, least in enough)

    @property
    def _spent(self) -> int:
        return 0 if self._opening is None else self._tracker.step - self._opening

    def _propose(self, course: Course, kind: str) -> int:
        """How many turns to leave out now."""
        loop, route = course.loop, course.route
        if kind == TRAINS and not self._has_had_opening():
            return 0
        if kind == TRAINS and self._spent > _SPENT:
            return _LEAVE
        is_known = route.skipped > 0 or route.was_left
        window = course.rate(UPDATES)[0] if kind == TRAINS else 1
        if loop.index < _FIRST_TURNS[kind][is_known] or course.watched_turns < 3:
            return 0
        left = None if kind == WARMS_UP else course.turns_left()
        if kind == INFERS and left is not None and course.turn + left <= _SHORT_INFERENCE:
            return 0
        stops = [
            # A bound that ends the loop is tested before the turn that it would have begun.
            (max(0, turns - (gate.atom.may_exit and not gate.period)), gate)
            for turns, gate in course.openings(self._is_wanted)
            if left is None or turns < left
        ]
        if not stops and left is None:
            return self._wander(course, kind, is_known)
        turns = min([turns for turns, _ in stops] + ([] if left is None else [left - 1]))
        for gate in [gate for at, gate in stops if at == turns > 0]:
            gate.tries += 1
        if left == 0 and course.streams():
            return self._wander(course, kind, is_known)
        # An update is made of whole windows.
        return max(0, turns - (turns % window if window <= _LONGEST_WINDOW else 0))

    def _wander(self, course: Course, kind: str, is_known: bool) -> int:
        """With no end in sight, gives the loop a little time to find its own."""
        course.aimless_turns += 1
        if kind == WARMS_UP:
            return 0
        patience = _PATIENCE[kind][is_known or self._spent > _HURRIED]
        if kind == INFERS and course.loop.iterator is None and not course.streams():
            patience = _EPISODE
        has_run_out = course.turns_left() == 0 and not course.is_dried
        return _LEAVE if course.aimless_turns > patience or has_run_out else 0

    def _is_wanted(self, gate: Gate) -> bool:
        if gate.atom.may_exit and not gate.period and gate.test != "in":
            return gate.tries < _MOST_NOTED
        if self._spent > _HURRIED or gate.tries >= _MOST_TRIES + len(gate.atom.arms):
            return False
        if not gate.hits or not all(map(self._coverage.has, gate.atom.arms)):
            return gate.hits < _MOST_TRIES
        # The second checkpoint is the first to replace another.
        return gate.hits < 2 and self._spent <= _THRIFTY

    def _leave(self, course: Course) -> None:
        course.route.was_left = True
        course.skip(0)
        if course.loop.iterator is not None:
            course.loop.iterator = iter(())
        elif course.streams() and self._is_frameworks(course.loop) and not course.is_dried:
            # A framework validates when it finds that the data have ended.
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
        """A comprehension is followed like any loop, once there is something to train."""
        site, stage = self._tracker.sites.get(name), self._stage
        if (site and site.is_idle) or stage.call or not stage.is_programs_turn:
            return iterable
        if hooks.is_compiling() or not (self._tracker.all_passes or stage.cast.optimizers):
            return iterable
        is_short = type(iterable) in (list, tuple, range) and not iterable[_SHORT_INFERENCE:][:1]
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
        if course and items and len(items) == course.loop.index:
            if course.turn > most_repeats(items[0]):
                return items
            for index, turns in reversed(course.skips):
                items[index:index] = islice(cycle(items[:index]), turns)
        return items

    def facts(self) -> dict[str, Any]:
        running = {course.route: course for course in list(self._real.courses.values())}
        loops = []
        for route in [route for route in list(self._routes.values()) if route.kind][:_MOST_NOTED]:
            course = running.get(route)
            loops.append(
                {
                    **route.place,
                    "site": route.name,
                    "kind": route.kind,
                    "passes": route.passes,
                    "ran": route.ran + (course.loop.index + 1 if course else 0),
                    "skipped": route.skipped,
                    "first_cut": route.first_cut,
                    "was_left": route.was_left,
                    "unfilled": sorted(route.unfilled)[:_MOST_NOTED],
                }
            )
        return {
            "loops": loops,
            "opening": self._opening,
            "landings": [{"step": step, "real": real} for step, real in self._real.landings],
            "real_steps": self._real.step,
            "unreached": self._coverage.unreached(),
        }

"""Turns a slice, a rule's repairs and what has changed into guesses."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence

from torchsleuth.blame.changes import Change
from torchsleuth.blame.edits import candidates_at
from torchsleuth.blame.edits.settings import Configured
from torchsleuth.blame.features import Describer
from torchsleuth.blame.reach import Reach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.blame.slicing import Slice
from torchsleuth.blame.suspects import Guess, line_of
from torchsleuth.findings import Edit, Finding, Fix, Location
from torchsleuth.provenance.arithmetic import whole_number
from torchsleuth.source.project import Project

Suspecting = Callable[[Site], Iterable[Suspicion]]

_MOST_EDITED = 700


class Guesser:
    def __init__(
        self,
        finding: Finding,
        cut: Slice,
        changes: Sequence[tuple[Change, Reach]],
        suspect: Suspecting,
        project: Project,
    ) -> None:
        configured = self._configured = Configured(cut, project)
        in_force = [reach for reach in cut.reached.values() if not configured.overrides(reach)]
        self._sites = [Site(reach, cut, finding.fixes) for reach in in_force[:_MOST_EDITED]]
        self._suspicions = [
            (site, own)
            for site in self._sites
            for found in suspect(site)
            for own in configured.suspicions_for(found, site)
        ]
        finding = configured.finding_for(finding)
        self._finding, self._cut, self._changes = finding, cut, changes
        self._describer = Describer(finding, cut, [change.location for change, _ in changes])
        self._nearest: dict[tuple[str, int], Reach] = {}
        self._places: dict[tuple[str, int], Location] = {}
        for place, reach in (
            *((r.span.location, r) for r in in_force),
            *configured.nearest.items(),
        ):
            self._nearest.setdefault(line_of(place), reach)
            self._places.setdefault(line_of(place), place)

    def guesses(self) -> list[Guess]:
        distinct = self._distinct(self._small_edits(self._sites))
        known = [*self._undoings(), *self._repairs(distinct)]
        known += self._config_edits({guess.edits for guess in known}, distinct)
        return [*known, *distinct.values(), *self._others()]

    def edits_within(self, whole: ast.AST) -> list[Guess]:
        """Returns the guesses that edit a number of one sum or product."""
        sites = [site for site in self._sites if site.whole is whole]
        return list(self._distinct(g for g in self._small_edits(sites) if g.shift).values())

    def _distinct(self, small: Iterable[Guess]) -> dict[object, Guess]:
        in_order = sorted(small, key=lambda guess: guess.odds)
        return {self._result_of(guess.edits): guess for guess in in_order}

    def _result_of(self, edits: Sequence[Edit]) -> object:
        """Returns a key that is equal for edits that produce the same line."""
        path, line = edits[0].location.path, edits[0].location.line
        places = [edit.location for edit in edits]
        syntax = self._cut.flow.index.syntax(path)
        is_within = all((p.path, p.line, p.end_line) == (path, line, line) for p in places)
        if not (is_within and syntax and line <= len(syntax.lines)):
            return tuple(edits)
        text = syntax.lines[line - 1]
        for edit in sorted(edits, reverse=True):
            place = edit.location
            text = text[: place.column - 1] + edit.text + text[place.end_column - 1 :]
        return path, line, text

    def _undoings(self) -> Iterator[Guess]:
        """Yields the undoing of each change, then of all together, as a fault may span several."""
        undoings = [(change, reach, change.undo) for change, reach in self._changes]
        if len(undoings) > 1:
            every = tuple(sorted({edit for change, _ in self._changes for edit in change.undo}))
            undoings.append((*min(self._changes, key=lambda pair: pair[1].distance), every))
        for change, reach, edits in undoings:
            features = {
                **self._describer.of_place(change.location, reach),
                "known_repair": 1,
                "changed": 1,
            }
            features["several_undone"] = edits != change.undo
            yield Guess(change.location, features, reach, edits, change=change)

    def _repairs(self, small: dict[object, Guess]) -> Iterator[Guess]:
        """Yields the rules' repairs. One that equals a small edit takes over its features."""
        offers = [(fix, self._place_of(fix), None, "") for fix in self._finding.fixes]
        suspected = [
            (found.fix, found.place or site.span.location, site.reach, found.note)
            for site, found in self._suspicions
            if found.fix is not None
        ]
        strengths = {found.fix: found.strength for _, found in reversed(self._suspicions)}
        offered = set()
        for number, (fix, place, own, note) in enumerate([*offers, *suspected]):
            if fix.edits in offered:
                continue
            offered.add(fix.edits)
            reach = own or self._nearest.get(line_of(place))
            features = {**self._describer.of_place(place, reach), "known_repair": 1}
            if same := small.pop(self._result_of(fix.edits), None):
                features = {**same.features, "known_small_edit": 1}
            else:
                features["hard_coded"] = any(map(self._hard_codes, fix.edits))
            features["known_sign"] = strengths.get(fix, 1) - 1
            features["repair_at_failing_line"] = features["failing_line"]
            features["safe_repair"] = fix.safety == "safe"
            features["later_repair"] = bool(number) and own is None
            features["repair_apart"] = own is None and not features.get("named_by_rule")
            if self._cut.violation.property is None and own is None:
                place = self._finding.location or place
            yield Guess(place, features, reach, fix.edits, repair=fix, note=note)

    def _hard_codes(self, edit: Edit) -> bool:
        span = self._cut.span_at(edit.location)
        is_whole = span is not None and span.location == edit.location
        is_named = span is not None and is_whole and whole_number(span.node, {}) is None
        return edit.text.isdecimal() and is_named

    def _place_of(self, fix: Fix) -> Location:
        """Returns the rule's place if the fix edits there or adds lines, else its main edit's."""
        named = self._finding.location
        places = [
            edit.location for edit in fix.edits if "\n" not in (edit.text[:1], edit.text[-1:])
        ]
        edited = (edit.location for edit in fix.edits)
        if named is not None and (not places or any(map(named.touches, edited))):
            return named
        on_slice = [place for place in places if line_of(place) in self._nearest]
        place = (on_slice or places or [fix.edits[-1].location])[0]
        is_point = (place.line, place.column) == (place.end_line, place.end_column)
        return Location(place.path, place.line) if is_point else place

    def _config_edits(
        self, known: set[tuple[Edit, ...]], small: dict[object, Guess]
    ) -> Iterator[Guess]:
        """Yields edits to settings. If the call has worked before, they stay small edits."""
        for fix, reach, traits in self._configured.resettings():
            same = small.get(fix.edits)
            if fix.edits in known or (same and same.features["may_dodge"]):
                continue
            known.add(fix.edits)
            small.pop(fix.edits, None)
            place = fix.edits[0].location
            features = self._describer.of_place(place, reach)
            features.update(dict.fromkeys((*traits, "setting", "config_value", "meets"), 1))
            features.update(steps=reach.steps if reach else 0, hops=1, top_level=0)
            yield Guess(place, features, reach, fix.edits, repair=fix)

    def _small_edits(self, sites: Iterable[Site]) -> Iterator[Guess]:
        # If the rule offers no `reshape`, a write goes through the view. Any copy would pass, and
        # lose that write.
        if self._cut.violation.property == "layout" and not self._finding.fixes:
            return
        for site in sites:
            for candidate, as_read in self._configured.moved(site, candidates_at(site)):
                features = self._describer.of_small_edit(as_read, site.reach)
                if candidate is not as_read:
                    features.update(named_by_rule=0, proven_by_rule=0, was_usual=0, is_usual=0)
                place, edits = candidate.place or candidate.span.location, (candidate.edit,)
                yield Guess(place, features, site.reach, edits, candidate=candidate)

    def _others(self) -> Iterator[Guess]:
        """Yields, for each line, the guess that it is wrong in a way that has no edit."""
        graph, violation = self._cut.graph, self._cut.violation
        sliced = [*self._places.values(), *graph.settings]
        changed = [change.location for change, _ in self._changes]
        named = self._finding.location or graph.crash.place
        open_to_doubt = [*sliced, graph.crash.place] if violation.property else []
        places = {line_of(place): place for place in (*open_to_doubt, *changed, named)}
        omitting = self._calls_leaving_a_default() if violation.property else {}
        for line, (call, default) in omitting.items():
            places.setdefault(line, call)
            self._nearest.setdefault(line, default)
        notes = {}
        by_weight = sorted(self._suspicions, key=lambda s: (s[1].fix is not None, -s[1].strength))
        for site, found in reversed(by_weight):
            place = found.place or site.span.location
            places[line_of(place)], notes[line_of(place)] = place, found
            self._nearest.setdefault(line_of(place), site.reach)
        holding = self._lines_holding_a_size()
        for line, place in places.items():
            reach = self._nearest.get(line)
            features = self._describer.of_other_fault(place, reach)
            features["other_holds_size"] = line in holding
            features["other_leaves_default"] = line in omitting
            sign = notes.get(line)
            features["known_sign"] = sign.strength if sign and sign.fix is None else 0
            yield Guess(place, features, reach, note=sign.note if sign else "")

    def _calls_leaving_a_default(self) -> dict[tuple[str, int], tuple[Location, Reach]]:
        """Finds the calls that leave a parameter at a default equal to one of the two sizes."""
        sizes = self._cut.violation.sizes or ()
        calls = ((s.omitting_call, s.reach) for s in reversed(self._sites) if s.number in sizes)
        return {line_of(call.location): (call.location, reach) for call, reach in calls if call}

    def _lines_holding_a_size(self) -> set[tuple[str, int]]:
        sizes = self._cut.violation.sizes or ()
        return {line_of(site.span.location) for site in self._sites if site.number in sizes}

"""Turns a slice, a rule's repairs and what has changed into guesses."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from torchsleuth.blame.changes import Change
from torchsleuth.blame.contrast import Twin
from torchsleuth.blame.edits import candidates_at
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.blame.slicing import Reach, Slice
from torchsleuth.blame.suspects import Features, Guess
from torchsleuth.findings import Edit, Finding, Fix, Location
from torchsleuth.provenance.arithmetic import whole_number

Suspecting = Callable[[Site], Iterable[Suspicion]]

_MOST_EDITED = 700
_EXPLAINING = {"meets", "scales", "shifts", "window"}
_NUMERIC = {
    *("other_name", "named_literal", "literal", "hard_coded", "one_off", "term_dropped"),
    *("one_dropped", "divisor_dropped", "like_sibling", "small_literal"),
    *("term_added", "factor_added", "divisor_added", "sizes_swapped"),
}
_OFF_SLICE: Features = {"steps": 2, "hops": 1}


class Guesser:
    def __init__(
        self,
        finding: Finding,
        cut: Slice,
        changes: Sequence[tuple[Change, Reach]],
        suspect: Suspecting,
    ) -> None:
        self._sites = [Site(reach, cut) for reach in islice(cut.reached.values(), _MOST_EDITED)]
        self._suspicions = [(site, found) for site in self._sites for found in suspect(site)]
        self._finding, self._cut, self._changes = finding, cut, changes
        self._twin = Twin(cut)
        self._nearest: dict[tuple[str, int], Reach] = {}
        for reach in cut.reached.values():
            self._nearest.setdefault(_line(reach.span.location), reach)

    def guesses(self) -> list[Guess]:
        small = sorted(self._small_edits(), key=lambda guess: guess.odds)
        distinct = {self._result_of(guess.edits): guess for guess in small}
        known = [*self._undoings(), *self._repairs(distinct)]
        return [*known, *distinct.values(), *self._others()]

    def _result_of(self, edits: Sequence[Edit]) -> object:
        """The same for edits that leave a line reading the same."""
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
        """Each by itself, and last all of them together, since a fault may take several."""
        undoings = [(change, reach, change.undo) for change, reach in self._changes]
        if len(undoings) > 1:
            every = tuple(sorted({edit for change, _ in self._changes for edit in change.undo}))
            undoings.append((*min(self._changes, key=lambda pair: pair[1].distance), every))
        for change, reach, edits in undoings:
            features = {**self._features(change.location, reach), "known_repair": 1, "changed": 1}
            features["several_undone"] = edits != change.undo
            yield Guess(change.location, features, reach, edits, change=change)

    def _repairs(self, small: dict[object, Guess]) -> Iterator[Guess]:
        """One that is also a small edit takes that one's place, and its features."""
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
            reach = own or self._nearest.get(_line(place))
            features = {**self._features(place, reach), "known_repair": 1}
            if same := small.pop(self._result_of(fix.edits), None):
                features = {**same.features, "known_small_edit": 1}
            else:
                features["hard_coded"] = any(map(self._hard_codes, fix.edits))
            features["known_sign"] = strengths.get(fix, 1) - 1
            features["later_repair"] = bool(number) and own is None
            is_named = features.get("named_by_rule") or features.get("named_for_size")
            features["repair_apart"] = own is None and not is_named
            features["repair_at_failing_line"] = features["failing_line"]
            if self._cut.violation.property is None:
                place = self._finding.location or place
            yield Guess(place, features, reach, fix.edits, repair=fix, note=note)

    def _hard_codes(self, edit: Edit) -> bool:
        span = self._cut.span_at(edit.location)
        is_whole = span is not None and span.location == edit.location
        is_named = span is not None and is_whole and whole_number(span.node, {}) is None
        return edit.text.isdecimal() and is_named

    def _place_of(self, fix: Fix) -> Location:
        """Where the rule says, if the fix edits there or only adds lines; else its main edit."""
        named = self._finding.location
        places = [
            edit.location for edit in fix.edits if "\n" not in (edit.text[:1], edit.text[-1:])
        ]
        if named is not None and (not places or any(map(named.touches, places))):
            return named
        on_slice = [place for place in places if _line(place) in self._nearest]
        place = (on_slice or places or [fix.edits[-1].location])[0]
        is_point = (place.line, place.column) == (place.end_line, place.end_column)
        return Location(place.path, place.line) if is_point else place

    def _small_edits(self) -> Iterator[Guess]:
        # Where a rule withholds `reshape`, any copy would pass and lose a write through the view.
        if self._cut.violation.property == "layout" and not self._finding.fixes:
            return
        for site in self._sites:
            reach = site.reach
            for candidate in candidates_at(site):
                place = candidate.span.location
                features = {**self._features(place, reach), **dict.fromkeys(candidate.traits, 1)}
                features["unexplained"] = not _EXPLAINING & candidate.traits and bool(
                    _NUMERIC & candidate.traits
                )
                features["may_dodge"] = self._twin.is_same_call and bool(
                    _NUMERIC & candidate.traits
                )
                features["edits_setting"] = features.pop("top_level")
                yield Guess(place, features, reach, (candidate.edit,), candidate=candidate)

    def _others(self) -> Iterator[Guess]:
        """One for each line: that it is wrong in a way for which there is no edit."""
        graph, violation = self._cut.graph, self._cut.violation
        sliced = [*(r.span.location for r in self._nearest.values()), *graph.settings]
        changed = [change.location for change, _ in self._changes]
        named = self._finding.location or graph.crash.place
        open_to_doubt = [*sliced, graph.crash.place] if violation.property else []
        places = {_line(place): place for place in (*open_to_doubt, *changed, named)}
        notes = {}
        by_weight = sorted(self._suspicions, key=lambda s: (s[1].fix is not None, -s[1].strength))
        for site, found in reversed(by_weight):
            place = found.place or site.span.location
            places[_line(place)], notes[_line(place)] = place, found
            self._nearest.setdefault(_line(place), site.reach)
        holding = self._lines_holding_a_size()
        for line, place in places.items():
            reach = self._nearest.get(line)
            features = {**self._features(place, reach), "other": 1}
            features["other_holds_size"] = line in holding
            features["other_named_by_rule"] = features.get("named_by_rule", 0)
            features["other_for_size"] = features.get("named_for_size", 0)
            features["other_at_failing_line"] = features["failing_line"]
            features["other_unconcerned"] = features["failing_line"] and violation.property == "any"
            features["other_in_traceback"] = any(map(place.touches, self._cut.graph.crash.callers))
            features["other_steps"], features["other_hops"] = features["steps"], features["hops"]
            features["other_decides"] = features.get("decides", 0) or features.get("moves", 0)
            is_bare = reach is not None and isinstance(reach.span.node, ast.Name | ast.Attribute)
            is_bare &= not features["failing_line"]
            features["other_moves_nothing"] = is_bare
            sign = notes.get(line)
            features["known_sign"] = sign.strength if sign and sign.fix is None else 0
            yield Guess(place, features, reach, note=sign.note if sign else "")

    def _is_top_level(self, reach: Reach) -> bool:
        """Outside any loop or function, where a run's settings and data are laid down."""
        around = self._cut.flow.index.ancestors(reach.span)
        is_default = isinstance(self._cut.flow.index.parent(reach.span), ast.arguments)
        is_flag = isinstance(reach.span.node, ast.Constant) and self._is_whole_value(reach)
        is_inside = any(isinstance(n, ast.FunctionDef | ast.For | ast.While) for n in around)
        return is_default or is_flag or not is_inside

    def _is_whole_value(self, reach: Reach) -> bool:
        """As a variable's, a flag's or a config's, unlike an axis or a factor."""
        parent = self._cut.flow.index.parent(reach.span)
        is_looked_up = reach.previous is not None and reach.previous.link != "part"
        is_keyword = isinstance(parent, ast.keyword) and (parent.arg == "default" or is_looked_up)
        return reach.link in ("same", "guess") or (is_keyword and reach.hops > 0)

    def _lines_holding_a_size(self) -> set[tuple[str, int]]:
        sizes = self._cut.violation.sizes or ()
        return {_line(site.span.location) for site in self._sites if site.number in sizes}

    def _features(self, place: Location, reach: Reach | None) -> Features:
        finding, graph = self._finding, self._cut.graph
        features = dict(_OFF_SLICE)
        if reach is not None:
            features = {"steps": reach.steps, "hops": reach.hops}
            features["condition"] = reach.is_condition
            role = "unseen" if reach.role == "raises" and reach.hops else reach.role
            features.update(dict.fromkeys((role, *self._twin.traits(reach)), 1))
        features["failing_line"] = place.touches(graph.crash.place)
        features["top_level"] = reach is not None and self._is_top_level(reach)
        features["setting"] = any(_line(place) == _line(other) for other in graph.settings)
        features["changed"] = any(place.touches(c.location) for c, _ in self._changes)
        if finding.location and _line(finding.location) == _line(place):
            is_chosen = not finding.location.touches(graph.crash.place) or finding.fixes
            name = "named_for_size" if self._cut.violation.property == "size" else "named_by_rule"
            features[name] = bool(is_chosen) and finding.certainty != "unknown"
            features["proven_by_rule"] = finding.certainty == "proven"
        return features


def _line(place: Location) -> tuple[str, int]:
    return place.path, place.line

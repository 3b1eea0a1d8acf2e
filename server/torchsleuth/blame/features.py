"""Computes the features that a guess gets from its place. An edit brings its own."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from torchsleuth.blame.contrast import Twin
from torchsleuth.blame.idiom import Idiom
from torchsleuth.blame.reach import Reach
from torchsleuth.blame.site import Candidate
from torchsleuth.blame.slicing import Slice
from torchsleuth.blame.surroundings import Surroundings
from torchsleuth.blame.suspects import Features, line_of
from torchsleuth.findings import Finding, Location
from torchsleuth.provenance.graph import PARAMETER

_EXPLAINING = {"solved", "meets", "scales", "shifts", "window"}
_NUMERIC = {
    *("other_name", "named_literal", "literal", "small_literal", "hard_coded", "like_sibling"),
    *("one_off", "one_dropped", "term_dropped", "divisor_dropped"),
    *("term_added", "factor_added", "divisor_added", "sizes_swapped", "borrowed_term"),
}
_FITTING = {"meets", "fits_partner", "fits_rank"}
_PATCHING = {"call_added", "cast", "borrowed"}
_OFF_SLICE: Features = {"steps": 2, "hops": 1}


class Describer:
    """`changed` are the places on the slice that differ from the source that last worked."""

    def __init__(self, finding: Finding, cut: Slice, changed: Sequence[Location]) -> None:
        self._finding, self._cut, self._changed = finding, cut, changed
        self._twin = Twin(cut)
        crash, sizes = cut.graph.crash, set(cut.violation.sizes or ())
        shapes = [(n.operation == PARAMETER, n.form.shape) for n in crash.inputs if n.form.shape]
        data = [shape for is_weight, shape in shapes if not is_weight]
        # The expected size is present on another axis, or an axis of size one is missing.
        self._is_misplaced = any(sizes and sizes <= set(shape[1:]) for shape in data) or (
            1 in sizes and any(len(own) < len(other) for own in data for _, other in shapes)
        )
        self._settings = set(map(line_of, cut.graph.settings))
        self._around = Surroundings(cut.flow)
        self._idiom = Idiom(cut.flow.index.of(path).syntax.text for path in cut.paths)

    def of_place(self, place: Location, reach: Reach | None) -> Features:
        finding, crash = self._finding, self._cut.graph.crash.place
        features = dict(_OFF_SLICE)
        if reach is not None:
            features = {"steps": reach.steps, "hops": reach.hops, "condition": reach.is_condition}
            features["carrying_hops"] = reach.hops if reach.form is not None else 0
            role = "unseen" if reach.role == "raises" and reach.hops else reach.role
            features.update(dict.fromkeys((role, *self._twin.traits(reach)), 1))
        features["failing_line"] = place.touches(crash)
        features["top_level"] = reach is not None and self._around.is_top_level(reach)
        features["setting"] = line_of(place) in self._settings
        features["changed"] = any(map(place.touches, self._changed))
        if finding.location and line_of(finding.location) == line_of(place):
            is_chosen = not finding.location.touches(crash) or bool(finding.fixes)
            features["named_by_rule"] = is_chosen and finding.certainty != "unknown"
            features["proven_by_rule"] = finding.certainty == "proven"
        return features

    def of_small_edit(self, candidate: Candidate, reach: Reach) -> Features:
        features = self.of_place(candidate.place or candidate.span.location, reach)
        is_numeric = bool(_NUMERIC & candidate.traits)
        is_unexplained = is_numeric and not _EXPLAINING & candidate.traits
        is_blind = "call_added" in candidate.traits and not _FITTING & candidate.traits
        varies = (is_numeric or is_blind) and (
            self._twin.is_same_call or self._cut.violation.is_occasional
        )
        features["unexplained"] = is_unexplained or (varies and is_blind)
        is_in_failing_layer = reach.role == "layer" and not reach.distance
        features["own_literal"] = is_in_failing_layer and "literal" in candidate.traits
        features["blind"] = is_blind
        features["size_is_misplaced"] = is_numeric and self._is_misplaced and reach.role == "layer"
        features["follows_input"] = varies and "measured" in candidate.traits
        features["may_dodge"] = varies and not features["follows_input"]
        features["edits_data"] = is_numeric and self._around.is_drawn(reach)
        features["edits_plain_store"] = self._around.is_plain_store(reach)
        features["edits_setting"] = features.pop("top_level") and candidate.place is None
        is_switch = "flag_flipped" in candidate.traits and reach.is_condition
        features["avoids_branch"] = is_switch and self._cut.violation.property == "any"
        features["setting_in_function"] = features["edits_setting"] and self._around.is_in_body(
            reach
        )
        features["patches_name"] = bool(_PATCHING & candidate.traits) and self._around.is_local(
            reach
        )
        # Settings all look alike, so how usual a new number is says nothing.
        if not (features["edits_setting"] and candidate.text.isdecimal()):
            features["was_usual"], features["is_usual"] = self._usualness(candidate)
        return {**features, **dict.fromkeys(candidate.traits, 1)}

    def of_other_fault(self, place: Location, reach: Reach | None) -> Features:
        """Returns the features of the guess that a place is wrong in a way that has no edit."""
        features = self.of_place(place, reach)
        is_failing = features["failing_line"]
        is_bare = reach is not None and isinstance(reach.span.node, ast.Name | ast.Attribute)
        return {
            **features,
            "other": 1,
            "other_steps": features["steps"],
            "other_hops": features["hops"],
            "other_decides": features.get("decides", 0) or features.get("moves", 0),
            "other_moves_nothing": is_bare and not is_failing,
            "other_by_loose_end": reach is not None and self._around.has_loose_end(reach),
            "other_named_by_rule": features.get("named_by_rule", 0),
            "other_at_failing_line": is_failing,
            "other_unrecognized": is_failing and self._cut.violation.property == "any",
        }

    def _usualness(self, candidate: Candidate) -> tuple[float, float]:
        place = candidate.span.location
        lines = self._cut.flow.index.of(place.path).syntax.lines
        if place.line != place.last_line:
            return 0, 0
        before = lines[place.line - 1]
        after = before[: place.column - 1] + candidate.text + before[place.end_column - 1 :]
        return self._idiom.usualness(before, after)

"""What each feature is worth, as the logarithm of the odds that it gives. docs/blame.md has the
method that they were fitted by.
"""

# Of a place, for any edit there.
PLACE = {
    "steps": -1.0,  # For each step of the way through tensors.
    "hops": -0.55,  # For each step of the way through Python's names.
    "raises": 0.0,
    "passes": -1.0,
    "keeps": -0.3,
    "moves": 0.3,
    "decides": 0.3,
    "layer": 0.1,
    "unseen": -0.1,
    "condition": -0.4,
    "failing_line": 0.0,
    "off_twin": 1.2,
    "parts_from_twin": 0.5,
    "worked": -0.7,
    "raised_once": -0.7,
    "named_by_rule": 1.5,
    "named_for_size": 1.0,
    "proven_by_rule": 2.2,
    "setting": 0.3,
    "creates": -0.2,
    "top_level": -0.6,
}

# Of the chance that the place needs some edit that is not among those tried.
OTHER = {
    "other": -1.1,
    "known_sign": 3.5,
    "other_holds_size": 0.5,
    "other_named_by_rule": 1.3,
    "other_at_failing_line": 0.6,
    "other_moves_nothing": -1.2,
    "other_for_size": 1.0,
    "other_unconcerned": 1.7,
    "other_in_traceback": 0.0,
    "other_steps": 0.3,
    "other_hops": -0.1,
    "other_decides": 0.5,
}

# Of an edit.
EDIT = {
    "known_repair": 2.3,
    "known_small_edit": 2.8,
    "to_one": -2.5,
    "inverse": -0.7,
    "later_repair": -0.5,
    "other_name": -2.7,
    "named_literal": -3.3,
    "literal": -2.7,
    "hard_coded": -4.0,
    "one_off": -1.7,
    "bound": 2.2,
    "term_dropped": -1.5,
    "one_dropped": 0.5,
    "divisor_dropped": 1.0,
    "window": 2.0,
    "other_key": -1.5,
    "idle_layer": 1.0,
    "term_added": -2.6,
    "factor_added": -2.0,
    "divisor_added": -2.8,
    "within_sum": -1.1,
    "other_operator": -3.0,
    "other_axis": -1.1,
    "next_axis": 1.2,
    "sizes_swapped": -0.5,
    "arguments_swapped": -2.7,
    "pattern_swapped": -0.3,
    "call_added": -3.8,
    "squeezes": 0.8,
    "at_return": 0.8,
    "at_assignment": 0.7,
    "call_dropped": -2.2,
    "like_sibling": -0.3,
    "other_tensor": -4.7,
    "flag_flipped": 0.7,
    "flag_added": -1.0,
    "cast": -1.5,
    "conversion_dropped": 1.0,
    "copy_added": -2.0,
    "detached": -0.5,
    "out_of_place": 1.8,
    "rare": -1.7,
    "meets": 2.8,
    "scales": 1.3,
    "shifts": 0.6,
    "touches": 0.5,
    "fits_partner": 1.8,
    "fits_rank": 1.4,
    "effect_unknown": -0.5,
    "no_effect": -3.0,
    "written_nearby": 1.3,
    "unused_name": 1.4,
    "loses_name": -2.0,
    "unexplained": -1.1,
    "edits_setting": -2.0,
    "may_dodge": -1.3,
    "stranger": -2.0,
    "patches_variable": -1.0,
    "loses_arithmetic": -1.2,
    "was_repeated": 0.6,
    "small_literal": -1.7,
    "targets_swapped": -0.7,
    "other_function": -1.3,
    "reduces": 2.5,
    "repair_apart": -0.8,
    "repair_at_failing_line": 0.0,
}

# Of what an experiment showed.
OUTCOME = {
    "passed": 4.0,
    "passed_in_source": 3.5,
    "next_failure": -4.4,
    "next_failure_of_repair": -2.0,
}

# These are set and not fitted, as the faults of the fit have no history.
HISTORY = {"changed": 8.0, "several_undone": -2.0}

WEIGHTS = {**PLACE, **OTHER, **EDIT, **OUTCOME, **HISTORY}

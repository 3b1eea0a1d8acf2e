"""What each feature is worth, as the logarithm of the odds that it gives. docs/blame.md has the
method that they were fitted by.
"""

# Of a place, for any edit there.
PLACE = {
    "steps": -1.4,  # For each step of the way through tensors.
    "hops": -0.5,  # For each step of the way through Python's names.
    "raises": -0.5,
    "passes": -1.1,
    "keeps": 0.1,
    "moves": 0.3,
    "decides": -0.1,
    "layer": -0.5,
    "unseen": -0.1,
    "condition": -0.4,
    "failing_line": -0.2,
    "off_twin": 1.3,
    "parts_from_twin": 0.1,
    "worked": -0.6,
    "raised_once": -1.0,
    "named_by_rule": 1.8,
    "named_for_size": 1.2,
    "proven_by_rule": 2.1,
    "setting": 0.3,
    "creates": -0.3,
    "top_level": -0.8,
}

# Of the chance that the place needs some edit that is not among those tried.
OTHER = {
    "other": -1.2,
    "known_sign": 4.0,
    "other_holds_size": 0.4,
    "other_named_by_rule": 1.7,
    "other_at_failing_line": 0.1,
    "other_moves_nothing": -1.3,
    "other_for_size": 1.5,
    "other_unconcerned": 1.7,
    "other_in_traceback": -0.7,
    "other_steps": 0.4,
    "other_hops": -0.4,
    "other_decides": 0.6,
}

# Of an edit.
EDIT = {
    "known_repair": 2.5,
    "known_small_edit": 3.0,
    "to_one": -2.7,
    "inverse": -0.4,
    "later_repair": 0.3,
    "other_name": -3.0,
    "named_literal": -3.2,
    "literal": -3.0,
    "hard_coded": -2.6,
    "one_off": -1.7,
    "bound": 2.8,
    "term_dropped": 1.8,
    "term_added": -2.4,
    "factor_added": -3.1,
    "divisor_added": -2.3,
    "within_sum": -1.1,
    "other_operator": -3.0,
    "other_axis": -1.1,
    "next_axis": 1.2,
    "sizes_swapped": -0.2,
    "arguments_swapped": -2.7,
    "pattern_swapped": -0.1,
    "call_added": -4.7,
    "squeezes": 0.4,
    "at_return": 1.5,
    "at_assignment": 1.2,
    "call_dropped": -2.2,
    "like_sibling": -1.0,
    "other_tensor": -4.2,
    "flag_flipped": 0.9,
    "flag_added": -1.2,
    "cast": -1.6,
    "conversion_dropped": 1.0,
    "copy_added": -2.0,
    "detached": -0.2,
    "out_of_place": 1.8,
    "rare": -1.4,
    "meets": 2.8,
    "scales": 0.7,
    "shifts": 0.3,
    "touches": 0.4,
    "fits_partner": 1.2,
    "fits_rank": 1.6,
    "effect_unknown": -0.6,
    "no_effect": -3.0,
    "written_nearby": 1.7,
    "unused_name": 1.3,
    "loses_name": -2.4,
    "unexplained": -0.9,
    "edits_setting": -2.3,
    "may_dodge": -1.2,
    "stranger": -2.0,
    "patches_variable": -1.0,
    "loses_arithmetic": -1.7,
    "was_repeated": 0.6,
    "small_literal": -2.1,
    "targets_swapped": -1.3,
    "other_function": -1.0,
    "reduces": 2.9,
    "repair_apart": -1.0,
    "repair_at_failing_line": 0.6,
}

# Of what an experiment showed.
OUTCOME = {
    "passed": 4.1,
    "passed_in_source": 3.3,
    "next_failure": -4.4,
    "next_failure_of_repair": -2.2,
}

# These are set and not fitted, as the faults of the fit have no history.
HISTORY = {"changed": 8.0, "several_undone": -2.0}

WEIGHTS = {**PLACE, **OTHER, **EDIT, **OUTCOME, **HISTORY}

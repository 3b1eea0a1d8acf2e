"""What each feature is worth, as the logarithm of the factor that it gives a guess's odds.

docs/blame.md says how they were found.
"""

PLACE = {
    "steps": -1.3,  # For each step of the way through tensors.
    "hops": -0.8,  # For each step of the way through Python's names.
    "condition": 0.0,  # It decides only whether, or how often, something runs.
    "failing_line": -0.3,
    "top_level": -1.0,  # A setting, or data that the script lays down.
    "setting": 0.6,  # One of the values that disagree is written here.
    # The roles of `slicing.Role`.
    "raises": -0.1,
    "passes": -0.7,
    "keeps": -0.2,
    "moves": 0.4,
    "decides": -0.3,
    "creates": -0.2,
    "layer": 0.0,
    "unseen": -0.2,
    # Against the same call when it last went well.
    "off_twin": 1.2,  # That one did not come this way.
    "parts_from_twin": 0.6,  # The inputs agree, and the result does not.
    "worked": -0.7,  # It gave the same then.
    "raised_once": -1.0,  # It is part of that very call.
    "named_by_rule": 1.6,
    "proven_by_rule": 2.2,
}

# That a line is wrong in a way for which there is no edit.
OTHER = {
    "other": -1.5,
    "other_steps": 0.4,
    "other_hops": -0.3,
    "other_decides": 0.3,
    "other_holds_size": 0.5,
    "other_moves_nothing": -1.4,  # Only a name is passed on.
    "other_at_failing_line": 0.2,
    "other_unrecognized": 1.9,  # The same, for an error that no rule knows.
    "other_named_by_rule": 1.6,
    "known_sign": 3.8,  # A rule's suspicion, times its strength.
}

REPAIR = {
    "known_repair": 3.2,
    "known_small_edit": 3.4,  # A rule's repair that is also a small edit.
    "later_repair": -0.6,
    "repair_apart": -0.8,  # It is not on the line that its rule named.
}

# Each small edit is of one of these kinds.
KIND = {
    "other_name": -2.8,
    "named_literal": -3.6,
    "literal": -3.3,
    "small_literal": -1.4,
    "hard_coded": -4.0,
    "one_off": -1.9,
    "one_dropped": 1.0,
    "term_dropped": -1.6,
    "divisor_dropped": 1.6,
    "term_added": -2.6,
    "factor_added": -2.1,
    "divisor_added": -2.8,
    "other_operator": -3.0,
    "other_axis": -1.1,
    "sizes_swapped": -0.4,
    "arguments_swapped": -2.9,
    "pattern_swapped": 0.0,
    "targets_swapped": -0.9,
    "call_added": -4.3,
    "call_dropped": -2.2,
    "other_function": -1.1,
    "other_tensor": -4.8,
    "other_key": -1.5,
    "idle_layer": 1.0,
    "like_sibling": -0.3,
    "flag_flipped": 1.1,
    "flag_added": -1.0,
    "cast": -1.5,
    "conversion_dropped": 1.0,
    "copy_added": -2.0,
    "detached": -0.4,
    "out_of_place": 1.9,
}

# What a small edit does to the two sizes that disagree.
EFFECT = {
    "meets": 2.8,  # It turns the one into the other.
    "scales": 1.0,  # By their ratio.
    "shifts": 0.6,  # By their difference.
    "inverse": -0.4,  # But the other way.
    "touches": 0.2,  # It moves one of them.
    "fits_partner": 1.4,
    "fits_rank": 1.8,
    "unexplained": -1.1,
    "effect_unknown": -0.6,
    "no_effect": -3.0,
    "to_one": -2.6,
    "may_dodge": -1.0,  # The call has worked, so a new number may only avoid the failing input.
    "follows_input": 1.5,  # The call has worked, and the edit takes the size from the input.
    "size_is_misplaced": -1.5,  # It resizes a layer, whose size the input has on another axis.
    "edits_data": -2.0,  # It draws other random data.
    "edits_setting": -2.2,
}

# Whether a person would have meant it.
MANNER = {
    "written_nearby": 1.1,  # The function has the new expression elsewhere.
    "unused_name": 1.5,  # It brings in a name that nothing read.
    "loses_name": -2.1,  # It leaves one that nothing reads.
    "loses_arithmetic": -1.3,
    "stranger": -2.0,  # The new name feeds neither side.
    "measured": 0.0,  # The new expression is an axis of a tensor.
    "was_repeated": 1.0,  # The old one is given twice to the same call.
    "patches_variable": -0.8,
    "within_sum": -1.0,
    "bound": 2.3,  # Of a slice, a range or a comparison.
    "window": 2.2,
    "next_axis": 1.1,
    "squeezes": 0.8,
    "reduces": 2.6,
    "at_return": 1.2,
    "at_assignment": 0.8,
    "rare": -1.7,
}

OUTCOME = {
    "passed": 4.5,
    "passed_in_source": 4.1,
    "passed_by_dodging": -2.5,  # It has only kept the failing input from coming.
    "next_failure": -4.4,
    "next_failure_of_repair": -2.0,
}

# These are set and not fitted, as the faults of the fit have no history.
HISTORY = {"changed": 8.0, "several_undone": -2.0}

WEIGHTS = {**PLACE, **OTHER, **REPAIR, **KIND, **EFFECT, **MANNER, **OUTCOME, **HISTORY}

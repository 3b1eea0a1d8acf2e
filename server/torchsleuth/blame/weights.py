"""What each feature is worth, as the logarithm of the factor that it gives a guess's odds.

docs/blame.md says how they were found.
"""

PLACE = {
    "steps": -1.0,  # For each step of the way through tensors.
    "hops": -0.55,  # For each step of the way through Python's names.
    "condition": -0.4,  # It decides only whether, or how often, something runs.
    "failing_line": 0.0,
    "top_level": -0.6,  # A setting, or data that the script lays down.
    "setting": 0.3,  # One of the values that disagree is written here.
    # The roles of `slicing.Role`.
    "raises": 0.0,
    "passes": -1.0,
    "keeps": -0.3,
    "moves": 0.3,
    "decides": 0.3,
    "creates": -0.2,
    "layer": 0.1,
    "unseen": -0.1,
    # Against the same call when it last went well.
    "off_twin": 1.2,  # That one did not come this way.
    "parts_from_twin": 0.5,  # The inputs agree, and the result does not.
    "worked": -0.7,  # It gave the same then.
    "raised_once": -0.7,  # It is part of that very call.
    "named_by_rule": 1.5,
    "proven_by_rule": 2.2,
}

# That a line is wrong in a way for which there is no edit.
OTHER = {
    "other": -1.1,
    "other_steps": 0.3,
    "other_hops": -0.1,
    "other_decides": 0.5,
    "other_holds_size": 0.5,
    "other_moves_nothing": -1.2,  # Only a name is passed on.
    "other_at_failing_line": 0.6,
    "other_unrecognized": 1.7,  # The same, for an error that no rule knows.
    "other_named_by_rule": 1.3,
    "known_sign": 3.5,  # A rule's suspicion, times its strength.
}

REPAIR = {
    "known_repair": 2.3,
    "known_small_edit": 2.8,  # A rule's repair that is also a small edit.
    "later_repair": -0.5,
    "repair_apart": -0.8,  # It is not on the line that its rule named.
}

# Each small edit is of one of these kinds.
KIND = {
    "other_name": -2.7,
    "named_literal": -3.3,
    "literal": -2.7,
    "small_literal": -1.7,
    "hard_coded": -4.0,
    "one_off": -1.7,
    "one_dropped": 0.5,
    "term_dropped": -1.5,
    "divisor_dropped": 1.0,
    "term_added": -2.6,
    "factor_added": -2.0,
    "divisor_added": -2.8,
    "other_operator": -3.0,
    "other_axis": -1.1,
    "sizes_swapped": -0.5,
    "arguments_swapped": -2.7,
    "pattern_swapped": -0.3,
    "targets_swapped": -0.7,
    "call_added": -3.8,
    "call_dropped": -2.2,
    "other_function": -1.3,
    "other_tensor": -4.7,
    "other_key": -1.5,
    "idle_layer": 1.0,
    "like_sibling": -0.3,
    "flag_flipped": 0.7,
    "flag_added": -1.0,
    "cast": -1.5,
    "conversion_dropped": 1.0,
    "copy_added": -2.0,
    "detached": -0.5,
    "out_of_place": 1.8,
}

# What a small edit does to the two sizes that disagree.
EFFECT = {
    "meets": 2.8,  # It turns the one into the other.
    "scales": 1.3,  # By their ratio.
    "shifts": 0.6,  # By their difference.
    "inverse": -0.7,  # But the other way.
    "touches": 0.5,  # It moves one of them.
    "fits_partner": 1.8,
    "fits_rank": 1.4,
    "unexplained": -1.1,
    "effect_unknown": -0.5,
    "no_effect": -3.0,
    "to_one": -2.5,
    "may_dodge": -1.3,  # The call has worked, so a new number may only avoid the failing input.
    "edits_setting": -2.0,
}

# Whether a person would have meant it.
MANNER = {
    "written_nearby": 1.3,  # The function has the new expression elsewhere.
    "unused_name": 1.4,  # It brings in a name that nothing read.
    "loses_name": -2.0,  # It leaves one that nothing reads.
    "loses_arithmetic": -1.2,
    "stranger": -2.0,  # The new name feeds neither side.
    "was_repeated": 0.6,  # The old one is given twice to the same call.
    "patches_variable": -1.0,
    "within_sum": -1.1,
    "bound": 2.2,  # Of a slice, a range or a comparison.
    "window": 2.0,
    "next_axis": 1.2,
    "squeezes": 0.8,
    "reduces": 2.5,
    "at_return": 0.8,
    "at_assignment": 0.7,
    "rare": -1.7,
}

OUTCOME = {
    "passed": 4.0,
    "passed_in_source": 3.5,
    "next_failure": -4.4,
    "next_failure_of_repair": -2.0,
}

# These are set and not fitted, as the faults of the fit have no history.
HISTORY = {"changed": 8.0, "several_undone": -2.0}

WEIGHTS = {**PLACE, **OTHER, **REPAIR, **KIND, **EFFECT, **MANNER, **OUTCOME, **HISTORY}

"""What each feature is worth, as the logarithm of the factor that it gives a guess's odds.

docs/contributing.md says how they were found.
"""

PLACE = {
    "steps": -1.3,  # For each step of the way through tensors.
    "hops": -1.0,  # For each step of the way through Python's names.
    "carrying_hops": 0.25,  # For each of those hops, if the name holds a tensor.
    "condition": 0.0,  # It decides only whether, or how often, something runs.
    "failing_line": 0.1,
    "top_level": -1.7,  # A setting, or data that the script lays down.
    "setting": 0.8,  # One of the values that disagree is written here.
    # The values of `reach.Role`.
    "raises": -0.5,
    "passes": -0.9,
    "keeps": -0.2,
    "moves": 0.1,
    "decides": -0.6,
    "creates": -0.4,
    "layer": -0.2,
    "unseen": -0.4,
    # Compared with the twin: the same call when it last went well.
    "off_twin": 0.9,  # The twin's inputs did not come through this expression.
    "parts_from_twin": 1.4,  # Its inputs were the same for the twin, but its result differs.
    "worked": -0.8,  # Its result was the same for the twin.
    "raised_once": -0.1,  # It is part of the call that worked before.
    "named_by_rule": 2.0,
    "proven_by_rule": 2.3,
}

# Features of the guess that a line is wrong in a way that has no edit.
OTHER = {
    "other": -1.2,
    "other_steps": 0.7,
    "other_hops": 0.1,
    "other_decides": 0.2,
    "other_holds_size": 0.1,
    "other_moves_nothing": -1.1,  # Only a name is passed on.
    "other_leaves_default": 0.9,  # The call leaves a default that is one of the two sizes.
    "other_by_loose_end": 0.4,  # Its function has a name that nothing reads.
    "other_at_failing_line": 0.0,
    "other_unrecognized": 1.5,  # The failing line, for an error that no rule knows.
    "other_named_by_rule": 2.4,
    "known_sign": 3.7,  # A rule's suspicion, times its strength.
}

REPAIR = {
    "known_repair": 4.1,
    "known_small_edit": 4.3,  # A rule's repair that is also a small edit.
    "repair_at_failing_line": -1.0,
    "safe_repair": 1.5,
    "config_value": -0.5,  # A key of a file holds one of the two sizes, and gets the other.
    "config_shared": -1.5,  # The slice reads the key in several places, which rely on it.
    "config_doubt": -2.5,  # The less likely of an interpolation and the key it names.
    "later_repair": -0.7,
    "repair_apart": -0.4,  # It is not on the line that its rule named.
}

# Each small edit is of one of these kinds.
KIND = {
    "other_name": -3.2,
    "named_literal": -3.5,
    "literal": -3.5,
    "small_literal": -1.6,
    "hard_coded": -3.2,
    "config_number": -1.5,  # Set, not fitted: the number goes into the key that it came from.
    "one_off": -1.9,
    "one_dropped": 1.4,
    "term_dropped": -1.6,
    "divisor_dropped": 1.4,
    "term_added": -2.3,
    "factor_added": -1.8,
    "divisor_added": -2.8,
    "other_operator": -3.0,
    "regrouped": -1.5,  # Set, not fitted: parentheses are added.
    "other_axis": -1.3,
    "sizes_swapped": 0.0,
    "arguments_swapped": -3.3,
    "pattern_swapped": -0.2,
    "targets_swapped": -0.3,
    "call_added": -4.4,
    "call_dropped": -3.3,
    "other_function": -1.2,
    "other_tensor": -2.3,
    "other_key": -2.1,
    "idle_layer": 1.2,
    "like_sibling": -1.9,
    "borrowed": -3.7,  # What another line does to the same name, or after the same method.
    "borrowed_term": 0.4,
    "moved": -0.9,  # A statement goes past one that overwrites what it reads.
    "namesake": -0.5,  # A keyword gets the variable of its own name.
    "argument_added": 1.9,  # The same, for a parameter that was left to its default.
    "flag_flipped": 1.3,
    "flag_added": -1.0,
    "cast": -1.4,
    "conversion_dropped": 0.7,
    "copy_added": -1.0,
    "detached": -0.8,
    "out_of_place": 2.0,
}

# Whether a small edit is going to pass. Once it has, these no longer count.
FORECASTS = {
    "meets": 2.3,  # It turns one of the two sizes that disagree into the other.
    "scales": 0.9,  # It changes a number by the ratio of the two sizes.
    "shifts": 0.6,  # It changes a number by their difference.
    "inverse": -0.4,  # It scales or shifts in the opposite direction.
    "touches": 0.3,  # It swaps one of the two sizes to another place.
    "fits_partner": 1.2,
    "fits_rank": 1.9,
    "unexplained": -1.3,
    "effect_unknown": -0.4,
    # What other edits to the same number have shown.
    "solved": 2.8,  # It gives the value at which the two sizes would meet.
    "unsolved": -2.0,
    "pinned": -1.5,  # For each edit that failed earlier.
    "inert": -2.1,  # For each edit that left the failure as it was.
    "value_failed": -3.1,
    "value_passed": 3.5,
}

# What else a small edit does.
EFFECT = {
    "blind": -1.0,  # It adds a call, whose result is not seen to fit.
    "own_literal": 1.0,  # A size that is written as a number in the layer that fails.
    "switches_off": -1.8,  # An option that someone chose.
    "avoids_branch": -1.0,  # Set, not fitted: a flag only keeps the failing branch from running.
    "no_effect": -3.0,
    "to_one": -2.9,
    "may_dodge": -0.6,  # The call has worked, so a new number may only avoid the failing input.
    "follows_input": 3.0,  # The call has worked, and the edit takes the size from the input.
    "size_is_misplaced": -1.3,  # It resizes a layer, whose size the input has on another axis.
    "edits_data": -1.5,  # It draws other random data.
    "edits_setting": -1.5,
    "setting_in_function": 1.3,
}

# Features that say whether a person would have meant the new code.
MANNER = {
    "written_nearby": 1.1,  # The function has the new expression elsewhere.
    "is_usual": 2.3,  # The share of its new phrases that the project has elsewhere.
    "was_usual": -1.1,  # The same for those that it takes away.
    "neutral_else": 3.0,  # Set, not fitted: `a * 2 if c else 1`, whose 1 was meant as a factor.
    "same_operand": 0.2,  # It copies what another line does to the very same expression.
    "same_function": 0.2,
    "did_nothing": 2.1,  # The old call left its input as it was.
    "edits_plain_store": -2.1,
    "unused_name": 1.8,  # It brings in a name that nothing read.
    "loses_name": -2.5,  # It leaves one that nothing reads.
    "loses_arithmetic": -1.6,
    "stranger": -1.6,  # The new name feeds neither side.
    "measured": -0.3,  # The new expression is an axis of a tensor.
    "was_repeated": 1.7,  # The old expression is given twice to the same call.
    "is_repeated": -0.9,  # The new expression would be given twice.
    "patches_variable": -0.5,
    "patches_setting": -2.5,  # Set, not fitted: it adds to a value that a config could give.
    "patches_name": -0.6,  # It adds a call to a variable, and not where that is assigned.
    "within_sum": -1.0,
    "bound": 2.7,  # It edits the bound of a slice, a range or a comparison.
    "window": 1.7,
    "next_axis": 1.1,
    "squeezes": 0.9,
    "reduces": 2.8,
    "at_return": 1.8,
    "at_assignment": 0.9,
    "rare": -2.4,
}

OUTCOME = {
    "passed": 5.7,
    "passed_in_source": 5.1,
    "passed_steps": 0.6,  # This and the next five scale a pass by the feature that they name.
    "passed_hops": 0.7,
    "passed_number": 0.3,
    "passed_added_call": 2.6,
    "passed_repair": -1.7,
    "passed_unexplained": -1.7,
    "passed_by_dodging": -2.6,  # It has only kept the failing input from coming.
    "fails_when_varied": -2.4,  # It fails in the same way once a setting behind it is doubled.
    "next_failure": -4.4,
    "failed_earlier": -2.0,
    "next_failure_of_repair": -2.1,
    # For the guess that a line is wrong in some other way.
    "line_sways": 1.4,  # An edit to it changed the sizes that disagree.
    "line_clears": 0.4,  # An edit to it took the program further.
    "line_pinned": -0.2,  # An edit to it made the program fail earlier.
}

# These are set and not fitted, as the faults of the fit have no history.
HISTORY = {"changed": 8.0, "several_undone": -2.0}

WEIGHTS = {
    **PLACE,
    **OTHER,
    **REPAIR,
    **KIND,
    **FORECASTS,
    **EFFECT,
    **MANNER,
    **OUTCOME,
    **HISTORY,
}

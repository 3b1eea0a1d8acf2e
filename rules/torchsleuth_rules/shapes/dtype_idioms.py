"""Wrong dtypes whose repair is no cast."""

from __future__ import annotations

import ast

from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.history import path_while
from torchsleuth_rules.support.clashes.reading import Reading
from torchsleuth_rules.support.clashes.written import (
    is_function_call,
    plain_name,
    receiver,
    whole_number,
)
from torchsleuth_rules.support.edits import make_fix, operand_text, replace, unwrap
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import child, statement_at
from torchsleuth_rules.support.wording import code

_LARGEST_HALF = 65504


def subtracted_mask(clash: Clash) -> Reading | None:
    """`1 - mask` inverted a mask while comparisons still gave uint8."""
    span = clash.span
    node = span.node if span else None
    if span is None or not isinstance(node, ast.BinOp) or whole_number(child(span, node.left)) != 1:
        return None
    mask = child(span, node.right)
    fixes = [
        make_fix(
            title, replace(span, template.format(operand_text(mask, template))), assumption=meaning
        )
        for title, template, meaning in (
            ("Invert it with `~`", "~{}", "the result is used as a mask"),
            ("Convert it to float first", "1 - {}.float()", "the result is used as numbers"),
        )
    ]
    message = f"{code(mask)} is bool, which torch has refused to subtract since 1.2"
    return Reading(message, clash.location, fixes=fixes)


def classes_chosen(clash: Clash) -> Reading | None:
    """A class loss is given the result of `argmax`, and not the scores."""
    path = path_while(clash.input, lambda step: step.dtype == "int64")
    if not path or path[-1].name != "argmax":
        return None
    step, scores = path[-1], receiver(path[-1].span)
    fix = make_fix(
        "Pass the scores themselves",
        unwrap(step.span, scores.node) if scores else (),
        assumption="nothing but the loss reads this result",
    )
    message = f"{step.text} gives class numbers, but {clash.subject} needs a score for each class"
    return Reading(message, step.location, "has no gradient either", fixes=[fix])


def overflowing_fill(clash: Clash) -> Reading:
    """A mask's filler, such as -1e9, that was chosen for float32."""
    statement = statement_at(clash.facts, clash.location)
    fills = calls_in(statement, "masked_fill", "masked_fill_")
    values = [argument(fill, "value", 1 + is_function_call(fill)) for fill in fills]
    value = values[0] if len(values) == 1 else None
    number = literal_at(value) if value else None
    is_filler = isinstance(number, int | float) and number < -_LARGEST_HALF
    filled = plain_name(receiver(fills[0])) if is_filler else None
    fix = make_fix(
        "Fill with the lowest number of its type",
        replace(value, f"{{torch.finfo}}({filled}.dtype).min") if filled else (),
        assumption="the number only has to be far below every score",
    )
    return Reading(
        f"{code(value) if value else 'a number'} does not fit in float16, which ends at 65,504",
        value.location if value else clash.location,
        fixes=[fix],
    )

"""What a replay saw, as evidence lines and related places. Passing None gives nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from torchsleuth.findings import Evidence, Location, Related
from torchsleuth_rules.support.wording import code, number_text, shape_text

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Element, Layer, Observation, Setting, Value

_MOST_VALUES = 8
_MOST_ELEMENTS = 4


def seen(message: str) -> Evidence:
    return Evidence("replay", message)


def describe_value(value: Value) -> str:
    """Describes a value, such as "`labels` is int64 (8,) on cpu, from 1 to 5"."""
    if value.shape is None:
        return f"{code(value.label)} is {value.text or value.type}"
    parts = [f"{value.dtype} {shape_text(value.shape)}".strip()]
    if value.device:
        parts[0] += f" on {value.device}"
    if value.sharding:
        parts.append(f"a DTensor split as {value.sharding}")
    if value.minimum is not None and value.maximum is not None:
        low, high = number_text(value.minimum), number_text(value.maximum)
        parts.append(f"from {low} to {high}" if low != high else f"equal to {low}")
    counts = ((value.nan_count, "NaN"), (value.inf_count, "infinite"))
    parts += (f"{count} {kind}" for count, kind in counts if count)
    return f"{code(value.label)} is {', '.join(parts)}"


def value_evidence(values: Iterable[Value]) -> list[Evidence]:
    """One line of evidence for each value, except literals, which say nothing new."""
    known = (value for value in values if value.text or value.shape is not None)
    telling = (value for value in known if value.label not in ("", "self", value.text))
    return [seen(line) for line in dict.fromkeys(map(describe_value, telling))][:_MOST_VALUES]


def operand_evidence(observation: Observation | None) -> list[Evidence]:
    """The failing operation's tensors and the user's own arguments, else the statement's parts."""
    if observation is None:
        return []
    operands = [value for value in observation.operands if value.is_tensor or value.expression]
    return value_evidence(operands) or value_evidence(observation.values)


def element_text(value: Value | None, element: Element) -> str:
    """Names one element of a tensor, such as `labels[3]`."""
    name = value.label if value else "values"
    if not element.index:
        return name
    simple = all(part.isidentifier() for part in name.split(".")) or name.endswith((")", "]"))
    return f"{name if simple else f'({name})'}[{', '.join(map(str, element.index))}]"


def violation_evidence(observation: Observation | None, noun: str = "values") -> list[Evidence]:
    """Lists invalid elements, as in "2 of 8 labels are invalid: `labels[3]` = 5, ..."."""
    violation = observation.violation if observation else None
    if observation is None or violation is None or not violation.elements:
        return []
    value = observation.operand(violation.operand)
    shown = [
        f"{code(element_text(value, element))} = {number_text(element.value)}"
        for element in violation.elements[:_MOST_ELEMENTS]
    ]
    more = ", ..." if violation.count > len(shown) else ""
    verb = "is" if violation.count == 1 else "are"
    tally = f"{violation.count} of {violation.total} {noun} {verb} invalid"
    return [seen(f"{tally}: {', '.join(shown)}{more}")]


def range_evidence(observation: Observation | None, noun: str = "values") -> list[Evidence]:
    """The invalid elements, then the operands that hold them."""
    return [*violation_evidence(observation, noun), *operand_evidence(observation)]


def batch_evidence(observation: Observation | None) -> list[Evidence]:
    """The batch's fields, and which of the dataset's items it holds."""
    batch = observation.batch if observation else None
    if batch is None:
        return []
    lines = []
    if batch.indices:
        more = ", ..." if len(batch.indices) > _MOST_VALUES else ""
        lines.append(f"the batch holds items {', '.join(batch.indices[:_MOST_VALUES])}{more}")
    fields = [
        f"{code(batch.expression + field.name)} {shape_text(field.shape)}"
        for field in batch.fields[:_MOST_VALUES]
        if field.shape is not None
    ]
    if fields:
        lines.append(f"the batch's fields: {', '.join(fields)}")
    return [seen(line) for line in lines]


def layer_name(layer: Layer) -> str:
    return code(layer.name or layer.type)


def related_layer(layer: Layer | None, message: str = "") -> Related | None:
    """Points at the layer's constructor. `message` follows its name: "has 5 outputs"."""
    if layer is None or layer.constructed_at is None:
        return None
    return Related(layer.constructed_at, f"{layer_name(layer)} {message or 'is built here'}")


def related_at(location: Location | None, message: str) -> Related | None:
    return Related(location, message) if location else None


def setting_name(setting: Setting) -> str:
    return code(f"{setting.owner}.{setting.name}" if setting.owner else setting.name)

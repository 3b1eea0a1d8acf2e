"""What a rule says is wrong with the operands of a failing operation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from torchsleuth.blame.breach import Breach
from torchsleuth.provenance.graph import Form

# layout: the order of elements in memory.
# gradient: the link to the weights, which was cut or kept too long.
# storage: memory that was overwritten while something else needed it.
# any: the property is not known.
Property = Literal["size", "dtype", "device", "values", "layout", "gradient", "storage", "any"]
# What is followed back: a size, a dtype, a device, an extreme element, or whether it has a link.
Strand = int | float | str | bool | None


@dataclass(frozen=True)
class Violation:
    """`sizes` are two whole numbers that should be equal, such as a width and a layer's.

    Without a `property`, the fault is not in the operands, and only a change to the source or
    the rule's own suspicion can move the finding. `variant` is that of the source's conflict, and
    `details` are the groups of the signature that the log matched. A `breach` says which
    element of which operand is out of range.
    """

    property: Property | None = None
    sizes: tuple[int, int] | None = None
    variant: str = ""
    details: Mapping[str, str] = field(default_factory=dict)
    breach: Breach | None = None
    is_occasional: bool = False  # Most samples or steps are known not to fail.

    def strands_of(self, form: Form) -> list[Strand]:
        """Returns the operand's offending values, if it is involved and they are known."""
        match self.property:
            case "dtype":
                return [form.dtype] if form.dtype else []
            case "device":
                return [form.device] if form.device else []
            case "gradient":
                return [] if form.requires_grad is None else [form.requires_grad]
            case "values" if form.high is not None and not form.requires_grad:
                is_below = form.low is not None and form.low < 0
                return [form.low if is_below else form.high, *self._sizes_in(form)]
        return list(self._sizes_in(form))

    def carries(self, form: Form, strand: Strand) -> bool | None:
        """Whether an earlier tensor has the offending value too. None if that is not known."""
        if isinstance(strand, str):
            own = form.dtype if self.property == "dtype" else form.device
            return own == strand if own else None
        if isinstance(strand, bool):
            return None if form.requires_grad is None else form.requires_grad == strand
        if self.property == "values" and strand is not None and strand not in (self.sizes or ()):
            is_known = form.low is not None and form.high is not None
            return strand in (form.low, form.high) if is_known else None
        if form.shape is None:
            return None
        return strand in form.shape or (None if None in form.shape else False)

    def describe(self, form: Form) -> str:
        """The property's value, for a trail."""
        match self.property:
            case "dtype":
                return form.dtype
            case "device":
                return form.device
            case "gradient" | "storage" if form.requires_grad is not None:
                return "requires grad" if form.requires_grad else "no grad"
            case "values" if form.low is not None and form.high is not None:
                is_one = form.low == form.high
                return f"{form.low:g}" if is_one else f"{form.low:g} to {form.high:g}"
        if form.shape is None:
            return ""
        sizes = ["?" if size is None else str(size) for size in form.shape]
        return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"

    def _sizes_in(self, form: Form) -> list[int]:
        return [size for size in self.sizes or () if size in (form.shape or ())]

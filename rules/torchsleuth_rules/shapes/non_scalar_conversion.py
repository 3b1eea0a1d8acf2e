from __future__ import annotations

from dataclasses import replace

from torchsleuth.engine.advice import When
from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings import Fix
from torchsleuth_rules.support.clashes.clash import Clash, Side, count_of
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import append_call, make_fix
from torchsleuth_rules.support.places import parent

# Reductions to offer. `_REDUCTIONS` is keyed by (a number is wanted, the elements are integers).
_TRUTHS = (("any()", "one true element is enough"), ("all()", "every element must be true"))
_REDUCTIONS = {
    (True, True): (("sum()", "a count is wanted"), ("float().mean()", "a share is wanted")),
    (True, False): (("mean()", "the average is wanted"), ("sum()", "the total is wanted")),
    (False, True): _TRUTHS,
    (False, False): _TRUTHS,
}
_BATCH = "scores, labels = torch.randn(8, 3), torch.randint(3, (8,))"
_RAISES = "cannot be converted to Scalar"


class NonScalarConversion(ClashRule):
    """A tensor with several elements is used as one number or truth value.

    `item()`, `float()`, `int()` and `if` need exactly one element.
    """

    name = "non-scalar-conversion"
    concerns = "size"
    advice = (
        "Reduce first with `mean()`, `sum()`, `any()` or `all()`, or use `tolist()` to keep "
        "every value.",
        When(
            r"only (?:one element|integer) tensors",
            "Join a list of tensors with `torch.stack`, not `torch.tensor`.",
        ),
    )
    signatures = (
        Signature(
            "only (?:one element tensors|(?:size|length)-1 arrays|0-dimensional arrays) "
            "can be converted to Python scalars"
        ),
        Signature(
            "bool(?:ean)? value of Tensor with (?:more than one value|no values) is ambiguous"
        ),
        Signature(r"a Tensor with (?P<size>\d+) elements cannot be converted to Scalar"),
        Signature(
            "truth value of an array with more than one element|only integer tensors of a "
            "single element can be converted"
        ),
        Signature(r"(?P<verbatim>unsupported format string passed to Tensor\.)"),
    )
    operations = ("item",)
    examples = (
        Example(
            bad=program(_BATCH, "correct = (scores.argmax(1) == labels).item()"),
            fixed=program(_BATCH, "correct = (scores.argmax(1) == labels).sum().item()"),
            raises=_RAISES,
            near_misses=(program(_BATCH, "first = scores[:1, :1].item()"),),
        ),
        Example(
            bad=program(_BATCH, "total = F.cross_entropy(scores, labels, reduction='none').item()"),
            fixed=program(_BATCH, "total = F.cross_entropy(scores, labels).item()"),
            raises=_RAISES,
        ),
    )

    def describe(self, clash: Clash) -> str | None:
        data = _value(clash)
        count = clash.found or clash.number("size") or count_of(data.dims) or "several"
        count = "no" if _is_empty(clash) else count
        return (
            f"{data.described} has {count} elements, but is used as one value"
            if clash.sides
            else None
        )

    def repairs(self, clash: Clash) -> list[Fix | None]:
        data = _value(clash)
        is_number = _is_number(clash)
        if _is_empty(clash):
            return []  # A reduction would hide that the values are missing.
        return [
            make_fix(f"Reduce it with `{call}`", append_call(data.span, call), assumption=meaning)
            for call, meaning in _REDUCTIONS[is_number, data.dtype == "bool" or "int" in data.dtype]
        ]


def _is_empty(clash: Clash) -> bool:
    return 0 in (clash.found, clash.number("size"), *_value(clash).dims)


def _is_number(clash: Clash) -> bool:
    return last_name(clash.span.node if clash.span else None) in ("item", "float", "int")


def _value(clash: Clash) -> Side:
    """Returns the tensor used as a scalar. In `if done:`, that is the operation's own span."""
    data = clash.input
    is_test = clash.span is not None and getattr(parent(clash.span), "test", 0) is clash.span.node
    return replace(data, span=clash.span) if is_test and not data.span else data

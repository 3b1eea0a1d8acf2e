from __future__ import annotations

from torchsleuth.engine.rule import Example, Signature
from torchsleuth_rules.support.calls import called
from torchsleuth_rules.support.clashes.clash import Clash, count_of
from torchsleuth_rules.support.clashes.history import made_at, shaped_by
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import append_call, make_fix, wrap
from torchsleuth_rules.support.wording import code

# By whether a number rather than a truth is wanted, and whether the elements are whole.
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

    `item()`, `float()`, `int()` and `if` need exactly one element. Calling a loss class with
    tensors, as in `nn.CrossEntropyLoss(scores, labels)`, fails in the same way, because its
    constructor reads them as options.
    """

    name = "non-scalar-conversion"
    concerns = "size"
    advice = (
        "Reduce first with `mean()`, `sum()`, `any()` or `all()`, or use `tolist()` to keep "
        "every value.",
        "Join a list of tensors with `torch.stack`, not `torch.tensor`.",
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
        Example(
            bad=program(_BATCH, "loss = nn.CrossEntropyLoss(scores, labels)"),
            fixed=program(_BATCH, "loss = nn.CrossEntropyLoss()(scores, labels)"),
            raises="Boolean value of Tensor",
        ),
    )

    def read(self, clash: Clash) -> Reading | None:
        if clash.variant == "constructor":
            return _constructed(clash)
        data = clash.input
        count = clash.found or clash.number("size") or count_of(data.dims)
        if not clash.sides:
            return None
        message = f"{data.described} has {count or 'several'} elements, but is used as one value"
        node = clash.span.node if clash.span else None
        is_number = last_name(node) in ("item", "float", "int")
        choices = _REDUCTIONS[is_number, data.dtype == "bool" or "int" in data.dtype]
        fixes = [
            make_fix(f"Reduce it with `{call}`", append_call(data.span, call), assumption=meaning)
            for call, meaning in choices
        ]
        return Reading(message, clash.location, related=[made_at(shaped_by(data))], fixes=fixes)


def _constructed(clash: Clash) -> Reading:
    target = called(clash.span)
    return Reading(
        f"{code(target or 'the loss')} is a class, and reads these tensors as its options",
        clash.location,
        fixes=[
            make_fix(
                "Build the loss, then call it",
                wrap(target, "{}()"),
                assumption="the default options are wanted",
            )
        ],
        is_sure=True,
    )

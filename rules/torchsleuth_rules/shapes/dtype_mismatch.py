from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace as with_fields

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts
from torchsleuth_rules.libraries.contracts.reporting import broken_in_source
from torchsleuth_rules.shapes.casts import plain_dtype
from torchsleuth_rules.shapes.dtype_idioms import (
    classes_chosen,
    overflowing_fill,
    stored_in_place,
    subtracted_mask,
    written_in_another_precision,
    wrong_from_the_start,
)
from torchsleuth_rules.support.clashes.clash import Clash, Side
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.clashes.reading import ClashRule

_TABLE = ("import numpy as np", "x = torch.from_numpy(np.random.rand(8, 4))")
_SCORES = "scores = nn.Linear(4, 3)(torch.randn(8, 4))"
_INDICES = ("target", "index", "indices")
_PROMOTION_RULES = (1, 7)
_DEFAULTS = ("torch.set_default_dtype", "torch.set_default_tensor_type")


class DtypeMismatch(ClashRule):
    """A tensor has a type that the operation does not accept.

    Layers need inputs of their weights' type, which is float32 unless it was changed, while
    NumPy makes float64 and images load as uint8. Class labels and indices must be integers
    (`long`), masks `bool`, and the targets of binary and regression losses floats.
    """

    name = "dtype-mismatch"
    concerns = "dtype"
    advice = (
        "Convert the tensor where it is created: `.float()` for inputs, `.long()` for labels and "
        "indices, `.bool()` for masks.",
    )
    signatures = (
        Signature(
            r"Expected object of scalar type (?P<expected>\w+) but got scalar type "
            r"(?P<got>\w+)(?: for argument #\d+ .?(?P<argument>\w+))?"
        ),
        Signature(r"expected scalar type (?P<expected>[\w:]+) but (?:found|got) (?P<got>[\w:]+)"),
        Signature(r"Found dtype (?P<got>\w+) but expected (?P<expected>\w+)"),
        Signature(r"Expected object of type (?P<expected>[\w.]+) but found type (?P<got>[\w.]+)"),
        Signature(
            r"(?:must|to) have the same dtype, but got:? (?P<got>[\w:.]+)(?: (?:and|!=) "
            r"(?P<expected>[\w:]+))?"
        ),
        Signature(
            r"Input type \((?P<got>[\w:. ]+)\) and (?:weight|bias) type "
            r"\((?P<expected>[\w:. ]+)\) should be the same"
        ),
        Signature(
            r"expected target dtype to be (?P<expected>Long) or Byte, but got (?P<got>\w+)",
            operations=("cross_entropy", "nll_loss"),
        ),
        Signature(
            r"Expected floating point type for target with class probabilities, got "
            r"(?P<got>\w+)",
            operations=("cross_entropy",),
        ),
        Signature(
            r"argument #\d+ .?(?P<argument>\w+).? to have (?:one of the following )?scalar "
            r"types?:? (?P<expected>\w+)"
        ),
        Signature(
            r"not implemented for .(?P<got>Long|Int|Short|Char|Byte|Bool|Half|BFloat16"
            r"|Float|Double|Complex\w+|UInt\d+)\b"
        ),
        Signature(r"not supported on \w+Type for (?P<got>\w+)"),
        Signature(
            r"result type (?P<got>\w+) (?P<stored>can.?t be cast) to the desired output type "
            r"(?P<expected>\w+)"
        ),
        Signature(
            r"and dtype (?P<got>\w+) doesn.?t match the desired|expected (?:device \S+ and "
            r"|backend \w+ and )?dtype \w+ but got"
        ),
        Signature(
            r"tensors used as indices must be long|Expected dtype int(?:32|64)\S{0,6}(?: or "
            r"int64)? for index"
        ),
        Signature("one_?hot is only applicable to index tensor", operations=("one_hot",)),
        Signature(
            "Can only calculate the mean of floating types|Input dtype must be either a "
            "floating point or complex"
        ),
        Signature(
            r"requires the source and destination dtypes match|Expected self\.dtype to be "
            r"equal to src\.dtype"
        ),
        Signature("operator, with (?:a|two) bool tensors? is not supported"),
        Signature(
            r"only supports boolean masks, but got (?:mask with )?dtype (?P<got>[\w "
            r"]+)|expected condition to be a boolean tensor"
        ),
        Signature(
            r"input dtype \((?P<got>[\w.]+)\) does not match weight dtype "
            r"\((?P<expected>[\w.]+)\)"
        ),
        Signature(
            r"mixed dtype \(CPU\)|Cannot convert a MPS Tensor to float64|input must have "
            r"the type torch\.\w+, got type"
        ),
        Signature("Only Tensors of floating point (?:and complex )?dtype can require gradients"),
        Signature(
            "(?P<verbatim>Expected a floating point or complex tensor as input"
            "|must have the same scalar type|std and var only support floating point"
            "|expected both vectors to have same dtype"
            r"|arg(?:max|min)\(\): does not support bool"
            "|only implemented on integer and Boolean-type tensors"
            "|arrays used as indices must be of integer"
            r"|only bool and floating types of \w+ are supported"
            r"|can.?t convert np\.ndarray of type)"
        ),
        Signature(
            r"value cannot be converted to type (?:at|c10)::(?P<overflow>Half) without overflow"
        ),
    )
    operations = (
        *("linear", "conv", "norm", "mm", "bmm", "matmul", "loss", "entropy", "embedding"),
        *("rnn", "gru", "lstm", "attention", "transformer", "mean", "softmax", "mask", "gather"),
        *("index", "item", "one_hot", "where", "div_", "mul_", "add_", "sub"),
    )
    examples = (
        Example(
            bad=program(*_TABLE, "y = nn.Linear(4, 1)(x)"),
            fixed=program(*_TABLE, "y = nn.Linear(4, 1)(x.float())"),
            raises="must have the same dtype",
            near_misses=(
                program(*_TABLE, "y = nn.Linear(4, 1).double()(x)"),
                program(
                    *_TABLE, "torch.set_default_dtype(torch.float64)", "y = nn.Linear(4, 1)(x)"
                ),
                program(
                    "with torch.autocast('cpu'):",
                    "    y = nn.Linear(4, 1)(torch.randn(8, 4).bfloat16())",
                ),
            ),
        ),
        Example(
            bad=program(
                _SCORES, "labels = torch.zeros(8)", "loss = F.cross_entropy(scores, labels)"
            ),
            fixed=program(
                _SCORES, "labels = torch.zeros(8).long()", "loss = F.cross_entropy(scores, labels)"
            ),
            raises="Long",
            near_misses=(program(_SCORES, "loss = F.cross_entropy(scores, torch.rand(8, 3))"),),
        ),
        Example(
            bad=program("hits = torch.randint(3, (8,)) == 1", "accuracy = hits.mean()"),
            fixed=program("hits = torch.randint(3, (8,)) == 1", "accuracy = hits.float().mean()"),
            raises="could not infer output dtype",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        found = [*super().check(facts), *broken_in_source(self, facts)]
        if not found or any(facts.references(_DEFAULTS)):
            return
        # Before 1.7, masks could be uint8 and dividing integers gave integers.
        pin = facts.versions.pinned("torch")
        is_for_old = pin is not None and pin.version < _PROMOTION_RULES
        if (facts.versions.effective("torch") or _PROMOTION_RULES) >= _PROMOTION_RULES:
            yield from (with_fields(f, severity="warning") if is_for_old else f for f in found)

    def fits(self, clash: Clash) -> bool:
        return bool(clash.sides) and ("overflow" in clash.details or _culprit(clash) is not None)

    def describe(self, clash: Clash) -> str | None:
        if "overflow" in clash.details:
            return "a number does not fit in float16, which ends at 65,504"
        verdict = _culprit(clash)
        if verdict is None:
            return None
        side, found, wanted = verdict
        needs = "stores" if _is_in_place(clash, side) else "needs"
        return f"{side.text} is {found}, but {clash.subject} {needs} {wanted}"

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from stored_in_place(site)
        yield from written_in_another_precision(site)
        yield from wrong_from_the_start(site)
        yield from classes_chosen(site)
        yield from subtracted_mask(site)
        yield from overflowing_fill(site)


def _is_in_place(clash: Clash, side: Side) -> bool:
    return clash.variant == "in-place" or ("stored" in clash.details and side.name == "input")


def _culprit(clash: Clash) -> tuple[Side, str, str] | None:
    """The operand to convert, its dtype and the one that it needs."""
    if clash.conflict is not None:
        sides = [clash.side(name) for name in clash.named]
        pair = [str(clash.found), str(clash.expected)]
        is_turned = len(sides) == 2 and pair[0] == "float32" and not sides[1].is_weight
        return (sides[1], pair[1], pair[0]) if is_turned else (sides[0], pair[0], pair[1])
    data = [side for side in clash.sides.values() if not side.is_weight]
    told = [plain_dtype(clash.details.get(name)) for name in ("got", "expected")]
    wanted = _wanted(clash, told)
    if "loss" in clash.name or "entropy" in clash.name:
        data.sort(key=lambda side: side.name != "target")
    elif wanted in ("int64", "bool"):
        data.sort(key=lambda side: side.name not in (*_INDICES, "mask", "condition"))
    odd = next((name for name in told if name and name != wanted), "")
    known = (
        side
        for side in data
        if side.dtype and side.dtype != wanted and (not odd or side.dtype == odd)
    )
    side = next(known, None) or next((side for side in data if not side.dtype), None)
    if side is None or wanted is None:
        return None
    return side, side.dtype or odd or "of another type", wanted


def _wanted(clash: Clash, told: list[str | None]) -> str | None:
    """Returns the needed dtype, from the operation: errors name the two dtypes in either order."""
    if re.search("indices|index|one_?hot", clash.message) and "dtypes match" not in clash.message:
        return "int64"
    if re.search("boolean", clash.message):
        return "bool"
    if clash.name in ("cross_entropy", "nll_loss") and "probabilities" not in clash.message:
        return "float32" if "float64" in told and "int64" not in told else "int64"
    weights = (side.dtype for side in clash.sides.values() if side.is_weight and side.dtype)
    return next(weights, "float32") if clash.sides else None

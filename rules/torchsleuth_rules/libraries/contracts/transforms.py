"""torchvision's transforms take a PIL image or a tensor, so their order in a `Compose` matters."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Edit, Fix
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import called, library_name
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import between, child, end_of
from torchsleuth_rules.support.wording import code

_TRANSFORM = re.compile(
    r"torchvision\.transforms\.(?:transforms\.)?(?P<v2>v2\.)?(?P<name>[A-Z]\w+)"
)
_FROM_IMAGE = ("ToTensor", "PILToTensor")
_TO_TENSOR = (*_FROM_IMAGE, "ToImage")
_NEED_TENSORS = ("Normalize", "RandomErasing", "ConvertImageDtype", "LinearTransformation")
# Any other step may change the type.
_KEEP_TYPE = re.compile(
    r"Resize|Pad|Grayscale|ColorJitter|GaussianBlur|\w*Augment\w*|CenterCrop"
    r"|Random(?!Apply|Choice|Order)\w+"
)


def _pipelines(file: Syntax) -> Iterator[list[Span]]:
    for node in file.nodes_mentioning({"Compose"}):
        call = file.span(node)
        if _name(call) == "Compose" and (steps := argument(call, "transforms", 0)):
            yield [child(call, step) for step in getattr(steps.node, "elts", ())]


def _name(step: Span) -> str:
    found = _TRANSFORM.fullmatch(library_name(step))
    return found["name"] if found else ""


def _is_second_version(step: Span) -> bool:
    """Whether the step is from `transforms.v2`, whose conversions pass other types through."""
    return ".v2." in library_name(step)


def _keeps_type(step: Span) -> bool:
    return _name(step) in _NEED_TENSORS or _KEEP_TYPE.fullmatch(_name(step)) is not None


def _misordered(file: Syntax, facts: Facts) -> Iterator[Fault]:
    for steps in _pipelines(file):
        for at, step in enumerate(steps):
            name = _name(step)
            later = next((s for s in steps[at + 1 :] if not _keeps_type(s)), None)
            after = _name(later) if later else ""
            is_strict = later is not None and not _is_second_version(later)
            if _TRANSFORM.fullmatch(file.qualified_name(step.node) or ""):
                yield _unbuilt(step)
            elif later and is_strict and name in _NEED_TENSORS and after in _FROM_IMAGE:
                yield from _too_early(step, later, steps[:at])
            elif later and is_strict and name in _TO_TENSOR and after in _FROM_IMAGE:
                yield _converted_twice(later, steps)
            elif name == "PILToTensor" and "Normalize" in map(_name, steps[at + 1 : at + 2]):
                yield _unscaled(step)


def _unbuilt(step: Span) -> Fault:
    built = edits.wrap(step, "{}()")
    fix = edits.make_fix("Call it", built, assumption="it needs no arguments")
    return Fault(f"{code(step)} is the class, and not a transform", step.location, (fix,))


def _too_early(step: Span, conversion: Span, earlier: list[Span]) -> Iterator[Fault]:
    if all(_keeps_type(one) or _name(one) == "ToPILImage" for one in earlier):
        swapped = [Edit(step.location, conversion.text), Edit(conversion.location, step.text)]
        fix = edits.make_fix("Exchange the two", swapped, assumption="its input is a PIL image")
        message = f"`{_name(step)}` needs a tensor, but comes before `{_name(conversion)}`"
        yield Fault(message, step.location, (fix,))


def _converted_twice(step: Span, steps: list[Span]) -> Fault:
    message = f"`{_name(step)}` needs a PIL image, but an earlier step has made a tensor of it"
    return Fault(message, step.location, (_dropped(step, steps, "one conversion is enough"),))


def _dropped(step: Span, steps: list[Span], assumption: str) -> Fix | None:
    before = steps[steps.index(step) - 1]
    gone = Edit(between(end_of(before.location), step.location), "")
    return edits.make_fix(f"Drop this `{_name(step)}`", [gone], assumption=assumption)


def _unscaled(step: Span) -> Fault:
    scaling = edits.replace(called(step), "{torchvision.transforms.ToTensor}")
    fix = edits.make_fix("Use `ToTensor`", scaling, assumption="the means are for values up to 1")
    return Fault("`PILToTensor` gives uint8, and `Normalize` needs floats", step.location, (fix,))


def _unconverted(failure: Failure) -> Iterator[Fault]:
    """Finds a pipeline that is given the wrong type, image or tensor, which only a run shows."""
    files = failure.facts.files.mentioning(["Compose"]) if failure.facts else ()
    is_tensor = "torch.Tensor" in failure.incident.message
    for steps in (steps for file in files for steps in _pipelines(file)):
        first = next((s for s in steps if not _keeps_type(s) or _name(s) in _NEED_TENSORS), None)
        if is_tensor and first and _name(first) in _FROM_IMAGE:
            message = f"`{_name(first)}` needs a PIL image, but the data are tensors already"
            yield Fault(message, first.location)
        elif not is_tensor and first and _name(first) in _NEED_TENSORS:
            message = f"`{_name(first)}` needs a tensor, and no step before it makes one"
            yield Fault(message, first.location, (_converting(first, "{0}, {1}"),))
        elif not is_tensor and steps and first is None:
            message = "no step makes a tensor of the image, and a loader cannot stack images"
            yield Fault(message, steps[-1].location, (_converting(steps[-1], "{1}, {0}"),))


def _converting(step: Span, order: str) -> Fix | None:
    callee = called(step)
    if callee is None or not isinstance(callee.node, ast.Attribute):
        return None
    conversion = callee.text.removesuffix(last_name(callee.node)) + "ToTensor()"
    added = [Edit(step.location, order.format(conversion, step.text))]
    return edits.make_fix("Add `ToTensor`", added, assumption="the values are to run from 0 to 1")


CONTRACTS = (
    Contract(
        "invalid-argument",
        (
            r"(?:img|tensor) should be (?:Tensor Image|a torch tensor)\. Got <class .PIL",
            r"pic should be PIL Image(?: or ndarray)?\. Got <class .torch\.Tensor",
            r"does not support PIL images|Input tensor should be a float tensor",
            r".(?:\w*Image(?:File)?). object has no attribute .shape",
            r"batch must contain tensors, .{0,60}found <class .PIL",
            r"(?:ToTensor|ToPILImage)\.?_*init_*\(\) takes 1 positional",
        ),
        ("Compose",),
        _misordered,
        in_run=_unconverted,
    ),
)

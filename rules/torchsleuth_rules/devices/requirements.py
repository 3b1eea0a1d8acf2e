"""Findings for generators and pinned memory, which need a device but are not operands."""

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding, Related
from torchsleuth.source.values import Span
from torchsleuth_rules.devices.mismatches import DEFAULT_CHANGERS
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.places import child, parent, span_at
from torchsleuth_rules.support.wording import code

_LOADER = "torch.utils.data.DataLoader"


def misplaced_generator(rule: Rule, failure: Failure) -> Finding:
    wanted, found = failure.details["wanted"], failure.details["generator"]
    message = f"a generator for {found} is used to draw random numbers on {wanted}"
    advice = ("Give `torch.Generator` the device of the tensors that it fills.",)
    call = next((c for c in _calls_at(failure) if arguments.argument(c, "generator")), None)
    given = arguments.argument(call, "generator")
    made = next(iter(calls_in(follow(given)[-1], "Generator")), None) if given else None
    if made is not None:
        target = arguments.argument(call, "device")
        fix = edits.make_fix(
            f"Make the generator for {wanted}",
            arguments.set_argument(made, "device", _spelled(target, made) or f'"{wanted}"', 0),
            assumption=f"it draws on {wanted} alone, and may give other numbers than before",
        )
        return rule.finding(message, made.location, fixes=[fix], advice=advice)
    default = next(iter(_calls_of(failure, *DEFAULT_CHANGERS)), None)
    if default is None or found != "cpu":
        return rule.finding(message, failure.site, certainty="unknown", advice=advice)
    return rule.finding(
        f"{code(default)} makes torch shuffle on {wanted}, with a generator for the CPU",
        default.location,
        advice=(
            "Leave the default on the CPU, and move the model and each batch with `.to(device)`.",
            f'Or pass `generator=torch.Generator("{wanted}")` to each loader and split.',
        ),
    )


def pinned_on_gpu(rule: Rule, failure: Failure) -> Finding:
    advice = ("Pin a tensor before it is moved; one that is on the GPU needs no pinning.",)
    if by_hand := [call for call in _calls_at(failure) if last_name(call.node) == "pin_memory"]:
        message = f"{code(by_hand[0])} pins a tensor that is not in the CPU's ordinary memory"
        return rule.finding(message, by_hand[0].location, advice=advice)
    pinning = [call for call in _calls_of(failure, _LOADER) if _may_pin(call)]
    if not pinning:
        message = "only dense tensors on the CPU can be pinned"
        return rule.finding(message, failure.site, certainty="unknown", advice=advice)
    fix = edits.make_fix(
        "Do not pin the batches",
        tuple(e for call in pinning for e in arguments.set_argument(call, "pin_memory", "False")),
        assumption="the data is meant to stay where it is",
    )
    kind = "sparse" if "sparse" in failure.incident.message.lower() else "already on the GPU"
    return rule.finding(
        f"this loader pins its batches, but they are {kind}",
        pinning[0].location,
        certainty="likely" if len(pinning) == 1 else "unknown",
        related=[Related(call.location, "this loader pins too") for call in pinning[1:]],
        fixes=[fix],
        advice=("Or return CPU tensors from the dataset, and move each batch in the loop.",),
    )


def _may_pin(loader: Span) -> bool:
    flag = arguments.argument(loader, "pin_memory")
    return flag is not None and getattr(flag.node, "value", True) is not False


def _spelled(target: Span | None, made: Span) -> str | None:
    """The failing call's name for the device, if that name also holds where `made` is."""
    if target is None or not isinstance(target.node, ast.Name):
        return None
    source = follow(target)[1:2]
    is_earlier = any(
        s.file is made.file and s.location.line < made.location.line and _is_global(s)
        for s in source
    )
    return target.text if is_earlier else None


def _is_global(value: Span) -> bool:
    statement = parent(value)
    return statement is not None and isinstance(parent(child(value, statement)), ast.Module)


def _calls_at(failure: Failure) -> list[Span]:
    return calls_in(span_at(failure.facts, failure.site))


def _calls_of(failure: Failure, *names: str) -> list[Span]:
    mentions = (found.span for found in failure.facts.references(names)) if failure.facts else ()
    return [
        child(span, call)
        for span in mentions
        if isinstance(call := parent(span), ast.Call) and call.func is span.node
    ]

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Location, Related
from torchsleuth.logs import Frame
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed.programs import JOIN, ONE_RANK
from torchsleuth_rules.distributed.wrappings import calls_named
from torchsleuth_rules.support import edits, places, statements
from torchsleuth_rules.support.calls import calls_in, given_to, method_owner
from torchsleuth_rules.support.observed import operand_evidence
from torchsleuth_rules.support.wording import code

_SHARDED = (
    f"{ONE_RANK}from torch.distributed.fsdp import fully_shard\n{JOIN}"
    "model = nn.Sequential(nn.Linear(2, 2))\nfully_shard(model)\n"
    "model{}(torch.randn(3, 2)).sum().backward()\n"
)
_GATHERED = "`fully_shard` gathers them only during a call of the module that it was given"
_LOADING = (
    "Load a whole checkpoint before `fully_shard`, or through `set_model_state_dict` of "
    "`torch.distributed.checkpoint.state_dict`, with `full_state_dict=True`."
)
_CALLING = (
    "Call the sharded module itself. For another of its methods, use "
    "`register_fsdp_forward_method`; for one of its layers, give that to `fully_shard` too."
)
_MIXING = (
    "Shard both sides alike, as for a moving average of the weights, or gather the sharded one "
    "with `full_tensor()`, which every rank must call."
)


class MixedDtensor(Rule):
    """An operation is given both a sharded `DTensor` and a plain tensor.

    After `fully_shard`, a model's parameters are `DTensor`s. They are gathered into plain tensors
    only while the sharded module is being called. So `model.forward(x)`, another method, a call of
    an inner layer, and arithmetic on the weights all meet the shards.
    """

    name = "mixed-dtensor"
    signatures = (Signature("got mixed torch.Tensor and DTensor", priority=3),)
    examples = (
        Example(
            bad=_SHARDED.format(".forward"),
            fixed=_SHARDED.format(""),
            raises="got mixed torch.Tensor and DTensor",
            static=False,
        ),
    )

    def diagnose(self, failure: Failure) -> Finding | None:
        shardings = list(calls_named(failure.facts, "fully_shard", "fully_shard"))
        related = [Related(call.location, "it is sharded here") for call in shardings[-1:]]
        evidence = operand_evidence(failure.observation)
        if "loading state_dict" in failure.incident.message:
            message = "a checkpoint of whole tensors is loaded into a model that is already sharded"
            return self.finding(message, failure.site, related=related, advice=[_LOADING])
        if bypass := _bypass(failure, shardings):
            call, name, is_method = bypass
            return self.finding(
                f"{code(name)} is run on weights that are still sharded: {_GATHERED}",
                call.location,
                related=related,
                evidence=evidence,
                fixes=[_repair(call, name, shardings)] if is_method else [],
                advice=[_CALLING],
            )
        in_layer = any(_is_module_call(frame) for frame in failure.incident.frames)
        return self.finding(
            f"a layer meets sharded weights: {_GATHERED}"
            if in_layer
            else "a sharded `DTensor` meets a plain tensor here",
            failure.site,
            certainty="unknown" if in_layer else "likely",
            related=related,
            evidence=evidence,
            advice=[_CALLING if in_layer else _MIXING],
        )


def _is_module_call(frame: Frame) -> bool:
    return frame.function in ("_call_impl", "_wrapped_call_impl")


def _bypass(failure: Failure, shardings: list[Span]) -> tuple[Span, str, bool] | None:
    """Finds the outermost call of a model's method or inner layer, bypassing `__call__`."""
    frames = failure.incident.frames
    sharded = {given.text for call in shardings for given in given_to(call)[:1]}
    for place in failure.stack:
        own = (i for i, f in enumerate(frames[:-1]) if f.is_user and f.line == place.line)
        entered = next((frames[index + 1] for index in own), None)
        for call in calls_in(places.statement_at(failure.facts, Location(place.path, place.line))):
            owner, name = method_owner(call), getattr(call.node, "func", call.node)
            if entered is None or owner is None or not isinstance(name, ast.Attribute):
                continue
            is_method = entered.function == name.attr
            is_model = owner.text in sharded or _is_method_of_model(failure, entered)
            if is_method and (is_model or name.attr == "forward"):
                return call, name.attr, True
            if _is_module_call(entered) and owner.text in sharded:
                return call, name.attr, False
    return None


def _is_method_of_model(failure: Failure, frame: Frame) -> bool:
    """Whether the frame runs a method of a class that has a `forward`."""
    place = next((place for place in failure.stack if place.line == frame.line), None)
    statement = places.statement_at(failure.facts, place) if place else None
    function = places.function_of(statement) if statement else None
    members = getattr(places.parent(function), "body", ()) if function else ()
    is_class = function is not None and isinstance(places.parent(function), ast.ClassDef)
    return is_class and any(getattr(member, "name", "") == "forward" for member in members)


def _repair(call: Span, name: str, shardings: list[Span]) -> Fix | None:
    owner = method_owner(call)
    if owner is None:
        return None
    if name == "forward":
        change = edits.unwrap(places.child(call, getattr(call.node, "func", call.node)), owner.node)
        return edits.make_fix("Call the module itself", change, assumption="its hooks may run")
    roots = [c for c in shardings if [given.text for given in given_to(c)[:1]] == [owner.text]]
    root = roots[-1] if roots else None
    text = f'{{torch.distributed.fsdp.register_fsdp_forward_method}}({owner.text}, "{name}")'
    return edits.make_fix(
        f"Have the weights gathered for {code(name)} too",
        statements.insert_after(root, text),
        assumption="every rank calls it, at the same point",
    )

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Edit, Finding, Fix, Related
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.devices import mismatches
from torchsleuth_rules.devices.containers import (
    Hidden,
    converted_parameters,
    hidden_members,
    layers_in_locals,
    readers_of,
)
from torchsleuth_rules.devices.mismatches import DeviceClash
from torchsleuth_rules.devices.programs import NETWORK
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import amended, failing_operations
from torchsleuth_rules.support.dataflow import own_statements
from torchsleuth_rules.support.observed import layer_name, operand_evidence, related_layer, seen
from torchsleuth_rules.support.places import child, function_of, mentions_of, span_at
from torchsleuth_rules.support.wording import code

CALLING = "self.blocks[1](self.blocks[0](x))"
BLOCKS = "[nn.Linear(4, 4) for _ in range(2)]"
TRAINED = """
import torch
from torch import nn


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = {heads}


optimizer = torch.optim.SGD(Heads().parameters(), lr=0.1)
"""


class UnregisteredModule(Rule):
    """Layers are kept where their module cannot see them.

    Layers in a plain list or dict are not registered: the optimizer does not train them,
    `to(device)` does not move them and `state_dict()` does not save them. torch complains only
    when no parameter at all is left. The same goes for `nn.Parameter(...).cuda()`, which is a
    plain tensor.
    """

    name = "unregistered-module"
    explains = ("device-mismatch",)
    advice = (
        "Keep layers in `nn.ModuleList` or `nn.ModuleDict`, and learned tensors in `nn.Parameter`.",
        "Check that the parameters given to the optimizer were not all filtered out or already "
        "iterated over.",
    )
    signatures = (
        Signature("optimizer got an empty parameter list"),
        Signature(r"name .?\w+.? is not defined|object has no attribute", priority=-3),
    )
    examples = (
        Example(
            bad=NETWORK.format(member=f"self.blocks = {BLOCKS}", result=CALLING),
            fixed=NETWORK.format(member=f"self.blocks = nn.ModuleList({BLOCKS})", result=CALLING),
            raises="same device",
            needs_cuda=True,
            near_misses=(
                NETWORK.format(member="self.blocks = [self.head, nn.ReLU()]", result=CALLING),
                NETWORK.format(
                    member=f"self.blocks = {BLOCKS}; self.body = nn.Sequential(*self.blocks)",
                    result=CALLING,
                ),
            ),
        ),
        Example(
            bad=TRAINED.format(heads='{"age": nn.Linear(4, 1)}'),
            fixed=TRAINED.format(heads='nn.ModuleDict({"age": nn.Linear(4, 1)})'),
            raises="empty parameter list",
        ),
        Example(
            bad=TRAINED.format(heads="nn.Parameter(torch.ones(3)).cuda()"),
            fixed=TRAINED.format(heads="nn.Parameter(torch.ones(3).cuda())"),
            raises="empty parameter list",
            needs_cuda=True,
            near_misses=(TRAINED.format(heads="nn.Parameter(torch.ones(3)).float()"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        found = list(hidden_members(facts))
        clashes = list(mismatches.clashes(facts)) if found else []
        for hidden in found:
            yield self._finding(hidden, next(filter(hidden.causes, clashes), None))
        for name in layers_in_locals(facts):
            if readers := readers_of(name):
                yield self._in_a_local(name, readers)
        for value, parameter in converted_parameters(facts):
            yield self.finding(
                f"{code(value)} is computed from a parameter, so it is not one: "
                "it is neither trained nor saved",
                value.location,
                label="a plain tensor",
                fixes=[_wrapping_last(value, parameter)],
            )

    def _in_a_local(self, name: Span, readers: list[Span]) -> Finding:
        return self.finding(
            f"{code(name)} is a local name, so its layer is no part of the module",
            name.location,
            raised_at=readers[0].location if readers else None,
            label="not an attribute of `self`",
            related=[Related(reader.location, "it is looked for here") for reader in readers[:1]],
            fixes=[_as_attributes(name)],
        )

    def _finding(self, hidden: Hidden, clash: DeviceClash | None) -> Finding:
        kind = "Module" if hidden.holds_layers else "Parameter"
        container = f"{kind}{'Dict' if hidden.is_mapping else 'List'}"
        value = hidden.assignment.operands["value"].span
        meeting = [Related(clash.operation.location, "still on the CPU here")] if clash else []
        return self.finding(
            _message(code(hidden.target), "layers" if hidden.holds_layers else "parameters"),
            hidden.target.location,
            certainty="proven" if clash and clash.conflict.proven else "likely",
            raised_at=clash.operation.location if clash else None,
            label=f"not an `nn.{container}`",
            related=meeting,
            fixes=[_registration(value, container)] if hidden.is_uniform else [],
        )

    def diagnose(self, failure: Failure) -> Finding | None:
        layer = failure.observation.layer if failure.observation else None
        holder = layer.holder if layer and not layer.registered else None
        if layer and holder and holder.location:
            value = span_at(failure.facts, holder.location)
            is_mapping = holder.expression.startswith(("{", "dict(", "OrderedDict("))
            agreeing = (
                f
                for f in failure.source_findings
                if f.location and f.location.touches(holder.location)
            )
            finding = next(agreeing, None) or self.finding(
                _message(code(holder.name), "layers"),
                holder.location,
                fixes=[_registration(value, "ModuleDict" if is_mapping else "ModuleList")],
            )
            evidence = [seen(f"{layer_name(layer)} is no child of the module that calls it")]
            evidence += operand_evidence(failure.observation)
            return amended(
                finding, certainty="proven", related=[related_layer(layer)], evidence=evidence
            )
        if "parameter list" not in failure.incident.message:
            return next(iter(failure.suspects), None) or self._suspected(failure)
        return next(iter(failure.source_findings), None) or self._emptied(failure)

    def _emptied(self, failure: Failure) -> Finding:
        """Finds where the layers went when a model has no parameters at all."""
        facts = failure.facts
        for hidden in hidden_members(facts, is_missed=True) if facts else ():
            return self._finding(hidden, None)
        for name in layers_in_locals(facts) if facts else ():
            return self._in_a_local(name, readers_of(name))
        unread = "the optimizer is given no parameters"
        return self.finding(unread, failure.site, certainty="unknown")

    def _suspected(self, failure: Failure) -> Finding | None:
        """Blames a hidden layer that the failing line runs, when the source shows no devices."""
        failing = failing_operations(failure)
        hidden = hidden_members(failure.facts) if failure.facts and failure.source_findings else ()
        causes = [each.target.location for each in hidden if any(map(each.is_used_by, failing))]
        return next((found for found in failure.source_findings if found.location in causes), None)


def _message(name: str, held: str) -> str:
    return f"{name} is a plain container, so its {held} are not trained, moved or saved"


def _as_attributes(name: Span) -> Fix | None:
    """Makes this local and others like it attributes, since the slip is usually repeated."""
    function = function_of(name)
    made = (
        (s for s in own_statements(function.node) if isinstance(s, ast.Assign)) if function else ()
    )
    lost = [child(name, s.targets[0]) for s in made if isinstance(s.targets[0], ast.Name)]
    changes = [
        Edit(mention.location, f"self.{local.text.removeprefix('self_')}")
        for local in lost
        if len(mentions_of(local)) == 1 and (readers := readers_of(local))
        for mention in (local, *readers)
    ]
    assumption = "they are meant to be trained, moved and saved with the module"
    return edits.make_fix("Make them attributes of `self`", changes, assumption=assumption)


def _wrapping_last(value: Span, parameter: Span) -> Fix | None:
    data = arguments.argument(parameter, "data", 0)
    if data is None:
        return None
    inner = value.text.replace(parameter.text, edits.operand_text(data, "{}.to()"), 1)
    return edits.make_fix(
        "Make the parameter last",
        edits.replace(value, parameter.text.replace(data.text, inner, 1)),
        assumption="it is meant to be trained; checkpoints saved before will lack it",
    )


def _registration(value: Span | None, container: str) -> Fix | None:
    is_empty = value is not None and ast.unparse(value.node) in ("[]", "{}", "list()", "dict()")
    name = f"{{torch.nn.{container}}}"
    return edits.make_fix(
        f"Keep them in an `nn.{container}`",
        edits.replace(value, f"{name}()") if is_empty else edits.wrap(value, name + "({})"),
        assumption="they are meant to be trained; checkpoints saved before will lack their weights",
    )

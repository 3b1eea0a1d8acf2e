"""Attributes of a module that Lightning keeps for itself."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.lightning.heirs import RULE, Heir, heirs_in
from torchsleuth_rules.support.dataflow import last_name, own_statements, parameters, targets
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.places import ancestors, child, function_of
from torchsleuth_rules.support.statements import delete_statement, replace_statement

# Read-only properties, each with the first release in which it has no setter.
_READ_ONLY = {
    "hparams": "1.3",
    **dict.fromkeys(("device", "dtype", "current_epoch", "global_step", "logger"), "1.2"),
    **dict.fromkeys(("global_rank", "local_rank", "loggers", "on_gpu"), "1.6"),
}


def _assignments(file: Syntax, facts: Facts) -> Iterator[Fault]:
    for heir in heirs_in(file, facts, "module", "data"):
        for method in heir.methods.values():
            for statement in own_statements(method.node):
                for target in targets(statement):
                    if isinstance(target, ast.Attribute) and last_name(target.value) == "self":
                        yield from _assignment(heir, child(method, statement), target.attr)


def _assignment(heir: Heir, statement: Span, name: str) -> Iterator[Fault]:
    is_kept = name in _READ_ONLY and (heir.kind == "module" or name == "hparams")
    if not is_kept or heir.is_open or heir.mentions(f"def {name}(") or heir.mentions("__setattr__"):
        return
    if any(isinstance(node, ast.Try) for node in ancestors(statement)):
        return
    instead = "call `save_hyperparameters`" if name == "hparams" else "use another name"
    instead = "the Trainer moves the module" if name == "device" else instead
    message = f"`self.{name}` is Lightning's own and cannot be assigned; {instead}"
    place = statement.location
    fault = Fault(message, place, (_without(statement, name),), raised_at=place)
    yield heir.placed(fault, _READ_ONLY[name])


def _without(statement: Span, name: str) -> Fix | None:
    node, function = statement.node, function_of(statement)
    if not (isinstance(node, ast.Assign) and len(node.targets) == 1 and function):
        return None
    if name == "device":
        doubt = "nothing needs the device before the Trainer has moved the module"
        return make_fix("Leave it to the Trainer", delete_statement(statement), assumption=doubt)
    value = child(statement, node.value).text
    if name != "hparams" or value not in parameters(function.node):
        return None
    saved = replace_statement(statement, f"self.save_hyperparameters({value})")
    return make_fix("Save them", saved, assumption="it is a dictionary, a namespace or a config")


CONTRACTS = (
    Contract(
        RULE,
        (r"object has no setter|can.?t set attribute|Cannot set the (?:device|dtype) explicitly",),
        tuple(f"self.{name} {sign}" for name in _READ_ONLY for sign in ("=", "+=")),
        _assignments,
    ),
)

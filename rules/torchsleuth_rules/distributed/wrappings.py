"""The models that are trained under `DistributedDataParallel`, and where their weights are used."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Location
from torchsleuth.source.facts import Facts, Operand, Operation, Scope
from torchsleuth.source.values import Instance, Mapping, Number, Span, Tensor, Text, Value, is_none
from torchsleuth.source.values.modules import descendants, members
from torchsleuth_rules.support import arguments, edits, literals
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import ancestors, child, statement_of
from torchsleuth_rules.support.steps import BACKWARD, first_at_each_place, graph_of

DDP = "torch.nn.DistributedDataParallel.__init__"
DATA_PARALLEL = "torch.nn.DataParallel.__init__"
LIGHTNING, TRAINER, ACCELERATE = FRAMEWORKS = (
    "lightning.Trainer.fit",
    "transformers.Trainer.train",
    "accelerate.Accelerator.prepare",
)
SEARCH = "find_unused_parameters"


class Weight(NamedTuple):
    """A parameter. `name` is its path in the model, and `layer` the module that holds it."""

    name: str
    tensor: Tensor
    layer: Instance


@dataclass(frozen=True)
class Wrapping:
    """A model that `operation` wraps, or hands to a framework that wraps it."""

    operation: Operation
    model: Instance

    @property
    def is_explicit(self) -> bool:
        return self.operation.name == DDP

    @cached_property
    def later(self) -> list[Operation]:
        own = self.operation
        return [
            o for o in own.trace.operations[own.order + 1 :] if not o.context.excludes(own.context)
        ]

    @cached_property
    def paths(self) -> dict[Instance, str]:
        return {layer: prefix[:-1] for prefix, layer in descendants(self.model)}

    @cached_property
    def weights(self) -> list[Weight]:
        """The weights that were trainable when the model was wrapped, in torch's order."""
        then = self.operation.value("parameters")
        found: dict[int, Weight] = {}
        for prefix, layer in descendants(self.model):
            for name, value in members(layer):
                held = then.entries.get(prefix + name) if isinstance(then, Mapping) else value
                if isinstance(held, Tensor) and held.role == "parameter":
                    found.setdefault(held.identity, Weight(prefix + name, held, layer))
        return [weight for weight in found.values() if weight.tensor.grad.requires is not False]

    @cached_property
    def uses(self) -> dict[Weight, list[Operation]]:
        """The later operations that each weight takes part in with gradients on."""
        found: dict[Weight, list[Operation]] = {weight: [] for weight in self.weights}
        holders: dict[object, list[Weight]] = {w.tensor.identity: [w] for w in self.weights}
        for weight in self.weights:
            if weight.layer.cls is None:
                holders.setdefault(weight.layer, []).append(weight)
        for operation in self.later:
            is_upkeep = operation.name.startswith("Module.") or operation in self.switches
            if operation.context.grad_enabled is False or is_upkeep:
                continue
            values = (operand.value for operand in operation.operands.values())
            keys = [operation.layer, *(v.identity for v in values if isinstance(v, Tensor))]
            for weight in dict.fromkeys(w for key in keys for w in holders.get(key, ())):
                found[weight].append(operation)
        return found

    @cached_property
    def backwards(self) -> list[Operation]:
        return [operation for operation in self.later if operation.name == BACKWARD]

    @cached_property
    def graph(self) -> set[Operation]:
        """The operations that a backward pass is known to go through."""
        nodes = (node for backward in self.backwards for node in graph_of(backward))
        return {node.operation for node in nodes if node.operation}

    @cached_property
    def switches(self) -> list[Operation]:
        """The operations that freeze or unfreeze weights after the model was wrapped."""
        return [o for o in self.later if self.is_explicit and o.name.endswith(".requires_grad_")]

    def forward_of(self, operation: Operation) -> Scope | None:
        """The call of the wrapper within which the operation runs."""
        scopes = operation.context.within("wrapper")
        return next((scope for scope in scopes if scope.subject is self.operation.layer), None)

    def entry_of(self, use: Operation) -> Span:
        """The last call on the way to `use` that is written outside the model's own classes."""
        classes = {base.span.node for m in self.paths if m.cls for base in m.cls.order}
        spans = reversed((*use.context.stack, use.span))
        return next((span for span in spans if classes.isdisjoint(ancestors(span))), use.span)

    def option(self, name: str) -> bool | None:
        """The value of a wrapper flag, which is off by default. None if it is not known."""
        given = self.operation.layer.arguments if self.operation.layer else {}
        if self.is_explicit:
            return truth(given.get(name) or given.get("**"), default=False)
        strategy = given["strategy"].value if "strategy" in given else None
        if isinstance(strategy, Text) and (text := strategy.value or "").startswith("ddp"):
            return f"{name}_true" in text
        return None

    def searching(self, wanted: bool) -> edits.Edits:
        """Edits that turn `find_unused_parameters` on or off in this framework's own way."""
        runner = self.operation.layer
        if self.is_explicit:
            given = self.operation.operands.get(SEARCH)
            written = literals.written_at(given.value) if given else None
            if written and written.role == "config":
                return literals.set_literal(written.span, wanted)
            if wanted:
                return arguments.set_argument(self.operation.span, SEARCH, "True")
            return arguments.remove_argument(self.operation.span, SEARCH)
        if runner is None:
            return ()
        if self.operation.name == TRAINER:
            settings = _call_behind(runner.arguments.get("args"))
            return arguments.set_argument(settings, f"ddp_{SEARCH}", str(wanted))
        if self.operation.name == ACCELERATE:
            handlers = f"[{{accelerate.DistributedDataParallelKwargs}}({SEARCH}={wanted})]"
            is_free = "kwargs_handlers" not in runner.arguments
            return (
                arguments.set_argument(runner.span, "kwargs_handlers", handlers) if is_free else ()
            )
        strategy = runner.arguments.get("strategy")
        name = f"ddp_{SEARCH}_{str(wanted).lower()}"
        if strategy is None:
            return arguments.set_argument(runner.span, "strategy", f'"{name}"')
        written = literals.written_at(strategy.value)
        if written and (text := str(literals.literal_at(written.span))).startswith("ddp"):
            return literals.set_literal(written.span, text.partition("_find")[0] + name[3:])
        return arguments.set_argument(_call_behind(strategy), SEARCH, str(wanted))

    def built_at(self, weight: Weight) -> Span:
        """The `nn.Parameter` call that makes the weight, or else the call that builds its layer."""
        made = (o.span for o in weight.tensor.origins if o.note == "torch.nn.Parameter")
        return next(made, weight.layer.span)

    def groups(self, weights: list[Weight]) -> list[tuple[str, Span]]:
        """The largest submodules that hold only these weights, with where each is built."""
        others = [weight.name for weight in self.weights if weight not in weights]
        layers = {path: layer for layer, path in self.paths.items()}
        found: dict[str, Span] = {}
        for weight in weights:
            path = widest_part(weight.name, others)
            found.setdefault(path, layers[path].span if path in layers else self.built_at(weight))
        return list(found.items())


def widest_part(name: str, others: list[str]) -> str:
    """The shortest prefix of a dotted name that none of the `others` shares."""
    parts = name.split(".")
    prefixes = (".".join(parts[:count]) for count in range(1, len(parts)))
    return next((p for p in prefixes if not any(o.startswith(f"{p}.") for o in others)), name)


def wrappings(facts: Facts, *names: str) -> Iterator[Wrapping]:
    for operation in first_at_each_place(facts.operations(*names)):
        given = [operation.value("module"), operation.value("model")]
        given += [o.value for o in operation.operands.values() if operation.name == ACCELERATE]
        for model in given:
            if isinstance(model, Instance) and model.is_module:
                yield Wrapping(operation, model)


def failed_wrappings(failure: Failure) -> list[Wrapping]:
    """The wrappings of the script that ran, preferring those called on the failing line."""
    found = list(wrappings(failure.facts, DDP, *FRAMEWORKS)) if failure.facts else []
    script = failure.stack[0].path if failure.stack else None
    found = [w for w in found if w.operation.trace.path == script] or found
    found = [w for w in found if w.operation.trace.is_script] or found
    return [w for w in found if any(_is_called_at(w, p) for p in failure.stack[-1:])] or found


def _is_called_at(wrapping: Wrapping, place: Location) -> bool:
    calls = map(wrapping.forward_of, wrapping.later)
    return any(scope and scope.span.location.touches(place) for scope in calls)


def truth(operand: Operand | None, *, default: bool) -> bool | None:
    if operand is None or is_none(operand.value):
        return default
    value: Value = operand.value
    is_known = isinstance(value, Number) and value.constant is not None
    return bool(getattr(value, "constant", None)) if is_known else None


def reentrant_checkpoint(operation: Operation) -> Scope | None:
    """The outermost re-entrant checkpoint around the operation. Re-entrant is the default."""
    for scope in operation.context.within("checkpoint"):
        given = scope.subject.arguments if isinstance(scope.subject, Instance) else {}
        if truth(given.get("use_reentrant"), default=True):
            return scope
    return None


def has_no_gradient_input(checkpoint: Scope) -> bool:
    """Whether no input of the checkpoint requires a gradient.

    A re-entrant checkpoint is then left out of the graph, and its layers do not learn.
    """
    given = checkpoint.subject.arguments if isinstance(checkpoint.subject, Instance) else {}
    inputs = [o.value for name, o in given.items() if name.isdigit() or name in ("input", "*")]
    return all(
        is_none(value)
        or isinstance(value, Number)
        or (isinstance(value, Tensor) and value.grad.requires is False)
        for value in inputs
    )


def not_reentrant(checkpoint: Span) -> edits.Edits:
    position = 3 if last_name(checkpoint.node) == "checkpoint_sequential" else None
    return arguments.set_argument(checkpoint, "use_reentrant", "False", position)


def calls_named(facts: Facts | None, word: str, pattern: str) -> Iterator[Span]:
    """Yields the calls that mention `word` and whose name or a `keyword=` matches `pattern`."""
    for file in facts.files.mentioning([word]) if facts else ():
        for node in file.nodes_mentioning({word}):
            if isinstance(node, ast.Call):
                names = [last_name(node), *(f"{keyword.arg}=" for keyword in node.keywords)]
                if any(re.fullmatch(pattern, name) for name in names):
                    yield file.span(node)


def assigned_to(built: Span) -> Span | None:
    """The attribute assigned, such as `self.head` in `self.head = nn.Linear(...)`."""
    statement = statement_of(built)
    node = statement.node if statement else None
    if isinstance(node, ast.Assign) and node.value is built.node:
        return child(built, node.targets[0]) if isinstance(node.targets[0], ast.Attribute) else None
    return None


def _call_behind(operand: Operand | None) -> Span | None:
    value = operand.value if operand else None
    if isinstance(value, Instance):
        return value.span
    return next((o.span for o in value.origins if o.role == "operation"), None) if value else None

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import (
    Instance,
    Mapping,
    Mutable,
    Sequence,
    Span,
    Tensor,
    Text,
    Value,
)
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import failing_operations
from torchsleuth_rules.support.lineage import earlier_operations
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.wording import code

ROUND_TRIP = """
import argparse

import torch

args = argparse.ArgumentParser().parse_args()
model = torch.nn.Linear(4, 1)
torch.save({{"model": model.state_dict(), "args": {args}}}, "best.pt")
checkpoint = torch.load("best.pt"{more})
"""
_SAFE_LISTS = ("torch.serialization.add_safe_globals", "torch.serialization.safe_globals")
_DEEPEST = 4


class WeightsOnlyLoad(Rule):
    """`torch.load` refuses a checkpoint that holds more than tensors.

    Since torch 2.6, `weights_only` is true by default, so that loading a file cannot run code.
    Checkpoints that hold whole models, argument namespaces, paths or NumPy values are rejected.
    """

    name = "weights-only-load"
    advice = (
        "Allow the named class with `torch.serialization.add_safe_globals`, or save only tensors "
        "and plain values.",
        "Pass `weights_only=False` only for a file that you trust: loading it can run any code.",
    )
    signatures = (
        Signature(r"Unsupported global: GLOBAL (?P<name>[\w.]+)", priority=1, operations=("load",)),
        Signature("Weights only load failed", operations=("load",)),
    )
    examples = (
        Example(
            bad=ROUND_TRIP.format(args="args", more=""),
            fixed=ROUND_TRIP.format(args="vars(args)", more=""),
            raises="Weights only load failed",
            near_misses=(ROUND_TRIP.format(args="args", more=", weights_only=False"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for load in facts.operations("torch.load"):
            refused = next(_unpicklable(load.value("saved")), None)
            if refused is None or not _is_restricted(load, facts):
                continue
            if next(facts.references(_SAFE_LISTS), None):
                return
            key, what = refused
            save = _save_before(load)
            entry = _entry(save, key) if save else None
            is_flat = save is not None and _is_plain_namespace(save.value("obj"), key)
            yield self.finding(
                f"the checkpoint holds {what}{f' under `{key}`' if key else ''}, which "
                "`torch.load` refuses unless `weights_only` is false",
                load.location,
                raised_at=load.location,
                related=[Related((entry or save.span).location, "it is saved here")]
                if save
                else [],
                fixes=[_trust(load.span), _as_dictionary(entry) if is_flat else None],
            )

    def diagnose(self, failure: Failure) -> Finding:
        if failure.suspects:
            return failure.suspects[0]
        name = failure.details.get("name")
        load = next(iter(failing_operations(failure, "torch.load")), None)
        return self.finding(
            f"the checkpoint holds {code(name) if name else 'more than tensors'}, which "
            "`torch.load` refuses unless `weights_only` is false",
            load.location if load else failure.site,
            fixes=[_trust(load.span)] if load else [],
            advice=self.advice[:1],
        )


def _is_restricted(load: Operation, facts: Facts) -> bool:
    if "weights_only" in load.operands:
        flag = load.number("weights_only")
        return flag is not None and bool(flag.constant)
    version, pin = facts.versions.effective("torch"), facts.versions.pinned("torch")
    is_plain = all(
        word.arg not in (None, "pickle_module") for word in getattr(load.span.node, "keywords", ())
    )
    return (
        is_plain and (version is None or version >= (2, 6)) and not (pin and pin.version < (2, 6))
    )


def _unpicklable(
    value: Value | None, key: object = "", depth: int = 0
) -> Iterator[tuple[object, str]]:
    """What the restricted loader refuses, each with the key that leads to it."""
    value = value.content if isinstance(value, Mutable) else value
    if isinstance(value, Instance):
        if value.is_module:
            yield key, f"the whole module `{value.name}`"
        elif value.cls is not None or value.name == "Namespace":
            yield key, f"a `{value.name}` object"
    elif isinstance(value, Tensor) and value.library == "numpy" and not value.presumed:
        yield key, "a NumPy value"
    elif isinstance(value, Text) and value.is_path:
        yield key, "a `pathlib` path"
    elif isinstance(value, Mapping) and depth < _DEEPEST:
        for name, entry in value.entries.items():
            # Skip an optional path: a filter by type, which the interpreter may not have followed,
            # could drop it.
            if name not in value.optional or not isinstance(entry, Text):
                yield from _unpicklable(entry, key or name, depth + 1)
    elif isinstance(value, Sequence) and depth < _DEEPEST:
        for item in value.items:
            yield from _unpicklable(item, key, depth + 1)


def _is_plain_namespace(saved: Value | None, key: object) -> bool:
    """Whether the entry is a `Namespace` that would be accepted as a dictionary."""
    saved = saved.content if isinstance(saved, Mutable) else saved
    entry = saved.entries.get(key) if isinstance(saved, Mapping) else None
    if not isinstance(entry, Instance) or entry.name != "Namespace":
        return False
    return not any(any(_unpicklable(value)) for value in entry.attributes.values())


def _save_before(load: Operation) -> Operation | None:
    saves = (other for other in earlier_operations(load) if other.name == "torch.save")
    return next((save for save in saves if any(_unpicklable(save.value("obj")))), None)


def _entry(save: Operation, key: object) -> Span | None:
    """The value of that key, in a dictionary written out in the function that saves it."""
    scope = save.context.function
    values = [
        child(save.span, value)
        for node in ast.walk(scope.node if scope else save.span.node)
        if isinstance(node, ast.Dict)
        for name, value in zip(node.keys, node.values, strict=True)
        if isinstance(name, ast.Constant) and name.value == key
    ]
    return values[0] if len(values) == 1 else None


def _trust(load: Span) -> Fix | None:
    return edits.make_fix(
        "Load with `weights_only=False`",
        arguments.set_argument(load, "weights_only", "False"),
        assumption="you trust this file, since loading it can then run any code",
    )


def _as_dictionary(entry: Span | None) -> Fix | None:
    return edits.make_fix(
        "Save the arguments as a plain dictionary",
        edits.wrap(entry, "vars({})"),
        assumption="the checkpoint is written again, and is read by key rather than by attribute",
    )

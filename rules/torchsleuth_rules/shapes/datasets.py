"""From a loader, or a failure inside one, to the lines of the dataset that return a sample."""

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Failure
from torchsleuth.source.values import Instance, Span
from torchsleuth_rules.support.names import LOADER_PASS
from torchsleuth_rules.support.places import child

_MOST_WRAPPERS = 4


def failing_loader(failure: Failure) -> Instance | None:
    """The loader that is read at the innermost of the user's lines that reads any."""
    for place in reversed(failure.stack if failure.facts else ()):
        under = failure.facts.operations_under(place.path, place.line) if failure.facts else []
        loaders = [op.layer for op in under if op.name == LOADER_PASS and op.layer]
        if loaders:
            return loaders[0]
    return None


def dataset_of(loader: Instance) -> Span | None:
    """The class of the project that makes the samples, inside any subsets."""
    holder = loader
    for _ in range(_MOST_WRAPPERS):
        dataset = holder.attributes.get("dataset")
        if not isinstance(dataset, Instance):
            break
        if dataset.cls is not None:
            return next((cls.span for cls in dataset.cls.order if sample_returns(cls.span)), None)
        holder = dataset
    return None


def sample_returns(dataset: Span | None) -> list[Span]:
    """The statements that hand out a sample."""
    members = dataset.node.body if dataset and isinstance(dataset.node, ast.ClassDef) else []
    methods = (m for m in members if getattr(m, "name", "") in ("__getitem__", "__iter__"))
    ends = (n for m in methods for n in ast.walk(m) if isinstance(n, ast.Return | ast.Yield))
    return sorted((child(dataset, node) for node in ends if dataset), key=lambda end: end.location)


def only_dataset(failure: Failure) -> list[Span]:
    files = failure.facts.files.mentioning(["__getitem__"]) if failure.facts else ()
    found = [
        returned
        for file in files
        for node in file.tree.body
        if (returned := sample_returns(file.span(node)))
    ]
    return found[0] if len(found) == 1 else []

"""Methods of the project that `Trainer` calls with more arguments than they take."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.findings import Edit
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.huggingface.clues import Contract, clue
from torchsleuth_rules.huggingface.setups import Setup
from torchsleuth_rules.support.arguments import add_argument
from torchsleuth_rules.support.calls import calls_in, method_owner
from torchsleuth_rules.support.dataflow import last_name, parameters
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.places import child, end_of, header, parent
from torchsleuth_rules.support.wording import code

OUTDATED = "the trainer calls a method of yours with an argument that it does not take"
_BY_KEYWORD = -1
# For each method: its new parameter, the position after `self`, and the first release to pass it.
_GAINED = {
    "compute_loss": ("num_items_in_batch", _BY_KEYWORD, (4, 46)),
    "training_step": ("num_items_in_batch", 3, (4, 46)),
    "log": ("start_time", 2, (4, 47)),
    "_get_train_sampler": ("train_dataset", 1, (4, 52)),
}
# The method that calls each one. If that is overridden too, it may pass anything.
_CALLED_BY = {"compute_loss": "training_step", "_get_train_sampler": "get_train_dataloader"}


def outdated(facts: Facts) -> Iterator[tuple[Span, list[Suspicion]]]:
    """Yields each `train()` call with the clues for an override that lacks a parameter."""
    version = facts.versions.effective("transformers")
    for train in facts.operations("transformers.Trainer.train"):
        own = train.layer.cls if train.layer else None
        if own is None or version is None:
            continue
        members = vars(own.span.node).get("body", ())
        methods = {node.name: node for node in members if isinstance(node, ast.FunctionDef)}
        for name, (parameter, position, since) in _GAINED.items():
            is_called = version >= since and _CALLED_BY.get(name) not in methods
            if is_called and name in methods and not _takes(methods[name], parameter, position):
                yield train.span, list(_lacking(child(own.span, methods[name]), parameter))


def _takes(method: ast.FunctionDef, parameter: str, position: int) -> bool:
    if method.decorator_list:
        return True
    if position == _BY_KEYWORD:
        return bool(method.args.kwarg) or parameter in parameters(method)
    return bool(method.args.vararg) or len(method.args.posonlyargs + method.args.args) > position


def _lacking(method: Span, parameter: str | None) -> Iterator[Suspicion]:
    node = method.node
    assert isinstance(node, ast.FunctionDef)
    parts = [child(method, part) for part in (*node.args.args, *node.args.defaults)]
    fix = None
    if parameter and parts and not (node.args.vararg or node.args.kwonlyargs):
        end = max(end_of(part.location) for part in parts)
        calls = calls_in(method, node.name)
        inherited = [c for c in calls if (o := method_owner(c)) and last_name(o.node) == "super"]
        assumption = "the method has no other use for it"
        if parameter == "num_items_in_batch" and not inherited:
            assumption = "no gradients are accumulated, or else you divide the summed loss by it"
        fix = make_fix(
            f"Take `{parameter}`",
            [Edit(end, f", {parameter}=None")],
            *(add_argument(call, f"{parameter}={parameter}") for call in inherited),
            assumption=assumption,
        )
    what = code(parameter) if parameter else "all that it is given"
    return clue(header(method), f"does not take {what}", fix)


def _rejected(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    name, keyword = found["method"], found["keyword"]
    methods = [
        method
        for method in setup.flow.index.definitions(name)
        if isinstance(method.node, ast.FunctionDef) and isinstance(parent(method), ast.ClassDef)
        if found["owner"] in (None, getattr(parent(method), "name", ""))
    ]
    if len(methods) != 1:
        if name == "forward" and keyword == "labels" and setup.head.endswith("Model"):
            yield from clue(setup.model, "has no head, and so takes no `labels`")
    elif name == "forward" and keyword != "num_items_in_batch":
        # No fix: accepting an input only to ignore it would hide that it is unused.
        yield from clue(header(methods[0]), f"does not take {code(keyword or 'these inputs')}")
    else:
        yield from _lacking(methods[0], keyword or _GAINED.get(name, (None,))[0])


CONTRACTS = (
    Contract(
        r"^(?:[\w.<>]{0,120}?(?P<owner>\w+)\.)?(?P<method>(?!_*init)\w+)\(\) (?:got an unexpected "
        r"keyword argument '(?P<keyword>\w+)|takes .{0,40} but \d+ were given)",
        _rejected,
        OUTDATED,
        frame=r"(?:transformers|trl).{0,40}trainer",
    ),
)

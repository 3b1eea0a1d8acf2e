"""The Trainer's `gpus` argument, which `accelerator` and `devices` have replaced."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.findings import Edit, Fix
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.lightning.heirs import PACKAGES, package_of
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import called, calls_in, plain_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import ancestors, child


def _gpus(file: Syntax, facts: Facts) -> Iterator[Fault]:
    for call in calls_in(file.span(file.tree), "Trainer") if "Trainer" in file.text else ():
        package = package_of(called(call) or call)
        words = [child(call, word) for word in vars(call.node)["keywords"] if word.arg == "gpus"]
        if package and words and not _is_chosen(call):
            message = "`gpus` was removed in Lightning 2.0; use `accelerator` and `devices`"
            fixes, library = (_replaced(words[0], call),), PACKAGES[package]
            yield Fault(message, words[0].location, fixes, call.location, (), library, "2.0")


def _is_chosen(call: Span) -> bool:
    """Whether the call is inside a `try` or a version check."""
    around = ancestors(call)
    tests = (ast.unparse(node.test).lower() for node in around if isinstance(node, ast.If))
    return ast.Try in map(type, around) or any("version" in test for test in tests)


def _replaced(keyword: Span, call: Span) -> Fix | None:
    if argument(call, "devices") or argument(call, "accelerator"):
        return None
    value = child(keyword, vars(keyword.node)["value"])
    count = literal_at(value)
    if count is not ...:
        text = f'accelerator="gpu", devices={value.text}' if count else 'accelerator="cpu"'
    elif name := plain_name(value):
        text = f'accelerator="gpu" if {name} else "cpu", devices={name} or 1'
    else:
        text = f'accelerator="auto", devices=({value.text}) or 1'
    return make_fix(
        "Say it with `accelerator` and `devices`",
        [Edit(keyword.location, text)],
        assumption="it runs only with Lightning 1.7 or later",
    )


CONTRACTS = (
    Contract(
        "removed-api",
        (r"init_*\(\) got an unexpected keyword argument .?gpus\b",),
        ("gpus",),
        _gpus,
        advice="Pass `accelerator` and `devices` to the Trainer, in the place of `gpus`.",
    ),
)

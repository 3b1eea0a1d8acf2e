"""Finds the installed rules through the entry point group `torchsleuth.rules`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from importlib.metadata import entry_points
from types import ModuleType

from torchsleuth.engine.rule import Rule
from torchsleuth.findings import InputError, Problem

ENTRY_POINT_GROUP = "torchsleuth.rules"
_BUILTIN = "torchsleuth_rules"


@dataclass(frozen=True)
class Registry:
    """Rules by name, in order of name, and the modules that could not be loaded."""

    rules: Mapping[str, Rule]
    problems: tuple[Problem, ...] = ()

    @cached_property
    def checking(self) -> list[Rule]:
        """The rules that have a source check."""
        return [rule for rule in self.rules.values() if type(rule).check is not Rule.check]

    @cached_property
    def measuring(self) -> list[Rule]:
        """The rules that read a rehearsal's measurements."""
        return [rule for rule in self.rules.values() if type(rule).measure is not Rule.measure]

    def named(self, name: str) -> Rule:
        if name not in self.rules:
            raise InputError(f"there is no rule named `{name}`{did_you_mean(name, self.rules)}")
        return self.rules[name]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    close = get_close_matches(word, list(choices), n=1)
    return f"; did you mean `{close[0]}`?" if close else ""


def family_of(rule: Rule) -> str:
    """The name of the package that holds the rule's module."""
    return type(rule).__module__.rsplit(".", 2)[-2:][0]


@cache
def installed_rules() -> Registry:
    # Naming the built-in package too lets a bare checkout, which has no entry points, work.
    plugins = sorted({point.module for point in entry_points(group=ENTRY_POINT_GROUP)} - {_BUILTIN})
    return load_rules([_BUILTIN, *plugins])


def load_rules(module_names: Iterable[str]) -> Registry:
    """Every `Rule` subclass with a name, in these modules and the packages below them."""
    rules: dict[str, Rule] = {}
    problems: list[Problem] = []
    pending = list(module_names)
    while pending:
        name = pending.pop(0)
        try:
            module = importlib.import_module(name)
            found = list(_rules_in(module))
        except Exception as error:
            problems.append(Problem(f"the rules in `{name}` could not be loaded: {error!r}"))
            continue
        for rule in found:
            if rules.setdefault(rule.name, rule) is not rule:
                problems.append(Problem(f"`{name}` defines `{rule.name}` again, and is ignored"))
        children = pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}.")
        pending[:0] = [child.name for child in children]
    return Registry(dict(sorted(rules.items())), tuple(problems))


def _rules_in(module: ModuleType) -> Iterator[Rule]:
    for member in vars(module).values():
        is_own_class = isinstance(member, type) and member.__module__ == module.__name__
        if is_own_class and issubclass(member, Rule) and "name" in vars(member):
            yield member()

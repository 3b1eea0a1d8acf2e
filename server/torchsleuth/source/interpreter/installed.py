"""Re-exports and classes of installed packages that torchsleuth has no models for."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from torchsleuth.source.calls import MODELS
from torchsleuth.source.installed.families import families_of
from torchsleuth.source.installed.packages import UNFOLLOWED, Meaning
from torchsleuth.source.interpreter import instances
from torchsleuth.source.interpreter.builtin import BUILTINS, is_modelled
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.names import INSTALLED, kinds_of
from torchsleuth.source.values import Value
from torchsleuth.source.workspace import Workspace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine


def reexported(machine: Machine, owner: str, word: str) -> str:
    """The original name of `owner.word` if it is re-exported from a modelled library."""
    if owner.partition(".")[0] in UNFOLLOWED or word not in _modelled_words():
        return ""
    return _meaning(machine, f"{owner}.{word}").alias


def class_kinds(machine: Machine, name: str) -> tuple[str, ...]:
    """Like `kinds_of`, but also reads the source of an installed package."""
    if (
        name.partition(".")[0] in UNFOLLOWED
        or not name.rpartition(".")[2].lstrip("_")[:1].isupper()
    ):
        return kinds_of(name)
    return (*kinds_of(name), *families_of(_meaning(machine, name)))


def construct(machine: Machine, name: str, arguments: Arguments) -> Value | None:
    """An instance of an installed package's module or optimizer."""
    kinds = class_kinds(machine, name)
    if INSTALLED not in kinds:
        return None
    instance = instances.blank(machine, None, kinds, arguments)
    instances.initialize_library_part(machine, instance, arguments)
    return instance


def _meaning(machine: Machine, name: str) -> Meaning:
    """Looks up a name in the installed packages.

    It asks for their stamps, so that a cached unit can be validated without running jedi.
    """
    if is_modelled(name) or not machine.reader.ask(Workspace.package_stamp, name.partition(".")[0]):
        return Meaning()
    meaning = machine.reader.workspace.versions.packages.meaning(name)
    for package in sorted(meaning.packages):
        machine.reader.ask(Workspace.package_stamp, package)
    return meaning


@cache
def _modelled_words() -> frozenset[str]:
    """The words in modelled names. Lookups are slow, so only these are looked up."""
    names = (name for name in (*MODELS, *BUILTINS) if name.startswith(("torch.", "einops.")))
    words = {word for name in names for word in name.split(".")}
    return frozenset(words | {"F", "np", "optim", "Module", "Dataset"})

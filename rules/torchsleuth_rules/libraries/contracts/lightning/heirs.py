"""The project's classes that derive from Lightning's."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.contracts.contract import Fault
from torchsleuth_rules.support.dataflow import last_name, own_statements
from torchsleuth_rules.support.places import child

RULE = "lightning-misuse"
PACKAGES = {"lightning": "lightning", "pytorch_lightning": "pytorch-lightning"}
_HARMLESS_BASES = ("ABC", "object", "Module")
_HARMLESS_DECORATORS = ("override", "rank_zero_only", "no_grad", "inference_mode", "enable_grad")
_DEEPEST = 8

Kind = Literal["module", "data", "callback"]


@dataclass(frozen=True)
class Heir:
    """A project class that derives from a Lightning module, data module or callback.

    `lineage` is the class and its bases in the project. `is_open` means that some base is unknown.
    """

    kind: Kind
    package: str
    lineage: tuple[Span, ...]
    is_open: bool
    facts: Facts

    @property
    def span(self) -> Span:
        return self.lineage[0]

    @property
    def name(self) -> str:
        return name_of(self.span)

    @property
    def methods(self) -> dict[str, Span]:
        """The class's own methods, except those that a decorator may have changed."""
        return {
            node.name: child(self.span, node)
            for node in vars(self.span.node)["body"]
            if isinstance(node, ast.FunctionDef)
            if all(last_name(one) in _HARMLESS_DECORATORS for one in node.decorator_list)
        }

    def mentions(self, word: str) -> bool:
        return any(word in cls.text for cls in self.lineage)

    def placed(self, fault: Fault, since: str = "") -> Fault:
        """Attaches the fault to this class.

        It is marked idle if the project never trains, as the class may be kept only for its
        weights.
        """
        trains = any(map(self.facts.files.mentions, ("Trainer", "LightningCLI", ".fit(")))
        library = PACKAGES[self.package]
        return replace(fault, owner=self.span, library=library, since=since, is_idle=not trains)


def heirs_in(file: Syntax, facts: Facts, *kinds: Kind) -> Iterator[Heir]:
    if "lightning" in file.text or facts.files.mentions("lightning"):
        classes = (node for node in file.statements() if isinstance(node, ast.ClassDef))
        for heir in filter(None, (heir_at(file.span(node), facts) for node in classes)):
            if not kinds or heir.kind in kinds:
                yield heir


def heir_at(cls: Span, facts: Facts) -> Heir | None:
    lineage, is_open = [cls], False
    found: tuple[Kind, str] | None = None
    for current in lineage:
        for base in (child(current, node) for node in vars(current.node)["bases"]):
            package = package_of(base)
            if package and (kind := _kind_of(base)):
                found = found or (kind, package)
            elif last_name(base.node) not in _HARMLESS_BASES:
                own = class_named(base, facts)
                is_open |= own is None
                lineage += [own] if own and own not in lineage and len(lineage) < _DEEPEST else []
    return Heir(*found, tuple(lineage), is_open, facts) if found else None


def class_named(name: Span, facts: Facts) -> Span | None:
    """Returns the project class that a name refers to, if there is exactly one candidate."""
    file = facts.files[name.file.path]
    imported = file.qualified_name(name.node)
    word = imported.rpartition(".")[2] if imported else last_name(name.node)
    if not word or package_of(name) or (imported or "").startswith("torch."):
        return None
    files = [*facts.files.mentioning([f"class {word}"])] if imported else [file]
    classes = [
        one.span(node)
        for one in files
        for node in one.statements()
        if isinstance(node, ast.ClassDef) and node.name == word
    ]
    module = (imported or "").rpartition(".")[0].strip(".").replace(".", "/")
    fitting = [cls for cls in classes if module in cls.file.path]
    return fitting[0] if len(fitting) == 1 else None


def package_of(name: Span) -> str:
    """Returns which of Lightning's two packages the name comes from, or "" for neither."""
    imported = name.file.qualified_name(name.node) if isinstance(name.file, Syntax) else None
    top = (imported or "").partition(".")[0]
    return top if top in PACKAGES else ""


def name_of(definition: Span) -> str:
    return str(vars(definition.node)["name"])


def returned_by(function: Span) -> list[Span]:
    statements = own_statements(function.node)
    return [child(function, s.value) for s in statements if isinstance(s, ast.Return) and s.value]


def is_called_by_hand(method: str, facts: Facts) -> bool:
    """Whether the project calls the hook itself, in which case any signature may be right."""
    call = re.compile(rf"(?<!super\(\))\.{method}\(")
    return any(call.search(file.text) for file in facts.files.mentioning([f".{method}("]))


def _kind_of(base: Span) -> Kind | None:
    assert isinstance(base.file, Syntax)
    name = base.file.qualified_name(base.node) or ""
    if name.endswith(".Callback") or ".callbacks." in name:
        return "callback"
    kinds: dict[str, Kind] = {"LightningModule": "module", "LightningDataModule": "data"}
    return kinds.get(name.rpartition(".")[2])

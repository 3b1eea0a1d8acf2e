"""Finds mixed imports of `lightning` and `pytorch_lightning`.

They are separate copies of one library, and a Trainer accepts only its own package's classes.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Edit, Fix, Related
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.lightning.heirs import (
    PACKAGES,
    RULE,
    class_named,
    heir_at,
    package_of,
)
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import called, calls_in, method_owner
from torchsleuth_rules.support.dataflow import follow
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.places import child, parent

_ROOT = re.compile(r"(?<![\w.])(?:pytorch_lightning|lightning(?:\.pytorch)?)\b")
_SPELLED = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}


def _mixed(file: Syntax, facts: Facts) -> Iterator[Fault]:
    """Finds a model that is passed to a Trainer from the other package.

    Other modules do not count, as they may be used only as an `nn.Module`.
    """
    if not any(package in file.text for package in PACKAGES):
        return
    for call in calls_in(file.span(file.tree), "fit", "validate", "test", "predict"):
        owner, model = method_owner(call), argument(call, "model", 0)
        trainer = called(follow(owner)[-1]) if owner else None
        package = package_of(trainer) if trainer else ""
        source = _imported_at(follow(model)[-1], facts) if model and package else None
        if trainer and source and package_of(source) != package:
            yield from _faults(source, package, trainer)


def _imported_at(built: Span, facts: Facts) -> Span | None:
    """Returns the Lightning base class, as written, of the class that the call builds."""
    callee = called(built)
    cls = class_named(callee, facts) if callee else None
    heir = heir_at(cls, facts) if cls else None
    lineage = heir.lineage if heir else ()
    bases = (child(one, base) for one in lineage for base in vars(one.node)["bases"])
    return next(filter(package_of, bases), None)


def _faults(name: Span, package: str, trainer: Span) -> Iterator[Fault]:
    assert isinstance(name.file, Syntax)
    root = name.text.partition(".")[0]
    statements = [
        name.file.span(statement)
        for statement in name.file.import_statements
        if any((one.asname or one.name.partition(".")[0]) == root for one in statement.names)
    ]
    # A name that is imported conditionally or twice may be either package at run time.
    if len(statements) == 1 and not isinstance(parent(statements[0]), ast.Try | ast.If):
        yield _fault(statements[0], package_of(name), package, trainer)


def _fault(statement: Span, own: str, package: str, trainer: Span) -> Fault:
    return Fault(
        f"this imports from `{own}`, but the Trainer is from `{package}` and refuses its classes",
        statement.location,
        (_switched(statement, package),),
        related=(Related(trainer.location, "the Trainer is built here"),),
    )


def _switched(statement: Span, package: str) -> Fix | None:
    names = vars(statement.node)["names"]
    if isinstance(statement.node, ast.Import) and (len(names) > 1 or not names[0].asname):
        return None
    if re.search(r"\b(?:pytorch|fabric)\b(?<!lightning\.pytorch)", statement.text, re.I):
        return None
    text = _ROOT.sub(_SPELLED[package], statement.text, count=1)
    doubt = "the Trainer's package is the one to keep"
    return make_fix(f"Import from `{package}`", [Edit(statement.location, text)], assumption=doubt)


def _any_other_import(failure: Failure) -> Iterator[Fault]:
    """Blames each import of the package other than the Trainer's, which the traceback shows."""
    paths = " ".join(frame.path for frame in failure.incident.frames if not frame.is_user)
    package = "pytorch_lightning" if "pytorch_lightning" in paths else "lightning"
    (other,) = PACKAGES.keys() - {package}
    for file in failure.facts.files.mentioning([other]) if failure.facts else ():
        for statement in map(file.span, file.import_statements):
            if re.match(rf"(?:from|import) {other}\b", statement.text):
                message = f"this imports from `{other}`, but the Trainer is from `{package}`"
                yield Fault(message, statement.location, (_switched(statement, package),))


CONTRACTS = (
    Contract(
        RULE,
        (r"model must be a LightningModule|^Expected a parent|switch to a single import style",),
        ("Trainer(",),
        _mixed,
        in_run=_any_other_import,
        advice="Give the Trainer an instance of a `LightningModule`, and import everything from "
        "either `lightning.pytorch` or `pytorch_lightning`.",
    ),
)

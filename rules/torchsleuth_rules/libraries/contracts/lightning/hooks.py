"""Hooks that are gone, misspelled, or take other arguments than they are given."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import get_close_matches

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Edit, Fix, Location
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Instance, Span
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.lightning.heirs import (
    RULE,
    Heir,
    heir_at,
    heirs_in,
    is_called_by_hand,
    name_of,
)
from torchsleuth_rules.libraries.contracts.lightning.hook_table import (
    EPOCH_ENDS,
    HOOKS,
    NEVER_CALLED,
    RETIRED,
)
from torchsleuth_rules.support.edits import Edits, make_fix
from torchsleuth_rules.support.places import between, child, header
from torchsleuth_rules.support.statements import insert_before
from torchsleuth_rules.support.wording import code, listed

_ANY_HOOK = (
    r"(?:on_\w{3,30}|\w{3,12}_(?:step|dataloader|zero_grad)|setup|teardown|prepare_data"
    r"|configure_optimizers|transfer_batch_to_device)"
)
_COLLECTING = """def on_STAGE_epoch_start(self):
    self.STAGE_outputs = []

def on_STAGE_batch_end(self, outputs, batch, batch_idxMORE):
    self.STAGE_outputs.append(outputs)

"""


def _removed(file: Syntax, facts: Facts) -> Iterator[Fault]:
    for heir in heirs_in(file, facts, "module"):
        for name, method in heir.methods.items():
            if stage := EPOCH_ENDS.get(name):
                message = (
                    f"`{name}` was removed in Lightning 2.0; use `on_{stage}_epoch_end`, and keep "
                    "the steps' outputs yourself"
                )
                fixes = (_collecting(heir, method, stage),)
                yield heir.placed(Fault(message, header(method), fixes, clue=name), "2.0")
            elif name in NEVER_CALLED and not facts.files.mentions(f".{name}"):
                message = f"Lightning 2 never calls `{name}`; use `{NEVER_CALLED[name]}`"
                yield heir.placed(Fault(message, header(method), is_silent=True), "2.0")


def _collecting(heir: Heir, method: Span, stage: str) -> Fix | None:
    """Rewrites the method as `on_<stage>_epoch_end`, adding hooks to collect its outputs."""
    name, given = f"on_{stage}_epoch_end", _parameters(method)
    if name != name_of(method) and (heir.mentions(name) or heir.mentions(f".{name_of(method)}")):
        return None
    edits = [_renamed(method, name), _with_parameters(method, [])]
    if given and _reads(method, given[0].arg):
        own = (f"on_{stage}_epoch_start", f"on_{stage}_batch_end", f"self.{stage}_outputs")
        if len(given) > 1 or heir.is_open or any(map(heir.mentions, own)):
            return None
        more = "" if stage == "train" else ", dataloader_idx=0"
        edits += [
            insert_before(method, _COLLECTING.replace("STAGE", stage).replace("MORE", more)),
            insert_before(_first_statement(method), f"{given[0].arg} = self.{stage}_outputs"),
        ]
    return make_fix(
        f"Move it to `{name}`",
        *edits,
        assumption="there is one loader, and nothing needs what the hook returns",
    )


def _signatures(file: Syntax, facts: Facts) -> Iterator[Fault]:
    for heir in heirs_in(file, facts):
        for name, method in heir.methods.items():
            passed = HOOKS[heir.kind].get(name)
            if passed is None or _takes(method, passed.split()) or is_called_by_hand(name, facts):
                continue
            wanted = listed(code(word.rstrip("?=")) for word in passed.split()) or "nothing"
            own = listed(code(one.arg) for one in _parameters(method)) or "nothing"
            message = f"`{name}` takes {own}, but Lightning passes {wanted}"
            ending = re.fullmatch(r"on_(\w+)_epoch_end", name) if heir.kind == "module" else None
            fix = _resigned(method, passed.split())
            fix = fix or (_collecting(heir, method, ending[1]) if ending else None)
            yield heir.placed(Fault(message, header(method), (fix,), clue=name), "2.0")


def _takes(method: Span, passed: list[str]) -> bool:
    signature: ast.arguments = vars(method.node)["args"]
    names = [one.arg for one in _parameters(method)]
    named = {*names, *(one.arg for one in signature.kwonlyargs)}
    keywords = [word[:-1] for word in passed if word.endswith("=")]
    if name_of(method) == "training_step" and "optimizer_idx" in names:
        return False
    if not signature.kwarg and not named.issuperset(keywords):
        return False
    fewest = sum(not word.endswith(("?", "=")) for word in passed)
    is_roomy = signature.vararg is not None or len(set(names) - set(keywords)) >= fewest
    return is_roomy and len(names) - len(signature.defaults) <= len(passed)


def _resigned(method: Span, passed: list[str]) -> Fix | None:
    """Changes the hook's signature to fit the arguments that Lightning passes.

    Parameters keep their names. A dropped one that the body reads becomes a local with its default.
    """
    wanted = [word.rstrip("?=") for word in passed]
    own = [one.arg for one in _parameters(method)]
    kept = [name for name in own if name in wanted or name not in RETIRED]
    needed = [name for name, word in zip(wanted, passed, strict=True) if not word.endswith("?")]
    if set(kept) <= set(wanted):
        new = [name for name in wanted if name in (*needed, *kept)]
    else:
        new = [*kept, *needed[len(kept) :]][: len(wanted)]
    if passed and passed[-1].endswith("="):
        new[-1] = wanted[-1]
    defaults = dict(zip(own[::-1], vars(method.node)["args"].defaults[::-1], strict=False))
    read = [name for name in own if name not in new and _reads(method, name)]
    if not all(name in defaults and name in RETIRED for name in read):
        return None
    values = "\n".join(f"{name} = {child(method, defaults[name]).text}" for name in read)
    return make_fix(
        f"Take `({', '.join(['self', *new])})`",
        _with_parameters(method, new),
        *([insert_before(_first_statement(method), values)] if read else []),
        assumption="only Lightning calls it",
    )


def _several_loaders(facts: Facts) -> Iterator[Fault]:
    for run in facts.operations("lightning.loaders"):
        model, name = run.value("model"), getattr(run.value("step"), "value", "")
        owners = model.cls.order if isinstance(model, Instance) and model.cls else ()
        owner = next((cls.span for cls in owners if name in cls.attributes), None)
        heir = heir_at(owner, facts) if owner else None
        method = heir.methods.get(name) if heir else None
        if (
            heir
            and method
            and not vars(method.node)["args"].vararg
            and len(_parameters(method)) == 2
        ):
            yield from _without_loader_index(heir, name)


def _loader_index(failure: Failure) -> Iterator[Fault]:
    """Reports the hook named in the error, for when the number of loaders shows only in a run."""
    named = re.search(r"(\w+)\.(\w+)\(\)", failure.incident.message[:1000])
    if named and failure.facts:
        for file in failure.facts.files.mentioning([f"def {named[2]}("]):
            for heir in heirs_in(file, failure.facts):
                yield from _without_loader_index(heir, named[2])


def _without_loader_index(heir: Heir, name: str) -> Iterator[Fault]:
    method, passed = heir.methods.get(name), HOOKS[heir.kind].get(name, "").split()
    if method and passed:
        own = [one.arg for one in _parameters(method) if one.arg != "dataloader_idx"]
        new = [*own, *(word.rstrip("?") for word in passed[len(own) : -1])]
        fix = make_fix(
            "Take `dataloader_idx=0`",
            _with_parameters(method, [*new, "dataloader_idx=0"]),
            assumption="the hook treats every loader alike",
        )
        message = f"`{name}` is passed `dataloader_idx` if there are several loaders, and only then"
        yield heir.placed(Fault(message, header(method), (fix,), clue=name))


def _missing(failure: Failure) -> Iterator[Fault]:
    """Blames a method spelled nearly like the missing hook, or else the class that lacks it."""
    named = re.search(r"No .?(\w+)\(\)", failure.incident.message[:1000])
    if not (named and failure.facts):
        return
    hook, lacking, misspelled = named[1], [], []
    for file in failure.facts.files.mentioning(["LightningModule", "_step(", "def configure_"]):
        for heir in heirs_in(file, failure.facts, "module"):
            if any(f"def {hook}(" in cls.text for cls in heir.lineage):
                continue
            others = heir.methods.keys() - HOOKS["module"]
            close = get_close_matches(hook, sorted(others), n=1, cutoff=0.65)
            if close and not heir.mentions(f".{close[0]}"):
                method = heir.methods[close[0]]
                renamed = _renamed(method, hook)
                fix = make_fix(f"Name it `{hook}`", renamed, assumption="it is meant as that hook")
                message = f"Lightning calls `{hook}`, not `{close[0]}`"
                misspelled.append(heir.placed(Fault(message, header(method), (fix,))))
            lacking.append(heir.placed(Fault(f"`{heir.name}` has no `{hook}`", header(heir.span))))
    yield from misspelled or lacking


def _parameters(method: Span) -> list[ast.arg]:
    signature: ast.arguments = vars(method.node)["args"]
    return [*signature.posonlyargs, *signature.args][1:]


def _first_statement(method: Span) -> Span:
    """Returns the method's first statement after its docstring."""
    first, *rest = vars(method.node)["body"]
    is_text = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    return child(method, rest[0] if is_text and rest else first)


def _reads(method: Span, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(method.node))


def _renamed(method: Span, name: str) -> Edits:
    place, old = method.location, name_of(method)
    column = place.column + method.text.index(old, len("def "))
    return (Edit(Location(place.path, place.line, column, place.line, column + len(old)), name),)


def _with_parameters(method: Span, names: list[str]) -> Edits:
    """Replaces the positional parameters with `names`. Annotations stay; defaults do not."""
    signature: ast.arguments = vars(method.node)["args"]
    if signature.posonlyargs or not signature.args:
        return ()
    first, last = signature.args[0], [*signature.args, *signature.defaults][-1]
    written = {one.arg: child(method, one).text for one in signature.args}
    place = between(child(method, first).location, child(method, last).location)
    return (Edit(place, ", ".join(written.get(name, name) for name in (first.arg, *names))),)


CONTRACTS = (
    Contract(
        "removed-api",
        (r"Support for \w{1,20}epoch_?end has been removed",),
        (*EPOCH_ENDS, *NEVER_CALLED),
        _removed,
        advice="Keep each step's outputs in a list on the module, and read it in the new hook.",
    ),
    Contract(
        RULE,
        (
            rf"\b{_ANY_HOOK}\(\) (?:missing \d|takes (?:from )?\d|got an unexpected keyword)",
            r"Remove the optimizer_?idx argument from",
        ),
        ("def on_", "_step(", "def setup(", "def teardown(", "_dataloader(", "def prepare_data("),
        _signatures,
    ),
    Contract(
        RULE,
        (r"You provided (?:only a single|multiple) \w+dataloader, but",),
        in_traces=_several_loaders,
        in_run=_loader_index,
        advice="Give the hook the parameter `dataloader_idx=0`.",
    ),
    Contract(
        RULE,
        (r"No (?:\w{1,12}step|configure_?optimizers)\(\) method defined",),
        in_run=_missing,
        advice="Check the method's spelling, and that it is indented into the class.",
    ),
)

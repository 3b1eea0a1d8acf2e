"""Where a project still uses what was deprecated or removed, and how to replace that."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate

from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts, Reference
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.api_changes import CHANGES, Change
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.dataflow import follow
from torchsleuth_rules.support.places import ancestors, child

_GUARD = re.compile(
    r"version|major|minor|hasattr|available|TYPE_CHECKING|_[LG][TE]_|\d_\d", re.IGNORECASE
)
_PACKAGES = {change.name.partition(".")[0] for change in CHANGES}


@cache
def _changes_below() -> dict[str, list[Change]]:
    """By each leading part of their names: `torch`, `torch.nn`, `torch.nn.NLLLoss2d`."""
    index = defaultdict(list)
    for change in CHANGES:
        for prefix in accumulate(change.name.split("."), "{}.{}".format):
            index[prefix].append(change)
    return index


def _spelled_in(syntax: Syntax, wanted: Callable[[Change], str]) -> Iterator[Change]:
    """A search of the text, which spares nearly every file the walk of its tree."""
    text = syntax.text
    if not any(package in text for package in _PACKAGES):
        return
    for alias, target in syntax.imports.items():
        for change in _changes_below().get(target, ()):
            spelled = alias + change.name[len(target) :]
            is_near = wanted(change) and spelled in text and change.keyword in text
            if is_near and re.search(re.escape(spelled) + r"\b", text):
                yield change


def uses(facts: Facts, wanted: Callable[[Change], str]) -> Iterator[tuple[Change, Reference, Span]]:
    """Each mention and the code to underline, but for those that check what is installed first."""
    files = filter(None, map(facts.syntax, facts.subjects))
    changes = dict.fromkeys(change for file in files for change in _spelled_in(file, wanted))
    by_name = defaultdict(list)
    for change in changes:
        by_name[change.name].append(change)
    for reference in facts.references(by_name, own=True) if by_name else ():
        for change in by_name[reference.name]:
            span = _keyword(reference, change.keyword) if change.keyword else reference.span
            if span and not _is_guarded(span):
                yield change, reference, span


def replacement(change: Change, reference: Reference) -> Fix | None:
    if not change.exact:
        return None
    call = child(reference.span, reference.call) if reference.call else None
    if change.keyword and change.instead:
        renamed = arguments.rename_keyword(call, change.keyword, change.instead)
        return edits.make_fix(f"Rename the argument to `{change.instead}`", renamed)
    if change.keyword:
        removal = arguments.remove_argument(call, change.keyword)
        return edits.make_fix(f"Remove the `{change.keyword}` argument", removal)
    # A name that was imported by itself would need its import changed as well.
    if not isinstance(reference.span.node, ast.Attribute):
        return None
    text = f"{{{change.instead}}}" if "." in change.instead else change.instead
    swapped = edits.replace(reference.span, text)
    return edits.make_fix(f"Use `{change.instead}`", swapped)


def _keyword(reference: Reference, name: str) -> Span | None:
    keywords = reference.call.keywords if reference.call else []
    return next((child(reference.span, word) for word in keywords if word.arg == name), None)


def _is_guarded(span: Span) -> bool:
    return any(
        (isinstance(node, ast.Try) and _catches_absence(node))
        or (
            isinstance(node, ast.If | ast.IfExp) and _asks_what_is_installed(child(span, node.test))
        )
        for node in ancestors(span)
    )


def _asks_what_is_installed(test: Span) -> bool:
    """In its own words, or through a name such as `MAJOR = int(torch.__version__[0])`."""
    names = (child(test, node) for node in ast.walk(test.node) if isinstance(node, ast.Name))
    behind = (step for name in names for step in follow(name))
    return any(_GUARD.search(part.text) for part in (test, *behind))


def _catches_absence(node: ast.Try) -> bool:
    caught = " ".join(ast.unparse(h.type) if h.type else "Exception" for h in node.handlers)
    return bool(re.search(r"(Import|ModuleNotFound|Attribute|Type)Error|\bException", caught))

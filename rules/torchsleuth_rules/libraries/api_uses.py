"""Where a project still uses what was deprecated or removed."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, islice

from torchsleuth.provenance.flow import Flow
from torchsleuth.provenance.index import Index
from torchsleuth.source.facts import Facts, Reference
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.api_changes import CHANGES, Change
from torchsleuth_rules.libraries.huggingface_changes import HUGGING_FACE_CHANGES
from torchsleuth_rules.libraries.lightning_changes import LIGHTNING_CHANGES
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import ancestors, child
from torchsleuth_rules.support.scopes import is_only_imported

# Names that code uses to test which release of a library is installed.
_ASKING = ("__version__", "hasattr", "getattr", "find_spec", "TYPE_CHECKING")
_LIBRARY_TEST = re.compile(r"version|available|_[LG][TE]_|\d_\d", re.IGNORECASE)
_MOST_FOLLOWED = 100
_CHANGES = (*CHANGES, *HUGGING_FACE_CHANGES, *LIGHTNING_CHANGES)
_PACKAGES = {change.name.partition(".")[0] for change in _CHANGES}


@cache
def _changes_below() -> dict[str, list[Change]]:
    """Indexes the changes by each prefix of their names, such as `torch` and `torch.nn`."""
    index = defaultdict(list)
    for change in _CHANGES:
        for prefix in accumulate(change.name.split("."), "{}.{}".format):
            index[prefix].append(change)
    return index


def _spelled_in(syntax: Syntax, wanted: Callable[[Change], str]) -> Iterator[Change]:
    """Yields the changes named in the file's text. This saves walking most files' trees."""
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
    """Yields each use of a changed API and the code to underline.

    Uses that are guarded by a version check or a `try` are skipped.
    """
    files = filter(None, map(facts.syntax, facts.subjects))
    changes = dict.fromkeys(change for file in files for change in _spelled_in(file, wanted))
    by_name = defaultdict(list)
    for change in changes:
        may_be_changed = (change.exact or change.removed) and not change.keyword
        if not (may_be_changed and _is_supplied(change.name, facts)):
            by_name[change.name].append(change)
    for reference in facts.references(by_name, own=True) if by_name else ():
        for change in by_name[reference.name]:
            span = _keyword(reference, change.keyword) if change.keyword else reference.span
            if span and _is_the_librarys(reference.span) and not _is_guarded(span, facts):
                yield change, reference, span


def _is_supplied(name: str, facts: Facts) -> bool:
    """Whether the project restores the removed name itself, as with `np.int = np.int32`."""
    word = name.rpartition(".")[2]
    signs = {f".{word} =", f".{word}=", f".{word},", f'"{word}",', f"'{word}',"}
    return any(
        _assigned_name(file, node) == name
        for file in facts.files.mentioning(signs)
        for node in file.nodes_mentioning(signs)
    )


def _assigned_name(file: Syntax, node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(ctx=ast.Store()):
            return file.qualified_name(node)
        case ast.Call(func=ast.Name("setattr"), args=[owner, ast.Constant(str(word)), _]):
            return f"{file.qualified_name(owner)}.{word}"
    return None


def _is_the_librarys(span: Span) -> bool:
    """Whether the expression is a read, and its first name (`np`) can only be the library.

    The name might otherwise be a parameter, or CuPy imported as `np`.
    """
    if not isinstance(span.node, ast.Name | ast.Attribute):
        return True
    return isinstance(span.node.ctx, ast.Load) and is_only_imported(first_word(span.text), span)


def first_word(text: str) -> str:
    return re.split(r"\W", text.lstrip("( "), maxsplit=1)[0]


def _keyword(reference: Reference, name: str) -> Span | None:
    keywords = reference.call.keywords if reference.call else []
    return next((child(reference.span, word) for word in keywords if word.arg == name), None)


def _is_guarded(span: Span, facts: Facts) -> bool:
    return any(
        (isinstance(node, ast.Try) and _catches_absence(node))
        or (
            isinstance(node, ast.If | ast.IfExp)
            and _asks_what_is_installed(child(span, node.test), facts)
        )
        for node in ancestors(span)
    )


def _asks_what_is_installed(test: Span, facts: Facts) -> bool:
    """Whether a condition tests what is installed, directly or through the project's names."""
    flow, found = Flow(Index(facts.files, [test.file.path])), [test]
    for span in islice(found, _MOST_FOLLOWED):
        imported = facts.files[span.file.path].qualified_name(span.node) or ""
        links = flow.links(span, (), None)
        is_outside = all(link.kind == "part" for link in links)
        if last_name(span.node) in _ASKING or (is_outside and _LIBRARY_TEST.search(imported)):
            return True
        found += (link.span for link in links if link.span not in found)
    return False


def _catches_absence(node: ast.Try) -> bool:
    caught = " ".join(ast.unparse(h.type) if h.type else "Exception" for h in node.handlers)
    return bool(re.search(r"(Import|ModuleNotFound|Attribute|Type)Error|\bException", caught))

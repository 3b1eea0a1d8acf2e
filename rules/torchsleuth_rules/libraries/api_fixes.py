"""Fixes that replace what a library has deprecated or removed."""

from __future__ import annotations

import ast

from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts, Reference
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth.source.versions import parse_version
from torchsleuth_rules.libraries.api_changes import Change
from torchsleuth_rules.libraries.api_uses import first_word
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import library_name, plain_name
from torchsleuth_rules.support.dataflow import binder, follow
from torchsleuth_rules.support.imports import spell
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import ancestors, child
from torchsleuth_rules.support.scopes import bindings_of, is_builtin, is_rebound


def replacement(change: Change, reference: Reference, facts: Facts) -> Fix | None:
    if not change.exact:
        return None
    oldest = facts.versions.oldest(change.library)
    is_there = not change.since or (oldest is not None and oldest >= parse_version(change.since))
    doubt = None if is_there else f"it runs only with {change.library} {change.since} or later"
    doubt = doubt or change.caveat or None
    if not change.keyword:
        return _other_name(change, reference, doubt)
    if reference.call is None:
        return None
    call = child(reference.span, reference.call)
    if change.moved_to:
        return _moved_keyword(change, call)
    return (_other_keyword if change.instead else _without_keyword)(change, call, doubt)


def _other_keyword(change: Change, call: Span, doubt: str | None) -> Fix | None:
    given = {word.arg for word in getattr(call.node, "keywords", ())}
    if change.instead in given:
        return None
    if None in given:
        doubt = doubt or f"the `**` arguments hold no `{change.instead}`"
    renamed = arguments.rename_keyword(call, change.keyword, change.instead)
    return edits.make_fix(f"Rename the argument to `{change.instead}`", renamed, assumption=doubt)


def _moved_keyword(change: Change, call: Span) -> Fix | None:
    """Moves the keyword to the object passed as `args`, changing its class if necessary."""
    value, given = arguments.argument(call, change.keyword), arguments.argument(call, "args")
    home = follow(given)[-1] if given else None
    if value is None or home is None or arguments.argument(home, change.instead):
        return None
    made = binder(value)
    is_known = literal_at(value) is not ... or (made and made.location < home.location)
    is_right = library_name(home) == change.moved_to
    if not is_known or not (is_right or library_name(home) == "transformers.TrainingArguments"):
        return None
    name = change.moved_to.rpartition(".")[2]
    return edits.make_fix(
        f"Move the argument to `{name}`",
        arguments.remove_argument(call, change.keyword),
        arguments.set_argument(home, change.instead, value.text),
        *([] if is_right else [arguments.call_instead(home, change.moved_to)]),
        assumption=f"the defaults of `{name}` suit this run",
    )


def _without_keyword(change: Change, call: Span, doubt: str | None) -> Fix | None:
    value = arguments.argument(call, change.keyword)
    if not (value and (isinstance(value.node, ast.Constant) or plain_name(value))):
        doubt = doubt or "working out the argument changes nothing else"
    removal = arguments.remove_argument(call, change.keyword)
    return edits.make_fix(f"Remove the `{change.keyword}` argument", removal, assumption=doubt)


def _other_name(change: Change, reference: Reference, doubt: str | None) -> Fix | None:
    span, is_dotted = reference.span, "." in change.instead
    # A name that was imported by itself would need its import changed as well.
    if not isinstance(span.node, ast.Attribute) or _is_quoted_or_matched(span):
        return None
    if not is_dotted and is_rebound(change.instead, span):
        return None
    if not is_dotted and not is_builtin(change.instead, span):
        doubt = doubt or f"no starred import brings another `{change.instead}`"
    if is_dotted and not _is_surely_imported(change.instead, span):
        doubt = doubt or f"the import of `{change.instead}` has run by then"
    if not change.removed and reference.call is None:
        doubt = doubt or "nothing tells the two apart, as `isinstance` would"
    swapped = edits.replace(span, f"{{{change.instead}}}" if is_dotted else change.instead)
    return edits.make_fix(f"Use `{change.instead}`", swapped, assumption=doubt)


def _is_quoted_or_matched(span: Span) -> bool:
    """Whether the name is in a `case` pattern or an f-string, where replacing it is unsafe.

    In `case np.int:` a bare name would be a capture, and `f"{np.int=}"` prints its own text.
    """
    return any(isinstance(node, ast.pattern | ast.FormattedValue) for node in ancestors(span))


def _is_surely_imported(name: str, at: Span) -> bool:
    spelling = spell(at, name)
    root = first_word(spelling.text)
    if root == first_word(at.text) or not isinstance(at.file, Syntax):
        return True
    bindings = bindings_of(root, at)
    earlier = (s for s in at.file.tree.body if (s.end_lineno or 0) < at.location.line)
    leading = [alias for statement in earlier for alias in getattr(statement, "names", ())]
    is_plain = all(node in leading and getattr(node, "name", "") != "*" for node in bindings)
    return is_plain and bool(bindings or spelling.imports)

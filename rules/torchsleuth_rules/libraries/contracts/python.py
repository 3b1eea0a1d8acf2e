"""Finds errors that Python itself is sure to raise on the path that a script takes."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from difflib import get_close_matches

from torchsleuth.source.facts import Conflict, Facts, Operand, Operation
from torchsleuth.source.values import Function, Mapping, Span, is_none
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.pytorch.calls import faults
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import ancestors
from torchsleuth_rules.support.wording import code

_KINDS = ("call-mismatch", "wrong-type", "missing-key")


def _errors(facts: Facts) -> Iterator[Fault]:
    """Yields only a trace's first conflict, as later ones may be its consequences."""
    for conflict in facts.conflicts(*_KINDS):
        call = conflict.operation
        is_first = all(other.operation.order >= call.order for other in call.trace.conflicts)
        if call.name == "python.error" and is_first and _is_beyond_doubt(conflict):
            yield from faults(call, _message(conflict))


def _is_beyond_doubt(conflict: Conflict) -> bool:
    call = conflict.operation
    if conflict.kind == "call-mismatch":
        function = call.value("function")
        # With multiple inheritance, the interpreter only approximates the order `super` uses.
        is_direct = not call.span.text.startswith("super(")
        return is_direct and isinstance(function, Function) and _is_as_written(function)
    if conflict.kind == "missing-key":
        return bool(_key_meant(call))
    given = call.operands.get("value")
    # Trust only the `None` of a switched-off parameter: unseen code may replace any other.
    return given is None or _switched_off_by(given) is not None


def _key_meant(lookup: Operation) -> str | None:
    """Returns the existing key that a literal key is a typo of.

    A key that is merely absent does not count, as unseen code may fill a registry.
    """
    key, entries = literal_at(lookup.operands["key"].span), lookup.value("input")
    if not isinstance(key, str) or not isinstance(entries, Mapping):
        return None
    keys = [name for name in entries.entries if isinstance(name, str)]
    return next(iter(get_close_matches(key, keys, n=1, cutoff=0.8)), None)


def _switched_off_by(given: Operand) -> Span | None:
    """Returns the layer whose missing parameter this `None` is, as with `bias=False`."""
    origins = given.value.origins if is_none(given.value) else ()
    return next((origin.span for origin in origins if origin.note.endswith(".__init__")), None)


def _is_as_written(function: Function) -> bool:
    """Whether the function's signature can be trusted.

    It cannot if a class decorator or metaclass may pass arguments, or if the function is a fallback
    in an `except` block.
    """
    around = ancestors(function.span)
    classes = [node for node in around if isinstance(node, ast.ClassDef)]
    is_altered = any(cls.decorator_list or cls.keywords for cls in classes)
    return not is_altered and not any(isinstance(node, ast.ExceptHandler) for node in around)


def _message(conflict: Conflict) -> str:
    call = conflict.operation
    if (given := call.operands.get("value")) and (layer := _switched_off_by(given)):
        return f"{code(given.span)} is None, as {code(layer)} has none"
    meant = _key_meant(call) if "key" in call.operands else None
    hint = f", but there is {meant!r}" if meant else ""
    return f"{code(call.span)} fails: {conflict.message}{hint}"


CONTRACTS = (Contract("invalid-argument", (), in_traces=_errors),)

"""Nested settings as OmegaConf treats them: merged, set by a dotted key, and interpolated."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from torchsleuth.source.interpreter.builtin import Invocation
from torchsleuth.source.interpreter.comparisons import key_of
from torchsleuth.source.interpreter.conditions import with_origins
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.library.configs import MAX_VALUES, MISSING, TEMPLATE, refuse
from torchsleuth.source.values import Mapping, Number, Sequence, Text, Unknown, Value
from torchsleuth.source.workspace import Workspace

Key = tuple[str, ...]

# A key of `Unknown.views`, for an interpolation that names a missing key. It holds the message, the
# missing key and the closest existing one.
DANGLING = "<dangling>"
_REFERENCE = re.compile(r"\$\{\s*(\.*)(\w[\w.\[\]-]*)\s*\}")
_LONGEST_CHAIN = 8
_LIKENESS = 0.7


def parts_of(dotted: str) -> Key:
    return tuple(re.findall(r"[^.\[\]]+", dotted))


def template_of(value: Value | None) -> str:
    text = value.views.get(TEMPLATE) if type(value) is Unknown else None
    return (text.value or "") if type(text) is Text else ""


def closest(name: str, names: Iterable[object]) -> str:
    return next(iter(get_close_matches(name, [*map(str, names)], 1, _LIKENESS)), "")


def merged(base: Value | None, over: Value) -> Value:
    if base is None:
        return over
    if template_of(over) == MISSING:
        return base
    if type(over) is not Mapping:
        return over
    if type(base) is not Mapping or not over.complete:
        is_whole = type(base) is not Unknown and over.complete
        return over if is_whole else Mapping(over.entries, Unknown(), Text(), origins=over.origins)
    own = {key: merged(base.entries.get(key), item) for key, item in over.entries.items()}
    origins = over.origins or base.origins
    return Mapping(base.entries | own, base.rest, base.rest_key, base.optional, origins)


def nested(key: Key, value: Value) -> Value:
    for part in reversed(key):
        value = Mapping({part: value})
    return value


def child(tree: Value | None, part: str) -> Value | None:
    """Returns the child called `part`, or None if it is sure to be absent."""
    if type(tree) is Mapping:
        found = next((item for key, item in tree.entries.items() if str(key) == part), None)
        return found or tree.rest
    if type(tree) is Sequence and part.isdecimal() and int(part) < len(tree.items):
        return tree.items[int(part)]
    return None if tree is None else Unknown()


def select(tree: Value | None, key: Key) -> Value | None:
    for part in key:
        tree = child(tree, part)
    return tree


def updated(tree: Value | None, key: Key, value: Value | None) -> Value:
    """Returns the tree with `value` merged in at `key`. A `value` of None removes the key."""
    if not key:
        return merged(tree, value or Unknown())
    part, inner = key[0], key[1:]
    if type(tree) is Sequence and part.isdecimal() and int(part) < len(tree.items) and value:
        items = [*tree.items]
        items[int(part)] = updated(items[int(part)], inner, value)
        return Sequence.of(items, tree.kind, tree.origins)
    if type(tree) is not Mapping:
        return merged(tree, nested(key, value)) if value else Unknown()
    entries = {name: item for name, item in tree.entries.items() if name != part or inner or value}
    if inner or value:
        entries[part] = updated(entries.get(part, tree.rest), inner, value)
    return Mapping(entries, tree.rest, tree.rest_key, tree.optional, tree.origins)


def leaves(tree: Value, key: Key = ()) -> Iterator[tuple[Key, Value]]:
    if type(tree) is Mapping:
        for name, item in tree.entries.items():
            yield from leaves(item, (*key, str(name)))
    elif type(tree) is Sequence:
        for index, item in enumerate(tree.items):
            yield from leaves(item, (*key, str(index)))
    else:
        yield key, tree


def unresolved(call: Invocation, config: Value) -> Value:
    """The program's config as a tree, with its interpolations back in place."""
    templates = call.machine.memory["templates"]

    def restore(value: Value) -> Value:
        return templates.get(value) or map_elements(value, restore)

    return restore(call.machine.current(config))


def resolved(call: Invocation, tree: Value, *, is_final: bool) -> Value:
    """Resolves the tree's interpolations.

    Unless `is_final`, it may yet be merged with another tree, so those that name a container stay.
    """
    return _Resolver(call, tree, is_final).resolve(tree, (), 0)


class _Resolver:
    def __init__(self, call: Invocation, root: Value, is_final: bool) -> None:
        self._call, self._root, self._is_final = call, root, is_final
        self._count = 0

    def resolve(self, value: Value, key: Key, depth: int) -> Value:
        self._count += 1
        if depth > _LONGEST_CHAIN or self._count > 2 * MAX_VALUES:
            return Unknown()
        if type(value) is Mapping:
            entries = {n: self.resolve(v, (*key, str(n)), depth) for n, v in value.entries.items()}
            return Mapping(entries, value.rest, value.rest_key, value.optional, value.origins)
        if type(value) is Sequence and value.complete:
            items = (self.resolve(v, (*key, str(n)), depth) for n, v in enumerate(value.items))
            return Sequence.of(items, value.kind, value.origins)
        if template_of(value) in ("", MISSING):
            return value
        result = self._filled(value, key, depth)
        if type(result) in (Mapping, Sequence) and not self._is_final:
            return value
        self._call.machine.memory["templates"][result] = value
        return result

    def _filled(self, value: Value, key: Key, depth: int) -> Value:
        template, unknown = template_of(value), Unknown(key[-1] if key else "", value.origins)
        texts = []
        for reference in _REFERENCE.finditer(template):
            dots, dotted = reference.groups()
            target = (*(key[: -len(dots)] if dots else ()), *parts_of(dotted))
            if any(map(self._is_assigned, target)):
                return unknown
            if (found := select(self._root, target)) is None:
                self._note_dangling(unknown, target, dotted)
                return unknown
            found = self.resolve(found, target, depth + 1)
            if reference[0] == template:
                return unknown if type(found) is Unknown else with_origins(found, value.origins)
            texts.append(key_of(found) if type(found) in (Text, Number) else None)
        if len(texts) != template.count("${") or not all(type(t) in (str, int) for t in texts):
            return unknown
        return Text(_REFERENCE.sub(lambda _: str(texts.pop(0)), template), value.origins)

    def _is_assigned(self, name: str) -> bool:
        """Whether the project may assign to a key of this name.

        OmegaConf interpolates on each read, so an assignment would change the result.
        """
        ask, word = self._call.machine.reader.ask, re.escape(name)
        setting = re.compile(
            rf"""(?<!\bself)\.{word} *[-+*/]*=(?!=)|["']{word}["']\] *[-+*/]*=(?!=)"""
            rf"""|(?:update|setattr)\(.{{0,80}}["'.]{word}["']"""
        )
        paths = ask(Workspace.mentioning, name)
        return any(setting.search(ask(Workspace.text, path) or "") for path in paths)

    def _note_dangling(self, unknown: Unknown, target: Key, dotted: str) -> None:
        at = next(n for n in range(len(target)) if select(self._root, target[: n + 1]) is None)
        meant = closest(target[at], getattr(select(self._root, target[:at]), "entries", ()))
        message = f"the config has no `{'.'.join(target)}` to interpolate"
        right = meant and re.sub(rf"\b{re.escape(target[at])}\b", meant, dotted)
        unknown.views[DANGLING] = Sequence.of(map(Text, (message, dotted, right)))
        refuse(self._call, unknown.origins[-1].span, message, dotted, right, sure=False)

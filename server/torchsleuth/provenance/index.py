"""Finds, by name, what a project's files define, set and call."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import islice, takewhile

from torchsleuth.source.syntax import DEFINITIONS, FUNCTIONS, Syntax
from torchsleuth.source.values import Span

SCOPES = (*FUNCTIONS, ast.Lambda, ast.Module)
_DECLARING = ("add_argument", "option", "register_buffer")
_MOST_OTHER_FILES = 6


class FileIndex:
    """`members` holds what sets an attribute, a field, a keyword, a key or a flag of each name."""

    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.parents: dict[ast.AST, ast.AST] = {}
        self.definitions: dict[str, list[ast.AST]] = defaultdict(list)
        self.calls: dict[str, list[ast.AST]] = defaultdict(list)
        self.members: dict[str, list[ast.AST]] = defaultdict(list)
        self.names: dict[str, list[ast.AST]] = defaultdict(list)
        self.attributes_read: dict[str, list[ast.AST]] = defaultdict(list)
        self.returns: dict[ast.AST, list[ast.AST]] = defaultdict(list)
        self.scopes: dict[ast.AST, ast.AST] = {syntax.tree: syntax.tree}
        nodes: list[ast.AST] = [syntax.tree]
        for node in nodes:
            scope = node if isinstance(node, SCOPES) else self.scopes[node]
            for child in ast.iter_child_nodes(node):
                if child._fields:
                    self.parents[child], self.scopes[child] = node, scope
                    nodes.append(child)
            self._note(node)

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Name(name, context):
                self.names[name].append(node)
                owner = self.parents.get(self.parents[node])
                if isinstance(context, ast.Store) and isinstance(owner, ast.ClassDef | ast.Module):
                    self.members[name].append(node)
            case ast.Attribute(_, name, ast.Store()) | ast.keyword(str(name)):
                self.members[name].append(node)
            case ast.Attribute(_, name):
                self.attributes_read[name].append(node)
            case ast.Return(value) | ast.Yield(value) | ast.YieldFrom(value) if value is not None:
                self.returns[self.scopes[node]].append(value)
            case ast.Subscript(_, ast.Constant(str(key)), ast.Store()):
                self.members[key].append(node)
            case ast.Dict(keys, entries):
                for name, entry in zip(map(_text_of, keys), entries, strict=True):
                    self.members[name].append(entry)
            case ast.Call(function, arguments):
                self.calls[last_name(function)].append(node)
                for name in _declared(last_name(function), arguments):
                    self.members[name].append(node)
            case _ if isinstance(node, DEFINITIONS):
                self.definitions[node.name].append(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node


class Index:
    """Files that are known to have run are searched first, and others only if those fail."""

    def __init__(self, files: Mapping[str, Syntax], running: Collection[str]) -> None:
        self._files = files
        self._running = sorted(path for path in running if files.get(path))
        self._indexes: dict[str, FileIndex] = {}
        self._found: dict[tuple[str, str], list[Span]] = {}

    def syntax(self, path: str) -> Syntax | None:
        return self._files.get(path)

    def of(self, path: str) -> FileIndex:
        if path not in self._indexes:
            self._indexes[path] = FileIndex(self._files[path])
        return self._indexes[path]

    def parent(self, span: Span) -> ast.AST | None:
        return self.of(span.file.path).parents.get(span.node)

    def ancestors(self, span: Span) -> Iterator[ast.AST]:
        return self.of(span.file.path).ancestors(span.node)

    def definitions(self, name: str) -> list[Span]:
        return self._search("definitions", name)

    def calls(self, name: str) -> list[Span]:
        return self._search("calls", name)

    def members(self, name: str) -> list[Span]:
        return self._search("members", name)

    def attributes_read(self, name: str) -> list[Span]:
        return self._search("attributes_read", name)

    def _search(self, table: str, name: str) -> list[Span]:
        def among(paths: Iterator[str]) -> list[Span]:
            indexes = (self.of(path) for path in paths)
            return [
                i.syntax.span(node) for i in indexes for node in getattr(i, table).get(name, ())
            ]

        if (table, name) in self._found:
            return self._found[table, name]
        running = (path for path in self._running if name in self._files[path].text)
        imported = (path for path in self._imported if name in self._files[path].text)
        self._found[table, name] = among(running) or among(islice(imported, _MOST_OTHER_FILES))
        return self._found[table, name]

    @cached_property
    def _imported(self) -> list[str]:
        """The files that best match each part of the names that running files import."""
        namesakes = defaultdict(list)
        for path in self._files:
            namesakes[_parts(path)[-1]].append(path)
        found: set[str] = set()
        for importer in self._running:
            for name in self._files[importer].imports.values():
                words = name.split(".")
                for count, word in enumerate(words, 1):
                    fits = {p: _fit(p, words[:count], importer) for p in namesakes.get(word, ())}
                    best = max(fits.values(), default=None)
                    found.update(path for path, fit in fits.items() if fit == best)
        return [path for path in sorted(found - {*self._running}) if self._files.get(path)]


def _parts(path: str) -> list[str]:
    return path.removesuffix(".py").split("/")


def _fit(path: str, module: list[str], importer: str) -> tuple[int, int]:
    """Scores a path: trailing parts shared with the module, then folders with the importer."""
    parts = _parts(path)
    return _shared(parts[::-1], module[::-1]), _shared(parts[:-1], _parts(importer)[:-1])


def _shared(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def last_name(node: ast.AST) -> str:
    """`b` for `b` and `a.b`."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _declared(function: str, arguments: list[ast.expr]) -> list[str]:
    """The attributes that a call makes: flags and buffers."""
    names = map(_text_of, arguments[:2]) if function in _DECLARING else ()
    return [name.lstrip("-").replace("-", "_") for name in names if name]

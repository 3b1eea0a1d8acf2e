"""Reads from the source text which other expressions each expression's value is made from."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal, NamedTuple

from torchsleuth.findings import Location
from torchsleuth.provenance.graph import Node
from torchsleuth.provenance.index import SCOPES, Index, last_name
from torchsleuth.source.syntax import FUNCTIONS, placed_children
from torchsleuth.source.values import Span

Callers = tuple[Location, ...]
# How an expression relates to the one that it links to:
# part: the other is written inside it.
# same: it is the same value under another name.
# piece: it was unpacked from the other, or the other was put into it.
# guess: only their names match.
# condition: the other decides whether or how often it runs.
LinkKind = Literal["part", "same", "piece", "guess", "condition"]

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_GROWING = ("append", "extend", "insert", "add", "update", "add_module", "setdefault", "copy_")
_ENTRY_METHODS = ("forward", "__call__", "__getitem__", "__iter__", "__len__")
_MOST_GUESSES = 8


class Link(NamedTuple):
    span: Span
    callers: Callers
    kind: LinkKind


class Flow:
    def __init__(self, index: Index) -> None:
        self.index = index
        self._mentioned: dict[tuple[ast.AST, str], list[Span]] = {}
        self._links: dict[tuple[ast.AST, Callers, Node | None], list[Link]] = {}

    def links(self, span: Span, callers: Callers, owner: Node | None) -> list[Link]:
        """Returns the expressions that the span's value is made from.

        `callers` are the calls that led to the span, innermost first. `owner` is the construction
        of the module whose method holds it.
        """
        key = (span.node, callers, owner)
        if key not in self._links:
            self._links[key] = list(self._find_links(span, callers, owner))
        return self._links[key]

    def _find_links(self, span: Span, callers: Callers, owner: Node | None) -> Iterator[Link]:
        node = span.node
        if isinstance(node, ast.Name):
            yield from self._of_name(span, node, callers)
            return
        for part in placed_children(node):
            if not isinstance(part, ast.stmt) and not _is_self(part):
                yield Link(Span(span.file, part), callers, "part")
        if isinstance(node, ast.Call):
            yield from self._of_call(span, node, callers)
        elif isinstance(node, ast.Attribute):
            yield from self._of_member(span, node.attr, _is_self(node.value), callers, owner)
        elif isinstance(node, ast.Subscript) and type(getattr(node.slice, "value", 0)) is str:
            yield from self._of_member(span, vars(node.slice)["value"], False, callers, owner)

    def conditions(self, span: Span, callers: Callers) -> Iterator[Link]:
        """Yields the conditions and loop heads around the span, within its function."""
        for node in self.index.ancestors(span):
            if isinstance(node, SCOPES):
                return
            if isinstance(node, ast.If | ast.While | ast.For):
                head = node.iter if isinstance(node, ast.For) else node.test
                yield Link(Span(span.file, head), callers, "condition")

    def scope_of(self, span: Span) -> ast.AST:
        return self.index.of(span.file.path).scopes[span.node]

    def returns_of(self, function: Span) -> Iterator[Span]:
        for value in self.index.of(function.file.path).returns[function.node]:
            yield Span(function.file, value)

    def base_calls(self, class_name: str) -> Iterator[Span]:
        """Yields the calls in which a class passes its arguments to its base's constructor."""
        for definition in self.index.definitions(class_name):
            for node in ast.walk(definition.node):
                if isinstance(node, ast.Call) and last_name(node.func) == "__init__":
                    yield Span(definition.file, node)

    def _of_name(self, span: Span, name: ast.Name, callers: Callers) -> Iterator[Link]:
        for scope in self.index.ancestors(span):
            if isinstance(scope, _COMPREHENSIONS):
                loops = [loop for loop in scope.generators if _binds(loop.target, name.id)]
                if loops:
                    yield Link(Span(span.file, loops[0].iter), callers, "piece")
                    return
            elif isinstance(scope, SCOPES):
                links, is_settled = self._bound_in(scope, span, name, callers)
                yield from links
                is_parameter = not isinstance(scope, ast.Module) and name.id in _parameters(scope)
                if is_parameter and not is_settled:
                    yield from self._passed(Span(span.file, scope), name.id, callers)
                own = (vars(m.node)["ctx"] for m in self._mentions(span, name.id, scope))
                if is_parameter or (links and any(isinstance(use, ast.Store) for use in own)):
                    return
                callers = ()
        imported = self.index.of(span.file.path).syntax.imports.get(name.id, "")
        for member in self.index.members(imported.rpartition(".")[2]) if "." in imported else ():
            if isinstance(member.node, ast.Name):
                yield from self._stored(member, (), "same")

    def _bound_in(
        self, scope: ast.AST, span: Span, name: ast.Name, callers: Callers
    ) -> tuple[list[Link], bool]:
        """Returns what may have bound or changed the name, and whether one of those surely did."""
        index = self.index.of(span.file.path)
        around = list(index.ancestors(name))
        is_own = self.scope_of(span) is scope
        loops = {node for node in around if isinstance(node, ast.For | ast.While)}
        own = self._mentions(span, name.id, scope)
        split = bisect_left(own, _position(span), key=_position) if is_own else len(own)
        while is_own and split and not self._is_before(own[split - 1], span):
            split -= 1
        earlier, later = own[:split], own[split:]
        links: list[Link] = []
        for mention in reversed(earlier):
            links += self._changes(mention, callers)
            statement = next(n for n in index.ancestors(mention.node) if isinstance(n, ast.stmt))
            is_bound = isinstance(getattr(mention.node, "ctx", None), ast.Store)
            is_whole = is_bound and not isinstance(statement, ast.AugAssign)
            if is_whole and (index.parents[statement] in around or statement in around):
                loops -= {statement, *index.ancestors(statement)}
                break
        else:
            is_whole = False
        for mention in later if loops else ():
            if mention.node is not name and not loops.isdisjoint(index.ancestors(mention.node)):
                links += self._changes(mention, callers)
        if not is_own or isinstance(scope, ast.Module):
            others = [Span(span.file, node) for node in index.names[name.id] if node is not name]
            links += self._put_in(others, scope)
        return links, is_whole

    def _mentions(self, span: Span, name: str, scope: ast.AST) -> list[Span]:
        """Returns the scope's own uses of the name, in source order."""
        if (scope, name) not in self._mentioned:
            index = self.index.of(span.file.path)
            own = (Span(span.file, n) for n in index.names[name] if index.scopes[n] is scope)
            self._mentioned[scope, name] = sorted(own, key=_position)
        return self._mentioned[scope, name]

    def _put_in(self, mentions: list[Span], scope: ast.AST) -> list[Link]:
        """Finds what inner functions may have put into a container that belongs to `scope`."""
        inner = [m for m in mentions if self.scope_of(m) is not scope]
        shadowing = {self.scope_of(m) for m in inner if isinstance(vars(m.node)["ctx"], ast.Store)}
        seeing = (
            m
            for m in inner
            if scope in self.index.ancestors(m) and self.scope_of(m) not in shadowing
            if vars(m.node)["id"] not in _parameters(self.scope_of(m))
        )
        return [link for m in seeing for link in self._changes(m, ()) if link.kind == "piece"]

    def _is_before(self, mention: Span, reading: Span) -> bool:
        """Whether the mention runs first. A statement reads its value before it binds targets."""
        statement = next(n for n in self.index.ancestors(mention) if isinstance(n, ast.stmt))
        is_simple = not hasattr(statement, "body")
        is_within = is_simple and statement in self.index.ancestors(reading)
        return not is_within and _position(mention) < _position(reading)

    def _changes(self, mention: Span, callers: Callers) -> Iterator[Link]:
        """Yields the value that this use of a name or an attribute stores in it, if any."""
        index = self.index.of(mention.file.path)
        node, parent = mention.node, index.parents[mention.node]
        if isinstance(getattr(node, "ctx", None), ast.Store):
            yield from self._stored(mention, callers, "same")
        elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store):
            if parent.value is node:
                yield from self._stored(Span(mention.file, parent), callers, "piece")
        elif isinstance(parent, ast.Attribute):
            call = index.parents[parent]
            is_statement = isinstance(index.parents.get(call), ast.Expr)
            if parent.attr == "data":
                yield from self._changes(Span(mention.file, parent), callers)
            if isinstance(call, ast.Call) and is_statement and call.func is parent:
                kind: LinkKind = "piece" if parent.attr in _GROWING else "guess"
                yield Link(Span(mention.file, call), callers, kind)
        elif isinstance(parent, ast.Call) and isinstance(index.parents[parent], ast.Expr):
            yield from self._filled_by(Span(mention.file, parent), parent, node, callers)

    def _filled_by(
        self, span: Span, call: ast.Call, given: ast.AST, callers: Callers
    ) -> Iterator[Link]:
        """Yields what a project's function stores in a container that it gets as an argument."""
        found = self.index.definitions(last_name(call.func))
        if len(found) != 1 or not isinstance(found[0].node, FUNCTIONS):
            return
        function = found[0]
        is_method = isinstance(self.index.parent(function), ast.ClassDef)
        for name in _parameters(function.node):
            if _argument(call, function.node, name, is_method) is given:
                for mention in self._mentions(function, name, function.node):
                    if isinstance(self.index.parent(mention), ast.Subscript | ast.Attribute):
                        changes = self._changes(mention, (span.location, *callers))
                        yield from (link for link in changes if link.kind == "piece")

    def _stored(self, target: Span, callers: Callers, kind: LinkKind) -> Iterator[Link]:
        """The value that is assigned to a target."""
        index = self.index.of(target.file.path)
        inner = target.node
        for holder in index.ancestors(inner):
            if isinstance(holder, ast.Tuple | ast.List | ast.Starred):
                inner = holder
                continue
            value = _value_of(holder)
            if value is None:
                return
            if isinstance(holder, ast.Assign) and isinstance(value, ast.Call):
                for given in self._of_call(Span(target.file, value), value, callers):
                    if part := _matching(inner, target.node, given.span.node):
                        yield given._replace(span=Span(given.span.file, part))
            if inner is not target.node or isinstance(holder, ast.For | ast.comprehension):
                part = _matching(inner, target.node, value)
                value, kind = part or value, kind if part or kind == "guess" else "piece"
            yield Link(Span(target.file, value), callers, kind)
            return

    def _passed(self, function: Span, parameter: str, callers: Callers) -> Iterator[Link]:
        """Yields the parameter's argument from the known caller, or else from any call by name."""
        known = self._call_at(callers[0]) if callers else None
        is_method = isinstance(self.index.parent(function), ast.ClassDef)
        name = getattr(function.node, "name", "")
        if name == "__init__" and is_method:
            name = getattr(self.index.parent(function), "name", "")
        calls = [known] if known else self.index.calls(name)[:_MOST_GUESSES] if name else []
        kind: LinkKind = "same" if known or len(calls) == 1 else "guess"
        further = callers[1:] if known else ()
        default = _default(function.node, parameter)
        if isinstance(function.node, ast.Lambda) and not known:
            around = self.index.parent(function)
            yield from [Link(Span(function.file, around), callers, "piece")] if around else ()
        for call in calls:
            assert isinstance(call.node, ast.Call)
            given = _argument(call.node, function.node, parameter, is_method)
            if given is not None:
                is_plain = not isinstance(given, ast.Starred | ast.keyword)
                yield Link(Span(call.file, given), further, kind if is_plain else "piece")
            elif default is None:
                yield Link(call, further, "piece")
            if default is not None and not isinstance(given, ast.expr):
                yield Link(Span(function.file, default), (), kind)
        if default is not None and not calls:
            yield Link(Span(function.file, default), (), "guess")

    def _call_at(self, place: Location) -> Span | None:
        syntax = self.index.syntax(place.path)
        if syntax is None:
            return None
        node = syntax.node_at(place) if place.column else syntax.statement_at(place)
        if isinstance(node, ast.stmt) and not place.column:
            heads = (part for part in placed_children(node) if not isinstance(part, ast.stmt))
            inner = (found for head in heads for found in ast.walk(head))
            node = next((found for found in inner if isinstance(found, ast.Call)), None)
        return syntax.span(node) if isinstance(node, ast.Call) else None

    def _of_call(self, span: Span, call: ast.Call, callers: Callers) -> Iterator[Link]:
        name = last_name(call.func)
        qualified = self.index.of(span.file.path).syntax.qualified_name(call.func) or ""
        if not name or name == "__init__" or qualified.startswith(("torch.", "numpy.")):
            return
        definitions = self.index.definitions(name)[:_MOST_GUESSES]
        for definition in definitions:
            functions = [definition.node]
            inner, kind = (span.location, *callers), "same" if len(definitions) == 1 else "guess"
            if isinstance(definition.node, ast.ClassDef):
                body = definition.node.body
                functions = [f for f in body if getattr(f, "name", "") in _ENTRY_METHODS]
                inner, kind = (), "guess"
            for function in functions:
                for value in self.returns_of(Span(definition.file, function)):
                    yield Link(value, inner, "same" if kind == "same" else "guess")

    def _of_member(
        self, span: Span, name: str, is_own: bool, callers: Callers, owner: Node | None
    ) -> Iterator[Link]:
        if self.index.of(span.file.path).syntax.qualified_name(span.node) in ("torch", "numpy"):
            return
        members = self.index.members(name)
        home = next((n for n in self.index.ancestors(span) if isinstance(n, ast.ClassDef)), None)
        settings = [m for m in members if not isinstance(m.node, ast.keyword)]
        own = [m for m in settings if is_own and home and home in self.index.ancestors(m)]
        parent = self.index.parent(span)
        is_called = isinstance(parent, ast.Call) and parent.func is span.node
        chosen = own or (settings if is_called or is_own else members)[:_MOST_GUESSES]
        kind: LinkKind = "same" if own or len(chosen) == 1 else "guess"
        for member in chosen:
            scope = self.scope_of(member)
            is_built = is_own and owner is not None and getattr(scope, "name", "") == "__init__"
            there = (owner.place, *owner.callers) if owner and is_built else ()
            there = callers if scope is self.scope_of(span) else there
            if isinstance(getattr(member.node, "ctx", None), ast.Store):
                yield from self._stored(member, there, kind)
            else:
                yield Link(member, there, kind)
        if is_own and home is not None:
            yield from self._growth(span, name, home)
        if not is_called:
            for definition in self.index.definitions(name)[:_MOST_GUESSES]:
                if getattr(definition.node, "decorator_list", ()):
                    yield from (Link(value, (), "same") for value in self.returns_of(definition))

    def _growth(self, span: Span, name: str, home: ast.AST) -> Iterator[Link]:
        """Yields what methods put into the container or tensor `self.<name>`."""
        for mention in self.index.attributes_read(name):
            is_own = home in self.index.ancestors(mention)
            is_overwritten = last_name(self.index.parent(mention) or home) in ("data", "copy_")
            if mention != span and (is_own or is_overwritten):
                changes = self._changes(mention, ())
                yield from (link for link in changes if link.kind != "guess")


def _position(span: Span) -> tuple[int, int]:
    return getattr(span.node, "lineno", 0), getattr(span.node, "col_offset", 0)


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _binds(target: ast.AST, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(target))


def _value_of(holder: ast.AST) -> ast.AST | None:
    match holder:
        case ast.AugAssign():
            return holder
        case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.NamedExpr(value=value):
            return value
        case ast.For(iter=value) | ast.comprehension(iter=value) | ast.withitem(value):
            return value
    return None


def _matching(targets: ast.AST, target: ast.AST, value: ast.AST) -> ast.AST | None:
    """Returns the value that unpacking gives to `target`: `d` for `b` in `a, b = c, d`."""
    if not isinstance(targets, ast.Tuple) or not isinstance(value, ast.Tuple):
        return None
    pairs = zip(targets.elts, value.elts, strict=False)
    is_even = len(targets.elts) == len(value.elts)
    return next((given for name, given in pairs if name is target and is_even), None)


def _parameters(function: ast.AST) -> list[str]:
    signature: ast.arguments = function.args  # type: ignore[attr-defined]
    listed = (*signature.posonlyargs, *signature.args, *signature.kwonlyargs)
    return [p.arg for p in (*listed, signature.vararg, signature.kwarg) if p is not None]


def _default(function: ast.AST, parameter: str) -> ast.expr | None:
    signature: ast.arguments = function.args  # type: ignore[attr-defined]
    ordered = [*signature.posonlyargs, *signature.args]
    pairs = [
        *zip(reversed(ordered), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    return next((default for name, default in pairs if name.arg == parameter), None)


def _argument(call: ast.Call, function: ast.AST, parameter: str, is_method: bool) -> ast.AST | None:
    """The expression that the call gives for the parameter, or the `*` or `**` that may hold it."""
    for keyword in call.keywords:
        if keyword.arg == parameter:
            return keyword.value
    names = _parameters(function)
    position = names.index(parameter) - (is_method and names[0] in ("self", "cls"))
    for at, argument in enumerate(call.args):
        if at == position or (at < position and isinstance(argument, ast.Starred)):
            return argument
    return next((keyword for keyword in call.keywords if keyword.arg is None), None)

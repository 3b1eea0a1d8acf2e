"""Adds calls to `hooks` to a module's loops and handlers. Every line keeps its number.

    for x in items: ...      with loop(site):
                                 for x in over(site, items): ...
    while test: ...          with loop(site):
                                 while turn(site) and test: ...
    next(batches)            draw(next, batches)
    except E: ...            except E: caught(...); ...

A site names its file, its function and its variable, so it outlives edits that shift lines or add
loops. A small loop also keeps its plain form, which runs once the site is `idle`. In a
generator, only the places where it may reshuffle are marked.
"""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from . import hooks

Node = TypeVar("Node", bound=ast.AST)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda)
_LOOPS = (ast.For, ast.While)
_MOST_LOOPS_REPEATED = 3
_YIELDS = (ast.Yield, ast.YieldFrom)
_REWRITTEN_WORDS = re.compile(rb"\b(?:for|while|next|except)\b")
_NEVER_TRAIN = {"forward", "__getitem__", "__getitems__", "__len__", "__next__"}
# These decorators compile a function's bytecode, and would fail on the inserted hooks.
_COMPILERS = re.compile(r"jit|compile|vectorize|script|kernel|cfunc|stencil")
_STEP_CALL = re.compile(
    r"(?:^|_)(?:backward|step|forward|loss|criterion|train|fit|learn)(?:_|$)"
    r"|^(?:model|net|network|main)$"
)


def member(name: str, at: ast.AST) -> ast.expr:
    owner = ast.copy_location(ast.Name(hooks.NAME, ast.Load()), at)
    return ast.copy_location(ast.Attribute(owner, name, ast.Load()), at)


def hook(name: str, *arguments: Any, at: ast.AST) -> ast.Call:
    def placed(node: Node) -> Node:
        return ast.copy_location(node, at)

    values = [a if isinstance(a, ast.expr) else placed(ast.Constant(a)) for a in arguments]
    return placed(ast.Call(member(name, at), values, []))


def hook_statement(name: str, *arguments: Any, at: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Expr(hook(name, *arguments, at=at)), at)


def blocks(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside a statement."""
    for part in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if getattr(part, name, None):
                yield getattr(part, name)


def rewrite(
    tree: ast.Module, source: bytes, path: str, only: Collection[str] | None = None
) -> None:
    """`only` names the functions to rewrite in a framework, whose handlers are left alone."""
    lines = {n for n, line in enumerate(source.splitlines(), 1) if _REWRITTEN_WORDS.search(line)}
    _Scope(path, lines, "", only, tracks=only is None).rewrite(tree.body)


class _Scope:
    """`lines` are those that may need rewriting."""

    def __init__(
        self, path: str, lines: set[int], name: str, only: Collection[str] | None, tracks: bool
    ) -> None:
        self._path, self._name, self._only, self._tracks = path, name, only, tracks
        self._lines = lines
        self._marks = False
        self._sites: dict[str, int] = {}

    def _may_change(self, statement: ast.stmt) -> bool:
        """A quick filter, as walking every statement is slow. Python 3.7 has no `end_lineno`."""
        last = getattr(statement, "end_lineno", None)
        return last is None or not self._lines.isdisjoint(range(statement.lineno, last + 1))

    def rewrite(self, block: list[ast.stmt]) -> None:
        for position, statement in enumerate(block):
            if not self._may_change(statement):
                continue
            if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
                self._definition(statement)
                continue
            is_loop = isinstance(statement, _LOOPS)
            site = self._site(statement) if is_loop else ""
            tracked = is_loop and self._tracks and _has_call(statement)
            # A framework that returns `next(...)` is running its whole engine as a generator.
            if self._tracks and not (self._only and isinstance(statement, ast.Return)):
                _rewrite_draws(statement)
            handlers = getattr(statement, "handlers", ()) if self._only is None else ()
            guards_step = bool(handlers) and _guards_step(statement)
            for inner in blocks(statement):
                self.rewrite(inner)
            for handler in [handler for handler in handlers if not _only_reraises(handler)]:
                facts = (guards_step, _names_its_error(handler))
                handler.body.insert(0, hook_statement("caught", *facts, at=handler.body[0]))
            if tracked:
                block[position] = _tracked(statement, site)
            elif isinstance(statement, _LOOPS) and self._marks and _starts_passes(statement):
                statement.body.insert(0, hook_statement("mark", site, at=statement.body[0]))

    def _site(self, loop: ast.stmt) -> str:
        targets = ast.walk(loop.target) if isinstance(loop, ast.For) else ()
        label = next((node.id for node in targets if isinstance(node, ast.Name)), "while")
        self._sites[label] = self._sites.get(label, 0) + 1
        return f"{self._path}:{self._name}:{label}:{self._sites[label]}"

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        name = f"{self._name}.{node.name}".lstrip(".")
        scope = _Scope(self._path, self._lines, name, self._only, tracks=False)
        if isinstance(node, ast.ClassDef):
            scope.rewrite(node.body)
        elif self._only is not None:
            scope._tracks = True
            if node.name in self._only:
                scope.rewrite(node.body)
        elif not is_compiled(node):
            is_plain = isinstance(node, ast.FunctionDef) and node.name not in _NEVER_TRAIN
            scope._marks = is_plain and _yields(node)
            scope._tracks = is_plain and not scope._marks
            scope.rewrite(node.body)


def is_compiled(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(_COMPILERS.search(ast.dump(part)) for part in function.decorator_list)


def _tracked(loop: ast.stmt, site: str) -> ast.stmt:
    plain = copy.copy(loop)
    hooks.declare(site, is_stepping=_guards_step(loop))
    has_plain_form = site not in hooks.stepping_sites and _can_be_repeated(loop)
    if isinstance(loop, ast.For):
        loop.iter = hook("over", site, loop.iter, at=loop.iter)
    elif isinstance(loop, ast.While):
        both = ast.BoolOp(ast.And(), [hook("turn", site, has_plain_form, at=loop.test), loop.test])
        loop.test = ast.copy_location(both, loop.test)
        if has_plain_form:
            ending = ast.If(hook("was_handed_over", at=loop), [plain], loop.orelse)
            loop.orelse = [ast.copy_location(ending, loop)]
    entry = ast.withitem(hook("loop", site, at=loop), None)
    followed = ast.copy_location(ast.With([entry], [loop]), loop)
    if not has_plain_form:
        return followed
    choice = ast.If(member(hooks.idle_flag(site), loop), [plain], [followed])
    return ast.copy_location(choice, loop)


def _can_be_repeated(loop: ast.stmt) -> bool:
    """Whether the loop can get an untracked copy.

    Copies of nested loops would multiply, and a copied `global` would follow a use of its name.
    """
    nodes = list(ast.walk(loop))
    declares = any(isinstance(node, (ast.Global, ast.Nonlocal)) for node in nodes)
    return not declares and sum(isinstance(node, _LOOPS) for node in nodes) <= _MOST_LOOPS_REPEATED


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Everything below `node` that runs in its scope."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        child = pending.pop()
        yield child
        if not isinstance(child, _SCOPES):
            pending.extend(ast.iter_child_nodes(child))


def _yields(node: ast.AST) -> bool:
    return any(isinstance(child, _YIELDS) for child in _own_nodes(node))


def _starts_passes(loop: ast.AST) -> bool:
    """Whether each turn of a generator's loop begins another pass over some data."""
    return any(
        isinstance(child, ast.YieldFrom) or (isinstance(child, _LOOPS) and _yields(child))
        for child in _own_nodes(loop)
    )


def _calls(statement: Any) -> Iterator[ast.Call]:
    for part in statement.body:
        yield from (node for node in ast.walk(part) if isinstance(node, ast.Call))


def _has_call(loop: ast.stmt) -> bool:
    return any(True for _ in _calls(loop))


def _only_reraises(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    is_straight = all(isinstance(statement, ast.Expr) for statement in handler.body[:-1])
    return is_straight and isinstance(last, ast.Raise) and last.exc is None


def _names_its_error(handler: ast.ExceptHandler) -> bool:
    nodes = ast.walk(handler.type) if handler.type else ()
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return bool(names) and not names & {"Exception", "BaseException"}


def _guards_step(attempt: ast.stmt) -> bool:
    names = (getattr(call.func, "attr", getattr(call.func, "id", "")) for call in _calls(attempt))
    return any(_STEP_CALL.search(name) for name in names)


def _rewrite_draws(statement: ast.stmt) -> None:
    if not isinstance(statement, (ast.Assign, ast.AnnAssign, ast.Expr, ast.Return, ast.For)):
        return
    part = statement.iter if isinstance(statement, ast.For) else statement
    for node in [part, *_own_nodes(part)]:
        if (
            isinstance(node, ast.Call)
            and getattr(node.func, "id", "") == "next"
            and node.args
            and isinstance(node.args[0], (ast.Name, ast.Attribute, ast.Subscript))
            and not node.keywords
        ):
            node.args.insert(0, node.func)
            node.func = hook("draw", at=node.func).func

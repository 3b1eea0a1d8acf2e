"""What a module's top level binds, so that one name can be had without running all of it."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from torchsleuth.source.syntax import DEFINITIONS, IMPORTS, WORD, Syntax, inner_statements

_GLOBAL = re.compile(r"\bglobal[ \t]+([\w, \t]+)")
MUTATORS = ("append", "extend", "insert", "add", "update", "pop", "remove", "clear", "setdefault")
_INDEX = r"\[[^\]\n]{0,80}\]"
MUTATION = rf"(?:(?:{_INDEX})?\.(?:{'|'.join(MUTATORS)})\(|{_INDEX}[ \t]*[-+*/]?=(?!=))"
_IMMUTABLE = (ast.Constant, ast.UnaryOp)


class Outline:
    """The statements that bind each top-level name of a module.

    `declarations` has the names bound only by imports or by one definition. Their value does not
    depend on when they are run.
    """

    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.stars: list[ast.ImportFrom] = []
        self.binders: dict[str, list[ast.stmt]] = defaultdict(list)
        self._mutated: dict[str, bool] = {}
        self._top = set(syntax.tree.body)
        self._scan(syntax.tree.body)
        self.declarations: dict[str, ast.stmt] = {}
        for name, binders in self.binders.items():
            is_one_definition = len(binders) == 1 and isinstance(binders[0], DEFINITIONS)
            if is_one_definition or all(isinstance(binder, IMPORTS) for binder in binders):
                self.declarations[name] = binders[0]

    def lone_assignment(self, name: str) -> ast.expr | None:
        """The value of a name that the top level assigns once, and does nothing else to."""
        binders = self.binders.get(name, ())
        if len(binders) != 1 or binders[0] not in self._top:
            return None
        statement = binders[0]
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            value: ast.expr | None = statement.value
        elif isinstance(statement, ast.AnnAssign):
            value = statement.value
        else:
            return None
        if isinstance(value, _IMMUTABLE):
            return value
        return value if self._mentions[name] <= 1 and not self.is_mutated(name) else None

    @cached_property
    def rebound(self) -> frozenset[str]:
        """The names that some function declares global."""
        lists = _GLOBAL.findall(self.syntax.text) if "global" in self.syntax.text else []
        return frozenset(name for names in lists for name in WORD.findall(names))

    @cached_property
    def extends_path(self) -> bool:
        return "sys.path" in self.syntax.text

    def is_mutated(self, name: str) -> bool:
        """Whether the file seems to change a container of that name anywhere."""
        if name not in self._mutated:
            self._mutated[name] = bool(re.search(re.escape(name) + MUTATION, self.syntax.text))
        return self._mutated[name]

    @cached_property
    def runs_code(self) -> bool:
        """Whether the top level does more than define things."""
        return any(
            not isinstance(getattr(statement, "value", None), _IMMUTABLE)
            for statement in self.syntax.tree.body
            if not isinstance(statement, DEFINITIONS + IMPORTS)
        )

    @cached_property
    def looks_like_script(self) -> bool:
        """Whether the top level has a main guard, a loop or a `with`.

        Other code does not count: a package's module may build tables or register things there.
        """
        body = self.syntax.tree.body
        return any(is_main_guard(s) or isinstance(s, ast.For | ast.While | ast.With) for s in body)

    @cached_property
    def _mentions(self) -> Counter[str]:
        lines = self.syntax.lines
        return Counter(
            word
            for statement in self.syntax.tree.body
            if not isinstance(statement, DEFINITIONS + IMPORTS) and not is_main_guard(statement)
            for word in WORD.findall("".join(lines[statement.lineno - 1 : statement.end_lineno]))
        )

    def _scan(self, block: list[ast.stmt]) -> None:
        for statement in block:
            if is_main_guard(statement):
                continue
            for name in bound_names(statement):
                if name == "*" and isinstance(statement, ast.ImportFrom):
                    self.stars.append(statement)
                else:
                    self.binders[name].append(statement)
            if not isinstance(statement, DEFINITIONS):
                self._scan(inner_statements(statement))


def is_main_guard(statement: ast.stmt) -> bool:
    test = statement.test if isinstance(statement, ast.If) else None
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], ast.Eq):
        return False
    return any(getattr(side, "id", "") == "__name__" for side in (test.left, *test.comparators))


def bound_names(statement: ast.stmt) -> Iterator[str]:
    """The names that the statement itself binds, leaving out its blocks."""
    if isinstance(statement, DEFINITIONS):
        yield statement.name
    elif isinstance(statement, IMPORTS):
        yield from (alias.asname or alias.name.partition(".")[0] for alias in statement.names)
    else:
        yield from (target.id for target in targets(statement) if isinstance(target, ast.Name))


def targets(statement: ast.stmt) -> Iterator[ast.expr]:
    """What the statement assigns to, with tuples taken apart."""
    pending: list[ast.expr] = []
    if isinstance(statement, ast.Assign):
        pending += statement.targets
    elif isinstance(statement, ast.AugAssign | ast.AnnAssign | ast.For | ast.AsyncFor):
        pending.append(statement.target)
    elif isinstance(statement, ast.With | ast.AsyncWith):
        pending += [item.optional_vars for item in statement.items if item.optional_vars]
    while pending:
        target = pending.pop()
        if isinstance(target, ast.Tuple | ast.List):
            pending += target.elts
        elif isinstance(target, ast.Starred):
            pending.append(target.value)
        else:
            yield target

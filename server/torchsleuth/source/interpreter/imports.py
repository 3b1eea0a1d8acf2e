"""Imports and module-level names. Nothing of a module is run before one of its names is used."""

from __future__ import annotations

import ast
import builtins
import posixpath
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter import collections, definitions, failures, installed
from torchsleuth.source.interpreter.builtin import BUILTINS
from torchsleuth.source.interpreter.frames import Arguments, Module
from torchsleuth.source.interpreter.modelled import call_library
from torchsleuth.source.names import canonical, kinds_of
from torchsleuth.source.syntax import DEFINITIONS, IMPORTS
from torchsleuth.source.trace import Context, Trace
from torchsleuth.source.values import (
    Constant,
    Library,
    Mutable,
    Sequence,
    Span,
    Text,
    Unknown,
    Value,
)
from torchsleuth.source.values.record import replace
from torchsleuth.source.workspace import Parsed, Workspace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

# The made-up location of the project, for paths that are built from `__file__`.
VIRTUAL_ROOT = "/<project>/"
_BUILTIN_NAMES: dict[str, Value] = {
    name: Library(f"builtins.{name}") for name in (*dir(builtins), "exit", "quit")
}
_BUILTIN_NAMES["Ellipsis"] = Constant(Ellipsis)
_MAX_NAME_LENGTH = 200
_EMPTY = Parsed("", "")


def load_module(machine: Machine, path: str, *, is_main: bool = False) -> Module:
    module = machine.modules.get(path)
    if module is None:
        parsed = None if path.endswith("/") else machine.reader.ask(Workspace.parsed, path)
        module = machine.modules[path] = Module(path, (parsed or _EMPTY).outline, is_main)
    return module


def library_member(machine: Machine, owner: str, name: str, span: Span) -> Value:
    original = installed.reexported(machine, owner, name)
    member = Library(original) if original else _library(owner, name)
    model = BUILTINS.get(member.name)
    if model is not None and model.attribute:
        return call_library(machine, member.name, Arguments(span)) or Unknown()
    return member if len(member.name) < _MAX_NAME_LENGTH else Unknown()


@lru_cache(maxsize=8192)
def _library(owner: str, name: str) -> Library:
    return Library(canonical(f"{owner}.{name}"))


def global_name(machine: Machine, module: Module, name: str) -> Value:
    if name in _BUILTIN_NAMES and name not in module.outline.binders and name[0] != "_":
        return _BUILTIN_NAMES[name]
    if name == "__name__":
        return Text("__main__" if module.is_main else module.path)
    if name == "__file__":
        return Text(VIRTUAL_ROOT + module.path)
    value = _own_member(machine, module, name) or _starred(machine, module, name)
    if value is None:
        value = Unknown(name)
        if name not in module.pending and name != "_":
            module.frame.variables[name] = value
    return value


def module_member(machine: Machine, module: Module, name: str) -> Value | None:
    value = _own_member(machine, module, name)
    if value is None and module.path.endswith(("/", "__init__.py")):
        path = machine.reader.ask(Workspace.submodule, module.folder, name)
        value = load_module(machine, path) if path else None
        # `from .net import *` puts a function `net` in the place of its module.
        if type(value) is Module and any(star.module == name for star in module.outline.stars):
            value = _own_member(machine, value, name) or value
    return value or _starred(machine, module, name)


def _own_member(machine: Machine, module: Module, name: str) -> Value | None:
    variables, outline = module.frame.variables, module.outline
    if name in variables:
        return variables[name]
    if name in module.bound:
        return module.bound[name]
    if name not in outline.binders or name in module.pending:
        return None
    if not machine.is_script and name in outline.rebound:
        return Unknown(name)
    module.pending.add(name)
    try:
        value = at_top_level(machine, module, lambda: _compute(machine, module, name))
    finally:
        module.pending.discard(name)
    if value is not None:
        module.bound[name] = variables[name] = value
    return value


def _compute(machine: Machine, module: Module, name: str) -> Value | None:
    outline = module.outline
    declaration = outline.declarations.get(name)
    if isinstance(declaration, DEFINITIONS):
        return definitions.define(machine, declaration)
    if isinstance(declaration, IMPORTS):
        alias = next(a for a in declaration.names if _bound_name(a) == name)
        return _imported(machine, module, declaration, alias)
    if module.has_run:
        return None
    expression = outline.lone_assignment(name)
    if expression is not None:
        return _as_shared(machine, module, name, machine.evaluate(expression))
    module.has_run = True
    machine.execute(outline.syntax.tree.body)
    variables = module.frame.variables
    for other, value in list(variables.items()):
        if other not in outline.declarations:
            variables[other] = _as_shared(machine, module, other, value)
    return variables.get(name)


def _as_shared(machine: Machine, module: Module, name: str, value: Value) -> Value:
    """Allows for unseen changes to a module's variable, such as a registry being filled."""
    if not machine.is_script and name in module.outline.rebound:
        return Unknown(name)
    if type(value) is Mutable and (not machine.truth(value) or module.outline.is_mutated(name)):
        content = value.content
        if type(content) is Sequence:
            content = collections.concatenate(content, collections.unknown_sequence())
        elif machine.is_script:
            content = collections.as_mapping(content)
            content = replace(content, rest=Unknown(), rest_key=Unknown())
        else:
            content = collections.unknown_mapping()
        machine.store(value.slots, None, content)
    return value


def at_top_level(
    machine: Machine, module: Module, action: Callable[[], Value | None]
) -> Value | None:
    """Runs `action` as the module's top level. Leaving a branch does not undo its effects."""
    saved = (machine.frame, machine.context, machine.trace, machine.trail, machine.active)
    machine.frame, machine.context, machine.trail, machine.active = module.frame, Context(), [], []
    if not machine.is_script:
        machine.trace = Trace(module.path)
    try:
        return action()
    finally:
        saved[2].problems += machine.trace.problems if machine.trace is not saved[2] else []
        machine.frame, machine.context, machine.trace, machine.trail, machine.active = saved


def _starred(machine: Machine, module: Module, name: str) -> Value | None:
    """Looks a name up through `import *`. From a library, only modelled names are found."""
    key = f"*{name}"
    if not module.outline.stars or key in module.pending:
        return None
    module.pending.add(key)
    try:
        for statement in reversed(module.outline.stars):
            source = _source(machine, module, statement)
            if type(source) is Module and (found := module_member(machine, source, name)):
                return found
            if type(source) is Library and _library_has(source.name, name):
                return library_member(machine, source.name, name, module.frame.file.span(statement))
    finally:
        module.pending.discard(key)
    return None


def _library_has(owner: str, name: str) -> bool:
    full = canonical(f"{owner}.{name}")
    modelled = any(key in BUILTINS or key in MODELS for key in (full, f"{full}.__init__"))
    return modelled or (name[:1].isupper() and len(kinds_of(full)) > 1 and owner == "transformers")


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _imported(
    machine: Machine, module: Module, statement: ast.Import | ast.ImportFrom, alias: ast.alias
) -> Value:
    if isinstance(statement, ast.Import):
        return import_by_name(machine, module, alias.name if alias.asname else _bound_name(alias))
    source = _source(machine, module, statement)
    if type(source) is Library:
        return library_member(machine, source.name, alias.name, module.frame.file.span(alias))
    found = module_member(machine, source, alias.name) if type(source) is Module else None
    return found or Unknown(alias.name)


def _source(machine: Machine, module: Module, statement: ast.ImportFrom) -> Value:
    if not statement.level:
        return import_by_name(machine, module, statement.module or "")
    folder = module.folder
    for _ in range(statement.level - 1):
        if not folder:
            return Unknown()
        folder = posixpath.dirname(folder)
    parts = statement.module.split(".") if statement.module else ["__init__"]
    path = _descend(machine, f"{folder}/", parts)
    if path is None and not statement.module:
        path = f"{folder}/"
    return load_module(machine, path) if path else Unknown()


def import_by_name(machine: Machine, module: Module, dotted: str) -> Value:
    top, *parts = dotted.split(".")
    found = machine.reader.ask(Workspace.top_module, module.folder, machine.script_folder, top)
    if found is None and module.outline.extends_path:
        found = machine.reader.ask(Workspace.module_on_extended_path, module.path, top)
    if found is None:
        return Library(canonical(dotted))
    path = _descend(machine, found, parts)
    return load_module(machine, path) if path else Unknown()


def _descend(machine: Machine, start: str, parts: list[str]) -> str | None:
    path: str | None = start
    for part in parts:
        if path is None or not path.endswith(("/", "__init__.py")):
            return None
        path = machine.reader.ask(Workspace.submodule, path.rpartition("/")[0], part)
    return path


def _import(machine: Machine, node: ast.Import | ast.ImportFrom) -> bool:
    frame = machine.frame
    module = frame.module
    for alias in node.names:
        name = _bound_name(alias)
        if name == "*" or (frame.parent is None and module.outline.declarations.get(name) is node):
            continue
        value = _imported(machine, module, node, alias)
        if type(value) is Library and _is_optional(machine, value.name.partition(".")[0]):
            failures.throw(machine, failures.MISSING_PACKAGE)
        machine.bind(name, value)
    return True


def _is_optional(machine: Machine, package: str) -> bool:
    """Whether a `try` has a way to do without a package that the user does not have."""
    scopes = machine.context.scopes
    if not machine.is_script or not scopes or scopes[-1].kind != "try":
        return False
    handlers = getattr(scopes[-1].span.node, "handlers", ())
    goes_on = not any(failures.gives_up(handler.body[-1]) for handler in handlers)
    return goes_on and package != "Tensor" and machine.reader.ask(Workspace.lacks, package)


HANDLERS: dict[type, Callable[..., bool]] = dict.fromkeys(IMPORTS, _import)

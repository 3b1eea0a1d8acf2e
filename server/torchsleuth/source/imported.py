"""Follows a script's imports through the project."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterator

from torchsleuth.findings import InputError
from torchsleuth.source.parsing import parse
from torchsleuth.source.project import Project
from torchsleuth.source.resolution import Resolver


def imported_by(script: str, project: Project) -> Iterator[str]:
    """The project's files that it imports, directly or through others, nearest first."""
    resolver, files, seen = Resolver(project), [script], {script}
    for path in files:
        try:
            tree = parse(path, project.text(path))[0].tree
        except InputError:
            continue
        for level, dotted in _imports(tree):
            for module in _modules(resolver, script, path, level, dotted.split(".")):
                if module not in seen and not module.endswith("/"):
                    seen.add(module)
                    files.append(module)
                    yield module


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Each dotted name, with its number of leading dots. Its last part may not be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + alias.name) for alias in node.names)


def _modules(
    resolver: Resolver, script: str, importer: str, level: int, names: list[str]
) -> Iterator[str]:
    """Yields each module that an import runs: for `a.b`, both `a` and `a.b`."""
    if level:
        folder = "/".join(importer.split("/")[:-level])
        module = resolver.submodule(folder, names[0])
    else:
        folders = posixpath.dirname(importer), posixpath.dirname(script)
        module = resolver.top_module(*folders, names[0])
    inner = iter(names[1:])
    while module:
        yield module
        name = next(inner, None) if module.endswith(("/", "__init__.py")) else None
        module = resolver.submodule(posixpath.dirname(module), name) if name else None

"""Tells from an installed class's definitions whether it is an ordinary module or optimizer."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from torchsleuth.source.installed.packages import Meaning
from torchsleuth.source.names import INSTALLED, MODULE, WEIGHTED, kinds_of

_WITH_WEIGHTS = re.compile(r"Parameter|Linear|Bilinear|Embedding|Conv(?:Transpose)?\dd|LSTM|GRU")
# A class that defines one of these may not behave like a plain torch module or optimizer.
_OWN_WAYS = {
    *("__new__", "__init_subclass__", "__call__", "__getattr__", "__getattribute__", "__setattr__"),
    *("train", "eval", "to", "cuda", "cpu", "half", "float", "double", "requires_grad_", "apply"),
    *("parameters", "named_parameters", "modules", "named_modules", "children", "named_children"),
}
_HANDLES_GRADIENTS = re.compile(r"zero_grad\(|grad(?:\.data)?\.zero_\(|\.grad = None|_hook\(")


@lru_cache(maxsize=256)
def families_of(meaning: Meaning) -> tuple[str, ...]:
    """The general kinds, such as module or optimizer, that an installed class belongs to.

    A specific base such as `Conv2d` is never included: its model would miss the overrides.
    """
    inherited = {kind for base in meaning.bases for kind in kinds_of(base)}
    methods = list(_methods(meaning.classes))
    if any(map(_has_metaclass, meaning.classes)) or any(m.name in _OWN_WAYS for m in methods):
        return ()
    constructor = next((method for method in methods if method.name == "__init__"), None)
    if MODULE in inherited:
        has_weights = constructor is not None and _makes_weights(constructor)
        return (INSTALLED, WEIGHTED, MODULE) if has_weights else (INSTALLED, MODULE)
    if "Optimizer" in inherited and (constructor is None or _starts_as_torchs_do(constructor)):
        others = (ast.unparse(method) for method in methods if method.name != "zero_grad")
        return () if any(map(_HANDLES_GRADIENTS.search, others)) else ("Optimizer", INSTALLED)
    return ()


def _methods(classes: Sequence[ast.ClassDef]) -> Iterator[ast.FunctionDef]:
    for cls in classes:
        yield from (statement for statement in cls.body if isinstance(statement, ast.FunctionDef))


def _has_metaclass(cls: ast.ClassDef) -> bool:
    """Whether it has a custom metaclass, which may change construction.

    fastai's, for example, calls `nn.Module`'s constructor for each subclass.
    """
    return any(not ast.unparse(keyword.value).endswith("ABCMeta") for keyword in cls.keywords)


def _makes_weights(constructor: ast.FunctionDef) -> bool:
    """Whether it always gives `self` a parameter that trains, or a layer that has one."""
    return "requires_grad" not in ast.unparse(constructor) and any(
        isinstance(statement, ast.Assign)
        and ast.unparse(statement.targets[0]).startswith("self.")
        and isinstance(statement.value, ast.Call)
        and _WITH_WEIGHTS.fullmatch(ast.unparse(statement.value.func).rpartition(".")[2])
        for statement in constructor.body
    )


def _starts_as_torchs_do(constructor: ast.FunctionDef) -> bool:
    """Whether the constructor starts with `params, lr`. A wrapper takes an optimizer instead."""
    return [argument.arg for argument in constructor.args.args[1:3]] == ["params", "lr"]

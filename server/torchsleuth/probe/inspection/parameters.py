"""The names that torch gives to an operation's parameters."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from typing import Any

import torch

_RECURRENT = ("input", "hx", "weights", "bias", "num_layers", "dropout", "train", "bidirectional")
# Names that neither the signature nor the docstring gives, or that differ from torch's manual.
_KNOWN = {
    "getitem": ("input", "index"),
    "setitem": ("input", "index", "value"),
    "matmul": ("input", "other"),
    "pad_sequence": ("sequences", "batch_first", "padding_value", "padding_side"),
    "view": ("input", "*shape"),
    "reshape": ("input", "*shape"),
    "expand": ("input", "*size"),
    "permute": ("input", "*dims"),
    "repeat": ("input", "*repeats"),
    "to": ("input", "target", "dtype"),
    "einsum": ("equation", "*operands"),
    "randint": ("low", "high", "size"),
    "pow": ("input", "exponent"),
    "where": ("condition", "input", "other"),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _RECURRENT),
}
_names: dict[Any, tuple[str, ...]] = {}


def bind(name: str, function: Any, args: Any, kwargs: Any) -> Iterator[tuple[str, Any]]:
    """Each argument with its parameter's name."""
    names = _names.get(function)
    if names is None:
        names = _names[function] = _KNOWN.get(name) or _declared(function)
    if name == "randint" and len(args) + ("size" in kwargs) + ("high" in kwargs) < 3:
        names = names[1:] if "high" not in kwargs else names
    for position, value in enumerate(args):
        parameter = names[position] if position < len(names) else f"argument{position}"
        if parameter[0] == "*":
            rest = args[position:]
            yield parameter[1:], rest[0] if len(rest) == 1 and not _is_size(rest[0]) else rest
            break
        yield parameter, value
    yield from kwargs.items()


def flatten(arguments: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Lists that hold tensors become `tensors[0]`, `tensors[1]` and so on."""
    for name, value in arguments:
        if isinstance(value, (list, tuple)) and any(isinstance(v, torch.Tensor) for v in value):
            yield from ((f"{name}[{position}]", item) for position, item in enumerate(value))
        else:
            yield name, value


def _is_size(value: Any) -> bool:
    return isinstance(value, int)


def _declared(function: Any) -> tuple[str, ...]:
    spelled = str(getattr(function, "__name__", ""))
    if spelled.startswith("__"):
        return ("input", "other")
    function = inspect.unwrap(function)
    if inspect.isfunction(function):
        code = function.__code__
        names = list(code.co_varnames[: code.co_argcount])
        if code.co_flags & inspect.CO_VARARGS:
            names.append("*" + code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        return tuple("input" if name == "self" else name for name in names)
    documented = re.match(r"\s*\w+\((.*?)\)(?: ->|\s*$|\n)", function.__doc__ or "", re.S)
    if documented is None:
        return ("input", "other")
    words = re.sub(r"\(.*?\)|\[.*?\]", "", documented[1]).replace("\\", "").split(",")
    names = [word.partition("=")[0].strip() for word in words]
    names = [name for name in names if re.fullmatch(r"\*?\w+", name)]
    return ("input", *names) if inspect.ismethoddescriptor(function) else tuple(names)

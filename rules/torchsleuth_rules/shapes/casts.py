"""Edits that convert a tensor to another dtype."""

from __future__ import annotations

import re

from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import argument, rename_method
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import Edits, append_call, replace

_METHODS = {
    "float32": "float",
    "float64": "double",
    "float16": "half",
    "bfloat16": "bfloat16",
    "int64": "long",
    "int32": "int",
    "int16": "short",
    "int8": "char",
    "uint8": "byte",
    "bool": "bool",
}
CASTS = frozenset(_METHODS.values())
_BY_WORD = {word: name for name, word in _METHODS.items()} | {name: name for name in _METHODS}
_BY_WORD |= {"long int": "int64", "unsigned char": "uint8"}


def plain_dtype(text: str | None) -> str | None:
    """Normalises a dtype's name: `Double` and `torch.cuda.DoubleTensor` give `float64`."""
    word = re.split(r"[.:]", (text or "").strip(" ."))[-1].lower()
    return _BY_WORD.get(word.removesuffix("tensor"))


def cast_to(span: Span | None, dtype: str) -> Edits:
    """Replaces the cast that the expression ends with, or else adds one."""
    if span is None or dtype not in _METHODS:
        return ()
    if last_name(span.node) in CASTS and span.text.endswith("()"):
        return rename_method(span, _METHODS[dtype])
    return append_call(span, f"{_METHODS[dtype]}()")


def cast_at_source(span: Span, dtype: str) -> Edits:
    """Changes the `dtype` that a call of torch states, or else casts its result."""
    stated = argument(span, "dtype")
    return replace(stated, f"{{torch.{dtype}}}") if stated else cast_to(span, dtype)


def cast_assumption(found: str, wanted: str) -> str:
    if found == "uint8" and "float" in wanted:
        return "the values need no scaling; images are usually divided by 255 too"
    if "float" in found and "float" not in wanted:
        return "the values are whole numbers"
    return f"{wanted} holds these values well enough"

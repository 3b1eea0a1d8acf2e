"""The program's state when training began. Snapshots compare against it to find what changed."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

from .. import peeking

_NAME_LIKE = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_")
_WORD = re.compile(r"[^\W_]+")
_LONGEST_LABEL = 200


class Baseline:
    """`signatures` holds a signature per large value and `lengths` a length per sequence, by `id`.

    `placed` holds a hash of each string together with the variable or key that held it. `words` are
    the words of the string literals in the project's functions.
    """

    def __init__(self) -> None:
        self.signatures: dict[int, Any] = {}
        self.lengths: dict[int, int] = {}
        self.texts: set[str] = set()
        self.placed: set[int] = set()
        self.words: set[str] = set()
        self.clocks = [(clock, clock()) for clock in (time.time, time.monotonic, time.perf_counter)]

    def add_code(self, code: CodeType) -> None:
        self._add_constants(code.co_consts)

    def add_definitions(self, namespace: dict[str, Any]) -> None:
        """Adds the literals of a module's own functions, and of its own classes' methods."""
        module = dict.get(namespace, "__name__")
        for value in peeking.named(namespace).values():
            is_own_class = issubclass(type(value), type) and peeking.class_name(value)[0] == module
            for part in list(peeking.namespace(value).values()) if is_own_class else [value]:
                if type(part) is FunctionType and part.__globals__ is namespace:
                    self.add_code(part.__code__)

    def _add_constants(self, constants: Iterable[Any]) -> None:
        for constant in constants:
            if type(constant) is str:
                self.words.update(_WORD.findall(constant))
            elif type(constant) is tuple:
                self._add_constants(constant)
            elif type(constant) is CodeType:
                self.add_code(constant)

    def is_from_code(self, text: str) -> bool:
        """Whether the text is made only of words from the code, and so reveals nothing private.

        Such a text is kept even if unchanged, since the first step may have assigned it.
        """
        if len(text) > _LONGEST_LABEL:
            return False
        words = _WORD.findall(text)
        if all(word in self.words or (word.isdigit() and len(word) < 3) for word in words):
            return True
        # A library's literals are too many to collect, but Python interns those that look like
        # names.
        return _NAME_LIKE.issuperset(text) and sys.intern(text.encode().decode()) is text

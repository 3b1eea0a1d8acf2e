"""Lets Python code carry on with the made-up response to a request that was held back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..interception import Patches, after_import
from . import journal

MARK = "held back by torchsleuth"
MADE_UP_ID = "90909090909"


class _Unknown(str):
    """Stands for any part of an answer: a name, a number, an object or an empty list."""

    def __getitem__(self, key: Any) -> str:
        return super().__getitem__(key) if isinstance(key, slice) else self

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def get(self, key: object, default: object = None) -> object:
        return default


def make_lenient(scratch: str) -> None:
    """`post(...).json()["job"]["name"]` then gives a stand-in, and no KeyError."""

    class Answer(dict):  # type: ignore[type-arg]
        def __missing__(self, key: object) -> str:
            journal.note(scratch, "answer", str(key))
            return _Unknown(MADE_UP_ID)

    def decode(original: Any, *args: Any, **options: Any) -> Any:
        value = original(*args, **options)
        return Answer(value) if type(value) is dict and value.get("stand_in") == MARK else value

    after_import("json", lambda json: Patches().wrap(json.JSONDecoder, "decode", decode))

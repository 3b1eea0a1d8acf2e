"""Reads the parameters of the server's own notifications and commands."""

from __future__ import annotations

from typing import Any, TypeVar

from torchsleuth.findings import InputError

Value = TypeVar("Value")


class Arguments:
    """A JSON object from the client. A wrong type raises `InputError`, which names the field."""

    def __init__(self, sent: object) -> None:
        # Lua cannot tell an empty object from an empty list.
        if not isinstance(sent, dict) and sent not in (None, []):
            raise InputError("the argument must be an object")
        self._sent: dict[str, Any] = sent if isinstance(sent, dict) else {}

    def optional(self, name: str, kind: type[Value]) -> Value | None:
        value = self._sent.get(name)
        if value is None or isinstance(value, kind):
            return value
        if kind is dict and value == []:
            return None
        raise InputError(f"`{name}` must be of type {kind.__name__}, not {type(value).__name__}")

    def required(self, name: str, kind: type[Value]) -> Value:
        value = self.optional(name, kind)
        if value is None:
            raise InputError(f"`{name}` is missing")
        return value

    @property
    def run_id(self) -> str | None:
        """The `runId` as a string, as a client may send a number."""
        value = self._sent.get("runId")
        return None if value is None else str(value)

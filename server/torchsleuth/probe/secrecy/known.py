"""The secrets that a process has come across, so that they are recognised wherever they turn up."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile

from . import names, spotting
from .spotting import REMOVED

_LARGEST_FILE = 2**16
# A file with more secrets than this is taken for data whose fields only have secret-like names.
_MOST_FROM_A_FILE = 300
_PLENTY = 1000
_SHORTEST = 4
_SHORT = 12
_CUT = ("...", "…", "'", '"')


def as_text(content: bytes) -> str:
    """Decodes without loss: `as_bytes` gives back the same bytes."""
    return content.decode("utf-8", "surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decoded(content: bytes) -> str:
    """Decodes for searching only, and also UTF-16, in which PowerShell writes its files."""
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    return content.decode("utf-16", "replace") if is_wide else as_text(content)


def is_secret_value(name: str, value: str | bytes) -> bool:
    if not names.suspicion(name):
        return False
    return names.is_secret(name, as_text(value) if isinstance(value, bytes) else value)


class Secrets:
    def __init__(self) -> None:
        # Replaced whole and never changed in place, as other threads read it.
        self._patterns: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._patterns)

    def __iter__(self) -> Iterator[str]:
        return iter(self._patterns)

    @classmethod
    def spotted_in(cls, text: str, is_code: bool) -> Secrets:
        secrets = cls()
        secrets._add(set(spotting.in_text(text, is_code)))
        return secrets

    def learn(self, values: Iterable[str], is_urgent: bool = True) -> bool:
        """Returns False and learns none if there are too many, as each slows every search."""
        new = {value for value in values if value not in self._patterns and value not in REMOVED}
        if len(new) > _MOST_FROM_A_FILE or (new and not is_urgent and len(self) > _PLENTY):
            return False
        self._add(new)
        return True

    def _add(self, values: set[str]) -> None:
        if values:
            forms = {form for value in values for form in _spellings(value)}
            self._patterns = {**self._patterns, **{form: _pattern(form) for form in forms}}

    def learn_environment(self, environment: Mapping[str, str]) -> None:
        for name, value in list(environment.items()):
            # PWD and OLDPWD look like passwords by name, but are folders, perhaps deleted since.
            is_named = name not in ("PWD", "OLDPWD") and names.is_secret_variable(name, value)
            if is_named:
                self.learn([value])
            elif not name.startswith("TORCHSLEUTH_"):
                self.learn(spotting.in_text(value))

    def learn_file(self, path: str) -> None:
        """Reads a file of secrets. A pipe is left alone, since that would empty it."""
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_FILE:
                file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
                try:
                    self.learn_content(os.read(file, _LARGEST_FILE))
                finally:
                    os.close(file)

    def learn_content(self, content: bytes) -> None:
        text = decoded(content)
        if "\0" not in text:
            self.learn(spotting.in_text(text))
            self.learn(spotting.in_secrets_file(text))

    def occur_in(self, value: str | bytes) -> bool:
        """Whether it holds a known secret, or something in the shape of one."""
        if len(value) < _SHORTEST:
            return False
        text = as_text(value) if isinstance(value, bytes) else value
        for secret, pattern in self._patterns.items():
            # Word boundaries are ignored in bytes, where a pickle's opcodes may be letters.
            if secret in text and (text is not value or re.search(pattern, text)):
                return True
        return len(text) >= _SHORT and any(spotting.by_shape(text))

    def without(self, text: str, mark: str = REMOVED) -> str:
        patterns = self._patterns
        present = sorted((secret for secret in patterns if secret in text), key=len, reverse=True)
        if not present:
            return text
        return re.sub("|".join([mark, *map(patterns.__getitem__, present)]), mark, text)

    def without_beginnings(self, text: str) -> str:
        """Removes secrets that were cut short, as in the summary of a variable."""
        for secret in self._patterns:
            start = text.find(secret[:_SHORT]) if len(secret) > _SHORT else -1
            if start >= 0:
                agreeing = takewhile(lambda pair: pair[0] == pair[1], zip(secret, text[start:]))
                end = start + len(list(agreeing))
                if end == len(text) or text.startswith(_CUT, end):
                    text = text[:start] + REMOVED + text[end:]
        return text


def _spellings(value: str) -> set[str]:
    """Returns the value as `repr`, JSON and URLs write it, and each of its long lines."""
    import json
    from urllib.parse import quote, unquote

    forms = {value, repr(value)[1:-1], json.dumps(value)[1:-1], unquote(value)}
    forms.add(quote(value.encode("utf-8", "replace"), safe=""))
    lines = {line for line in value.splitlines() if len(line) >= _SHORT}
    return {form for form in forms | lines if len(form) >= _SHORTEST and "\n" not in form}


def _pattern(secret: str) -> str:
    """A short secret matches only as a whole word, so that `test` does not spoil `latest`."""
    escaped = re.escape(secret)
    is_common = len(secret) < (_SHORT if secret.isalpha() else 8)
    return rf"(?<!\w){escaped}(?!\w)" if is_common else escaped


KNOWN = Secrets()

"""A run's command as a text with a word on each line, so that it can be read and edited."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass

# The path of that text. It never appears in a reported location.
COMMAND_LINE = "<command line>"


@dataclass(frozen=True, slots=True)
class Rewording:
    """One word of a command becomes another. `flag` is the word before, if this is its value."""

    old: str
    new: str
    flag: str = ""

    @property
    def before(self) -> str:
        return f"{self.flag} {self.old}".lstrip()

    @property
    def after(self) -> str:
        return f"{self.flag} {self.new}".lstrip()


def command_text(words: Iterable[str]) -> str:
    """An empty first word stands for a program that is not known."""
    return "".join(re.sub("[\r\n]", " ", word) + "\n" for word in words)


def word_on(text: str, line: int) -> Rewording:
    """Returns the word on a line of a command's text, as a rewording that changes nothing."""
    flag, word = ["", *text.split("\n")][line - 1 : line + 1]
    is_value = flag.startswith("-") and "=" not in flag + word and not word.startswith("--")
    return Rewording(word, word, flag if is_value else "")


def rewordings(before: str, after: str) -> tuple[Rewording, ...]:
    pairs = enumerate(zip(before.split("\n"), after.split("\n"), strict=False), 1)
    return tuple(
        Rewording(old, new, word_on(before, n).flag) for n, (old, new) in pairs if old != new
    )


def as_replacement(changes: Iterable[Rewording]) -> dict[str, str]:
    """Encodes the changes as one of the replacement texts that a replay takes."""
    listed = [asdict(change) for change in changes]
    return {COMMAND_LINE: json.dumps(listed)} if listed else {}

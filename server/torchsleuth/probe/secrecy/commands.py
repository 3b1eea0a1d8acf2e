"""Takes the secrets out of a command."""

from __future__ import annotations

import re
from collections.abc import Sequence

from . import spotting
from .known import Secrets

# Used in place of `<removed>`, which a shell would read as a redirection.
PLACEHOLDER = "removed-secret"


def without_secrets(words: Sequence[str], known: Secrets | None = None) -> list[str]:
    """Secrets that are recognised in the command are also added to `known`."""
    known = Secrets() if known is None else known
    known.learn(value for value in spotting.in_command(words) if PLACEHOLDER not in value)
    return [word if _is_script(word) else known.without(word, PLACEHOLDER) for word in words]


def _is_script(word: str) -> bool:
    return bool(re.fullmatch(r"[\w./\\-]+\.(?:py|sh)", word))


def filled_from(words: Sequence[str], given: Sequence[str]) -> list[str]:
    """Fills placeholders from the matching words of `given`, the real command.

    The two are compared from their ends, as they may start the interpreter differently.
    """
    filled = list(words)
    for back in range(1, min(len(words), len(given)) + 1):
        pattern = ".+".join(map(re.escape, words[-back].split(PLACEHOLDER)))
        if re.fullmatch(pattern, given[-back], re.DOTALL):
            filled[-back] = given[-back]
    return filled

"""Makes the copy of a project's file that a recording may keep, without its secrets."""

from __future__ import annotations

import ast
import contextlib
import itertools
import re
from collections.abc import Iterator

from ..notebooks.cells import MAGIC
from .known import Secrets, as_bytes, as_text, decoded
from .names import holds_secrets
from .spotting import by_look, in_secrets_file, in_text

_SETTINGS = (".py", ".ipynb", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".sh")
_LARGEST_JSON_SETTINGS = 2**13
_WRITTEN_FILE = re.compile(rf"""(?m)^(?:#\| )?{MAGIC}\((["']%%(?:write)?file .*)\)$""")


def study(path: str, content: bytes, known: Secrets) -> bool:
    """Learns the file's secrets. False if they are too many to be taken out one by one."""
    text = decoded(content)
    spotted = in_text(text, is_code=path.endswith((".py", ".ipynb")))
    if path.endswith(_SETTINGS) or (path.endswith(".json") and len(text) <= _LARGEST_JSON_SETTINGS):
        spotted = itertools.chain(spotted, by_look(text))
    if path.endswith(".ipynb"):
        spotted = itertools.chain(spotted, _in_written_files(text))
    if "\0" in text:
        # Binary data contains `pw=` by chance now and then, so only plausible values count.
        spotted = (value for value in spotted if len(value) >= 8 and value.isprintable())
    return known.learn(spotted, is_urgent=False)


def _in_written_files(script: str) -> Iterator[str]:
    """Searches `%%writefile` cells, which are single strings in the script, often not Python."""
    for literal in _WRITTEN_FILE.findall(script):
        with contextlib.suppress(SyntaxError, ValueError):
            first, _, text = str(ast.literal_eval(literal)).partition("\n")
            name = first.split()[-1]
            yield from in_text(text, is_code=name.endswith(".py"))
            yield from in_secrets_file(text) if holds_secrets(name) else ()


def without_secrets(content: bytes, known: Secrets) -> bytes | None:
    """Returns None for a binary file with a secret, which removing the secret would corrupt."""
    if b"\0" in content:
        return None if known.occur_in(as_bytes(decoded(content))) else content
    return as_bytes(known.without(as_text(content)))

"""Escapes untrusted text for Markdown or a link."""

from __future__ import annotations

import re
from urllib.parse import quote

from torchsleuth.reports.wording import NAMES, printable

# An underscore inside a word means nothing, and some editors would show its backslash.
_MARKUP = re.compile(
    r"[\\`*\[\]<>&|~#!@$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]"
)


def prose(text: str) -> str:
    """Escapes text as one line of Markdown, in which only names in backticks stay markup."""
    parts = NAMES.split(" ".join(printable(text).split()))
    # Two names with nothing between them would run together into an unclosed span.
    return "".join(
        f"`{part}`" if index % 2 else _MARKUP.sub(r"\\\g<0>", part) or " "
        for index, part in enumerate(parts)
    ).strip()


def fenced(language: str, code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{printable(code)}\n{fence}"


def uri_path(path: str) -> str:
    """Percent-encodes a path, keeping the bytes of a name that is not UTF-8."""
    try:
        return quote(path, errors="surrogateescape")
    except UnicodeEncodeError:
        return quote(path, errors="replace")

"""Cuts a file into its top-level statements without parsing it, which would cost far more."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal["definition", "import", "main", "code"]

_STRING_OR_COMMENT = re.compile(
    r'''#.*|"""(?:[^"\\]+|\\[\s\S]?|"(?!""))*(?:"""|\Z)'''
    r"""|'''(?:[^'\\]+|\\[\s\S]?|'(?!''))*(?:'''|\Z)"""
    r"""|"(?:[^"\\\n]+|\\[\s\S]?)*"?|'(?:[^'\\\n]+|\\[\s\S]?)*'?"""
)
_START = re.compile(r"\n(?=[\w@])(?!(?:else|elif|except|finally)\b)")
_HEADER = re.compile(r"^(?:async +)?(?:def|class) +(\w+)", re.M)
_ASSIGNMENT = re.compile(r"(\w+) *(?::[^=\n]*)?\+?=[^(=]*\Z")
_MAIN = re.compile(r"if\W+__name__ *== *.__main__")
_IMPORT = re.compile(r"^[ \t]*(?:from|import) (?:[^\n(]*\([^()]*\)|.*)", re.M)
# Any other decorator may hand its function to a registry.
_ACTIVE_DECORATOR = re.compile(
    r"^@(?!(?:\w+\.)*(?:no_grad|enable_grad|inference_mode|autocast|script|dataclass"
    r"|contextmanager|lru_cache|cache|overload)\b)",
    re.M,
)


class Passage(NamedTuple):
    """A top-level statement. `text` has no comments or docstrings.

    A definition runs only once its `name` is used.
    """

    line: int
    text: str
    kind: Kind
    name: str = ""

    @property
    def imports(self) -> str:
        """The import statements in it, at any depth."""
        return " ".join(_IMPORT.findall(self.text)) if "import" in self.text else ""

    @property
    def code(self) -> str:
        """The text without its imports, and with every string emptied."""
        code = _STRING_OR_COMMENT.sub('""', self.text)
        return _IMPORT.sub("", code) if "import" in code else code


@lru_cache(maxsize=64)  # Files with findings are asked about after each edit.
def passages_of(text: str) -> tuple[Passage, ...]:
    code = _STRING_OR_COMMENT.sub(_without_prose, text.replace("\r\n", "\n").replace("\r", "\n"))
    passages, line, pending = [], 1, ""
    for piece in _START.split(code):
        pending += piece + "\n"
        if not piece.startswith("@"):
            passages.append(Passage(line, pending, *_kind_and_name(pending)))
            line, pending = line + pending.count("\n"), ""
    return tuple(passages)


def _without_prose(match: re.Match[str]) -> str:
    """Removes a comment or docstring.

    Other strings stay, since they may name code, but are indented so that none of their lines looks
    like the start of a statement.
    """
    found, text, start = match[0], match.string, match.start()
    if found[0] == "#":
        return ""
    is_long = found.startswith(('"""', "'''"))
    if is_long and text[text.rfind("\n", 0, start) + 1 : start].strip() in ("", "r"):
        return "\n" * found.count("\n")
    return found.replace("\n", "\n ")


def _kind_and_name(text: str) -> tuple[Kind, str]:
    if header := _HEADER.search(text):
        return "code" if _ACTIVE_DECORATOR.search(text) else "definition", header[1]
    if text.startswith(("import ", "from ", "__all__")) and ";" not in text:
        return "import", ""
    if assignment := _ASSIGNMENT.match(text):
        return "definition", assignment[1]
    return "main" if _MAIN.match(text) else "code", ""

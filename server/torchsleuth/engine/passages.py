"""Cuts a file into its top-level statements without parsing it, which would cost far more."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from torchsleuth.source.syntax import WORD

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
_FUNCTION = re.compile(r"\bdef +(\w+)")
# Any other decorator may hand its function to a registry.
_ACTIVE_DECORATOR = re.compile(
    r"^@(?!(?:\w+\.)*(?:no_grad|enable_grad|inference_mode|autocast|script|dataclass"
    r"|contextmanager|lru_cache|cache|overload)\b)",
    re.M,
)


@dataclass(frozen=True, eq=False)
class Passage:
    """A definition runs only once its `name` is used. `text` has no comments or docstrings."""

    path: str
    line: int
    text: str
    kind: Kind
    name: str = ""

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(WORD.findall(self.text))

    @cached_property
    def imports(self) -> str:
        """The import statements in it, at any depth."""
        return " ".join(_IMPORT.findall(self.text)) if "import" in self.text else ""

    @cached_property
    def code(self) -> str:
        """The text without its imports, and with every string emptied."""
        return _IMPORT.sub("", _STRING_OR_COMMENT.sub('""', self.text))


def passages_of(path: str, text: str) -> list[Passage]:
    code = _STRING_OR_COMMENT.sub(_without_prose, text.replace("\r\n", "\n").replace("\r", "\n"))
    passages, line, pending = [], 1, ""
    for piece in _START.split(code):
        pending += piece + "\n"
        if not piece.startswith("@"):
            passages.append(Passage(path, line, pending, *_kind_and_name(pending)))
            line, pending = line + pending.count("\n"), ""
    return passages


def holding(passages: list[Passage], function_keys: frozenset[str]) -> Iterator[Passage]:
    """Those of one file that define these functions, which go by `Syntax.function_keys`."""
    namesakes: Counter[str] = Counter()
    for passage in passages:
        for name in _FUNCTION.findall(passage.text):
            if f"{name} {namesakes[name]}" in function_keys:
                yield passage
            namesakes[name] += 1


def _without_prose(match: re.Match[str]) -> str:
    """Strings stay, since they may name code, but none of their lines can start a statement."""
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

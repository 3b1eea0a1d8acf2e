"""Turns a notebook's cell into Python. Its code keeps every line and column."""

from __future__ import annotations

import re
from collections.abc import Callable

from torchsleuth.findings import bare_lines, split_lines

# Gives the statement for a magic, from its text and the names that it is assigned to, if any.
StandIn = Callable[[str, str | None], str]

# `% (x, y)` and `!= 3` may start a continuation line, and are no magics.
_MAGIC = re.compile(
    r"(?:(?P<target>\w+(?:, *\w+)*) *= *)?(?P<start>%[A-Za-z]|![^=]|\?)"
    r"|[\w.]+\?{1,2}\s*$"
    r"|(?:pip|conda|cd|ls|mkdir|cat) +(?:[\w~/]|\.\.|-\w)"  # IPython accepts these without `%`.
)
_TIMED = re.compile(
    r"(?:(?P<target>\w+(?:, *\w+)*) *= *(?=%time ))?"
    r"(?P<magic>%(?:time|timeit|prun)(?: +(?:-[nrp] ?\d+|-[tcqo]+))* +)(?=[^\s#-])"
)
_COMPOUND = re.compile(r"(?:for|while|with|if)\b")
_CELL_MAGIC = re.compile(r"\s*%%(\w+)")
_MAGICS_OF_PYTHON_CELLS = {"time", "timeit", "capture", "prun"}
_TOKEN = re.compile(r"""\\.|\"\"\"|'''|["'#(\[{)\]}]""")


def harmless(magic: str, target: str | None) -> str:
    if magic.startswith("%%"):
        return ""
    return f"{target} = get_ipython()" if target else "pass"


def cell_magic(cell: str) -> tuple[str, int] | None:
    """The name and 1-based line of the cell's `%%` magic. Colab allows comments before it."""
    for number, line in enumerate(split_lines(cell), 1):
        if _is_code(line):
            found = _CELL_MAGIC.match(line)
            return (found[1], number) if found else None
    return None


def python_lines(cell: str, stand_in: StandIn = harmless) -> list[str]:
    # The blank last line keeps an insertion after the cell's last statement inside the cell.
    lines = [*bare_lines(cell), ""]
    start = 0
    for index, line in enumerate(lines):
        if not _is_code(line):
            continue
        if not (magic := _CELL_MAGIC.match(line)):
            break
        if magic[1] not in _MAGICS_OF_PYTHON_CELLS:
            whole = stand_in("\n".join(lines[index:]).lstrip(), None)
            return [*lines[:index], whole, *[""] * (len(lines) - index - 1)]
        lines[index], start = stand_in(line.strip(), None), index + 1
    code = lines[start:]
    if any(_MAGIC.match(line.lstrip()) for line in code) and not _is_python(code):
        _replace_line_magics(code, stand_in)
    return [*lines[:start], *code]


def _is_code(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def _replace_line_magics(lines: list[str], stand_in: StandIn) -> None:
    quote, depth = "", 0
    for index in range(len(lines)):
        command = lines[index].lstrip()
        indent = lines[index].removesuffix(command)
        timed = None if quote or depth else _TIMED.match(command)
        if timed and not _MAGIC.match(command[timed.end() :]):
            lines[index] = _untimed(indent, timed)
        elif not (quote or depth) and (magic := _MAGIC.match(command)):
            text = command[max(magic.start("start"), 0) :]
            following = index + 1
            while text.endswith("\\") and following < len(lines) - 1:
                text, lines[following] = f"{text[:-1]} {lines[following]}", ""
                following += 1
            lines[index] = indent + stand_in(text, magic["target"])
        quote, depth = _still_open(lines[index], quote, depth)


def _untimed(indent: str, timed: re.Match[str]) -> str:
    before, code = timed.string[: timed.start("magic")], timed.string[timed.end() :]
    width = len(timed["magic"])
    if _COMPOUND.match(code):
        # A compound statement cannot follow `pass;`. A form feed keeps its column instead, since
        # Python counts indentation from there.
        return "\f".rjust(width) + indent + code
    return indent + before + ("" if before else "pass;").ljust(width) + code


def _still_open(line: str, quote: str, depth: int) -> tuple[str, int]:
    """The string and the number of brackets that are open after the line."""
    for token in _TOKEN.findall(line):
        if quote:
            quote = "" if token.startswith(quote) else quote
        elif token == "#":
            break
        elif token[0] in "\"'":
            quote = token
        else:
            depth = max(0, depth + (token in "([{") - (token in ")]}"))
    return quote if len(quote) > 1 else "", depth


def _is_python(lines: list[str]) -> bool:
    """Whether the lines parse as Python, in which case they contain no real magics."""
    # Imported late, because it loads much that the language server does not need to start.
    from torchsleuth.source.parsing import parses_as_it_is

    return parses_as_it_is("\n".join(lines))

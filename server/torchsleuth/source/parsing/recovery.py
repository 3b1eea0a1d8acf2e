"""Leaves out the statements that do not parse, keeping the others where they are."""

from __future__ import annotations

import ast
import re

from torchsleuth.source.limits import MAX_FILE_BYTES, MAX_REPAIRS
from torchsleuth.source.parsing.bounds import parse_strictly

_DEFINITION = re.compile(r"\s*(?:async +)?(?:def|class) +\w")
_BLAMED_LINE = re.compile(r"on line (\d+)")
_HEADER = re.compile(r"(if|elif|else|for|while|with|try|except|finally|def|class|async)\b")
_ASSIGNED = re.compile(r"[\w.]+(?:, *[\w.]+)*(?= *[-+*/]?=(?!=))")
_STAND_INS = {"elif": "elif _:", "else": "else:", "except": "except _:", "finally": "finally:"}


def recover(source: str, error: SyntaxError) -> tuple[ast.Module, frozenset[int]]:
    """Repairs one error at a time, from `error` on. Returns the tree and the damaged lines."""
    original = source.removesuffix("\n").split("\n")
    lines, tried = original.copy(), set[int]()
    # Each repair costs a parse of the whole file, so a large one gets fewer.
    for _ in range(min(MAX_REPAIRS, MAX_FILE_BYTES // len(source))):
        _mend(lines, min(max((error.lineno or 1) - 1, 0), len(lines) - 1), error.msg, tried)
        try:
            tree = parse_strictly("\n".join(lines) + "\n")
        except SyntaxError as following:
            error = following.with_traceback(None)
        else:
            pairs = enumerate(zip(original, lines, strict=True), 1)
            return tree, frozenset(number for number, (old, new) in pairs if old != new)
    return ast.Module([], []), frozenset(range(1, len(lines) + 1))


def _mend(lines: list[str], index: int, message: str, tried: set[int]) -> None:
    blamed = _BLAMED_LINE.search(message)
    if blamed:
        index = min(int(blamed[1]) - 1, index)
    elif message.startswith("expected 'except'"):
        index = _open_try(lines, index)
    while index > 0 and not lines[index].strip():
        index -= 1
    start = _statement_start(lines, index)
    while start in tried and start > 0 and not lines[start].strip():
        start = _statement_start(lines, start - 1)
    end = max(_statement_end(lines, start), index + 1)
    if (
        end == start + 2
        and lines[start].endswith("\\")
        and _depth(lines[index]) <= _depth(lines[start])
    ):
        end -= 1
    text = lines[start].lstrip()
    indent = lines[start][: len(lines[start]) - len(text)]
    following = next((line for line in lines[end:] if _is_code(line)), "")
    has_block = _depth(following) > len(indent)
    if start in tried or "indent" in message.replace("indented block", ""):
        replacement = ""
    else:
        replacement = indent + _stand_in(text, has_block)
    tried.add(start)
    lines[start:end] = [replacement] + [""] * (end - start - 1)


def _stand_in(text: str, has_block: bool) -> str:
    """A replacement for a broken statement.

    It keeps the block structure, and binds the statement's names to unknown values.
    """
    header = _HEADER.match(text)
    if header:
        name = re.match(r"(?:async +)?(def|class) +(\w+)", text)
        if name:
            head = f"def {name[2]}(*_, **__):" if name[1] == "def" else f"class {name[2]}(_):"
        else:
            head = _STAND_INS.get(header[1], "if _:")
        return head if has_block else head + " _"
    assigned = _ASSIGNED.match(text)
    return "if _:" if has_block else f"{assigned[0]} = _" if assigned else "_()"


def _statement_start(lines: list[str], index: int) -> int:
    """The first line of the statement that holds line `index`."""
    top = next((n for n in range(index, -1, -1) if _DEFINITION.match(lines[n])), 0)
    start, continued = top, False
    # parso's tokenizer goes on after errors, where the standard one stops.
    from parso.python.tokenize import tokenize_lines
    from parso.utils import parse_version_string

    source = [line + "\n" for line in lines[top : index + 1]]
    for token in tokenize_lines(source, version_info=parse_version_string("3.10")):
        kind, number = token.type.name, top + token.start_pos[0] - 1
        if kind in ("INDENT", "DEDENT", "ERROR_DEDENT", "ENDMARKER"):
            continue
        if not continued:
            start = number
        continued = kind != "NEWLINE"
    return start


def _statement_end(lines: list[str], start: int) -> int:
    """The index after the last line that appears to continue the statement."""
    end, depth = start + 1, _depth(lines[start])
    is_header = bool(_HEADER.match(lines[start].lstrip()))
    while end < len(lines) and lines[end].strip():
        previous = lines[end - 1].partition("#")[0].rstrip()
        closes = lines[end].lstrip()[0] in ")]}"
        if is_header and not closes and not previous.endswith((",", "(", "[", "\\", "and", "or")):
            break
        if _depth(lines[end]) <= depth and not closes:
            break
        end += 1
    return end


def _open_try(lines: list[str], index: int) -> int:
    return next((n for n in range(index, -1, -1) if lines[n].lstrip().startswith("try")), index)


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")

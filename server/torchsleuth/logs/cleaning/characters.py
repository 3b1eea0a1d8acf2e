"""Colour, links, typographic quotes and whatever else was added to the characters of a line."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator

from torchsleuth.logs.cleaning.line import Line

_TERMINAL_CODE = re.compile(
    r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|\u241b|\ufffd|#033)\[[0-9;:?]{0,40}[A-Za-z]"
    r"|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|\x1b[()][A-Z0-9]"
    r"|\[\d{1,3}(?:;\d{1,3}){0,12}m(?!s\])"  # The escape byte is often lost.
    r"|[\x00-\x08\x0b-\x1f\x7f\ufeff\u200b]"
)
_PLAIN = str.maketrans(
    "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u00a0\u3000\uff0c\uff1a\uff08\uff09",
    '\'\'"""""  ,:()',
)
# Folder names are left alone: their odd characters may be real, or come of a wrong code page.
_OUTSIDE_FOLDERS = re.compile(r"(?<=[\\/])(?:(?!, |\.py)[^\\/\"]){1,80}(?=[\\/])|([^\x00-\x7f])")
_LINK = re.compile(
    r"\[((?:[^\[\]]|\[\d{1,6}\]){1,400})\]\((?:https?|file|vscode[\w-]{0,30}):[^\s)]{0,900}\)"
    r"|<a href=[^>]{1,900}>([^<]{0,400})</a>"
)
_LINE_BREAK_TAG = re.compile(r"<br ?/?>|</?(?:pre|code|details|summary)>")
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|nbsp|#x?\d{2});")
_BOLD_DUNDER = re.compile(r"\*\*([a-z]{2,12})\*\*(?=\.py|\s|$)")
_POWERSHELL = re.compile(r"At .{1,300} char:\d+\s*$|\s+\+ (?:CategoryInfo|FullyQualifiedErrorId) ")
_FRAME_IN_CSV = re.compile(r'File ""[^"]{1,500}"", line')
_QUOTE_IN_CSV = re.compile(r'"("?)')
_RETYPED_EXCEPTION = re.compile(
    r"\b(runtime|value|index|type|key|attribute|assertion) ?error ?:|(运行时错误) ?:", re.IGNORECASE
)


def strip_terminal_codes(lines: list[Line]) -> Iterator[Line]:
    for line in lines:
        if text := plain_text(line.text):
            yield Line(text, line.number, len(text))


def plain_text(text: str) -> str:
    if "[" in text or not text.isprintable():
        text = _TERMINAL_CODE.sub("", text)
    if text.isascii() or text.translate(_PLAIN) == text:
        return text
    return _OUTSIDE_FOLDERS.sub(
        lambda part: part[0].translate(_PLAIN) if part[1] else part[0], text
    )


def remove_powershell_wrapper(lines: list[Line]) -> Iterator[Line]:
    """PowerShell wraps the first line of a program's standard error in an error of its own."""
    return (line for line in lines if not _POWERSHELL.match(line.text))


def unquote_csv(lines: list[Line]) -> Iterator[Line]:
    """A log that was exported as CSV has its quotes doubled, and single ones around its fields."""
    is_csv = any(_FRAME_IN_CSV.search(line.text) for line in lines)
    for line in lines:
        yield line.saying(_QUOTE_IN_CSV.sub(r"\1", line.text)) if is_csv else line


def remove_markup(lines: list[Line]) -> Iterator[Line]:
    for line in lines:
        text = line.text.rstrip()
        if "](" in text or "<" in text:
            text = _LINK.sub(lambda link: link[1] or link[2] or "", text)
            text = _LINE_BREAK_TAG.sub(" ", text)
        if "&" in text:
            text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
        if "**" in text:
            text = _BOLD_DUNDER.sub(r"__\1__", text)
            text = text.replace("**:", ":").removeprefix("**").removesuffix("**")
        if retyped := _RETYPED_EXCEPTION.match(text):
            text = f"{(retyped[1] or 'runtime').capitalize()}Error:{text[retyped.end() :]}"
        if text:
            yield line if text == line.text else line.saying(text, glued=line.glued)

"""Builds HTML, escaping every string that is not already `Html`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from torchsleuth.reports.wording import NAMES, printable

_SIGNS = {"good": "\u2713", "bad": "\u2717", "unsure": "!", "busy": "\u21bb"}


class Html(str):
    """Markup that is already escaped."""


def tag(name: str, *children: str, **attributes: object) -> Html:
    """Builds an element. Keywords `class_` and `data_line` give `class` and `data-line`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value != ""
    )
    inner = "".join(c if isinstance(c, Html) else escape(printable(c)) for c in children)
    return Html(f"<{name}{listed}>{inner}</{name}>")


def prose(text: str) -> Html:
    """A message, with its names in backticks set as code."""
    parts = NAMES.split(text)
    return tag("span", *(tag("code", part) if i % 2 else part for i, part in enumerate(parts)))


def section(title: str, *parts: str | None) -> Html:
    """Builds a titled section, or nothing if it has no parts."""
    present = [part for part in parts if part]
    return tag("section", tag("h2", title), *present) if present else Html("")


def folded(title: str, *parts: str | None, name: str, is_open: bool = False) -> Html:
    """A section that opens on a click. An editor keeps it open by `name` across updates."""
    present = [part for part in parts if part]
    if not present:
        return Html("")
    opened = "open" if is_open else ""
    return tag("details", tag("summary", title), *present, data_name=name, open=opened)


def bullets(items: Iterable[Sequence[str]], style: str = "", kind: str = "ul") -> Html:
    rows = [tag("li", *item) for item in items]
    return tag(kind, *rows, class_=style) if rows else Html("")


def signed(tone: str, *children: str, name: str = "p") -> Html:
    """Text after a sign, so that its tone does not rest on colour alone."""
    sign = tag("span", _SIGNS[tone], class_="sign", aria_hidden="true")
    return tag(name, sign, tag("span", *children), class_=f"signed {tone}")

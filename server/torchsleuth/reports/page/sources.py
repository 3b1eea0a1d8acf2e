"""Links to the user's lines, and quotations of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from textwrap import dedent

from torchsleuth.findings import Location
from torchsleuth.reports.escaping import uri_path
from torchsleuth.reports.page.markup import Html, tag
from torchsleuth.reports.previews import quoted_lines
from torchsleuth.source.project import Project

_MOST_QUOTED_LINES = 8


@dataclass(frozen=True)
class Sources:
    """Quotes and links the findings' source in `project`. `moved` says where a place is now."""

    project: Project
    moved: Callable[[Location], Location]

    def link(self, place: Location) -> Html:
        """Links to a place, with `data-path`, `data-line` and `data-cell` for an editor."""
        if not self.project.exists(place.path):
            return tag("span", str(place), class_="place")
        place = self.moved(place)
        file = uri_path((self.project.root / place.path).as_posix().lstrip("/"))
        return tag(
            "a",
            str(place),
            class_="place",
            href=f"vscode://file/{file}" + ("" if place.cell else f":{place.line}"),
            data_path=place.path,
            data_line=place.line,
            data_cell=place.cell,
        )

    def quote(self, place: Location, name: str = "pre") -> Html:
        """The place's lines, with the place itself underlined."""
        lines = quoted_lines(place, self.project)[:_MOST_QUOTED_LINES]
        if not lines:
            return Html("")
        text = dedent("\n".join(lines))
        if not place.column:
            return tag(name, text)
        indent = len(lines[0]) - len(text.partition("\n")[0])
        start = max(place.column - 1 - indent, 0)
        is_whole = len(lines) > place.last_line - place.line
        end = len(text) - len(lines[-1]) + place.end_column - 1 if is_whole else len(text)
        return tag(name, text[:start], tag("u", text[start:end]), text[end:])

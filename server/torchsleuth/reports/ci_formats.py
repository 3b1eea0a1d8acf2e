"""Formats for other tools: one line per finding, GitHub's annotations, and SARIF 2.1.0."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from torchsleuth import __version__
from torchsleuth.engine.registry import Registry
from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Fix, Location, Stop
from torchsleuth.reports.escaping import uri_path
from torchsleuth.reports.json_report import Json, Spell
from torchsleuth.reports.trails import in_prose
from torchsleuth.reports.wording import fix_headline, headline, printable, spelled


def concise_lines(report: Report, spell: Spell) -> Iterator[str]:
    for finding in report.findings:
        place = f"{spelled(finding.location, spell)}: " if finding.location else ""
        text = f"{place}{finding.severity}[{finding.rule}]: {headline(finding)}"
        yield printable(text).replace("\n", " ")


def github_lines(report: Report, spell: Spell) -> Iterator[str]:
    for finding in report.findings:
        properties: dict[str, object] = {"title": f"torchsleuth ({finding.rule})"}
        if place := finding.location:
            properties["file"] = spell(place.path)
            if not place.cell:
                properties |= {"line": place.line, "endLine": place.last_line}
            if not place.cell and place.column and place.line == place.last_line:
                properties |= {"col": place.column, "endColumn": place.end_column}
        listed = ",".join(
            f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
            for name, value in properties.items()
        )
        related = (f"{spelled(r.location, spell)}: {r.message}" for r in finding.related)
        message = "\n".join([_with_cell(finding), *related])
        level = "notice" if finding.severity == "hint" else finding.severity
        yield f"::{level} {listed}::{_escaped(message)}"


def sarif_document(report: Report, registry: Registry, spell: Spell) -> Json:
    names = {finding.rule for finding in report.findings}
    rules = [
        {
            "id": rule.name,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": rule.explanation},
        }
        for rule in registry.rules.values()
        if rule.name in names
    ]
    notifications = [{"message": {"text": str(problem)}} for problem in report.problems]
    run = {
        "tool": {"driver": {"name": "torchsleuth", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_result(finding, spell) for finding in report.findings],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _with_cell(finding: Finding) -> str:
    return _cell_of(finding.location) + headline(finding)


def _cell_of(place: Location | None) -> str:
    """Names a notebook's cell and line for the message, as these formats have no cells."""
    return f"cell {place.cell}, line {place.line}: " if place and place.cell else ""


def _result(finding: Finding, spell: Spell) -> Json:
    return {
        "ruleId": finding.rule,
        "level": "note" if finding.severity == "hint" else finding.severity,
        "message": _message(_with_cell(finding)),
        "locations": [_location(finding.location, spell)] if finding.location else [],
        "relatedLocations": [
            {
                "id": number,
                **_location(related.location, spell),
                "message": _message(related.message),
            }
            for number, related in enumerate(finding.related)
        ],
        **({"codeFlows": [_code_flow(finding.trail, spell)]} if finding.trail else {}),
        "fixes": [
            _fix(fix, spell)
            for fix in finding.fixes
            if fix.edits and not any(edit.location.cell for edit in fix.edits)
        ],
        "properties": {"certainty": finding.certainty},
    }


def _code_flow(trail: Sequence[Stop], spell: Spell) -> Json:
    def step(stop: Stop) -> Json:
        text = _cell_of(stop.location) + in_prose(stop)
        return {"location": {**_location(stop.location, spell), "message": _message(text)}}

    return {"threadFlows": [{"locations": [step(stop) for stop in trail]}]}


def _message(text: str) -> Json:
    # SARIF reads `[text](target)` as a link even in a plain message.
    return {"text": printable(text).replace("](", "] (")}


def _location(place: Location, spell: Spell) -> Json:
    region = {} if place.cell else {"region": _region(place)}
    return {
        "physicalLocation": {"artifactLocation": {"uri": uri_path(spell(place.path))}, **region}
    }


def _region(place: Location) -> Json:
    bounds = {
        "startLine": place.line,
        "startColumn": place.column,
        "endLine": place.end_line,
        "endColumn": place.end_column,
    }
    return {name: value for name, value in bounds.items() if value}


def _fix(fix: Fix, spell: Spell) -> Json:
    by_path = groupby(sorted(fix.edits), key=lambda edit: edit.location.path)
    return {
        "description": _message(" ".join(filter(None, [fix_headline(fix), fix.assumption]))),
        "artifactChanges": [
            {
                "artifactLocation": {"uri": uri_path(spell(path))},
                "replacements": [
                    {
                        "deletedRegion": _region(edit.location),
                        "insertedContent": {"text": edit.text},
                    }
                    for edit in edits
                ],
            }
            for path, edits in by_path
        ],
    }

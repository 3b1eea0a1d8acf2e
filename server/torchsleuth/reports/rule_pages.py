"""A rule's reference page, made from its module."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import unified_diff
from itertools import groupby
from textwrap import dedent

from torchsleuth.engine.registry import Registry, family_of
from torchsleuth.engine.rule import Example, Rule


def reference_pages(registry: Registry) -> dict[str, str]:
    """Every rule's page and their index, by file name."""
    pages = {f"{name}.md": rule_page(rule) for name, rule in registry.rules.items()}
    return pages | {"README.md": _index(registry)}


def rule_page(rule: Rule) -> str:
    blocks = [f"# {rule.name}", rule.explanation, f"Found from: {witnesses(rule)}."]
    if not rule.enabled:
        blocks.append("The source check is off until `extend-select` names this rule.")
    if rule.examples:
        blocks += _example(rule.examples[0])
    if rule.advice:
        blocks += ["## What to do", "\n".join(f"- {step}" for step in rule.advice)]
    return "\n\n".join(blocks) + "\n"


def _index(registry: Registry) -> str:
    blocks = ["# Rules", "`torchsleuth rule NAME` prints any of these pages."]
    for family, rules in by_family(registry):
        rows = (f"| [{r.name}]({r.name}.md) | {r.summary} | {witnesses(r)} |" for r in rules)
        table = "\n".join(["| Rule | Fault | Found from |", "|---|---|---|", *rows])
        blocks += [f"## {family.capitalize()}", table]
    return "\n\n".join(blocks) + "\n"


def by_family(registry: Registry) -> Iterator[tuple[str, Iterator[Rule]]]:
    return groupby(sorted(registry.rules.values(), key=family_of), key=family_of)


def witnesses(rule: Rule) -> str:
    own = type(rule)
    in_source, is_measured = own.check is not Rule.check, own.measure is not Rule.measure
    # A measuring rule explains failures only in a rehearsal, not in a log or a replay.
    is_cause = rule.explains and not is_measured
    in_runs = rule.signatures or is_cause or own.accompany is not Rule.accompany
    in_runs = in_runs or (not in_source and own.diagnose is not Rule.diagnose)
    found = {"source": in_source, "rehearsal": is_measured, "log, replay": in_runs}
    return ", ".join(name for name, is_found in found.items() if is_found) or "source"


def _example(example: Example) -> list[str]:
    bad, fixed = (dedent(code).strip() for code in (example.bad, example.fixed))
    diff = list(unified_diff(bad.splitlines(), fixed.splitlines(), n=0, lineterm=""))[2:]
    changed = "\n".join(line for line in diff if not line.startswith("@@"))
    return ["## Example", f"```python\n{bad}\n```", "Repaired:", f"```diff\n{changed}\n```"]

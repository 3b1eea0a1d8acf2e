"""Programs whose comments say what the interpreter must find.

`x = ...  # is: float32 (4, 3)` gives the start of the description of what the line assigns, and
`# conflict: kind` a conflict on that line. There must be no other conflict. A line such as
`# file: model.py` starts another file, and `# case: name` another program.
"""

import re
from pathlib import Path

from torchsleuth.engine.engine import Engine
from torchsleuth.source.project import Project
from torchsleuth.source.values import describe

PRELUDE = (
    "import argparse, random, numpy as np, torch, torch.nn.functional as F; from torch import nn\n"
)


def read_cases(file: Path) -> dict[str, dict[str, str]]:
    """The files of each program, by the program's name."""
    parts = re.split(r"^# case: (.+)\n", file.read_text("utf-8"), flags=re.MULTILINE)[1:]
    return {name: _files(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}


def _files(text: str) -> dict[str, str]:
    parts = ["train.py", *re.split(r"^# file: (.+)\n", text, flags=re.MULTILINE)]
    return {
        path: PRELUDE * path.endswith(".py") + content
        for path, content in zip(parts[::2], parts[1::2], strict=True)
    }


def write_files(root: Path, files: dict[str, str]) -> None:
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, "utf-8")


def analyze(root: Path, files: dict[str, str]):
    write_files(root, files)
    return Engine().facts(Project(root))


def disagreements(facts, files: dict[str, str]) -> list[str]:
    wrong = [f"problem: {problem}" for problem in facts.problems]
    found = {
        (c.operation.location.path, c.operation.location.line, c.kind) for c in facts.conflicts()
    }
    wanted = set()
    for path, text in files.items():
        assigned = {}
        for binding in facts.bindings(path):
            if binding.assigned:
                assigned.setdefault(binding.location.line, binding.description)
        for number, line in enumerate(text.splitlines(), 1):
            wanted.update((path, number, kind) for kind in re.findall(r"# conflict: (\S+)", line))
            claim = re.search(r"# is: (.+)", line)
            if claim and not assigned.get(number, "?").startswith(claim[1]):
                wrong.append(f"{path}:{number} is {assigned.get(number, '?')}: {line.strip()}")
    wrong += [f"missed: {conflict}" for conflict in sorted(wanted - found)]
    return wrong + [f"false alarm: {conflict}" for conflict in sorted(found - wanted)]


def summary(facts) -> list:
    """All that a rule could see, in a form that can be compared."""
    operations = [
        (o.name, o.stack, describe(o.result), [describe(x.value) for x in o.operands.values()])
        for trace in facts.traces
        for o in trace.operations
    ]
    conflicts = [(c.kind, c.operation.location, c.message) for c in facts.conflicts()]
    return [operations, conflicts, list(facts.problems)]
